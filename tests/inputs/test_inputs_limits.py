"""Inputs that claim more than they hold, and messages that could repeat too much of them."""

import collections.abc
import itertools
import signal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from ndtable import lookup
from support.memory import MIB, address_space
from support.readers import assert_all_start, outcomes
from support.table_checks import assert_same

ABSURD = 2**40


class Endless(collections.abc.Sequence):
    def __len__(self):
        return ABSURD

    def __getitem__(self, position):
        return 0


def nulls(length):
    return pa.Array.from_buffers(pa.null(), length, [None])


def empty_strings(length):
    return pa.Array.from_buffers(pa.binary(0), length, [None, pa.py_buffer(b"")])


def empty_lists(length):
    kind = pa.list_(pa.int64(), 0)
    return pa.Array.from_buffers(kind, length, [None], children=[pa.array([], pa.int64())])


HOLLOW = {
    "binary(0)": ("bytes", lambda: empty_strings(ABSURD)),
    "binary(0) in chunks": ("bytes", lambda: pa.chunked_array([empty_strings(2**30)] * 1024)),
    "binary(0) in a list": (
        "bytes",
        lambda: pa.LargeListArray.from_arrays([0, ABSURD], empty_strings(ABSURD)),
    ),
    "one chunk again and again": (
        "bytes",
        lambda: pa.chunked_array([pa.repeat("", 2**22)] * 2**12),
    ),
    "nulls": ("int64", lambda: nulls(ABSURD)),
    "empty lists": ("int64", lambda: empty_lists(ABSURD)),
    "broadcast": ("int64", lambda: np.broadcast_to(1, ABSURD)),
    "broadcast objects": ("bytes", lambda: np.broadcast_to(np.array(b"a", object), ABSURD)),
    "strings of no size": ("bytes", lambda: np.ndarray(ABSURD, "S0", b"")),
    "range": ("int64", lambda: range(ABSURD)),
    "range beyond len": ("int64", lambda: range(2**70)),
    "sequence": ("int64", Endless),
}


def outcomes_of_hollow(name):
    dtype, build = HOLLOW[name]
    column = build()
    signal.alarm(20)  # a call that spins in Rust can be stopped no other way
    with address_space(256 * MIB):
        return outcomes(column, dtype)


@pytest.mark.linux
@pytest.mark.parametrize("name", HOLLOW)
def test_more_elements_than_any_memory_holds(name, isolated):
    found = isolated(outcomes_of_hollow, name)
    assert_all_start(found, "ResourceExhaustedError")
    assert all("limit of 2^33" in text for text in found.values())


def test_empty_rows_count_only_where_each_is_visited():
    rows = np.empty((ABSURD, 0), "int64")
    assert nt.Index("int64").lookup(rows).shape == rows.shape
    with pytest.raises(nt.ResourceExhaustedError, match="limit"):
        nt.Index("int64").lookup([rows, None])


def nested_lists(depth):
    column = pa.array([1])
    for _ in range(depth):
        column = pa.ListArray.from_arrays([0, 1], column)
    return column


def outcomes_of_nested(depth):
    return outcomes(nested_lists(depth), "int64")


@pytest.mark.parametrize("depth", [64, 2000])
def test_arrow_lists_nested_too_deep(depth, isolated):
    assert_all_start(isolated(outcomes_of_nested, depth), "InvalidArgumentError")


def test_arrow_lists_as_deep_as_an_array_can_be():
    assert nt.Index("int64").add(nested_lists(63)).shape == (1,) * 64


def boxed(item, shape):
    box = np.empty(shape, object)
    box[(0,) * len(shape)] = item
    return box


@pytest.mark.parametrize(
    "give",
    [
        lambda self: self,
        lambda self: type(self)(),
        lambda self: np.asarray(self),
        lambda self: boxed(self, ()),
        lambda self: boxed(self, (1,)),
        lambda self: boxed(type(self)(), (1,)),
    ],
    ids=range(6),
)
def test_an_array_protocol_that_never_ends(give):
    endless = type("Endless", (), {"__array__": lambda self, dtype=None, copy=None: give(self)})
    assert_all_start(outcomes(endless(), "int64"), ("InvalidArgumentError", "DTypeError"))


CHUNKS = {
    "numbers": ("int64", lambda: pa.array([1, None])),
    "strings": ("str", lambda: pa.array(["a", None])),
    "views": ("str", lambda: pa.array(["a" * 20], pa.string_view())),
    "lists": ("int64", lambda: pa.array([[1], None])),
    "dictionaries": ("str", lambda: pa.array(["a", None]).dictionary_encode()),
}


def refusals_of_many_chunks(name):
    dtype, build = CHUNKS[name]
    column, index, refusals = pa.chunked_array([build()] * 200_000), nt.Index(dtype), 0
    for spare in (2**power * MIB for power in itertools.count()):
        try:
            with address_space(spare):
                index.lookup(column)
        except nt.ResourceExhaustedError:
            refusals += 1
        else:
            return refusals


@pytest.mark.native
@pytest.mark.linux
@pytest.mark.parametrize("name", CHUNKS)
def test_many_chunks_without_room(name, isolated, monkeypatch):
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")  # the default one maps ahead
    assert isolated(refusals_of_many_chunks, name) > 0


def calls_on_long_entries(last_entry):
    """Decoded, the column would take 400 MB."""
    codes = np.arange(400_000) % 3
    column = pa.DictionaryArray.from_arrays(codes, ["a" * 2000, "b" * 1000, last_entry])
    index, vocabulary = nt.Index("str"), lookup.StaticVocabularyTable(None, 7)
    nt.set_num_threads(1)
    with address_space(100 * MIB):
        ids, buckets = index.add(column, null_id=-1), vocabulary.lookup(column)
    return ids[:4].tolist(), buckets[:3].tolist() == vocabulary[column[:3].to_pylist()].tolist()


@pytest.mark.native
@pytest.mark.linux
@pytest.mark.parametrize(("entry", "ids"), [(None, [0, 1, -1, 0]), ("c", [0, 1, 2, 0])])
def test_a_dictionary_column_is_not_decoded(entry, ids, isolated):
    assert isolated(calls_on_long_entries, entry) == (ids, True)


def test_only_the_used_entries_of_a_dictionary_count():
    column = pa.DictionaryArray.from_arrays([ABSURD - 1, None, 5], empty_strings(ABSURD))
    assert nt.Index("bytes").add(column, null_id=-1).tolist() == [0, -1, 0]


def in_chunks(codes, words):
    whole = pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), words)
    return pa.chunked_array([whole[:7], whole[7:]])


def on_chunked_categories(codes, words):
    categories = pd.array(pa.chunked_array([words[:9], words[9:]]), "string[pyarrow]")
    return pd.Categorical.from_codes(codes, categories)


def in_polars(kind):
    return lambda codes, words: pl.Series(
        [None if code < 0 else words[code] for code in codes], dtype=kind(words)
    )


@pytest.mark.parametrize("rows", [50, 5000])
@pytest.mark.parametrize(
    "build",
    [
        in_chunks,
        pd.Categorical.from_codes,
        on_chunked_categories,
        in_polars(pl.Enum),
        in_polars(lambda _: pl.Categorical),
    ],
)
def test_few_rows_of_a_large_dictionary(build, rows):
    random, words = np.random.default_rng(rows), [f"w{number}" for number in range(100_000)]
    codes = random.choice(random.integers(0, len(words), rows // 2), rows)
    codes[::9] = -1
    plain = [None if code < 0 else words[code] for code in codes]
    index, expected = nt.Index("str"), nt.Index("str")
    assert_same(index.add(build(codes, words), null_id=-1), expected.add(plain, null_id=-1))
    assert_same(index.export()[0], expected.export()[0])


RANGES = [
    range(0),
    range(200),
    range(300, -300, -3),
    range(2**63 - 100, 2**63),
    range(2**63 - 50, 2**63 + 50),
    range(-(2**63), 2**63, 2**57 + 1),
    range(2**64 - 1, 0, -(2**57)),
    range(-1, 2**64, 2**57),
    range(2**64 - 50, 2**64 + 50),
    range(-(2**63) - 50, -(2**63) + 50),
]


def outcome(call, source):
    try:
        result = np.asarray(call(source))
    except nt.Error as error:
        return type(error), str(error)
    return result.dtype, result.tolist()


@pytest.mark.parametrize("numbers", RANGES, ids=str)
@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float16", "float64", "bool", "str"])
def test_a_range_is_its_list(numbers, dtype):
    keys = np.arange(len(numbers))
    calls = [
        nt.serialize_tensor,
        lambda source: nt.serialize_tensor([source, source]),
        lambda source: nt.HashTable("int64", dtype).lookup(keys, source),
        lambda source: nt.Index(dtype).lookup(source),
        lambda source: nt.Index(dtype).add(source),
        lambda source: lookup.MutableHashTable(dtype, "int64", 0).lookup(source),
    ]
    for call in calls:
        assert outcome(call, numbers) == outcome(call, list(numbers))


def test_a_range_takes_the_memory_of_its_array():
    tracemalloc.start()
    try:
        nt.Index("int64").remove(range(10**6))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 9 * 10**6


WORDS, TEXT = [f"word{number}" for number in range(10_000)], "word\n" * 10_000


def static(keys, values):
    return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), values[0])


@pytest.mark.parametrize(
    "call",
    [
        lambda: nt.Index(WORDS),
        lambda: nt.Index(TEXT),
        lambda: nt.Index(np.array(WORDS)),
        lambda: nt.Index(dict.fromkeys(WORDS, 0)),
        lambda: nt.Index(10**5000),
        lambda: nt.decode_raw("int8", TEXT.encode()),
        lambda: nt.HashTable("int64", "int64", value_shape=range(10_000)),
        lambda: nt.load("\0" + TEXT),
        lambda: nt.load(TEXT),
        lambda: nt.load(TEXT[:1000]),
        lambda: nt.Index("str").save(TEXT[:1000]),
        lambda: lookup.TextFileInitializer(TEXT[:1000], "str", 0, "str", 1),
        lambda: lookup.TextFileInitializer("vocab.txt", "str", 0, "str", 1, delimiter=WORDS),
        lambda: static([TEXT, TEXT], [TEXT, TEXT + "!"]),
        lambda: static([1, 1], [[0] * 10_000, [1] * 10_000]),
    ],
    ids=range(15),
)
def test_no_message_repeats_more_than_a_line(call):
    with pytest.raises((nt.Error, OSError)) as caught:
        call()
    assert len(str(caught.value)) < 300
    assert "\n" not in str(caught.value)
