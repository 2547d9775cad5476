"""Keys of several fields."""

import copy
import datetime as dt
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtable as nt
from support import records
from support.records import FORMS, as_tuples
from support.table_checks import TEXT, raises

SALE = {"store": "str", "sku": "int64", "day": "datetime64[D]"}
DAY = dt.date(2024, 2, 29)
ROWS = [("oak", 1, DAY), ("a store with a very long name", -(2**40), DAY), ("", 0, dt.date.min)]
CELL = {"x": "int8", "when": "timedelta64[s]"}
CELLS = [(1, dt.timedelta(0)), (-1, dt.timedelta(0)), (1, dt.timedelta(days=-1))]
BOTH = pytest.mark.parametrize(("fields", "rows"), [(SALE, ROWS), (CELL, CELLS)])
SGD = nt.optim.SGD(1)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=25)
@given(fields=records.key_dtypes, data=st.data())
def test_a_table_is_a_dict_of_tuples(form, fields, data):
    table, index, model, ids = nt.HashTable(fields, "int64", default=-1), nt.Index(fields), {}, {}
    for step in range(2):
        rows = data.draw(records.batches(fields, nulls=False))
        table.insert(FORMS[form](fields, rows), np.arange(len(rows)) + 100 * step)
        model |= {row: position + 100 * step for position, row in enumerate(rows)}

        rows += data.draw(records.batches(fields, nulls=True))
        assert table[FORMS[form](fields, rows)].tolist() == [model.get(row, -1) for row in rows]
        wanted = [-1 if None in row else ids.setdefault(row, len(ids)) for row in rows]
        assert index.add(FORMS[form](fields, rows), null_id=-1).tolist() == wanted

        gone = set(rows[::3]) & model.keys()
        assert table.remove(FORMS[form](fields, rows[::3])) == len(gone)
        model = {row: value for row, value in model.items() if row not in gone}
    for stored in (table, nt.from_bytes(table.to_bytes())):
        keys, values = stored.export()
        assert dict(zip(as_tuples(keys), values.tolist(), strict=True)) == model
    assert as_tuples(index.export()[0]) == list(ids)


def test_large_batches_on_several_threads(set_threads):
    set_threads(3)
    numbers = np.random.default_rng(0).integers(0, 70_000, 100_000)
    frame = pl.DataFrame({"a": numbers % 300, "b": numbers // 300, "c": numbers // 300})
    frame = frame.with_columns(pl.col("c").cast(pl.String) + "x" * 18)
    for fields in ({"a": "int16", "b": "int32"}, {"a": "int16", "c": "str"}):
        index = nt.Index(fields)
        ids = index.add(frame)
        assert ids.tolist() == pd.factorize(numbers)[0].tolist()
        assert as_tuples(index.keys_at(ids)) == frame.select(*fields).rows()


class TestShapes:
    def test_one_key(self):
        index = nt.Index(SALE)
        assert index.add(ROWS[0]) == index[dict(zip(SALE, ROWS[0], strict=True))] == 0
        assert ROWS[0] in index and ROWS[1] not in index and None not in index
        assert index.keys_at(0) == {"store": "oak", "sku": 1, "day": np.datetime64(DAY)}

    def test_a_batch_of_two_axes(self):
        index, nested = nt.Index(SALE), [ROWS[:2], ROWS[1:]]
        assert index.add(nested).tolist() == [[0, 1], [1, 2]]
        keys = index.keys_at([[0, 1], [1, 2]])
        assert {column.shape for column in keys.values()} == {(2, 2)}
        lists = pa.array([[dict(zip(SALE, row, strict=True)) for row in rows] for rows in nested])
        assert index[keys].tolist() == index[lists].tolist() == [[0, 1], [1, 2]]

    def test_attributes(self):
        table = nt.HashTable(SALE, "int8")
        assert table.key_dtype == {"store": TEXT, "sku": np.int64, "day": np.dtype("M8[D]")}
        assert table.key_shape == () and nt.Index(table.key_dtype).key_dtype == table.key_dtype
        assert repr(table).startswith("<HashTable {store: str, sku: int64, day: datetime64[D]} ->")

    @BOTH
    def test_defaults_and_out(self, fields, rows):
        table, frame = nt.HashTable(fields, "int64"), pd.DataFrame(rows, columns=list(fields))
        table[rows[:1]] = 7
        out = np.zeros(3, np.int64)
        assert table.lookup(frame, [1, 2, 3], out=out).tolist() == out.tolist() == [7, 2, 3]
        index = nt.Index(fields)
        index.add(rows[:1])
        assert as_tuples(index.keys_at([5, 0], rows[1])) == [rows[1], rows[0]]
        assert as_tuples(index.keys_at([5, 0, -1], frame[::-1])) == [rows[2], rows[0], rows[0]]

    def test_packed_fields(self):
        keys = nt.Index.from_keys(records.arrow(SALE, ROWS).select(SALE)).export(packed=True)[0]
        assert isinstance(keys["store"], nt.PackedStrings) and as_tuples(keys) == ROWS

    def test_a_field_that_does_not_fit_is_a_miss(self):
        index = nt.Index(CELL)
        index.add(CELLS)
        queries = {"x": [257, 1, 1], "when": np.array([0, 1, 0], "m8[ms]")}
        assert index[queries].tolist() == [-1, -1, 0]


class TestInference:
    @pytest.mark.parametrize(
        "build",
        [
            dict,
            pd.DataFrame,
            pl.DataFrame,
            pa.table,
            lambda columns: pa.table(columns).to_struct_array(),
            lambda columns: pa.table(columns).to_pylist(),
            lambda columns: records.Stream(pa.table(columns)),
            lambda columns: pd.MultiIndex.from_frame(pd.DataFrame(columns)),
        ],
    )
    def test_named_fields_are_records(self, build):
        columns = dict(zip(SALE, map(list, zip(*ROWS, strict=True)), strict=True))
        for table in (
            nt.Index.from_keys(build(columns)),
            nt.HashTable.from_arrays(build(columns), [0, 1, 2]),
        ):
            assert table.key_dtype == nt.Index(SALE).key_dtype
            assert table[ROWS].tolist() == [0, 1, 2]

    def test_a_named_multi_index_is_a_matrix_with_key_ndim(self):
        pairs = pd.MultiIndex.from_arrays([[1, 2], [3, 4]], names=["a", "b"])
        assert nt.HashTable.from_arrays(pairs, [5, 6], key_ndim=1).key_shape == (2,)
        assert nt.Index.from_keys(pairs, key_ndim=1).key_shape == (2,)

    def test_an_unnamed_multi_index_is_a_matrix(self):
        pairs = pd.MultiIndex.from_arrays([[1, 2], [3, 4]])
        assert nt.HashTable.from_arrays(pairs, [[5, 6], [7, 8]])[3] == 6

    @pytest.mark.parametrize("names", [["a", None], ["a", "a"], [0, 1]])
    def test_names_that_make_no_record_are_refused_whatever_the_values(self, names):
        pairs = pd.MultiIndex.from_arrays([[1, 2], [3, 4]], names=names)
        for values in ([5, 6], [[5, 6], [7, 8]]):
            with pytest.raises(nt.InvalidArgumentError, match="field"):
                nt.HashTable.from_arrays(pairs, values)

    def test_named_tuples_are_records_whatever_the_values(self):
        rows = list(pd.DataFrame({"a": [1, 2], "b": [3, 4]}).itertuples(index=False))
        table = nt.HashTable.from_arrays(rows, [[5, 6], [7, 8]])
        assert (len(table), table[{"b": 4, "a": 2}].tolist()) == (2, [7, 8])
        assert nt.Index.from_keys(rows).key_dtype == {"a": np.int64, "b": np.int64}
        assert nt.Index.from_keys(rows, key_ndim=1).key_shape == (2,)

    @pytest.mark.parametrize(
        "levels",
        [
            [[1, 2], [3, 4]],
            [["x", "y"], ["v", "w"]],
            [[1, 2], [3, 4], [5, 6]],
            [["x", "y"], [3, 4]],
            [[-1, 2], np.uint64([2**63, 4])],
            [pd.to_datetime(["2020", "2021"])] * 2,
        ],
    )
    def test_a_named_multi_index_is_records_whatever_the_values(self, levels):
        keys = pd.MultiIndex.from_arrays(levels, names=list("abc"[: len(levels)]))
        values = np.arange(2 * len(levels)).reshape(2, -1)
        table = nt.HashTable.from_arrays(keys, values)
        assert (len(table), list(table.key_dtype)) == (2, keys.names)
        assert table[keys[1]].tolist() == values[1].tolist()

    def test_a_later_dict_may_not_have_more_fields(self):
        with pytest.raises(nt.InvalidArgumentError, match=r"position 1 has the fields.*'b'"):
            nt.Index.from_keys([{"a": 1}, {"a": 1, "b": 3}])

    def test_tuples_of_mixed_types_need_names(self):
        with pytest.raises(nt.DTypeError, match="name the fields"):
            nt.Index.from_keys([("a", 1), ("b", 2)])


class TestPairs:
    @pytest.fixture
    def pairs(self):
        return nt.Index.from_keys({"a": [1, 3, 2], "b": [2, 4, 1]})

    @pytest.mark.parametrize("index", [False, True])
    def test_named_tuples_are_matched_by_name(self, pairs, index):
        rows = list(pd.DataFrame({"b": [2, 4], "a": [1, 3]}).itertuples(index=index))
        assert pairs[rows].tolist() == [0, 1]
        assert pairs[[None, *rows]].tolist() == [-1, 0, 1]
        assert pairs[rows[1]] == 1

    def test_a_named_tuple_with_only_some_of_the_names_is_refused(self, pairs):
        with pytest.raises(nt.InvalidArgumentError, match="field 'a' is missing"):
            pairs[list(pd.DataFrame({"b": [2], "x": [1]}).itertuples(index=False))]

    def test_a_first_row_of_nulls_does_not_turn_the_others(self, pairs):
        assert pairs[[(None, None), ((1, 2), (3, 4))]].tolist() == [[-1, -1], [0, 1]]

    def test_other_columns_may_have_any_label(self, pairs):
        frame = pd.DataFrame([[0, 3, 4]], columns=pd.Index([pd.NA, "a", "b"], dtype=object))
        assert pairs[frame].tolist() == [1]

    def test_a_row_that_stands_twice_counts_twice_in_a_position(self, pairs):
        row = [(1, 2), (1, 2)]
        with pytest.raises(nt.InvalidArgumentError, match="position 5"):
            pairs[[row, row, [(1, 2), (1,)]]]

    def test_a_scalar_default_fills_every_field(self, pairs):
        assert pairs.keys_at([1, 9], default=-1)["b"].tolist() == [4, -1]

    @pytest.mark.parametrize(
        "dtype",
        [np.dtype([("a", "i8")]), pa.schema({"a": pa.int8()}), pd.DataFrame({"a": [1]}).dtypes],
    )
    def test_other_lists_of_fields_point_to_a_dict(self, dtype):
        with pytest.raises(nt.DTypeError, match="dict of names to dtypes"):
            nt.Index(dtype)

    def test_a_series_is_no_dtype(self):
        with pytest.raises(nt.DTypeError):
            nt.Index(pd.Series([1], dtype="int16"))


class TestBadInput:
    GOOD = {"store": ["a", "b"], "sku": [1, 2], "day": [DAY, DAY]}  # noqa: RUF012

    @pytest.mark.parametrize(
        ("change", "error", "message"),
        [
            ({"sku": [1]}, nt.InvalidArgumentError, r"'sku' has \[1\] and .*'store' has \[2\]"),
            ({"sku": 1}, nt.InvalidArgumentError, r"'sku' has \[\]"),
            (
                {"sku": [1, "2"]},
                nt.DTypeError,
                "'sku' must be type int64 but got str at position 1",
            ),
            ({"sku": np.ones(2)}, nt.DTypeError, "'sku' must be type int64 but got float64"),
            ({"day": [DAY, 5]}, nt.DTypeError, r"'day' must be type datetime64\[D\] .* position 1"),
            ({"sku": [1, 2**63]}, nt.InvalidArgumentError, "'sku' at position 1 does not fit"),
            (
                {"day": np.array([0, 1], "M8[h]")},
                nt.InvalidArgumentError,
                "'day' at position 1 does",
            ),
            (
                {"day": np.array([0, "NaT"], "M8[D]")},
                nt.InvalidArgumentError,
                "'day' at .* 1 is null",
            ),
            ({"store": ["a", None]}, nt.InvalidArgumentError, "'store' at position 1 is null"),
            (
                {"store": [b"a", b"\xff"]},
                nt.InvalidArgumentError,
                "'store' at position 1 is not valid",
            ),
            (
                {"sku": [decimal.Decimal(1)] * 2},
                nt.DTypeError,
                "'sku' .* Decimal .*; give its text",
            ),
            ({"sku": pa.nulls(2, pa.decimal128(5))}, nt.DTypeError, "'sku'.* decimal .*; cast it"),
        ],
    )
    def test_a_bad_column_is_named(self, change, error, message):
        table = nt.HashTable(SALE, "int64")
        with pytest.raises(error, match=message):
            table.insert(self.GOOD | change, [1, 2])
        assert len(table) == 0

    @pytest.mark.parametrize("form", [form for form in FORMS if "tuple" not in form])
    def test_a_missing_field_is_named(self, form):
        if form not in ("list with None", "unnamed MultiIndex"):
            with pytest.raises(nt.InvalidArgumentError, match="Key field 'absent' is missing"):
                nt.Index({"store": "int8", "absent": "int8"}).lookup(
                    FORMS[form]({"store": "int8"}, [(0,)])
                )

    @pytest.mark.parametrize(
        ("keys", "message"),
        [
            ([ROWS[0], ("a", 1)], "position 1 must have the 3 fields"),
            (
                [ROWS[0], {"store": "a", "day": DAY}],
                "'sku' is missing from the input at position 1",
            ),
            ([ROWS[0], "oak"], "position 1 must be a record"),
            ([list(ROWS[0])], "must be a record"),
            (b"\x03oak", "must be a record"),
            (np.zeros((1, 3), int), "must be a record"),
            (pa.array([b"\x03oak"]), "must be a record"),
            (pd.MultiIndex.from_tuples([(1, 2)]), "its MultiIndex has 2"),
            (pd.DataFrame([[1, 2]], columns=["store", "store"]), "'store' stands twice"),
        ],
    )
    def test_what_is_no_record(self, keys, message):
        with pytest.raises(nt.InvalidArgumentError, match=message):
            nt.Index(SALE).lookup(keys)

    def test_an_encoding_cannot_be_given(self):
        with pytest.raises(nt.DTypeError):
            nt.Index({"x": "int32"}).add(np.zeros((1, 4), np.uint8))

    def test_lists_that_share_rows_or_hold_themselves(self):
        shared, endless = [], []
        for _ in range(40):
            shared = [shared, shared]
        endless.append(endless)
        for keys in (shared, endless):
            with pytest.raises(nt.Error):
                nt.Index(SALE).add(keys)

    @pytest.mark.parametrize(
        ("key_dtype", "message"),
        [
            ({}, "at least one field"),
            ({"a": "complex64"}, "field 'a' must be real numbers, strings or times, not complex64"),
            ({"a": object}, "field 'a'.* give str or bytes"),
            ({"a": {"b": "int8"}}, "field 'a'.* nested"),
            ({1: "int8"}, "must be a str"),
            ({"\ud800": "int8"}, "surrogate"),
            ({"a" * 2000: "int8"}, "limit of 1 KiB"),
            ({str(number): "int8" for number in range(257)}, "limit of 256"),
        ],
    )
    def test_bad_fields(self, key_dtype, message):
        with pytest.raises(nt.Error, match=message):
            nt.Index(key_dtype)

    def test_where_records_cannot_be(self):
        with raises(
            nt.InvalidArgumentError, "A record has no key_shape; make a field of each element"
        ):
            nt.Index(SALE, key_shape=2)
        with pytest.raises(nt.DTypeError, match="records"):
            nt.HashTable("int64", SALE)
        with pytest.raises(nt.DTypeError, match="records"):
            nt.lookup.MutableHashTable(SALE, "int64", 0)


class TestFiles:
    @BOTH
    def test_every_stored_form(self, fields, rows, tmp_path):
        index = nt.Index(fields)
        index.add(rows)
        index.remove(rows[1])
        index.save(tmp_path / "index")
        mapped = nt.load(tmp_path / "index", mmap=True, verify=True)
        mapped.save(tmp_path / "again")
        copies = [copy.deepcopy(index), mapped.copy(), pickle.loads(pickle.dumps(mapped))]
        for stored in (mapped, nt.load(tmp_path / "again"), *copies):
            assert stored.key_dtype == index.key_dtype and stored[rows].tolist() == [0, -1, 2]
            assert as_tuples(stored.export()[0]) == rows[::2]

    def test_each_field_is_a_plain_tensor(self):
        index = nt.Index(SALE)
        index.add(ROWS[::2])
        tensors = safetensors.numpy.load(index.to_bytes())
        assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
            "keys.0.store.offsets": [0, 3, 3],
            "keys.0.store.bytes": list(b"oak"),
            "keys.1.sku": [1, 0],
            "keys.2.day": [19782, -719162],
            "live": [3],
        }

    def test_the_fields_are_under_the_checksum(self):
        stored = nt.Index(CELL).to_bytes()
        with pytest.raises(nt.DataLossError, match="checksum"):
            nt.from_bytes(stored.replace(b"timedelta64[s]", b"timedelta64[m]"))

    @pytest.mark.parametrize("key_dtype", [{"t": "M8[s]"}, {"s": "str", "t": "M8[s]"}, "M8[s]"])
    def test_a_stored_key_cannot_be_null(self, key_dtype, tmp_path):
        index, time = nt.Index(key_dtype), np.array([0x1122334455667788], "M8[s]")
        index.add(time if key_dtype == "M8[s]" else {"s": ["a"], "t": time})
        null = np.array(["NaT"], "M8[s]").tobytes()
        (tmp_path / "index").write_bytes(index.to_bytes().replace(time.tobytes(), null))
        with pytest.raises(nt.DataLossError, match="null"):
            nt.load(tmp_path / "index", verify=False)


class TestEmbeddings:
    @BOTH
    @pytest.mark.parametrize(
        "build",
        [
            lambda bags, dicts: bags,
            lambda bags, dicts: dicts,
            lambda bags, dicts: pa.array(dicts),
            lambda bags, dicts: pl.Series(pa.array(dicts)),
            lambda bags, dicts: nt.Ragged(dicts),
            lambda bags, dicts: pickle.loads(pickle.dumps(nt.Ragged(pa.array(dicts)))),
            lambda bags, dicts: pa.array(nt.Ragged(dicts)),
            lambda bags, dicts: nt.Ragged(nt.Ragged(dicts).values, [0, 3, 3, 3, 4]),
            lambda bags, dicts: {
                name: [bag and [key and key[name] for key in bag] for bag in dicts]
                for name in dicts[0][0]
            },
        ],
    )
    def test_bags(self, fields, rows, build):
        bags = [[rows[0], None, rows[1]], [], None, [rows[0]]]
        dicts = [
            bag and [key and dict(zip(fields, key, strict=True)) for key in bag] for bag in bags
        ]
        table = nt.EmbeddingTable(fields, 1, init_scale=0)
        table.update(build(bags, dicts), [[-2], [9], [9], [-4]], SGD, pool="mean")
        assert table[rows].tolist() == [[5], [1], [0]]
        assert table.lookup(build(bags, dicts), pool="mean").tolist() == [[3], [0], [0], [5]]

    def test_ragged_records(self):
        index, pairs = nt.Index({"a": "int8", "b": "int8"}), nt.Ragged([[(1, 2), (3, 4)], [(1, 2)]])
        table = nt.EmbeddingTable(index.key_dtype, 1)
        table[[(1, 2), (3, 4)]] = [[1], [10]]
        index.add([(1, 2), (3, 4)])
        named = nt.Ragged([[0, 1], [0]]).map(index.keys_at)
        assert named.tolist() == [[{"a": 1, "b": 2}, {"a": 3, "b": 4}], [{"a": 1, "b": 2}]]
        assert named.map(index.lookup).tolist() == [[0, 1], [0]]
        for bags in (pairs, named):
            assert table.lookup(bags, pool="sum").tolist() == [[11], [1]]
        assert table.lookup([(1, 2), (3, 4)], pool="sum").tolist() == [11]
        assert table.lookup([(1, None)], pool="sum").tolist() == [0]
        with pytest.raises(nt.InvalidArgumentError, match="field 'b' must be as long"):
            table.lookup({"a": [[1, 3], [1]], "b": [[2], [4, 2]]}, pool="sum")

    def test_initial_vectors_depend_on_the_values_alone(self):
        def initial(key_dtype, key, **options):
            return nt.EmbeddingTable(key_dtype, 4, **options).lookup(key, training=True).tolist()

        assert initial({"a": "int8", "b": "uint32"}, (-1, 2)) == initial(
            "int64", [-1, 2], key_shape=2
        )
        assert initial({"a": "str", "b": "bytes"}, ("x", "y")) == initial(
            "str", ["x", "y"], key_shape=2
        )
        assert initial({"a": "M8[D]"}, (DAY,)) == initial("M8[ns]", DAY) != initial("int64", 19782)

    @BOTH
    def test_waiting_keys_and_deltas(self, fields, rows, tmp_path):
        table = nt.EmbeddingTable(fields, 1, init_scale=0, min_count=2)
        table[rows[0]] = [1]
        table.update(rows[1:], [[0], [0]], SGD)
        table = nt.from_bytes(table.to_bytes())
        table.publish(tmp_path / "0")
        table.update(rows[1], [-2], SGD)
        table.remove(rows[0])
        table.publish(tmp_path / "1")
        replica = nt.Replica(tmp_path / "0")
        assert replica.key_dtype == table.key_dtype and replica[rows].tolist() == [[1], [0], [0]]
        replica.apply(tmp_path / "1")
        assert replica[rows].tolist() == [[0], [2], [0]] and len(replica) == 1

        nt.EmbeddingTable(dict(reversed(fields.items())), 1).publish(tmp_path / "other")
        with pytest.raises(nt.DTypeError, match=next(iter(fields))):
            replica.apply(tmp_path / "other")

    @BOTH
    @pytest.mark.heavy
    def test_in_torch(self, fields, rows):
        import ndtable.torch as ntt

        bag = ntt.EmbeddingBag(fields, 1, mode="sum", init_scale=0)
        single, frame = ntt.Embedding.from_table(bag.table), pd.DataFrame(rows, columns=[*fields])
        total = bag(frame, [0, 2]).sum() + bag([rows[:1], []]).sum() + single(rows[1:]).sum()
        (total + single([]).sum() + single(rows[1]).sum()).backward()
        ntt.SGD(bag, 1).step()
        assert bag.table[rows].tolist() == [[-2], [-3], [-2]]
