"""Saving, loading and copying models."""

import copy
import io
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import ndtable as nt
import ndtable.torch as ntt
from support import stored_models, stored_samples
from support.embeddings import whole_state
from support.paths import STORED

pytestmark = pytest.mark.heavy


def train(module, keys, optimizer=None):
    module.zero_grad()
    module(keys).sum().backward()
    (optimizer or ntt.SGD(module, 1)).step()
    return module


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, **options)


def through_safetensors(state):
    return safetensors.torch.load(safetensors.torch.save(state))


def cloned(state):
    return {name: tensor.detach().cpu().clone() for name, tensor in state.items()}


def tied(count, rows=0):
    first = train(ntt.Embedding("int64", 64), np.arange(rows))
    return nn.ModuleList([first, *(ntt.Embedding.from_table(first.table) for _ in range(1, count))])


def test_loading_a_state_takes_all_but_the_limits():
    saved = ntt.Embedding("str", 2, seed=1, init_scale=1, min_count=2, ttl=9)
    for keys in (["oak"], ["oak", "elm"]):
        train(saved, keys, ntt.Adam(saved, 0.1))
    module = ntt.Embedding("str", 2, min_count=3, max_rows=5)
    table = module.table
    module.load_state_dict(through_safetensors(saved.state_dict()))
    assert module.table is table and (table.min_count, table.max_rows, table.ttl) == (3, 5, None)
    table.min_count, table.max_rows, table.ttl = 2, None, 9
    for one in (module, saved):
        train(one, ["oak", "elm"], ntt.Adam(one, 0.1))
    assert table.step == 3 and np.array_equal(table[["oak", "elm"]], saved.table[["oak", "elm"]])


def test_the_extra_state_is_the_table_s_file():
    module = train(ntt.Embedding("str", 2), ["oak"])
    assert module.state_dict()["_extra_state"].numpy().tobytes() == module.table.to_bytes()


@pytest.mark.parametrize(
    "make", [tied, lambda count, rows=0: nn.ModuleList([*tied(1, rows)] * count)]
)
def test_a_shared_table_is_serialized_and_loaded_once(monkeypatch, make):
    calls = []
    for name in ("_get_state", "_set_state"):
        method = getattr(nt.EmbeddingTable, name)
        monkeypatch.setattr(
            nt.EmbeddingTable, name, lambda *given, call=method: calls.append(call) or call(*given)
        )
    saved, loaded = make(26, rows=1000), make(26)
    torch.save(state := saved.state_dict(), file := io.BytesIO())
    assert file.tell() < 1.1 * len(state["0._extra_state"])
    loaded.load_state_dict(through_a_file(state))
    assert len(calls) == 2 and len(loaded[25].table) == 1000


@pytest.mark.parametrize("carry", [through_a_file, through_safetensors, copy.deepcopy, cloned])
def test_a_state_is_a_snapshot(carry):
    model = tied(2, rows=10)
    state = model.state_dict()
    train(model[0], [-1])
    model.state_dict(destination=state, prefix="later.")
    state = carry(state)
    model.load_state_dict(state, strict=False)
    assert len(model[1].table) == 10
    nn.ModuleDict({"later": model}).load_state_dict(state, strict=False)
    assert len(model[1].table) == 11


def test_safetensors_saves_a_model_with_a_shared_table(tmp_path):
    safetensors.torch.save_model(tied(2, rows=10), tmp_path / "model")
    safetensors.torch.load_model(loaded := tied(2), tmp_path / "model")
    assert len(loaded[1].table) == 10


def test_modules_that_share_a_table_load_in_any_order():
    state, (first, second) = cloned(tied(2, rows=10).state_dict()), tied(2)
    with pytest.raises(RuntimeError, match=r'Missing key.*"1._extra_state"'):
        nn.ModuleDict({"1": second}).load_state_dict({k: state[k] for k in state if k[0] == "1"})
    nn.ModuleDict({"1": second, "0": first}).load_state_dict(state)
    assert len(first.table) == 10


def test_a_partial_load_never_drops_the_table_unasked():
    saved, loaded = tied(1, rows=10), tied(1)
    own = loaded.state_dict()
    of_equal_shape = {k: v for k, v in saved.state_dict().items() if v.shape == own[k].shape}
    with pytest.raises(RuntimeError, match="holds the table"):
        loaded.load_state_dict(of_equal_shape, strict=False)
    loaded.load_state_dict({k: v.detach().clone() for k, v in saved.named_parameters()})
    assert len(loaded[0].table) == 10


def test_modules_that_shared_a_table_load_into_ones_that_do_not():
    state, apart = tied(2, rows=10).state_dict(), nn.ModuleList([tied(1)[0], tied(1)[0]])
    with pytest.raises(RuntimeError, match=r"1\._extra_state: The table was saved by another"):
        apart.load_state_dict(through_safetensors(state))
    apart.load_state_dict(through_a_file(state))
    assert [len(module.table) for module in apart] == [10, 10]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda _: {}, RuntimeError, 'Missing key.*"_extra_state"'),
        (lambda _: ntt.Embedding("int64", 3).state_dict(), RuntimeError, r"float32\[3\]"),
        (lambda _: ntt.Embedding("str", 2).state_dict(), RuntimeError, "got one of str"),
        (lambda saved: {"_extra_state": saved.half()}, RuntimeError, "uint8"),
        (lambda saved: {"_extra_state": saved[:-1]}, nt.DataLossError, "table file"),
    ],
)
def test_a_wrong_state_changes_nothing(change, error, message):
    module = train(ntt.Embedding("int64", 2), [1])
    before = whole_state(module.table)
    with pytest.raises(error, match=message):
        module.load_state_dict(change(module.get_extra_state()))
    assert whole_state(module.table) == before


@pytest.mark.parametrize("saved", ["SGD", "Adagrad", "Adam", "AdamW", "torch"])
@pytest.mark.parametrize("loading", ["SGD", "Adagrad", "Adam", "AdamW"])
def test_an_optimizer_loads_only_the_state_of_its_own_kind(saved, loading):
    module, dense = ntt.Embedding("int64", 2), torch.ones(2, requires_grad=True)
    if saved == "torch":
        source = torch.optim.Adam([dense], 0.5)
        source.step(lambda: dense.sum().backward())
    else:
        source = getattr(ntt, saved)(module, 0.5)
    optimizer = getattr(ntt, loading)(module, 1)
    if saved == loading:
        optimizer.load_state_dict(through_a_file(source.state_dict()))
    else:
        with pytest.raises(nt.InvalidArgumentError, match=f"another optimizer than .*{loading}"):
            optimizer.load_state_dict(source.state_dict())
    assert optimizer.param_groups[0]["lr"] == (0.5 if saved == loading else 1)


def test_a_model_on_the_meta_device_can_be_assigned_a_state():
    saved = train(ntt.Embedding("int64", 2).double(), [1])
    with torch.device("meta"):
        module = ntt.Embedding("int64", 2)
    module.load_state_dict(saved.state_dict(), assign=True)
    assert torch.equal(module([1]), saved([1])) and ntt.dense_parameters(module) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda _: ntt.Embedding("int64", 2, init_scale=0),
        lambda module: (module.load_state_dict(module.state_dict()), module)[1],
        lambda module: module.double(),
        copy.deepcopy,
        lambda module: pickle.loads(pickle.dumps(module)),
        lambda module: through_a_file(module, weights_only=False),
    ],
    ids=["made", "loaded", "moved", "copied", "unpickled", "torch.load"],
)
def test_a_module_from_inference_mode_reads_and_trains(make):
    module = ntt.Embedding("int64", 2, init_scale=0)
    with torch.inference_mode():
        module = make(module)
        assert module([1]).tolist() == [[0, 0]]
    assert train(module, [1])([1]).tolist() == [[-1, -1]]


def test_a_pickle_keeps_a_table_that_the_model_holds_beside_its_module():
    model = tied(2, rows=3)
    model.own = model[0].table
    loaded = through_a_file(model, weights_only=False)
    assert loaded.own is loaded[0].table is loaded[1].table and len(loaded.own) == 3
    assert len(list(loaded.parameters())) == 1


@pytest.mark.parametrize("is_zip", [True, False])
def test_torch_saves_any_table_in_either_of_its_formats(is_zip):
    tables = [tied(1, rows=3)[0].table, nt.Index.from_keys(["oak"]), nt.HashTable("int8", "str")]
    torch.save(tables, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert [one.to_bytes() for one in loaded] == [one.to_bytes() for one in tables]


def memory_to_save_a_module(path):
    import resource

    module, keys = ntt.Embedding("int64", 256), np.arange(1000)
    module.table.reserve(250_000)
    for start in range(0, 250_000, 1000):
        module.table.insert(start + keys, np.full((1000, 256), -0.1, np.float32))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    torch.save(module, path)
    return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 256e6


def test_saving_a_whole_module_takes_one_copy_of_its_table(isolated, tmp_path):
    assert isolated(memory_to_save_a_module, str(tmp_path / "module.pt")) < 1.3
    assert len(torch.load(tmp_path / "module.pt", weights_only=False).table) == 250_000


def async_save(state, **options):
    return dcp.async_save(state, **options).result()


needs_a_stager = pytest.mark.skipif(torch.__version__ < "2.9", reason="torch has no DefaultStager")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")  # which torch 2.8 itself uses
@pytest.mark.parametrize("save", [dcp.save, pytest.param(async_save, marks=needs_a_stager)])
def test_a_distributed_checkpoint_loads_into_a_fresh_model(save, tmp_path):
    def state_of(model, optimizer):
        return dict(zip(["model", "optimizer"], get_state_dict(model, optimizer), strict=True))

    saved, loaded = stored_models.new_model(), stored_models.new_model()
    stored_models.train(*saved, range(3))
    saved[1].param_groups[0]["lr"] = 0.125
    save(state_of(*saved), checkpoint_id=tmp_path)
    dcp.load(state := state_of(*loaded), checkpoint_id=tmp_path)
    set_state_dict(*loaded, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    for pair in (saved, loaded):
        stored_models.train(*pair, range(3, 6))
    assert loaded[0][0].table.step == 6
    assert stored_models.vectors(loaded[0]) == stored_models.vectors(saved[0])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_an_async_save_that_could_not_be_loaded_is_refused(tmp_path):
    with pytest.raises(nt.FailedPreconditionError, match="async_save"):
        async_save(tied(1, rows=10).state_dict(), storage_writer=dcp.FileSystemWriter(tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")  # which torch 2.8 itself uses
def test_a_distributed_load_in_place_must_be_completed(tmp_path):
    dcp.save(tied(2, rows=10).state_dict(), checkpoint_id=tmp_path)
    dcp.load(state := (loaded := tied(2)).state_dict(), checkpoint_id=tmp_path)
    for use in (lambda: loaded[1]([1]), loaded.state_dict):
        with pytest.raises(nt.FailedPreconditionError, match="load_state_dict"):
            use()
    loaded.load_state_dict(state)
    assert loaded[1].eval()([1]).all()


@pytest.mark.parametrize("folder", sorted(STORED.glob("torch_v*")), ids=lambda path: path.name)
@pytest.mark.parametrize("is_pickled", [True, False])
def test_what_a_release_stored_resumes_bit_for_bit(folder, is_pickled):
    if is_pickled:
        pair = torch.load(folder / "pickled.pt", weights_only=False)
    else:
        pair = stored_models.new_model()
        for part, state in zip(pair, torch.load(folder / "state_dicts.pt"), strict=True):
            part.load_state_dict(state)
    model, optimizer = through_a_file(pair, weights_only=False)
    stored_models.train(model, optimizer, range(3, 6))
    assert stored_models.vectors(model) == torch.load(folder / "three_steps_later.pt")
    assert [(one.dtype, one.requires_grad) for one in model.parameters()] == [
        (torch.float32, True),
        (torch.float64, True),
        (torch.float32, False),
    ]
    model.load_state_dict(through_safetensors(model.state_dict()))


def test_stored_models_open_and_go_on_alike():
    model, optimizer = torch.load(STORED / "v2" / "model.pt", weights_only=False)
    loaded, loaded_optimizer = stored_samples.model_and_optimizer(steps=0)
    state = torch.load(STORED / "v2" / "state_dicts.pt")
    loaded.load_state_dict(state["model"])
    loaded_optimizer.load_state_dict(state["optimizer"])
    results = []
    for pair in (
        (model, optimizer),
        (loaded, loaded_optimizer),
        stored_samples.model_and_optimizer(),
    ):
        stored_samples.train_model(*pair, steps=1)
        results.append([part.tolist() for part in pair[0][0].table.export()])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "Adam"])
def test_the_state_of_an_optimizer_without_decay_resumes_without_it(kind):
    module = ntt.Embedding("int64", 2)
    optimizer = getattr(ntt, kind)(module, 1, weight_decay=0.5)
    state = optimizer.state_dict()
    for name in ("weight_decay", "decoupled_weight_decay"):  # as 0.1.0 saved it
        state["param_groups"][0].pop(name, None)
    optimizer.load_state_dict(state)
    module.table[7] = [1, 2]
    (0 * module([7])).sum().backward()
    optimizer.step()
    assert module.table[7].tolist() == [1, 2]
    optimizer.param_groups[0]["weight_decay"] += 0.5
    optimizer.step()
    assert module.table[7][0] < 1
