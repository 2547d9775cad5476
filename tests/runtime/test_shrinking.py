"""Memory follows the entries down, and copies take only what their entries need."""

import numpy as np
import pytest

import ndtable as nt
from support.memory import MIB, status_bytes
from support.table_checks import assert_same, numbered


def resident_after_emptying(kind, capacity, step):
    keys, before = np.arange(1_000_000), status_bytes("RssAnon")
    if kind == "index":
        table = nt.Index("int64", key_shape=16, capacity=capacity)
        keys = np.repeat(keys[:, None], 16, axis=1)
        before = status_bytes("RssAnon")
        table.add(keys)
    else:
        table = nt.HashTable("int64", "float32", value_shape=64, capacity=capacity)
        table.accumulate(keys, 1)
    kept = np.array(keys[:: len(keys) // 10])
    expected, full = table[kept], status_bytes("RssAnon") - before
    for start in range(0, len(keys), 100_000):
        for part in range(start + 1, start + 100_000, step):
            table.remove(keys[part : min(part + step, start + 100_000)])
    assert len(table) == 10
    assert_same(table[kept], expected)
    return full // MIB, (status_bytes("RssAnon") - before) // MIB


@pytest.mark.linux
@pytest.mark.parametrize("kind", ["table", "index"])
@pytest.mark.parametrize(("capacity", "step"), [(0, 100_000), (0, 100), (1_000_000, 100_000)])
def test_resident_memory_follows_the_entries_down(kind, capacity, step, isolated):
    full, emptied = isolated(resident_after_emptying, kind, capacity, step)
    assert full > 120 and emptied < 12


@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_nbytes_follows_too_and_the_table_can_grow_again(dtype):
    keys = numbered(range(100_000), dtype)
    table = nt.HashTable.from_arrays(keys, keys)
    table.remove(keys[10:])
    assert table.nbytes < 2 * nt.HashTable.from_arrays(keys[:10], keys[:10]).nbytes + 1024
    table.insert(keys[5:], keys[5:])
    assert_same(table[keys], keys)


def test_an_index_that_has_shrunk_keeps_its_ids_and_fills_its_holes():
    keys, index = np.arange(1_000_000) * 3, nt.Index("int64")
    index.add(keys)
    index.remove(keys[1:-1])
    assert (index.id_bound, index[keys[[0, -1]]].tolist()) == (len(keys), [0, len(keys) - 1])
    assert_same(index.add(keys), np.arange(len(keys)))


def test_room_that_is_reserved_and_still_unused_stays():
    keys, table = np.arange(1_000_000), nt.HashTable("int64", "int64", capacity=1_000_000)
    reserved = table.nbytes
    table.insert(keys[:50_000], keys[:50_000])
    table.remove(keys)
    assert table.nbytes == reserved
    table.insert(keys, keys)
    assert table.nbytes == reserved


def test_a_copy_leaves_reserved_room_behind():
    for table in (nt.HashTable("int64", "int64", capacity=10**8), nt.Index("str", capacity=10**8)):
        assert table.copy().nbytes < 1024


def resident_for_a_wide_default():
    before = status_bytes("RssAnon")
    table = nt.HashTable("int64", "int64", value_shape=10**8)
    return len(table.copy()), (status_bytes("RssAnon") - before) // MIB < 8


@pytest.mark.linux
def test_a_default_of_zeros_takes_no_memory(isolated):
    assert isolated(resident_for_a_wide_default) == (0, True)


def resident_of_an_index_emptied_at_random(folder):
    keys, before = np.random.default_rng(1).permutation(4_000_000), status_bytes("RssAnon")
    index = nt.Index("int64")
    index.add(np.arange(len(keys)))
    for start in range(10, len(keys), 100):
        index.remove(keys[start : start + 100])
    index.save(f"{folder}/index")
    indexes = [index, index.copy(), nt.load(f"{folder}/index")]
    assert all((each[keys[:10]] == keys[:10]).all() for each in indexes)
    return (status_bytes("RssAnon") - before) // MIB


@pytest.mark.linux
def test_an_index_emptied_at_random_is_small_and_so_are_its_copies(isolated, tmp_path):
    assert isolated(resident_of_an_index_emptied_at_random, str(tmp_path)) < 20


def test_a_removal_never_makes_a_table_larger():
    keys, table = np.arange(99_000), nt.HashTable("int64", "int64", capacity=80_000)
    table.insert(keys[:80_000], keys[:80_000]), table.insert(keys[80_000:], keys[80_000:])
    nbytes = table.nbytes
    table.remove(keys[:12_000])
    assert table.nbytes <= nbytes


@pytest.mark.parametrize("distinct", [1500, 16_000])
def test_a_batch_that_brings_its_new_keys_first_leaves_no_great_room(distinct):
    table = nt.HashTable("int64", "int64")
    table.accumulate(np.tile(np.arange(distinct), 100), 1)
    assert table.nbytes < 64 * distinct
    assert (table[np.arange(distinct)] == 100).all()


def peak_and_final_of_a_reserved_build():
    keys, before = np.arange(8_000_000), status_bytes("VmRSS")
    table = nt.HashTable("int64", "int64", capacity=len(keys))
    table.insert(keys, keys)
    return status_bytes("VmHWM") - before, status_bytes("VmRSS") - before


@pytest.mark.linux
def test_a_build_into_reserved_room_has_no_peak(isolated):
    peak, final = isolated(peak_and_final_of_a_reserved_build)
    assert peak < 1.1 * final
