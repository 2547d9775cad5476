"""Collections, DLPack, UUIDs, a MultiIndex as vectors, and the dtypes of frame libraries."""

import collections
import datetime as dt
import decimal
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndtable as nt
from support.table_checks import TEXT

WORDS = {"oak": 7, "elm": 3, "fir": 7}


class Shelf:
    def __len__(self):
        return 2

    def __iter__(self):
        return iter(["b", "a"])


@pytest.mark.parametrize(
    "keys", [WORDS.keys(), WORDS.values(), set(WORDS), frozenset(WORDS.values()), Shelf()]
)
def test_a_collection_is_its_list(keys):
    dtype = type(next(iter(keys)))
    index = nt.Index(dtype)
    assert index.keys_at(index.add(keys)).tolist() == list(keys)
    assert nt.Ragged([keys, []]).tolist() == [list(keys), []]


def test_a_collection_of_bags():
    bags = {"a": [1, 2], "b": {3}}.values()
    assert nt.Ragged(bags).tolist() == nt.Ragged(collections.deque(bags)).tolist() == [[1, 2], [3]]


def test_dlpack():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    assert nt.Index("int8").add(Foreign(np.array([[5, 6], [6, 7]]).T)).tolist() == [[0, 1], [1, 2]]
    with pytest.raises(nt.DTypeError, match="__dlpack__ is not understood"):
        nt.Index("int8").add(Foreign(np.array(["a"])))


ARROW_UUID = pa.uuid() if hasattr(pa, "uuid") else pa.binary(16)  # pyarrow 16 has only its storage


def test_a_uuid_is_its_bytes():
    ids = [uuid.UUID(int=256), uuid.UUID(int=2**127)]
    index = nt.Index.from_keys(ids)
    assert index.export()[0].tolist() == [one.bytes for one in ids]
    for column in (pd.Series(ids), pa.array([one.bytes for one in ids], ARROW_UUID), ids):
        assert index[column].tolist() == [0, 1]
    assert ids[1] in index and nt.Index({"user": bytes}).add([(ids[0],)]).tolist() == [0]


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        (WORDS, "Index.from_keys"),
        (iter("ab"), "make a list"),
        ([decimal.Decimal(1)], "Decimal.*give its text"),
        ([dt.time(1)], "time.*since midnight"),
        (pd.period_range("2024-01", periods=2, freq="M"), "Period.*to_timestamp"),
        (pa.array([decimal.Decimal(1)]), "decimal.*cast it"),
        (pl.Series([dt.time(1)]), "time.*since midnight"),
    ],
)
def test_a_refused_type_is_named_with_a_remedy(keys, remedy):
    for call in (nt.Index("str").add, nt.Index("M8[D]").lookup, nt.serialize_tensor):
        with pytest.raises(nt.DTypeError, match=remedy):
            call(keys)


@pytest.mark.parametrize(
    ("wanted", "dtypes"),
    [
        ("int16", [pa.int16(), pd.Int16Dtype(), pd.ArrowDtype(pa.int16()), pl.Int16, pl.Int16()]),
        ("bool", [pa.bool_(), pd.BooleanDtype(), pl.Boolean]),
        ("float32", [pa.float32(), pd.Float32Dtype(), pl.Float32]),
        (bytes, [pa.binary(), pa.binary(3), ARROW_UUID, pl.Binary]),
        (TEXT, [pa.string_view(), pd.StringDtype(), pl.String, pl.Categorical, pl.Enum(["a"])]),
        (TEXT, [pa.dictionary(pa.int8(), pa.string()), pd.CategoricalDtype(["a"])]),
        ("M8[D]", [pa.date32(), pl.Date]),
        ("M8[ms]", [pa.timestamp("ms", "UTC"), pd.DatetimeTZDtype("ms", "UTC"), pl.Datetime("ms")]),
        ("m8[us]", [pa.duration("us"), pl.Duration]),
    ],
)
def test_the_dtypes_of_frame_libraries(wanted, dtypes):
    assert {nt.HashTable("int8", dtype).value_dtype for dtype in dtypes} == {np.dtype(wanted)}


@pytest.mark.parametrize(
    "dtype",
    [
        *(pa.decimal128(5), pa.list_(pa.int8()), pa.struct({"a": pa.int8()}), pa.null()),
        *(pl.Object, pl.List, pl.Struct, pl.Decimal, pl.Unknown, pl.Array, pl.Int128),
        *(pd.PeriodDtype("D"), pd.CategoricalDtype(), "datetime64", "M8[2D]"),
    ],
    ids=str,
)
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(nt.DTypeError):
        nt.Index(dtype)


def test_a_polars_schema_is_a_record():
    frame = pl.DataFrame({"a": ["x"], "b": [dt.date.min]})
    assert nt.Index(frame.schema).add(frame).tolist() == [0]


@pytest.mark.parametrize(
    ("dtype", "elements"),
    [("int8", [0, 1, -128, 300]), ("str", ["", "a", "b" * 30]), ("M8[D]", pd.to_datetime([0, 1]))],
)
@given(
    codes=st.lists(st.tuples(st.integers(-1, 1), st.integers(-1, 3)), min_size=1),
    step=st.integers(1, 9),
)
def test_a_multi_index_is_its_rows(dtype, elements, codes, step):
    codes = np.minimum(codes, len(elements) - 1)
    levels = pd.MultiIndex([elements, elements], codes.T)[::step]
    rows = [[None if code < 0 else elements[code] for code in row] for row in codes[::step]]
    index = nt.Index(dtype, key_shape=2)
    index.add(
        [[elements[0]] * 2, *([row[::-1] for row in rows] if dtype == "str" else [])], null_id=-1
    )
    assert index[levels].tolist() == index[rows].tolist()


@pytest.mark.parametrize("form", [lambda key: key, lambda key: [key]])
def test_a_table_of_text_refuses_a_uuid(form):
    with pytest.raises(nt.DTypeError, match="give its str"):
        nt.Index("str").lookup(form(uuid.UUID(int=1)))


def test_a_multi_index_of_values_keeps_its_nan():
    table = nt.HashTable("int64", "float32", value_shape=2)
    table.insert([1, 2], pd.MultiIndex.from_arrays([[1.0, np.nan], [1.5, 2]]))
    assert np.isnan(table[2][0])
