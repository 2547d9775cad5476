"""Stored forms whose keys have told whether they have a zone, with all that version 3 allows there.

`python -m support.zone_samples FOLDER` writes them. Never write over a stored folder.
"""

import pickle
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

import ndtable as nt

ZONED, NAIVE = datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 1)
FIELDS = {"zoned": "M8[s]", "naive": "M8[s]", "untold": "M8[D]", "x": "float32", "on": "bool"}
SETTINGS = {"init": "normal", "seed": 3, "min_count": 2, "max_rows": 40, "evict": "least_frequent"}


def records(numbers, zoned=ZONED, naive=NAIVE):
    return {
        "zoned": [zoned.replace(second=number) for number in numbers],
        "naive": [naive.replace(minute=number) for number in numbers],
        "untold": np.array(numbers, "M8[D]"),
        "x": np.float32(numbers) / 4,
        "on": [number % 2 == 0 for number in numbers],
    }


def train(table, steps):
    for step in steps:
        grads = np.arange(12).reshape(6, 2) - step
        table.update(records(range(2 * step, 2 * step + 6)), grads, nt.optim.AdamW(0.1))
    return table


def tables():
    return {
        "zoned": nt.Index.from_keys([ZONED]),
        "naive": nt.HashTable.from_arrays([NAIVE], ["oak"]),
        "records": train(nt.EmbeddingTable(FIELDS, 2, **SETTINGS), range(3)),
    }


def published_history():
    """The table after each of the writes that come before a full file and a delta."""
    yield (table := tables()["records"])
    table.remove(records([2]))
    yield train(table, [3])


def sharded():
    from ndtable.distributed import ShardedEmbeddingTable

    return train(ShardedEmbeddingTable(FIELDS, 2, num_shards=2, **SETTINGS), range(3))


if __name__ == "__main__":
    from ndtable.distributed import _handle
    from support.shards import ActorsInProcess

    folder, _handle.Actors = Path(sys.argv[1]), ActorsInProcess
    for name, table in tables().items():
        table.save(folder / f"{name}.safetensors")
    (folder / "tables.pickle").write_bytes(pickle.dumps(tables(), 4))
    for place, table in enumerate(published_history()):
        path = folder / f"published-{place}.safetensors"
        table.publish(path, dtype="int8", arrays={"place": np.int8([place])})
    sharded().save(folder / "checkpoint")
    sharded().publish(folder / "sharded.safetensors")
