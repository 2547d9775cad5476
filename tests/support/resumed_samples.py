"""Tables that release 0.1.0 stored in mid-training, and what it made of them with more training.

`python -m support.resumed_samples FOLDER` writes them. Never write over a stored folder.
"""

import hashlib
import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable, _handle

from .shards import ActorsInProcess
from .stored_samples import LONG, RULES
from .table_files import tensors_of

KEY_DTYPES = {
    "sgd": "int64",
    "adagrad": "str",
    "rowwise": "M8[s]",
    "adam": {"store": "str", "sku": "int32"},
}
SETTINGS = {"seed": 5, "init_scale": 0.3, "min_count": 2, "max_rows": 33, "ttl": 7}
BEFORE, AFTER = range(7), range(7, 20)
SHARD_COUNTS = (2, 3)
"""That of the checkpoints, and another."""


def keys_of(name, numbers):
    words = [f"{number}{LONG * (number % 5 == 0)}" for number in numbers.tolist()]
    forms = {"adagrad": words, "rowwise": numbers.astype("M8[s]")}
    return (forms | {"adam": {"store": words, "sku": numbers % 3}}).get(name, numbers)


def train(table, name, steps):
    """Updates that admit, evict and expire rows. They take no random numbers from NumPy."""
    for step in steps:
        numbers = (np.arange(24) * (2 * step + 1)) % 19 + 3 * step
        keys = keys_of(name, numbers)
        target = np.arange(24 * table.dim).reshape(24, -1) % 7 / 8
        table.update(keys, table.lookup(keys, training=True) - target, RULES[name])
    return table


def digest(*files):
    """Of all that training reads and writes: keys, vectors, state, stamps and admission counts."""
    tensors = [sorted(tensors_of(file).items()) for file in files]
    return hashlib.sha256(repr(tensors).encode()).hexdigest()


def outcome(table, name):
    """What `table` is after the rest of its training."""
    train(table, name, AFTER)
    if isinstance(table, nt.EmbeddingTable):
        return [table.step, len(table), digest(table.to_bytes())]
    with tempfile.TemporaryDirectory() as folder:
        table.save(folder)
        shards = map(nt.load, sorted(Path(folder).rglob("*.safetensors")))
        return [table.step, len(table), digest(*(shard.to_bytes() for shard in shards))]


def served(folder, name):
    """What a replica answers after each published file."""
    replica, digests = nt.Replica(folder / f"{name}-0.safetensors"), []
    for place in range(3):
        replica.apply(folder / f"{name}-{place}.safetensors")
        vectors = replica[keys_of(name, np.arange(80))]
        digests.append([len(replica), hashlib.sha256(vectors.tobytes()).hexdigest()])
    return digests


def write(folder):
    outcomes = {}
    for name, dtype in KEY_DTYPES.items():
        table = train(nt.EmbeddingTable(dtype, 5, **SETTINGS), name, BEFORE)
        table.save(folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(table, 4))
        outcomes[name] = outcome(table.copy(), name)
        for place in range(3):
            train(table, name, [AFTER[place]]).publish(folder / f"{name}-{place}.safetensors")
        outcomes[f"{name}, served"] = served(folder, name)
        sharded = ShardedEmbeddingTable(dtype, 5, num_shards=SHARD_COUNTS[0], **SETTINGS)
        train(sharded, name, BEFORE).save(folder / name)
        (folder / name / ".ndtable-checkpoint.lock").unlink()
        for count in SHARD_COUNTS:
            loaded = ShardedEmbeddingTable.load(folder / name, num_shards=count)
            outcomes[f"{name}, {count} shards"] = outcome(loaded, name)
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in outcomes.items())
    (folder / "outcomes.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _handle.Actors = ActorsInProcess
    write(Path(sys.argv[1]))
