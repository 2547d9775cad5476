"""Batched hash tables for arrays.

>>> vocab = Index("str")
>>> vocab.add(["to", "be", "or", "to"])
array([0, 1, 2, 0])
"""

from . import _core, lookup, optim
from ._constants import ConstantPool, TypeShape
from ._decoding import decode_raw, parse_tensor, serialize_tensor
from ._embedding_table import EmbeddingTable
from ._errors import (
    DataLossError,
    DTypeError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from ._files import from_bytes, load
from ._hash_table import HashTable
from ._hashing import hash_bucket, hash_cross
from ._index import Index
from ._list_diff import list_diff
from ._packed import PackedStrings
from ._ragged import Ragged
from ._replica import Replica
from ._strings import string_join
from ._threads import get_num_threads, set_num_threads

__version__: str = _core.__version__

__all__ = [
    "ConstantPool",
    "DTypeError",
    "DataLossError",
    "EmbeddingTable",
    "Error",
    "FailedPreconditionError",
    "HashTable",
    "Index",
    "InvalidArgumentError",
    "PackedStrings",
    "Ragged",
    "Replica",
    "ResourceExhaustedError",
    "TypeShape",
    "UnavailableError",
    "decode_raw",
    "from_bytes",
    "get_num_threads",
    "hash_bucket",
    "hash_cross",
    "list_diff",
    "load",
    "lookup",
    "optim",
    "parse_tensor",
    "serialize_tensor",
    "set_num_threads",
    "string_join",
]

if _core.is_debug_build:
    __import__("warnings").warn("ndtable was built without --release, and is slow", stacklevel=2)
