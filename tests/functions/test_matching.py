"""`isin`, `index_of` and `join`, against Python's own equality, NumPy, pandas and polars."""

import collections
import datetime
import decimal
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtable as nt
from support.key_arrays import KEY_DTYPES, KINDS, NUMBERS, VECTORS, arrays, assert_same


def is_equal(one, other):
    """Python compares an int with a float exactly. `NaT` is None in a list."""
    if isinstance(one, list | tuple):
        return all(map(is_equal, one, other))
    return one is not None and other is not None and one == other


def assert_like_python(left, right, lefts, rights, key_ndim=0):
    """`lefts` and `rights` are the keys of the vectors `left` and `right`, as Python objects."""
    matches = [[at for at, own in enumerate(rights) if is_equal(key, own)] for key in lefts]
    options = {"key_ndim": key_ndim}
    found = np.array([bool(own) for own in matches], bool)
    assert_same(nt.isin(left, right, **options), found)
    assert_same(nt.isin(left, right, invert=True, **options), ~found)
    firsts = np.array([own[0] if own else -7 for own in matches], np.int64)
    assert_same(nt.index_of(left, right, default=-7, **options), firsts)
    for how, unmatched in ("inner", []), ("left", [-1]):
        pairs = [(at, other) for at, own in enumerate(matches) for other in own or unmatched]
        expected = tuple(np.array(pairs, np.int64).reshape(-1, 2).T)
        assert_same(nt.join(left, right, how=how, **options), expected)


@settings(max_examples=400)
@given(arrays(NUMBERS, VECTORS), arrays(NUMBERS, VECTORS))
def test_numbers_of_any_two_dtypes_compare_by_exact_value(left, right):
    assert_like_python(left, right, left.tolist(), right.tolist())


@settings(max_examples=300)
@given(st.sampled_from(KEY_DTYPES), st.sampled_from([(), (1,), (2,), (3,), (2, 2)]), st.data())
def test_keys_of_any_dtype_and_shape(dtype, shape, data):
    sides = arrays([dtype], VECTORS.map(lambda batch: batch + shape))
    left, right = data.draw(sides), data.draw(sides)
    assert_like_python(left, right, left.tolist(), right.tolist(), len(shape))


@settings(max_examples=300)
@given(arrays(NUMBERS, VECTORS), arrays(NUMBERS, VECTORS), st.randoms())
def test_lists_and_masks_with_nulls(left, right, random):
    masked = [np.ma.array(own, mask=[random.random() < 0.2 for _ in own]) for own in (left, right)]
    lists = [own.tolist() for own in masked]
    assert_like_python(*masked, *lists)
    assert_like_python(masked[0], lists[1], *lists)
    assert_like_python(left, right.tolist(), left.tolist(), right.tolist())
    assert_like_python(lists[0], masked[1], *lists)


@settings(max_examples=400)
@given(st.sampled_from(KEY_DTYPES), st.booleans(), st.data())
def test_isin_agrees_with_numpy_in_any_shape(dtype, invert, data):
    element, values = data.draw(arrays([dtype])), data.draw(arrays([dtype]))
    assert_same(nt.isin(element, values, invert=invert), np.isin(element, values, invert=invert))


@pytest.mark.parametrize("kind", KINDS)
def test_sizes_around_every_threshold(kind, set_threads):
    rng = np.random.default_rng(0)
    sizes = [(600, own) for own in (1, 3, 4, 6, 7, 12, 13, 599, 600, 601)]
    sizes += [(8193, 500), (140_000, 5), (140_000, 3000), (300, 140_000), (20_000, 20_000)]
    for (size, other), threads in zip(sizes, itertools.cycle([2, 3, 1]), strict=False):
        set_threads(threads)
        keys = rng.permutation(KINDS[kind](rng, size + other))
        left, right = (
            keys[:size],
            np.where(rng.random(other) < 0.5, keys[size:], rng.choice(keys, other)),
        )
        assert_same(nt.isin(left, right), np.isin(left, right))

        firsts = pd.Series(np.arange(other), right + 0).groupby(level=0).min()
        expected = firsts.reindex(left + 0, fill_value=-1).to_numpy()
        assert_same(nt.index_of(left, right), expected)

        if pd.Series(left).map(pd.Series(right).value_counts()).sum() > 2e6:
            right = right[:40]
        one, two = (
            pl.DataFrame({"key": pl.Series(own, nan_to_null=True)}).with_row_index(name)
            for own, name in ((left, "left"), (right, "right"))
        )
        for how in ("inner", "left") if len(right) < 140_000 or kind != "misleading" else ():
            pairs = one.join(two, on="key", how=how).select("left", "right").sort("left", "right")
            expected = tuple(pairs.cast(pl.Int64).fill_null(-1).to_numpy().T)
            assert_same(nt.join(left, right, how=how), expected)


@pytest.mark.parametrize("size", [5, 100])
def test_rows_outside_the_ranges_of_the_other_side(size):
    rng = np.random.default_rng(1)
    edges = np.array([-(2**63), -(2**32), -4, -1, 0, 1, 2, 3, 4, 2**32, 2**63 - 1])
    wide, narrow = rng.choice(edges, (400, 2)), rng.integers(4, size=(size, 2))
    assert_like_python(wide, narrow, wide.tolist(), narrow.tolist(), 1)
    assert_like_python(narrow, wide, narrow.tolist(), wide.tolist(), 1)


STRING_FORMS = [
    list,
    pa.array,
    pl.Series,
    pd.Series,
    lambda words: np.array(words, object),
    lambda words: pa.array(words).dictionary_encode(),
    lambda words: pa.array(words).cast(pa.binary()),
    # Given the words, pandas 2.2 would itself make one category of "a" and "a\0".
    lambda words: pa.array(words).dictionary_encode().to_pandas(),
]


@pytest.mark.parametrize("one", STRING_FORMS)
@pytest.mark.parametrize("other", STRING_FORMS)
def test_strings_in_any_two_forms(one, other):
    left, right = ["é", None, "", "a", "a\0", "é", "b"], ["a\0", "", None, "é", "z", "é"]
    assert_like_python(one(left), other(right), left, right)
    assert_like_python(other(right), one(left), right, left)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("tags", [["a", "b", "a", None], [0.0, 0.5, -0.0, np.nan]])
def test_records(frame, tags):
    left = {"other": [1j.imag] * 4, "tag": tags, "n": np.array([1, 1, 300, 1])}
    right = {"n": np.array([44, 1, 1, 1], np.uint8), "tag": [tags[0], tags[2], tags[3], tags[0]]}
    lefts, rights = (list(zip(own["n"].tolist(), own["tag"], strict=True)) for own in (left, right))
    assert_like_python(frame(left), frame(right), lefts, rights)
    assert_like_python(lefts, frame(right), lefts, rights)
    assert_like_python(frame(right), lefts, rights, lefts)
    named = list(itertools.starmap(collections.namedtuple("Key", "n tag"), rights))
    assert_like_python(frame(left), named, lefts, rights)


def test_a_stream_is_read_once():
    def stream(**columns):
        return pa.table(columns).to_reader()

    assert nt.isin(stream(a=[1, 2], b=[3, 4]), stream(b=[4], a=[2])).tolist() == [False, True]


def test_times_compare_across_units_and_never_across_zones():
    days = np.array(["2026-03-01", "NaT", "9999-01-01"], "M8[D]")
    stamps = np.array(["2026-03-01T09", "2026-03-01", "NaT"], "M8[ns]")
    assert nt.index_of(days, stamps).tolist() == [1, -1, -1]
    assert nt.index_of(stamps, days).tolist() == [-1, 0, -1]
    assert nt.isin(days, [datetime.date(2026, 3, 1)]).tolist() == [True, False, False]
    naive = pd.Series(stamps)
    for function in (nt.isin, nt.index_of, nt.join):
        with pytest.raises(nt.DTypeError, match="mix zoned and naive"):
            function(naive, naive.dt.tz_localize("UTC"))


@pytest.mark.parametrize(
    ("element", "values"),
    [
        (3, [3]),
        ([[1, 2], [3, 4]], 3),
        ([1, 2], (2, 5)),
        ([1, 2], range(2)),
        ([1, 2], []),
        ([], ["a"]),
        (["a", "b"], "a"),
        (bytearray(b"ab"), memoryview(b"bc")),
        (np.zeros(2, ",".join(["i1"] * 257)),) * 2,
        (np.array([1, 2]), [True]),
        (np.array([1, 2]), [1.0, 2.5]),
        (np.array([0.1], np.float32), [0.1]),
        (np.array([1, 2]), ["a"]),
        ([1j, 2], [2]),
        (np.array([1, 2], np.longdouble), [2]),
        ([2**70, 2**71], [2**70]),
        (["\ud800", "\ud801"], ["\ud800"]),
        (np.array([1, "a", 2.5], object), [1, 2.5]),
        (np.array([decimal.Decimal(1), decimal.Decimal(2)]), [1]),
        (np.array([1, 2], "m8[s]"), [1]),
        (np.array([1, 2], "m8[M]"), np.array([2], "m8[M]")),
        (np.array([1, 2], "M8[ps]"), np.array([2], "M8[ps]")),
        (np.array([(1, "a"), (2, "b")], "i4,U1"), np.array([(2, "b")], "i4,U1")),
        (np.array([(1, 1j), (2, 2j)], "i4,c8"), np.array([(2, 2j)], "i4,c8")),
        (pd.Series([1, 2]), pd.Index([2])),
        (pd.DataFrame({"a": [1, 2], "b": [2, 3]}), [2]),
        (np.array([1, 5]), pl.DataFrame({"a": [1, 2], "b": [2, 3]})),
    ],
)
def test_whatever_numpy_takes(element, values):
    assert_same(nt.isin(element, values), np.isin(element, values))


@pytest.mark.parametrize("values", [{2, 5}, frozenset({2.0}), {2: 0}.keys(), {2, 1j}])
def test_a_set_is_its_elements(values):
    assert nt.isin(np.array([1, 2]), values).tolist() == [False, True]


def test_a_null_is_in_nothing_whatever_its_dtype():
    assert nt.isin([1, None], [None, 1, 2j]).tolist() == [True, False]
    assert nt.isin([2j, pd.NA], [pd.NA, 2j]).tolist() == [True, False]
    masked = np.ma.array([1j, 2j], mask=[1, 0])
    assert nt.isin(masked, [1j, 2j]).tolist() == [False, True]
    assert nt.isin([1j, 2j], masked, invert=True).tolist() == [True, False]


def test_python_integers_that_no_one_dtype_holds():
    values = [-1, 2**63 + 1, 2**70]
    assert nt.index_of(np.array([2**63, 2**63 + 1], np.uint64), values).tolist() == [-1, 1]
    assert nt.index_of(np.array([2.0**63, 2.0**70], np.float32), values).tolist() == [-1, 2]
    assert nt.index_of(np.array([2**53, 2**53 + 1, 2]), [0.5, 2**53 + 1, 2.0]).tolist() == [
        -1,
        1,
        2,
    ]
    assert nt.index_of(values, np.array([-1], np.int8)).tolist() == [0, -1, -1]


def test_the_result_has_the_shape_of_the_batch():
    assert nt.index_of([[5, 6], [7, 5]], [7, 5]).tolist() == [[1, -1], [0, 1]]
    assert repr(nt.index_of(5, [7, 5])) == "np.int64(1)"
    assert nt.isin(np.ones((2, 3, 2)), [], key_ndim=1).tolist() == [[False] * 3] * 2
    assert nt.isin([], np.ones((2, 3)), key_ndim=1).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nt.join([1], ["a"]), nt.DTypeError, "left of type int64 cannot be compared"),
        (lambda: nt.join([1], [1], how="outer"), nt.InvalidArgumentError, "'inner' or 'left'"),
        (lambda: nt.join(np.ones((2, 2)), [1]), nt.InvalidArgumentError, "left must be a vector"),
        (lambda: nt.isin([1], iter([1])), nt.DTypeError, "make a list of it"),
        (lambda: nt.index_of([1], 1), nt.InvalidArgumentError, "haystack must be a vector"),
        (lambda: nt.index_of([1], [1], default=0.5), nt.DTypeError, "default must be an integer"),
        (lambda: nt.index_of([2**70], [2**70]), nt.InvalidArgumentError, "does not fit"),
        (lambda: nt.isin({"a": [1]}, {"b": [1]}), nt.InvalidArgumentError, "'b' is missing"),
        (lambda: nt.isin({"a": [1]}, {"a": ["x"]}), nt.DTypeError, "field 'a' of type int64"),
        (
            lambda: nt.isin(np.ones((2, 2)), np.ones((2, 3)), key_ndim=1),
            nt.InvalidArgumentError,
            r"shape \[2\], but those of test_elements have \[3\]",
        ),
        (
            lambda: nt.isin(np.ones((2, 2), int), ([1, 2], [3, 4]), key_ndim=1),
            nt.InvalidArgumentError,
            "np.stack",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_join_that_is_too_large_is_refused_before_it_is_begun():
    zeros = np.zeros(2_000_000, np.int8)
    with pytest.raises(nt.ResourceExhaustedError, match=r"4000000000000 pairs|Out of memory"):
        nt.join(zeros, zeros)
