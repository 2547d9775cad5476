"""Every call that takes a path raises the same `OSError` on every system."""

import errno
import os
import string

import pytest

import ndtable as nt
from ndtable import lookup
from ndtable.distributed import ShardedEmbeddingTable

pytestmark = pytest.mark.usefixtures("sandbox", "in_process")


def apply(path):
    nt.EmbeddingTable("int64", 1).publish("full")
    nt.Replica("full").apply(path)


def read_vocabulary(path):
    lookup.StaticHashTable(lookup.TextFileInitializer(path, "str", -2, "int64", -1), -1)


def sharded():
    return ShardedEmbeddingTable("int64", 1, num_shards=2)


CALLS = {
    "load": nt.load,
    "map": lambda path: nt.load(path, mmap=True),
    "load an Index": nt.Index.load,
    "load a collection": nt.EmbeddingCollection.load,
    "open a Replica": nt.Replica,
    "apply": apply,
    "read a vocabulary": read_vocabulary,
    "save": lambda path: nt.Index("int64").save(path),
    "save a lookup table": lambda path: lookup.MutableHashTable("str", "int64", 0).save(path),
    "save a collection": lambda path: nt.EmbeddingCollection({"id": "int64"}, 1).save(path),
    "publish": lambda path: nt.EmbeddingTable("int64", 1).publish(path),
    "publish shards": lambda path: sharded().publish(path),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("path", "error", "number"),
    [
        (os.path.join("absent", "żółw"), FileNotFoundError, errno.ENOENT),
        ("folder", IsADirectoryError, errno.EISDIR),
    ],
    ids=["absent", "folder"],
)
def test_the_error_has_its_number_and_the_path(call, path, error, number):
    os.mkdir("folder")
    with pytest.raises(error) as caught:
        CALLS[call](path)
    assert (caught.value.errno, caught.value.filename) == (number, path)


def test_a_missing_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        ShardedEmbeddingTable.load(tmp_path)
    manifest = tmp_path / "ndtable-checkpoint.json"
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, str(manifest))


@pytest.mark.skipif(os.name != "nt", reason="only Windows has drives")
def test_a_checkpoint_on_a_missing_drive():
    drives = (f"{letter}:\\" for letter in reversed(string.ascii_uppercase))
    drive = next(drive for drive in drives if not os.path.exists(drive))
    with pytest.raises(FileNotFoundError) as caught:
        sharded().save(drive + "checkpoint")
    assert caught.value.filename == drive
