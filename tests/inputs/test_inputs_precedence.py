"""Objects that could be taken for several things, or for something that they only resemble."""

import collections
import itertools
import json
import math
import types

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from ndtable import lookup
from support.readers import assert_all_start, outcomes
from support.table_checks import assert_same, entries, refused


class Variable:
    """As netCDF's: nothing but `__array__`."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class Exporting(Variable):
    """With an Arrow export too, as xarray's `DataArray` has."""

    def __init__(self, array, export):
        super().__init__(array)
        self.export = export

    def __arrow_c_stream__(self, requested_schema=None):
        return self.export().__arrow_c_stream__()


class Image:
    """As Pillow's: an array interface, and an Arrow export that is flat."""

    def __init__(self, pixels):
        self.pixels, self.__array_interface__ = pixels, pixels.__array_interface__

    def __arrow_c_array__(self, requested_schema=None):
        return pa.array(self.pixels.ravel()).__arrow_c_array__()


def as_read(source):
    return nt.parse_tensor(nt.serialize_tensor(source))


class TestProtocols:
    @pytest.mark.parametrize(
        ("dtype", "rows"),
        [
            ("int64", [10, 20, 30]),
            ("bytes", [b"a", b"b", b"c"]),
            ("int64", np.array([1, 2, 3], "O")),
        ],
    )
    def test_the_mask_of_an_array_protocol(self, dtype, rows):
        variable, index = Variable(np.ma.array(rows, mask=[0, 1, 0])), nt.Index(dtype)
        assert index.add(variable, null_id=-1).tolist() == [0, -1, 1]
        assert index[[variable]].tolist() == [[0, -1, 1]]
        assert index[[Variable(np.ma.masked)]].tolist() == [-1]
        found = outcomes(variable, dtype)
        for name in {"add", "values", "default", "list_diff x", "batch", "decode_raw"} & {*found}:
            assert "position 1 is null" in found[name]

    @pytest.mark.parametrize(
        ("wrap", "width"), [(np.asarray, 4), (Variable, 4), (pd.Series, 4), (Image, 1), (list, 1)]
    )
    def test_only_an_array_gives_its_padding_as_records(self, wrap, width):
        records = nt.decode_raw(wrap(np.array([b"a", b"b"], "S4")), "uint8")
        assert records.tolist() == [[97, 0, 0, 0][:width], [98, 0, 0, 0][:width]]

    @pytest.mark.parametrize("shape", [(2, 3), (2, 1, 3)])
    def test_an_image_keeps_its_axes(self, shape):
        pixels = np.arange(6, dtype="uint8").reshape(shape)
        assert_same(as_read(Image(pixels)), pixels)
        assert_same(as_read([Image(pixels)]), pixels[None])
        assert nt.Ragged(Image(pixels)).tolist() == pixels.tolist()

    def test_an_array_interface_alone(self):
        numbers = np.arange(3)
        offered = types.SimpleNamespace(__array_interface__=numbers.__array_interface__)
        assert_same(as_read(offered), numbers)
        found = outcomes(types.SimpleNamespace(__array_interface__={}), "int64")
        assert_all_start(found, "DTypeError: SimpleNamespace.__array_interface__")

    def test_an_arrow_column_comes_before_an_array(self):
        both = Exporting(np.array([7, np.nan]), lambda: pa.chunked_array([[7, None]]))
        assert nt.Index("int64").add(both, null_id=-1).tolist() == [0, -1]

    @pytest.mark.parametrize(
        "export", [lambda: pa.table({"x": [0], "values": [0]}), lambda: __import__("no_pyarrow")]
    )
    def test_an_array_comes_before_what_is_no_column(self, export):
        matrix = np.arange(6).reshape(2, 3)
        assert_same(as_read(Exporting(matrix, export)), matrix)
        assert_same(as_read([Exporting(matrix, export)]), matrix[None])

    @pytest.mark.parametrize(
        ("source", "name"),
        [
            (pa.table({"a": [1]}), "Table"),
            (pa.record_batch({"a": [1]}), "RecordBatch"),
            (pl.Series([{"a": 1}]), "struct"),
            (pa.array([[1]], pa.list_(pa.time32("s"))), "time"),
            (Exporting(np.arange(1), lambda: pa.chunked_array([[1]], pa.date32())), "date"),
            (np.ndarray, "type"),
            (collections.UserString("oak"), "UserString"),
        ],
        ids=range(7),
    )
    def test_what_is_not_understood_is_named(self, source, name):
        with pytest.raises(nt.DTypeError, match=name):
            nt.Index("int64").add(source)

    @pytest.mark.parametrize("sequence", [collections.deque, collections.UserList])
    def test_any_other_sequence_is_its_list(self, sequence):
        index = nt.Index("uint64")
        assert index.add(sequence([2**63 + 1, None, 1]), null_id=-1).tolist() == [0, -1, 1]
        assert index[[sequence([1])]].tolist() == [[1]]
        assert nt.hash_bucket(sequence(["a\0"]), 99) == nt.hash_bucket(["a\0"], 99)

    @pytest.mark.heavy
    def test_xarray(self):
        import xarray as xr

        for array in (np.arange(6).reshape(2, 3), np.array([1j]), np.array(5)):
            assert_same(np.asarray(as_read(xr.DataArray(array))), array)
        assert nt.Index("str").add(xr.DataArray(["a", "b", "a"])).tolist() == [0, 1, 0]


NEEDS_PYARROW_19 = pytest.mark.skipif(
    not hasattr(pa, "json_"), reason="this pyarrow lacks some of the standard extension types"
)
NEEDS_POLARS_2 = pytest.mark.skipif(
    pl.__version__.startswith("1."), reason="polars 1 drops an unknown extension type itself"
)


def extension(name, storage, metadata=""):
    """`storage` as a column of an extension type, which pyarrow need not know."""

    class Extension(pa.ExtensionType):
        def __arrow_ext_serialize__(self):
            return metadata.encode("latin-1")

        @classmethod
        def __arrow_ext_deserialize__(cls, storage_type, serialized):
            return cls(storage_type, name)

    return pa.ExtensionArray.from_storage(Extension(storage.type, name), storage)


def tensors(elements, shape, permutation=None):
    kind = pa.fixed_shape_tensor(elements.type, shape, permutation=permutation)
    lists = pa.FixedSizeListArray.from_arrays(elements, math.prod(shape))
    return pa.ExtensionArray.from_storage(kind, lists)


def in_lists(column):
    return pa.FixedSizeListArray.from_arrays(column, 1)


# Each holds a column's rows, perhaps with axes of length 1 among their own.
PLACES = {
    "alone": lambda column: column,
    "chunks": lambda column: pa.chunked_array([column[:1], column[1:]]),
    "lists": in_lists,
    "dictionary": lambda column: pa.DictionaryArray.from_arrays(range(len(column)), column),
    "lists of lists": lambda column: in_lists(in_lists(column)),
    "pandas": lambda column: pd.Series(pd.arrays.ArrowExtensionArray(column)),
    "scalars": list,
    "scalars of lists": lambda column: list(in_lists(column)),
    "item of a list": lambda column: [column],
}


class TestExtensionTypes:
    @pytest.mark.parametrize("place", PLACES)
    @pytest.mark.parametrize("permutation", [None, [0, 1], [1, 0]])
    def test_a_tensor_column_is_its_array(self, place, permutation):
        column = tensors(pa.array(range(18)), [2, 3], permutation)[1:]
        assert_same(as_read(PLACES[place](column)).squeeze(), column.to_numpy_ndarray())

    @pytest.mark.parametrize("permutation", [*itertools.permutations(range(3))], ids=str)
    def test_each_axis_of_a_tensor_is_the_stored_one_that_the_permutation_names(self, permutation):
        words = np.arange(48).astype("S").astype(object)
        expected = words.reshape(2, 2, 3, 4).transpose(0, *np.add(permutation, 1))
        assert_same(as_read(tensors(pa.array(words), [2, 3, 4], permutation)), expected)

    def test_nulls_move_with_their_tensor(self):
        column = tensors(pa.array(["a", None, "b", "c"]), [2, 2], [1, 0])
        column = pa.concat_arrays([column, pa.nulls(1, column.type)])
        joined = nt.string_join([column], null="?")
        assert joined.tolist() == [[["a", "b"], ["?", "c"]], [["?", "?"], ["?", "?"]]]

    @pytest.mark.parametrize(
        "layout",
        ["{", "[]", {"shape": [3]}, {"shape": [-1, -2]}, {"shape": [2, 1], "permutation": [0, 0]}],
        ids=str,
    )
    def test_a_tensor_with_a_wrong_shape(self, layout):
        lists = pa.array([[1, 2]], pa.list_(pa.int64(), 2))
        text = layout if isinstance(layout, str) else json.dumps(layout)
        with pytest.raises(nt.InvalidArgumentError, match="malformed"):
            as_read(extension("arrow.fixed_shape_tensor", lists, text))

    @NEEDS_PYARROW_19
    @pytest.mark.parametrize("place", PLACES)
    def test_bool8_is_bools(self, place):
        column = PLACES[place](pa.array([1, 0, -3], pa.int8()).cast(pa.bool8()))
        assert_same(as_read(column).ravel(), np.array([True, False, True]))
        with pytest.raises(nt.DTypeError, match="bool"):
            nt.Index("int8").add(column)

    @NEEDS_PYARROW_19
    def test_bool8_is_stored_as_bools(self):
        table = nt.HashTable("int64", "bool")
        table.insert([1], pa.array([2], pa.int8()).cast(pa.bool8()))
        assert table.export()[1].tobytes() == b"\1"

    @pytest.mark.parametrize("place", PLACES)
    @pytest.mark.parametrize(("dtype", "storage"), [("int64", [1, 2]), ("str", ["a", "b"])])
    def test_an_unknown_type_is_named(self, place, dtype, storage):
        found = outcomes(PLACES[place](extension("my.unit", pa.array(storage), "\xff")), dtype)
        assert_all_start(found, 'DTypeError: The Arrow extension type "my.unit"')

    @pytest.mark.parametrize(
        "build", [lambda column: column, pytest.param(pl.Series, marks=NEEDS_POLARS_2)]
    )
    def test_pandas_periods(self, build):
        index, periods = nt.Index("int64"), pa.array(pd.Series(pd.period_range("2020", periods=2)))
        with refused(index, nt.DTypeError, r"pandas\.period"):
            index.add(build(periods))

    @NEEDS_POLARS_2
    @pytest.mark.parametrize("rows", [2, 20_000])
    def test_short_text_in_polars_keeps_its_type(self, rows):
        with pytest.raises(nt.DTypeError, match=r"my\.unit"):
            nt.Index("str").add(pl.Series(extension("my.unit", pa.repeat("a", rows))))
        assert nt.Index("str").add(pl.Series([None, *"a" * rows]), null_id=-1).sum() == -1

    @NEEDS_PYARROW_19
    def test_uuids_and_json_are_their_strings(self):
        uuids, texts = pa.array([b"u" * 16], pa.uuid()), pa.array(["{}"], pa.json_())
        assert entries(nt.HashTable.from_arrays(uuids, texts)) == [(b"u" * 16, "{}")]


class TestFloatsForLackOfValues:
    @pytest.mark.parametrize(
        "column",
        [
            pd.Series([np.nan] * 3),
            pd.Series([None] * 3, dtype="Float64"),
            pd.Series([np.nan] * 3, dtype="category"),
            np.full(3, np.nan, "float32"),
            pa.nulls(3, pa.float64()),
        ],
        ids=range(5),
    )
    def test_text_that_is_all_missing(self, column):
        table = nt.HashTable.from_arrays(["", "nan"], [1, 2], default=-1)
        assert table[column].tolist() == [-1] * 3
        assert lookup.MutableHashTable("str", "int64", -1).lookup(column).tolist() == [-1] * 3
        assert nt.string_join([column, "x"], null="?").tolist() == ["?x"] * 3
        assert nt.list_diff([""], column)[0].tolist() == [""]
        with refused(table, nt.InvalidArgumentError, "position 0 is null"):
            table.insert(column, [1, 2, 3])

    @pytest.mark.parametrize("size", [1, 2, 3])
    def test_each_missing_row_is_a_whole_key(self, size):
        assert nt.Index("str", key_shape=2)[pd.Series([np.nan] * size)].tolist() == [-1] * size

    def test_one_number_makes_it_no_text(self):
        with pytest.raises(nt.DTypeError, match="float64"):
            nt.Index("str").lookup(pd.Series([np.nan, 1]))

    @pytest.mark.parametrize("dtype", ["int8", "str"])
    @pytest.mark.parametrize("shape", [(), (2,)])
    def test_an_empty_array_is_an_empty_batch(self, dtype, shape):
        empty, table = np.array([]), nt.HashTable(dtype, dtype, key_shape=shape, value_shape=shape)
        table.insert(empty, empty)
        assert (table[empty].shape, table.remove(empty)) == ((0, *shape), 0)
        assert nt.Index(dtype).keys_at(empty).shape == (0,)
        lookup.MutableHashTable(dtype, "float32", 0).insert(empty, empty)

    def test_an_empty_array_where_no_table_gives_a_dtype(self):
        empty = np.array([])
        assert nt.HashTable.from_arrays(empty, empty).key_dtype == np.int64
        assert lookup.StaticHashTable(lookup.KeyValueTensorInitializer(empty, empty), 0).size() == 0
        assert nt.hash_bucket(empty, 2).shape == nt.string_join([empty]).shape == (0,)
        for other in (["a"], np.arange(2), [1], [1.5]):
            assert nt.list_diff(empty, other)[0].size == 0
            assert nt.list_diff(other, empty)[0].tolist() == list(other)
        assert nt.list_diff(empty, [1])[0].dtype == as_read(empty).dtype == np.float64

    @pytest.mark.parametrize("build", [pd.Series, np.array, list, pa.array, pd.Categorical])
    def test_ids_that_a_missing_one_made_floats(self, build):
        found = outcomes(build([1.0, np.nan]), "int64")
        for name in (
            "lookup",
            "add",
            "ids",
            "values",
            "from_arrays",
            "list_diff y",
            "lookup class",
        ):
            assert found[name].startswith("DTypeError")
            assert "Int64" in found[name]
        assert "Int64" not in outcomes(build([1.0, 2.0]), "int64")["lookup"]
