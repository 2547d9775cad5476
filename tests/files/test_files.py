import copy
import errno
import json
import multiprocessing
import os
import pickle
import signal
import stat
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import ndtable as nt
from support.stored_samples import LONG, facts, tables
from support.systems import replaces_a_mapped_file, sync_plainly

INTEGERS = [f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)]
KEY_DTYPES = [*INTEGERS, "str", "bytes"]
OTHER_DTYPES = ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.safetensors"


def small():
    return nt.HashTable.from_arrays([1, 2], [10, 20])


def items(numbers, dtype, shape):
    """An item of this dtype and shape for each small number."""
    grid = np.add.outer(np.array(numbers, int), np.arange(np.prod(shape, dtype=int)).reshape(shape))
    if dtype not in ("str", "bytes"):
        return grid.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    words = ["é\0"[n % 2] * n for n in grid.ravel().tolist()]
    words = words if dtype == "str" else [word.encode("latin-1") for word in words]
    return np.array(words, object).reshape(grid.shape)


def restored(table, path):
    """Writable tables that came back from each way of storing `table`."""
    table.save(path)
    mapped = nt.load(path, mmap=True, verify=True)
    assert mapped.read_only
    assert facts(mapped) == facts(table)
    pickles = [pickle.loads(pickle.dumps(source, 5)) for source in (table, mapped)]
    return [nt.load(path), mapped.copy(), copy.deepcopy(mapped), copy.deepcopy(table), *pickles]


histories = st.lists(
    st.tuples(st.booleans(), st.lists(st.integers(0, 40), max_size=30)), max_size=6
)
key_forms = st.tuples(st.sampled_from(KEY_DTYPES), st.sampled_from([(), (1,), (3,), (2, 4)]))
value_forms = st.tuples(
    st.sampled_from(KEY_DTYPES + OTHER_DTYPES), st.sampled_from([(), (0,), (1,), (3,), (5, 4)])
)


@given(key_forms, value_forms, histories)
def test_any_history_of_a_hash_table_survives(tmp_path_factory, key, value, history):
    table = nt.HashTable(key[0], value[0], key_shape=key[1], default=items([33], *value)[0])
    for removes, numbers in history:
        if removes:
            table.remove(items(numbers, *key))
        else:
            table.insert(items(numbers, *key), items(numbers[::-1], *value))
    path, queries = tmp_path_factory.getbasetemp() / "history", items(range(45), *key)
    others = restored(table, path)
    assert nt.load(path, mmap=True).lookup(queries).tolist() == table.lookup(queries).tolist()
    assert all(facts(other) == facts(table) for other in others)
    for each in (table, *others):
        each.remove(queries[::3])
        each.insert(queries[::2], items(range(23), *value))
        assert facts(each) == facts(table)


@given(key_forms, histories)
def test_any_history_of_an_index_survives(tmp_path_factory, key, history):
    index = nt.Index(key[0], key_shape=key[1])
    for removes, numbers in history:
        (index.remove if removes else index.add)(items(numbers, *key))
    path, queries = tmp_path_factory.getbasetemp() / "history", items(range(45), *key)
    others, mapped = restored(index, path), nt.load(path, mmap=True)
    assert mapped.lookup(queries).tolist() == index.lookup(queries).tolist()
    assert mapped.keys_at(index.export()[1]).tolist() == index.export()[0].tolist()
    assert all(facts(other) == facts(index) for other in others)
    next_ids = index.add(queries).tolist()
    assert all(other.add(queries).tolist() == next_ids for other in others)


@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_a_large_table(path, dtype):
    keys = np.arange(150_000).astype(dtype)
    index = nt.Index(dtype)
    index.add(keys)
    index.remove(keys[::3])
    for table in (index, nt.HashTable.from_arrays(keys, keys[::-1])):
        table.save(path)
        assert facts(nt.load(path)) == facts(nt.load(path, mmap=True)) == facts(table)


@pytest.mark.heavy
def test_more_than_two_gibibytes_of_strings(path):
    numbers = [f"{number:04}" for number in range(2049)]
    table = nt.HashTable("int64", "str")
    for start in range(0, 2049, 128):
        values = nt.string_join(["x" * 2**20, numbers[start : start + 128]], packed=True)
        table.insert(np.arange(start, start + len(values)), values)
    table.save(path)
    del table
    assert nt.load(path, mmap=True, verify=True)[2048] == "x" * 2**20 + "2048"
    path.unlink()


@pytest.mark.parametrize("name", tables())
def test_every_class_is_saved_pickled_and_copied(name, path):
    table = tables()[name]
    table.save(path)
    mapped = nt.load(path, mmap=True)
    copies = [pickle.loads(pickle.dumps(source, p)) for source in (table, mapped) for p in (2, 5)]
    copies += [nt.load(path), copy.deepcopy(table), copy.deepcopy(mapped)]
    assert all(facts(other) == facts(table) for other in [mapped, *copies])
    if hasattr(table, "remove"):
        for other in copies:
            other.remove(table.export()[0])
            assert len(other.export()[0]) == 0
        assert facts(table) == facts(tables()[name])


def test_tokens_with_line_breaks(path):
    index = nt.Index("str")
    index.add(["a\nb", "c"])
    index.save(path)
    assert nt.load(path).lookup(["c", "a\nb", "a"]).tolist() == [1, 0, -1]


def test_the_next_ids_are_those_of_an_index_that_was_never_saved(path):
    index = nt.Index("str")
    index.add(["a", "b", "c", "d"])
    index.remove(["d", "b"])
    index.save(path)
    nt.load(path).save(path)
    assert nt.load(path).add(["x", "y", "z"]).tolist() == [1, 3, 4]


@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_an_empty_table_pickled_with_protocol_5(dtype):
    for table in (nt.HashTable(dtype, dtype), nt.Index(dtype)):
        buffers = []
        data = pickle.dumps(table, 5, buffer_callback=buffers.append)
        unaligned = [memoryview(b"x" + bytes(buffer))[1:] for buffer in buffers]
        assert facts(pickle.loads(data, buffers=unaligned)) == facts(table)


def test_a_pickle_holds_a_file_without_the_index(path):
    path.write_bytes(small().__getstate__()[0])
    assert set(safetensors.numpy.load_file(path)) == {"keys", "values", "default"}
    assert facts(nt.load(path)) == facts(small())


def test_a_mapped_table_refuses_every_write(path):
    small().save(path)
    table = nt.load(path, mmap=True)
    nt.Index("int64").save(path := path.with_name("index"))
    index = nt.load(path, mmap=True)
    for write in (
        lambda: table.insert([1], [1]),
        lambda: table.accumulate([1], [1]),
        lambda: table.import_values([], []),
        lambda: table.remove([1]),
        lambda: table.reserve(100),
        table.clear,
        lambda: index.add([1]),
    ):
        with pytest.raises(nt.FailedPreconditionError):
            write()
    assert facts(table) == facts(small())


@replaces_a_mapped_file
def test_a_mapped_table_is_saved_over_its_own_file_and_outlives_it(path):
    original = tables()["embeddings"]
    original.save(path)
    mapped = nt.load(path, mmap=True)
    mapped.save(path)
    assert facts(nt.load(path)) == facts(original)
    path.unlink()
    assert facts(mapped) == facts(mapped.copy()) == facts(original)


def test_spare_room_is_not_saved(path):
    nt.HashTable("int64", "int64", capacity=10**6).save(path)
    assert path.stat().st_size < 2000


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool", "float16", "float32", "float64", "complex64"])
def test_safetensors_reads_keys_and_values(path, dtype):
    table = nt.HashTable.from_arrays(
        items(range(5), "int8", (3,)), items(range(5), dtype, (3,)), key_ndim=1
    )
    table.remove([1, 2, 3])
    table.save(path)
    tensors = safetensors.numpy.load_file(path)
    for name, exported in zip(("keys", "values"), table.export(), strict=True):
        assert (tensors[name].dtype, tensors[name].tolist()) == (exported.dtype, exported.tolist())


def test_safetensors_reads_the_other_forms(path):
    nt.HashTable.from_arrays(["é", "", LONG], [1 + 2j, 3, 4j]).save(path)
    tensors = safetensors.numpy.load_file(path)
    assert tensors["keys.offsets"].tolist() == [0, 2, 2, 2 + len(LONG)]
    assert tensors["keys.bytes"].tobytes() == f"é{LONG}".encode()
    assert tensors["values"].tolist() == [[1, 2], [3, 0], [0, 4]]
    index = nt.Index("int64")
    index.add([7, 8, 9])
    index.remove([8])
    index.save(path)
    tensors = safetensors.numpy.load_file(path)
    assert (tensors["keys"].tolist(), tensors["live"].tolist()) == ([7, 0, 9], [0b101])


@pytest.mark.heavy
def test_torch_reads_bfloat16_embeddings(path):
    import safetensors.torch

    nt.HashTable.from_arrays([5], np.array([[1.5, -2]], ml_dtypes.bfloat16)).save(path)
    assert safetensors.torch.load_file(path)["values"].tolist() == [[1.5, -2]]


@pytest.mark.heavy
@pytest.mark.parametrize("name", tables())
def test_torch_loads_a_table_only_if_its_class_is_allowed(name, path):
    import torch

    table = tables()[name]
    torch.save({"table": table}, checkpoint := path.with_name("model.pt"))
    with pytest.raises(pickle.UnpicklingError):
        torch.load(checkpoint)
    with torch.serialization.safe_globals([type(table), nt.HashTable]):
        assert facts(torch.load(checkpoint)["table"]) == facts(table)


@pytest.mark.parametrize("name", tables())
def test_another_tool_may_rewrite_a_file_and_add_metadata(name, path):
    table = tables()[name]
    table.save(path)
    with safetensors.safe_open(path, "numpy") as file:
        metadata = {**file.metadata(), "note": json.dumps({"by": "me"})}
    path.write_bytes(safetensors.numpy.save(safetensors.numpy.load_file(path), metadata))
    assert facts(nt.load(path)) == facts(nt.load(path, mmap=True, verify=True)) == facts(table)


@pytest.mark.posix
def test_modes(path):
    umask = os.umask(0o022)
    try:
        small().save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o644
        path.chmod(0o640)
        small().save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
    finally:
        os.umask(umask)


@pytest.mark.parametrize(
    "name",
    [
        "t",
        "żółw 1",
        pytest.param("\udcff", marks=pytest.mark.linux),
        pytest.param("n" * 255, marks=pytest.mark.posix),
    ],
)
def test_relative_paths(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small().save(name)
    assert os.listdir() == [name]
    assert facts(nt.load(name)) == facts(nt.load(name, mmap=True)) == facts(small())


@pytest.mark.posix
def test_a_symbolic_link_stays_one(path):
    link = path.with_name("link")
    link.symlink_to(path.name)
    small().save(link)
    assert link.is_symlink()
    assert facts(nt.load(path)) == facts(small())


@pytest.mark.parametrize("call", [nt.load, lambda path: small().save(path)], ids=["load", "save"])
def test_bad_paths(call, tmp_path):
    for path, error in [
        (tmp_path / "absent" / "t", FileNotFoundError),
        (tmp_path, IsADirectoryError),
        (f"{tmp_path}/absent/", OSError),
        (os.devnull, nt.InvalidArgumentError),
        ("", FileNotFoundError),
        ("a\0b", nt.InvalidArgumentError),
        (3, nt.DTypeError),
    ]:
        with pytest.raises(error) as caught:
            call(path)
        assert ".tmp" not in str(caught.value)
    assert os.listdir(tmp_path) == []


@pytest.mark.posix
@pytest.mark.parametrize("call", [nt.load, lambda path: small().save(path)], ids=["load", "save"])
def test_a_pipe_is_refused(call, path):
    os.mkfifo(path)
    with pytest.raises(nt.InvalidArgumentError, match="not a regular file"):
        call(path)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.posix
def test_a_save_syncs_the_file_then_renames_it_then_syncs_the_folder(path, monkeypatch):
    syncs, fsync = [], os.fsync

    def note(descriptor):
        syncs.append((os.fstat(descriptor).st_ino, path.exists()))
        fsync(descriptor)

    sync_plainly(monkeypatch)
    monkeypatch.setattr(os, "fsync", note)
    small().save(path)
    assert syncs == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


SAVE_WITH_A_SIZE_LIMIT = """
import resource, signal, sys
import numpy as np
import ndtable as nt

path, limit, action = sys.argv[1:]
table = nt.HashTable.from_arrays(np.arange(200_000), np.arange(200_000))
signal.signal(signal.SIGXFSZ, getattr(signal, action))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
try:
    table.save(path)
except OSError as error:
    print(error.errno, error.filename)
"""


def save_with_a_size_limit(path, limit, action):
    command = [sys.executable, "-c", SAVE_WITH_A_SIZE_LIMIT, path, str(limit), action]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60)


@pytest.mark.posix
@pytest.mark.parametrize("limit", [0, 3_000_000])
def test_a_full_disk_leaves_the_old_file_and_no_other(path, limit):
    small().save(path)
    assert save_with_a_size_limit(path, limit, "SIG_IGN").stdout == f"{errno.EFBIG} {path}\n"
    assert os.listdir(path.parent) == [path.name]
    assert facts(nt.load(path)) == facts(small())


@pytest.mark.posix
@pytest.mark.parametrize("limit", [100, 3_000_000])
def test_a_process_killed_while_it_saves_leaves_the_old_file(path, limit):
    small().save(path)
    # The kernel kills it at the write that passes the limit, with no chance to clean up.
    assert save_with_a_size_limit(path, limit, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert facts(nt.load(path)) == facts(small())


def report(table):
    return facts(table), getattr(table, "_table", table).read_only


def test_spawned_workers_map_the_same_file(tmp_path, monkeypatch):
    expected = [tables()[name] for name in ("embeddings", "index_strings", "vocabulary")]
    monkeypatch.chdir(tmp_path)
    mapped = []
    for number, table in enumerate(expected):
        table.save(str(number))
        mapped.append(nt.load(str(number), mmap=True))
    monkeypatch.chdir(tmp_path.parent)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        reports = list(pool.map(report, [*mapped, *expected, mapped[0].copy()], timeout=60))
    assert reports[:3] == [(facts(table), True) for table in expected]
    assert reports[3:] == [(facts(table), False) for table in [*expected, expected[0]]]


def test_a_worker_refuses_a_file_that_has_been_replaced(path):
    nt.HashTable.from_arrays(np.arange(1000), np.arange(1000)).save(path)
    sent = ForkingPickler.dumps(nt.load(path, mmap=True))
    assert len(sent) < 1000
    assert pickle.loads(sent)[999] == 999
    nt.HashTable.from_arrays(np.arange(1000), -np.arange(1000)).save(path)
    with pytest.raises(nt.DataLossError, match="replaced"):
        pickle.loads(sent)


@pytest.mark.heavy
@pytest.mark.parametrize("make", [nt.Index.from_keys, lambda k: nt.HashTable.from_arrays(k, k)])
def test_torch_save_is_handed_a_tensor_which_it_does_not_copy(make, tmp_path):
    import zipfile

    import torch

    table = make(np.arange(10_000))
    torch.save(table, checkpoint := tmp_path / "model.pt")
    assert zipfile.ZipFile(checkpoint).getinfo("model/data.pkl").file_size < 1000
    assert torch.load(checkpoint, weights_only=False).to_bytes() == table.to_bytes()
    with pytest.raises(nt.InvalidArgumentError, match="map_location='cpu'"):
        torch.load(checkpoint, map_location="meta", weights_only=False)
