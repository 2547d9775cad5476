"""Writes that are large enough to insert on several threads, and growth a segment at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import ndtable as nt
from support.concurrency import while_running

THREAD_COUNTS = [1, 2, 33]
SIZE = 200_000
# A table reserved for the first is full at the second, and has moved all segments by the third.
RESERVED, FULL, GROWN = 560_000, 700_000, 722_000


@pytest.fixture(params=THREAD_COUNTS)
def threads(request, set_threads):
    set_threads(request.param)


def drawn(size=SIZE):
    return np.random.default_rng(0).integers(0, size, size)


def first_seen_ids(numbers):
    _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[inverse]


def text(numbers):
    """Every third string is too long for its row."""
    prefixes = pa.array(["", "", "a prefix of some length, and "]).take(numbers % 3)
    return pc.binary_join_element_wise(prefixes, pa.array(numbers).cast(pa.string()), "")


PATTERNS = {
    "distinct": lambda: np.arange(SIZE),
    "distinct but the last": lambda: np.r_[np.arange(SIZE), SIZE - 9],
    "drawn": drawn,
    "tiled": lambda: np.tile(np.arange(SIZE // 4), 4),
    "sorted": lambda: np.sort(drawn() // 4),
    "one hot key": lambda: np.r_[np.arange(40_000), np.where(drawn() % 2, 40_000, drawn())],
}
FORMS = {
    "integers": ("int64", (), lambda numbers: numbers * 7919),
    "wide vectors": ("int64", (5,), lambda numbers: numbers[:, None] * np.arange(5)),
    "text": ("str", (), text),
    "dictionary": ("str", (), lambda numbers: text(numbers).dictionary_encode()),
    "records": ({"a": "str", "b": "int64"}, (), lambda at: {"a": text(at // 2), "b": at % 2}),
}


@pytest.mark.parametrize(
    ("pattern", "form"),
    [(pattern, "integers") for pattern in PATTERNS]
    + [("distinct but the last", "text")]
    + [("drawn", form) for form in FORMS if form != "integers"],
)
def test_ids_and_memory_do_not_depend_on_the_threads(pattern, form, set_threads):
    (dtype, shape, make), numbers = FORMS[form], PATTERNS[pattern]()
    batches = [make(part) for part in np.split(numbers, [60_000, 130_000])]
    wanted, sizes = first_seen_ids(numbers), set()
    for count in THREAD_COUNTS:
        set_threads(count)
        index = nt.Index(dtype, key_shape=shape)
        assert np.array_equal(np.concatenate([index.add(keys) for keys in batches]), wanted)
        assert np.array_equal(np.concatenate([index[keys] for keys in batches]), wanted)
        sizes.add((len(index), index.nbytes))
    assert len(sizes) == 1


@pytest.mark.parametrize("form", ["integers", "text"])
def test_nulls_get_no_id(form, threads):
    (dtype, _, make), numbers = FORMS[form], drawn()
    is_null, index = np.arange(SIZE) % 7 == 3, nt.Index(dtype)
    ids = index.add(pc.if_else(is_null, None, make(numbers)), null_id=-1)
    assert (ids[is_null] == -1).all()
    assert np.array_equal(ids[~is_null], first_seen_ids(numbers[~is_null]))
    assert len(index) == ids.max() + 1


def test_a_null_costs_nothing_of_a_long_key_in_the_table(set_threads):
    """If each null read the first key, this would take hours."""
    set_threads(2)
    index, numbers = nt.Index("str"), np.arange(5 * SIZE)
    index.add(["x" * (32 << 20)])
    ids = index.add(pc.if_else(numbers % 2 == 1, None, text(numbers)), null_id=-1)
    assert np.array_equal(ids, np.where(numbers % 2, -1, numbers // 2 + 1))


def test_holes_are_filled_first(threads):
    index, freed = nt.Index.from_keys(np.arange(SIZE)), np.arange(0, SIZE, 5)
    index.remove(freed)
    numbers = drawn()
    free_ids = np.r_[freed, SIZE : 2 * SIZE]
    assert np.array_equal(index.add(SIZE + numbers), free_ids[first_seen_ids(numbers)])


def test_values_follow_their_keys(threads):
    numbers, table = drawn(2 * SIZE), nt.HashTable("int64", "int64")
    table.insert(numbers[:SIZE], 0)
    table.accumulate(numbers, 1)
    keys, counts = table.export()
    assert np.array_equal(keys[first_seen_ids(numbers)], numbers)
    assert np.array_equal(counts, np.bincount(numbers)[keys])


def test_keys_and_threads_that_change_during_a_write(threads, set_threads):
    """The keys seem distinct at one moment, and repeat at the next."""
    contents, count = [drawn(), np.arange(SIZE)], nt.get_num_threads()
    numbers = contents[-1].copy()

    def refill():
        for content, other_count in zip(contents, [3, count], strict=True):
            numbers[...] = content
            set_threads(other_count)

    def build():
        indexes = [nt.Index("int64") for _ in range(3)]
        return [(index, index.add(numbers), index.add(numbers)) for index in indexes]

    for index, *results in while_running([refill], build):
        keys, ids = index.export()
        assert len(np.unique(keys)) == len(index) == max(map(np.max, results)) + 1
        assert np.array_equal(index[keys], ids)


def half_grown():
    """A table of the keys from 0 on, whose first segment has moved."""
    table, keys = nt.HashTable("int64", "int64"), np.arange(FULL)
    table.reserve(RESERVED)
    table.insert(keys[:RESERVED], keys[:RESERVED])
    table.insert(keys[RESERVED:], keys[RESERVED:])
    nbytes = table.nbytes
    table.insert(FULL, FULL)
    assert table.nbytes > nbytes
    return table


def assert_holds(table, keys):
    assert len(table) == len(keys)
    assert np.array_equal(table[keys], keys)
    assert not table.contains(-1 - keys).any()


def test_growth_by_small_batches(threads, tmp_path):
    table = half_grown()
    for size in range(len(table), GROWN, 4096):
        keys = np.arange(size + 4096)
        table.insert(keys[size:], keys[size:])
        assert_holds(table, keys)
        if size == FULL + 1 + 4096:
            table.save(tmp_path / "table")
            assert_holds(nt.load(tmp_path / "table", mmap=True), keys)
            assert_holds(table.copy(), keys)


@pytest.mark.parametrize("added", [18_000, SIZE, 4 * SIZE])
def test_a_large_batch_in_a_half_grown_table(added, set_threads):
    sizes = set()
    for count in THREAD_COUNTS:
        set_threads(count)
        table = half_grown()
        keys = np.arange(len(table) + added)
        table.insert(keys[-added:], keys[-added:])
        assert_holds(table, keys)
        sizes.add(table.nbytes)
    assert len(sizes) == 1


def test_a_half_grown_table_under_churn(threads):
    table = half_grown()
    size, step = len(table), 20_000
    for start in range(0, 8 * step, step):
        table.remove(np.arange(start, start + step))
        keys = np.arange(size + start, size + start + step)
        table.insert(keys, keys)
    assert_holds(table, np.arange(8 * step, 8 * step + size))


@pytest.mark.parametrize("size", [50_000, FULL, FULL + 1])
def test_a_large_write_that_fails_leaves_nothing(size, threads):
    times = np.arange(SIZE).astype("datetime64[s]")
    index, old = nt.Index(times.dtype), (-1 - np.arange(size)).astype(times.dtype)
    index.reserve(min(size, RESERVED))
    index.add(old[:RESERVED])
    index.add(old[RESERVED:])
    nbytes, times[-1] = index.nbytes, np.datetime64("NaT", "s")
    with pytest.raises(nt.InvalidArgumentError, match="is null"):
        index.add(times)
    assert (len(index), index.nbytes) == (size, nbytes)
    assert np.array_equal(index[old], np.arange(size))
    assert np.array_equal(index.add(times[:-1]), size + np.arange(SIZE - 1))
