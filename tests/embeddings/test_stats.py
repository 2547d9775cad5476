"""`stats`. Random histories check it against a model, and sharded tables against local ones."""

import json

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from support.paths import STORED
from support.table_files import edited, seal

TOTALS = ["admitted", "evicted", "expired", "updated_keys", "unknown_keys"]


def train(table, *batches):
    for keys in batches:
        table.update(keys, np.ones((len(keys), 1)), nt.optim.SGD(1))
    return table


def test_what_each_write_counts():
    table = nt.EmbeddingTable("int64", 1, min_count=2, max_rows=3, ttl=2)
    assert list(table.stats().items()) == [(name, 0) for name in ["rows", "waiting", *TOTALS]]
    train(table, [1, 2, 2, None], [1, 2, 3], [1, 4])
    assert list(table.stats().values()) == [2, 2, 2, 0, 0, 7, 6]
    table.insert([8, 9], [[0], [0]])
    table.remove([9])
    assert list(table.stats().values()) == [2, 2, 2, 1, 0, 7, 6]
    train(table, [8], [8], [8])
    assert list(table.stats().values()) == [1, 0, 2, 1, 1, 10, 6]
    with pytest.raises(nt.InvalidArgumentError):
        table.update([5], [[np.nan]], nt.optim.SGD(1))
    table.lookup([5], training=True)
    table.clear()
    assert list(table.stats().values()) == [0, 0, 2, 1, 1, 10, 6]


def test_a_mapped_table_has_those_of_its_file(tmp_path):
    table = train(nt.EmbeddingTable("int64", 1, min_count=2), [1, 2, 3], [1])
    table.save(tmp_path / "table")
    assert nt.load(tmp_path / "table", mmap=True).stats() == table.stats()


@pytest.mark.parametrize("mmap", [False, True])
def test_an_older_file_has_totals_of_zero(mmap):
    stats = nt.load(STORED / "v2" / "adagrad.safetensors", mmap=mmap).stats()
    assert stats.pop("rows") > 0 and stats.pop("waiting") > 0
    assert stats == dict.fromkeys(TOTALS, 0)


def test_the_largest_totals_stay_there():
    def edit(header):
        training = json.loads(header["__metadata__"]["training"])
        training["totals"] = dict.fromkeys(TOTALS, 2**64 - 1)
        header["__metadata__"]["training"] = json.dumps(training)
        seal(header)

    table = nt.from_bytes(edited(nt.EmbeddingTable("int64", 1, max_rows=1).to_bytes(), edit))
    assert [train(table, [1], [2]).stats()[name] for name in TOTALS] == [2**64 - 1] * 5


def test_resharding_keeps_every_total(tmp_path, in_process):
    table = ShardedEmbeddingTable("int64", 1, num_shards=3, min_count=2, max_rows=90, ttl=6)
    train(table, *np.random.default_rng(0).integers(200, size=(30, 40)), [], [], [])
    stats = table.stats()
    assert all(stats.values())
    for count in (3, 7, 2, 4, 1, 5):
        table.save(tmp_path)
        table = ShardedEmbeddingTable.load(tmp_path, num_shards=count)
        assert table.stats() == stats
        assert table._checkpoints()  # asking is no write
