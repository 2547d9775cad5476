"""Looking at a table: its halves, equality, its repr and its HTML. Also `skip_nulls`."""

import math
import unicodedata
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtable as nt
from ndtable.distributed import ShardedTable
from support.table_checks import VALUE_DTYPES, array, assert_same, entries, numbered, refused

NAN = math.nan
SMALL = st.integers(0, 5)


def mapped(table, tmp_path):
    table.save(tmp_path / "table")
    return nt.load(tmp_path / "table", mmap=True)


def tables():
    index = nt.Index.from_keys([f"key {number}" for number in range(300)])
    index.remove(index.keys()[:200:2])
    vectors = nt.EmbeddingTable({"a": "float32", "b": "bytes"}, 2)
    vectors.insert(([1.5, 2], [b"x", b"y" * 30]), [[1, 2], [3, 4]])
    grid = nt.HashTable.from_arrays([[1, 2], [3, 4]], [["a"], ["b"]], key_ndim=1)
    return [index, vectors, grid, nt.Index("bool"), nt.HashTable("int8", "int8", value_shape=0)]


@pytest.mark.parametrize("table", tables())
def test_keys_and_values_are_the_halves_of_export(table, tmp_path):
    keys, values = table.export()
    for one in (table, mapped(table, tmp_path)):
        assert_same(one.values(), values)
        if isinstance(keys, dict):
            assert list(one.keys()) == list(keys)
            for name in keys:
                assert_same(one.keys()[name], keys[name])
        else:
            assert_same(one.keys(), keys)
        assert one.equals(one) and one.equals(table) and table.equals(one.copy())


class TestEquals:
    DTYPES = st.sampled_from(["int8", "uint64", "float32", "bfloat16", "str", "bytes"])

    @settings(max_examples=300)
    @given(st.data(), st.dictionaries(SMALL, SMALL), DTYPES, DTYPES, st.booleans())
    def test_it_agrees_with_dicts(self, data, first, key_dtype, value_dtype, is_retyped):
        second = dict(data.draw(st.permutations(list(first.items()))))
        second |= data.draw(st.dictionaries(SMALL, SMALL, max_size=1))
        dtypes = [(key_dtype, value_dtype)] * 2
        if is_retyped:
            dtypes[1] = data.draw(self.DTYPES), data.draw(self.DTYPES)
        a, b = (nt.HashTable(*pair) for pair in dtypes)
        for table, model, (key, value) in zip((a, b), (first, second), dtypes, strict=True):
            table.insert(numbered(list(model), key), numbered(list(model.values()), value))
        kinds = {tuple(dtype in ("str", "bytes") for dtype in pair) for pair in dtypes}
        assert a.equals(b) is b.equals(a) is (first == second and (len(kinds) == 1 or not first))

    @pytest.mark.parametrize("dtype", VALUE_DTYPES)
    def test_one_element_among_many(self, dtype):
        keys, values = np.arange(3000), numbered(np.arange(9000).reshape(-1, 3) % 2, dtype)
        table = nt.HashTable.from_arrays(keys, values)
        other = nt.HashTable.from_arrays(keys[::-1], values[::-1])
        assert table.equals(other)
        other[2999] = values[-1][[0, 1, 1]]
        assert not table.equals(other)

    def test_the_last_of_several_blocks(self):
        table = nt.Index.from_keys(np.arange(600_000))
        other = table.copy()
        assert table.equals(other)
        other.remove([599_999])
        other.add([-1])
        assert not table.equals(other)

    @pytest.mark.parametrize("dtype", ["float16", "float64", "complex64", "complex128"])
    def test_nan_and_zeros(self, dtype):
        first = nt.HashTable.from_arrays([1, 2], array([NAN, 0.0], dtype))
        for other in (dtype, "float32"):
            assert first.equals(nt.HashTable.from_arrays([1, 2], array([-NAN, -0.0], other)))
            assert not first.equals(nt.HashTable.from_arrays([1, 2], array([0.0, NAN], other)))

    @pytest.mark.parametrize(
        ("first", "second"),
        [
            (np.int64([2**53 + 1]), np.float64([2**53])),
            (np.int64([2**63 - 1]), np.float64([2**63])),
            (np.int64([1]), np.float16([1.5])),
            (np.array([2**62], "m8[s]"), np.array([0], "m8[ns]")),
            (["a"], [b"\xff"]),
            (np.int64([-1]), np.uint64([2**64 - 1])),
            (np.float32([0.1]), np.float64([0.1])),
            (np.int64([1]), np.array([1], "m8[s]")),
            (np.array([1], "M8[s]"), np.array([1], "m8[s]")),
            (np.array([1], "M8[s]"), np.array([1001], "M8[ms]")),
            (["a\0b"], [b"a\0c"]),
            (["1"], [1]),
            ([[1]], [1]),
        ],
    )
    def test_near_misses(self, first, second):
        pairs = [[nt.HashTable.from_arrays([0], one) for one in (first, second)]]
        pairs += [[nt.Index.from_keys(one, key_ndim=np.ndim(one) - 1) for one in (first, second)]]
        for a, b in pairs:
            assert not a.equals(b) and not b.equals(a)

    def test_each_field_may_be_a_float_on_either_side(self):
        index = nt.Index.from_keys({"a": [1, 2**53], "b": [3.0, 4.0]})
        for a, are_equal in (([1.0, 2.0**53], True), ([1.5, 2.0**53], False)):
            other = nt.Index.from_keys({"b": [3, 4], "a": a})
            assert index.equals(other) is other.equals(index) is are_equal

    @pytest.mark.parametrize("dtype", ["complex64", "complex128"])
    def test_each_part_of_a_complex_number_counts(self, dtype):
        first = nt.HashTable.from_arrays([1], [complex(NAN, 1)])
        for value, are_equal in ((complex(NAN, 1), True), (complex(NAN, 2), False), (NAN, False)):
            other = nt.HashTable.from_arrays([1], np.array([value], dtype))
            assert first.equals(other) is other.equals(first) is are_equal

    def test_classes_units_and_the_order_of_fields_do_not_matter(self):
        days = np.array([3, 4], "M8[D]")
        index = nt.Index.from_keys({"day": days, "name": ["a", "b"]})
        keys = {"name": [b"a", b"b"], "day": days.astype("M8[s]")}
        assert index.equals(nt.HashTable.from_arrays(keys, [0, 1], default=7))
        assert not index.equals(nt.Index.from_keys(keys, ids=[1, 0]))
        assert not index.equals(nt.Index.from_keys({"name": ["a", "b"]}))
        assert nt.Index.from_keys([7]).equals(nt.HashTable.from_arrays([7], [0]))
        vectors = nt.EmbeddingTable("int64", 1)
        vectors.insert([1], [[2]])
        assert vectors.equals(nt.HashTable.from_arrays([1], np.float32([[2]])))

    def test_zoned_times_differ_from_naive_ones(self):
        naive = pd.to_datetime(["2026-01-01"]).as_unit("s")
        zoned = nt.Index.from_keys(naive.tz_localize("UTC"))
        for unit in ("s", "ms"):
            assert not zoned.equals(nt.Index.from_keys(naive.as_unit(unit)))
            assert zoned.equals(nt.Index.from_keys(naive.as_unit(unit).to_numpy()))

    def test_other_objects(self):
        assert not nt.Index("int64").equals({})
        with pytest.raises(nt.DTypeError, match="export"):
            nt.Index("int64").equals(nt.lookup.MutableHashTable("int64", "int64", 0))


class Parsed(HTMLParser):
    def __init__(self, table):
        super().__init__()
        self.tags, self.rows = set(), []
        self.feed(table._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        if self.rows and data.strip():
            self.rows[-1].append(data)


class TestDisplay:
    def test_repr(self):
        assert list(map(repr, tables())) == [
            "<Index str, 200 entries: "
            "{'key 1': 1, 'key 3': 3, 'key 5': 5, 'key 7': 7, 'key 9': 9, ...}>",
            "<EmbeddingTable {a: float32, b: bytes} -> float32[2], 2 entries: "
            f"{{(1.5, b'x'): [1.0, 2.0], (2.0, b'{'y' * 30}'): [3.0, 4.0]}}>",
            "<HashTable int64[2] -> str[1], 2 entries: {[1, 2]: ['a'], [3, 4]: ['b']}>",
            "<Index bool, 0 entries>",
            "<HashTable int8 -> int8[0], 0 entries>",
        ]

    @pytest.mark.parametrize("dtype", [*VALUE_DTYPES, "datetime64[s]", "timedelta64[D]"])
    @pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
    def test_every_dtype(self, dtype, shape):
        values = numbered(np.ones((1, *shape), int), dtype)
        text = "[]" if shape else (repr if dtype in ("str", "bytes") else str)(values[0])
        assert Parsed(nt.HashTable.from_arrays([True], values)).rows[1] == ["True", text]

    def test_what_is_long_is_cut(self):
        table = nt.HashTable.from_arrays(["😀" * 10**6], np.arange(10**6).reshape(1, -1, 4))
        assert Parsed(table).rows[1] == [f"'{'😀' * 40}'...", "[[0, 1, 2, 3], [4, 5, ...], ...]"]
        assert repr(nt.Index.from_keys(["😀" * 40])).endswith(f"{{'{'😀' * 40}': 0}}>")
        wide = nt.Index.from_keys({f"{number}{'x' * 900}": [number] for number in range(256)})
        assert Parsed(wide).rows[1] == [*map(str, range(12)), "...", "0"]
        assert len(repr(wide)) < 2000

    def test_it_looks_past_holes(self, tmp_path):
        index = nt.Index.from_keys(list("abc"), ids=[3_000_000, 70_000, 3_000_001])
        for one in (index, mapped(index, tmp_path)):
            assert repr(one).endswith("{'b': 70000, 'a': 3000000, 'c': 3000001}>")

    def test_html_shows_ten_entries(self):
        rows = Parsed(nt.Index.from_keys(range(11))).rows
        assert rows == [["key", "id"], *([str(n)] * 2 for n in range(10)), ["...", "..."]]

    @settings(max_examples=100)
    @given(st.text("<>&\"'/$\\ab \0\n\x1b\x7f\x85\u2028\u202e\u2066", min_size=1, max_size=9))
    def test_text_stays_text(self, text):
        text = f"<b>{text}"
        table = nt.HashTable.from_arrays({text: [text]}, [[text.encode()]])
        parsed = Parsed(table)
        assert parsed.tags == {"div", "code", "table", "thead", "tbody", "tr", "th", "td"}
        assert parsed.rows[0] == [text if text.isprintable() else repr(text), "value"]
        assert parsed.rows[1] == [repr(text), repr([text.encode()])]
        shown = repr(table) + table._repr_html_().replace("\n", "")
        assert not {unicodedata.category(one) for one in shown} & {"Cc", "Cf", "Zl"}


@pytest.fixture(params=["local", "sharded"])
def make(request, in_process):
    if request.param == "local":
        return nt.HashTable
    return lambda *arguments, **options: ShardedTable(*arguments, num_shards=3, **options)


class TestSkipNulls:
    @settings(max_examples=150)
    @given(
        st.lists(st.tuples(st.none() | SMALL, SMALL), max_size=10),
        st.sampled_from(["insert", "add", "min", "max"]),
        st.sampled_from(["list", "nan", "dictionary", "vector", "record"]),
        st.booleans(),
    )
    def test_it_agrees_with_a_dict(self, pairs, op, form, is_scalar):
        numbers = [key for key, _ in pairs]
        values = [None if key is None else 3 if is_scalar else value for key, value in pairs]
        dtype, shape, convert = {
            "list": ("int8", (), list),
            "nan": ("float32", (), lambda keys: np.array(keys, "float32")),
            "dictionary": ("int8", (), lambda keys: pa.array(keys, pa.int8()).dictionary_encode()),
            "vector": ("int8", (2,), lambda keys: [[1, key] for key in keys]),
            "record": ({"a": "str", "b": "int8"}, (), lambda keys: [("a", key) for key in keys]),
        }[form]
        table, model = nt.HashTable(dtype, "int64", key_shape=shape, default=0), {}
        if op == "insert":
            table.insert(convert(numbers), 3 if is_scalar else values, skip_nulls=True)
        else:
            table.accumulate(convert(numbers), 3 if is_scalar else values, op, skip_nulls=True)
        fold = {"insert": lambda both: both[1], "add": sum, "min": min, "max": max}[op]
        for key, value in zip(numbers, values, strict=True):
            if key is not None:
                model[key] = fold((model[key], value)) if key in model else value
        assert table.values().tolist() == table[convert(list(model))].tolist() == [*model.values()]

    def test_batches_of_any_rank(self, make):
        table = make("M8[D]", "str", value_shape=2)
        days = np.array([["NaT", 1], [2, "NaT"]], object).astype("M8[D]")
        table.insert(days, [[None, ["a", "b"]], [["c", "d"], [b"\xff", None]]], skip_nulls=True)
        table.insert(None, ["x", "y"], skip_nulls=True)
        table.insert([None], [None], skip_nulls=True)
        assert len(table) == 2 and table[days[[0, 1], [1, 0]]].tolist() == [["a", "b"], ["c", "d"]]

    def test_other_faults_keep_their_positions(self, make):
        counts, names = make("int8", "int8"), make("str", "str")
        counts.accumulate([None, 1, 1], [999, 2, 3], skip_nulls=True)
        assert entries(counts) == [(1, 5)]
        for table, keys, values, message in [
            (counts, [None, 999], 1, "Key at position 1 does not fit"),
            (counts, [None, 2], [1, 999], "Value at position 1 does not fit"),
            (counts, [None, 2], [1, None], "Value at position 1 is null"),
            (counts, [None, 2], [1], "Expected shape"),
            (names, [None, b"\xff"], "a", "Key at position 1 is not valid"),
            (names, [None, "a"], ["a", b"\xff"], "Value at position 1 is not valid"),
        ]:
            with pytest.raises(nt.InvalidArgumentError, match=message):
                table.insert(keys, values, skip_nulls=True)
        assert entries(counts) == [(1, 5)] and len(names) == 0

    def test_zones_are_kept(self):
        table, times = nt.HashTable("M8[s]", "int8"), pd.to_datetime(["2026-01-01", None])
        table.insert(times.tz_localize("UTC"), 1, skip_nulls=True)
        with refused(table, nt.DTypeError, "zone"):
            table.insert(times, 1, skip_nulls=True)
