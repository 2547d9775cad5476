"""Every kind of public object, by name, to be pickled.

Run with a folder as its argument, this writes a release's samples for `tests/stored`.
"""

import importlib
import inspect
import pickle
import pickletools
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

import ndtable as nt

LIGHT = ("ndtable", "ndtable.optim", "ndtable.lookup")
SAMPLES = {"light": LIGHT, "distributed": ("ndtable.distributed",), "torch": ("ndtable.torch",)}
PROTOCOLS = (2, 5)


def callables(modules):
    """The public functions and classes, and the methods that ndtable gives those."""
    found = {}
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            if callable(item := getattr(module, name)):
                found[f"{module.__name__}:{name}"] = item
            for member, method in inspect.getmembers(item, inspect.isroutine):
                # torch wraps `step` at an optimizer's first use, unless it is marked beforehand.
                if getattr(method, "hooked", False) and name != "CombinedOptimizer":
                    method = method.__wrapped__
                is_ours = (getattr(method, "__module__", None) or "").startswith("ndtable")
                is_public = not member.startswith("_") or member in ("__init__", "__getitem__")
                if inspect.isclass(item) and is_ours and is_public:
                    found[f"{module.__name__}:{name}.{member}"] = method
    return found


def instances():
    words = nt.lookup.KeyValueTensorInitializer(["oak", "elm"], [0, 1])
    pool = nt.ConstantPool([nt.TypeShape("str", [])])
    pool.make_constant(0, "oak")
    collection = nt.EmbeddingCollection({"user": "int64", "tags": "str"}, 2, pool={"tags": "sum"})
    collection.tables["tags"].insert(["oak"], [[1, 2]])
    return {
        "hash table": nt.HashTable.from_arrays(["oak"], [[1.5, 2.5]]),
        "records": nt.Index.from_keys({"tree": ["oak"], "age": [7]}),
        "embedding table": nt.EmbeddingTable("str", 2, ttl=3),
        "bound method": nt.Index.from_keys([7]).contains,
        "packed strings": nt.string_join([["a", "b"], "x"], packed=True),
        "ragged": nt.Ragged([["oak", None], []]),
        "ragged strings": nt.Ragged([["oak", None], []]).values,
        "ragged records": nt.Ragged({"tree": [["oak"]], "age": [[7]]}),
        "pool": pool,
        "optimizers": [nt.optim.SGD(0.1), nt.optim.Adagrad(0.1), nt.optim.Adam(0.1)],
        "error": nt.DTypeError("wrong"),
        "initializer": words,
        "numeric initializer": nt.lookup.KeyValueTensorInitializer(np.arange(2), [0.5, 1.5]),
        "file initializer": nt.lookup.TextFileInitializer("vocab.txt", "str", 0, "int64", 1),
        "static": nt.lookup.StaticHashTable(words, -1),
        "vocabulary": nt.lookup.StaticVocabularyTable(words, 1),
        "mutable": nt.lookup.MutableHashTable("int64", "int64", 0),
        "dense": nt.lookup.DenseHashTable("int64", "int64", 0, -1, -2),
        "collection": collection,
        "type shape": nt.TypeShape("int8", [3], "tag", batch_input=True),
        "decaying optimizers": [
            kind(0.1, weight_decay=0.25)
            for kind in (nt.optim.SGD, nt.optim.Adagrad, nt.optim.Adam, nt.optim.AdamW)
        ],
        "ragged zoned times": nt.Ragged([[datetime(2020, 1, 1, tzinfo=UTC)], []]),
        "CSV initializer": nt.lookup.TextFileInitializer(
            "vocab.csv", "str", 0, "int64", 1, None, ",", skip_lines=1, quoted=True, ragged=True
        ),
    }


def modules_named_by(item):
    """The modules of ndtable in a pickle of `item`, which protocol 3 spells out each time."""
    operations = pickletools.genops(pickle.dumps(item, 3))
    names = {text.split()[0] for operation, text, _ in operations if operation.name == "GLOBAL"}
    return {name for name in names if name.startswith("ndtable")}


if __name__ == "__main__":
    samples = {name: callables(modules) for name, modules in SAMPLES.items()}
    for name, sample in (samples | {"instances": instances()}).items():
        for protocol in PROTOCOLS:
            Path(sys.argv[1], f"{name}-{protocol}.pickle").write_bytes(
                pickle.dumps(sample, protocol)
            )
