"""A table with all that version 3 adds to the file of an `EmbeddingTable`.

`python -m support.version_3_samples FOLDER` writes it. Never write over a stored folder.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import ndtable as nt

RULES = [nt.optim.AdamW(0.1, weight_decay=0.2), nt.optim.Adam(0.1, weight_decay=0.3)]
SETTINGS = {"init": "normal", "seed": 5, "min_count": 2, "max_rows": 20, "ttl": 9}
BEFORE, AFTER = range(50), range(50, 100)


def train(table, steps):
    """Updates that admit, evict and expire rows, and halve the counts."""
    for step in steps:
        keys = [f"key{at * (step % 7 + 1) % 37 + step // 10 * (at % 2)}" for at in range(step % 19)]
        table.update(keys, np.full((len(keys), 3), step % 5 - 2), RULES[step % 2])
    return table


def table():
    return train(nt.EmbeddingTable("str", 3, evict="least_frequent", **SETTINGS), BEFORE)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    table().save(folder / "before.safetensors")
    train(table(), AFTER).save(folder / "after.safetensors")
    (folder / "before.pickle").write_bytes(pickle.dumps((table(), RULES), 4))
