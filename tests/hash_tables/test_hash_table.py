"""`HashTable`, and what it shares with `Index`, on lists and plain NumPy arrays."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import ndtable as nt
from support.systems import needs_long_double
from support.table_checks import (
    INTEGERS,
    KEY_DTYPES,
    NUMBERS,
    TEXT,
    VALUE_DTYPES,
    array,
    assert_same,
    entries,
    numbered,
    raises,
    refused,
)


@pytest.fixture
def table():
    return nt.HashTable.from_arrays([1, 2, 3], [10, 20, 30], default=-1)


@pytest.fixture
def rows():
    return nt.HashTable.from_arrays([1, 2], [[1, 2], [3, 4]], default=[-1, -2])


class TestDtypes:
    @pytest.mark.parametrize("value_dtype", VALUE_DTYPES)
    @pytest.mark.parametrize("key_dtype", KEY_DTYPES)
    def test_every_key_dtype_works_with_every_value_dtype(self, key_dtype, value_dtype):
        table = nt.HashTable(key_dtype, value_dtype)
        keys, values = numbered(range(40), key_dtype), numbered(range(1, 41), value_dtype)
        table.insert(keys[1:], values[1:])
        values[0] = {"str": "", "bytes": b""}.get(value_dtype, 0)
        assert_same(table.lookup(keys), values)
        assert_same(table.lookup(keys.tolist()), values)
        assert_same(table.export()[0], keys[1:])
        assert_same(table.export()[1], values[1:])

    @pytest.mark.parametrize(
        ("argument", "dtype"),
        [
            (np.int16, np.int16),
            (">u4", np.uint32),
            (int, np.int64),
            (float, np.float64),
            (bool, np.bool_),
            ("bfloat16", ml_dtypes.bfloat16),
            (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
            *[(name, TEXT) for name in (str, "str", "string", "U3", TEXT)],
            *[(name, bytes) for name in (bytes, "bytes", "S3")],
            *[(f"q{name}", name) for name in ("int8", "uint8", "int16", "uint16", "int32")],
        ],
    )
    def test_dtype_arguments(self, argument, dtype):
        found = nt.HashTable("int64", argument).value_dtype
        assert isinstance(found, np.dtype)
        assert found == np.dtype(dtype)

    @pytest.mark.parametrize("dtype", [object, "datetime64[Y]", "i4,i4", "(2,)i4", "nonsense", 7])
    def test_unsupported_dtypes(self, dtype):
        with pytest.raises(nt.DTypeError):
            nt.HashTable("int64", dtype)

    @pytest.mark.parametrize("dtype", ["complex64", "complex128", object])
    def test_what_is_no_key(self, dtype):
        with pytest.raises(nt.DTypeError):
            nt.HashTable(dtype, "int64")

    @pytest.mark.parametrize("dtype", INTEGERS)
    def test_no_key_is_reserved(self, dtype):
        limits = np.iinfo(dtype)
        keys = sorted({limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max})
        table = nt.HashTable(dtype, dtype)
        assert not table.contains(keys).any()
        table.insert(keys, keys)
        assert table.contains(keys).all()
        assert table[keys].tolist() == keys
        assert not table.contains([limits.min - 1, limits.max + 1]).any()

    @pytest.mark.parametrize(
        ("values", "dtype"),
        [
            ([1, 2], np.int64),
            ([1, 2**63 + 1], np.uint64),
            ([1, 2.5], np.float64),
            ([True, False], np.bool_),
            ([True, 2], np.int64),
            ([1, 2j], np.complex128),
            ([np.float32(1), np.float32(2)], np.float32),
            ([np.int8(1), np.uint8(2)], np.int16),
            ([np.int64(1), np.uint64(2)], np.int64),
            ([np.zeros(2, "f2"), np.ones(2, "f4")], np.float32),
            ([ml_dtypes.bfloat16(1)] * 2, ml_dtypes.bfloat16),
            (["a", "b"], TEXT),
            (["a", b"b"], bytes),
            (np.array(["a", "b"], object), TEXT),
            (np.array(["a", b"b"], object), bytes),
            (np.array([], object), bytes),
            ([], np.float64),
        ],
    )
    def test_inference(self, values, dtype):
        table = nt.HashTable.from_arrays(list(range(len(values))), values)
        assert (table.key_dtype, table.value_dtype) == (np.int64, np.dtype(dtype))
        assert len(table) == len(values)

    @pytest.mark.parametrize(
        "values", [[1, "a"], [{}, {}], [object(), 1], np.zeros(2, "m8[Y]"), np.zeros(2, "i4,i4")]
    )
    def test_inference_refuses_what_is_no_tensor(self, values):
        with pytest.raises(nt.DTypeError):
            nt.HashTable.from_arrays([1, 2], values)

    def test_integers_that_no_dtype_holds_are_not_inferred_as_floats(self):
        with pytest.raises(nt.InvalidArgumentError, match="position 1 does not fit"):
            nt.HashTable.from_arrays([1, 2], [-1, 2**63])


class TestCasts:
    @pytest.mark.parametrize("target", NUMBERS)
    @pytest.mark.parametrize("source", NUMBERS)
    def test_values_cast_as_same_kind_or_between_integers(self, source, target):
        table = nt.HashTable("int64", target)
        kinds = [dtype.replace("bfloat", "float") for dtype in (source, target)]
        if np.can_cast(*kinds, "same_kind") or {source, target} <= set(INTEGERS):
            table.insert([1, 2], array([0, 1], source))
            assert_same(table[[1, 2]], array([0, 1], target))
        else:
            with raises(nt.DTypeError, f"Value must be type {target} but got {source}"):
                table.insert([1, 2], array([0, 1], source))

    @pytest.mark.parametrize("form", [list, np.array])
    @pytest.mark.parametrize(
        ("dtype", "value"),
        [
            ("uint8", 256),
            ("uint64", -1),
            ("int64", 2**70),
            ("float16", 1e5),
            ("float16", 100_000),
            ("bfloat16", 1e39),
            ("float32", -1e39),
            ("float64", 10**400),
            ("complex64", 1e39),
            ("complex64", complex(np.inf, 1e39)),
        ],
    )
    def test_a_value_that_does_not_fit(self, dtype, value, form):
        table = nt.HashTable("int64", dtype)
        with refused(table, nt.InvalidArgumentError, f"Value at position 1 does not fit {dtype}"):
            table.insert([1, 2], form([0, value]))
        with pytest.raises(nt.InvalidArgumentError, match="does not fit"):
            table.lookup([1], value)

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex64"])
    def test_infinity_and_nan_fit(self, dtype):
        table = nt.HashTable("int64", dtype)
        table.insert([1, 2, 3], [np.inf, -np.inf, np.nan])
        assert table[[1, 2]].tolist() == [np.inf, -np.inf]
        assert np.isnan(table[3])

    @pytest.mark.parametrize("form", [list, np.array])
    @pytest.mark.parametrize(
        ("dtype", "value"),
        [("int64", 1.0), ("int64", "1"), ("bool", 1), ("bool", "a"), ("str", 1), ("bytes", True)],
    )
    def test_a_value_of_another_kind(self, dtype, value, form):
        table = nt.HashTable("int64", dtype)
        with refused(table, nt.DTypeError, f"Value must be type {dtype} but got"):
            table.insert([1], form([value]))


class TestShapes:
    @pytest.mark.parametrize("batch", [(), (1,), (2, 3), (2, 1, 2), (0,), (3, 0)])
    @pytest.mark.parametrize("value_shape", [(), (1,), (0,), (2, 5)])
    @pytest.mark.parametrize("key_shape", [(), (1,), (3,), (2, 2)])
    @pytest.mark.parametrize("dtype", ["int32", "str"])
    def test_batches_of_any_rank(self, dtype, key_shape, value_shape, batch):
        keys, values = (
            numbered(np.arange(np.prod(shape, dtype=int)).reshape(shape), dtype)
            for shape in (batch + key_shape, batch + value_shape)
        )
        table = nt.HashTable(dtype, dtype, key_shape=key_shape, value_shape=value_shape)
        table.insert(keys, values)
        count = np.prod(batch, dtype=int)
        assert_same(array(table[keys], dtype), values)
        assert_same(np.asarray(table.contains(keys)), np.ones(batch, bool))
        assert_same(table.export()[0], keys.reshape(count, *key_shape))
        assert_same(table.export()[1], values.reshape(count, *value_shape))
        assert table.remove(keys) == count

    @pytest.mark.parametrize("width", [1, 7, 8, 9, 23, 24, 31, 32, 33, 64, 65, 1000])
    def test_keys_and_values_of_any_width(self, width):
        keys = np.zeros((200, width), np.uint8)
        keys[:, -1] = np.arange(200)
        values = np.random.default_rng(0).integers(0, 256, (200, width), np.uint8)
        table = nt.HashTable.from_arrays(keys, values, key_ndim=1)
        assert table.remove(keys[::2]) == 100
        values[::2] = 0
        assert_same(table[keys], values)

    @pytest.mark.parametrize(
        ("dtype", "kind"), [("float32", np.float32), ("str", str), ("bytes", bytes)]
    )
    def test_a_result_without_axes_is_a_scalar(self, dtype, kind):
        table = nt.HashTable("int64", dtype)
        assert type(table[1]) is type(table[np.array(1, "i1")]) is type(table.default) is kind
        assert type(table.contains(1)) is np.bool_

    @pytest.mark.parametrize(("keys", "values"), [("uint16", "bfloat16"), ("str", "bytes")])
    def test_an_empty_list_is_an_empty_batch(self, keys, values):
        table = nt.HashTable(keys, values, key_shape=(3,), value_shape=(2, 4))
        table.insert([], [])
        assert table.remove([]) == 0
        assert table.contains([[], []]).shape == (2, 0)
        assert_same(table.lookup([]), array([], values).reshape(0, 2, 4))
        assert_same(table.export()[0], array([], keys).reshape(0, 3))
        assert_same(table.export()[1], array([], values).reshape(0, 2, 4))

    def test_messages(self):
        table = nt.HashTable("int64", "int64", key_shape=(2,), value_shape=(2,))
        keys = np.arange(6).reshape(3, 2)
        with raises(nt.DTypeError, "Key must be type int64 but got float32"):
            table.lookup(keys.astype("f4"))
        with raises(nt.DTypeError, "Value must be type int64 but got float32"):
            table.insert(keys, keys.astype("f4"))
        with raises(nt.DTypeError, "Default value must be type int64 but got float32"):
            table.lookup(keys, np.float32(1))
        message = "Input key shape [1,3] must end with the table's key shape [2]"
        with raises(nt.InvalidArgumentError, message):
            table.lookup([[1, 2, 3]])
        for write in (table.insert, table.import_values, table.accumulate):
            with raises(nt.InvalidArgumentError, "Expected shape [3,2] for value, got [6]"):
                write(keys, np.arange(6))
            with raises(nt.InvalidArgumentError, "Expected shape [3,2] for value, got [2]"):
                write(keys, np.arange(2))
        message = "Expected shape [2] or [3,2] for default value, got [3]"
        with raises(nt.InvalidArgumentError, message):
            table.lookup(keys, [1, 2, 3])

    def test_import_does_not_broadcast_a_scalar(self, table):
        with raises(nt.InvalidArgumentError, "Expected shape [2] for value, got []"):
            table.import_values([1, 2], 5)
        with raises(nt.InvalidArgumentError, "Expected shape [] or [2] for value, got [1]"):
            table.accumulate([1, 2], [5])

    @pytest.mark.parametrize(
        "arguments",
        [
            {"key_shape": (-1,)},
            {"key_shape": (1.5,)},
            {"value_shape": "ab"},
            {"capacity": -1},
            {"capacity": 1.5},
            {"value_shape": (3,), "default": [1, 2]},
            {"default": [1, None]},
            {"default": 0.5},
        ],
    )
    def test_bad_constructor_arguments(self, arguments):
        with pytest.raises(nt.InvalidArgumentError):
            nt.HashTable("int64", "int64", **arguments)

    @pytest.mark.parametrize(("values", "key_ndim"), [([1], 0), ([1, 2], 2), ([1, 2], -1), (1, 0)])
    def test_from_arrays_refuses_shapes_that_disagree(self, values, key_ndim):
        with pytest.raises(nt.InvalidArgumentError):
            nt.HashTable.from_arrays([1, 2], values, key_ndim=key_ndim)


class TestLookup:
    def test_the_default_of_the_table(self):
        assert nt.HashTable("int64", "int8", default=[[1, 2]]).value_shape == (1, 2)
        assert nt.HashTable("int64", "int8", value_shape=2, default=7)[0].tolist() == [7, 7]
        assert nt.HashTable("int64", "str", value_shape=2, default="?")[0].tolist() == ["?", "?"]
        assert nt.HashTable("int64", "bytes", value_shape=2).default.tolist() == [b"", b""]

    @pytest.mark.parametrize("form", [lambda default: default, np.array, np.int8])
    @pytest.mark.parametrize(
        ("default", "missed"), [(0, [0, 0]), ([8, 9], [8, 9]), ([[5, 5], [6, 7]], [6, 7])]
    )
    def test_the_default_of_a_call(self, rows, default, missed, form):
        assert rows.lookup([2, 9], form(default)).tolist() == [[3, 4], missed]
        assert rows[9].tolist() == [-1, -2]

    def test_string_defaults(self):
        table = nt.HashTable.from_arrays([1], [["a", "b"]])
        assert table.lookup([1, 2], "?").tolist() == [["a", "b"], ["?", "?"]]
        assert table.lookup([2, None], [["c", "d"], ["e", "f"]]).tolist() == [
            ["c", "d"],
            ["e", "f"],
        ]
        with pytest.raises(nt.InvalidArgumentError, match="UTF-8"):
            table.lookup([2], b"\xff")
        with pytest.raises(nt.InvalidArgumentError, match="UTF-8"):
            nt.HashTable("int64", "str", default=b"\xff")

    def test_return_found(self, table):
        values, found = table.lookup([[1, 9]], return_found=True)
        assert_same(values, np.array([[10, -1]]))
        assert_same(found, np.array([[True, False]]))

    @pytest.mark.parametrize("keys", [[2, 9], [2, None], np.array([2, 9]), np.array([2, 9], "u1")])
    def test_out_is_filled_and_returned(self, rows, keys):
        out = np.full((2, 2), 99)
        assert rows.lookup(keys, out=out) is out
        assert out.tolist() == [[3, 4], [-1, -2]]
        assert rows.lookup(keys, 0, out=out, return_found=True)[0] is out
        assert out.tolist() == [[3, 4], [0, 0]]

    def test_out_may_be_unaligned_or_a_subclass(self, table, tmp_path):
        unaligned = np.zeros(17, np.uint8)[1:].view(np.int64)
        mapped = np.memmap(tmp_path / "out", np.int64, "w+", shape=2)
        for out in (unaligned, mapped):
            assert table.lookup([1, 2], out=out) is out
            assert out.tolist() == [10, 20]

    @pytest.mark.parametrize(
        "out",
        [
            np.zeros((2, 2), "i4"),
            np.zeros((2, 2), ">i8"),
            np.zeros(4, "i8"),
            np.zeros((2, 2), "i8", order="F"),
            np.frombuffer(bytes(32), "i8").reshape(2, 2),
            [[0, 0], [0, 0]],
        ],
    )
    def test_a_wrong_out_is_refused_untouched(self, rows, out):
        with pytest.raises(nt.InvalidArgumentError, match="out"):
            rows.lookup(np.array([1, 2]), out=out)
        assert not np.any(out)

    def test_out_must_not_overlap_an_input(self, table):
        memory = np.array([1, 2, 3])
        for keys in (memory[:2], memory[1:], memory[:0:-1]):
            with pytest.raises(nt.InvalidArgumentError, match="overlap"):
                table.lookup(keys, out=memory[1:])
        with pytest.raises(nt.InvalidArgumentError, match="overlap"):
            table.lookup([1, 2, 3], memory, out=memory)
        assert memory.tolist() == [1, 2, 3]

    def test_out_is_not_for_strings(self):
        with pytest.raises(nt.DTypeError, match="numeric"):
            nt.HashTable("int64", "str").lookup([1], out=np.array([""], TEXT))

    @pytest.mark.parametrize("dtype", ["int64", "str", "bytes"])
    def test_results_share_no_memory(self, dtype):
        keys, values = numbered([1, 2], dtype), numbered([[1, 2], [3, 4]], dtype)
        default = numbered([5, 6], dtype)
        table = nt.HashTable.from_arrays(keys, values, default=default)
        before = entries(table), default.tolist()
        for result in (table[keys], table.default, *table.export(), keys, values, default):
            result[...] = numbered([9], dtype)
        assert (entries(table), table.default.tolist()) == before


class TestWrites:
    def test_the_last_duplicate_wins_and_the_first_sets_the_order(self, table):
        table[[7, 2, 5, 7]] = [1, 2, 3, 4]
        assert entries(table) == [(1, 10), (2, 2), (3, 30), (7, 4), (5, 3)]

    def test_remove_counts_entries(self, table):
        assert table.remove([2, 2, 9, None, 2**70]) == 1
        assert sorted(entries(table)) == [(1, 10), (3, 30)]

    def test_import_replaces_everything(self):
        table = nt.HashTable.from_arrays([1], [10], default=-1)
        table.import_values([7], [70])
        assert entries(table) == [(7, 70)]
        table.import_values([], [])
        assert (entries(table), table[[1, 7]].tolist()) == ([], [-1, -1])

    def test_no_old_value_comes_back_among_colliding_keys(self):
        # Which keys collide depends on the seed, but thousands do in a table this full.
        first, second = np.arange(50_000), np.arange(50_000, 100_000)
        table = nt.HashTable.from_arrays(np.r_[first, second], np.ones(100_000, int))
        table.remove(first)
        table.insert(second, np.full(50_000, 2))
        assert table.remove(second) == 50_000
        assert len(table) == 0
        assert not table[np.r_[first, second]].any()

    @pytest.mark.parametrize("size", [2, 300, 20_000, 70_000])
    @pytest.mark.parametrize("method", ["insert", "import_values"])
    @pytest.mark.parametrize(
        ("dtype", "bad"),
        [("int32", 2**31), ("int32", None), ("int32", "1"), ("str", b"\xff"), ("str", "\ud800")],
    )
    def test_a_bad_last_key_or_value_changes_nothing(self, dtype, bad, method, size):
        good = list(map(int if dtype == "int32" else str, range(size)))
        table = nt.HashTable(dtype, dtype)
        table.insert(good[:1], good[1:2])
        for arguments in ([[*good[:-1], bad], good], [good, [*good[:-1], bad]]):
            with refused(table, nt.InvalidArgumentError, rf"position {size - 1}\b"):
                getattr(table, method)(*arguments)

    def test_the_order_after_removals_depends_only_on_the_calls(self):
        keys = np.random.default_rng(0).permutation(5000)
        tables = [nt.HashTable("int64", "int64", capacity=capacity) for capacity in (0, 100_000)]
        for table in tables:
            table.insert(keys, keys)
            table.remove(keys[::3])
            table.insert(keys[:99], keys[:99])
        assert entries(tables[0]) == entries(tables[1]) == entries(tables[0].copy())


class TestStrings:
    def test_strings_of_every_length_that_differ_only_at_the_end(self):
        keys = [b"", *(b"k" * size + end for size in range(70) for end in (b"\0", b"\1"))]
        table = nt.HashTable.from_arrays(keys, keys[::-1])
        assert entries(table) == list(zip(keys, keys[::-1], strict=True))
        table.insert(keys, keys)
        assert table[keys].tolist() == keys

    def test_a_trailing_nul_survives_export_and_import(self):
        table = nt.HashTable("bytes", "int64")
        table.import_values(*nt.HashTable.from_arrays([b"z", b"z\0"], [1, 2]).export())
        assert entries(table) == [(b"z", 1), (b"z\0", 2)]

    def test_vector_keys_match_element_by_element(self):
        table = nt.HashTable.from_arrays([["ab", "c"]], [1], key_ndim=1)
        assert table[[["ab", "c"], ["a", "bc"], ["abc", ""]]].tolist() == [1, 0, 0]

    def test_text_and_bytes_match_as_utf8(self):
        assert nt.HashTable.from_arrays(["żółw"], [1])["żółw".encode()] == 1
        assert nt.HashTable.from_arrays(["żółw".encode()], [1])["żółw"] == 1


class TestAccumulate:
    @pytest.mark.parametrize("size", [50, 20_000])
    @pytest.mark.parametrize("value_shape", [(), (3,), (40,)])
    @pytest.mark.parametrize("op", ["add", "min", "max"])
    @pytest.mark.parametrize("dtype", NUMBERS)
    def test_the_arithmetic_is_numpys(self, dtype, op, value_shape, size):
        random = np.random.default_rng(0)
        keys, shape = random.integers(0, size // 5, size), (size, *value_shape)
        if dtype in INTEGERS:
            values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        elif dtype == "bool":
            values = random.random(shape) < 0.5
        else:
            values = random.normal(0, 100, shape)
            if dtype.startswith("complex"):  # equal real parts leave the order to the others
                values = np.round(values / 100) + 1j * random.normal(0, 100, shape)
            values = numbered(values, dtype)
            values.flat[::37], values.flat[5::41], values.flat[7::43] = np.nan, np.inf, -np.inf
        default = array(0 if dtype == "bool" else 3, dtype)
        table = nt.HashTable("int64", dtype, value_shape=value_shape, default=default)
        table.accumulate(keys[:20], values[:20], op)
        table.accumulate(keys[20:], values[20:], op)

        distinct, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        expected = np.full_like(values[firsts], default) if op == "add" else values[firsts]
        with np.errstate(all="ignore"):
            {"add": np.add, "min": np.minimum, "max": np.maximum}[op].at(expected, places, values)
        wide = "float32" if dtype == "bfloat16" else dtype
        np.testing.assert_array_equal(table[distinct].astype(wide), expected.astype(wide))
        assert len(table) == len(distinct)

    @pytest.mark.parametrize("threads", [1, 3])
    @pytest.mark.parametrize("distinct", [1, 127, 1_001])  # 127 keys and key -1 fill whole lines
    @pytest.mark.parametrize("dtype", INTEGERS)
    def test_many_integers_for_few_keys(self, dtype, distinct, threads, set_threads):
        set_threads(threads)
        rng, limits = np.random.default_rng(distinct), np.iinfo(dtype)
        keys = rng.integers(0, distinct, 50_001)
        table = nt.HashTable("int64", dtype, default=3)
        table.insert([-1], 5)
        expected = np.full(distinct, 3, dtype)
        each = rng.integers(limits.min, limits.max, len(keys), dtype, endpoint=True)
        for values in (each, each[0]):
            table.accumulate(keys, values)
            np.add.at(expected, keys, values)
            assert sorted(entries(table)) == [(-1, 5), *enumerate(expected.tolist())]

    @pytest.mark.parametrize("scalar", [2, np.int64(2), np.array(2, "u1")])
    def test_a_scalar_goes_to_every_element(self, rows, scalar):
        rows.accumulate([[1, 9], [9, 1]], scalar)
        assert entries(rows) == [(1, [5, 6]), (2, [3, 4]), (9, [3, 2])]

    def test_refusals(self, table):
        for op in ("mean", None, np.add):
            with refused(table, nt.InvalidArgumentError, "op must be"):
                table.accumulate([1], [1], op)
        with refused(table, nt.DTypeError, "Value must be type int64"):
            table.accumulate([1], 0.5)
        with refused(table, nt.InvalidArgumentError, "position 1 is null"):
            table.accumulate([1, None], 1)
        strings = nt.HashTable("int64", "str")
        with refused(strings, nt.DTypeError, "numbers"):
            strings.accumulate([1], ["a"])


class TestObject:
    def test_facts(self):
        table = nt.HashTable("str", "float32", key_shape=[2], value_shape=(3, 4))
        assert (table.key_dtype, table.key_shape) == (TEXT, (2,))
        assert (table.value_dtype, table.value_shape) == (np.float32, (3, 4))
        assert (len(table), table.read_only) == (0, False)
        assert repr(table) == "<HashTable str[2] -> float32[3,4], 0 entries>"

    def test_in_takes_one_key(self, table):
        assert (1 in table, 9 in table, None in table) == (True, False, False)
        assert (1, 2) in nt.HashTable.from_arrays([[1, 2]], [0], key_ndim=1)
        with pytest.raises(nt.InvalidArgumentError, match="one key"):
            table.__contains__([1])

    @pytest.mark.parametrize("iterate", [list, iter, reversed])
    def test_tables_are_not_iterable(self, table, iterate):
        for each in (table, nt.Index("int64")):
            with pytest.raises(TypeError, match="export"):
                iterate(each)

    @pytest.mark.parametrize("duplicate", [nt.HashTable.copy, copy.copy, copy.deepcopy])
    def test_a_copy_is_independent(self, table, duplicate):
        other = duplicate(table)
        other[4] = 40
        table.remove(1)
        assert other[[1, 4, 5]].tolist() == [10, 40, -1]
        assert table[[1, 4]].tolist() == [-1, -1]

    @pytest.mark.parametrize(
        ("error", "bases"),
        [
            (nt.InvalidArgumentError, [ValueError]),
            (nt.DTypeError, [nt.InvalidArgumentError, TypeError]),
            (nt.FailedPreconditionError, [RuntimeError]),
            (nt.DataLossError, [ValueError]),
            (nt.ResourceExhaustedError, [MemoryError]),
            (nt.UnavailableError, [RuntimeError]),
        ],
    )
    def test_errors_have_their_bases_and_pickle(self, error, bases):
        assert all(issubclass(error, base) for base in [nt.Error, *bases])
        restored = pickle.loads(pickle.dumps(error("why")))
        assert (type(restored), str(restored)) == (error, "why")


@pytest.mark.parametrize("value_shape", [(), (0,), (1,), (2,), (2, 2)])
@pytest.mark.parametrize("batch", [(), (0,), (1,), (2,), (2, 2)])
def test_rust_and_python_take_the_same_shapes(batch, value_shape):
    """Exact arrays are read by Rust, and big-endian ones are checked by Python first."""

    def outcome(call, shape, dtype):
        table = nt.HashTable("int64", "int64", value_shape=value_shape)
        try:
            result = getattr(table, call)(np.zeros(batch, dtype), np.ones(shape, dtype))
        except nt.InvalidArgumentError as error:
            return str(error)
        return np.asarray(result).tolist(), entries(table)

    for call in ("insert", "accumulate", "lookup"):
        for shape in [(), (0,), (1,), (2,), (2, 2), (2, 1), (2, 0), batch + value_shape]:
            assert outcome(call, shape, np.int64) == outcome(call, shape, ">i8")


@needs_long_double
def test_a_long_double_in_a_list_must_fit_as_in_an_array():
    table = nt.HashTable("int64", "float64")
    with refused(table, nt.InvalidArgumentError, "position 1 does not fit"):
        table.insert([1, 2], [np.longdouble("inf"), np.longdouble("1e400")])


def test_a_subclass_may_have_private_names_of_its_own():
    class Mine(nt.HashTable):
        def _start(self):
            self._schema = "mine"

    table = Mine("int64", "int64")
    table._start()
    table.insert(np.array([1], ">i2"), np.int8([2]))
    assert (entries(table), table.copy()._schema) == ([(1, 2)], "mine")
