"""pyarrow, polars and DuckDB read a table through `__arrow_c_stream__`."""

import datetime
import gc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from support.table_checks import NUMBERS, numbered

TIMES = [f"{kind}8[{unit}]" for kind in "Mm" for unit in ("D", "h", "m", "s", "ms", "us")]
DTYPES = [*NUMBERS, "str", "bytes", *TIMES]


def by_duckdb(table):
    with duckdb.connect() as connection:
        relation = connection.from_arrow(table)
        return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


READERS = {
    "pyarrow": lambda table: checked(pa.table(table)).to_pylist(),
    "polars": lambda table: pl.DataFrame(table).to_dicts(),
    "duckdb": by_duckdb,
}


@pytest.fixture(params=READERS)
def rows_of(request):
    return lambda table: plain(READERS[request.param](table))


def checked(frame):
    frame.validate(full=True)
    return frame


def plain(item):
    if isinstance(item, complex):
        return {"real": item.real, "imag": item.imag}
    if isinstance(item, dict):
        return {name: plain(one) for name, one in item.items()}
    return list(map(plain, item)) if isinstance(item, list | tuple) else item


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (2, 1)])
def test_every_dtype(rows_of, dtype, shape):
    values = numbered(np.arange(2 * np.prod(shape, dtype=int)).reshape(2, *shape) * 3 // 2, dtype)
    is_key = "complex" not in dtype
    keys = values if is_key else np.arange(2)
    table = nt.HashTable.from_arrays(keys, values, key_ndim=keys.ndim - 1)
    expected = zip(keys.tolist(), plain(values.tolist()), strict=True)
    assert rows_of(table) == [{"key": key, "value": value} for key, value in expected]
    if is_key and not shape:
        index = nt.Index.from_keys({"a": keys, "b": keys})
        expected = [{"a": key, "b": key, "id": id} for id, key in enumerate(keys.tolist())]
        assert rows_of(index) == expected
    table.clear()
    assert rows_of(table) == []


def test_types():
    keys = {"half": np.float16([1]), "hour": np.array([1], "M8[h]"), "ns": np.array([1], "m8[ns]")}
    table = nt.EmbeddingTable({name: column.dtype for name, column in keys.items()}, 3)
    assert pa.table(table).schema == pa.schema(
        {
            "half": pa.float32(),
            "hour": pa.timestamp("s"),
            "ns": pa.duration("ns"),
            "vector": pa.list_(pa.float32(), 3),
        }
    )


@pytest.mark.parametrize("size", [0, 100_001])
def test_vectors_of_awkward_sizes(rows_of, size):
    table = nt.HashTable.from_arrays([7], np.ones((1, size), "int8"))
    assert rows_of(table) == [{"key": 7, "value": [1] * size}]


def test_holes_and_mapped_files(rows_of, tmp_path):
    index = nt.Index.from_keys(["a", "b" * 30], ids=[900, 4])
    index.save(tmp_path / "index")
    for one in (index, nt.load(tmp_path / "index", mmap=True)):
        assert rows_of(one) == [{"key": "b" * 30, "id": 4}, {"key": "a", "id": 900}]


def test_fields_keep_their_names(rows_of):
    table = nt.HashTable.from_arrays({"value": [1], "value_": [2], "key": [3], "é \n": [4]}, [5])
    assert rows_of(table) == [{"value": 1, "value_": 2, "key": 3, "é \n": 4, "value__": 5}]
    with pytest.raises(nt.InvalidArgumentError, match="NUL"):
        nt.Index({"a\0": "int8"}).__arrow_c_stream__()


@pytest.mark.parametrize("unit", ["D", "h", "us"])
def test_zones(unit):
    naive = pd.to_datetime(["2026-03-01"])
    zoned = naive.tz_localize("UTC").tz_convert("-05:00")
    index = nt.Index({"naive": f"M8[{unit}]", "zoned": f"M8[{unit}]"})
    index.add((naive, zoned))
    scalars = nt.Index(f"M8[{unit}]")
    scalars.add(zoned)
    for frame in (pa.table(index), pl.DataFrame(index).to_arrow()):
        assert frame["zoned"].type.tz == "UTC" and getattr(frame["naive"].type, "tz", None) is None
        assert frame["zoned"].to_pylist() == [datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)]
    assert pa.table(scalars)["key"].type.tz == "UTC"
    assert index[pa.table(index)].tolist() == [0]


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[h]", "m8[D]", "m8[ns]"])
def test_nat_is_null(rows_of, dtype):
    table = nt.HashTable.from_arrays([1], np.array(["NaT"], dtype))
    assert rows_of(table) == [{"key": 1, "value": None}]


@pytest.mark.parametrize("dtype", ["M8[D]", "m8[h]"])
def test_times_that_arrow_cannot_hold(dtype):
    with pytest.raises(nt.InvalidArgumentError, match="position 1 is too far"):
        nt.Index.from_keys(np.array([0, 2**62], dtype)).__arrow_c_stream__()


def test_a_stream_is_a_copy_that_outlives_its_table():
    counts = nt.HashTable.from_arrays(["a"], [1])
    counts.__arrow_c_stream__()  # never read
    reader = pa.RecordBatchReader.from_stream(counts)
    counts.insert(["a", "b"], [2, 3])
    assert duckdb.sql("select sum(value) from counts").fetchall() == [(5,)]
    del counts
    gc.collect()
    assert reader.read_all().to_pydict() == {"key": ["a"], "value": [1]}


def test_a_table_is_still_no_batch_of_keys():
    table = nt.Index.from_keys({"a": [1]})
    for call in (table.lookup, nt.Index("int64").lookup, nt.Index.from_keys):
        with pytest.raises(nt.DTypeError, match="Index"):
            call(table)


def test_polars_reads_a_table_without_pyarrow(run_python):
    code = (
        "import sys; sys.modules['pyarrow'] = None; import ndtable as nt, polars as pl;"
        "print(pl.DataFrame(nt.Index.from_keys(['a'])).rows())"
    )
    assert run_python(code) == "[('a', 0)]"
