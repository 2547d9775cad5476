"""Random Arrow columns, which must be read as pyarrow itself reads them."""

import itertools
import random

import pyarrow as pa
import pytest

import ndtable as nt

NUMBERS, WORDS = [0, 1, -7, 100], ["", "a", "é\0", "twelve bytes", "too long to lie in a view"]
ELEMENTS = {
    pa.int8(): NUMBERS,
    pa.int64(): NUMBERS,
    pa.string(): WORDS,
    pa.large_string(): WORDS,
    pa.string_view(): WORDS,
}
LISTS = {"list": pa.ListArray, "large list": pa.LargeListArray}


def random_column(rng, size, kind, levels):
    """`size` rows, sliced out of more. `levels` wrap elements of `kind`, the outermost first."""
    start = rng.choice([0, 1, 9])
    rows, share_of_nulls = start + size + rng.randrange(2), rng.choice([0, 0.2])
    nulls = [rng.random() < share_of_nulls for _ in range(rows)]
    mask = pa.array(nulls, pa.bool_())
    match levels:
        case []:
            whole = pa.array([None if null else rng.choice(ELEMENTS[kind]) for null in nulls], kind)
        case [("dictionary", entries), *inner]:
            codes = pa.array([None if null else rng.randrange(entries) for null in nulls], "int16")
            whole = pa.DictionaryArray.from_arrays(codes, random_column(rng, entries, kind, inner))
        case [("fixed list", width), *inner]:
            items = random_column(rng, rows * width, kind, inner)
            whole = pa.FixedSizeListArray.from_arrays(items, width, mask=mask)
        case [(name, width), *inner]:
            lengths = [rng.randrange(4) if null else width for null in nulls]
            offsets = [*itertools.accumulate(lengths, initial=rng.randrange(3))]
            items = random_column(rng, offsets[-1], kind, inner)
            whole = LISTS[name].from_arrays(offsets, items, mask=mask)
    return whole.slice(start, size)


def holds_null(row):
    return row is None or (isinstance(row, list) and any(map(holds_null, row)))


@pytest.mark.parametrize("kind", ELEMENTS, ids=str)
def test_a_column_is_its_pylist(kind):
    for seed in range(100):
        rng = random.Random(f"{kind} {seed}")
        names = rng.sample(["dictionary", "fixed list", *LISTS], rng.randrange(4))
        levels = [(name, rng.randint(1, 3)) for name in names]
        sizes = rng.choices([0, 1, 5, 70], k=rng.randint(1, 3))
        chunks = [random_column(rng, size, kind, levels) for size in sizes]
        column = pa.chunked_array(chunks) if len(chunks) > 1 else chunks[0]

        shape = [width for name, width in levels if name != "dictionary"]
        index = nt.Index(type(ELEMENTS[kind][0]), key_shape=shape)
        ids, rows = index.add(column, null_id=-1), column.to_pylist()
        assert (ids < 0).tolist() == [holds_null(row) for row in rows], seed
        assert index.keys_at(ids[ids >= 0]).tolist() == [r for r in rows if not holds_null(r)], seed
        assert index[column].tolist() == ids.tolist(), seed
