"""Arguments that Rust reads itself, and what becomes of those that it declines."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from ndtable import _core
from support.table_checks import TEXT, entries, refused

COLUMNS = [pa.array, lambda items: pa.chunked_array([items[:1], items[1:]]), pl.Series]
WRAPPERS = [pd.Series, pd.Index, lambda items: pa.array(items).dictionary_encode()]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
STRING_ARRAYS = [lambda items, dtype=dtype: np.array(items, dtype) for dtype in ("U", "S", TEXT)]


def package_calls(call):
    """The names of the package's Python functions that `call` runs."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("ndtable"):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize(
    ("build", "keys"),
    [
        *((build, [7, 9]) for build in [np.array, list, *COLUMNS, *WRAPPERS]),
        *((build, [7, 9]) for build in [np.int8, np.uint64, partial(pa.array, type=pa.int32())]),
        *((build, ["oak", "elm"]) for build in WRAPPERS),
        (partial(pl.Series, dtype=pl.Categorical), ["oak", "elm"]),
        *((build, ["oak", "elm"]) for build in [list, *COLUMNS, *STRING_ARRAYS]),
    ],
)
def test_a_flat_argument_is_not_converted_in_python(build, keys):
    table, column = nt.HashTable(type(keys[0]), "int64"), build(keys)
    assert package_calls(lambda: table.insert(column, pa.array([1, 2]))) == ["insert"]
    assert package_calls(lambda: table.lookup(column)) == ["lookup"]
    assert entries(table) == list(zip(keys, [1, 2], strict=True))


@pytest.mark.parametrize("build", [np.asarray, pa.array, pd.Series])
@pytest.mark.parametrize("given", INTEGERS)
@pytest.mark.parametrize("own", INTEGERS)
def test_an_integer_of_another_dtype_is_never_wrapped_around(own, given, build):
    edges = {edge for dtype in INTEGERS for edge in (np.iinfo(dtype).min, np.iinfo(dtype).max)}
    edges = sorted({edge + step for edge in edges for step in (-1, 0, 1)})

    def within(dtype):
        return [edge for edge in edges if np.iinfo(dtype).min <= edge <= np.iinfo(dtype).max]

    stored = np.array(within(own), own)
    table = nt.HashTable.from_arrays(stored, stored)
    assert table.contains(build(np.array([], given))).shape == (0,)
    for number in within(given):
        column, fits = build(np.array([0, number], given)), number in within(own)
        values, found = table.lookup(column, return_found=True)
        assert (values.tolist(), found.tolist()) == ([0, number if fits else 0], [True, fits])
        if not fits:
            with refused(table, nt.InvalidArgumentError, "position 1"):
                table.insert(stored[:2], column)


@pytest.mark.heavy
def test_torch_tensors_and_lists_of_rows_are_not_converted_in_python():
    import torch

    voxels, index = torch.tensor([[1, 2], [3, 4], [1, 2]]), nt.Index("int64", key_shape=2)
    for keys in (voxels, voxels.int(), list(voxels), list(voxels.short())):
        assert package_calls(partial(index.add, keys)) == ["add"]
        assert index[keys].tolist() == [0, 1, 0]
    assert index[voxels.T.contiguous().T].tolist() == [0, 1, 0]
    with pytest.raises(nt.DTypeError):  # stacking would have made integers of them
        index.add([voxels[0], voxels[0].bool()])


@pytest.mark.parametrize("build", [*COLUMNS, WRAPPERS[-1]])
def test_the_nulls_of_a_flat_column_miss_and_are_never_stored(build):
    table, column = nt.HashTable.from_arrays([0, 7], [10, 70], default=-1), build([7, None])
    assert table[column].tolist() == [70, -1]
    assert nt.Index("int64", key_shape=2).add(column, null_id=-5) == -5
    for call in (
        lambda: table.insert(column, [1, 2]),
        lambda: table.insert([1, 2], column),
        lambda: table.accumulate(column, 1),
        lambda: table.lookup([1, 2], column),
        lambda: nt.Index("int64").add(column),
    ):
        with refused(table, nt.InvalidArgumentError, "position 1 is null"):
            call()


@pytest.mark.parametrize("words", [["a", None, "b"], [None, "a"], ["sixteen bytes ok"]])
def test_polars_codes_are_told_from_text_without_their_dtype(words):
    categories = pl.Enum([*filter(None, words), *map(str, range(2**16))])
    assert _core.may_hold_codes(pl.Series(words, dtype=categories))
    assert _core.may_hold_codes(pl.Series(words, dtype=pl.Categorical))
    assert not _core.may_hold_codes(pl.Series(["sixteen bytes ok"]))
    assert not _core.may_hold_codes(pl.Series([None, 7], dtype=pl.Int8))


@pytest.mark.parametrize("rows", [1, 300, 1024, 5000])
def test_few_rows_of_a_dictionary_are_not_converted_in_python(rows):
    words = [f"w{number}" for number in range(3000)]
    codes, index = np.arange(rows) % len(words), nt.Index.from_keys(words)
    enum = pl.Series(words, dtype=pl.Enum(words))
    for column in (pa.DictionaryArray.from_arrays(codes, words), enum[codes]):
        assert package_calls(partial(index.lookup, column)) == ["lookup"]
        assert index[column].tolist() == codes.tolist()


def test_no_private_attribute_of_polars_is_read():
    class Watched(pl.Series):
        def __getattribute__(self, name):
            is_ours = not sys._getframe(1).f_globals["__name__"].startswith("polars")
            if is_ours and name.startswith("_") and not name.startswith("__"):
                private.append(name)
            return super().__getattribute__(name)

    private, index = [], nt.Index.from_keys(["a", "b"])
    for dtype in (pl.String, pl.Categorical):
        assert index[Watched(["b", "a"], dtype=dtype)].tolist() == [1, 0]
    assert not private


def test_a_stream_is_not_used_up_when_another_argument_is_declined():
    class Once:
        def __init__(self):
            self.columns = [pa.chunked_array([[7, 9]])]

        def __arrow_c_stream__(self, requested_schema=None):
            return self.columns.pop().__arrow_c_stream__()

    table = nt.HashTable("int64", "float32")
    table.insert(Once(), [1, 2])
    assert entries(table) == [(7, 1), (9, 2)]


def test_a_converted_argument_that_is_declined_does_not_vanish():
    table = nt.HashTable("int64", "int64")
    keys, values = (_core.Argument(np.arange(size), [size], None, None) for size in (2, 3))
    with pytest.raises(SystemError, match="declined"):
        table._core.insert(keys, values)
