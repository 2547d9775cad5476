"""Given ids, defaults, packed strings, slices of an export, scalars, bytes and typed loading."""

import multiprocessing.reduction
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndtable as nt
from support.table_checks import KEY_DTYPES, assert_same, entries, numbered, raises

LONG = "a string too long to lie within its cell"


class TestFromKeys:
    @given(
        dtype=st.sampled_from(KEY_DTYPES),
        ids=st.lists(st.integers(0, 5000), unique=True, max_size=99),
    )
    def test_it_has_just_those_ids_and_fills_the_gaps(self, dtype, ids):
        keys, more = np.split(numbered(np.arange(len(ids) + 20), dtype), [len(ids)])
        index = nt.Index.from_keys(keys, ids)
        for index in (nt.from_bytes(index.to_bytes()), index):  # noqa: B020
            assert (index[keys].tolist(), index.id_bound) == (ids, max(ids, default=-1) + 1)
            assert index.add(more).tolist() == [id for id in range(200) if id not in ids][:20]

    def test_positions_and_vectors(self):
        index = nt.Index.from_keys([["a", LONG], [LONG, "a"]], key_ndim=1)
        assert (index.key_shape, index[[LONG, "a"]]) == ((2,), 1)
        assert nt.Index.from_keys(pa.array(["b", "a"]).dictionary_encode(), [3, 1])["a"] == 1

    def test_one_far_id_takes_little_time_and_room(self):
        index = nt.Index.from_keys([7, 8], [50_000_000, 1])
        assert index.add([9, 7]).tolist() == [0, 50_000_000]

    @pytest.mark.parametrize(
        ("keys", "ids", "message"),
        [
            (["a", "b", "c", "b"], None, "The keys at positions 1 and 3 are equal"),
            (np.arange(9000) % 8999, np.arange(9000), "The keys at positions 0 and 8999 are equal"),
            (["a", "b", "c"], [4, 0, 4], "Id 4 stands at both positions 0 and 2"),
            (["a", "b"], [0, -1], "Id -1 at position 1 is negative"),
            (["a", "b"], [0, None], "Id at position 1 is null"),
            (["a", None], None, "Key at position 1 is null"),
            (["a", "b"], [0], "Expected shape [2] for id, got [1]"),
        ],
    )
    def test_bad_input(self, keys, ids, message):
        with raises(nt.InvalidArgumentError, message):
            nt.Index.from_keys(keys, ids)

    def test_other_refusals(self):
        for vocabulary in ({"oak": 1, "elm": 0}, {5: 1}, {}):
            with pytest.raises(nt.DTypeError, match=r"keys\(\) and its values\(\)"):
                nt.Index.from_keys(vocabulary)
        for keys in ("oak", [[1, 2]]):
            with pytest.raises(nt.InvalidArgumentError, match="vector of keys"):
                nt.Index.from_keys(keys)
        with pytest.raises(nt.DTypeError):
            nt.Index.from_keys(["a"], [1.0])
        with pytest.raises(nt.ResourceExhaustedError, match="limit"):
            nt.Index.from_keys(["a"], [2**32])


@pytest.mark.parametrize("size", [0, 5, 20_000])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, np.int32, pa.array])
def test_an_index_takes_a_default_for_each_key(size, form):
    index, keys = nt.Index.from_keys(np.arange(0, size, 2)), np.arange(size)
    ids, found = index.lookup(keys, form(-keys), return_found=True)
    assert_same(found, keys % 2 == 0)
    assert_same(ids, np.where(found, keys // 2, -keys))
    assert index.lookup(-1, 9, return_found=True) == (9, False)


class TestKeysAt:
    @pytest.mark.parametrize("dtype", ["int16", "str", "bytes"])
    @pytest.mark.parametrize("shape", [(), (2,)])
    def test_each_form_of_default(self, dtype, shape):
        keys = numbered(np.arange(10, 22), dtype).reshape(6, 2)[
            (slice(None), *([] if shape else [0]))
        ]
        index, ids = (
            nt.Index.from_keys(keys[:2], [0, 2], key_ndim=len(shape)),
            [2, 1, -1, None, 2**63, 0],
        )
        own, scalar = keys.tolist(), keys.ravel().tolist()[-1]
        filled = [scalar] * 2 if shape else scalar
        for default, misses in ((scalar, [filled] * 4), (own[3], [own[3]] * 4), (keys, own[1:5])):
            assert index.keys_at(ids, default).tolist() == [own[1], *misses, own[0]]

    def test_a_default_must_suit_the_keys(self):
        index = nt.Index.from_keys(["a"])
        for default in (1, b"\xff", ["a", "b"], [None]):
            with pytest.raises(nt.InvalidArgumentError, match=r"[Dd]efault"):
                index.keys_at([3], default)
        assert np.isnat(nt.Index("M8[s]").keys_at(0, np.datetime64("NaT", "s")))


class TestPacked:
    @pytest.mark.parametrize("dtype", ["str", "bytes"])
    @pytest.mark.parametrize("size", [0, 3, 30_000])
    @pytest.mark.parametrize("mmap", [False, True])
    def test_strings_come_packed(self, dtype, size, mmap, tmp_path):
        words, ids = numbered(np.arange(size), dtype).tolist(), np.arange(size)[::-1]
        table, index = nt.HashTable(dtype, dtype, value_shape=2), nt.Index(dtype)
        table.insert(words, [[word, word[:0]] for word in words])
        index.add(words)
        for number, stored in enumerate([table, index]):
            stored.save(tmp_path / str(number))
        table, index = (nt.load(tmp_path / name, mmap=mmap) for name in "01")
        values, found = table.lookup(words, packed=True, return_found=True)
        assert (
            values.shape == (size, 2) and values.tolist() == table[words].tolist() and found.all()
        )
        assert [part.tolist() for part in table.export(packed=True)] == [words, values.tolist()]
        column = pa.array(index.keys_at(ids, packed=True))
        column.validate(full=True)
        assert column.to_pylist()[::-1] == index.export(packed=True)[0].tolist() == words

    def test_numbers_are_unaffected(self):
        table, index = nt.HashTable.from_arrays([1], [2]), nt.Index.from_keys([1])
        results = [table.lookup([1], packed=True), *table.export(packed=True)]
        results += [index.keys_at([0], packed=True), *index.export(packed=True)]
        assert {type(result) for result in results} == {np.ndarray}

    def test_text_that_is_not_utf8_never_reaches_arrow(self):
        stored = pickle.dumps(nt.Index.from_keys(["oak"]).keys_at([0], packed=True))
        with pytest.raises(nt.InvalidArgumentError, match="UTF-8"):
            pa.array(pickle.loads(stored.replace(b"oak", b"o\xffk")))


bounds = st.one_of(st.integers(-7, 7), st.sampled_from([-(2**70), 2**70]))


@given(start=bounds, stop=st.one_of(st.none(), bounds))
def test_an_export_is_sliced_as_a_list_is(start, stop):
    table = nt.HashTable.from_arrays([LONG, "b", "c", "d", "e"], np.arange(10).reshape(5, 2))
    table.remove("b")
    keys, values = table.export(start, stop)
    assert list(zip(keys.tolist(), values.tolist(), strict=True)) == entries(table)[start:stop]
    assert values.shape[1:] == (2,)


@pytest.mark.parametrize("scalar", [7, 0.5, "short", LONG])
@pytest.mark.parametrize("shape", [(), (3,), (9, 2), (0,)])
@pytest.mark.parametrize("size", [0, 4, 40_000])
def test_insert_spreads_a_scalar(scalar, shape, size):
    keys, table = np.arange(size) // 2, nt.HashTable("int64", type(scalar), value_shape=shape)
    table.insert([0, -1], np.stack([table.default] * 2))
    table.insert(keys, scalar)
    assert np.array_equal(table[-1], table.default)
    assert table[keys].ravel().tolist() == [scalar] * (size * int(np.prod(shape)))
    assert len(table) == max(size // 2, 1) + 1


def filled_tables():
    tables = nt.HashTable("str", "int64"), nt.Index("str"), nt.EmbeddingTable("str", 2)
    tables[0].insert([LONG, "b", "c"], 3)
    tables[1].add([LONG, "b", "c"])
    tables[2].update([LONG, "b", "c"], np.ones((3, 2)), nt.optim.Adam(1))
    for table in tables:
        table.remove("b")
    return tables


@pytest.mark.parametrize("number", range(3))
def test_bytes_are_a_file_and_always_the_same(number, tmp_path):
    table = filled_tables()[number]
    stored = table.to_bytes()
    assert type(stored) is bytes and stored == filled_tables()[number].to_bytes()
    (tmp_path / "plain").write_bytes(stored)
    table.save(tmp_path / "saved")
    saved = (tmp_path / "saved").read_bytes()
    copies = map(nt.from_bytes, [stored, bytearray(stored), memoryview(saved)])
    for other in (*copies, nt.load(tmp_path / "plain"), nt.load(tmp_path / "saved", mmap=True)):
        assert type(other) is type(table) and other.to_bytes() == stored
    for damaged in (b"", stored[:-1], stored[:-1] + b"\x55"):
        with pytest.raises(nt.DataLossError):
            nt.from_bytes(damaged)
    with pytest.raises(nt.DTypeError):
        nt.from_bytes("table.safetensors")


class Vocabulary(nt.Index):
    pass


def test_each_class_loads_only_its_own_files(tmp_path):
    tables = [*filled_tables(), nt.lookup.MutableHashTable("str", "int64", 0)]
    for table in tables:
        table.save(tmp_path / "table")
        assert type(nt.from_bytes((tmp_path / "table").read_bytes())) is type(table)
        for cls in (nt.HashTable, nt.Index, nt.EmbeddingTable):
            if cls is type(table):
                assert cls.load(tmp_path / "table", mmap=True).read_only
                assert entries(cls.load(tmp_path / "table")) == entries(table)
            else:
                with pytest.raises(nt.DTypeError, match=f"(Table|Index), not {cls.__name__}"):
                    cls.load(tmp_path / "table")


def test_a_subclass_loads_as_itself_also_in_a_worker(tmp_path):
    nt.Index("str").save(tmp_path / "index")
    mapped = Vocabulary.load(tmp_path / "index", mmap=True)
    sent = pickle.loads(multiprocessing.reduction.ForkingPickler.dumps(mapped))
    assert type(mapped) is type(sent) is Vocabulary and sent.read_only


@pytest.fixture(scope="module")
def mypy(tmp_path_factory):
    """Gives mypy's report on some code. The calls share its cache."""
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c"]
    folder = tmp_path_factory.mktemp("mypy")
    return lambda code: (
        subprocess.run([*command, code], cwd=folder, capture_output=True, text=True).stdout
    )


@pytest.mark.heavy
def test_the_types_help(mypy):
    code = """
import ndtable as nt
from ndtable.distributed import ShardedTable

def use(flag: bool, table: nt.HashTable, index: nt.Index, sharded: ShardedTable) -> None:
    table.lookup([1], return_found=flag, packed=flag), sharded.lookup([1], return_found=flag)
    index.lookup([1], return_found=flag), index.add([1], return_new=flag)
    table.export(packed=flag), nt.string_join(["a"], packed=flag)
    values, found = table.lookup([1], return_found=True)
    found.all(), table.key_dtype.kind, index.export()[0].tolist()
    nt.Index.load("vocabulary").lookpu([1])
"""
    report = mypy(code)
    assert '"Index" has no attribute "lookpu"' in report and "Found 1 error" in report


@pytest.mark.heavy
def test_every_kind_of_input_has_the_type_of_one(mypy):
    code = """
import array, collections, datetime, uuid
import numpy as np, polars as pl, torch
import ndtable as nt, ndtable.torch as ntt

def use(index: nt.Index, table: nt.EmbeddingTable, words: dict[str, int]) -> None:
    index.add(7), index.add("oak"), index.add(b"oak"), index.add(bytearray()), index.add(None)
    index.add(np.int8(7)), index.add(uuid.uuid4()), index.add(datetime.datetime.now())
    index.add(datetime.timedelta(1)), index.add(memoryview(b"oak")), index.lookup([], default=0)
    index.add([[1, None], [2, 3]]), index.add((1, "oak")), index.add(range(3)), index.add({1, 2})
    index.add(words.keys()), index.add(array.array("q")), index.add(collections.deque([1]))
    index.add(np.arange(3)), index.add(np.ma.arange(3)), index.add(torch.arange(3))
    index.add(pl.Series([1])), index.add(pl.DataFrame()), index.add({"tree": [1], "age": [2]})
    index.add(nt.string_join(["a"], packed=True)), nt.Ragged([[1]]).map(index.add), 7 in index
    table.lookup(nt.Ragged([[1]]), pool="sum", weights=[0.5]), table[1, 2]
    table[["oak"]] = np.ones((1, 2))
    ntt.EmbeddingBag("int64", 2).forward(torch.arange(3), torch.tensor([0]))
    index.add(word for word in words)
    index.add(words.keys)
"""
    report = mypy(code)
    wrong = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert wrong == {code.count("\n") - 1, code.count("\n")}, report
