"""`to_static`: the copy against its original, by itself and after each kind of export."""

import copy
import gc
import pickle
import re
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import ndtable as nt
import ndtable.torch as ntt
from ndtable.distributed import ShardedEmbeddingTable, _handle
from support.shards import ActorsInProcess

pytestmark = pytest.mark.heavy

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
EDGES = sorted(
    {sign * 2**bits + step for sign in (1, -1) for bits in (0, 7, 8, 15, 16, 31, 32, 53, 63, 64)
     for step in (-2, -1, 0, 1)}
)  # fmt: skip


@pytest.fixture(autouse=True)
def without_gradients():
    """With them, the original refuses a key that its table could never store."""
    with torch.no_grad():
        yield


def edges_of(dtype):
    limits = np.iinfo(dtype)
    return np.array([key for key in EDGES if limits.min <= key <= limits.max], dtype)


def table_of(keys, dim=3, dtype="int64"):
    table = nt.EmbeddingTable(dtype, dim)
    table.insert(keys, np.random.default_rng(dim).normal(size=(len(keys), dim)))
    return table


def jagged(values, offsets):
    return torch.nested.nested_tensor_from_jagged(values, torch.tensor(offsets))


def assert_alike(module, *arguments, **named):
    got = ntt.to_static(module)(*arguments, **named)
    torch.testing.assert_close(got, module.eval()(*arguments, **named), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_key_is_its_value_in_every_pair_of_dtypes(dtype):
    for held in (edges_of(dtype), edges_of(dtype)[1:-1:2]):
        module = ntt.Embedding.from_table(table_of(held, dtype=dtype))
        static = ntt.to_static(module)
        for keys in (torch.from_numpy(edges_of(given)) for given in INTEGERS):
            assert torch.equal(static(keys), module.eval()(keys))


def test_every_key_is_found_in_a_table_of_any_size():
    for size in range(35):
        module = ntt.Embedding.from_table(table_of(np.arange(size)[::-1] * 2))
        keys = torch.arange(-2, 2 * size + 2)
        assert torch.equal(ntt.to_static(module).train()(keys), module.eval()(keys))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 3, 4)])
def test_keys_have_any_shape(shape):
    assert_alike(ntt.Embedding.from_table(table_of(range(5))), torch.randint(8, shape))


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("has_last", [False, True])
def test_bags_come_in_every_form(mode, has_last):
    table = table_of(range(5))
    module = ntt.EmbeddingBag.from_table(table, mode=mode, include_last_offset=has_last)
    for shape in [(4, 3), (0, 3), (4, 0), (2, 4, 3)]:
        assert_alike(module, keys := torch.randint(8, shape))
        if mode == "sum":
            assert_alike(module, keys, per_sample_weights=torch.randn(shape))
            assert_alike(module, keys, None, torch.randn(keys.numel(), dtype=torch.float64))
    for offsets in [[0, 0, 3, 3, 4, 9, 9], [0, 0, 0], [0, 1], [0]]:
        keys, weights = torch.randint(8, (offsets[-1],)), torch.randn(offsets[-1])
        given = torch.tensor(offsets if has_last else offsets[:-1], dtype=torch.int32)
        assert_alike(module, keys, given)
        assert_alike(module, jagged(keys, offsets))
        if mode == "sum":
            assert_alike(module, keys, given, weights)
            assert_alike(module, jagged(keys, offsets), None, jagged(weights, offsets))


def test_padding_adds_nothing_whatever_its_weight():
    module = ntt.EmbeddingBag.from_table(table_of(range(5)), mode="sum")
    keys, weights = torch.tensor([[1, -1], [-1, -1]]), torch.tensor([[2, np.nan], [np.inf, 0]])
    assert_alike(module, keys, None, weights)
    assert_alike(module, keys.flatten(), torch.tensor([0, 2]), weights.flatten())


def features():
    items = table_of(range(6), 2)
    tables = {"user.id": table_of(range(4), 3, "uint8"), "item": items, "seen": items}
    tables |= {"tags": table_of(range(5), 4), "new": "int32"}
    return ntt.EmbeddingCollection(tables, 1, pool={"seen": "mean", "tags": "sum"})


def batch_of(rows, length=3):
    columns = {name: torch.randint(-1, 8, (rows,)) for name in ("user.id", "item", "new")}
    return columns | {name: torch.randint(8, (rows, length)) for name in ("seen", "tags")}


def test_a_collection_takes_dicts_and_matrices():
    for rows in (0, 1, 5):
        assert_alike(features(), batch_of(rows) | {"other": "ignored"})
        assert_alike(features(), batch_of(rows), {"tags": torch.randn(rows, 3), "item": None})
    assert_alike(features(), batch_of(3) | {"seen": jagged(torch.arange(7), [0, 0, 2, 7])})
    plain = ntt.EmbeddingCollection({"a": table_of(range(5)), "b": table_of(range(3), 2)})
    assert_alike(plain, torch.randint(8, (6, 2), dtype=torch.int16))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_the_copy_has_the_dtype_of_the_module_and_follows_a_change(dtype):
    module = ntt.EmbeddingBag.from_table(table_of(range(50)))
    arguments = torch.arange(60), torch.tensor([0, 20])
    assert ntt.to_static(module).to(dtype)(*arguments).dtype == dtype
    assert_alike(module.to(dtype), *arguments)
    assert_alike(features().to(dtype), batch_of(4, 2))
    assert ntt.to_static(module).to("meta")(torch.ones(2, 3).long()).is_meta


class Model(nn.Module):
    """It holds its table and its collection itself too, and reads their sizes as it runs."""

    def __init__(self):
        super().__init__()
        self.features = features()
        self.collection = self.features.collection
        self.items = self.collection.tables["item"]
        self.sequence = self.again = ntt.Embedding.from_table(self.items)
        self.means = ntt.EmbeddingBag.from_table(self.items)
        self.sums = ntt.EmbeddingBag.from_table(self.items, mode="sum", include_last_offset=True)
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(self.collection.output_dim, 2))

    def forward(self, batch, weights, keys, starts, offsets, key_weights):
        vectors = self.features(batch, weights)
        item = vectors[:, self.features.collection.slices["item"]] / self.sequence.table.dim
        scores = self.head(vectors) + item + self.again(batch["seen"]).sum(1) * self.items.dim
        return scores + self.means(keys, starts), self.sums(keys, offsets, key_weights)


def arguments_of(lengths, width):
    rows, offsets = len(lengths), torch.tensor([0, *lengths]).cumsum(0)
    keys = torch.randint(8, (sum(lengths),))
    weights = {"tags": torch.randn(rows, width)}
    starts = offsets[:-1].clone()
    return batch_of(rows, width), weights, keys, starts, offsets, torch.randn(len(keys))


def test_the_copy_holds_no_table_and_the_original_is_untouched(monkeypatch):
    model, arguments = Model(), arguments_of([2, 0, 3], 4)
    model.optimizer = ntt.CombinedOptimizer(ntt.SGD(model, 1))
    with torch.enable_grad():
        model.sequence(torch.arange(3)).sum().backward()
    before = model.items.to_bytes()
    with monkeypatch.context() as patch, torch.inference_mode():
        patch.setattr(nt.EmbeddingTable, "__deepcopy__", None)
        patch.setattr(nt.EmbeddingTable, "__reduce_ex__", None)
        static = ntt.to_static(model)
    assert type(static) is Model and not static.training and static.optimizer is None
    assert model.training and model.items.to_bytes() == before
    assert list(dict(static.named_parameters())) == ["head.1.weight", "head.1.bias"]
    assert static.head[1].weight.data_ptr() != model.head[1].weight.data_ptr()
    assert static.sequence is static.again and static.collection is static.features.collection
    assert static.items is static.sums.table is static.collection.tables["seen"]
    assert (len(static.items), static.items.key_dtype) == (6, np.int64)

    expected = model.eval()(*arguments)
    model.optimizer.step()
    assert model.items.step == 1
    tables = list(map(weakref.ref, model.collection.tables.values()))
    del model
    gc.collect()
    assert [table() for table in tables] == [None] * 5
    for one in (static, copy.deepcopy(static), pickle.loads(pickle.dumps(static))):
        torch.testing.assert_close(one(*arguments), expected)


def test_hooks_are_kept_and_a_forward_of_ones_own_is_refused():
    class Scaled(ntt.Embedding):
        def forward(self, keys):
            return super().forward(keys) * 2

    module = ntt.Embedding.from_table(table_of(range(5)))
    module.register_forward_pre_hook(lambda _, arguments: arguments[0] - 1)
    module.register_forward_hook(lambda own, _, output: output * own.table.dim)
    assert_alike(module, torch.arange(7))
    with pytest.raises(nt.FailedPreconditionError, match="Module '0' has a forward of its own"):
        ntt.to_static(nn.Sequential(Scaled("int64", 2)))


def test_the_handles_of_a_sharded_table_become_one_table(monkeypatch):
    monkeypatch.setattr(_handle, "Actors", lambda owner, count, *_: ActorsInProcess(owner, count))
    table = ShardedEmbeddingTable("int64", 3, num_shards=2)
    table.insert(*table_of(range(9)).export())
    bag = ntt.EmbeddingBag.from_table(pickle.loads(pickle.dumps(table)))
    both = nn.ModuleList([bag, ntt.EmbeddingCollection({"a": table})])
    static = ntt.to_static(both)
    assert static[0].table is static[1].collection.tables["a"]
    assert_alike(bag, torch.arange(12).view(4, 3))
    assert_alike(both[1], torch.arange(12).view(12, 1))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("str", ()), ("bytes", ()), ("int64", (1,)), ("datetime64[s]", ()), ({"a": "int8"}, ())],
)
def test_other_keys_are_refused_by_name(dtype, shape):
    table = nt.EmbeddingTable(dtype, 2, key_shape=shape)
    collection = ntt.EmbeddingCollection({"user": "int64", "tags": table}, 2)
    for model, name in [
        (ntt.Embedding.from_table(table), "The module"),
        (nn.ModuleDict({"words": ntt.EmbeddingBag.from_table(table)}), "Module 'words'"),
        (nn.ModuleDict({"inputs": collection}), "Feature 'tags' of module 'inputs'"),
    ]:
        with pytest.raises(nt.DTypeError, match=f"^{name} has .* scalar integer .* Replica"):
            ntt.to_static(model)


def test_bad_input_gets_the_error_of_the_original():
    keys, ones, tensor = torch.arange(4), torch.ones, torch.tensor
    sums, means = (ntt.EmbeddingBag("int64", 2, mode=mode) for mode in ("sum", "mean"))
    for module, *arguments in [
        (ntt.Embedding("int64", 2), ones(2)),
        (ntt.Embedding("int64", 2), ones(2).bool()),
        (sums, keys),
        (sums, keys.view(2, 2), tensor([0])),
        *((sums, keys, tensor(offsets)) for offsets in ([1], [0, 5], [0, 3, 2], [[0]], [0.0])),
        (sums, keys, tensor([0]), ones(1)),
        (sums, keys, tensor([0, 1]), ones(2, 2)),
        (sums, keys.view(2, 2), None, ones(2, 1)),
        (means, keys.view(2, 2), None, ones(2, 2)),
        (features(), {"item": keys}),
        (features(), batch_of(4) | {"item": keys[:1]}),
        (features(), batch_of(4) | {"item": keys.view(4, 1)}),
        (features(), batch_of(4) | {"tags": keys}),
        (features(), batch_of(4), {"seen": ones(4, 3)}),
        (features(), batch_of(4), {"other": ones(4, 3)}),
        (features(), keys.view(2, 2)),
    ]:
        with pytest.raises(nt.Error) as original:
            module(*arguments)
        with pytest.raises(original.type):
            ntt.to_static(module)(*arguments)


@pytest.mark.parametrize("is_learned", [False, True])
def test_jagged_weights_must_have_the_rows_of_the_keys(is_learned):
    table, keys = table_of(range(5)), torch.arange(4)
    bag = ntt.EmbeddingBag.from_table(table, mode="sum").eval()
    collection = ntt.EmbeddingCollection({"a": table}, pool={"a": "sum"}).eval()
    rows = [jagged(keys, [0, 2, 4]), keys.view(2, 2)]
    forms = [(bag, lambda own: (keys, torch.tensor([0, 2]), own))]
    forms += [(bag, lambda own, bags=bags: (bags, None, own)) for bags in rows]
    forms += [(collection, lambda own, bags=bags: ({"a": bags}, {"a": own})) for bags in rows]
    weights = torch.randn(4, requires_grad=is_learned)
    expected = (torch.from_numpy(table[keys]) * weights[:, None]).view(2, 2, 3).sum(1)
    for original, arguments in forms:
        for module in (original, ntt.to_static(original)):
            with torch.enable_grad():
                output = module(*arguments(jagged(weights, [0, 2, 4])))
                torch.testing.assert_close(output, expected)
                assert not is_learned or torch.autograd.grad(output.sum(), weights)[0].all()
                for offsets in ([0, 1, 4], [0, 4], [0, 2, 4, 4]):
                    with pytest.raises(nt.InvalidArgumentError, match="rows of the weights"):
                        module(*arguments(jagged(weights, offsets)))


def test_what_only_a_table_can_do_gets_a_clear_error():
    static = ntt.to_static(Model())
    with pytest.raises(nt.DTypeError, match="plain tensor after to_static, not a list"):
        static.sequence([1, 2])
    with pytest.raises(nt.DTypeError, match="Feature 'item': Keys must be a plain tensor"):
        static.features(batch_of(1) | {"item": [1]})
    for owner in (static.items, static.collection):
        with pytest.raises(AttributeError, match=r"After to_static .* no 'lookup'"):
            owner.lookup([1])
    with pytest.raises(nt.DTypeError, match=r"must be a torch\.nn\.Module"):
        ntt.to_static(table_of([1]))


def test_exporting_the_original_points_to_to_static():
    matrix = torch.ones(2, 1, dtype=torch.int64)
    modules = ntt.Embedding("int64", 2), ntt.EmbeddingBag("int64", 2)
    for module in (*modules, ntt.EmbeddingCollection({"a": "int64"}, 2)):
        with pytest.raises(nt.Error, match="to_static"):
            torch.export.export(module.eval(), (matrix,))


WITHOUT_NDTABLE = """
import pickle, sys
sys.modules["ndtable"] = None  # which makes importing it an error
with open(sys.argv[2], "rb") as file:
    calls = pickle.load(file)
if sys.argv[1].endswith(".onnx"):
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
    names = [one.name for one in session.get_inputs()]
    run = lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))
else:
    import torch
    module = torch.export.load(sys.argv[1]).module()
    run = lambda arguments: [one.detach().numpy() for one in module(*arguments)]

def outcome(call):
    try:
        return run(call)
    except Exception as error:
        return str(error)

with open(sys.argv[2], "wb") as file:
    pickle.dump(list(map(outcome, calls)), file)
"""


def leaves(arguments):
    groups = (one.values() if isinstance(one, dict) else [one] for one in arguments)
    return [tensor.numpy() for group in groups for tensor in group]


def run_elsewhere(path, calls):
    """The outputs of each call, or the text of its error, from a process without ndtable."""
    file = path.with_suffix(".pickle")
    file.write_bytes(pickle.dumps(list(map(leaves, calls)) if path.suffix == ".onnx" else calls))
    subprocess.run([sys.executable, "-c", WITHOUT_NDTABLE, path, file], check=True, timeout=300)
    return pickle.loads(file.read_bytes())


def assert_outputs(model, calls, outcomes):
    for call, outputs in zip(calls, outcomes, strict=True):
        assert not isinstance(outputs, str), outputs
        expected = [one.numpy() for one in model.eval()(*call)]
        torch.testing.assert_close(outputs, expected)


@pytest.mark.filterwarnings("ignore:# The axis name:UserWarning")  # of inputs that share an axis
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_an_export_takes_any_batch_without_ndtable(suffix, tmp_path):
    model, example, path = Model(), arguments_of([2, 0, 3, 4], 3), tmp_path / f"model{suffix}"
    rows, width, count = Dim("rows"), Dim("width"), Dim("count")
    columns = {name: (rows, width)[: column.ndim] for name, column in example[0].items()}
    shapes = columns, {"tags": (rows, width)}, [count], [rows], [Dim("offsets")], [count]
    # With the last offset, torch.export wants two bags or more, as of `nn.EmbeddingBag`.
    model.sums.include_last_offset = suffix == ".onnx"
    static, options = ntt.to_static(model), {"dynamic_shapes": shapes}
    if suffix == ".onnx":
        exported = torch.onnx.export(static, example, path, dynamo=True, verbose=False, **options)
        held = [tuple(one.shape) for one in exported.model.graph.initializers.values()]
        assert held.count((7, 2)) == 1  # the table that four modules share
    else:
        torch.export.save(torch.export.export(static, example, **options), path)

    sizes = [([], 2), ([0], 0), ([1], 1), ([0, 0], 0), ([0, 5, 0], 7), ([3, 0, 40] * 300, 2)]
    calls = [arguments_of(*size) for size in sizes]
    good = arguments_of([1, 1, 2], 1)
    wrong = [[1, 1, 2, 4], [0, 2, 1, 4], [0, 1, 2, 5], [-1, 1, 2, 4]]
    wrong += [[0, 1, 2, 3]] * model.sums.include_last_offset
    bad = [(*good[:4], torch.tensor(offsets), good[5]) for offsets in wrong]
    outcomes = run_elsewhere(path, calls + bad)
    assert_outputs(model, calls, outcomes[: len(calls)])
    assert all("bounds" in error for error in outcomes[len(calls) :])


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_an_export_refuses_weights_whose_rows_differ_from_the_bags(suffix, tmp_path):
    module = ntt.EmbeddingBag.from_table(table_of(range(5)), mode="sum")
    module.register_forward_hook(lambda _, __, output: (output,))
    good, bad = ((torch.arange(4), torch.tensor([0, at]), torch.randn(2, 2)) for at in (2, 1))
    program, path = torch.export.export(ntt.to_static(module), good), tmp_path / f"model{suffix}"
    if suffix == ".onnx":
        torch.onnx.export(program, f=path, dynamo=True, verbose=False)
    else:
        torch.export.save(program, path)
    outputs, error = run_elsewhere(path, [good, bad])
    assert_outputs(module, [good], [outputs])
    assert re.search("out of (data bounds|bounds|range)", error)


class EveryDType(nn.Module):
    def __init__(self):
        super().__init__()
        tables = {dtype: table_of(edges_of(dtype), 1, dtype) for dtype in ("int64", "uint64")}
        self.wide = ntt.EmbeddingCollection(tables)
        self.narrow = ntt.EmbeddingBag.from_table(table_of([255], 2, "uint8")).half()

    def forward(self, wide, narrow):
        matrices = [self.wide(matrix) for matrix in wide.values()]
        return *matrices, *map(self.narrow, narrow.values())


def test_onnx_runtime_tells_extreme_keys_apart(tmp_path):
    def arguments(dtypes):
        return {one: torch.from_numpy(edges_of(one)[:, None].repeat(2, 1)) for one in dtypes}

    model, call = EveryDType(), (arguments(["int64", "uint64"]), arguments(INTEGERS))
    program = torch.export.export(ntt.to_static(model), call)
    torch.onnx.export(program, f=tmp_path / "model.onnx", dynamo=True, verbose=False)
    assert_outputs(model, [call], run_elsewhere(tmp_path / "model.onnx", [call]))
