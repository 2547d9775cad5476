"""What is not supported raises, and never trains differently in silence."""

import os
import warnings

import pytest
import torch
from torch import nn

import ndtable as nt
import ndtable.torch as ntt

pytestmark = pytest.mark.heavy

KEYS = torch.tensor([[1, 2], [2, 3]])
NEEDS_TRACE = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch has dropped it")


@pytest.fixture
def model():
    return nn.Sequential(ntt.EmbeddingBag("int64", 2), nn.Linear(2, 1))


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "AdamW", "SparseAdam"])
@pytest.mark.parametrize("only_trainable", [False, True])
def test_a_dense_optimizer_given_a_table_changes_nothing(model, name, only_trainable):
    parameters = [one for one in model.parameters() if one.requires_grad or not only_trainable]
    optimizer, before = getattr(torch.optim, name)(parameters, lr=1), model[1].bias.clone()
    model(KEYS).sum().backward()
    with pytest.raises(nt.FailedPreconditionError, match=f"{name} cannot .* ndtable.torch.dense_"):
        optimizer.step()
    assert model[1].bias == before


def test_a_dense_optimizer_may_hold_a_frozen_table(model):
    model[0].requires_grad_(False)
    optimizer, before = torch.optim.SGD(model.parameters(), lr=1), model[1].bias.item()
    model(KEYS).sum().backward()
    optimizer.step()
    assert model[1].bias.item() == pytest.approx(before - 2)


def test_a_penalty_on_all_parameters(model):
    loss = model(KEYS).sum()
    with pytest.raises(nt.FailedPreconditionError, match="a loss cannot use them"):
        (loss + sum(one.square().sum() for one in model.parameters())).backward()


def test_autograd_grad_of_a_table(model):
    trainable = [one for one in model.parameters() if one.requires_grad]
    with pytest.raises(nt.FailedPreconditionError, match="use backward"):
        torch.autograd.grad(model(KEYS).sum(), trainable, allow_unused=True)


def test_a_gradient_from_elsewhere(model):
    anchor = next(model.parameters())
    anchor.data = torch.zeros(3, 2)
    anchor.grad = torch.ones(3, 2)
    with pytest.raises(nt.FailedPreconditionError, match="from its lookups"):
        ntt.SGD(model, 1).step()


def test_a_moving_average_of_the_model(model):
    model(KEYS).sum().backward()
    averaged = torch.optim.swa_utils.AveragedModel(model)
    ntt.SGD(model, 1).step()
    averaged.update_parameters(model)
    with pytest.raises(nt.FailedPreconditionError, match="load_state_dict"):
        averaged(KEYS)
    averaged.module.load_state_dict(model.state_dict())
    assert torch.equal(averaged(KEYS), model(KEYS))


def test_initializing_all_parameters_is_harmless(model):
    for parameter in model.parameters():
        parameter.detach().normal_()
    model(KEYS).sum().backward()
    ntt.SGD(model, 1).step()
    assert len(model[0].table) == 3


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_hook_on_a_table(model, register):
    getattr(next(model.parameters()), register)(print)
    with pytest.raises(nt.FailedPreconditionError, match="hook never sees"):
        model(KEYS)


def test_training_in_shared_memory(model):
    with pytest.raises(nt.FailedPreconditionError, match="shared memory"):
        model.share_memory()(KEYS)


@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_fused_optimizer_whose_closure_makes_the_gradient(model, is_compiled):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        optimizer.step(lambda: model(KEYS).sum().backward())

    with pytest.raises(nt.FailedPreconditionError, match="cannot train a table"):
        (torch.compile(step, backend="eager") if is_compiled else step)()


@pytest.mark.parametrize(
    ("offsets", "has_last"), [([0, 2, 1], False), ([1], False), ([0, 2], True), ([], True)]
)
def test_bad_offsets_beside_learned_weights(offsets, has_last):
    module = ntt.EmbeddingBag("int64", 2, mode="sum", include_last_offset=has_last)
    with pytest.raises(nt.InvalidArgumentError, match="offsets must"):
        module([1, 2, 3], offsets, torch.ones(3, requires_grad=True))


def test_a_table_that_is_too_small_refuses_before_another_has_changed():
    modules = ntt.Embedding("int64", 2), ntt.Embedding("int64", 2, max_rows=2)
    sum(module(KEYS).sum() for module in modules).backward()
    with pytest.raises(nt.ResourceExhaustedError, match="The table is <Embedding"):
        ntt.SGD(modules, 1).step()
    assert [module.table.step for module in modules] == [0, 0]


def functional_call(model):
    parameters = {name: one * 1 for name, one in model.named_parameters()}
    return torch.func.functional_call(model, parameters, (KEYS,))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        pytest.param(lambda model: torch.jit.trace(model, KEYS), "trace", marks=NEEDS_TRACE),
        (lambda model: torch.export.export(model, (KEYS,)), "no values"),
        (lambda model: torch.fx.symbolic_trace(model), "symbolic"),
        (lambda model: torch.vmap(model)(KEYS[None]), "symbolic"),
        (lambda model: [one._replicate_for_data_parallel() for one in model.modules()], "Parallel"),
        (functional_call, "cannot be replaced"),
    ],
)
def test_transformations_of_the_model(model, use, message):
    with warnings.catch_warnings(action="ignore"), pytest.raises(nt.Error, match=message):
        use(model)


def test_a_graph_without_breaks(model):
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(model, fullgraph=True, backend="eager")(KEYS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: ntt.EmbeddingBag("int64", 2, mode="max"), "mode must be"),
        (lambda _: ntt.Embedding.from_table(nt.Index("int64")), "must be an EmbeddingTable"),
        (lambda _: ntt.Embedding(1000, 2), "dtype"),
        (lambda _: ntt.Embedding("int8", 2)([300]), "does not fit"),
        (lambda _: ntt.Embedding("str", 2)([b"\xff"]), "UTF-8"),
        (lambda _: ntt.Embedding("int64", 2)([[1], [2, 3]]), "Ragged"),
        (lambda model: model[0](KEYS.float()), "float32"),
        (lambda model: model[0](KEYS[0]), "need offsets"),
        (lambda model: model[0](KEYS, [0, 1]), "must be flat"),
        (lambda model: model[0](KEYS[0], [1]), "start at 0"),
        (lambda model: model[0](KEYS[0], [0, 2, 1]), "never fall"),
        (lambda model: model[0](KEYS[0], [0, 3]), "offsets"),
        (lambda model: model[0](KEYS[0], [[0]]), "a vector"),
        (lambda model: model[0](KEYS[0], [0.0]), "Offset"),
        (lambda model: model[0](7, [0]), "must be flat"),
        (lambda model: model[0](KEYS, None, torch.ones(2, 2)), "only for mode='sum'"),
        (lambda model: ntt.SGD(model.parameters(), 1), "must be a module"),
        (lambda model: ntt.dense_parameters(None), "must be a module"),
        (lambda model: ntt.SGD(model[1], 1), "has no Embedding"),
        (lambda model: ntt.Adagrad(model, -1), "lr must be"),
        (lambda model: ntt.SGD(model, 1).add_param_group({"params": model[1].bias}), "one table"),
    ],
)
def test_bad_arguments(model, call, message):
    with pytest.raises(nt.InvalidArgumentError, match=message):
        call(model)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda flat: [flat[:2], flat[2:]],
        lambda flat: nt.Ragged([flat[:2], flat[2:]]),
        lambda flat: nt.Ragged(flat, [0, 2, 3]),
        lambda flat: nt.Ragged([[1, 2], [3]]).map(lambda _: flat),
    ],
)
def test_learned_weights_that_are_not_one_tensor(wrap):
    weights = wrap(torch.ones(3, requires_grad=True))
    with pytest.raises(nt.InvalidArgumentError, match="one tensor"):
        ntt.EmbeddingBag("int64", 2, mode="sum")([[1, 2], [3]], None, weights)


@pytest.mark.parametrize("option", [{"lr": float("nan")}, {"weight_decay": 0.1}, {"momentum": 1}])
def test_a_bad_group_leaves_every_table_as_it_was(option):
    modules = [ntt.Embedding("int64", 2) for _ in range(2)]
    optimizer = ntt.SGD(modules, 1)
    optimizer.param_groups[1].update(option)
    sum(module(KEYS).sum() for module in modules).backward()
    with pytest.raises(nt.InvalidArgumentError, match=next(iter(option))):
        optimizer.step()
    assert [module.table.step for module in modules] == [0, 0]


def test_a_mapped_table_is_only_read(tmp_path):
    table = nt.EmbeddingTable("int64", 1)
    table.insert([1], [[5]])
    table.save(tmp_path / "table")
    module = ntt.Embedding.from_table(nt.load(tmp_path / "table", mmap=True))
    (vectors := module([1])).sum().backward()
    with pytest.raises(nt.FailedPreconditionError, match="read-only"):
        ntt.SGD(module, 1).step()
    assert vectors.item() == 5


def train_as_rank(rank, ranks, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    model = nn.Sequential(ntt.Embedding("int64", 1, init_scale=0), nn.Linear(1, 1))
    nn.init.ones_(model[1].weight)
    parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=ranks == 1)
    optimizer = ntt.SGD(parallel, 1)
    if ranks > 1:
        with torch.no_grad():
            parallel(KEYS)
        with pytest.raises(nt.FailedPreconditionError, match="several ranks"):
            parallel(KEYS)
    else:
        for keys in (KEYS, KEYS[0]):
            parallel.zero_grad()
            parallel(keys).sum().backward()
            nn.utils.clip_grad_value_(parallel.parameters(), 1.5)
            optimizer.step()
        assert model[0].table[[1, 2, 3]].tolist() == [[-2], [-2.5], [-1]]
        with pytest.raises(nt.FailedPreconditionError, match="cannot train a table"):
            torch.optim.SGD([one for one in model.parameters() if one.requires_grad]).step()
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_local_table_trains_in_a_process_group_of_one_rank_only(ranks, tmp_path):
    torch.multiprocessing.spawn(train_as_rank, (ranks, tmp_path / "store"), ranks)
