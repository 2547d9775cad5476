"""The pinned files whose keys have told whether they have a zone."""

import pickle

import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from support import zone_samples
from support.paths import STORED
from support.quantized import rounded
from support.zone_samples import NAIVE, ZONED, records, train

FOLDER = STORED / "zones_v3"
KEYS = records(range(20))


def check_zones(table):
    for wrong in records([1], zoned=NAIVE), records([1], naive=ZONED):
        with pytest.raises(nt.DTypeError, match="zone"):
            table.contains(wrong)
    for time in (ZONED, NAIVE):
        assert not table.contains(records([1]) | {"untold": [time]})


def check_serves(replica, table, vectors):
    assert len(replica) == len(table) == replica.contains(KEYS).sum() > 0
    assert replica[KEYS].tolist() == vectors.tolist()
    check_zones(replica)


@pytest.mark.parametrize("name", zone_samples.tables())
def test_files_and_pickles(name):
    path, fresh = FOLDER / f"{name}.safetensors", zone_samples.tables()[name]
    pickled = pickle.loads((FOLDER / "tables.pickle").read_bytes())[name]
    for stored in (nt.load(path), nt.load(path, mmap=True), pickled):
        assert fresh.equals(stored) and stored.to_bytes() == fresh.to_bytes()
        if name == "records":
            check_zones(stored)
        else:
            with pytest.raises(nt.DTypeError, match="zone"):
                stored.contains([NAIVE if name == "zoned" else ZONED])


def test_an_int8_file_and_its_delta_with_arrays():
    replica = nt.Replica(FOLDER / "published-0.safetensors")
    for place, table in enumerate(zone_samples.published_history()):
        replica.apply(FOLDER / f"published-{place}.safetensors")
        check_serves(replica, table, rounded(table[KEYS], "int8"))
        assert {name: one.tolist() for name, one in replica.arrays.items()} == {"place": [place]}
    assert replica.version == 1


def test_a_file_that_shards_published():
    table = zone_samples.tables()["records"]
    check_serves(nt.Replica(FOLDER / "sharded.safetensors"), table, table[KEYS])


@pytest.mark.parametrize("count", [None, 1, 3])
def test_a_sharded_checkpoint_resumes(count, in_process):
    loaded = ShardedEmbeddingTable.load(FOLDER / "checkpoint", num_shards=count)
    check_zones(loaded)
    assert {name: getattr(loaded, name) for name in zone_samples.SETTINGS} == zone_samples.SETTINGS
    local = zone_samples.tables()["records"]
    for table in (local, loaded):
        train(table, range(3, 6))
    assert loaded.stats() == local.stats() and loaded.step == 6
    assert loaded[KEYS].tobytes() == local[KEYS].tobytes()


def test_the_counts_of_a_sharded_checkpoint_decide_what_is_evicted(in_process):
    loaded, fresh = ShardedEmbeddingTable.load(FOLDER / "checkpoint"), zone_samples.sharded()
    for table in (loaded, fresh):
        train(table, [0, 0, *range(3, 27)])
    assert loaded.stats() == fresh.stats() and len(loaded) < 50
    assert loaded[records(range(60))].tobytes() == fresh[records(range(60))].tobytes()
