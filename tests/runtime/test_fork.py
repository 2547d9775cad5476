"""A forked child has a whole table and a working pool. Each test forks its own interpreter."""

import itertools
import os
import signal
import traceback

import numpy as np
import pytest

import ndtable as nt
from support.concurrency import while_running
from support.table_checks import numbered

pytestmark = pytest.mark.posix

SECONDS_BEFORE_A_HANG = 60


def exit_code_of_child(function):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        signal.alarm(SECONDS_BEFORE_A_HANG)
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def table_used_with_threads():
    nt.set_num_threads(4)
    keys = np.arange(100_000)
    table = nt.HashTable.from_arrays(keys, 2 * keys)
    assert np.array_equal(table[keys], 2 * keys)
    return table, keys


def fork_after_threaded_calls():
    table, keys = table_used_with_threads()

    def grandchild():
        assert np.array_equal(table[keys], -keys)

    def child():
        assert np.array_equal(table[keys], 2 * keys)
        assert len(os.listdir("/proc/self/task")) > 1  # a pool of its own
        table.insert(keys, -keys)
        assert exit_code_of_child(grandchild) == 0

    assert exit_code_of_child(child) == 0
    return np.array_equal(table[keys], 2 * keys)


@pytest.mark.linux
def test_a_child_has_its_own_table_and_pool(isolated):
    assert isolated(fork_after_threaded_calls)


def fork_during_calls(dtype, size):
    nt.set_num_threads(2)
    keys = numbered(range(size), dtype)
    table, index = nt.HashTable.from_arrays(keys, keys[[0] * size]), nt.Index(dtype)
    versions = itertools.cycle([keys[[number] * size] for number in (1, 2, 3)])

    def insert():
        table.insert(keys, next(versions))

    def grow():
        index.add(keys)
        index.clear()

    def child():
        assert len(set(table[keys].tolist())) == 1
        assert len(index) in (0, size)
        assert np.array_equal(index.copy().add(keys), np.arange(size))
        index.clear()
        assert table.remove(keys) == size

    def fork():
        for _ in range(12):
            assert exit_code_of_child(child) == 0
        return len(table)

    return while_running([insert, grow, lambda: table.lookup(keys)], fork)


@pytest.mark.parametrize(("dtype", "size"), [("int64", 100), ("int64", 70_000), ("str", 20_000)])
def test_a_fork_while_other_threads_write_and_read(dtype, size, isolated):
    assert isolated(fork_during_calls, dtype, size) == size


def look_up_in_a_data_loader():
    import torch

    table, keys = table_used_with_threads()

    def collate(batch):
        return torch.utils.data.get_worker_info().id, torch.from_numpy(table[batch])

    loader = torch.utils.data.DataLoader(
        torch.from_numpy(keys).split(25_000),
        batch_size=None,
        collate_fn=collate,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=SECONDS_BEFORE_A_HANG,
    )
    workers, values = zip(*loader, strict=True)
    assert np.array_equal(torch.cat(values).numpy(), 2 * keys)
    return workers


@pytest.mark.heavy
def test_a_data_loader_with_two_forked_workers(isolated):
    assert isolated(look_up_in_a_data_loader) == (0, 1, 0, 1)


def fork_after_threaded_torch():
    import torch

    torch.set_num_threads(2)
    torch.ones(4_000_000).sum()
    lists = [list(torch.ones(shape)) for shape in [(4, 50_000), (40, 2**14), (20_000, 3)]]

    def child():
        for rows in lists:
            table = nt.HashTable("int64", "float32", value_shape=len(rows[0]))
            table.insert(np.arange(len(rows)), rows)
            assert (table.export()[1] == 1).all()

    return exit_code_of_child(child)


@pytest.mark.heavy
def test_a_child_reads_torch_rows_without_the_threads_that_torch_has_lost(isolated):
    assert isolated(fork_after_threaded_torch) == 0


def pin_a_child(chosen, is_used_first):
    if chosen:
        nt.set_num_threads(chosen)
    keys, inherited = np.arange(100_000), nt.get_num_threads()
    index = nt.Index.from_keys(keys)
    index.lookup(keys)

    def threads_after_a_large_call():
        assert np.array_equal(index[keys], keys)
        return len(os.listdir("/proc/self/task")), nt.get_num_threads()

    def pinned():
        if is_used_first:
            assert (index[7], nt.get_num_threads()) == (7, inherited)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert threads_after_a_large_call() == (1, 1)
        nt.set_num_threads(3)
        assert threads_after_a_large_call() == (3, 3)

    def free():
        assert threads_after_a_large_call() == (inherited, inherited)

    return exit_code_of_child(pinned), exit_code_of_child(free), nt.get_num_threads() - inherited


@pytest.mark.native
@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2,
    reason="needs CPUs to give up",
)
@pytest.mark.parametrize(("chosen", "is_used_first"), [(None, False), (None, True), (4, False)])
def test_a_child_that_pins_itself_to_one_cpu_uses_one_thread(chosen, is_used_first, isolated):
    assert isolated(pin_a_child, chosen, is_used_first) == (0, 0, 0)
