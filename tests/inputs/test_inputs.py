"""Every input form gives the same result, and the traps of lists, NumPy and pandas."""

import array as stdlib_array
import enum
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from support.input_forms import CASES, KEY_CASES, columns, objects, swapped
from support.table_checks import (
    INTEGERS,
    SIZES_AT_THRESHOLDS,
    TEXT,
    assert_same,
    entries,
    numbered,
    raises,
    refused,
)


@pytest.mark.parametrize(("case", "build"), columns(KEY_CASES))
def test_keys_in_every_form(case, build):
    column, rows = build(case), case.rows
    distinct = [row for at, row in enumerate(case.present) if row not in case.present[:at]]
    ids = [-1 if row is None else distinct.index(row) for row in rows]

    index = nt.Index(case.dtype, key_shape=case.shape)
    assert index.add(column, null_id=-1).tolist() == ids
    assert index.export()[0].tolist() == distinct
    assert index.lookup(column).tolist() == ids
    assert index.contains(column).tolist() == [row is not None for row in rows]
    assert index.remove(column) == len(distinct)

    table = nt.HashTable(case.dtype, "int64", key_shape=case.shape, default=-1)
    table.insert(distinct, range(len(distinct)))
    assert table.lookup(column).tolist() == ids
    if None in rows:
        message = f"Key at position {rows.index(None)} is null"
        for write in (table.insert, table.import_values, table.accumulate):
            with refused(table, nt.InvalidArgumentError, message):
                write(column, ids)
    else:
        for write in (table.insert, table.import_values):
            write(column, [0] * len(rows))
            table.accumulate(column, 1)
            assert entries(table) == [(row, rows.count(row)) for row in distinct]


@pytest.mark.parametrize(("case", "build"), columns(CASES))
def test_values_in_every_form(case, build):
    column, keys = build(case), np.arange(len(case.rows))
    table = nt.HashTable("int64", case.dtype, value_shape=case.shape)
    if None in case.rows:
        fault = f"alue at position {case.rows.index(None)} is null"
        for call in (table.insert, table.lookup, nt.HashTable.from_arrays):
            with refused(table, nt.InvalidArgumentError, fault):
                call(keys, column)
        return
    assert_same(table.lookup(keys, column), case.filled())
    table.insert(keys, column)
    assert_same(table[keys], case.filled())
    table.import_values(keys, nt.HashTable.from_arrays(keys, column)[keys])
    assert_same(table[keys], case.filled())


@pytest.mark.parametrize(("case", "build"), columns({"ids": CASES["uint8"]}))
def test_ids_in_every_form(case, build):
    index = nt.Index("int64")
    index.add(-np.arange(256))
    assert index.keys_at(build(case)).tolist() == [-row for row in case.rows]


BATCH_FORMS = {
    "array": lambda keys, nulls: keys,
    "swapped": lambda keys, nulls: swapped(np.array(keys.tolist())),
    "list": lambda keys, nulls: keys.tolist(),
    "list with nulls": lambda keys, nulls: np.where(nulls, None, keys.astype(object)).tolist(),
    "Arrow with nulls": lambda keys, nulls: pa.array(keys.astype(object), mask=nulls),
    "dictionary with nulls": lambda keys, nulls: pa.array(
        keys.astype(object), mask=nulls
    ).dictionary_encode(),
}


@pytest.mark.parametrize("dtype", ["int64", "str"])
@pytest.mark.parametrize("size", SIZES_AT_THRESHOLDS)
def test_batches_at_each_threshold_are_as_single_keys(size, dtype, set_threads):
    set_threads(2)
    random, values = np.random.default_rng(size), np.arange(size)
    keys, nulls = numbered(random.integers(0, size, size), dtype), random.random(size) < 0.1
    nulls[-1] = True
    first_ids = {}
    ids = np.array([first_ids.setdefault(key, len(first_ids)) for key in keys.tolist()])
    last_values = np.array([*dict(zip(keys.tolist(), range(size), strict=True)).values()])

    for name, build in BATCH_FORMS.items():
        skipped = nulls & name.endswith("nulls")
        whole, column = build(keys, np.zeros(size, bool)), build(keys, skipped)
        index, table = nt.Index(dtype), nt.HashTable(dtype, "int64", default=-1)
        assert_same(index.add(whole), ids)
        assert_same(index.lookup(column), np.where(skipped, -1, ids))
        assert_same(index.add(column, null_id=-2), np.where(skipped, -2, ids))
        table.insert(whole, values)
        assert_same(table.lookup(column), np.where(skipped, -1, last_values[ids]))
        table.accumulate(whole, 1)
        assert_same(table.export()[1], last_values + np.bincount(ids))
        assert table.remove(column) == len(np.unique(ids[~skipped]))
        assert_same(table.contains(column), np.zeros(size, bool))


class TestIntegers:
    @pytest.mark.parametrize("given", INTEGERS)
    @pytest.mark.parametrize("stored", INTEGERS)
    def test_they_compare_by_value(self, stored, given):
        edges = [
            sign * 2**bits + step for sign in (1, -1) for bits in range(65) for step in (-1, 0)
        ]
        held, asked = (
            [edge for edge in edges if np.iinfo(dtype).min <= edge <= np.iinfo(dtype).max]
            for dtype in (stored, given)
        )
        index = nt.Index(stored)
        index.add(held)
        assert index.contains(np.array(asked, given)).tolist() == [key in held for key in asked]

    def test_nothing_passes_through_float(self):
        table = nt.HashTable.from_arrays(np.array([2**53 + 1, 2**64 - 1], np.uint64), [1, 2])
        assert table.contains(np.array([2**53, -1])).tolist() == [False, False]
        assert entries(nt.HashTable.from_arrays([1, 2**63 + 1], [1, 2])) == [(1, 1), (2**63 + 1, 2)]

    @pytest.mark.parametrize(
        "build",
        [list, np.array, pa.array, pd.Categorical, lambda keys: pa.array(keys).dictionary_encode()],
    )
    def test_a_key_out_of_range_misses_and_cannot_be_written(self, build):
        table, keys = nt.HashTable.from_arrays(np.int8([4]), [40]), build([5, 5, 260, 4])
        assert table[keys].tolist() == [0, 0, 0, 40]
        with refused(table, nt.InvalidArgumentError, "Key at position 2 does not fit int8"):
            table.insert(keys, [1, 2, 3, 4])
        assert table.remove(build([260])) == 0

    def test_one_element_out_of_range_makes_a_vector_miss(self):
        table = nt.HashTable.from_arrays(np.int8([[1, 4], [1, 0]]), [14, 10], key_ndim=1)
        assert table[np.array([[1, 260], [1, 4]])].tolist() == [0, 14]
        assert table[[[1, 260], [1, None], [1, 4]]].tolist() == [0, 0, 14]

    def test_a_mixed_list_is_as_single_calls(self):
        table, keys = nt.HashTable.from_arrays([2**64 - 2], [1]), [-3, 2**64 - 2, None, 2**70]
        assert table[keys].tolist() == [table[key] for key in keys] == [0, 1, 0, 0]


class TestLists:
    @pytest.mark.parametrize(
        ("dtype", "keys", "position"),
        [
            ("str", ["12", 12], 1),
            ("int64", ["12", 12], 0),
            ("int64", [7, True], 1),
            ("int64", [7, np.True_], 1),
            ("int64", [7, 7.0], 1),
            ("int64", [7, np.timedelta64(7, "ns")], 1),
            ("int64", [7, {7: 7}], 1),
        ],
    )
    def test_a_key_of_another_type(self, dtype, keys, position):
        index = nt.Index(dtype)
        for call in (index.add, index.lookup, index.remove):
            with refused(index, nt.DTypeError, f"Key must be type {dtype} .* position {position}"):
                call(keys)

    @pytest.mark.parametrize("keys", [{1: 2}, iter([1]), slice(2), ..., np.array([True])])
    def test_what_is_no_array_of_keys(self, keys):
        with pytest.raises(nt.DTypeError, match="Key must be type int64"):
            nt.Index("int64").lookup(keys)

    @pytest.mark.parametrize("keys", [[[1, 2], [3]], [[1], 2], [1, [2]], [np.ones(2, int), [1]]])
    def test_ragged_lists(self, keys):
        with pytest.raises(nt.InvalidArgumentError, match="ragged"):
            nt.Index("int64").add(keys)

    def test_a_list_that_holds_itself(self):
        keys = []
        keys.append(keys)
        with pytest.raises(nt.InvalidArgumentError, match="nested"):
            nt.Index("int64").add(keys)

    def test_other_sequences_and_subclasses(self):
        index, color = nt.Index("int64"), enum.IntEnum("Color", ["RED", "GREEN"])
        for keys in (range(1, 3), stdlib_array.array("h", [1, 2]), list(color)):
            assert index.add(keys).tolist() == [0, 1]
        values = [type("Real", (float,), {})(0.5), type("Wave", (complex,), {})(2j), color.RED]
        assert nt.HashTable.from_arrays([1, 2, 3], values).export()[1].tolist() == [0.5, 2j, 1]
        words = [enum.StrEnum("Word", ["a"]).a, np.str_("a"), np.bytes_("a"), bytearray(b"a")]
        assert nt.Index("str").add(words).tolist() == [0, 0, 0, 0]

    def test_none_stands_for_a_whole_key(self):
        index = nt.Index("int64", key_shape=(2,))
        assert index[None] == -1
        assert index[[None] * 3].tolist() == [-1] * 3


class TestStrings:
    @pytest.mark.parametrize("dtype", ["str", "bytes"])
    @pytest.mark.parametrize("build", [list, np.array, lambda keys: np.array(keys, object)])
    def test_a_lone_surrogate(self, build, dtype):
        index, keys = nt.Index(dtype), build(["", "\ud800"])
        with refused(index, nt.InvalidArgumentError, "position 1 .* surrogate"):
            index.add(keys)
        index.add("")
        assert index[keys].tolist() == [0, -1]

    def test_the_position_of_a_bad_category_is_its_own(self):
        keys = pd.Categorical.from_codes([-1, -1, 0], pd.Index(["\ud800"], object))
        with pytest.raises(nt.InvalidArgumentError, match=r"position 2 .* surrogate"):
            nt.Index("str").add(keys, null_id=-1)

    @pytest.mark.parametrize(
        "build", [list, np.array, pa.array, lambda keys: pa.array(keys).dictionary_encode()]
    )
    def test_invalid_utf8_is_not_text(self, build):
        table, keys = nt.HashTable.from_arrays(["ok"], [1]), build([b"ok", b"ok", b"caf\xc3"])
        with refused(table, nt.InvalidArgumentError, "position 1"):
            table.insert(build([b"ok", b"caf\xc3"]), [2, 3])
        with refused(table, nt.InvalidArgumentError, "position 2"):
            table.accumulate(keys, 1)
        assert table[keys].tolist() == [1, 1, 0]

    def test_a_character_split_between_two_strings_is_not_text(self):
        with pytest.raises(nt.InvalidArgumentError, match="position 0"):
            nt.Index("str").add(pa.array([b"\xc3", b"\xa9"]))

    def test_a_query_is_not_cut_to_the_width_of_the_keys(self):
        assert "abcd" not in nt.HashTable.from_arrays(np.array(["abc"], "U3"), [1])

    @pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
    def test_the_missing_value_of_a_string_dtype_is_null(self, missing):
        keys = np.array(["", missing], type(TEXT)(na_object=missing))
        assert nt.Index("str").add(keys, null_id=-1).tolist() == [0, -1]

    def test_unset_strings_are_empty(self):
        for dtype in (TEXT, "U1", "S1"):
            assert entries(nt.HashTable.from_arrays(np.zeros(2, dtype), [1, 2])) in (
                [("", 2)],
                [(b"", 2)],
            )


class TestNumPy:
    def test_strides_and_order(self):
        vectors = np.asfortranarray([[1, 2], [3, 4]])
        table = nt.HashTable.from_arrays(vectors, vectors, key_ndim=1)
        assert table[[[1, 2], [1, 3]]].tolist() == [[1, 2], [0, 0]]
        backwards = np.arange(6)[::-2]
        assert entries(nt.HashTable.from_arrays(backwards, backwards)) == [(5, 5), (3, 3), (1, 1)]
        assert nt.Index("int64").add(np.broadcast_to([7, 8], (2, 2))).tolist() == [[0, 1]] * 2

    def test_a_masked_key_misses(self):
        table, keys = nt.HashTable.from_arrays([8], [80]), np.ma.array([8, 8], mask=[1, 0])
        assert table[keys].tolist() == [table[key] for key in keys] == [0, 80]

    def test_what_lies_under_a_mask_need_not_fit(self):
        keys = np.ma.array([300, 1], mask=[1, 0])
        assert nt.Index("int8").add(keys, null_id=-1).tolist() == [-1, 0]

    def test_dates_are_not_integers(self):
        with raises(nt.DTypeError, "Key must be type int64 but got datetime64[s]"):
            nt.Index("int64").add(np.zeros(1, "M8[s]"))

    @pytest.mark.parametrize("build", [np.asarray, pd.Series, pa.array, pl.Series])
    def test_contiguous_numbers_are_read_in_place(self, build):
        keys, index = build(np.arange(1_000_000)), nt.Index("int64")
        tracemalloc.start()  # which sees NumPy's allocations
        try:
            index.remove(keys)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 500_000


class TestPandas:
    def test_kinds_of_index(self):
        assert nt.Index("int64").add(pd.RangeIndex(5, 8)).tolist() == [0, 1, 2]
        pairs = pd.MultiIndex.from_tuples([(1, 2), (1, 3), (1, 2)])
        assert nt.Index("int64", key_shape=2).add(pairs).tolist() == [0, 1, 0]

    @pytest.mark.parametrize("dtype", [object, "Int64", "category", "int64[pyarrow]"])
    @pytest.mark.parametrize("size", [0, 2])
    def test_a_column_with_nothing_present(self, size, dtype):
        keys = pd.Series([None] * size, dtype=dtype)
        assert_same(nt.Index("int64").add(keys, null_id=-1), np.full(size, -1))

    @pytest.mark.parametrize("name", [name for name in KEY_CASES if "null" in name])
    def test_nan_in_an_object_column_is_a_null_key(self, name):
        case = KEY_CASES[name]
        index = nt.Index(case.dtype, key_shape=case.shape)
        ids = index.add(pd.Series(objects(case, np.nan), dtype=object), null_id=-1)
        assert (ids < 0).tolist() == [row is None for row in case.rows]
        assert index.keys_at(ids[ids >= 0]).tolist() == case.present

    @pytest.mark.parametrize("dtype", ["string[python]", "string[pyarrow]"])
    def test_an_empty_string_column_is_text(self, dtype):
        assert nt.HashTable.from_arrays(pd.Series([], dtype=dtype), []).key_dtype == TEXT

    def test_out_must_not_overlap_a_column(self):
        memory = np.arange(4)
        with pytest.raises(nt.InvalidArgumentError, match="overlap"):
            nt.HashTable("int64", "int64").lookup(pd.Series(memory, copy=False)[::-1], out=memory)

    def test_nan_in_a_float_column_is_a_value(self):
        assert np.isnan(nt.HashTable.from_arrays([1], pd.Series([np.nan]))[1])

    @pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
    def test_a_frame_is_not_a_column(self, frame):
        with pytest.raises(nt.DTypeError):
            nt.Index("int64").add(frame({"a": [1]}))

    def test_without_pyarrow(self, run_python):
        code = """if True:
            import sys
            class NotInstalled:
                def find_spec(name, *_):
                    if name == "pyarrow":
                        raise ModuleNotFoundError(name)
            sys.meta_path.insert(0, NotInstalled)
            import ndtable as nt, pandas as pd
            for key, rows, dtypes in [
                ("str", ["", None, "k\\0x", ""], ["str", "string", "category", object]),
                ("int64", [2**53 + 1, None, 2**53, 2**53 + 1], ["Int64", "UInt64", object]),
            ]:
                for dtype in dtypes:
                    for column in (pd.Series, pd.Index):
                        print(nt.Index(key).add(column(rows, dtype=dtype), null_id=-1).tolist())
        """
        assert run_python(code).splitlines() == ["[0, -1, 1, 0]"] * 14


def test_ndtable_imports_no_other_library(run_python):
    code = """if True:
        import sys, ndtable as nt
        nt.HashTable.from_arrays(["a"], [[1.5]]).lookup(("a", None), 2)
        nt.Index("int8").add(nt.Index("int64").add(range(3)))
        print(*sys.modules)
    """
    libraries = {"pandas", "pyarrow", "polars", "torch", "jax", "tensorflow", "ml_dtypes", "ray"}
    assert libraries & set(run_python(code).split()) == set()
