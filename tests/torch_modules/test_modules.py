"""What the modules and optimizers do beyond a dense embedding."""

import copy
import gc
import inspect
import threading
import tomllib
import weakref

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch import nn

import ndtable as nt
import ndtable.torch as ntt
from support.embeddings import OPTIMIZERS, gradients, whole_state
from support.paths import ROOT

pytestmark = pytest.mark.heavy

BAGS = [["oak", "elm", "oak"], [], ["fir"]]
FLAT = ["oak", "elm", "oak", "fir"]


def train(module, keys, optimizer=None):
    module.zero_grad()
    module(keys).sum().backward()
    (optimizer or ntt.SGD(module, 1)).step()


def test_the_signatures_are_as_pinned():
    def signature(call):
        bare = inspect.signature(call).parameters.values()
        return str(inspect.Signature([one.replace(annotation=one.empty) for one in bare]))

    table = (
        "key_shape=(), init='uniform', init_scale=0.05, seed=None, min_count=1, max_rows=None, "
        "evict='least_recent', ttl=None, process_group=None)"
    )
    bag = "*, mode='mean', include_last_offset=False"
    assert {name: signature(getattr(ntt, name)) for name in dir(ntt) if name[0] != "_"} == {
        "Embedding": f"(key_dtype, dim, *, {table}",
        "EmbeddingBag": f"(key_dtype, dim, {bag}, {table}",
        "EmbeddingCollection": f"(features, dim=None, *, pool=None, {table}",
        "SGD": "(model, lr, *, weight_decay=0.0)",
        "Adagrad": "(model, lr, eps=1e-10, initial_accumulator_value=0.0, rowwise=False, *, "
        "weight_decay=0.0)",
        "Adam": "(model, lr, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.0)",
        "AdamW": "(model, lr, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.01)",
        "CombinedOptimizer": "(*optimizers)",
        "dense_parameters": "(model)",
        "to_static": "(model)",
    }
    assert signature(ntt.Embedding.from_table) == "(table)"
    assert signature(ntt.EmbeddingBag.from_table) == f"(table, {bag})"
    assert signature(ntt.Embedding("str", 1).forward) == "(keys)"
    forward = ntt.EmbeddingBag("str", 1).forward
    assert signature(forward) == "(keys, offsets=None, per_sample_weights=None)"
    added = {name for name in set(dir(forward.__self__)) - set(dir(nn.Module())) if name[0] != "_"}
    assert added == {"from_table", "table", "mode", "include_last_offset", "process_group"}
    assert all(getattr(ntt, name).__doc__ for name in ntt.__all__)


def test_importing_ndtable_does_not_import_torch(run_python):
    assert run_python("import sys, ndtable; print('torch' in sys.modules)") == "False"


@pytest.mark.parametrize("rule", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize(("dtype", "key_shape"), [("int16", ()), ("str", ()), ("bytes", (2,))])
def test_a_module_trains_its_table_as_update_does_bit_for_bit(rule, mode, dtype, key_shape):
    rng = np.random.default_rng(0)
    options = {"key_shape": key_shape, "seed": 3, "min_count": 2, "max_rows": 45, "ttl": 3}
    table = nt.EmbeddingTable(dtype, 19, **options)
    module = ntt.EmbeddingBag(dtype, 19, mode=mode, **options)
    optimizer = getattr(ntt, type(rule).__name__)(module, **vars(rule))
    for _ in range(12):
        keys = rng.integers(9 if key_shape else 70, size=(40, *key_shape)).astype("int16")
        keys = np.ma.masked_equal(keys, 0) if dtype == "int16" else keys.astype(str)
        bags, grads = nt.Ragged(keys, [0, 0, 7, 8, 40]), gradients(rng, 4, 19)
        optimizer.zero_grad()
        vectors = module(bags)
        assert np.array_equal(vectors.detach(), table.lookup(bags, pool=mode, training=True))
        vectors.backward(torch.from_numpy(grads))
        optimizer.step()
        table.update(bags, grads, rule, pool=mode)
    assert len(table) > 0 and module.table.step == table.step
    for got, expected in zip(module.table.export(), table.export(), strict=True):
        assert got.tolist() == expected.tolist()


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_batch_gets_the_gradient_of_update(threads, set_threads):
    set_threads(threads)
    rng = np.random.default_rng(0)
    keys, grads = rng.zipf(1.2, (4000, 20)), gradients(rng, 4000, 64)
    table, module = nt.EmbeddingTable("int64", 64), ntt.EmbeddingBag("int64", 64, seed=0)
    table.update(keys, grads, nt.optim.SGD(1), pool="mean")
    module(keys).backward(torch.from_numpy(grads))
    ntt.SGD(module, 1).step()
    assert np.array_equal(module.table[keys], table[keys])


@pytest.mark.parametrize(
    "arguments",
    [
        (nt.Ragged(BAGS),),
        (pa.array([BAGS[0], None, BAGS[2]]),),
        (pl.Series(BAGS, dtype=pl.List(pl.Categorical)),),
        (FLAT, [0, 3, 3]),
        (pa.array(FLAT).dictionary_encode(), torch.tensor([0, 3, 3], dtype=torch.int32)),
        ([["oak", "elm", "oak"], [None] * 3, [None, "fir", None]],),
    ],
    ids=["Ragged", "Arrow", "polars", "offsets", "a dictionary", "padded with nulls"],
)
def test_every_form_of_bags_trains_alike(arguments):
    module, plain = (ntt.EmbeddingBag("str", 3, seed=0) for _ in range(2))
    train(plain, BAGS)
    module(*arguments).sum().backward()
    ntt.SGD(module, 1).step()
    assert len(module.table) == 3
    assert torch.equal(module(*arguments), plain(BAGS))


def test_the_last_offset_may_be_included():
    module = ntt.EmbeddingBag("str", 3, include_last_offset=True)
    assert torch.equal(module(FLAT, [0, 3, 3, 4]), module(BAGS))


def test_learned_weights_go_with_ragged_keys_and_nulls():
    module, weights = ntt.EmbeddingBag("str", 3, mode="sum"), torch.ones(3, requires_grad=True)
    module([["oak", None], [], ["elm"]], per_sample_weights=weights).sum().backward()
    expected = module.table.lookup(["oak", None, "elm"], training=True).sum(axis=1)
    torch.testing.assert_close(weights.grad, torch.from_numpy(expected))


@pytest.mark.parametrize(("keys", "offsets"), [([], []), ([], [0, 0]), ([[], []], None)])
@pytest.mark.parametrize("weights", [None, torch.ones(0, requires_grad=True)])
def test_a_batch_without_keys_is_still_a_step(keys, offsets, weights):
    module = ntt.EmbeddingBag("int64", 3, mode="sum")
    vectors = module(keys, offsets, weights)
    assert vectors.shape == (len(keys if offsets is None else offsets), 3) and not vectors.any()
    vectors.sum().backward()
    nn.utils.clip_grad_norm_(module.parameters(), 1, "inf")
    ntt.Adam(module, 1).step()
    assert (len(module.table), module.table.step) == (0, 1)


def test_one_key_gives_one_vector():
    train(module := ntt.Embedding("str", 3, init_scale=0), "oak")
    assert module("oak").tolist() == [-1] * 3


def test_only_a_step_writes():
    module = ntt.Embedding("int64", 2)
    before = whole_state(module.table)
    module([1, 2]).sum().backward()
    assert whole_state(module.table) == before


def test_a_key_without_a_row_reads_zeros_unless_it_is_being_trained():
    module = ntt.Embedding("int64", 2)
    with torch.no_grad():
        assert module([1]).all()
    assert not module.eval()([1]).any()
    frozen = module.train().requires_grad_(False)([1])
    assert not frozen.any() and not frozen.requires_grad


@pytest.mark.parametrize("set_to_none", [True, False])
def test_zero_grad_forgets_the_keys(set_to_none):
    module = ntt.Embedding("int64", 2)
    optimizer = ntt.Adam(module, 1)
    for scale in (1, 0):
        (module([1, 2]) * scale).sum().backward()
        optimizer.zero_grad(set_to_none)
        optimizer.step()
        assert module.table.step == 0
    module([3]).sum().backward()
    optimizer.step()
    assert module.table.export()[0].tolist() == [3]


def test_a_gradient_of_zero_still_holds_its_keys():
    module = ntt.Embedding("int64", 2)
    ((module([1]) + module([2])) * 0).sum().backward()
    nn.utils.clip_grad_norm_(module.parameters(), 1)
    ntt.SGD(module, 1).step()
    assert len(module.table) == 2


def test_a_key_counts_once_in_a_step_however_it_comes():
    first = ntt.Embedding("str", 2, min_count=2)
    second = ntt.EmbeddingBag.from_table(first.table)
    optimizer = ntt.SGD([first, second], 1)
    assert len(optimizer.param_groups) == 1
    for step in (1, 2):
        optimizer.zero_grad()
        for _ in range(2):
            (first(["oak"]) + second([["oak", "oak"]])).sum().backward()
        optimizer.step()
        assert (first.table.step, len(first.table)) == (step, step - 1)


def test_a_gradient_follows_its_key_when_the_row_has_gone():
    module = ntt.Embedding("int64", 1, init_scale=0, max_rows=2)
    train(module, [1, 2])
    module.zero_grad()
    module([1]).sum().backward()
    module.table.insert([3, 4], [[30], [40]])
    module.table.max_rows = 3
    ntt.SGD(module, 5).step()
    assert module.table[[1, 3, 4]].tolist() == [[-5], [30], [40]]


def test_threads_add_to_one_gradient():
    module = ntt.Embedding("int64", 1, init_scale=0)

    def work():
        for _ in range(20):
            module(np.arange(5000)).sum().backward()

    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    ntt.SGD(module, 1).step()
    assert (module.table[np.arange(5000)] == -60).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_the_output_follows_the_module_and_the_table_does_not(dtype):
    module = ntt.Embedding("int64", 2).to(dtype)
    start = module.table.lookup([1], training=True)
    train(module, [1])
    assert module([1]).dtype == next(module.parameters()).dtype == dtype
    assert np.array_equal(module.table[[1]], start - 1)


def test_the_output_follows_the_module_to_its_device():
    with torch.device("meta"):
        module = ntt.Embedding("int64", 2)
    assert module(np.array([1])).device.type == "meta"
    train(module.to_empty(device="cpu"), [1])
    assert len(module.table) == 1


def test_the_seed_is_drawn_from_torch():
    seeds = []
    for _ in range(2):
        torch.manual_seed(5)
        seeds.append([cls("str", 1).table.seed for cls in (ntt.Embedding, ntt.EmbeddingBag)])
    assert seeds[0] == seeds[1] and len(set(seeds[0])) == 2


def test_each_table_has_a_group_of_its_own():
    first, second, third = (ntt.Embedding("int64", 1, init_scale=0) for _ in range(3))
    optimizer = ntt.SGD(nn.ModuleDict({"first": first, "second": second}), torch.tensor(1.0))
    optimizer.param_groups[1]["lr"] = 2
    optimizer.add_param_group({"params": third.parameters(), "lr": torch.tensor(3.0)})
    (first(7) + second(7) + third(7)).backward()
    optimizer.step()
    assert [module(7).item() for module in (first, second, third)] == [-1, -2, -3]


def test_dense_parameters_are_all_the_others():
    head = nn.Linear(2, 1)
    model = nn.Sequential(ntt.Embedding("str", 2), head)
    assert list(map(id, ntt.dense_parameters([model, head]))) == list(map(id, head.parameters()))


def test_a_dropped_model_frees_its_table_at_once():
    module = ntt.Embedding("int64", 2)
    train(module, [1])
    gc.collect()
    table = weakref.ref(module.table)
    del module
    assert table() is None


def test_a_copy_shares_nothing_and_can_be_shared_in_turn():
    train(module := ntt.Embedding("int64", 1, init_scale=0), [1])
    other = copy.deepcopy(module)
    both = nn.ModuleList([other, ntt.Embedding.from_table(other.table)])
    (both[0]([1]) + both[1]([1])).sum().backward()
    ntt.SGD(both, 1).step()
    assert (module([1]).item(), other([1]).item(), other.table.step) == (-1, -3, 2)


def test_a_schedule_may_end_a_rounding_error_below_zero():
    module = ntt.Embedding("int64", 1)
    optimizer = ntt.SGD(module, 0.1)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / 3, 0.0, 10)
    for _ in range(12):
        train(module, [1], optimizer)
        scheduler.step()
    assert module.table.step == 12


def test_jagged_tensors_are_bags():
    module, flat = ntt.EmbeddingBag("int64", 2, mode="sum"), torch.tensor([4, 5, 4])
    weights, offsets = torch.rand(3, requires_grad=True), torch.tensor([0, 2, 2, 3])
    keys, shares = (torch.nested.nested_tensor_from_jagged(one, offsets) for one in (flat, weights))
    (vectors := module(keys, per_sample_weights=shares)).sum().backward()
    assert torch.equal(vectors, module(flat, offsets[:-1], weights)) and weights.grad.all()


@pytest.mark.parametrize("set_to_none", [True, False])
def test_an_optimizer_made_on_the_meta_device_follows_its_model(set_to_none):
    with torch.device("meta"):
        first = ntt.Embedding("int64", 1, init_scale=0)
        model = nn.ModuleList([first, ntt.EmbeddingBag.from_table(first.table)])
    optimizer = ntt.SGD(model, 1)
    model.to_empty(device="cpu")
    for _ in range(3):
        optimizer.zero_grad(set_to_none)
        (model[0]([7]) + model[1]([[7]])).backward()
        optimizer.step()
    assert first(7).item() == -6 and len(list(model.parameters())) == 1


def test_a_pass_that_ends_at_the_vectors_leaves_the_gradient_alone():
    vectors = (module := ntt.Embedding("int64", 1))([7])
    (2 * vectors).backward(inputs=[vectors])
    assert vectors.grad.item() == 2 and next(module.parameters()).grad is None


def test_importing_it_without_torch_names_the_extra(run_python):
    code = """
import sys
sys.modules["torch"] = None
try:
    import ndtable.torch
except ModuleNotFoundError as error:
    print(error)
"""
    assert "ndtable[torch]" in run_python(code)


def test_importing_it_with_a_torch_below_the_floor_names_both(run_python):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    floor = project["optional-dependencies"]["torch"][0].removeprefix("torch>=")
    code = """
import torch
torch.__version__ = type(torch.__version__)("2.5.1+cpu")
try:
    import ndtable.torch
except ImportError as error:
    print(error)
"""
    assert f"needs PyTorch {floor} or later, but 2.5.1+cpu is installed" in run_python(code)


def test_a_step_calls_the_update_of_a_subclass():
    class Halving(nt.EmbeddingTable):
        def update(self, keys, grads, optimizer):
            super().update(keys, grads / 2, optimizer)

    train(module := ntt.Embedding.from_table(Halving("int64", 1, init_scale=0)), [7])
    assert module(7).item() == -0.5
