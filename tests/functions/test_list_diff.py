import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndtable as nt

INTEGERS = [f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]


def assert_like_python(x, y, result):
    kept = [i for i, item in enumerate(x) if not any(item == other for other in y)]
    assert result[1].tolist() == kept
    assert repr(result[0].tolist()) == repr([x[i] for i in kept])  # repr tells NaN and -0.0


@st.composite
def integer_vectors(draw):
    info = np.iinfo(draw(st.sampled_from(INTEGERS)))
    edges = [0, 1, 4, 260, -1, 255, 2**53, 2**53 + 1, info.min, info.max]
    pool = [edge for edge in edges if info.min <= edge <= info.max]
    return np.array(draw(st.lists(st.sampled_from(pool))), info.dtype)


@st.composite
def float_vectors(draw):
    pool = [0.0, -0.0, 0.1, 1.0, 1 + 2**-9, 1e-50, 1e5, 1e300, np.inf, -np.inf, np.nan]
    with np.errstate(over="ignore"):
        return np.array(draw(st.lists(st.sampled_from(pool)))).astype(draw(st.sampled_from(FLOATS)))


@given(integer_vectors(), integer_vectors(), st.sampled_from(["int32", "int64"]))
def test_integers_of_any_two_widths_compare_by_value(x, y, out_idx):
    out, idx = nt.list_diff(x, y, out_idx)
    assert (out.dtype, idx.dtype) == (x.dtype, out_idx)
    assert_like_python(x.tolist(), y.tolist(), (out, idx))


@given(float_vectors(), float_vectors())
def test_floats_of_any_two_widths_compare_by_value(x, y):
    result = nt.list_diff(x, y)
    assert result[0].dtype == x.dtype
    assert_like_python(x.tolist(), y.tolist(), result)


@pytest.mark.parametrize(
    "elements",
    [
        st.text("a\0é", max_size=3),
        st.sampled_from([b"", b"z", b"z\0", b"\xff", b"y" * 40, b"y" * 41]),
        st.booleans(),
        st.sampled_from([0.0, -0.0, 0.1, float("nan")]),
    ],
)
@given(data=st.data())
def test_lists(elements, data):
    x, y = data.draw(st.lists(elements)), data.draw(st.lists(elements))
    assert_like_python(x, y, nt.list_diff(x, y))


def test_text_matches_its_utf8():
    assert nt.list_diff(["é", "e"], ["é".encode(), b"\xff"])[0].tolist() == ["e"]
    assert nt.list_diff(["é".encode(), b"\xff"], ["é"])[0].tolist() == [b"\xff"]


def test_a_long_vector():
    x, y = np.random.default_rng(0).integers(100_000, size=(2, 150_000))
    out, idx = nt.list_diff(x[::-1], y.astype(">i4"))
    assert np.array_equal(idx, np.flatnonzero(~np.isin(x[::-1], y)))
    assert np.array_equal(out, x[::-1][idx])


def test_an_empty_x_keeps_its_dtype():
    out, idx = nt.list_diff(np.array([], "uint16"), [1])
    assert (out.dtype, out.shape, idx.dtype, idx.shape) == ("uint16", (0,), "int64", (0,))


@pytest.mark.parametrize(
    "y",
    [[], [None], np.array([], object), np.array([None]), pa.nulls(1), pa.nulls(1, pa.int8())],
    ids=range(6),
)
def test_empty_floats_keep_their_dtype_if_y_has_no_values(y):
    assert nt.list_diff(np.array([], "float32"), y)[0].dtype == np.float32


def test_a_text_column_that_is_all_missing_is_explained():
    with pytest.raises(nt.DTypeError, match="x is all NaN"):
        nt.list_diff(pd.Series([np.nan]), ["a"])


def test_the_result_is_fresh():
    x = np.arange(3)
    out, _ = nt.list_diff(x, [])
    assert out.flags.writeable
    assert not np.shares_memory(out, x)


def test_python_integers_never_pass_through_float():
    out, _ = nt.list_diff([1, 2**63 + 1, 2**63], [2**63, -1, 2**70])
    assert out.tolist() == [1, 2**63 + 1]


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0, 7], [None, 7]),
        ([0, 7], pa.array([None, 7])),
        ([0, 7], np.ma.array([0, 7], mask=[1, 0])),
        ([0.0, 7.0], pa.array([None, 7.0])),
        (["", "a"], pa.array([None, "a"]).dictionary_encode()),
        ([False, True], [None, True]),
    ],
)
def test_a_null_in_y_is_ignored(x, y):
    assert nt.list_diff(x, y)[1].tolist() == [0]
    assert nt.list_diff([], y)[1].tolist() == []


def test_a_null_in_x_is_an_error():
    with pytest.raises(nt.InvalidArgumentError, match="position 1 is null"):
        nt.list_diff(pa.array([1, None]), [1])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1, 2], [3, 4]], [1], "ListDiff expects x as a vector, not [2,2]"),
        (1, [1], "ListDiff expects x as a vector, not []"),
        ([1], [[1]], "ListDiff expects y as a vector, not [1,1]"),
    ],
)
def test_only_vectors(x, y, message):
    with pytest.raises(nt.InvalidArgumentError) as caught:
        nt.list_diff(x, y)
    assert str(caught.value) == message


@pytest.mark.parametrize(
    "args",
    [([1], ["1"]), (["1"], [1]), ([1], [1.0]), ([1], [True]), ([1j], [1j]), ([1], [1], "uint32")],
)
def test_wrong_dtypes(args):
    with pytest.raises(nt.DTypeError):
        nt.list_diff(*args)
