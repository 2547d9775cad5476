"""Tables with float and bool keys.

`python -m support.float_samples FOLDER` writes them. Never write over a stored folder.
"""

import sys
from pathlib import Path

import numpy as np

import ndtable as nt

FLOATS = [-0.0, 0.1, -2.5, np.inf, 2.0**-24]
FLAGS = [True, False, True, True, False]


def tables():
    """The vectors of the embedding tables pin the hash that also places records in shards."""
    made = {dtype: nt.Index(dtype) for dtype in ("float16", "bfloat16")}
    for index in made.values():
        index.add(FLOATS)
        index.remove([0.1])
    made["bools"] = nt.HashTable.from_arrays(np.eye(2, dtype=bool), ["a", "b"], key_ndim=1)
    for name, dtype, keys in [
        ("float64", "float64", FLOATS),
        ("numbers", {"x": "float32", "on": "bool"}, (FLOATS, FLAGS)),
        ("mixed", {"x": "float16", "on": "bool", "name": "str"}, (FLOATS, FLAGS, list("abcde"))),
    ]:
        made[name] = nt.EmbeddingTable(dtype, 2, max_rows=9, evict="least_frequent")
        made[name].update(keys, np.ones((5, 2)), nt.optim.Adagrad(0.1))
    return made


SHARDED_KEYS = np.float32([*FLOATS, *range(1, 20)])


def sharded():
    from ndtable.distributed import ShardedTable

    table = ShardedTable("float32", "int8", num_shards=3, default=-1)
    table.insert(SHARDED_KEYS, range(len(SHARDED_KEYS)))
    return table


if __name__ == "__main__":
    from ndtable.distributed import _handle
    from support.shards import ActorsInProcess

    _handle.Actors = ActorsInProcess
    sharded().save(Path(sys.argv[1]) / "checkpoint")
    for name, table in tables().items():
        table.save(Path(sys.argv[1]) / f"{name}.safetensors")
