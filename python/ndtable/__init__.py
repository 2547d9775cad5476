"""Batched hash tables for arrays.

>>> vocab = nt.Index("str")
>>> vocab.add(["to", "be", "or", "to"])
array([0, 1, 2, 0])
"""

from . import _core, _former_names, lookup, optim  # noqa: F401
from ._arrays.packed_strings import PackedStrings
from ._embeddings.collection import EmbeddingCollection
from ._embeddings.embedding_table import EmbeddingTable
from ._embeddings.replica import Replica
from ._errors import (
    DataLossError,
    DTypeError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from ._inputs.ragged import Ragged
from ._loading import from_bytes, load
from ._ops.constant_pool import ConstantPool, TypeShape
from ._ops.decoding import decode_raw, parse_tensor, serialize_tensor
from ._ops.hashing import hash_bucket, hash_cross
from ._ops.list_diff import list_diff
from ._ops.matching import index_of, isin, join
from ._ops.string_join import string_join
from ._ops.unique import factorize, unique
from ._tables.hash_table import HashTable
from ._tables.index import Index
from ._util.threads import get_num_threads, set_num_threads

__version__: str = _core.__version__

__all__ = [
    "ConstantPool",
    "DTypeError",
    "DataLossError",
    "EmbeddingCollection",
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
    "factorize",
    "from_bytes",
    "get_num_threads",
    "hash_bucket",
    "hash_cross",
    "index_of",
    "isin",
    "join",
    "list_diff",
    "load",
    "lookup",
    "optim",
    "parse_tensor",
    "serialize_tensor",
    "set_num_threads",
    "string_join",
    "unique",
]

if _core.is_debug_build:
    __import__("warnings").warn("ndtable was built without --release, and is slow", stacklevel=2)
