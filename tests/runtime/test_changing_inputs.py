"""Another thread writes to an input while a call reads it.

The call may see either contents or a mix, or raise, but every table stays sound.
"""

import contextlib

import numpy as np
import pyarrow as pa
import pytest

import ndtable as nt
from support.concurrency import while_running

ROUNDS = 6
SIZE = 100_000
ADAGRAD = nt.optim.Adagrad(0.1)


class Changing:
    """An input, and arrays under it that `refill` takes through some contents."""

    def __init__(self, source, *arrays_and_contents):
        self.source, self.parts = source, arrays_and_contents

    def refill(self):
        for array, contents in self.parts:
            for content in contents:
                array[...] = content


def changing(*contents):
    array = contents[-1].copy()
    return Changing(array, (array, contents))


def integers(shape=(), size=SIZE):
    rng = np.random.default_rng(0)
    first = rng.integers(0, 1 << 40, (size, *shape))
    return changing(first, rng.permutation(first), first + 1)


def times():
    days = np.arange(SIZE).astype("datetime64[s]")
    return changing(np.where(np.arange(SIZE) % 5000 == 4999, np.datetime64("NaT", "s"), days), days)


def floats():
    """In places they are -0.0, then NaN, and then fit to store."""
    numbers, places = np.arange(SIZE, dtype="float64"), np.arange(SIZE) % 5000
    return changing(
        np.where(places == 0, -0.0, numbers), np.where(places, numbers, np.nan), numbers
    )


def bools():
    flags = changing(*(np.resize(np.uint8([0, true, 1]), SIZE) for true in (2, 1)))
    return Changing(flags.source.view(bool), *flags.parts)


def masked():
    keys, mask = integers(), changing(np.arange(SIZE) % 2 == 0, np.zeros(SIZE, bool))
    return Changing(np.ma.MaskedArray(keys.source, mask.source), *keys.parts, *mask.parts)


def strings(width, fault=None):
    """Arrow text whose bytes change, maybe to some that are not UTF-8, or whose offsets do."""
    rng = np.random.default_rng(1)
    letters = rng.integers(97, 123, (SIZE, width), np.uint8)
    other, even = rng.permutation(letters).ravel(), np.arange(SIZE + 1, dtype=np.int32) * width
    if fault == "bytes":
        other[:: 5000 * width] = 0xFF
    data, offsets = changing(other, letters.ravel()), changing(even)
    if fault == "offsets":
        shifts = np.r_[0, rng.integers(0, width, SIZE - 1), 0].astype(np.int32)
        offsets = changing(even + shifts, even)
    buffers = [None, pa.py_buffer(offsets.source), pa.py_buffer(data.source)]
    return Changing(pa.Array.from_buffers(pa.string(), SIZE, buffers), *data.parts, *offsets.parts)


def pairs(of):
    return Changing(pa.FixedSizeListArray.from_arrays(of.source, 2), *of.parts)


def dictionary():
    entries, codes = strings(30), changing(*np.random.default_rng(2).integers(0, SIZE, (2, SIZE)))
    column = pa.DictionaryArray.from_arrays(codes.source, entries.source)
    return Changing(column, *entries.parts, *codes.parts)


def records(**fields):
    parts = [part for field in fields.values() for part in field.parts]
    return Changing({name: field.source for name, field in fields.items()}, *parts)


def sizes():
    """Integers whose encoding in a record changes its length."""
    return changing(np.arange(SIZE) << 40, np.arange(SIZE))


KEYS = {
    "integers": ("int64", (), lambda: integers(size=400_000)),
    "triples": ("int64", (3,), lambda: integers((3,))),
    "wide vectors": ("int64", (5,), lambda: integers((5,))),
    "times": ("datetime64[s]", (), times),
    "floats": ("float64", (), floats),
    "bools": ("bool", (), bools),
    "masked": ("int64", (), masked),
    "short text": ("str", (), lambda: strings(8, "bytes")),
    "long text": ("str", (), lambda: strings(40)),
    "long damaged text": ("str", (), lambda: strings(40, "bytes")),
    "offsets": ("str", (), lambda: strings(20, "offsets")),
    "pairs of text": ("str", (2,), lambda: pairs(strings(20, "offsets"))),
    "dictionary": ("str", (), dictionary),
    "records": ({"a": "str", "b": "int64"}, (), lambda: records(a=strings(8, "bytes"), b=sizes())),
    "dated records": ({"a": "datetime64[s]"}, (), lambda: records(a=times())),
    "float records": ({"a": "float64", "b": "bool"}, (), lambda: records(a=floats(), b=bools())),
}


def count(keys):
    return len(keys["a"] if isinstance(keys, dict) else keys)


def assert_sound(table):
    keys, values = table.export()
    loaded = nt.from_bytes(table.to_bytes())  # which refuses a key that is there twice
    assert len(loaded) == len(table) == count(keys)
    assert np.array_equal(table[keys], values)
    assert np.array_equal(loaded[keys], values)
    assert table.remove(keys) == count(keys)


def race(inputs, make, *calls):
    """Makes the `calls` on some new tables while `inputs` change, and checks each table."""

    def rounds():
        tables = [make() for _ in range(ROUNDS)]
        for table in tables:
            for call in calls:
                with contextlib.suppress(nt.InvalidArgumentError):
                    call(table)
        return tables

    return while_running([each.refill for each in inputs], rounds)


@pytest.fixture(params=KEYS)
def keyed(request):
    dtype, shape, make = KEYS[request.param]
    return dtype, shape, make()


def test_keys_of_a_hash_table(keyed):
    dtype, shape, keys = keyed
    values = np.arange(count(keys.source))
    for table in race(
        [keys],
        lambda: nt.HashTable(dtype, "int64", key_shape=shape),
        lambda table: table.insert(keys.source, values),
        lambda table: table.lookup(keys.source),
        lambda table: table.remove(keys.source),
        lambda table: table.accumulate(keys.source, values, op="max"),
    ):
        assert_sound(table)


def test_keys_of_an_index(keyed):
    dtype, shape, keys = keyed
    for index in race(
        [keys],
        lambda: nt.Index(dtype, key_shape=shape),
        lambda index: index.add(keys.source),
        lambda index: index.remove(keys.source),
        lambda index: index.add(keys.source, return_new=True),
    ):
        assert_sound(index)


def test_keys_of_an_embedding_table(keyed):
    dtype, shape, keys = keyed
    ones = np.ones((count(keys.source), 2), np.float32)
    for table in race(
        [keys],
        lambda: nt.EmbeddingTable(dtype, 2, key_shape=shape),
        lambda table: table.update(keys.source, ones, ADAGRAD),
        lambda table: table.update(keys.source, ones, ADAGRAD),
        lambda table: table.lookup(keys.source, training=True),
        lambda table: table.insert(keys.source, ones),
    ):
        assert_sound(table)


@pytest.mark.parametrize("kind", ["integers", "times", "long damaged text", "offsets"])
def test_keys_of_a_new_table(kind):
    keys, built = KEYS[kind][2](), []
    numbers = np.arange(count(keys.source))
    race(
        [keys],
        list,
        lambda _: built.append(nt.HashTable.from_arrays(keys.source, numbers)),
        lambda _: built.append(nt.Index.from_keys(keys.source)),
        lambda _: built.append(nt.Index.from_keys(keys.source, ids=numbers)),
    )
    for table in built:
        assert_sound(table)


@pytest.mark.parametrize("fault", ["bytes", "offsets"])
def test_text_values_and_defaults(fault):
    keys, text = np.arange(SIZE), strings(30, fault)
    for table in race(
        [text],
        lambda: nt.HashTable("int64", "str"),
        lambda table: table.insert(keys, text.source),
        lambda table: table.insert(-keys, table.lookup(-keys, text.source, packed=True)),
    ):
        assert_sound(table)


def test_gradients_weights_vectors_and_bags():
    keys, ones = np.arange(SIZE), np.ones((SIZE, 4), np.float32)
    spoiled = np.where(keys[:, None] % 5000 == 4999, np.float32("nan"), ones)
    floats, weights = changing(spoiled, ones, ones), changing(spoiled[:, 0], ones[:, 0], ones[:, 0])
    offsets = changing(np.arange(SIZE + 1)[::-1], np.arange(SIZE + 1), np.arange(SIZE + 1))

    def pooled(table):
        bags = nt.Ragged(keys, offsets.source)
        table.update(bags, ones, ADAGRAD, pool="sum", weights=weights.source)

    for table in race(
        [floats, weights, offsets],
        lambda: nt.EmbeddingTable("int64", 4),
        lambda table: table.insert(keys, floats.source),
        lambda table: table.update(keys, floats.source, ADAGRAD),
        pooled,
    ):
        assert np.isfinite(table.export()[1]).all()
        assert_sound(table)


def test_joined_strings_are_whole_or_refused():
    text, joined = strings(20, "offsets"), []
    race([text], list, lambda _: joined.append(nt.string_join([text.source] * 2, "_", packed=True)))
    for result in joined:
        pa.array(result).validate(full=True)
        assert all(string.count("_") == 1 for string in result.tolist())


def shifting(*highs):
    """Integers whose range changes, so that the algorithm that a call has chosen no longer fits."""
    return changing(*(np.random.default_rng(3).integers(high, size=SIZE) for high in highs))


@pytest.mark.parametrize(
    "make",
    [
        *(make for _, _, make in KEYS.values()),
        lambda: shifting(2**62, 100, 100, 100),
        lambda: shifting(2**62, 1, 2**20),
        lambda: Changing((keys := shifting(2**62, 9, 9)).source.reshape(-1, 2), *keys.parts),
        lambda: Changing((keys := shifting(2**62, 9, 9)).source.reshape(-1, 2, 2).T, *keys.parts),
    ],
)
def test_the_functions_on_arrays_give_positions_within_their_inputs(make):
    keys = make()
    source = keys.source
    key_ndim = int(getattr(source, "ndim", 1) == 2)
    size = count(source) if key_ndim else getattr(source, "size", count(source))
    calls = [
        lambda: nt.unique(source, axis=0 if key_ndim else None, return_counts=True)[1] - 1,
        lambda: np.arange(count(nt.unique(source, axis=0 if key_ndim else None))),
        lambda: np.append(*nt.unique(source, True, True, axis=0 if key_ndim else None)[1:]),
        lambda: nt.factorize(source, key_ndim=key_ndim)[0],
        lambda: nt.isin(source, source, key_ndim=key_ndim),
        lambda: nt.index_of(source, source, key_ndim=key_ndim),
    ]

    def rounds():
        for call in calls * 2:
            with contextlib.suppress(nt.InvalidArgumentError):
                positions = call()
                assert positions.min() >= -1
                assert positions.max() < 2 * size  # a column of pairs has two strings in each row

    while_running([keys.refill], rounds)
