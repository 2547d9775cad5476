"""The layouts that only Arrow has, sound and malformed, and `PackedStrings` as Arrow."""

import ctypes
import errno
import gc
import types

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from support.table_checks import entries, refused


class Exported:
    """A column of no known library: just the capsules of `column`, which one reader can take."""

    def __init__(self, column):
        self.capsules = column.__arrow_c_array__()

    def __arrow_c_array__(self, requested_schema=None):
        return self.capsules


def contents(capsule, name):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def with_shorter_child(column, length):
    """`column`, exported with a child array that claims only `length` items."""
    exported = Exported(column)
    parent = contents(exported.capsules[1], b"arrow_array")
    children = ctypes.c_void_p.from_address(parent + 48).value  # the seventh field of ArrowArray
    ctypes.c_int64.from_address(ctypes.c_void_p.from_address(children).value).value = length
    return exported


def overwritten(column, buffer, position, number):
    """`column` with one int32 of a buffer changed, after pyarrow has checked it."""
    np.frombuffer(column.buffers()[buffer], np.int32)[position] = number
    return column


@pytest.fixture
def table():
    return nt.HashTable.from_arrays([0, 7], [10, 70], default=-1)


@pytest.fixture
def pairs():
    return nt.HashTable.from_arrays([[5, 6], [7, 8], [0, 0]], [56, 78, 0], key_ndim=1, default=-1)


def test_a_sliced_null_does_not_match_zero(table):
    assert table[pa.array([7, None, 7]).slice(1)].tolist() == [-1, 70]


def test_chunks_with_different_dictionaries():
    chunks = [
        pa.DictionaryArray.from_arrays([1, 0, None], ["a", "b"]),
        pa.DictionaryArray.from_arrays([0, 1, 2], ["c", None, "b"]),
    ]
    index = nt.Index("str")
    assert index.add(pa.chunked_array(chunks), null_id=-1).tolist() == [0, 1, -1, 2, -1, 0]
    assert index.export()[0].tolist() == ["b", "a", "c"]


@pytest.mark.parametrize(("dtype", "entries_"), [("int8", [300, 1]), ("str", [b"\xff", b"a"])])
def test_an_unused_dictionary_entry_need_not_fit(dtype, entries_):
    ids, new = nt.Index(dtype).add(
        pa.DictionaryArray.from_arrays([1, 1], entries_), return_new=True
    )
    assert (ids.tolist(), new.tolist()) == ([0, 0], [True, False])


def test_dictionaries_of_vector_elements():
    words = pa.array(["a", "b", "b", "a", "a", "b"]).dictionary_encode()
    keys = pa.FixedSizeListArray.from_arrays(words, 2)
    assert nt.Index("str", key_shape=2).add(keys).tolist() == [0, 1, 0]
    assert nt.Index("str", key_shape=6).add(words) == 0


def test_a_polars_enum():
    keys = pl.Series(["b", None, "a", "b"], dtype=pl.Enum(["a", "b", "c"]))
    assert nt.Index("str").add(keys, null_id=-1).tolist() == [0, -1, 1, 0]


def test_fixed_size_binary_keeps_its_nuls():
    index = nt.Index("bytes")
    keys = pa.array([b"xx", b"a\0", None, b"\0\0"], pa.binary(2)).slice(1)
    assert index.add(keys, null_id=-1).tolist() == [0, -1, 1]
    assert entries(index) == [(b"a\0", 0), (b"\0\0", 1)]


@pytest.mark.parametrize("size", [0, 1, 2, 3])
@pytest.mark.parametrize("build", [pa.array, pl.Series, pd.Series])
def test_each_row_of_a_column_of_nulls_is_a_miss(build, size):
    column = build([None] * size)
    for key_shape in [(), (2,)]:
        assert nt.Index("str", key_shape=key_shape)[column].tolist() == [-1] * size


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_dictionary_column_of_nulls_keeps_the_shape_of_its_entries(size, table, pairs):
    codes = pa.nulls(size, pa.int8())
    assert table[pa.DictionaryArray.from_arrays(codes, [0])].tolist() == [-1] * size
    assert pairs[pa.DictionaryArray.from_arrays(codes, [[0, 0]])].tolist() == [-1] * size


@pytest.mark.parametrize("build", [pa.array, pl.Series])
def test_lists_of_nulls(build, pairs):
    assert pairs[build([[None, None], None, [None, None]])].tolist() == [-1] * 3
    assert pairs[build([[0, None], [0, 0]])].tolist() == [-1, 0]


@pytest.mark.parametrize(
    "build",
    [
        lambda rows: pa.array(rows, pa.list_(pa.int64())),
        lambda rows: pa.array(rows, pa.list_(pa.int64(), 2)),
        lambda rows: pl.Series(rows, dtype=pl.List(pl.Int64)),
        lambda rows: pl.Series(rows, dtype=pl.Array(pl.Int64, 2)),
    ],
)
def test_every_slice_of_a_vector_column(build, pairs):
    column, expected = build([[9, 9], [5, 6], None, [7, 8]]), [-1, 56, -1, 78]
    for start in range(5):
        for stop in range(start, 5):
            assert pairs[column[start:stop]].tolist() == expected[start:stop]


def test_a_null_list_may_cover_items(pairs):
    mask = pa.array([False, True, False])
    column = pa.ListArray.from_arrays([0, 2, 5, 7], [5, 6, 0, 0, 0, 7, 8], mask=mask)
    assert pairs[column].tolist() == [56, -1, 78]


@pytest.mark.parametrize("encode", [False, True])
def test_the_lists_that_a_null_list_covers_may_differ(encode):
    inner, mask = pa.array([[5, 6], [], [7, 8]]), pa.array([False, True, False])
    if encode:
        inner = pa.DictionaryArray.from_arrays(range(3), inner)
    for column in (
        pa.ListArray.from_arrays(range(4), inner, mask=mask),
        pa.FixedSizeListArray.from_arrays(inner, 1, mask=mask),
    ):
        assert nt.Index("int64", key_shape=(1, 2)).add(column, null_id=-1).tolist() == [0, -1, 1]


def test_lists_must_be_of_one_length(pairs):
    with pytest.raises(nt.InvalidArgumentError, match="position 2 has 3 items, not 2"):
        pairs.lookup(pa.array([None, [5, 6], [7, 8, 9], [1]]))


@pytest.mark.parametrize(
    "kind", [pa.int8(), pa.null(), pa.list_(pa.int64()), pa.dictionary(pa.int8(), pa.int64())]
)
def test_a_column_without_chunks(kind):
    shape = (2,) if pa.types.is_list(kind) else ()
    table, column = nt.HashTable("int64", "int64", key_shape=shape), pa.chunked_array([], kind)
    table.insert(column, [])
    assert table[column].shape == (0,)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1], pa.timestamp("s")),
        pa.array([1], pa.decimal128(5, 0)),
        pa.array([{"a": 1}]),
        pa.array([[1]], pa.list_(pa.date32())),
        pa.array([1.0]),
        pa.array(["1"]),
        pl.Series([1]).cast(pl.Time),
    ],
    ids=range(7),
)
def test_a_column_of_another_type(column, table):
    with pytest.raises(nt.DTypeError):
        table.lookup(column)


MALFORMED = {
    "short child": lambda: with_shorter_child(pa.array([["a", "b"], ["c", "d"]]), 3),
    "short child of a sliced fixed list": lambda: with_shorter_child(
        pa.array([["a", "b"]] * 3, pa.list_(pa.string(), 2)).slice(1), 5
    ),
    "list offsets out of order": lambda: overwritten(pa.array([["a"], ["b"], ["c"]]), 1, 1, 3),
    "negative list offset": lambda: overwritten(pa.array([["a"], ["b"], ["c"]]), 1, 1, -1),
    "string offsets out of order": lambda: overwritten(pa.array(["a", "b", "c"]), 1, 1, 99),
    "negative string offset": lambda: overwritten(pa.array(["a", "b", "c"]), 1, 1, -1),
    "view past its buffer": lambda: overwritten(pa.array(["a" * 20], pa.string_view()), 1, 3, 99),
    "view of no buffer": lambda: overwritten(pa.array(["a" * 20], pa.string_view()), 1, 2, 5),
    "code past its dictionary": lambda: pa.DictionaryArray.from_arrays([0, 1], ["a"], safe=False),
    "negative code": lambda: pa.DictionaryArray.from_arrays([-1], ["a"], safe=False),
    "code in the next dictionary": lambda: pa.chunked_array(
        pa.DictionaryArray.from_arrays([code], [word], safe=False)
        for code, word in [(1, "a"), (0, "b")]
    ),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_column(name):
    index = nt.Index("str")
    for call in (index.add, index.lookup):
        with refused(index, nt.InvalidArgumentError, "malformed|dictionary"):
            call(MALFORMED[name]())


def test_a_string_column_that_is_not_utf8_is_not_stored_as_text():
    index = nt.Index("str")
    with refused(index, nt.InvalidArgumentError, "position 1"):
        index.add(pa.array([b"a", b"\xff"]).view(pa.string()))


def test_capsules_can_be_read_only_once(table):
    column = Exported(pa.array([7]))
    assert table[column].tolist() == [70]
    with pytest.raises(nt.InvalidArgumentError, match="already used"):
        table.lookup(column)


def test_a_stream_can_be_read_only_once(table):
    capsule = pa.chunked_array([[7]]).__arrow_c_stream__()
    column = types.SimpleNamespace(__arrow_c_stream__=lambda: capsule)
    assert table[column].tolist() == [70]
    with pytest.raises(nt.InvalidArgumentError, match="already used"):
        table.lookup(column)


def test_a_column_is_released_after_the_call():
    gc.collect()
    before, index = pa.total_allocated_bytes(), nt.Index("str")
    index.add(pa.chunked_array([pa.array(["a", None] * 500).dictionary_encode()]), null_id=-1)
    index.add(pa.array([["a", "b"]] * 500))
    assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize(
    ("separator", "kind", "expected"),
    [("_", pa.large_string(), ["a_x", "_x"]), (b"\xff", pa.large_binary(), [b"a\xffx", b"\xffx"])],
)
def test_packed_strings_go_to_arrow_without_a_copy(separator, kind, expected):
    packed = nt.string_join([[["a"], [""]], "x"], separator, packed=True)
    first, second = pa.array(packed), pa.array(packed)
    addresses = [[buffer.address for buffer in each.buffers()[1:]] for each in (first, second)]
    assert addresses[0] == addresses[1]
    assert pl.Series(packed).to_list() == expected
    del packed, second
    first.validate(full=True)
    assert (first.type, first.to_pylist()) == (kind, expected)


@pytest.mark.parametrize("strings", [[], [""]])
def test_packed_strings_without_bytes_go_to_arrow(strings):
    packed = nt.string_join([strings], packed=True)
    assert pa.array(packed).to_pylist() == pl.Series(packed).to_list() == strings


@pytest.mark.parametrize(
    "kind",
    [
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)),
        pa.dictionary(pa.int32(), pa.string()),
    ],
    ids=str,
)
def test_packed_strings_take_the_requested_type(kind):
    if "view" in str(kind) and int(pa.__version__.split(".")[0]) < 18:
        pytest.skip("pyarrow casts to views from release 18")
    column = pa.array(nt.string_join([["a", "b"], "x"], "_", packed=True), kind)
    assert (column.type, column.cast(pa.string()).to_pylist()) == (kind, ["a_x", "b_x"])


def test_packed_bytes_that_are_not_the_requested_text():
    with pytest.raises(nt.InvalidArgumentError, match="cannot have that type"):
        pa.array(nt.string_join([[b"\xff"]], packed=True), pa.string())


@pytest.mark.parametrize("words", [["a", "b" * 30], [b"a\0", b"\xff"]])
def test_packed_strings_are_a_column_of_a_frame(words):
    frame, packed = pd.DataFrame({"n": [1, 2]}), nt.string_join([words], packed=True)
    frame["word"] = packed
    assert frame["word"].tolist() == pd.Series(packed).tolist() == list(packed) == words


def test_buffers_need_not_be_aligned():
    def shifted(numbers, dtype):
        return pa.py_buffer(b"\0" + np.array(numbers, dtype).tobytes())[1:]

    ids = pa.Array.from_buffers(pa.int64(), 2, [None, shifted([1, 0], "int64")])
    buffers = [None, shifted([0, 1, 3], "int32"), pa.py_buffer(b"abc")]
    index = nt.Index("str")
    index.add(pa.Array.from_buffers(pa.string(), 2, buffers))
    assert index.keys_at(ids).tolist() == ["bc", "a"]


@pytest.mark.parametrize("start", [0, 1, 63, 64, 65])
def test_bits_across_words(start):
    rows = [None if row % 7 == 0 else row % 3 == 0 for row in range(200)]
    column = pa.array(rows)[start:]
    kept = nt.Index("int8").add(column.cast(pa.int8()), null_id=-1) >= 0
    assert kept.tolist() == [row is not None for row in rows[start:]]
    whole = pa.array([bool(row) for row in rows])[start:]
    assert nt.parse_tensor(nt.serialize_tensor(whole)).tolist() == whole.to_pylist()


class FailingStream:
    """A column's stream, whose `step` fails with `code`."""

    STEPS = ("get_schema", "get_next", "get_last_error")

    def __init__(self, step, code):
        self.text = ctypes.create_string_buffer(b"the disk is on fire")
        self.callbacks = {
            step: ctypes.CFUNCTYPE(ctypes.c_int)(lambda: code),
            "get_last_error": ctypes.CFUNCTYPE(ctypes.c_void_p)(
                lambda: ctypes.addressof(self.text)
            ),
        }

    def __arrow_c_stream__(self, requested_schema=None):
        capsule = pa.chunked_array([[7]]).__arrow_c_stream__()
        fields = (ctypes.c_void_p * 3).from_address(contents(capsule, b"arrow_array_stream"))
        for name, callback in self.callbacks.items():
            fields[self.STEPS.index(name)] = ctypes.cast(callback, ctypes.c_void_p)
        return capsule


@pytest.mark.parametrize("step", ["get_schema", "get_next"])
@pytest.mark.parametrize(
    ("code", "error"),
    [
        (errno.EIO, OSError),
        (errno.ENOENT, FileNotFoundError),
        (errno.ENOMEM, nt.ResourceExhaustedError),
        (errno.EINVAL, nt.InvalidArgumentError),
    ],
)
def test_a_stream_that_fails(step, code, error, table):
    with refused(table, error, "the disk is on fire"):
        table.insert(FailingStream(step, code), [1])
