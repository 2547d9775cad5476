"""Tables spread over a Ray cluster. This module needs the extra `ray`, and a running Ray.

>>> counts = ShardedTable("str", "int64", num_shards=2)
>>> counts.accumulate(["to", "be", "to"], 1)
>>> counts[["to", "or"]]
array([2, 0])
"""

try:
    import ray as _ray  # noqa: F401
except ModuleNotFoundError as _error:
    if _error.name != "ray":
        raise
    raise ModuleNotFoundError(
        "ndtable.distributed needs Ray, the extra ndtable[ray]. Install it with: pip install ray",
        name="ray",
    ) from None

from ._embedding_table import ShardedEmbeddingTable
from ._hash_table import ShardedTable

__all__ = ["ShardedEmbeddingTable", "ShardedTable"]
