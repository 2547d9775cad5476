"""A table spread over a Ray cluster. Using it needs the extra `ray`.

Each shard is a Ray actor that holds a `HashTable`:

    ray.init()
    table = ShardedTable("int64", "float32", num_shards=4, value_shape=(64,))
"""

from ._sharded_table import ShardedTable

__all__ = ["ShardedTable"]
