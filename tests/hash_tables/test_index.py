"""`Index`: which key gets which id."""

import pickle

import numpy as np
import pytest

import ndtable as nt
from support.table_checks import KEY_DTYPES, array, assert_same, entries, numbered, refused


@pytest.fixture
def index():
    index = nt.Index("str")
    index.add(["a", "b", "c", "d"])
    return index


@pytest.mark.parametrize("key_shape", [(), (3,)])
@pytest.mark.parametrize("dtype", KEY_DTYPES)
def test_ids_count_in_first_seen_order(dtype, key_shape):
    numbers = np.multiply.outer([[9, 4], [9, 16]], np.ones(key_shape, int))
    index, keys = nt.Index(dtype, key_shape=key_shape), numbered(numbers, dtype)
    ids, new = index.add(keys, return_new=True)
    assert_same(ids, np.array([[0, 1], [0, 2]]))
    assert_same(new, np.array([[True, True], [False, True]]))
    assert_same(index[keys], ids)
    assert_same(index.keys_at(ids), keys)
    assert_same(index.export()[0], keys[new])
    assert not index.add(keys, return_new=True)[1].any()


def test_one_key_gives_scalars(index):
    assert (index.add("e"), index["b"], index.keys_at(2)) == (4, 1, "c")
    assert (type(index.add("e")), type(index["b"])) == (np.int64, np.int64)
    assert type(index.keys_at(2)) is str


def test_a_new_key_takes_the_lowest_free_id(index):
    assert index.remove(["d", "a", "c"]) == 3
    assert (len(index), index.id_bound) == (1, 4)
    assert index.add(["x", "b", "y", "x", "z", "w"]).tolist() == [0, 1, 2, 0, 3, 4]
    assert entries(index) == [("x", 0), ("b", 1), ("y", 2), ("z", 3), ("w", 4)]


def test_ids_survive_growth_and_removal(index):
    index.remove("b")
    others = numbered(range(100_000), "str")
    assert_same(index.add(others), np.r_[1, 4:100_003])
    index.remove(others)
    assert entries(index) == [("a", 0), ("c", 2), ("d", 3)]


@pytest.mark.parametrize(
    "duplicate", [nt.Index.copy, lambda index: pickle.loads(pickle.dumps(index))]
)
def test_a_copy_gives_the_same_next_ids(index, duplicate):
    index.remove(["d", "b"])
    for each in (duplicate(index), index):
        assert each.id_bound == 4
        assert each.add(["x", "y", "z"]).tolist() == [1, 3, 4]


def test_only_clear_lowers_the_bound(index):
    index.remove(["a", "b", "c", "d"])
    assert (len(index), index.id_bound) == (0, 4)
    index.clear()
    assert index.id_bound == 0
    assert index.add("z") == 0


@pytest.mark.parametrize("default", [0, -(2**63), np.int8(7)])
def test_the_default_of_a_lookup(index, default):
    assert index.lookup(["b", "z", None], default).tolist() == [1, default, default]


@pytest.mark.parametrize("number", [1.0, "1", [1, 2], 2**63])
def test_a_default_or_null_id_is_one_int64(index, number):
    with pytest.raises(nt.InvalidArgumentError, match=r"[Dd]efault value"):
        index.lookup(["a"], number)
    with refused(index, nt.InvalidArgumentError, "null_id"):
        index.add(["z"], null_id=number)


def test_a_null_key_needs_null_id(index):
    with refused(index, nt.InvalidArgumentError, "position 1 is null"):
        index.add(["z", None])
    ids, new = index.add([None, "", None], return_new=True, null_id=0)
    assert (ids.tolist(), new.tolist()) == ([0, 4, 0], [False, True, False])


@pytest.mark.parametrize(("dtype", "bad"), [("int8", 300), ("str", "\ud800"), ("str", b"\xff")])
def test_null_id_does_not_excuse_a_key_that_does_not_fit(dtype, bad):
    index = nt.Index(dtype)
    with refused(index, nt.InvalidArgumentError, "position 1"):
        index.add([None, bad], null_id=-1)


@pytest.mark.parametrize("bad", [-1, 1, 4, 2**32, 2**63 - 1, 2**64, None, 0.0, True])
def test_keys_at_refuses_an_id_that_is_not_in_use(index, bad):
    index.remove("b")
    with pytest.raises(nt.InvalidArgumentError, match="position 1"):
        index.keys_at([0, bad])


def test_an_empty_index():
    index = nt.Index("uint16", key_shape=(2,))
    assert_same(index.add([]), array([], "int64"))
    assert_same(index.keys_at([]), np.zeros((0, 2), np.uint16))
    assert_same(index.export()[0], np.zeros((0, 2), np.uint16))
    assert_same(index.export()[1], array([], "int64"))
    assert repr(index) == "<Index uint16[2], 0 entries>"


@pytest.mark.parametrize("repeats", [0, 1, 1000, 20_000])
def test_a_large_build_numbers_keys_as_first_seen_wherever_they_repeat(repeats):
    rng = np.random.default_rng(repeats)
    keys = rng.permutation(2**40 + np.arange(400_000) * 7)
    keys[rng.integers(len(keys), size=repeats)] = keys[rng.integers(len(keys), size=repeats)]
    ids = {key: rank for rank, key in enumerate(dict.fromkeys(keys.tolist()))}
    index, table = nt.Index("int64"), nt.HashTable("int64", "int64")
    assert index.add(keys).tolist() == index[keys].tolist() == [ids[key] for key in keys.tolist()]
    table.insert(keys, np.arange(len(keys)))
    last = {key: position for position, key in enumerate(keys.tolist())}
    assert [part.tolist() for part in table.export()] == [list(last), list(last.values())]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("distinct", [1, 100, 3_000, 40_000])
@pytest.mark.parametrize("spell", [int, lambda number: "k" * (number % 40) + str(number)])
def test_a_batch_far_larger_than_its_table_agrees_with_a_dict(
    distinct, spell, threads, set_threads
):
    set_threads(threads)
    rng = np.random.default_rng(distinct)
    keys = [spell(number) for number in (rng.zipf(1.1, 200_000) % distinct).tolist()]
    ids = {key: rank for rank, key in enumerate(dict.fromkeys(keys))}
    index = nt.Index(type(keys[0]))
    assert index.add(keys).tolist() == [ids[key] for key in keys]
    for most in (distinct, 50 * distinct):  # mostly hits, and mostly misses
        queries = [spell(number) for number in rng.integers(most, size=200_000).tolist()]
        assert index[3 * queries].tolist() == 3 * [ids.get(key, -1) for key in queries]


@pytest.mark.parametrize("run", [2, 7, 30_000])
@pytest.mark.parametrize("spell", [int, str, lambda number: f"{number:x>30}"])
def test_keys_that_come_in_runs_get_the_ids_of_a_dict(run, spell):
    keys = [spell(position // run % 5000) for position in range(100_000)]
    ids = {key: rank for rank, key in enumerate(dict.fromkeys(keys))}
    assert nt.Index(type(keys[0])).add(keys).tolist() == [ids[key] for key in keys]


def test_a_null_within_a_run_is_not_the_key_that_it_hides():
    keys = np.arange(10_000) // 50
    nulls = np.random.default_rng(1).random(len(keys)) < 0.3
    ids = nt.Index("int64").add(np.ma.MaskedArray(keys, nulls), null_id=-1)
    assert ids.tolist() == np.where(nulls, -1, keys).tolist()
