"""Memory that runs out, memory that must stay flat, and the stated limits."""

import itertools
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import ndtable as nt
from support.memory import GIB, MIB, address_space, mapped_bytes
from support.table_checks import assert_same, entries, numbered, refused


def fill_until_refused(call, dtype, width):
    size = 20_000
    start = numbered(np.arange(size * width).reshape(size, width), dtype)
    table = nt.HashTable(dtype, dtype, value_shape=width) if call != "add" else nt.Index(dtype)

    def keys_of(number):
        if dtype == "str":
            return nt.string_join([str(number), start[:, 0]], "/", packed=True)
        return np.arange(number * size, (number + 1) * size)

    def write(keys):
        return table.add(keys) if call == "add" else getattr(table, call)(keys, start)

    with address_space(48 * MIB), pytest.raises(nt.ResourceExhaustedError):
        for batches in itertools.count():
            nbytes = table.nbytes
            write(keys_of(batches))

    assert (len(table), table.nbytes) == (batches * size, nbytes)
    assert not table.contains(keys_of(batches)).any()
    write(keys_of(batches))  # now that there is room
    for number in range(batches + 1):
        expected = np.arange(size) + number * size if call == "add" else start
        assert np.array_equal(table[keys_of(number)], expected)
    return batches


@pytest.mark.native
@pytest.mark.linux
@pytest.mark.parametrize(
    "arguments",
    [
        ("insert", "int64", 1),
        ("insert", "str", 1),
        ("accumulate", "int64", 16),
        ("add", "int64", 1),
        ("add", "str", 1),
    ],
    ids=str,
)
def test_a_table_filled_until_it_is_refused_is_whole(arguments, isolated):
    assert isolated(fill_until_refused, *arguments) > 1


def errors_of_calls_without_room():
    keys = np.arange(6_000_000)
    table, index = nt.HashTable.from_arrays(keys, keys), nt.Index("int64")
    texts, blobs = (nt.HashTable("int64", dtype, default="x" * MIB) for dtype in ("str", "bytes"))
    narrow, listed = keys.astype(np.int32), [0] * len(keys)
    codes = pa.DictionaryArray.from_arrays(np.zeros(len(keys), np.int8), [0])
    index.add([0])
    calls = {
        "result": lambda: table.lookup(keys),
        "cast": lambda: table.remove(narrow),
        "strides": lambda: table.remove(keys[::-1]),
        "list": lambda: table.remove(listed),
        "dictionary": lambda: table.remove(codes),
        "export": table.export,
        "copy": table.copy,
        "pickle": table.__getstate__,
        "import": lambda: table.import_values(keys, keys),
        "reserve": lambda: table.reserve(10 * len(keys)),
        "ids": lambda: index.keys_at(codes),
        "text": lambda: texts.lookup(keys[:1000]),
        "bytes": lambda: blobs.lookup(keys[:1000]),
        "default": lambda: nt.HashTable("int64", "int64", value_shape=10**8),
    }
    errors = {}
    for name, call in calls.items():
        with address_space(8 * MIB), pytest.raises(MemoryError) as caught:
            call()
        errors[name] = caught.typename
    assert np.array_equal(table[keys], keys)
    return errors


@pytest.mark.native
@pytest.mark.linux
def test_any_call_without_room_raises_and_the_process_goes_on(isolated):
    errors = isolated(errors_of_calls_without_room)
    assert errors == dict.fromkeys(errors, "ResourceExhaustedError")


def look_up_without_room_for_threads():
    nt.set_num_threads(1)
    keys, out = np.arange(100_000), np.zeros(100_000, np.int64)
    table = nt.HashTable.from_arrays(keys, keys)
    with address_space(MIB):
        nt.set_num_threads(8)
        table.lookup(keys, out=out)
    return np.array_equal(out, keys)


@pytest.mark.native
@pytest.mark.linux
def test_a_call_goes_on_when_no_thread_can_start(isolated):
    assert isolated(look_up_without_room_for_threads)


@pytest.mark.parametrize("kind", ["index", "table"])
@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_memory_stays_flat_under_churn(dtype, kind):
    table = nt.Index(dtype) if kind == "index" else nt.HashTable(dtype, dtype)
    live, sizes = [], []
    for keys in numbered(np.arange(100_000).reshape(-1, 250), dtype):
        table.add(keys) if kind == "index" else table.insert(keys, keys)
        live.append(keys)
        if len(live) > 4:
            assert table.remove(live.pop(0)) == 250
        sizes.append(table.nbytes)
    assert len(table) == 1000
    assert table.contains(live).all()
    assert max(sizes[100:]) <= 1.25 * max(sizes[:100]) < MIB


def test_memory_stays_flat_when_strings_are_overwritten():
    table, sizes = nt.HashTable("int64", "bytes"), []
    for round_ in range(1000):
        table.insert(range(100), [bytes(100 + round_ % 50)] * 100)
        sizes.append(table.nbytes)
    assert max(sizes[200:]) <= 1.25 * max(sizes[:200]) < MIB


def growth_over_many_calls():
    words = numbered(range(3000), "str")
    column = pa.array(words.tolist())

    def work():
        table = nt.HashTable.from_arrays(column, words)
        table.lookup(words.tolist())
        table.copy().export()
        pa.array(nt.string_join([words, column], packed=True))
        with pytest.raises(nt.InvalidArgumentError):
            table.insert(words, [*words[1:].tolist(), None])

    sizes = []
    for _ in range(200):
        work()
        sizes.append(mapped_bytes())
    return sizes[-1] - sizes[50]


@pytest.mark.linux
def test_tables_results_and_refused_batches_are_freed(isolated):
    assert isolated(growth_over_many_calls) < 4 * MIB


def test_copies_of_one_key_take_no_room():
    keys = np.zeros(10_000_000, np.int8)
    table, index = nt.HashTable("int8", "int8"), nt.Index("int8")
    for write in (table.insert, table.import_values, table.accumulate, lambda k, _: index.add(k)):
        write(keys, keys)
        assert table.nbytes + index.nbytes < MIB
    assert entries(table) == entries(index) == [(0, 0)]


def test_reserved_room_is_enough_and_clear_frees_it():
    keys, empty = np.arange(50_000), nt.HashTable("int64", "int64").nbytes
    table = nt.HashTable("int64", "int64", capacity=len(keys))
    reserved = table.nbytes
    table.insert(keys, keys)
    table.reserve(10)
    assert table.nbytes == reserved >= 16 * len(keys)
    table.clear()
    assert table.nbytes == empty


@pytest.mark.parametrize("count", [2**32 - 1, 2**62, 2**64, 10**100])
def test_more_entries_than_the_limit(count):
    with pytest.raises(nt.ResourceExhaustedError):
        nt.Index("int64", capacity=count)
    table = nt.HashTable.from_arrays([1], [10])
    with refused(table, nt.ResourceExhaustedError, "limit|at most"):
        table.reserve(count)


@pytest.mark.parametrize("argument", ["key_shape", "value_shape"])
@pytest.mark.parametrize("shape", [(GIB // 8 + 1,), (2**40, 2**40), (2**64,), (0, 2**62, 2**62)])
def test_a_key_or_value_over_a_gibibyte(shape, argument):
    with pytest.raises(nt.ResourceExhaustedError):
        nt.HashTable("int64", "int64", **{argument: shape})


@pytest.mark.parametrize("argument", ["key_shape", "value_shape"])
def test_a_key_or_value_has_at_most_32_axes(argument):
    assert getattr(nt.HashTable("int64", "int64", **{argument: (1,) * 32}), argument) == (1,) * 32
    with pytest.raises(nt.Error, match="32"):
        nt.HashTable("int64", "int64", **{argument: (1,) * 33})


@pytest.mark.parametrize("dtype", ["int64", "str", "bytes"])
def test_a_result_with_more_axes_than_numpy_has(dtype):
    with pytest.raises(nt.Error, match="64"):
        nt.HashTable("int64", dtype, value_shape=(1,) * 32).lookup(np.zeros((1,) * 33, int))


@pytest.mark.heavy
def test_a_string_over_four_gibibytes():
    string, table = bytes(4 * GIB + 1), nt.HashTable("bytes", "bytes")
    offsets = pa.py_buffer(np.array([0, len(string)]))
    column = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(string)])
    for keys, values in [(column, [b""]), ([b""], column)]:
        with refused(table, nt.ResourceExhaustedError, "limit|at most"):
            table.insert(keys, values)
    assert table.contains(column).tolist() == [False]


@pytest.mark.heavy
def test_more_than_two_gibibytes_of_strings(tmp_path):
    count, filler = 2100, "x" * MIB
    numbers = [f"{number:04}" for number in range(count)]
    joined = nt.string_join([filler, numbers], packed=True)
    column = pa.array(joined)
    assert pc.sum(pc.binary_length(column)).as_py() == count * (MIB + 4) > 2 * GIB
    assert column[-1].as_py() == filler + numbers[-1]

    index = nt.Index("str")
    assert_same(index.add(joined), np.arange(count))
    path = tmp_path / "strings.safetensors"
    try:
        index.save(path)
        del index
        for mmap in (True, False):
            loaded = nt.load(path, mmap=mmap)
            assert_same(loaded[column], np.arange(count))
            assert loaded.keys_at(count - 1) == filler + numbers[-1]
    finally:
        path.unlink(missing_ok=True)
    del loaded

    values = nt.HashTable.from_arrays(np.arange(count), column).export()[1]
    assert all(value == filler + number for value, number in zip(values, numbers, strict=True))


def test_a_large_result_is_an_ordinary_array_though_its_memory_is_reused():
    keys = np.arange(1_000_000)
    table = nt.HashTable.from_arrays(keys, keys + 1)
    kept, dropped = table[keys], table[keys]
    address = dropped.ctypes.data
    del dropped
    misses = table[keys - len(keys)]
    assert sys.platform != "linux" or misses.ctypes.data == address
    assert not misses.any() and np.array_equal(kept, keys + 1)

    assert kept.flags.owndata and kept.base is None
    kept.flags.writeable = False
    kept.flags.writeable = True
    kept.resize(2 * len(keys), refcheck=False)
    assert np.array_equal(kept, np.append(keys + 1, misses))
    kept.resize(3, refcheck=False)
    assert kept.tolist() == [1, 2, 3]
