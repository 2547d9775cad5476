"""`ShardedEmbeddingTable`, with its shards in this process."""

import copy
import pickle

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable, ShardedTable, _shard
from support.paths import STORED
from support.sharded_training import KINDS, Twins

pytestmark = pytest.mark.usefixtures("in_process")

SGD, ADAGRAD = nt.optim.SGD(1), nt.optim.Adagrad(1)
SETTINGS = {"init_scale": 0.5, "seed": 3, "min_count": 2, "max_rows": 1001, "ttl": 40}


def shards(table):
    return [shard._table for shard in table._actors.shards[table._actors.identity]]


def train(table, keys, optimizer=SGD):
    table.update(keys, np.ones((len(keys), table.dim)), optimizer)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("seed", "counts"), [(0, (1, 2, 5)), (1, (2, 2, 1)), (2, (5, 3, 7)), (3, (3, 1, 4))]
)
def test_training_gives_the_local_vectors_across_checkpoints(
    kind, seed, counts, tmp_path, monkeypatch
):
    monkeypatch.setattr(_shard, "_SLICE_BYTES", 200)
    twins = Twins(kind, counts[0], seed)
    for count in counts[1:]:
        twins.train(25)
        twins.reshard(tmp_path, count)
    twins.train(25)


def test_a_large_step_gives_the_local_vectors():
    rng = np.random.default_rng(0)
    local, sharded = (
        nt.EmbeddingTable("int64", 64),
        ShardedEmbeddingTable("int64", 64, num_shards=3),
    )
    bags, grads = rng.integers(50_000, size=(64, 64, 20)), rng.normal(size=(64, 64, 64))
    for table in (local, sharded):
        table.update(bags, grads, ADAGRAD, pool="mean")
    assert local.lookup(bags, pool="sum").tobytes() == sharded.lookup(bags, pool="sum").tobytes()
    assert local[bags].tobytes() == sharded[bags].tobytes()


@pytest.mark.parametrize("keys", [7, None, 300, [], [[], []], [[7, 300], [None, 7]]])
def test_odd_batches_read_as_they_do_locally(keys):
    local, sharded = nt.EmbeddingTable("uint8", 2), ShardedEmbeddingTable("uint8", 2, num_shards=3)
    expected, found = (table.lookup(keys, training=True) for table in (local, sharded))
    assert (found.shape, found.tolist()) == (expected.shape, expected.tolist())


def test_each_distinct_key_is_sent_once_each_way():
    table = ShardedEmbeddingTable("int64", 2, num_shards=3)
    bags = np.arange(1000).reshape(100, 10) % 30
    table._actors.sent.clear()
    table.update(bags, table.lookup(bags, pool="sum"), SGD, pool="sum")
    keys = np.concatenate([arguments[1] for _, arguments in table._actors.sent])
    assert np.bincount(keys).tolist() == [2] * 30


def test_every_update_advances_every_clock():
    table = ShardedEmbeddingTable("int64", 2, num_shards=4, ttl=0)
    for keys in (range(50), [7], []):
        train(table, list(keys))
    assert [shard.step for shard in shards(table)] == [3] * 4
    assert (table.step, len(table)) == (3, 0)


def test_the_settings_are_read_only_and_last(tmp_path):
    table = ShardedEmbeddingTable("int32", 4, num_shards=3, key_shape=2, **SETTINGS)
    table.save(tmp_path)
    expected = SETTINGS | {"key_dtype": np.int32, "key_shape": (2,), "dim": 4, "step": 0}
    loaded = [ShardedEmbeddingTable.load(tmp_path, num_shards=count) for count in (None, 2)]
    for other in (table, pickle.loads(pickle.dumps(table)), copy.deepcopy(table), *loaded):
        assert {name: getattr(other, name) for name in expected} == expected
        assert sum(shard.max_rows for shard in shards(other)) == 1001
    assert [other.num_shards for other in loaded] == [3, 2]
    assert repr(table) == "<ShardedEmbeddingTable int32[2] -> float32[4], 3 shards>"
    for name in (*expected, "num_shards"):
        with pytest.raises(AttributeError):
            setattr(table, name, 1)


@pytest.mark.parametrize(
    ("method", "arguments", "options"),
    [
        ("update", (["a", "b"], [[1, 2]], SGD), {}),
        ("update", (["a", b"\xff"], np.ones((2, 2)), SGD), {}),
        ("update", (["a", "\ud800"], np.ones((2, 2)), SGD), {}),
        ("update", (["a"], [[1, None]], SGD), {}),
        ("update", ([1], [[1, 2]], SGD), {}),
        ("update", (["a"], [[1, 2]], "sgd"), {}),
        ("update", ([["a"]], [[1, 2]], SGD), {"pool": "max"}),
        ("update", ([["a"]], [[1, 2]], SGD), {"pool": "sum", "weights": [1, 2]}),
        ("insert", (["a", None], np.ones((2, 2))), {}),
        ("insert", (["a", "a", b"\xff"], np.ones((3, 2))), {}),
        ("insert", (["a"], [[1]]), {}),
        ("lookup", ([["a"], []],), {}),
        ("lookup", ([["a"]],), {"pool": "mean", "weights": [1]}),
    ],
)
def test_a_bad_argument_is_refused_as_locally_and_reaches_no_shard(method, arguments, options):
    table, errors = ShardedEmbeddingTable("str", 2, num_shards=2), []
    table._actors.sent.clear()
    for one in (nt.EmbeddingTable("str", 2), table):
        with pytest.raises(nt.Error) as caught:
            getattr(one, method)(*arguments, **options)
        errors.append(repr(caught.value))
    assert errors[0] == errors[1]
    assert not table._actors.sent


def test_each_shard_keeps_to_its_share_of_max_rows():
    table = ShardedEmbeddingTable("int64", 2, num_shards=3, max_rows=100)
    for keys in np.arange(2000).reshape(-1, 20):
        train(table, keys)
        assert table.contains(keys).all() and len(table) <= 100
    assert [shard.max_rows for shard in shards(table)] == [34, 33, 33]
    assert len(table) > 90


def test_a_write_that_one_shard_has_no_room_for_changes_none():
    table = ShardedEmbeddingTable("int64", 2, num_shards=2, max_rows=100, min_count=2)
    keys = np.arange(100)
    train(table, keys)  # they only wait
    before = [shard.to_bytes() for shard in shards(table)]
    for write in (train, lambda table, keys: table.insert(keys, np.ones((100, 2)))):
        with pytest.raises(nt.ResourceExhaustedError, match=r"shard \d of 2.*max_rows=100 is 50"):
            write(table, keys)
    assert [shard.to_bytes() for shard in shards(table)] == before
    table.insert(keys % 4, np.ones((100, 2)))
    assert len(table) == 4


def test_max_rows_must_leave_each_shard_a_row(tmp_path):
    with pytest.raises(nt.InvalidArgumentError, match="max_rows=2 cannot be divided among 3"):
        ShardedEmbeddingTable("int64", 2, num_shards=3, max_rows=2)
    ShardedEmbeddingTable("int64", 2, num_shards=2, max_rows=2).save(tmp_path)
    with pytest.raises(nt.InvalidArgumentError, match="max_rows=2 cannot be divided among 3"):
        ShardedEmbeddingTable.load(tmp_path, num_shards=3)


@pytest.mark.parametrize("count", [1, 7])
def test_after_a_load_the_oldest_rows_of_any_former_shard_go_first(tmp_path, count):
    table = ShardedEmbeddingTable("int64", 1, num_shards=3, max_rows=210)
    for key in range(400):
        table[key] = [key]
    table.save(tmp_path)
    loaded, saved = ShardedEmbeddingTable.load(tmp_path, num_shards=count), table.export()[0]
    assert sorted(loaded.export()[0]) == sorted(saved)
    before = [np.sort(shard.export()[0]) for shard in shards(loaded)]
    train(loaded, np.arange(1000, 1060))
    for shard, old in zip(shards(loaded), before, strict=True):
        kept = shard.contains(old)
        assert len(shard) <= shard.max_rows
        assert not kept[0] and kept[-1] and sorted(kept) == list(kept)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_checkpoint_taken_amid_an_update_with_a_new_optimizer_loads(tmp_path, count):
    table, keys = ShardedEmbeddingTable("int64", 1, num_shards=2, init_scale=0), np.arange(20)
    train(table, keys, nt.optim.Adagrad(1, rowwise=True))
    shards(table)[1].reset_optimizer_state()
    train(shards(table)[1], [], ADAGRAD)
    table.save(tmp_path)
    loaded = ShardedEmbeddingTable.load(tmp_path, num_shards=count)
    assert loaded.step == 2
    with pytest.raises(nt.FailedPreconditionError, match="state of Adagrad"):
        train(loaded, keys, nt.optim.Adagrad(1, rowwise=True))  # which every shard must refuse
    train(loaded, keys, ADAGRAD)
    assert loaded[keys].tolist() == [[-2]] * 20  # with fresh state


def test_a_checkpoint_of_the_other_class_is_refused(tmp_path):
    ShardedEmbeddingTable("int64", 2, num_shards=2).save(tmp_path)
    with pytest.raises(nt.DTypeError, match=r"not of a ShardedTable.*class EmbeddingTable"):
        ShardedTable.load(tmp_path)
    with pytest.raises(nt.DTypeError, match=r"not of a ShardedEmbeddingTable.*class HashTable"):
        ShardedEmbeddingTable.load(STORED / "checkpoint_v1")


def stored_history(table):
    """What the stored checkpoint has been through."""
    for step in range(6):
        train(table, [f"key{number}" for number in range(5 * step, 5 * step + 12)], ADAGRAD)
    return table


@pytest.mark.parametrize("count", [None, 1, 5])
def test_the_stored_checkpoint_resumes(count):
    local = stored_history(nt.EmbeddingTable("str", 2, **SETTINGS))
    loaded = ShardedEmbeddingTable.load(STORED / "embedding_checkpoint_v1", num_shards=count)
    keys = [f"key{number}" for number in range(45)]
    for table in (local, loaded):
        train(table, keys, ADAGRAD)
    assert (loaded.step, loaded.max_rows, len(loaded)) == (7, 1001, 37)
    assert loaded[keys].tobytes() == local[keys].tobytes()


def test_closing_reaches_every_copy_of_the_handle():
    table = ShardedEmbeddingTable("int64", 1, num_shards=2)
    other = copy.deepcopy(table)
    table.close()
    for one in (table, other):
        for call in (
            one.lookup,
            lambda keys, one=one: train(one, keys),
            lambda _, one=one: one.step,
        ):
            with pytest.raises(nt.FailedPreconditionError, match="closed"):
                call([1])
