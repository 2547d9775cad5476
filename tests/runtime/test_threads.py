"""The thread pool, and tables that Python threads share."""

import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndtable as nt
from support.concurrency import while_running
from support.table_checks import assert_same, numbered


def results_of_every_call(dtype, size):
    keys = numbered(np.random.default_rng(size).integers(0, size + 1, size), dtype)
    table, index = nt.HashTable(dtype, "float32", value_shape=(9,)), nt.Index(dtype)
    strings = nt.HashTable.from_arrays(keys[::2], keys[::2])
    values = np.random.default_rng(0).random((size, 9))
    table.insert(keys[::2], values[::2])
    results = [*table.lookup(keys, values, return_found=True), strings[keys]]
    table.accumulate(keys, values)
    results += index.add(keys, return_new=True)
    results += [np.array([each.remove(keys[::3]) for each in (table, index)])]
    results += [index[keys], index.contains(keys), index.add(keys[::-1])]
    return [*results, *table.export(), *index.export()]


@pytest.mark.parametrize("size", [0, 1, 16, 40_000])
@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_results_do_not_depend_on_the_thread_count(dtype, size, set_threads):
    set_threads(1)
    expected = results_of_every_call(dtype, size)
    for count in (2, 64):
        set_threads(count)
        assert nt.get_num_threads() == count
        for got, wanted in zip(results_of_every_call(dtype, size), expected, strict=True):
            assert got.shape == wanted.shape
            assert np.array_equal(got, wanted)


@pytest.mark.parametrize("count", [0, -1, 1025, 1.5, None])
def test_a_bad_thread_count(count):
    before = nt.get_num_threads()
    with pytest.raises(nt.InvalidArgumentError):
        nt.set_num_threads(count)
    assert nt.get_num_threads() == before


@pytest.mark.linux
def test_the_count_follows_the_affinity(run_python):
    code = f"""if True:
        import os
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        import ndtable
        print(ndtable.get_num_threads())
    """
    assert run_python(code, NDTABLE_NUM_THREADS="") == "1"
    assert run_python(code, NDTABLE_NUM_THREADS="3") == "3"


def test_the_count_follows_the_environment(run_python):
    code = """if True:
        try:
            import ndtable
            print(ndtable.get_num_threads())
        except ValueError as error:
            print(error)
    """
    assert run_python(code, NDTABLE_NUM_THREADS="3") == "3"
    assert "NDTABLE_NUM_THREADS must be" in run_python(code, NDTABLE_NUM_THREADS="many")


def write_among_readers(dtype, size):
    """Each write changes every value, or every key's presence, so a part of one would show."""
    keys = numbered(range(size), dtype)
    table = nt.HashTable(dtype, dtype)

    def read():
        assert len(set(table.lookup(keys).tolist())) == 1
        assert len(table) in (0, size)

    def export():
        values = table.copy().export()[1].tolist()
        assert (len(values), len(set(values))) in ((0, 0), (size, 1))

    def peek():
        assert len(set(table.contains(keys[[0, -1]]).tolist())) == 1

    def write():
        for round_ in range(4):
            for number, call in enumerate((table.insert, table.insert, table.import_values)):
                call(keys, np.broadcast_to(numbered([10 * round_ + number], dtype), size))
            table.clear() if round_ % 2 else table.remove(keys)
        return len(table)

    return while_running([read, read, export, peek], write)


@pytest.mark.parametrize(("dtype", "size"), [("int64", 100), ("int64", 70_000), ("str", 20_000)])
def test_readers_see_whole_batches_and_never_starve_a_writer(dtype, size, isolated):
    assert isolated(write_among_readers, dtype, size) == 0


def unique_while_the_threads_change():
    keys, counts = np.arange(300_000) << 40, itertools.cycle([1, 2])

    def calls():
        return sum(not np.array_equal(nt.unique(keys, sorted=False), keys) for _ in range(40))

    return while_running([lambda: nt.set_num_threads(next(counts))], calls)


def test_the_number_of_threads_may_change_during_a_call(isolated):
    assert isolated(unique_while_the_threads_change) == 0


def count_in_threads():
    counts, index = nt.HashTable("int64", "int64"), nt.Index("int64")
    batches = [np.random.default_rng(n).integers(0, 50_000, 4**n) for n in range(9)] * 8

    def count(keys):
        nt.set_num_threads(len(keys) % 3 + 1)
        counts.accumulate(keys, 1)
        ids, new = index.add(keys, return_new=True)
        assert_same(index.keys_at(ids), keys)
        return int(new.sum())

    with ThreadPoolExecutor(8) as pool:
        added = sum(pool.map(count, batches))
    keys, expected = np.unique(np.concatenate(batches), return_counts=True)
    assert_same(counts[keys], expected)
    assert_same(np.sort(index[keys]), np.arange(len(keys)))
    return added - len(keys)


def test_writers_lose_nothing(isolated):
    assert isolated(count_in_threads) == 0


def calls_that_let_another_thread_run():
    keys = np.arange(500_000)
    table, index = nt.HashTable.from_arrays(keys, keys), nt.Index("int64")
    calls = {
        "lookup": lambda: table.lookup(keys),
        "insert": lambda: table.insert(keys, keys),
        "add": lambda: index.add(keys),
    }
    sys.setswitchinterval(1e6)  # so that a thread runs only if this one lets go of the GIL
    released = []
    for name, call in calls.items():
        gate = threading.Event()
        other = threading.Thread(target=lambda g=gate, n=name: (g.wait(), released.append(n)))
        other.start()
        gate.set()
        for _ in range(200):
            if name not in released:
                call()
        assert name in released
        other.join()
    return released


def test_long_calls_release_the_gil(isolated):
    assert isolated(calls_that_let_another_thread_run) == ["lookup", "insert", "add"]


def use_the_table_while_it_reads_an_input():
    index = nt.Index("str")

    class Lazy:
        def __array__(self, dtype=None, copy=None):
            index.add("inner")
            return np.array(["outer"])

    return index.add([Lazy()]).tolist()


def test_an_input_may_call_the_table(isolated):
    assert isolated(use_the_table_while_it_reads_an_input) == [[1]]


def sizes_after_interrupts():
    keys, sizes = np.arange(300_000, dtype=np.int32), set()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for step in range(1, 11):
        table = nt.HashTable("int64", "int64")
        try:
            signal.setitimer(signal.ITIMER_REAL, step / 2000)
            while True:
                table.accumulate(keys, 1)
        except KeyboardInterrupt:
            sizes.add((len(table), len(np.unique(table[keys]))))
    return sorted(sizes)


@pytest.mark.posix
def test_an_interrupt_leaves_the_batch_whole_or_absent(isolated):
    assert set(isolated(sizes_after_interrupts)) <= {(0, 1), (300_000, 1)}
