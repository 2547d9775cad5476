"""What is not supported raises, and never trains differently in silence."""

import pickle
import warnings
from multiprocessing.reduction import ForkingPickler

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


def test_training_in_shared_memory(model):
    with pytest.raises(nt.FailedPreconditionError, match="shared memory"):
        model.share_memory()(KEYS)
    with pytest.raises(nt.FailedPreconditionError, match="shared memory"):
        pickle.loads(ForkingPickler.dumps(model[0]))(KEYS)


@pytest.mark.parametrize(
    ("offsets", "has_last"), [([0, 2, 1], False), ([1], False), ([0, 2], True), ([], True)]
)
def test_bad_offsets_beside_learned_weights(offsets, has_last):
    module = ntt.EmbeddingBag("int64", 2, mode="sum", include_last_offset=has_last)
    with pytest.raises(nt.InvalidArgumentError, match="offsets must"):
        module([1, 2, 3], offsets, torch.ones(3, requires_grad=True))


def functional_call(model):
    parameters = {name: torch.ones_like(one) for name, one in model.named_parameters()}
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


@pytest.mark.parametrize(
    "option",
    [{"lr": float("nan")}, {"weight_decay": -1}, {"decoupled_weight_decay": True}, {"momentum": 1}],
)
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


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda module: setattr(module.table, "max_rows", 2), nt.ResourceExhaustedError),
        (lambda module: next(module.parameters()).grad.mul_(torch.inf), nt.InvalidArgumentError),
        (lambda module: module.table.update([], [], nt.optim.Adam(1)), nt.FailedPreconditionError),
    ],
)
@pytest.mark.parametrize("position", [0, 2])
def test_a_table_that_refuses_its_update_leaves_the_others_as_they_were(spoil, error, position):
    modules = [ntt.Embedding("int64", 2) for _ in range(3)]
    modules[position].table.insert([9], [[1, 1]])
    sum(module(KEYS).sum() for module in modules).backward()
    spoil(modules[position])
    with pytest.raises(error, match="The table is <Embedding"):
        ntt.Adagrad(modules, 1).step()
    assert sum(len(module.table) for module in modules) == 1


@pytest.mark.parametrize("module_class", [ntt.Embedding, ntt.EmbeddingBag])
@pytest.mark.parametrize("keys", [[[1, None]], [["oak", None]]])
def test_a_step_on_a_new_key_that_was_read_in_eval_mode(module_class, keys):
    module = module_class("str" if "oak" in keys[0] else "int64", 2)
    optimizer = ntt.SGD(module, 0.1)

    def step():
        optimizer.zero_grad()
        nn.functional.normalize(module(keys), dim=-1).sum().backward()
        optimizer.step()

    module.eval()
    with pytest.raises(nt.FailedPreconditionError, match=r"eval mode.*train\(\)"):
        step()
    for is_training in (True, False):  # the key then has its row
        module.train(is_training)
        step()
    assert module.table.step == 2 and abs(module.table.export()[1]).max() < 100


@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_a_table_in_no_optimizer(dtype):
    model = nn.Sequential(ntt.Embedding(dtype, 2), nn.Linear(2, 1))
    dense = torch.optim.SGD(ntt.dense_parameters(model), 0.1)

    def train(zero_grad):
        for step in range(40):
            zero_grad()
            model((KEYS + 3 * step).numpy().astype(dtype)).sum().backward()
            dense.step()

    train(model.zero_grad)
    with pytest.raises(nt.FailedPreconditionError, match="no optimizer has the table"):
        train(dense.zero_grad)
    sparse = ntt.SGD(model, 1)
    train(dense.zero_grad)  # which is now one long accumulation
    sparse.step()
    assert len(model[0].table) == 120


@pytest.mark.parametrize(
    "spoil",
    [
        lambda module: (module(KEYS) * torch.nan).sum().backward(),
        lambda module: next(module.parameters()).grad.data[1].fill_(-torch.inf),
        lambda module: module.half(),
        lambda module: (module.zero_grad(), (module(KEYS) * torch.inf).sum().backward()),
    ],
    ids=["a second pass", "through grad", "a narrower dtype", "one pass"],
)
def test_a_gradient_that_is_not_finite(spoil):
    module = ntt.Embedding("int64", 2)
    (module(KEYS) * 1e6).sum().backward()
    spoil(module)
    with pytest.raises(nt.InvalidArgumentError, match="not finite"):
        ntt.SGD(module, 1).step()
    assert len(module.table) == 0
