"""The peers, each used as its best user would. A missing one raises ImportError on first use."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from timing import Call

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


class _Lazy:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = vars(self)[attribute] = getattr(importlib.import_module(self._name), attribute)
        return value


arraykit, cykhash, faiss, hirola = map(_Lazy, ["arraykit", "cykhash", "faiss", "hirola"])
pa, pc, pd, pl, tf = map(_Lazy, ["pyarrow", "pyarrow.compute", "pandas", "polars", "tensorflow"])
duckdb, numba_dict, o3c = map(_Lazy, ["duckdb", "numba_dict", "open3d.core"])


def tensor(array: Any) -> Any:
    return tf.constant(array.astype(object) if array.dtype.kind == "S" else array)


def arrow(words: Any) -> Any:
    return pa.array(words.astype(object), pa.binary()).cast(pa.string())


def tf_static(keys: Any, values: Any) -> Any:
    initializer = tf.lookup.KeyValueTensorInitializer(keys, values)
    return tf.lookup.StaticHashTable(initializer, -1, experimental_is_anonymous=True)


def tf_dense(keys: Any, values: Any, default: Any) -> Any:
    empty, deleted = (np.full(keys.shape[1:], reserved, keys.dtype) for reserved in (-1, -2))
    buckets = 1 << (2 * len(keys) - 1).bit_length()
    table = tf.lookup.experimental.DenseHashTable(
        keys.dtype, values.dtype, default, empty, deleted, buckets, experimental_is_anonymous=True
    )
    table.insert(keys, values)
    return table


def tf_lookup(keys: Any, values: Any, queries: Any) -> Call:
    return functools.partial(tf_static(tensor(keys), values).lookup, tensor(queries))


def cykhash_table(keys: Any, values: Any) -> Any:
    return cykhash.Int64toInt64Map_from_buffers(keys, values, 1.0)


def cykhash_lookup(table: Any) -> Callable[[Any], Any]:
    find, empty, int64 = cykhash.Int64toInt64Map_to, np.empty, np.int64

    def lookup(queries: Any) -> Any:
        out = empty(len(queries), int64)
        find(table, queries, out, False, -1)
        return out

    return lookup


def faiss_table(keys: Any, values: Any) -> Any:
    table = faiss.MapInt64ToInt64(1 << (len(keys) * 3 // 2).bit_length())
    table.add(keys, values)
    return table


def arraykit_map(keys: Any) -> Any:
    (frozen := keys.copy()).flags.writeable = False
    return arraykit.FrozenAutoMap(frozen)


def pandas_index(keys: Any) -> Any:
    index = pd.Index(keys, copy=False)
    index.get_indexer(keys[:1])  # builds its hash table
    return index


def pandas_lookup(keys: Any, values: Any, queries: Any, default: int = -1) -> Call:
    index, target = pandas_index(keys), pd.Index(queries)
    rows = np.concatenate([values, np.full_like(values[:1], default)])  # a miss is row -1
    return lambda: rows.take(index.get_indexer(target), axis=0)


def numba_lookup(keys: Any, values: Any, queries: Any) -> Call:
    return functools.partial(numba_dict.lookup, numba_dict.build(keys, values), queries)


def packed(voxels: Any) -> Any:
    """Each triple of integers from 0 to 2²¹ as one int64, which more peers can take."""
    result = voxels[:, 0].astype(np.int64)
    for axis in 1, 2:
        result <<= 21
        result |= voxels[:, axis]
    return result


def open3d_table(keys: Any, values: Any) -> Any:
    keys, values = (
        o3c.Tensor.from_numpy(array.reshape(len(array), -1)) for array in (keys, values)
    )
    table = o3c.HashMap(len(keys), keys.dtype, keys.shape[1:], values.dtype, (1,))
    table.insert(keys, values)
    return table


def open3d_lookup(table: Any, queries: Any) -> Any:
    rows, found = table.find(o3c.Tensor.from_numpy(queries.reshape(len(queries), -1)))
    return np.where(found.numpy(), table.value_tensor().numpy().ravel().take(rows.numpy()), -1)


def duckdb_query(sql: str, **tables: dict[str, Any]) -> Call:
    """What runs `sql` over DuckDB's own tables of these columns, and gives an Arrow table."""
    connection = duckdb.connect()
    for name, columns in tables.items():
        connection.from_arrow(pa.table(columns)).create(name)
    return lambda: connection.sql(sql).to_arrow_table()


def duckdb_lookup(keys: Any, values: Any, queries: Any) -> Call:
    """A left join. Its rows are in no order, so each has its position: see `in_order`."""
    sql = "SELECT q.rowid AS position, coalesce(value, -1) FROM q LEFT JOIN t USING (key)"
    return duckdb_query(sql, t={"key": keys, "value": values}, q={"key": queries})


def in_order(result: Any) -> Any:
    """Any side's lookup as an array, with -1 for a miss."""
    if isinstance(result, pa.Table):
        return np.asarray(result.sort_by("position")[1])
    return np.asarray(result.fill_null(-1) if isinstance(result, pa.Array) else result)
