"""A collection with every kind of feature, and the files of format 3 that are pinned in `stored/`.

`python tests/support/collection_samples.py FOLDER` writes them. Never write over the old ones.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import ndtable as nt

POOL = {"history": "mean", "tags.0 é\n": "sum"}
RULE = nt.optim.Adagrad(0.1)


def collection():
    items = nt.EmbeddingTable("int64", 3, seed=1, min_count=2)
    features = {
        "user": nt.EmbeddingTable("str", 2, max_rows=30),
        "item": items,
        "sale": nt.EmbeddingTable({"user": "str", "item": "int64"}, 1, ttl=3),
        "history": items,
        "tags.0 é\n": nt.EmbeddingTable("bytes", 4),
    }
    return nt.EmbeddingCollection(features, pool=POOL)


def batch_of(numbers):
    numbers = [int(number) for number in numbers]
    return {
        "user": [f"user {number}" * (1 + number % 5) for number in numbers],
        "item": np.array(numbers, "int64") % 37,
        "history": [list(range(number, number + number % 3)) for number in numbers],
        "tags.0 é\n": [[bytes([number % 11])] * (number % 2) for number in numbers],
    }


def train(features, numbers):
    grads = np.arange(len(numbers) * features.output_dim).reshape(len(numbers), -1) % 7 - 3.0
    features.update(batch_of(numbers), grads, RULE)
    return features


def trained():
    return train(train(collection(), range(12)), range(8, 16))


def arrays_of(number):
    return {
        "top.weight": np.arange(6, dtype="float32").reshape(2, 3) + number,
        "index.steps": np.array(number),
        "": np.zeros((0, 2), "complex128"),
    }


def published_history():
    """A collection as it is for each of three files, with the arrays that are given to them."""
    features = collection()
    for number in range(3):
        train(features, range(5 * number, 5 * number + 8))
        features.tables["user"].remove([f"user {5 * number - 5}"])
        yield features, None if number == 2 else arrays_of(number)


def facts(features):
    """Everything that a collection must keep when it is stored."""
    tables = list(features.tables.values())
    sharing = [[table is other for other in tables] for table in tables]
    vectors = features.lookup(batch_of(range(40)), training=True)
    states = [table.to_bytes() for table in tables]
    return type(features), list(features.slices.items()), sharing, states, vectors.tobytes()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "published").mkdir(parents=True)
    trained().save(folder / "collection.safetensors")
    (folder / "collection.pickle").write_bytes(pickle.dumps(trained(), 4))
    for place, (model, arrays) in enumerate(published_history()):
        for name, source in ("collection", model), ("table", model.tables["user"]):
            source.publish(folder / "published" / f"{name}-{place}.safetensors", arrays=arrays)
