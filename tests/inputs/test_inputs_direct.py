"""Arguments that Rust reads itself, and what becomes of those that it declines."""

import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from ndtable import _core
from support.table_checks import TEXT, entries, refused

COLUMNS = [pa.array, lambda items: pa.chunked_array([items[:1], items[1:]]), pl.Series]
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
        *((build, [7, 9]) for build in [np.array, list, *COLUMNS]),
        *((build, ["oak", "elm"]) for build in [list, *COLUMNS, *STRING_ARRAYS]),
    ],
)
def test_a_flat_argument_is_not_converted_in_python(build, keys):
    table, column = nt.HashTable(type(keys[0]), "int64"), build(keys)
    assert package_calls(lambda: table.insert(column, pa.array([1, 2]))) == ["insert"]
    assert package_calls(lambda: table.lookup(column)) == ["lookup"]
    assert entries(table) == list(zip(keys, [1, 2], strict=True))


@pytest.mark.parametrize("build", COLUMNS)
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
    assert not _core.may_hold_codes(pl.Series(filter(None, words)))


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
