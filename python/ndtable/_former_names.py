"""Opens the pickles that name private modules which have since moved."""

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each former module, the present name of whatever a release could pickle from it.
FORMER_NAMES = {
    "ndtable._constants": {
        "ConstantPool": "ndtable:ConstantPool",
        "TypeShape": "ndtable:TypeShape",
    },
    "ndtable._decoding": {
        name: f"ndtable:{name}" for name in ("decode_raw", "parse_tensor", "serialize_tensor")
    },
    "ndtable._embedding_table": {"EmbeddingTable": "ndtable:EmbeddingTable"},
    "ndtable._files": {"load": "ndtable:load"},
    "ndtable._hash_table": {"HashTable": "ndtable:HashTable"},
    "ndtable._index": {"Index": "ndtable:Index"},
    "ndtable._keyed": {"Keyed": "ndtable:_Container"},
    "ndtable._list_diff": {"list_diff": "ndtable:list_diff"},
    "ndtable._optimizers": {name: f"ndtable.optim:{name}" for name in ("SGD", "Adagrad", "Adam")},
    "ndtable._packed": {"PackedStrings": "ndtable:PackedStrings"},
    "ndtable._ragged": {
        "Ragged": "ndtable:Ragged",
        "_StringsWithNulls": "ndtable:_NullableStrings",
    },
    "ndtable._replica": {"Replica": "ndtable:Replica"},
    "ndtable._schema": {"_unpickle": "ndtable:_restore_schema"},
    "ndtable._strings": {name: f"ndtable:{name}" for name in ("hash_bucket", "string_join")},
    "ndtable._table": {"Table": "ndtable:_Table"},
    "ndtable._tensor": {"Tensor": "ndtable:_Tensor"},
    "ndtable._threads": {
        name: f"ndtable:{name}" for name in ("get_num_threads", "set_num_threads")
    },
    "ndtable.distributed._sharded_embedding_table": {
        "ShardedEmbeddingTable": "ndtable.distributed:ShardedEmbeddingTable",
        "_Settings": "ndtable:_Settings",
    },
    "ndtable.distributed._sharded_table": {"ShardedTable": "ndtable.distributed:ShardedTable"},
    "ndtable.torch._gradient": {"Gradient": "ndtable.torch._table_module:FormerGradient"},
}


class _Importer:
    """Makes a former module when it is imported, so that torch and Ray are loaded no sooner."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in FORMER_NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name, present in FORMER_NAMES[module.__name__].items():
            setattr(module, name, pkgutil.resolve_name(present))


sys.meta_path.append(_Importer())
