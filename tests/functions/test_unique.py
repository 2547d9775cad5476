"""`unique` and `factorize`, against NumPy, pandas and polars."""

import datetime
import decimal
import itertools

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtable as nt
from support.key_arrays import KEY_DTYPES, KINDS, ODD_TIMES, SIZES, WORDS, arrays, assert_same
from support.systems import needs_long_double

FLAGS = list(itertools.product([False, True], repeat=3))
ALL = {"return_index": True, "return_inverse": True, "return_counts": True}


def by_numpy(array, axis=None, *, equal_nan=True, sorted=True):
    """All four results. With the index, NumPy's sort is stable, so it keeps the first zero."""
    axis = None if np.ndim(array) == 1 else axis
    values, index, inverse, counts = np.unique(array, **ALL, axis=axis, equal_nan=equal_nan)
    inverse = inverse.reshape(np.shape(array) if axis is None else -1)
    if sorted:
        return values, index, inverse, counts
    order = index.argsort()
    inverse = np.asarray(order.argsort()[inverse])
    return values.take(order, axis or 0), index[order], inverse, counts[order]


def chosen(results, flags):
    return (results[0], *itertools.compress(results[1:], flags)) if any(flags) else results[0]


def assert_like_numpy(array, axis=None, flag_sets=FLAGS, **options):
    for is_sorted in (True, False):
        expected = by_numpy(array, axis, sorted=is_sorted, **options)
        for flags in flag_sets:
            got = nt.unique(array, *flags, axis, sorted=is_sorted, **options)
            if is_sorted and not flags[0] and np.ndim(array) > 1 and expected[0].dtype.kind == "f":
                # Without the index, either zero of an array in Fortran order may be kept.
                (got[0] if any(flags) else got)[expected[0] == 0] = expected[0][expected[0] == 0]
            assert_same(got, chosen(expected, flags))


@settings(max_examples=300)
@given(arrays([*KEY_DTYPES, *ODD_TIMES]), st.booleans())
def test_any_array(array, equal_nan):
    assert_like_numpy(array, equal_nan=equal_nan)


@settings(max_examples=300)
@given(arrays([dtype for dtype in [*KEY_DTYPES, *ODD_TIMES] if dtype not in "OT"]), st.data())
def test_any_axis(array, data):
    if array.ndim:
        axis = data.draw(st.integers(-array.ndim, array.ndim - 1))
        assert_like_numpy(array, axis, equal_nan=data.draw(st.booleans()))


@pytest.mark.parametrize("kind", KINDS)
def test_sizes_around_every_threshold(kind, set_threads):
    rng = np.random.default_rng(0)
    for size, threads in zip(SIZES, itertools.cycle([2, 3, 1, 8]), strict=False):
        set_threads(threads)
        assert_like_numpy(KINDS[kind](rng, size), flag_sets=[FLAGS[0], FLAGS[1], FLAGS[-1]])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(3, 700), (700, 3), (70, 1, 41, 53)])
def test_fortran_order(kind, shape):
    keys = KINDS[kind](np.random.default_rng(1), int(np.prod(shape)))
    array = keys.reshape(shape, order="F")
    assert_like_numpy(array, flag_sets=[FLAGS[0], FLAGS[2], FLAGS[-1]])
    assert_like_pandas(array)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int16", "float32", "bool"])
@pytest.mark.parametrize(
    ("rows", "bits"),
    [
        (140_000, [3, 4]),
        (40_000, [16, 15]),
        (3000, [16, 16]),
        (3000, [21, 21, 21]),
        (3000, [22, 21, 21]),
        (40_000, [1, 62, 40]),
        (3000, [0, 5, 0, 2, 9]),
        (300, [1] * 63),
        (300, [1] * 64),
        (300, [0] * 64 + [2]),
    ],
)
def test_rows_that_do_and_do_not_pack(dtype, rows, bits):
    rng = np.random.default_rng(2)
    columns = [rng.integers(2**own, size=rows) - 2**own // 2 for own in bits]
    array = np.stack(columns, axis=1).astype(dtype)[rng.integers(rows, size=rows)]
    assert_like_numpy(array, 0, flag_sets=[FLAGS[0], FLAGS[-1]])


@pytest.mark.parametrize("zeros", [[-0.0], [0.0], [-0.0, 0.0], [0.0, -0.0]])
@pytest.mark.parametrize("others", [0, 100, 50_000])
def test_the_first_zero_is_kept(zeros, others):
    values = nt.unique(np.r_[np.arange(others) + 1.5, zeros])
    assert repr(float(values[0])) == repr(zeros[0])


def test_bfloat16_is_a_float():
    array = np.array([2, np.nan, -0.0, 0, 2, np.nan], ml_dtypes.bfloat16)
    values, counts = nt.unique(array, return_counts=True)
    assert values.dtype == array.dtype
    assert repr(values.tolist()) == "[-0.0, 2.0, nan]"
    assert counts.tolist() == [2, 2, 2]


def test_any_true_bool_is_one_value():
    bools = np.array([[2, 0] * 40, [1, 0] * 40], np.uint8).view(bool)
    assert nt.unique(bools).tolist() == [False, True]
    assert len(nt.unique(bools, axis=0)) == 1


class Subclass(np.ndarray):
    pass


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: [3, 1, 3],
        lambda: [[3, 1], [3, 1]],
        lambda: [],
        lambda: (2.5, float("nan"), 1),
        lambda: [True, False, True],
        lambda: [True, 2],
        lambda: ["b", "aa", "b"],
        lambda: [b"b", b"aa"],
        lambda: [1, "a"],
        lambda: [2**70, 1, 2**70],
        lambda: [np.int8(3), np.int8(1)],
        lambda: [datetime.date(2026, 3, 2), datetime.date(2026, 3, 1)],
        lambda: [decimal.Decimal(2), decimal.Decimal(1)],
        lambda: ["\ud800", "a", "\ud800"],
        lambda: range(3, 0, -1),
        lambda: bytearray(b"cac"),
        lambda: memoryview(np.array([[3, 1], [3, 2]], np.int16)),
        lambda: 5,
        lambda: 2.5,
        lambda: "text",
        lambda: np.float32(2),
        lambda: np.array([2j, 1, 2j, np.nan, complex(0, np.nan)]),
        pytest.param(lambda: np.array([2, 1, 2], np.longdouble), marks=needs_long_double),
        lambda: np.array([b"ab", b"a\0", b"ab"], "V2"),
        lambda: np.array([3, 1, 3], object),
        lambda: np.array([3, 1.0, True, 2**53 + 1, 2.0**53], object),
        lambda: np.array([b"b\0", b"b", b"b\0"], object),
        lambda: np.fromiter([(2, 1), (1, 2), (2, 1)], object),
        lambda: np.array(["b", np.nan, "b"], np.dtypes.StringDType(na_object=np.nan)),
        lambda: np.array([(2, "b"), (1, "z"), (2, "a"), (1, "z")], [("n", ">i2"), ("s", "U3")]),
        lambda: np.array([(-0.0, 1), (0.0, 1), (-1, 2)], [("x", "f4"), ("n", "u1")]),
        lambda: np.array([(np.nan, 1), (np.nan, 1), (0, 1)], [("x", "f4"), ("n", "u1")]),
        lambda: np.array([([1, 2],), ([0, 5],), ([1, 2],)], [("pair", "i4", 2)]),
        lambda: np.zeros(2, ",".join(["i1"] * 257)),
        lambda: np.rec.fromrecords([(2, 1), (1, 2), (2, 1)]),
        lambda: np.array([3, 1, 3]).view(Subclass),
        lambda: np.ma.array([3, 1, 3]),
        lambda: np.broadcast_to(np.arange(3), (2, 3)),
        lambda: pd.Series([3, 1, 3]),
        lambda: pd.DataFrame([[3, 1], [3, 2]]),
        lambda: pd.Series([0.5, np.nan, np.nan]),
        lambda: pd.Series([], dtype=float),
        lambda: pd.Series(["b", "a", "b"]),
        lambda: pd.Series(["b", "a", "b"], dtype=object),
        lambda: pd.Series(["b", "a", "b"], dtype="category"),
        lambda: pd.Series([3, 1, 3], dtype="category"),
        lambda: pd.Categorical(["b", "a", "b"]),
        lambda: pd.array(["b", "a", "b"]),
        lambda: pd.Series(pd.to_datetime(["2026-03-02", None, "2026-03-01"])),
        lambda: pd.Series(pd.period_range("2026-01", periods=2, freq="M")[::-1]),
        lambda: pd.MultiIndex.from_tuples([(2, 1), (1, 2), (2, 1)]),
        lambda: pa.array([3, 1, 3], pa.int16()),
        lambda: pa.array([], pa.float64()),
        lambda: pa.array([decimal.Decimal(2), decimal.Decimal(1)]),
        lambda: pl.Series([0.5, float("nan"), 0.5]),
    ],
)
def test_whatever_numpy_takes(make):
    flags = FLAGS[-1]
    assert_same(nt.unique(make(), *flags)[0], np.unique(make(), *flags)[0])
    for is_sorted in (True, False):
        got, expected = (
            nt.unique(make(), *flags, sorted=is_sorted),
            by_numpy(make(), sorted=is_sorted),
        )
        assert repr(got[0].tolist()) == repr(expected[0].tolist())
        assert [own.tolist() for own in got[1:]] == [own.tolist() for own in expected[1:]]


def test_a_mapped_array(tmp_path):
    mapped = np.memmap(tmp_path / "labels", np.uint16, "w+", shape=(2, 3), order="F")
    mapped[1] = 7
    assert nt.unique(mapped).tolist() == [0, 7]


@pytest.mark.parametrize(
    ("array", "axis", "error"),
    [
        (np.zeros(3, int), 1, np.exceptions.AxisError),
        (np.array(3), 0, np.exceptions.AxisError),
        (np.zeros((2, 2)), -3, np.exceptions.AxisError),
        (np.zeros((2, 2), int), 0.0, TypeError),
        (np.array([["a"], ["b"]], object), 0, TypeError),
        (np.array([1, "a"], object), None, TypeError),
        ([[1], [1, 2]], None, ValueError),
    ],
)
def test_it_refuses_what_numpy_does(array, axis, error):
    for function in (np.unique, nt.unique):
        with pytest.raises(error):
            function(array, axis=axis)


def test_python_integers_never_pass_through_floats():
    assert nt.unique([2**63 + 1, 1, 2**63]).tolist() == [1, 2**63, 2**63 + 1]


def test_damaged_text_is_refused():
    damaged = pa.array([b"\xff"]).view(pa.string())
    for column in (damaged, damaged.dictionary_encode()):
        with pytest.raises(nt.InvalidArgumentError, match="not valid UTF-8"):
            nt.unique(column, equal_nan=False)


def test_a_set_is_its_elements():
    assert nt.unique({3, 1}).tolist() == [1, 3]
    assert nt.unique({"b", "a"}).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ([7, None, 0, 7], [0, 7]),
        (["b", None, "", "b"], ["", "b"]),
        (["b", float("nan"), "", "b"], ["", "b"]),
        (np.array(["b", None, "", "b"]), ["", "b"]),
        (np.array(["b", None, "", "b"], np.dtypes.StringDType(na_object=None)), ["", "b"]),
        (np.ma.array([7, 3, 0, 7], mask=[0, 1, 0, 0]), [0, 7]),
        (np.ma.array([7j, 3, 0, 7j], mask=[0, 1, 0, 0]), [0, 7j]),
        ([2**70, None, 0, 2**70], [0, 2**70]),
        (np.array([2**53 + 1, pd.NA, 0.5, 2**53 + 1]), [0.5, 2**53 + 1]),
        (pa.array([7, None, 0, 7], pa.decimal128(5)), [0, 7]),
        (pd.Series([7, None, 0, 7], dtype="Int64"), [0, 7]),
        (pd.Series(["b", None, "", "b"]), ["", "b"]),
        (pd.Series(["b", np.nan, "", "b"], dtype=object), ["", "b"]),
        (pd.Series(["b", None, "", "b"], dtype="category"), ["", "b"]),
        (pa.array([0.5, None, 0, 0.5]), [0, 0.5]),
        (pa.array([b"\xff", None, b"", b"\xff"]), [b"", b"\xff"]),
        (pa.array(["b", None, "", "b"]).dictionary_encode(), ["", "b"]),
        (pa.array([2**40, None, 0, 2**40]).dictionary_encode(), [0, 2**40]),
        (pa.chunked_array([["b", None], ["", "b"]]), ["", "b"]),
        (pl.Series([True, None, False, True]), [False, True]),
        (pl.Series(["b", None, "", "b"], dtype=pl.Enum(["z", "b", ""])), ["", "b"]),
    ],
)
def test_nulls_are_left_out(keys, values):
    got = [part.tolist() for part in nt.unique(keys, **ALL)]
    assert got == [values, [2, 0], [1, -1, 0, 1], [1, 2]]
    got = [part.tolist() for part in nt.unique(keys, **ALL, sorted=False)]
    assert got == [values[::-1], [0, 2], [0, -1, 1, 0], [2, 1]]


def test_a_null_is_no_nan():
    keys = pa.array([np.nan, None, 1, np.nan])
    assert nt.unique(keys, return_inverse=True)[1].tolist() == [1, -1, 0, 1]
    assert nt.unique(keys, return_inverse=True, equal_nan=False)[1].tolist() == [1, -1, 0, 2]
    assert nt.factorize(keys)[0].tolist() == [-1, -1, 0, -1]


def test_a_row_with_a_null_is_left_out():
    masked = np.ma.masked_equal(np.array([[2, 1], [2, 0], [1, 5]], complex), 0)
    for rows in ([[2, 1], [2, None], [1, 5]], masked):
        values, inverse = nt.unique(rows, return_inverse=True, axis=0)
        assert (values.tolist(), inverse.tolist()) == ([[1, 5], [2, 1]], [1, -1, 0])
    assert nt.unique(masked.T, axis=-1).tolist() == [[1, 2], [5, 1]]
    assert nt.unique(masked[1], axis=0).tolist() == [2]


@pytest.mark.parametrize("kind", "SU")
def test_strings_of_no_width_are_empty(kind):
    strings, expected = np.ndarray(3, f"{kind}0"), np.zeros(1, f"{kind}1")
    for call in (nt.unique, lambda keys: nt.factorize(keys)[1]):
        np.ones(1, expected.dtype)  # NumPy reuses this memory for the next such array
        assert call(strings).tobytes() == expected.tobytes()


@pytest.mark.parametrize("size", [0, 50, 40_000])
@pytest.mark.parametrize("prefix", ["", "https://example.org/"])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_binary(), pa.string_view()], ids=str)
def test_arrow_strings_agree_with_polars(size, prefix, kind):
    rng, parts = np.random.default_rng(3), [*WORDS, "\0", "\0\0"]
    words = [prefix + "".join(parts[at] for at in row) for row in rng.integers(29, size=(size, 3))]
    words = [word.encode() for word in words] if kind == pa.large_binary() else words
    column, series = pa.array(words, kind), pl.Series(words)
    assert nt.unique(column).tolist() == sorted(set(words)) == series.unique().sort().to_list()
    values, counts = nt.unique(column, return_counts=True, sorted=False)
    assert values.tolist() == series.unique(maintain_order=True).to_list()
    assert counts.tolist() == series.unique_counts().to_list()
    values, inverse = nt.unique(column, return_inverse=True)
    assert values[inverse].tolist() == words


def test_strings_that_differ_only_at_the_end_of_a_long_prefix():
    words = ["x" * length + "y" for length in range(3000)]
    assert nt.unique(pa.array(words)).tolist() == words[::-1]


FRAMES = [dict, pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("names", [["n", "x"], ["s", "n", "x"], ["b"]])
def test_records_agree_with_polars(frame, names):
    rng = np.random.default_rng(4)
    columns = {
        "n": rng.integers(-2, 3, 300).astype(np.int16),
        "x": rng.choice([0.5, 0.0, -1.5], 300),
        "s": [[None, *WORDS][at] for at in rng.integers(5, size=300)],
        "b": rng.random(300) < 0.5,
    }
    columns = {name: columns[name] for name in names}
    whole = pl.DataFrame(columns).drop_nulls()
    values, counts = nt.unique(frame(columns), return_counts=True)
    got = {name: own.tolist() for name, own in values.items()} | {"len": counts.tolist()}
    assert got == whole.group_by(names).len().sort(names).to_dict(as_series=False)

    ids, uniques = nt.factorize(frame(columns))
    assert pl.DataFrame({name: own.tolist() for name, own in uniques.items()}).equals(
        whole.unique(maintain_order=True)
    )
    assert all(uniques[name][ids[ids >= 0]].tolist() == whole[name].to_list() for name in names)


@pytest.mark.parametrize("frame", FRAMES)
def test_an_empty_frame_keeps_its_dtypes(frame):
    columns = {"x": np.zeros(0), "n": np.zeros(0, np.int64)}
    for values in (nt.unique(frame(columns)), nt.factorize(frame(columns))[1]):
        assert_same(tuple(values.values()), tuple(columns.values()))


def test_a_record_with_a_nan_is_null():
    frame = {"x": [np.nan, -0.0, 0.0], "n": [1, 1, 1]}
    assert nt.unique(frame, return_inverse=True)[1].tolist() == [-1, 0, 0]
    assert nt.factorize(frame)[0].tolist() == [-1, 0, 0]


def test_columns_of_two_lengths_are_refused():
    with pytest.raises(nt.InvalidArgumentError, match="must be of one shape"):
        nt.unique({"a": [1, 2], "b": [1]})


def assert_like_pandas(array):
    flat = array.ravel()
    flat = flat.astype(object if flat.dtype.kind in "UST" else flat.dtype.newbyteorder("="))
    ids, _ = pd.factorize(flat.astype(np.float32) if flat.dtype == np.float16 else flat)
    firsts = np.unique(ids, return_index=True)[1][int(-1 in ids) :]
    assert_same(nt.factorize(array), (ids.reshape(array.shape), array.ravel()[firsts]))


@settings(max_examples=300)
@given(arrays())
def test_factorize_agrees_with_pandas(array):
    assert_like_pandas(array)


@pytest.mark.parametrize("kind", KINDS)
def test_factorize_at_every_size(kind):
    for size in SIZES:
        assert_like_pandas(KINDS[kind](np.random.default_rng(5), size))


@settings(max_examples=300)
@given(arrays(shapes=st.lists(st.integers(1, 4), min_size=1, max_size=4).map(tuple)), st.data())
def test_factorize_of_vectors_agrees_with_an_index(array, data):
    key_ndim = data.draw(st.integers(1, array.ndim))
    dtype = (
        "str"
        if array.dtype.kind == "O"
        else array.dtype.newbyteorder("=")
        if array.dtype.kind != "T"
        else "str"
    )
    index = nt.Index(dtype, key_shape=array.shape[-key_ndim:])
    expected = index.add(array, null_id=-1)
    ids, uniques = nt.factorize(array, key_ndim=key_ndim)
    assert (ids.tolist(), uniques.dtype) == (expected.tolist(), array.dtype)
    assert uniques.tolist() == index.export()[0].tolist()


@pytest.mark.parametrize(
    ("keys", "key_ndim", "error", "message"),
    [
        ([1j], 0, nt.DTypeError, "real numbers, strings or times, not complex128"),
        pytest.param(
            np.ones(2, np.longdouble),
            0,
            nt.DTypeError,
            "Unsupported dtype",
            marks=needs_long_double,
        ),
        ([1, 2**70], 0, nt.InvalidArgumentError, "position 1 does not fit"),
        (np.ones(2), 2, nt.InvalidArgumentError, "key_ndim must be at most 1"),
        (np.ones(2), -1, nt.InvalidArgumentError, "key_ndim must be at least 0"),
        (np.ones((2, 0), int), 1, nt.InvalidArgumentError, "at least one element"),
    ],
)
def test_factorize_refuses(keys, key_ndim, error, message):
    with pytest.raises(error, match=message):
        nt.factorize(keys, key_ndim=key_ndim)


def test_results_are_fresh_and_writable():
    keys = np.arange(5)
    for result in (*nt.unique(keys, **ALL), *nt.factorize(keys)):
        assert result.flags.writeable
        assert not np.shares_memory(result, keys)
