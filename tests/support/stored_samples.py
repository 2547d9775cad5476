"""The objects whose stored forms are pinned in `stored/`.

`python tests/support/stored_samples.py FOLDER` writes them. Do that for a new format version, into
a new folder, and never over an old one.
"""

import inspect
import pickle
import sys
from pathlib import Path

import numpy as np

import ndtable as nt
from ndtable import lookup

LONG = "a string too long to lie within its cell"


def index_with_holes(dtype, keys, key_shape=()):
    index = nt.Index(dtype, key_shape=key_shape)
    index.add(keys)
    index.remove([keys[1], keys[-1]])
    return index


def filled(table, keys, values):
    table.insert(keys, values)
    return table


def tables():
    words = lookup.KeyValueTensorInitializer(["oak", "elm"], [0, 1])
    pairs = [["ab", "c"], ["a", "bc"], [LONG, "x" * 300], ["", ""]]
    return {
        "integers": nt.HashTable.from_arrays(np.arange(30) << 32, np.arange(30), default=-1),
        "embeddings": nt.HashTable.from_arrays(
            ["żółw", "", LONG], np.arange(36, dtype="float32").reshape(3, 12)
        ),
        "voxels": nt.HashTable.from_arrays(np.int32([[1, 2, 3], [-1, 0, 1]]), [1j, 2], key_ndim=1),
        "digests": nt.HashTable.from_arrays(
            np.eye(2, 32, dtype="uint8"), [b"\xff", b"z\0"], key_ndim=1
        ),
        "string_vectors": nt.HashTable.from_arrays(pairs, pairs[::-1], key_ndim=1, default="?"),
        "index_integers": index_with_holes("int16", list(range(0, 100, 9))),
        "index_strings": index_with_holes("bytes", [b"a\nb", b"c", LONG.encode(), b"\xff"]),
        "mutable": filled(lookup.MutableHashTable("int64", "bool", False), [1, 2], [True, False]),
        "dense": filled(
            lookup.DenseHashTable("bytes", "int32", 7, [b"", b""], [b"", b"\xff"]),
            [["a", "b"]],
            [1],
        ),
        "static": lookup.StaticHashTable(words, -1),
        "vocabulary": lookup.StaticVocabularyTable(words, 5),
    }


def records_and_times():
    days, stores = np.array([-1, 0, 19782, 3], "M8[D]"), ["oak", "", LONG, "żółw"]
    sales = {"store": stores, "sku": [2**40, -1, 0, 300], "day": days}
    cells = {"x": np.int8([1, -1, 2, 3]), "lag": days - days[1]}
    embeddings = nt.EmbeddingTable({"store": "str", "day": "M8[s]"}, 2, min_count=2)
    for rows in (slice(None), slice(2)):
        keys = {name: column[rows] for name, column in sales.items()}
        embeddings.update(keys, np.ones((len(keys["day"]), 2)), RULES["sgd"])
    return {
        "times": nt.HashTable.from_arrays(days, cells["lag"], default=np.timedelta64("NaT", "D")),
        "records": nt.HashTable.from_arrays(sales, [1, 2, 3, 4]),
        "fixed_records": nt.Index.from_keys(cells, [5, 0, 2, 3]),
        "record_embeddings": embeddings,
    }


def train(table, steps, rule):
    """Updates with no random numbers, as those may change between releases of NumPy."""
    for step in steps:
        numbers = (np.arange(12) * (step + 1)) % 23 - 5
        keys = numbers if table.key_dtype.kind == "i" else [f"{n}{LONG * (n % 2)}" for n in numbers]
        keys = np.reshape(keys, (3, -1, *table.key_shape))
        table.update(keys, np.arange(3 * table.dim).reshape(3, -1) / 8 - step, rule, pool="mean")
    return table


RULES = {
    "sgd": nt.optim.SGD(0.5),
    "adagrad": nt.optim.Adagrad(0.5, initial_accumulator_value=0.25),
    "rowwise": nt.optim.Adagrad(0.5, rowwise=True),
    "adam": nt.optim.Adam(0.5),
}


def embedding_tables():
    tables = {
        "sgd": nt.EmbeddingTable("int64", 2),
        "adagrad": nt.EmbeddingTable("str", 3, seed=2**64 - 1, min_count=2, max_rows=14),
        "rowwise": nt.EmbeddingTable("int8", 17, key_shape=2, init_scale=0.1, ttl=2),
        "adam": nt.EmbeddingTable("bytes", 2, key_shape=2, seed=7, min_count=2),
    }
    return {name: train(table, [0, 1, 0, 2], RULES[name]) for name, table in tables.items()}


def published_history(dtype):
    """The table after each of the writes that come before a full file and two deltas."""
    table = nt.EmbeddingTable(dtype, 2, max_rows=14)
    for steps in [0], [1], [2, 3]:
        yield train(table, steps, RULES["sgd"])


def publish(folder):
    folder.mkdir()
    for dtype in ("int64", "str"):
        for place, table in enumerate(published_history(dtype)):
            table.publish(folder / f"{dtype}-{place}.safetensors")


def model_and_optimizer(steps=2):
    import torch

    import ndtable.torch as ntt

    words = ntt.Embedding("str", 2, seed=1, min_count=2)
    model = torch.nn.ModuleList([words, ntt.EmbeddingBag.from_table(words.table, mode="sum")])
    return train_model(model, ntt.Adam(model, 0.5), steps)


def train_model(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        (model[0](["oak", LONG]) * model[1]([["oak", "elm"], ["elm"]])).sum().backward()
        optimizer.step()
    return model, optimizer


def save_model(folder):
    import torch

    model, optimizer = model_and_optimizer()
    torch.save((model, optimizer), folder / "model.pt")
    states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(states, folder / "state_dicts.pt")


def facts(table):
    """Everything that a table must keep when it is stored, with numbers as their bits."""

    def exactly(array):
        if isinstance(array, dict):
            return [(name, exactly(column)) for name, column in array.items()]
        array = np.asarray(array, object if isinstance(array, str | bytes) else None)
        is_strings = array.dtype.kind in "OT"
        return array.dtype, array.shape, array.tolist() if is_strings else array.tobytes()

    if isinstance(table, lookup.LookupInterface):
        return type(table), table.size(), table._settings(), facts(table._table)
    keys, values = table.export()
    extra = table.id_bound if isinstance(table, nt.Index) else exactly(getattr(table, "default", 0))
    return type(table), len(table), extra, *map(exactly, (keys, values, table.lookup(keys)))


def pool():
    kinds = [("float32", [2], "pair"), ("str", []), ("int8", [3])]
    constants = nt.ConstantPool(
        nt.TypeShape(*kind, batch_input=kind[0] == "int8") for kind in kinds
    )
    constants.make_constant(1, "word")
    constants.batch_input(2, 1)
    constants.make_constant(0, [1.5, 2.5])
    return constants


def packed():
    return nt.string_join([[["a", "é"], ["", "\0"]], "x"], "_", packed=True)


def initializers():
    return (
        lookup.KeyValueTensorInitializer([7, 9], [[0.5], [1.5]], value_dtype="float32"),
        lookup.TextFileInitializer("vocab.txt", "str", 0, "int64", 1, 2, ",", value_index_offset=5),
    )


def callables():
    """Every public class, function and method by name, as a stored pipeline may refer to any."""
    found = {}
    for module in (nt, lookup):
        for name in module.__all__:
            found[name] = item = getattr(module, name)
            if inspect.isclass(item):
                methods = inspect.getmembers(item, inspect.isfunction)
                found |= {f"{name}.{own}": method for own, method in methods if own[0] != "_"}
    return {name: item for name, item in found.items() if callable(item)}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, table in tables().items():
        table.save(folder / f"{name}.safetensors")
    others = {"pool": pool(), "packed": packed(), "initializers": initializers()}
    others["callables"] = callables()
    for name, thing in (tables() | others).items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing, 4))
    for name, table in (embedding_tables() | records_and_times()).items():
        table.save(folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(table, 4))
    ragged = nt.Ragged([["a", None], [], [LONG]]), nt.Ragged([[1, None], [2]])
    (folder / "settings.pickle").write_bytes(pickle.dumps((RULES, *ragged), 4))
    save_model(folder)
    publish(folder / "published")
    known = (folder / "embeddings.safetensors").read_bytes()
    (folder / "unknown_tag.safetensors").write_bytes(known.replace(b"buckets12", b"buckets99"))
