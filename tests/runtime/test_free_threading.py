"""What the GIL would protect. These tests pass on any build, and bite on a free-threaded one."""

import contextlib
import gc
import pickle
import sys
import sysconfig
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ndtable as nt
from support.concurrency import while_running

THREADS = 8


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL")
def test_importing_leaves_the_gil_off(run_python, monkeypatch):
    monkeypatch.delenv("PYTHON_GIL", raising=False)
    assert run_python("import sys, ndtable; print(sys._is_gil_enabled())") == "False"


def at_once(call):
    """The results of `call(thread)` in several threads that start together."""
    barrier = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda thread: (barrier.wait(), call(thread))[1], range(THREADS)))


def read_lists_that_another_thread_refills(size):
    """Each item is a new object that only its list keeps alive, and always has the same value."""
    words = [f"word {number:050}" for number in range(size)]
    index = nt.Index.from_keys(words)
    numbers = nt.Index.from_keys(np.arange(size) + 2**40)
    pairs = nt.Index.from_keys(np.arange(2 * size).reshape(size, 2) + 2**40, key_ndim=1)
    readers = [
        (index.lookup, lambda n: f"word {n:050}"),
        (numbers.lookup, lambda n: n + 2**40),
        (pairs.lookup, lambda n: [2 * n + 2**40, 2 * n + 1 + 2**40]),
        (lambda items: nt.decode_raw(items, "int64").ravel(), lambda n: n.to_bytes(8, "little")),
    ]
    for read, make in readers:
        items = [make(number) for number in range(size)]

        def refill(items=items, make=make):
            items[:] = [make(number) for number in range(size)]
            items.extend(map(make, range(size, 2 * size)))  # which moves the list's memory
            del items[size:]

        def read_often(read=read, items=items):
            for _ in range(200_000 // size):
                with contextlib.suppress(nt.InvalidArgumentError):  # if the length has changed
                    assert read(items)[:size].tolist() == list(range(size))

        while_running([refill], read_often)
        assert read(items).tolist() == list(range(size))
    return True


@pytest.mark.parametrize("size", [100, 5000])
def test_another_thread_may_replace_the_items_of_a_list(size, isolated, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "debug")
    assert isolated(read_lists_that_another_thread_refills, size)


def read_rows_that_another_thread_changes():
    """The first row and the last grow and shrink in turn. Each holds only its own number."""
    rows = [[number] * (1 + number % 3) for number in range(50)]

    def change():
        for row in (rows[0], rows[-1]):
            row.append(row[0])
            time.sleep(0)
            row.pop()

    def read_often():
        for _ in range(5000):
            ragged = nt.Ragged(rows)
            assert np.array_equal(ragged.values, np.repeat(range(50), np.diff(ragged.offsets)))

    while_running([change], read_often)
    return True


def test_a_row_that_changes_gives_no_key_to_another(isolated):
    assert isolated(read_rows_that_another_thread_changes)


@pytest.mark.parametrize("module", ["numpy.ma", "pandas", "pyarrow", "torch"])
def test_a_module_that_another_thread_has_begun_to_import_is_not_used(module, monkeypatch):
    stored, objects = pickle.dumps(nt.Index.from_keys([1, 2])), np.array([2, 1, 2], object)
    monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
    assert pickle.loads(stored).lookup(range(3)).tolist() == [-1, 0, 1]
    assert nt.unique(objects).tolist() == [1, 2]


def make_first_calls_at_once():
    """Each call fills caches on its first use."""
    calls = [
        lambda: nt.Index.from_keys(pd.Series([5, 7])).lookup(pd.Index([7])),
        lambda: nt.Index.from_keys(pa.array(["a", "b"])).lookup(pa.chunked_array([["b"]])),
        lambda: nt.Index.from_keys(np.array(["a", "b"], "T")).lookup(["b"]),
        lambda: nt.Index.from_keys(np.array([1, 2], "M8[s]")).lookup([np.datetime64(2, "s")]),
        lambda: nt.HashTable.from_arrays([3], np.ones(1, ml_dtypes.bfloat16)).lookup([3]),
        lambda: nt.index_of(np.array([2.5]), np.array([0.5, 2.5])),
    ]

    def call_all():
        return [at_once(lambda _, call=call: float(call()[0])) for call in calls]

    def collect():
        gc.collect(0)
        time.sleep(0.005)  # or the others would hardly run

    return while_running([collect], call_all) == [[1] * THREADS] * len(calls)


def test_threads_may_make_the_first_calls_at_once_beside_the_collector(isolated):
    assert isolated(make_first_calls_at_once)


def make_small_calls_at_once():
    index, counts = nt.Index("str"), nt.HashTable("int64", "int64")
    words, rounds = [f"word {number}" for number in range(50)], 500

    def call(thread):
        ids = {}
        for step in range(rounds):
            word = words[(step * (thread + 1)) % len(words)]
            own = int(index.add([word])[0])
            assert ids.setdefault(word, own) == own
            counts.accumulate([own, -1], 1)
        return ids

    for ids in at_once(call):
        assert index.lookup(list(ids)).tolist() == list(ids.values())
    assert len(index) == len(words)
    assert counts.values().sum() == 2 * counts[-1] == 2 * THREADS * rounds
    return True


def test_small_calls_from_many_threads_lose_nothing(isolated):
    assert isolated(make_small_calls_at_once)


def test_threads_never_see_part_of_a_collections_update_or_deadlock():
    tables = {name: nt.EmbeddingTable("int64", 1, init_scale=0) for name in "abcd"}
    orders = [nt.EmbeddingCollection(dict(order(tables.items()))) for order in (list, reversed)]
    batch, mixed = np.zeros((1, 4), int), []

    def work(features):
        for _ in range(300):
            features.update(batch, np.ones((1, 4)), nt.optim.SGD(1))
            mixed.append(np.ptp(features.lookup(batch)))

    threads = [threading.Thread(target=work, args=(one,), daemon=True) for one in orders * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(timeout=120)
    assert mixed == [0] * 1200 and orders[0].lookup(batch).tolist() == [[-1200] * 4]


def test_threads_that_publish_first_at_once_make_one_chain(tmp_path):
    table = nt.EmbeddingTable("int64", dim=2)
    versions = at_once(lambda thread: table.publish(tmp_path / f"{thread}.safetensors"))
    assert sorted(versions) == list(range(THREADS))
