"""What only polars gives: integers of 128 bits, times that Python cannot hold, and old releases."""

import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ndtable as nt
from support.table_checks import raises

LARGE = 10000169349117863715
EDGES = [0, 5, -1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64 - 1, 2**64, 2**64 + 5]
EDGES += [-(2**64), 2**127 - 1, -(2**127), None]


def test_ids_that_read_csv_makes_wide():
    ids = pl.read_csv(f"id\n{LARGE}\n5\n".encode())["id"]
    assert ids.dtype in (pl.Int128, pl.UInt128)
    index = nt.Index.from_keys(ids)
    assert index.key_dtype == np.uint64 and index.export()[0].tolist() == [LARGE, 5]
    assert index[ids].tolist() == [0, 1]
    assert nt.Index.from_keys(ids[1:]).key_dtype == np.int64


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int8", "uint32"])
@pytest.mark.parametrize("wide", [pl.Int128, pl.UInt128])
def test_a_wide_integer_is_its_value(wide, dtype):
    edges = EDGES if wide == pl.Int128 else [2**128 - 1, *(n for n in EDGES if not n or n > 0)]
    limits, column = np.iinfo(dtype), pl.Series(edges, dtype=wide)
    held = [n for n in EDGES if n is not None and limits.min <= n <= limits.max]
    index = nt.Index.from_keys(np.array(held, dtype))
    expected = [held.index(n) if n in held else -1 for n in edges]
    assert index[column].tolist() == expected
    assert index[pl.concat([column[3:], column[:3]], rechunk=False)].tolist() == [
        *expected[3:],
        *expected[:3],
    ]
    with raises(nt.InvalidArgumentError, f"Key at position 1 does not fit {dtype}"):
        index.add(pl.Series([5, 2**64 + 5], dtype=wide))


def test_wide_integers_in_records_lists_and_values():
    ids = pl.Series([LARGE, 5], dtype=pl.Int128)
    frame = pl.DataFrame({"id": ids, "shop": ["oak", "elm"]})
    table = nt.HashTable.from_arrays(frame, ids)
    assert table[frame.to_struct()].tolist() == [LARGE, 5]
    assert nt.Ragged(ids.implode()).tolist() == [[LARGE, 5]]

    floats = nt.HashTable("int8", "float64")
    floats.insert([1, 2, 3], pl.Series([-5, 2**100, -(2**100)], dtype=pl.Int128))
    assert floats[[1, 2, 3]].tolist() == [-5, 2.0**100, -(2.0**100)]
    with pytest.raises(nt.DTypeError):
        nt.Index("str").lookup(ids)
    with raises(nt.InvalidArgumentError, "Key at position 0 does not fit int64"):
        nt.Index.from_keys(pl.Series([LARGE, -1], dtype=pl.Int128))


FAR_DATES = pl.Series([2**31 - 1, 0], dtype=pl.Int32).cast(pl.Date)


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        (pl.Series([2**63 - 1, 0]).cast(pl.Datetime("us")), "M8[s]"),
        (pl.Series([2**63 - 1, 0]).cast(pl.Datetime("ms", "UTC")), "M8[ns]"),
        (pl.Series([2**63 - 1, 0]).cast(pl.Duration("ms")), "m8[s]"),
        (FAR_DATES, "M8[ns]"),
    ],
)
def test_a_time_that_python_cannot_hold_is_a_miss(column, dtype, capfd):
    index = nt.Index.from_keys(np.zeros(1, dtype))
    assert index[column].tolist() == [-1, 0]
    with pytest.raises(nt.InvalidArgumentError, match="position 0 does not fit"):
        index.add(column)
    assert nt.Index.from_keys(column)[column].tolist() == [0, 1]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "column", [FAR_DATES, FAR_DATES.reshape((2, 1)), FAR_DATES.to_frame().to_struct()]
)
def test_such_a_time_is_no_string(column, capfd):
    with pytest.raises(nt.DTypeError):
        nt.Index("str").lookup(column)
    assert capfd.readouterr().err == ""


def test_an_old_polars_is_refused_by_name(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    (oldest,) = (own[8:] for own in project["dependency-groups"]["test"] if own[:8] == "polars>=")
    ids, objects = pl.Series("id", [7]), pl.Series([7], dtype=pl.Object)
    index, records = nt.Index.from_keys([7]), nt.Index({"id": "int64"})
    calls = [
        lambda: index[ids],
        lambda: index[objects],
        lambda: index[[ids]],
        lambda: nt.Ragged(ids.implode()),
        lambda: records[ids.to_frame()],
        lambda: records[ids.to_frame().to_struct()],
    ]
    monkeypatch.setattr(pl, "__version__", "1.42.1")
    for call in calls:
        with pytest.raises(nt.DTypeError, match=f"needs polars {oldest} or later.* polars 1.42.1"):
            call()
    monkeypatch.setattr(pl, "__version__", oldest)
    assert index[ids] == 0


@pytest.mark.parametrize("wide", [pl.Int128, pl.UInt128])
def test_wide_integers_hash_as_a_list_of_them_does(wide):
    ids = pl.Series([LARGE, 5], dtype=wide)
    assert nt.hash_bucket(ids, 1000).tolist() == nt.hash_bucket([LARGE, 5], 1000).tolist()
    assert nt.hash_cross([ids], 1000).tolist() == nt.hash_cross([[LARGE, 5]], 1000).tolist()
