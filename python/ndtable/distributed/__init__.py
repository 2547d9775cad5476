"""Tables spread over a Ray cluster. Using them needs the extra `ray`.

Each shard is a Ray actor that holds a local table:

    ray.init()
    counts = ShardedTable("str", "int64", num_shards=4)
    users = ShardedEmbeddingTable("int64", 64, num_shards=4)
"""

from ._sharded_embedding_table import ShardedEmbeddingTable
from ._sharded_table import ShardedTable

__all__ = ["ShardedEmbeddingTable", "ShardedTable"]
