"""Every public name and signature. Users depend on these: add to them, but change none."""

import importlib
import inspect
import pkgutil

import pytest

import ndtable as nt

ATTRIBUTE = "an attribute"

TABLE = {
    "__arrow_c_stream__": "(requested_schema=None)",
    "__contains__": "(key)",
    "__getitem__": "(keys)",
    "__len__": "()",
    "clear": "()",
    "contains": "(keys)",
    "copy": "()",
    "equals": "(other)",
    "export": "()",
    "key_dtype": ATTRIBUTE,
    "key_shape": ATTRIBUTE,
    "keys": "()",
    "load": "(path, *, mmap=False, verify=True)",
    "nbytes": ATTRIBUTE,
    "read_only": ATTRIBUTE,
    "remove": "(keys)",
    "reserve": "(n)",
    "save": "(path)",
    "to_bytes": "()",
    "values": "()",
}
SHARDED = {
    "__contains__": "(key)",
    "__getitem__": "(keys)",
    "__len__": "()",
    "close": "()",
    "contains": "(keys)",
    "export": "()",
    "key_dtype": ATTRIBUTE,
    "key_shape": ATTRIBUTE,
    "load": "(folder, *, num_shards=None)",
    "num_shards": ATTRIBUTE,
    "remove": "(keys)",
    "save": "(folder)",
}
SPECS = dict.fromkeys(["key_dtype", "key_shape", "value_dtype", "value_shape"], ATTRIBUTE)
ACCUMULATE = "(keys, values, op='add', *, skip_nulls=False)"
INSERT = "(keys, values, *, skip_nulls=False)"
LOOKUP = "(keys, default=None, *, out=None, return_found=False)"

LOOKUP_INTERFACE = SPECS | {
    "__getitem__": "(keys)",
    "lookup": "(keys, *, name=None)",
    "save": "(path)",
    "size": "(name=None)",
}
EXPORTABLE = LOOKUP_INTERFACE | {
    "export": "(name=None)",
    "lookup": "(keys, dynamic_default_values=None, name=None)",
}
WRITABLE = EXPORTABLE | {
    "import_values": "(keys, values, name=None)",
    "insert": "(keys, values, name=None)",
    "remove": "(keys, name=None)",
}
MUTABLE_CLASSES = {
    "MutableHashTable": {
        **WRITABLE,
        "__init__": "(key_dtype, value_dtype, default_value, name='MutableHashTable', "
        "checkpoint=True, experimental_is_anonymous=False)",
    },
    "DenseHashTable": {
        **WRITABLE,
        "__init__": "(key_dtype, value_dtype, default_value, empty_key, deleted_key, "
        "initial_num_buckets=None, name='MutableDenseHashTable', checkpoint=True, "
        "experimental_is_anonymous=False)",
        "erase": "(keys, name=None)",
        "insert_or_assign": "(keys, values, name=None)",
    },
}

API = {
    "ndtable.optim": {
        "SGD": {
            "__init__": "(lr, *, weight_decay=0.0)",
            "lr": ATTRIBUTE,
            "weight_decay": ATTRIBUTE,
        },
        "Adagrad": {
            "__init__": "(lr, eps=1e-10, initial_accumulator_value=0.0, rowwise=False, *, "
            "weight_decay=0.0)",
            "weight_decay": ATTRIBUTE,
            **dict.fromkeys(["lr", "eps", "initial_accumulator_value", "rowwise"], ATTRIBUTE),
        },
        "Adam": {
            "__init__": "(lr, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.0)",
            **dict.fromkeys(["lr", "betas", "eps", "weight_decay"], ATTRIBUTE),
        },
        "AdamW": {
            "__init__": "(lr, betas=(0.9, 0.999), eps=1e-08, weight_decay=0.01)",
            **dict.fromkeys(["lr", "betas", "eps", "weight_decay"], ATTRIBUTE),
        },
    },
    "ndtable": {
        "optim": "a module",
        "EmbeddingTable": {
            **TABLE,
            **dict.fromkeys(
                [
                    "dim",
                    "init",
                    "init_scale",
                    "seed",
                    "min_count",
                    "max_rows",
                    "evict",
                    "ttl",
                    "step",
                ],
                ATTRIBUTE,
            ),
            "__init__": "(key_dtype, dim, *, key_shape=(), init='uniform', init_scale=0.05, "
            "seed=0, min_count=1, max_rows=None, "
            "evict='least_recent', ttl=None)",
            "__setitem__": "(keys, vectors)",
            "insert": "(keys, vectors)",
            "lookup": "(keys, *, pool=None, weights=None, training=False)",
            "publish": "(path, *, full=False, dtype='float32', arrays=None)",
            "reset_optimizer_state": "()",
            "stats": "()",
            "update": "(keys, grads, optimizer, *, pool=None, weights=None)",
        },
        "EmbeddingCollection": {
            **dict.fromkeys(["nbytes", "output_dim", "slices", "tables"], ATTRIBUTE),
            "__init__": "(features, dim=None, *, pool=None, key_shape=(), init='uniform', "
            "init_scale=0.05, seed=0, min_count=1, max_rows=None, "
            "evict='least_recent', ttl=None)",
            "lookup": "(batch, *, weights=None, training=False)",
            "copy": "()",
            "load": "(path, *, mmap=False, verify=True)",
            "publish": "(path, *, full=False, dtype='float32', arrays=None)",
            "save": "(path)",
            "to_bytes": "()",
            "update": "(batch, grads, optimizer, *, weights=None)",
        },
        "Replica": {
            **dict.fromkeys(["dim", "key_dtype", "key_shape", "version"], ATTRIBUTE),
            **dict.fromkeys(["arrays", "output_dim", "slices"], ATTRIBUTE),
            "__contains__": "(key)",
            "__getitem__": "(keys)",
            "__init__": "(path, *, verify=True)",
            "__len__": "()",
            "apply": "(path, *, verify=True)",
            "contains": "(keys)",
            "export": "()",
            "lookup": "(keys, *, pool=None, weights=None, return_arrays=False)",
        },
        "Ragged": {
            "__arrow_c_array__": "(requested_schema=None)",
            "__init__": "(values, offsets=None)",
            "__len__": "()",
            "map": "(fn)",
            "offsets": ATTRIBUTE,
            "tolist": "()",
            "values": ATTRIBUTE,
        },
        "HashTable": {
            **TABLE,
            **SPECS,
            "__init__": "(key_dtype, value_dtype, *, key_shape=(), value_shape=None, "
            "default=None, capacity=0)",
            "__setitem__": "(keys, values)",
            "accumulate": ACCUMULATE,
            "default": ATTRIBUTE,
            "from_arrays": "(keys, values, *, key_ndim=0, default=None)",
            "import_values": "(keys, values)",
            "insert": INSERT,
            "lookup": "(keys, default=None, *, out=None, return_found=False, packed=False)",
            "export": "(start=0, stop=None, *, packed=False)",
        },
        "Index": {
            **TABLE,
            "__init__": "(key_dtype, *, key_shape=(), capacity=0)",
            "add": "(keys, *, return_new=False, null_id=None)",
            "id_bound": ATTRIBUTE,
            "export": "(*, packed=False)",
            "from_keys": "(keys, ids=None, *, key_ndim=0)",
            "keys_at": "(ids, default=None, *, packed=False)",
            "lookup": "(keys, default=-1, *, return_found=False)",
        },
        "PackedStrings": {
            "__init__": "()",
            "__array__": "(dtype=None, copy=None)",
            "__arrow_c_array__": "(requested_schema=None)",
            "__len__": "()",
            "dtype": ATTRIBUTE,
            "shape": ATTRIBUTE,
            "tolist": "()",
        },
        "TypeShape": {
            "__init__": "(dtype, shape, tag='', *, batch_input=False)",
            **dict.fromkeys(["batch_input", "dtype", "shape", "tag"], ATTRIBUTE),
        },
        "ConstantPool": {
            "__init__": "(type_shapes)",
            "__len__": "()",
            "batch_input": "(ts, row)",
            "clear": "()",
            "gather": "(ids, batch=None)",
            "make_constant": "(ts, value)",
            "make_constant_serialized": "(ts, data)",
            "stack": "(ts)",
            "type_shapes": ATTRIBUTE,
        },
        "decode_raw": "(data, dtype, *, little_endian=True, fixed_length=None)",
        "from_bytes": "(data)",
        "get_num_threads": "()",
        "hash_cross": f"(columns, num_buckets, *, hash_key={0xDECAFCAFFE})",
        "hash_bucket": "(strings, num_buckets)",
        "factorize": "(keys, *, key_ndim=0)",
        "index_of": "(keys, haystack, *, default=-1, key_ndim=0)",
        "isin": "(element, test_elements, assume_unique=False, invert=False, *, key_ndim=0)",
        "join": "(left, right, *, how='inner', key_ndim=0)",
        "unique": "(ar, return_index=False, return_inverse=False, return_counts=False, "
        "axis=None, *, equal_nan=True, sorted=True)",
        "list_diff": "(x, y, out_idx='int64')",
        "load": "(path, *, mmap=False, verify=True)",
        "parse_tensor": "(serialized, dtype=None, *, max_bytes=2147483648)",
        "serialize_tensor": "(tensor)",
        "set_num_threads": "(n)",
        "string_join": "(inputs, separator='', *, null=None, packed=False)",
        "Error": (Exception,),
        "InvalidArgumentError": (nt.Error, ValueError),
        "DTypeError": (nt.InvalidArgumentError, TypeError),
        "FailedPreconditionError": (nt.Error, RuntimeError),
        "DataLossError": (nt.Error, ValueError),
        "ResourceExhaustedError": (nt.Error, MemoryError),
        "UnavailableError": (nt.Error, RuntimeError),
        "lookup": "a module",
    },
    "ndtable.lookup": {
        **MUTABLE_CLASSES,
        "LookupInterface": LOOKUP_INTERFACE,
        "StaticHashTable": {
            **EXPORTABLE,
            "__init__": "(initializer, default_value, name=None, experimental_is_anonymous=False)",
            "default_value": ATTRIBUTE,
        },
        "StaticVocabularyTable": {
            **LOOKUP_INTERFACE,
            "__init__": "(initializer, num_oov_buckets, lookup_key_dtype=None, name=None, "
            "experimental_is_anonymous=False)",
            "lookup": "(keys, name=None)",
        },
        "KeyValueTensorInitializer": {
            "__init__": "(keys, values, key_dtype=None, value_dtype=None, name=None)",
        },
        "TextFileInitializer": {
            "__init__": "(filename, key_dtype, key_index, value_dtype, value_index, "
            "vocab_size=None, delimiter='\\t', name=None, value_index_offset=0, *, "
            "skip_lines=0, quoted=None, ragged=False)",
        },
        "TextFileIndex": {"LINE_NUMBER": -1, "WHOLE_LINE": -2},
        "experimental": "a module",
    },
    "ndtable.lookup.experimental": MUTABLE_CLASSES,
    "ndtable.distributed": {
        "ShardedEmbeddingTable": {
            **SHARDED,
            **dict.fromkeys(["dim", "init", "init_scale", "seed", "step"], ATTRIBUTE),
            **dict.fromkeys(["min_count", "max_rows", "evict", "ttl"], ATTRIBUTE),
            "__init__": "(key_dtype, dim, *, num_shards, key_shape=(), init='uniform', "
            "init_scale=0.05, seed=0, min_count=1, max_rows=None, "
            "evict='least_recent', ttl=None)",
            "__setitem__": "(keys, vectors)",
            "insert": "(keys, vectors)",
            "lookup": "(keys, *, pool=None, weights=None, training=False)",
            "reset_optimizer_state": "()",
            "publish": "(path, *, dtype='float32')",
            "stats": "()",
            "update": "(keys, grads, optimizer, *, pool=None, weights=None)",
        },
        "ShardedTable": {
            **SHARDED,
            **SPECS,
            "__init__": "(key_dtype, value_dtype, *, num_shards, key_shape=(), value_shape=None, "
            "default=None)",
            "__setitem__": "(keys, values)",
            "accumulate": ACCUMULATE,
            "insert": INSERT,
            "lookup": LOOKUP,
        },
    },
}

MODULES = {*API, "ndtable.torch"}  # whose own tests pin it, as it needs torch

PROTOCOLS = {
    "__init__",
    "__array__",
    "__arrow_c_array__",
    "__arrow_c_stream__",
    "__contains__",
    "__getitem__",
    "__len__",
    "__setitem__",
}


def public(names):
    return {name for name in names if not name.startswith("_")}


def describe(item):
    """`item` as `API` writes it: a signature, an error's bases, or a class's members."""
    if inspect.ismodule(item):
        return "a module"
    if isinstance(item, property):
        return ATTRIBUTE
    if inspect.isroutine(item):
        parameters = inspect.signature(item).parameters.values()
        bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
        return str(inspect.Signature(bare))
    if not inspect.isclass(item):
        return item
    if issubclass(item, Exception):
        return item.__bases__
    protocols = {name for name in PROTOCOLS if inspect.isfunction(getattr(item, name, None))}
    members = {name: describe(getattr(item, name)) for name in public(dir(item)) | protocols}
    return members | dict.fromkeys(getattr(item, "__dataclass_fields__", ()), ATTRIBUTE)


@pytest.mark.parametrize(("module", "name"), [(key, name) for key in API for name in API[key]])
def test_a_public_name_is_as_pinned(module, name):
    assert describe(getattr(importlib.import_module(module), name)) == API[module][name]


@pytest.mark.parametrize("name", API)
def test_a_module_has_no_other_public_name(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(API[name])
    submodules = {other for other in public(dir(module)) if f"{name}.{other}" in MODULES}
    assert public(dir(module)) == set(API[name]) | submodules


def test_there_is_no_other_public_module():
    def modules_in(folder, package):
        yield package
        for module in pkgutil.iter_modules([folder]):
            if not module.name.startswith("_"):
                yield from modules_in(f"{folder}/{module.name}", f"{package}.{module.name}")

    assert set(modules_in(nt.__path__[0], "ndtable")) == MODULES


def test_instances_have_no_other_public_attribute():
    initializer = nt.lookup.KeyValueTensorInitializer([1], [0])
    instances = [
        nt.HashTable("int64", "int64"),
        nt.Index("int64"),
        nt.EmbeddingTable("int64", 1),
        nt.ConstantPool([]),
        initializer,
        nt.lookup.TextFileInitializer("vocab.txt", "str", 0, "int64", 1),
        nt.lookup.MutableHashTable("int64", "int64", 0),
        nt.lookup.DenseHashTable("int64", "int64", 0, -1, -2),
        nt.lookup.StaticHashTable(initializer, -1),
        nt.lookup.StaticVocabularyTable(initializer, 1),
    ]
    assert [name for instance in instances for name in public(vars(instance))] == []


@pytest.mark.parametrize(
    "module", ["ndtable", "ndtable.optim", "ndtable.lookup", "ndtable.distributed"]
)
def test_classes_and_functions_pickle_under_their_public_names(module):
    members = inspect.getmembers(importlib.import_module(module), callable)
    assert {member.__module__ for _, member in members} == {module}


def test_the_experimental_classes_are_the_same_classes():
    assert nt.lookup.experimental.MutableHashTable is nt.lookup.MutableHashTable
    assert nt.lookup.experimental.DenseHashTable is nt.lookup.DenseHashTable
