"""What a load asks of memory and of the file system."""

import ctypes
import mmap
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import ndtable as nt
from support.memory import MIB, address_space
from support.table_checks import assert_same, numbered


def vectors(count):
    return nt.HashTable.from_arrays(np.arange(count), np.ones((count, 64), np.float32))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "table.safetensors")


def outcomes_of_loads_while_the_file_is_cut(path):
    vectors(200_000).save(path)
    content, outcomes = Path(path).read_bytes(), set()
    for delay in np.linspace(0, 0.02, 12):
        Path(path).write_bytes(content)
        cutter = threading.Timer(delay, os.truncate, [path, 4096])
        cutter.start()
        try:
            assert len(nt.load(path)) == 200_000
        except nt.DataLossError as error:
            outcomes.add(str(error).split(":")[0])
        cutter.join()
    return sorted(outcomes)


def test_a_file_that_is_cut_while_it_is_loaded(path, isolated):
    assert isolated(outcomes_of_loads_while_the_file_is_cut, path) == [
        "The table file is cut short"
    ]


def errors_of_loads_without_room(path):
    errors = []
    for mapped in (False, True):
        with address_space(16 * MIB), pytest.raises((MemoryError, OSError)) as caught:
            nt.load(path, mmap=mapped)
        errors.append(caught.typename)
    return errors


@pytest.mark.native
@pytest.mark.linux
def test_a_load_without_room(path, isolated):
    vectors(200_000).save(path)
    assert isolated(errors_of_loads_without_room, path) == ["ResourceExhaustedError"] * 2


def load_with_room_for_one_copy(path):
    """So the file is neither mapped nor read whole."""
    nt.set_num_threads(1)
    with address_space(int(1.3 * os.path.getsize(path))):
        return len(nt.load(path))


@pytest.mark.native
@pytest.mark.linux
@pytest.mark.parametrize("kind", ["vectors", "strings"])
def test_a_load_needs_neither_a_mapping_nor_a_second_copy(kind, path, isolated):
    count = 400_000
    strings = nt.string_join([np.arange(count).astype(str), "x" * 250], packed=True)
    table = nt.HashTable.from_arrays(strings, np.arange(count))
    (vectors(count) if kind == "vectors" else table).save(path)
    assert isolated(load_with_room_for_one_copy, path) == count


@pytest.mark.parametrize("shape", [(), (3,), (0,)])
def test_strings_of_any_length_load_across_blocks(shape, path):
    count = 150_000
    values = numbered(np.arange(count * np.prod(shape, dtype=int)), "bytes")
    values[:: count // 3] = b"y" * (3 * MIB)
    keys, values = numbered(range(count), "str"), values.reshape(count, *shape)
    nt.HashTable.from_arrays(keys, values).save(path)
    assert_same(nt.load(path)[keys], values)


def cached_bytes(path):
    """How much of the file is in the page cache."""
    pages = np.zeros(-(-os.path.getsize(path) // mmap.PAGESIZE), np.uint8)
    view = np.memmap(path, mode="r")
    assert ctypes.CDLL(None).mincore(view.ctypes, ctypes.c_size_t(view.size), pages.ctypes) == 0
    return int((pages & 1).sum()) * mmap.PAGESIZE


@pytest.mark.native
@pytest.mark.linux
def test_a_few_lookups_in_a_cold_file_read_a_few_pages_each(path):
    vectors(400_000).save(path)
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(path) > MIB:
        pytest.skip("This file system keeps its files in memory")
    keys = np.random.default_rng(1).integers(0, 400_000, 100)
    assert (nt.load(path, mmap=True, verify=False)[keys] == 1).all()
    assert cached_bytes(path) <= 5 * len(keys) * mmap.PAGESIZE


def test_the_pickle_of_another_class_is_refused():
    state = nt.Index("int64").__getstate__()
    with pytest.raises(nt.DataLossError, match="holds no HashTable"):
        nt.HashTable.__new__(nt.HashTable).__setstate__(state)
