"""Saving over a file that is open or mapped, which Windows allows only in part."""

import contextlib
import errno
import os
import pickle
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ndtable as nt
from ndtable._util import file_locks
from ndtable.distributed import ShardedEmbeddingTable
from support.systems import IS_WINE, replaces_a_mapped_file

pytestmark = pytest.mark.usefixtures("in_process")

on_windows = pytest.mark.skipif(os.name != "nt", reason="only Windows refuses this")


def embeddings(number, cls=nt.EmbeddingTable, **options):
    table = cls("int64", 1, **options)
    table.insert([7], [[number]])
    return table


def collection(number):
    return nt.EmbeddingCollection({"id": embeddings(number)})


def sharded(number):
    return embeddings(number, ShardedEmbeddingTable, num_shards=2)


WRITERS = {
    "save": lambda path, number: embeddings(number).save(path),
    "publish": lambda path, number: embeddings(number).publish(path),
    "save a collection": lambda path, number: collection(number).save(path),
    "publish a collection": lambda path, number: collection(number).publish(path),
    "publish shards": lambda path, number: sharded(number).publish(path),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.safetensors"


@pytest.fixture(params=WRITERS)
def write(request, path):
    """Writes a table that holds a number. The file already holds 1."""
    WRITERS[request.param](path, 1)
    return lambda number: WRITERS[request.param](path, number)


def number_in(replica):
    return replica.lookup([7] if hasattr(replica, "dim") else {"id": [7]}).item()


@contextlib.contextmanager
def refused_as_in_use(path):
    with pytest.raises(PermissionError, match=r"in use.*another name") as caught:
        yield
    assert (caught.value.errno, caught.value.filename) == (errno.EACCES, str(path))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert not list(path.parent.glob("*.tmp"))


@replaces_a_mapped_file
def test_a_mapped_file_is_replaced_and_its_readers_keep_the_old_one(write, path):
    replica = nt.Replica(path)
    write(2)
    assert (number_in(replica), number_in(nt.Replica(path))) == (1, 2)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(not IS_WINE, reason="needs a system that replaces no mapped file, as wine")
def test_a_mapped_file_that_cannot_be_replaced_is_in_use_until_its_reader_goes(write, path):
    replica = nt.Replica(path)
    with refused_as_in_use(path):
        write(2)
    assert number_in(replica) == number_in(nt.Replica(path)) == 1
    del replica
    write(3)
    assert number_in(nt.Replica(path)) == 3


@on_windows
def test_a_file_that_python_has_open_is_in_use(write, path):
    with path.open("rb"), refused_as_in_use(path):
        write(2)
    assert number_in(nt.Replica(path)) == 1


def test_a_file_that_is_open_for_a_moment_is_replaced(write, path):
    (closing := threading.Timer(0.1, path.open("rb").close)).start()
    write(2)
    closing.join()
    assert number_in(nt.Replica(path)) == 2


def test_nothing_holds_a_file_once_its_tables_are_gone(path):
    embeddings(1).save(path)
    mapped, replica = nt.load(path, mmap=True), nt.Replica(path)
    kept = [nt.load(path), mapped.copy()]
    embeddings(2).publish(other := path.with_name("other"))
    replica.apply(other)
    del mapped
    embeddings(3).save(path)
    assert [table[7].item() for table in (*kept, replica, nt.load(path))] == [1, 1, 2, 3]


@on_windows
def test_a_refused_publish_loses_no_change(tmp_path):
    table = embeddings(1)
    table.publish(tmp_path / "0")
    table[7] = [2]
    with (path := tmp_path / "1").open("wb"), refused_as_in_use(path):
        table.publish(path)
    assert table.publish(path) == 1
    replica = nt.Replica(tmp_path / "0")
    replica.apply(path)
    assert number_in(replica) == 2


@on_windows
def test_a_read_only_file_is_not_said_to_be_in_use(path):
    embeddings(1).save(path)
    path.chmod(stat.S_IREAD)
    with path.open("rb"), pytest.raises(PermissionError) as caught:
        embeddings(2).save(path)
    assert "in use" not in str(caught.value) and caught.value.filename == str(path)


@on_windows
def test_a_checkpoint_whose_manifest_is_in_use_stays_as_it_was(tmp_path):
    sharded(1).save(tmp_path)
    before, manifest = sorted(tmp_path.iterdir()), tmp_path / "ndtable-checkpoint.json"
    with manifest.open("rb"), refused_as_in_use(manifest):
        sharded(2).save(tmp_path)
    assert sorted(tmp_path.iterdir()) == before
    assert ShardedEmbeddingTable.load(tmp_path)[7] == 1


def test_a_checkpoint_is_saved_while_a_shard_of_the_last_is_open(tmp_path):
    sharded(1).save(tmp_path)
    with next(tmp_path.glob("*/shard-*")).open("rb"):
        sharded(2).save(tmp_path)
    assert ShardedEmbeddingTable.load(tmp_path)[7] == 2
    sharded(3).save(tmp_path)
    assert len(list(tmp_path.glob("generation-*"))) == 1
    assert b"\r" not in (tmp_path / "ndtable-checkpoint.json").read_bytes()


@pytest.mark.parametrize("shared", [False, True])
def test_a_save_waits_for_the_lock_of_its_folder(shared, tmp_path):
    sharded(1).save(tmp_path)
    with ThreadPoolExecutor(1) as pool:
        with file_locks.locked(tmp_path / ".ndtable-checkpoint.lock", shared=shared):
            saving = pool.submit(sharded(2).save, tmp_path)
            time.sleep(0.3)
            assert not saving.done()
        saving.result()
    assert ShardedEmbeddingTable.load(tmp_path)[7] == 2
