"""Training goes on from what release 0.1.0 stored, to the very bytes that it gave."""

import json
import pickle

import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from support.paths import STORED
from support.resumed_samples import KEY_DTYPES, SHARD_COUNTS, outcome, served

FOLDER = STORED / "resumed_0.1.0"
OUTCOMES = json.loads((FOLDER / "outcomes.json").read_text())

pytestmark = pytest.mark.parametrize("name", KEY_DTYPES)


def test_a_file(name):
    path = FOLDER / f"{name}.safetensors"
    for table in (nt.load(path), nt.load(path, mmap=True).copy()):
        assert outcome(table, name) == OUTCOMES[name]


def test_a_pickle(name):
    assert outcome(pickle.loads((FOLDER / f"{name}.pickle").read_bytes()), name) == OUTCOMES[name]


def test_a_full_file_and_its_deltas(name):
    assert served(FOLDER, name) == OUTCOMES[f"{name}, served"]


@pytest.mark.parametrize("count", SHARD_COUNTS)
def test_a_sharded_checkpoint(name, count, in_process):
    table = ShardedEmbeddingTable.load(FOLDER / name, num_shards=count)
    assert outcome(table, name) == OUTCOMES[f"{name}, {count} shards"]
