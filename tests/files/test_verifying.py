"""A mapped file is verified by default, and once."""

import pickle
import shutil
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import ndtable as nt
from ndtable._util.atomic import _replace
from support.systems import replaces_a_mapped_file
from support.table_checks import numbered
from support.table_files import overwrite, tensors_of

MIB = 2**20


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.safetensors"


def publish(path, dtype="int64", count=20_000):
    table, keys = nt.EmbeddingTable(dtype, 64), numbered(np.arange(count), dtype)
    table.insert(keys, np.arange(1, 64 * count + 1, dtype="float32").reshape(-1, 64))
    table.publish(path)
    return table, keys


@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_a_published_file_with_a_mebibyte_zeroed(dtype, path):
    table, keys = publish(path, dtype)
    replica = nt.Replica(shutil.copy(path, path.with_name("sound")))
    overwrite(path, "values", 2 * MIB, bytes(MIB))
    for call in (
        nt.Replica,
        replica.apply,
        lambda path, **options: nt.load(path, mmap=True, **options),
        lambda path, **options: nt.HashTable.load(path, mmap=True, **options),
    ):
        for options in ({}, {"verify": None}):
            with pytest.raises(nt.DataLossError, match="values does not match its checksum"):
                call(path, **options)
    assert np.array_equal(replica[keys], table[keys])
    for unverified in (nt.Replica(path, verify=False), nt.load(path, mmap=True, verify=False)):
        assert (unverified[keys] == 0).sum() == MIB // 4


@pytest.mark.parametrize("threads", [1, 3])
def test_one_wrong_byte_anywhere_in_a_long_tensor(threads, path, set_threads):
    set_threads(threads)
    publish(path, count=40_001)
    values = tensors_of(path.read_bytes())["values"]
    for at in (0, 1023, 1024, 2 * MIB, 8 * MIB - 1, 8 * MIB, -257, -65, -1):
        overwrite(path, "values", at, bytes([values[at] ^ 1]))
        with pytest.raises(nt.DataLossError, match="checksum"):
            nt.Replica(path)
        overwrite(path, "values", at, bytes([values[at]]))
        assert len(nt.Replica(path)) == 40_001


def test_damage_to_the_hash_index_of_a_vocabulary(path):
    nt.Index.from_keys(numbered(range(1000), "str")).save(path)
    overwrite(path, "index.buckets", 0, bytes(1024))
    with pytest.raises(nt.DataLossError, match=r"index\.buckets"):
        nt.Index.load(path, mmap=True)


def test_a_worker_does_not_verify_the_same_file_again(path):
    publish(path, count=10)
    mapped = nt.load(path, mmap=True)
    overwrite(path, "values", 0, bytes(4))  # which only verifying would find
    for _ in range(2):
        mapped = pickle.loads(ForkingPickler.dumps(mapped))
        assert mapped.read_only and mapped[0][0] == 0


@replaces_a_mapped_file
@pytest.mark.parametrize("hops", [0, 1])
def test_a_worker_verifies_a_copy_that_has_replaced_the_file(hops, path):
    table, _ = publish(path, count=10)
    mapped, unverified = nt.load(path, mmap=True), nt.load(path, mmap=True, verify=False)
    for _ in range(hops):
        mapped = pickle.loads(ForkingPickler.dumps(mapped))
    _replace(str(shutil.copy(path, copy := path.with_name("copy"))), str(path))
    assert np.array_equal(pickle.loads(ForkingPickler.dumps(mapped))[0], table[0])
    overwrite(shutil.copy(path, copy), "values", 0, bytes(4))
    _replace(str(copy), str(path))
    with pytest.raises(nt.DataLossError, match="checksum"):
        pickle.loads(ForkingPickler.dumps(mapped))
    assert pickle.loads(ForkingPickler.dumps(unverified))[0][0] == 0
