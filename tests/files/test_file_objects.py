"""Saving and loading through binary file objects."""

import asyncio
import contextlib
import gzip
import io
import os
import tempfile
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtable as nt
from support import version_3_samples
from support.memory import status_bytes
from support.stored_samples import facts, records_and_times, tables
from support.table_files import data_start, edited, header_of

ROWS = 600_000  # many blocks


class Pipe:
    """It cannot seek, and moves up to each of `sizes` bytes in turn."""

    def __init__(self, sizes=(2**30,), content=b""):
        self.sizes, self.calls, self.content = sizes, 0, io.BytesIO(content)

    def limit(self):
        self.calls += 1
        return self.sizes[self.calls % len(self.sizes)]

    def write(self, data):
        return self.content.write(data[: self.limit()])

    def read(self, size):
        return self.content.read(min(size, self.limit()))


def saved(table):
    table.save(file := io.BytesIO())
    return file.getvalue()


def large():
    return nt.HashTable.from_arrays(np.arange(ROWS), np.arange(ROWS) * 2)


def collection():
    shared = version_3_samples.table()
    return nt.EmbeddingCollection({"a": shared, "b": "float32", "c": shared}, 2)


SAMPLES = tables() | records_and_times() | {"trained": version_3_samples.table()}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_bytes_are_those_of_a_path(name, tmp_path):
    table = SAMPLES[name]
    table.save(tmp_path / "table")
    assert saved(table) == (tmp_path / "table").read_bytes()
    loaded = nt.load(Pipe(content=saved(table)))
    assert type(loaded) is type(table) and facts(loaded) == facts(table)
    assert facts(nt.load(Pipe(content=saved(nt.load(tmp_path / "table", mmap=True))))) == facts(
        table
    )


@settings(max_examples=40)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=5), st.booleans())
def test_short_reads_and_writes_of_several_files(sizes, verify):
    index, features = nt.Index.from_keys(["a", "b" * 99], ids=[70, 3]), collection()
    out = Pipe(sizes)
    for one in (index, features, index):
        one.save(out)
    source = Pipe(sizes, out.content.getvalue() + b"rest")
    assert nt.Index.load(source, verify=verify).equals(index)
    again = nt.EmbeddingCollection.load(source, verify=verify)
    assert again.to_bytes() == features.to_bytes() and again.tables["a"] is again.tables["c"]
    assert nt.load(source, verify=verify).equals(index)
    assert source.content.read() == b"rest"


def test_every_tensor_of_several_blocks():
    keys = {"default": nt.string_join([np.arange(ROWS).astype(str), "x" * 9]), "n": np.arange(ROWS)}
    vectors = nt.EmbeddingTable(
        {"default": "str", "n": "int64"}, 1, min_count=2, max_rows=ROWS, evict="least_frequent"
    )
    for count in (ROWS, ROWS // 2):
        some = {name: column[:count] for name, column in keys.items()}
        vectors.update(some, np.ones((count, 1), "float32"), nt.optim.Adam(0.1))
    wide = nt.HashTable("int8", "float64", default=np.arange(ROWS))
    holes = nt.Index.from_keys(np.int8([1]), ids=[20_000_000])
    for table in (vectors, wide, holes):
        assert nt.load(Pipe([999_983], saved(table))).to_bytes() == table.to_bytes()


def test_the_file_objects_of_libraries(tmp_path):
    table, path = nt.HashTable.from_arrays(["a"], [1.5]), tmp_path / "table"

    @contextlib.contextmanager
    def zipped(mode):
        with zipfile.ZipFile(path, mode[0]) as archive, archive.open("table", mode[0]) as file:
            yield file

    for opener in (
        lambda mode: open(path, mode, buffering=0),  # noqa: SIM115
        lambda mode: gzip.open(path, mode),  # noqa: SIM115
        lambda mode: fsspec.open(path, mode),
        lambda mode: fsspec.open(f"memory://{path}", mode),
        zipped,
    ):
        with opener("wb") as file:
            table.save(file)
            assert not file.closed
        with opener("rb") as file:
            assert nt.load(file).equals(table)


def test_a_real_pipe():
    table, (source, sink) = large(), os.pipe()
    with open(source, "rb", buffering=0) as reader, open(sink, "wb") as writer:
        saver = threading.Thread(target=table.save, args=(writer,))
        saver.start()
        assert nt.load(reader).equals(table)
        saver.join()


def test_a_write_that_returns_nothing():
    class Plain(list):
        write = list.append

    nt.Index.from_keys([1]).save(blocks := Plain())
    assert len(nt.from_bytes(b"".join(blocks))) == 1


def test_what_is_refused(tmp_path):
    table = nt.Index("int8")
    with open(tmp_path / "text", "w+") as text, tempfile.NamedTemporaryFile("w+") as wrapped:
        for file in (text, wrapped, io.StringIO()):
            for call in (table.save, nt.load, collection().save):
                with pytest.raises(nt.DTypeError, match="open for text"):
                    call(file)
    for call in (table.save, nt.load):
        with pytest.raises(nt.DTypeError, match="binary file that is open"):
            call(3)
    with pytest.raises(nt.InvalidArgumentError, match="needs a path"):
        nt.load(io.BytesIO(saved(table)), mmap=True)
    with pytest.raises(nt.DTypeError, match="class is Index, not HashTable"):
        nt.HashTable.load(io.BytesIO(saved(table)))


def test_files_that_break_the_protocol():
    class Answering(io.RawIOBase):
        def __init__(self, answer):
            self.read = self.write = lambda _: answer

    for answer, error in [(0, OSError), (-1, OSError), (10**9, OSError), (None, BlockingIOError)]:
        with pytest.raises(error):
            nt.Index("int8").save(Answering(answer))
    for answer, error in [(bytes(99), OSError), (None, BlockingIOError), ("a", nt.DTypeError)]:
        with pytest.raises(error):
            nt.load(Answering(answer))
    for answer in (True, False, 1.0):
        for call in (nt.Index("int8").save, nt.load):
            with pytest.raises(nt.DTypeError, match="must return"):
                call(Answering(answer))


def test_an_asynchronous_file_is_refused():
    with contextlib.closing(asyncio.sleep(0)) as pending:
        file = SimpleNamespace(read=lambda _: pending, write=lambda _: pending)
        for call in (nt.Index("int8").save, collection().save, nt.load):
            with pytest.raises(nt.DTypeError, match="asynchronous"):
                call(file)


def test_short_writes_that_numpy_counts():
    index, pipe = nt.Index.from_keys([1]), Pipe([100])
    index.save(SimpleNamespace(write=lambda data: np.int8(pipe.write(data))))
    assert pipe.content.getvalue() == saved(index)


@pytest.mark.parametrize("error", [OSError("full"), KeyboardInterrupt(), nt.DataLossError("own")])
def test_errors_pass_through_and_leave_no_lock(error):
    class Failing(Pipe):
        def limit(self):
            if self.calls == 2:
                raise error
            return super().limit()

    table = large()
    for call in (table.save, nt.load):
        with pytest.raises(type(error)) as caught:
            call(Failing(content=saved(table)))
        assert caught.value is error
        table.insert([-1], [1])


def test_damage():
    content = saved(nt.HashTable.from_arrays(["a", "b"], [1, 2]))
    for end in range(0, len(content), 7):
        with pytest.raises(nt.DataLossError, match=r"cut short.*BytesIO"):
            nt.load(io.BytesIO(content[:end]))
    for position in range(data_start(content), len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1
        with pytest.raises(nt.DataLossError, match="checksum"):
            nt.load(io.BytesIO(damaged))
    with pytest.raises(nt.DataLossError, match="not an ndtable file"):
        nt.load(io.BytesIO(bytes(8) + b"{}"))


@pytest.mark.parametrize("end", [2**50, 2**64 - 1])
def test_a_header_that_promises_too_much_takes_no_memory(end):
    content = saved(nt.Index.from_keys([1]))
    tensors = {name: info for name, info in header_of(content).items() if "shape" in info}
    last = max(tensors, key=lambda name: tensors[name]["data_offsets"])
    content = edited(content, lambda header: header[last]["data_offsets"].__setitem__(1, end))
    with pytest.raises(nt.DataLossError, match=r"cut short|too large"):
        nt.load(io.BytesIO(content))


def meddle(action, is_collection):
    """Saves and loads through a file that does `action` in each call."""
    table = nt.EmbeddingTable("int64", 4)
    table.insert(np.arange(ROWS), np.ones((ROWS, 4), "float32"))
    whole, before = nt.EmbeddingCollection({"a": table}) if is_collection else table, table.copy()

    def fork():
        if (child := os.fork()) == 0:
            table.clear()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    def on_a_thread():
        (thread := threading.Thread(target=table.remove, args=([5],))).start()
        table.lookup([1])
        thread.join()

    act = {"clear": table.clear, "save": lambda: saved(table), "fork": fork, "thread": on_a_thread}

    class Meddling(Pipe):
        def limit(self):
            if self.calls < 4:
                act[action]()
            return super().limit()

    whole.save(file := Meddling())
    loaded = nt.load(Meddling(content=file.content.getvalue()))
    return before.equals(loaded.tables["a"] if is_collection else loaded)


@pytest.mark.parametrize(
    ("action", "is_collection"),
    [
        ("clear", False),
        ("clear", True),
        ("save", False),
        ("thread", False),
        pytest.param("fork", False, marks=pytest.mark.posix),
    ],
)
def test_the_file_may_use_the_table_or_fork(action, is_collection, isolated):
    assert isolated(meddle, action, is_collection)


def spill_into(folder):
    """The error of a save that has to spill, and the files that it leaves open."""
    os.environ["TMPDIR"] = folder
    table, before, message = large(), set(os.listdir("/proc/self/fd")), None
    try:
        table.save(SimpleNamespace(write=lambda _: table.insert([-1], [1])))
    except OSError as error:
        message = str(error)
    assert table[-1] == 1
    return message, set(os.listdir("/proc/self/fd")) - before


@pytest.mark.linux
def test_the_temporary_file_goes_and_its_failure_is_named(isolated, tmp_path):
    (folder := tmp_path / "spill").mkdir()
    assert isolated(spill_into, str(folder)) == (None, set()) and not os.listdir(folder)
    message, still_open = isolated(spill_into, str(folder / "absent"))
    assert "TMPDIR" in message and not still_open


def peaks_over_the_table(kind, path):
    keys = np.arange(3_000_000)
    if kind == "strings":
        table = nt.Index.from_keys(nt.string_join([keys.astype("S"), "x" * 25], packed=True))
    else:
        table = nt.HashTable.from_arrays(keys, np.ones((len(keys), 8), "float32"))
    peaks = []
    for mode, call in (("wb", table.save), ("rb", nt.load)):
        with open(path, mode) as file:
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before = status_bytes("VmRSS")
            call(file)
            peaks.append((status_bytes("VmHWM") - before) / table.nbytes)
    return peaks


@pytest.mark.linux
@pytest.mark.parametrize("kind", ["numbers", "strings"])
def test_no_whole_copy_is_made(kind, isolated, tmp_path):
    saving, loading = isolated(peaks_over_the_table, kind, str(tmp_path / "table"))
    assert saving < 0.3 and loading < 1.3
