"""New pickles name only public modules, and old ones open wherever their code has moved."""

import copyreg
import datetime
import importlib
import io
import pickle

import numpy as np
import pytest

import ndtable as nt
from ndtable._former_names import FORMER_NAMES
from support.paths import STORED
from support.pickled_objects import PROTOCOLS, SAMPLES, callables, instances, modules_named_by

RELEASES = ["0.1.0", "0.2.0"]
PUBLIC = {module for modules in SAMPLES.values() for module in modules}
KINDS = ["light", "distributed", pytest.param("torch", marks=pytest.mark.heavy)]


def check_names(item):
    assert set() < modules_named_by(item) <= PUBLIC
    for protocol in PROTOCOLS:
        assert type(pickle.loads(pickle.dumps(item, protocol))) is type(item)


@pytest.mark.parametrize("kind", KINDS)
def test_classes_functions_and_methods_name_public_modules(kind):
    for item in callables(SAMPLES[kind]).values():
        check_names(item)


@pytest.mark.parametrize("name", instances())
def test_instances_name_public_modules(name):
    check_names(instances()[name])


@pytest.mark.parametrize("zone", [None, datetime.UTC])
def test_ragged_times_name_public_modules(zone):
    times = nt.Ragged([[datetime.datetime(2020, 1, 1, tzinfo=zone)]])
    check_names(times)
    check_names(times.values)


def test_sharded_tables_name_public_modules(in_process):
    from ndtable.distributed import ShardedEmbeddingTable, ShardedTable
    from ndtable.distributed._actors import Actors

    for table in (
        ShardedTable("str", "int64", num_shards=2),
        ShardedEmbeddingTable("str", 2, num_shards=2),
    ):
        table._actors = Actors.__new__(Actors)
        table._actors.__setstate__((type(table).__name__, 2, b"closed", []))
        check_names(table)


@pytest.mark.heavy
def test_torch_models_name_public_modules():
    import torch

    import ndtable.torch as ntt

    model = torch.nn.ModuleList([ntt.Embedding("str", 2), ntt.EmbeddingBag("str", 2)])
    optimizers = [kind(model, lr=0.1) for kind in (ntt.SGD, ntt.Adagrad, ntt.Adam)]
    (model[0](["oak"]).sum() + model[1]([["elm"]]).sum()).backward()
    parameter = next(model.parameters())
    for item in (model, optimizers, parameter, parameter.detach()):
        check_names(item)
    assert (
        modules_named_by([model.state_dict(), optimizers[0].state_dict(), parameter.grad]) == set()
    )


def unpickled(release, name, protocol):
    return pickle.loads((STORED / f"pickles_{release}" / f"{name}-{protocol}.pickle").read_bytes())


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("kind", KINDS)
def test_old_classes_functions_and_methods_open(kind, protocol, release):
    stored, current = unpickled(release, kind, protocol), callables(SAMPLES[kind])
    assert stored and stored == {name: current[name] for name in stored}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_old_instances_open(protocol, release):
    stored, current = unpickled(release, "instances", protocol), instances()
    assert all(type(item) is type(current[name]) for name, item in stored.items())
    assert stored["ragged strings"].tolist() == ["oak", None]
    assert stored["bound method"]([7, 8]).tolist() == [True, False]
    assert nt.lookup.StaticHashTable(stored["initializer"], -1)[["elm"]].tolist() == [1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_instances_of_the_last_release_hold_all_that_new_ones_do(protocol):
    stored, current = unpickled(RELEASES[-1], "instances", protocol), instances()
    for name, item in stored.items():
        assert all_that_is_pickled(item) == all_that_is_pickled(current[name]), name


def all_that_is_pickled(item):
    pickler = pickle.Pickler(file := io.BytesIO(), 4)
    pickler.fast = True  # or the bytes would also tell which equal parts are one object
    # Releases of NumPy pickle the dtype of a time differently.
    times = {np.dtypes.DateTime64DType: lambda dtype: (np.dtype, (dtype.str,))}
    pickler.dispatch_table = copyreg.dispatch_table | times
    pickler.dump(item)
    return file.getvalue()


def test_every_public_class_has_a_stored_instance():
    stored = unpickled(RELEASES[-1], "instances", 5)
    kinds = set(map(type, [*stored.values(), *stored["decaying optimizers"]]))
    classes = {item for item in callables(SAMPLES["light"]).values() if isinstance(item, type)}
    left = {one for one in classes if not any(issubclass(kind, one) for kind in kinds)}
    # A replica refuses to be pickled, errors are all pickled alike, and the last has no instances.
    errors = {one for one in left if issubclass(one, nt.Error)}
    assert left - errors == {nt.Replica, nt.lookup.TextFileIndex}


@pytest.mark.parametrize(
    "module",
    [pytest.param(name, marks=[pytest.mark.heavy] * ("torch" in name)) for name in FORMER_NAMES],
)
def test_every_former_name_leads_somewhere(module):
    former = importlib.import_module(module)
    assert all(callable(getattr(former, name)) for name in FORMER_NAMES[module])


def test_the_unpickler_may_be_the_first_to_import_ndtable(run_python):
    code = """if True:
        import pickle, sys
        add = pickle.loads(b"\\x80\\x04cndtable._index\\nIndex.add\\n.")
        print(add is sys.modules["ndtable"].Index.add, {"torch", "ray"} & set(sys.modules))
    """
    assert run_python(code) == "True set()"


@pytest.mark.heavy
def test_an_old_model_may_be_the_first_to_import_ndtable(run_python):
    path = str(STORED / "torch_v1" / "pickled.pt")
    code = (
        f"import sys, torch; torch.load({path!r}, weights_only=False); print('ray' in sys.modules)"
    )
    assert run_python(code) == "False"
