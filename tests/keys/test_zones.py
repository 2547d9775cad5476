"""Times with a zone never meet times with none."""

import copy
import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt

NEW_YORK = dt.timezone(dt.timedelta(hours=-5))
# 09:00 in New York is 14:00 in UTC, so the second naive time has the count of the first zoned one.
NAIVE = pd.Series(pd.to_datetime(["2026-01-05 09:00", "2026-01-05 14:00"]).as_unit("us"))
ZONED = NAIVE.dt.tz_localize(NEW_YORK)
DTYPE = "datetime64[us]"
SGD = nt.optim.SGD(1)


def in_polars(times):
    return pl.Series(pa.array(times.dt.tz_convert("UTC") if times.dt.tz else times))


FORMS = {
    "pandas": lambda times: times,
    "pandas index": pd.Index,
    "pandas array": lambda times: times.array,
    "pandas in another unit": lambda times: times.dt.as_unit("ns"),
    "pandas objects": lambda times: times.astype(object),
    "pandas scalars": list,
    "pandas categorical": lambda times: times.astype("category"),
    "pandas over Arrow": lambda times: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(times))),
    "pandas columns in a list": lambda times: [times],
    "pandas levels": lambda times: pd.MultiIndex.from_arrays([times]),
    "datetime": lambda times: [time.to_pydatetime() for time in times],
    "pyarrow": pa.array,
    "pyarrow chunks": lambda times: pa.chunked_array([pa.array(times[:1]), pa.array(times[1:])]),
    "pyarrow dictionary": lambda times: pa.array(times).dictionary_encode(),
    "pyarrow scalars": lambda times: list(pa.array(times)),
    "pyarrow lists": lambda times: pa.ListArray.from_arrays([0, 1, 2], pa.array(times)),
    "pyarrow columns in a list": lambda times: [pa.array(times)],
    "polars": in_polars,
    "ragged values": lambda times: nt.Ragged(times, [0, 2]).values,
    "ragged export": lambda times: pa.array(nt.Ragged(times, [0, 2])),
}
BOTH_WAYS = pytest.mark.parametrize(
    ("own", "other"), [(ZONED, NAIVE), (NAIVE, ZONED)], ids=["zoned", "naive"]
)


def mixing(match="zone"):
    return pytest.raises(nt.DTypeError, match=match)


@BOTH_WAYS
@pytest.mark.parametrize("form", FORMS)
def test_an_index_refuses_the_other_kind(form, own, other):
    build, asked, filled = FORMS[form], nt.Index.from_keys(own), nt.Index(DTYPE)
    assert asked[build(own)].ravel().tolist() == [0, 1]
    for call in (asked.lookup, asked.contains, asked.add, asked.remove):
        with mixing():
            call(build(other))
    assert len(asked) == 2

    filled.add(build(own))
    with mixing():
        filled.lookup(other)
    assert filled[filled.export()[0]].tolist() == [0, 1]


def test_the_error_says_which_side_has_the_zone():
    with mixing("Key is a naive time, with no zone, but the table's times have one"):
        nt.Index.from_keys(ZONED).lookup(NAIVE[1])
    with mixing("Key is a time with a zone, but the table's times are naive"):
        nt.Index.from_keys(NAIVE).lookup(ZONED[0])


def test_any_zone_finds_the_same_instant():
    assert nt.Index.from_keys(ZONED)[ZONED.dt.tz_convert("UTC")].tolist() == [0, 1]


@pytest.mark.parametrize("build", [list, pa.array, pl.Series])
def test_a_date_is_naive(build):
    days = build([dt.date(2026, 1, 5)])
    with mixing():
        nt.Index.from_keys(ZONED).lookup(days)
    with mixing():
        nt.Index.from_keys(days).lookup(ZONED)


@BOTH_WAYS
def test_numpy_s_times_suit_both_kinds(own, other):
    index = nt.Index.from_keys(nt.Index.from_keys(own).export()[0])
    assert index[own].tolist() == [0, 1]
    assert index.add(own).tolist() == [0, 1]
    assert index.add(np.datetime64(0, "s")) == 2
    with mixing():
        index.lookup(other)


@pytest.mark.parametrize("build", [pd.Series, pa.array, in_polars, list])
@pytest.mark.parametrize("rows", [0, 2])
def test_a_column_with_no_time_in_it_tells_nothing(build, rows):
    blank, index = build(pd.Series([pd.NaT] * rows, dtype=DTYPE)), nt.Index(DTYPE)
    index.add(blank, null_id=-1)
    index.add(ZONED)
    assert index[blank].tolist() == [-1] * rows


@pytest.mark.parametrize("build", [pd.Series, pa.array, in_polars, list])
def test_a_column_that_begins_with_a_null_still_tells(build):
    with mixing():
        nt.Index.from_keys(ZONED).lookup(build(NAIVE.shift(1)))


def test_one_input_cannot_hold_both():
    index = nt.Index(DTYPE)
    for keys in ([ZONED[0], NAIVE[1]], [ZONED, NAIVE], pd.MultiIndex.from_arrays([ZONED, NAIVE])):
        with mixing("zoned and naive"):
            index.add(keys)
    with mixing("zoned and naive"):
        nt.list_diff(ZONED, NAIVE)
    assert len(index) == 0 and nt.list_diff(ZONED, ZONED[:1])[1].tolist() == [1]


def test_a_write_that_fails_decides_nothing():
    table = nt.EmbeddingTable(DTYPE, 1, max_rows=1)
    with pytest.raises(nt.ResourceExhaustedError):
        table.insert(NAIVE, [[1], [2]])
    table.insert(ZONED[:1], [[1]])
    assert table.contains(ZONED).tolist() == [True, False]


def test_replacing_the_contents_decides_anew():
    table = nt.HashTable.from_arrays(ZONED, [1, 2])
    table.import_values(NAIVE, [3, 4])
    with mixing():
        table.lookup(ZONED)
    table.clear()
    table.insert(ZONED, [5, 6])
    assert table[ZONED].tolist() == [5, 6]


@BOTH_WAYS
@pytest.mark.parametrize("cls", [nt.HashTable, nt.lookup.MutableHashTable])
def test_importing_an_export_keeps_the_kind(cls, own, other):
    table = cls(DTYPE, "int64", 0) if cls is not nt.HashTable else cls(DTYPE, "int64")
    table.insert(own, [1, 2])
    table.import_values(*table.export())
    assert table[own].tolist() == [1, 2]
    with mixing():
        table.lookup(other)


@BOTH_WAYS
@pytest.mark.parametrize("write", ["insert", "accumulate", "import_values"])
def test_a_hash_table(write, own, other):
    table = nt.HashTable(DTYPE, "int64")
    getattr(table, write)(own, np.array([1, 2]))
    for call in (table.lookup, lambda keys: table.insert(keys, 7)):
        with mixing():
            call(other)
    assert table.export()[1].tolist() == [1, 2]


@BOTH_WAYS
def test_an_embedding_table_and_its_replica(own, other, tmp_path):
    table, ones = nt.EmbeddingTable(DTYPE, 1), np.ones((2, 1), "float32")
    table.publish(tmp_path / "empty")
    table.update(own, ones, SGD)
    table.publish(tmp_path / "delta")
    table.publish(tmp_path / "full", full=True)
    follower = nt.Replica(tmp_path / "empty")
    follower.apply(tmp_path / "delta")
    for reader in (table, follower, nt.Replica(tmp_path / "full")):
        assert reader.contains(own).all()
        with mixing():
            reader.contains(other)
        for bags in ([other, other[:1]], nt.Ragged(other, [0, 2]), [list(other), []]):
            with mixing():
                reader.lookup(bags, pool="sum")
        assert reader.lookup([own, own[:1]], pool="sum")[1] == table[own[0]]
    for call in (table.insert, lambda keys, grads: table.update(keys, grads, SGD)):
        with mixing():
            call(other, ones)
    assert table.step == 1


@pytest.mark.heavy
@BOTH_WAYS
def test_a_table_that_torch_trains(own, other):
    import ndtable.torch

    module = ndtable.torch.Embedding(DTYPE, 1)
    optimizer = ndtable.torch.SGD(module, lr=1)
    module(own).sum().backward()
    optimizer.step()
    assert module.table.contains(own).all()
    for call in (module, module.table.lookup):
        with mixing():
            call(other)


@BOTH_WAYS
def test_a_ragged_keeps_its_kind(own, other):
    index = nt.Index.from_keys(own)
    for times in (other, pa.array(other.shift(1))):
        with mixing():
            pickle.loads(pickle.dumps(nt.Ragged(times, [0, 2]))).map(index.lookup)
    assert nt.Ragged(own, [0, 2]).map(index.lookup).tolist() == [[0, 1]]


@BOTH_WAYS
def test_the_lookup_classes(own, other):
    initializer = pickle.loads(pickle.dumps(nt.lookup.KeyValueTensorInitializer(own, [1, 2])))
    mutable = nt.lookup.MutableHashTable(DTYPE, "int64", -1)
    dense = nt.lookup.DenseHashTable(DTYPE, "int64", -1, dt.datetime.min, dt.datetime.max)
    for table in (mutable, dense):
        table.insert(own, [1, 2])
    for table in (nt.lookup.StaticHashTable(initializer, -1), mutable, dense):
        assert table[own].tolist() == [1, 2]
        with mixing():
            table.lookup(other)


@pytest.mark.parametrize(
    "build",
    [
        lambda frame: frame,
        pa.Table.from_pandas,
        lambda frame: pl.DataFrame({name: in_polars(frame[name]) for name in frame}),
        pd.MultiIndex.from_frame,
        lambda frame: frame.to_dict("records"),
    ],
)
def test_each_field_of_a_record_has_its_own_kind(build):
    frame = pd.DataFrame({"sent": ZONED, "due": NAIVE})
    index = pickle.loads(pickle.dumps(nt.Index.from_keys(build(frame))))
    assert index[build(frame)].tolist() == index[index.export()[0]].tolist() == [0, 1]
    with mixing("Key field 'sent' is a naive time"):
        index.lookup(build(frame.assign(sent=NAIVE)))
    with mixing("Key field 'due' is a time with a zone"):
        index.add(build(frame.assign(due=ZONED)))


def saved(table, path):
    table.save(path)
    return path


@BOTH_WAYS
@pytest.mark.parametrize(
    "restore",
    [
        lambda table, _: table.copy(),
        lambda table, _: copy.deepcopy(table),
        lambda table, _: pickle.loads(pickle.dumps(table)),
        lambda table, path: nt.load(saved(table, path)),
        lambda table, path: nt.load(saved(table, path), mmap=True),
        lambda table, path: nt.load(saved(table, path), mmap=True).copy(),
        lambda table, path: nt.from_bytes(nt.load(saved(table, path), mmap=True).to_bytes()),
    ],
)
def test_a_table_keeps_its_kind(restore, own, other, tmp_path):
    table = restore(nt.HashTable.from_arrays(own, [1, 2]), tmp_path / "table")
    assert table[own].tolist() == [1, 2]
    with mixing():
        table.lookup(other)


def test_a_file_that_does_not_tell_suits_both_kinds():
    file = nt.Index.from_keys(ZONED).to_bytes()
    assert b'"version":"2"' in file and b"key_zoned" in file
    index = nt.from_bytes(file.replace(b"key_zoned", b"unrelated"))
    assert (index[ZONED].tolist(), index[NAIVE].tolist()) == ([0, 1], [-1, 0])


@pytest.mark.parametrize("damage", [b"[trux]", b"[]    ", b"[1,2] "])
def test_a_file_that_tells_nonsense_is_damaged(damage):
    with pytest.raises(nt.DataLossError, match="key_zoned"):
        nt.from_bytes(nt.Index.from_keys(ZONED).to_bytes().replace(b"[true]", damage))
