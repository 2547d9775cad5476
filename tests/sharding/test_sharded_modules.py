"""The modules of `ndtable.torch` over a sharded table, with its shards in this process."""

import copy

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("in_process")]


@pytest.fixture
def ntt():
    import ndtable.torch

    return ndtable.torch


@pytest.mark.parametrize("dtype", ["int64", "str", {"id": "int64"}])
def test_modules_train_it_as_they_do_a_local_table(ntt, dtype):
    def keys_of(numbers):
        return {"id": numbers} if isinstance(dtype, dict) else numbers.astype(dtype)

    tables = nt.EmbeddingTable(dtype, 4), ShardedEmbeddingTable(dtype, 4, num_shards=3)
    for table in tables:
        rng = np.random.default_rng(0)
        bags, singles = ntt.EmbeddingBag.from_table(table), ntt.Embedding.from_table(table)
        optimizer = ntt.Adam([bags, singles], 0.1)
        for _ in range(5):
            optimizer.zero_grad()
            numbers = rng.integers(40, size=(6, 4))
            (bags(keys_of(numbers[:, 1:])) * singles(keys_of(numbers[:, 0]))).sum().backward()
            optimizer.step()
    keys = keys_of(np.arange(50))
    assert tables[1].step == 5
    assert tables[0][keys].tobytes() == tables[1][keys].tobytes()
    assert singles.eval()(keys).detach().numpy().tobytes() == tables[0][keys].tobytes()


@pytest.mark.parametrize(
    "write",
    [
        lambda table: table.update([1], [[1, 1]], nt.optim.SGD(1)),
        lambda table: table.insert([2], [[1, 1]]),
        lambda table: table.remove([7]),
        lambda table: table.reset_optimizer_state(),
    ],
)
def test_a_state_dict_stands_for_the_checkpoint_of_the_table(ntt, write, tmp_path):
    table = ShardedEmbeddingTable("int64", 2, num_shards=2)
    table.insert([7], [[1, 2]])
    module = ntt.Embedding.from_table(copy.deepcopy(table))
    with pytest.raises(nt.FailedPreconditionError, match="save"):
        module.state_dict()
    table.save(tmp_path / "first")
    assert module([7]).tolist() == table.export()[1].tolist() and 7 in table
    assert (len(table), table.step) == (1, 0)
    state = module.state_dict()
    module.load_state_dict(state)

    write(table)
    with pytest.raises(nt.FailedPreconditionError, match="save"):
        module.state_dict()
    with pytest.raises(RuntimeError, match=r"ShardedEmbeddingTable\.load"):
        module.load_state_dict(state)
    resumed = ShardedEmbeddingTable.load(tmp_path / "first", num_shards=3)
    resumed.save(tmp_path / "second")
    ntt.Embedding.from_table(resumed).load_state_dict(state)


def test_a_save_that_fails_does_not_count(ntt, tmp_path):
    table = ShardedEmbeddingTable("int64", 2, num_shards=2)
    (tmp_path / "ndtable-checkpoint.json").mkdir()
    with pytest.raises(OSError, match="directory"):
        table.save(tmp_path)
    with pytest.raises(nt.FailedPreconditionError, match="save"):
        ntt.Embedding.from_table(table).state_dict()


def test_local_and_sharded_tables_do_not_take_each_other_s_state(ntt, tmp_path):
    (table := ShardedEmbeddingTable("int64", 2, num_shards=2)).save(tmp_path)
    modules = ntt.Embedding.from_table(table), ntt.Embedding("int64", 2)
    for ours, theirs in (modules, modules[::-1]):
        with pytest.raises(RuntimeError, match="sharded"):
            ours.load_state_dict(theirs.state_dict())
        with pytest.raises(nt.FailedPreconditionError, match="sharded"):
            next(ours.parameters()).data.copy_(next(theirs.parameters()))


def test_a_state_dict_of_the_first_release_has_nothing_of_the_table(ntt):
    module = ntt.Embedding.from_table(ShardedEmbeddingTable("int64", 2, num_shards=2))
    assert not any(module.load_state_dict({}))


def test_copies_of_a_handle_share_one_update(ntt):
    table = ShardedEmbeddingTable("int64", 1, num_shards=2, init_scale=0)
    modules = [ntt.Embedding.from_table(handle) for handle in (table, copy.deepcopy(table))]
    sum(module([7]) for module in modules).sum().backward()
    ntt.SGD(modules, 1).step()
    assert (table.step, table[7].tolist()) == (1, [-2])


def test_a_model_that_is_gone_passes_nothing_on_to_another_handle(ntt):
    table = ShardedEmbeddingTable("int64", 1, num_shards=2)
    cycle = [ntt.Embedding.from_table(copy.deepcopy(table)).requires_grad_(False)]
    cycle.append(cycle)
    del cycle
    assert ntt.Embedding.from_table(table)([7]).requires_grad


def test_a_copy_of_a_module_is_frozen_by_itself_and_never_doubles_an_update(ntt):
    table = ShardedEmbeddingTable("int64", 1, num_shards=2)
    modules = [module := ntt.Embedding.from_table(table), copy.deepcopy(module)]
    optimizer = ntt.SGD(modules, 1)
    sum(module([7]) for module in modules).sum().backward()
    with pytest.raises(nt.FailedPreconditionError, match="Make both with from_table"):
        optimizer.step()
    optimizer.zero_grad()
    teacher = modules[1].requires_grad_(False)
    (module([7]) + teacher([7])).sum().backward()
    optimizer.step()
    assert table.step == 1
    del module, modules, optimizer
    assert ntt.Embedding.from_table(table)([7]).requires_grad
