"""What a writer leaves when it is killed, or when its folder cannot be synced."""

import errno
import os
import signal
import stat

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable, _handle
from support.shards import ActorsInProcess

pytestmark = pytest.mark.linux


def embeddings(number, cls=nt.EmbeddingTable, **options):
    table = cls("str", 2, **options)
    table.insert(["oak", "elm", "fir"], np.full((3, 2), number))
    return table


def mutable(number):
    table = nt.lookup.MutableHashTable("str", "float32", [0, 0])
    table.insert(["oak"], np.full((1, 2), number, "float32"))
    return table


WRITERS = {
    "save": lambda path, number: embeddings(number).save(path),
    "publish": lambda path, number: embeddings(number).publish(path),
    "lookup": lambda path, number: mutable(number).save(path),
}


def save_sharded(folder, number):
    embeddings(number, ShardedEmbeddingTable, num_shards=2).save(folder)


def killed_in_sync(writer, path, count):
    """The exit code of a writer that is killed once it has filled `count` files."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    files = []

    def fsync(descriptor):
        files.append(stat.S_ISREG(os.fstat(descriptor).st_mode))
        if sum(files) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        os.fsync, _handle.Actors = fsync, ActorsInProcess
        WRITERS.get(writer, save_sharded)(path, 2)
    finally:
        os._exit(0)


@pytest.fixture
def folder(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        pytest.skip("This file system has no unnamed files")
    return tmp_path


@pytest.mark.parametrize("writer", WRITERS)
def test_a_killed_writer_leaves_no_file(writer, folder, isolated):
    WRITERS[writer](folder / "old", 1)
    for name in ("old", "new"):
        assert isolated(killed_in_sync, writer, str(folder / name), 1) == -signal.SIGKILL
    assert os.listdir(folder) == ["old"]
    assert nt.load(folder / "old")["oak"].tolist() == [1, 1]


def test_killed_savers_of_a_checkpoint_leave_nothing_that_piles_up(folder, isolated, in_process):
    save_sharded(folder, 1)
    for count in (1, 2, 3):  # each shard, and the manifest
        assert isolated(killed_in_sync, "sharded", str(folder), count) == -signal.SIGKILL
        assert not list(folder.rglob("*.tmp"))
        assert len(list(folder.glob("generation-*"))) == 2
        assert ShardedEmbeddingTable.load(folder)["oak"].tolist() == [1, 1]


def test_a_new_name_is_reached_with_no_other_name(folder, monkeypatch):
    monkeypatch.delattr(os, "replace")
    embeddings(1).publish(folder / "new")
    assert os.listdir(folder) == ["new"]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_system_without_unnamed_files(writer, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", 0)  # as a kernel that does not know the flag takes it
    for number in (1, 2):
        WRITERS[writer](tmp_path / "file", number)
    fail_syncs(monkeypatch, lambda status: stat.S_ISREG(status.st_mode))
    with pytest.raises(OSError, match="Input/output"):
        WRITERS[writer](tmp_path / "file", 3)
    assert os.listdir(tmp_path) == ["file"]
    assert nt.load(tmp_path / "file")["oak"].tolist() == [2, 2]


def test_no_descriptor_stays_open(tmp_path, monkeypatch):
    before = len(os.listdir("/proc/self/fd"))
    embeddings(1).save(tmp_path / "file")
    fail_syncs(monkeypatch, lambda _: True)
    with pytest.raises(OSError, match="Input/output"):
        embeddings(2).save(tmp_path / "file")
    assert len(os.listdir("/proc/self/fd")) == before


def fail_syncs(monkeypatch, fails):
    def fsync(descriptor):
        if fails(os.fstat(descriptor)):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "fsync", fsync)


def is_folder(status):
    return stat.S_ISDIR(status.st_mode)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_folder_that_cannot_be_synced(writer, tmp_path, monkeypatch):
    fail_syncs(monkeypatch, is_folder)
    for number in (1, 2):
        with pytest.raises(OSError, match="new file is in place but may not last") as caught:
            WRITERS[writer](path := tmp_path / "file", number)
        assert (caught.value.errno, caught.value.filename) == (errno.EIO, str(path))
        assert os.listdir(tmp_path) == ["file"] and nt.load(path)["oak"][0] == number


def test_no_delta_follows_one_that_may_not_last(tmp_path, monkeypatch):
    table = embeddings(1)
    table.publish(tmp_path / "0")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="may not last"):
        fail_syncs(patch, is_folder)
        table.publish(tmp_path / "1")
    assert table.publish(tmp_path / "2") == 0


def test_a_checkpoint_that_may_not_last_keeps_the_one_before(tmp_path, monkeypatch, in_process):
    save_sharded(tmp_path, 1)
    manifest = tmp_path / "ndtable-checkpoint.json"
    before = manifest.read_bytes()
    fail_syncs(monkeypatch, lambda _: manifest.read_bytes() != before)
    with pytest.raises(OSError, match="in place but may not last"):
        save_sharded(tmp_path, 2)
    assert ShardedEmbeddingTable.load(tmp_path)["oak"][0] == 2
    manifest.write_bytes(before)  # as a power cut could
    assert ShardedEmbeddingTable.load(tmp_path)["oak"][0] == 1


def test_a_shard_that_may_not_last_is_not_committed(tmp_path, monkeypatch, in_process):
    save_sharded(tmp_path, 1)
    top = tmp_path.stat()
    fail_syncs(monkeypatch, lambda status: is_folder(status) and status.st_ino != top.st_ino)
    with pytest.raises(OSError, match="Input/output") as caught:
        save_sharded(tmp_path, 2)
    assert "in place" not in str(caught.value)
    assert ShardedEmbeddingTable.load(tmp_path)["oak"][0] == 1
