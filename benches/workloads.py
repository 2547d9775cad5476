"""The workloads of `compare.py`. Each prepares its data, and says how every side does the job."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import ndtable as nt
import peers
from peers import (
    arrow,
    cykhash,
    hirola,
    in_order,
    numba_dict,
    o3c,
    pa,
    packed,
    pc,
    pd,
    pl,
    tensor,
    tf,
)
from timing import Call, distinct_integers, distinct_words, keys_and_queries, on_each

M = 1_000_000


@dataclass
class Sides:
    items: int
    ours: Call
    peers: dict[str, Callable[[], Call]]
    """Each prepares a peer's input, and gives the call to time."""
    comparable: Callable[[Any], Any] = np.asarray
    """Turns any side's result into an array, untimed."""
    threads: int | None = None
    table_bytes: int | None = None
    """Given for large lookups, which are also set against the machine's limit."""


WORKLOADS: dict[str, tuple[float, Callable[[], Sides]]] = {}


def workload(title: str, target: float, *args: Any) -> Callable[[Any], Any]:
    def register(prepare: Any) -> Any:
        WORKLOADS[title] = target, partial(prepare, *args)
        return prepare

    return register


def read_back(table: Any, keys: Any) -> Any:
    """The values of `keys` in any side's table."""
    if isinstance(table, tuple):
        return table[1][table[0].get_indexer(keys)]
    if isinstance(table, nt.HashTable):
        return table[keys]
    if type(table).__module__.startswith("faiss"):
        return table.lookup(keys)
    if type(table).__module__.startswith("numba"):
        return numba_dict.lookup(table, keys)
    if type(table).__module__.startswith("open3d"):
        return peers.open3d_lookup(table, keys)
    if hasattr(table, "lookup"):
        return np.asarray(table.lookup(tensor(keys)))
    return peers.cykhash_lookup(table)(keys)


@workload("Look up 4M int64 in 10M, one thread", 1, 10 * M, 0.9, 1)
@workload("Look up 4M int64 in 10M, all misses", 1, 10 * M, 0, None)
@workload("Look up 4M int64 in 100k", 1.5, 100_000, 0.9, None)
@workload("Look up 4M int64 in 10M", 3, 10 * M, 0.9, None)
def integer_lookup(entries: int, hits: float, threads: int | None) -> Sides:
    keys, queries = keys_and_queries(distinct_integers, entries, 4 * M, hits)
    values = np.arange(entries)
    table = nt.HashTable.from_arrays(keys, values, default=-1)
    others: dict[str, Callable[[], Call]] = {
        "tf.lookup": lambda: peers.tf_lookup(keys, values, queries),
        "cykhash": lambda: partial(
            peers.cykhash_lookup(peers.cykhash_table(keys, values)), queries
        ),
        "pandas": lambda: peers.pandas_lookup(keys, values, queries),
        "faiss": lambda: partial(peers.faiss_table(keys, values).lookup, queries),
        "numba": lambda: peers.numba_lookup(keys, values, queries),
        "Open3D": lambda: partial(peers.open3d_lookup, peers.open3d_table(keys, values), queries),
        "DuckDB": lambda: peers.duckdb_lookup(keys, values, queries),
    }
    size = table.nbytes if entries > M and hits and not threads else None
    return Sides(4 * M, partial(table.lookup, queries), others, in_order, threads, size)


@workload("A call with 64 keys", 1.5)
def small_call() -> Sides:
    keys, queries = keys_and_queries(distinct_integers, 100_000, 64 * 20_000)
    values, batches = np.arange(len(keys)), list(queries.reshape(-1, 64))
    table = nt.HashTable.from_arrays(keys, values, default=-1)

    def with_pandas() -> Call:
        index, rows = peers.pandas_index(keys), np.append(values, -1)
        return on_each(lambda batch: rows.take(index.get_indexer(batch)), map(pd.Index, batches))

    others: dict[str, Callable[[], Call]] = {
        "cykhash": lambda: on_each(
            peers.cykhash_lookup(peers.cykhash_table(keys, values)), batches
        ),
        "pandas": with_pandas,
        "faiss": lambda: on_each(peers.faiss_table(keys, values).lookup, batches),
    }
    return Sides(len(queries), on_each(table.lookup, batches), others)


@workload("Build from 10M int64 pairs, 1,000 keys repeated", 2, 1000)
@workload("Build from 10M int64 pairs", 2.5, 0)
def integer_build(repeats: int) -> Sides:
    keys, values = distinct_integers(10 * M), np.arange(10 * M)
    copies, originals = np.random.default_rng(9).choice(10 * M, (2, repeats), replace=False)
    keys[copies], values[copies] = keys[originals], values[originals]
    others: dict[str, Callable[[], Call]] = {
        "cykhash": lambda: partial(peers.cykhash_table, keys, values),
        "tf.lookup": lambda: partial(peers.tf_static, tensor(keys), tensor(values)),
        "faiss": lambda: partial(peers.faiss_table, keys, values),
        "numba": lambda: partial(numba_dict.build, keys, values),
        "Open3D": lambda: partial(peers.open3d_table, keys, values),
    }

    def ours() -> nt.HashTable:
        table = nt.HashTable("int64", "int64")
        table.insert(keys, values)
        return table

    return Sides(10 * M, ours, others, partial(read_back, keys=keys[::7].copy()))


def embeddings() -> tuple[Any, Any, Any]:
    keys, queries = keys_and_queries(distinct_integers, 2 * M, 500_000)
    return keys, np.random.default_rng(3).random((2 * M, 64), np.float32), queries


@workload("Look up 500k vectors of 64 float32 in 2M", 3)
def vector_lookup() -> Sides:
    keys, rows, queries = embeddings()
    table = nt.HashTable.from_arrays(keys, rows)
    others: dict[str, Callable[[], Call]] = {
        "pandas": lambda: peers.pandas_lookup(keys, rows, queries, 0),
        "tf.lookup": lambda: partial(
            peers.tf_dense(keys, rows, rows[0] * 0).lookup, tensor(queries)
        ),
    }
    return Sides(len(queries), partial(table.lookup, queries), others, table_bytes=table.nbytes)


@workload("Build 2M vectors of 64 float32", 2.5)
def vector_build() -> Sides:
    keys, rows, _ = embeddings()
    others = {"pandas": lambda: lambda: (peers.pandas_index(keys), rows.copy())}
    ours = partial(nt.HashTable.from_arrays, keys, rows)
    return Sides(len(keys), ours, others, partial(read_back, keys=keys[::7]))


@workload(
    "Look up 4M Arrow strings of 60 bytes in 1M",
    1,
    b"/catalogue/items/by-category/2020/summer/sale/",
)
@workload("Look up 4M Arrow strings in 1M", 3, b"")
def arrow_lookup(prefix: bytes) -> Sides:
    keys, queries = keys_and_queries(lambda n: np.char.add(prefix, distinct_words(n)), M, 4 * M)
    values, known, column = np.arange(M), arrow(keys), arrow(queries)
    table = nt.HashTable.from_arrays(known, values, default=-1)
    others: dict[str, Callable[[], Call]] = {
        "tf.lookup": lambda: peers.tf_lookup(keys, values, queries),
        "pyarrow": lambda: partial(pc.index_in, column, known),
        "DuckDB": lambda: peers.duckdb_lookup(known, values, column),
    }
    return Sides(4 * M, partial(table.lookup, column), others, in_order, table_bytes=table.nbytes)


@workload("Look up a list of 2M str in 1M", 6)
def list_lookup() -> Sides:
    # The queries are the dict's own key objects, with their hashes cached: its best case.
    keys, queries = keys_and_queries(
        lambda n: distinct_words(n).astype(str).astype(object), M, 2 * M
    )
    keys, queries = keys.tolist(), queries.tolist()
    table, get = (
        nt.HashTable.from_arrays(keys, np.arange(M), default=-1),
        dict(zip(keys, range(M), strict=True)).get,
    )
    others = {"dict": lambda: lambda: list(map(get, queries, itertools.repeat(-1)))}
    return Sides(2 * M, partial(table.lookup, queries), others)


def first_seen_ids(
    dtype: str, keys: Any, column: Callable[[], Any], series: Callable[[], Any]
) -> Sides:
    others: dict[str, Callable[[], Call]] = {
        "pyarrow": lambda: partial(pc.dictionary_encode, column()),
        "pandas": lambda: partial(pd.factorize, series()),
    }
    if dtype == "int64":
        others["numba"] = lambda: partial(numba_dict.factorize, keys)

    def ids(result: Any) -> Any:
        return np.asarray(result[0] if isinstance(result, tuple) else result.indices)

    def ours() -> Any:
        index = nt.Index(dtype)
        return index.add(keys), index

    return Sides(len(keys), ours, others, ids)


@workload("Index.add of 10M int64, 2M distinct", 3)
def integer_add() -> Sides:
    keys = distinct_integers(2 * M)[np.random.default_rng(4).permutation(10 * M) % (2 * M)]
    return first_seen_ids("int64", keys, lambda: pa.array(keys), lambda: keys)


@workload("Index.add of 10M sorted int64, 100k distinct", 1)
def sorted_add() -> Sides:
    keys = np.sort(
        distinct_integers(100_000)[np.random.default_rng(4).integers(100_000, size=10 * M)]
    )
    return first_seen_ids("int64", keys, lambda: pa.array(keys), lambda: keys)


@workload("Index.add of 4M Arrow strings, 1M distinct", 3)
def string_add() -> Sides:
    keys = arrow(distinct_words(M)[np.random.default_rng(4).permutation(4 * M) % M])
    return first_seen_ids("str", keys, lambda: keys, keys.to_pandas)


@workload("Look up 4M int32 triples in a 130³ grid", 2)
def voxel_lookup() -> Sides:
    rng = np.random.default_rng(5)
    keys = rng.permutation(np.indices((130,) * 3, np.int32).reshape(3, -1).T)
    queries, values = (
        rng.integers(0, 135, (4 * M, 3), np.int32),
        np.arange(len(keys), dtype=np.int32),
    )
    table = nt.HashTable.from_arrays(keys, values, key_ndim=1, default=-1)

    def with_hirola() -> Call:
        grid = hirola.HashTable(2 * len(keys), (np.int32, 3))
        grid.add(keys)
        return partial(grid.get, queries)

    def with_searchsorted() -> Call:
        order = packed(keys).argsort()
        known, rows = packed(keys)[order], values[order]

        def lookup() -> Any:
            wanted = packed(queries)
            places = known.searchsorted(wanted).clip(max=len(known) - 1)
            return np.where(known[places] == wanted, rows[places], -1)

        return lookup

    def with_faiss() -> Call:
        grid = peers.faiss_table(packed(keys), values.astype(np.int64))
        return lambda: grid.lookup(packed(queries))

    def with_numba() -> Call:
        grid = numba_dict.build(packed(keys), values)
        return lambda: numba_dict.lookup(grid, packed(queries))

    others: dict[str, Callable[[], Call]] = {
        "faiss, packed": with_faiss,
        "numba, packed": with_numba,
        "Open3D": lambda: partial(peers.open3d_lookup, peers.open3d_table(keys, values), queries),
        "DuckDB, packed": lambda: peers.duckdb_lookup(packed(keys), values, packed(queries)),
        "hirola": with_hirola,
        "searchsorted": with_searchsorted,
        "tf.lookup": lambda: partial(peers.tf_dense(keys, values, -1).lookup, tensor(queries)),
    }
    return Sides(4 * M, partial(table.lookup, queries), others, in_order, table_bytes=table.nbytes)


@workload("Index.add of 4M int32 triples, 2.6M distinct", 2)
def voxel_add() -> Sides:
    keys = np.random.default_rng(5).integers(0, 160, (4 * M, 3), np.int32)

    def with_open3d() -> Any:
        grid, voxels = o3c.HashSet(len(keys), o3c.int32, (3,)), o3c.Tensor.from_numpy(keys)
        grid.insert(voxels)
        return grid.find(voxels)[0].numpy(), grid

    def ours() -> Any:
        index = nt.Index("int32", key_shape=(3,))
        return index.add(keys), index

    others: dict[str, Callable[[], Call]] = {
        "pyarrow, packed": lambda: lambda: (pc.dictionary_encode(packed(keys)).indices,),
        "pandas, packed": lambda: lambda: pd.factorize(packed(keys)),
        "numba, packed": lambda: lambda: numba_dict.factorize(packed(keys)),
        "hirola": lambda: lambda: (hirola.HashTable(len(keys) * 3 // 2, (np.int32, 3)).add(keys),),
        "Open3D": lambda: with_open3d,
    }
    # Open3D numbers keys in no order, so the ids are compared as groups.
    return Sides(len(keys), ours, others, lambda result: pd.factorize(np.asarray(result[0]))[0])


@workload("list_diff of 10M and 1M int64", 2)
def difference() -> Sides:
    y, x = keys_and_queries(distinct_integers, M, 10 * M, hits=0.5)

    def with_numpy() -> Any:
        kept = np.flatnonzero(np.isin(x, y, invert=True))
        return x[kept], kept

    def with_polars() -> Call:
        is_kept = ~pl.col("x").is_in(pl.Series(y).implode())
        return pl.LazyFrame({"x": x}).with_row_index().filter(is_kept).select("x", "index").collect

    others: dict[str, Callable[[], Call]] = {
        "polars": with_polars,
        "NumPy": lambda: with_numpy,
        "TensorFlow": lambda: partial(tf.raw_ops.ListDiff, x=tensor(x), y=tensor(y)),
        "DuckDB": lambda: peers.duckdb_query(
            "SELECT key, x.rowid AS position FROM x ANTI JOIN y USING (key)",
            x={"key": x},
            y={"key": y},
        ),
    }

    def as_array(pair: Any) -> Any:
        return np.array(list(pair.sort_by("position") if isinstance(pair, pa.Table) else pair))

    return Sides(10 * M, partial(nt.list_diff, x, y), others, as_array)


@workload("string_join of 3 Arrow columns of 2M", 2)
def join() -> Sides:
    words = distinct_words(6 * M).reshape(3, -1)
    columns = [arrow(column) for column in words]

    def with_polars() -> Call:
        frame = pl.LazyFrame(dict(zip("abc", columns, strict=True)))
        return frame.select(pl.concat_str("a", "b", "c", separator="_")).collect

    def as_bytes(joined: Any) -> Any:
        if hasattr(joined, "numpy"):
            return joined.numpy()
        column = joined["a"].to_arrow() if hasattr(joined, "columns") else pa.array(joined)
        return np.asarray(column.cast(pa.large_binary()))

    others: dict[str, Callable[[], Call]] = {
        "pyarrow": lambda: partial(pc.binary_join_element_wise, *columns, "_"),
        "polars": with_polars,
        "TensorFlow": lambda: partial(tf.strings.join, [tensor(column) for column in words], "_"),
    }
    return Sides(2 * M, partial(nt.string_join, columns, "_", packed=True), others, as_bytes)


@workload("decode_raw of 500k records of 256 bytes", 1)
def decode() -> Sides:
    records = [row.tobytes() for row in np.random.default_rng(6).random((500_000, 64), np.float32)]
    others: dict[str, Callable[[], Call]] = {
        "NumPy": lambda: lambda: np.array(records, "S256").view(np.float32).reshape(-1, 64),
        "NumPy, joined": lambda: (
            lambda: np.frombuffer(b"".join(records), np.float32).reshape(-1, 64)
        ),
        "TensorFlow": lambda: partial(tf.io.decode_raw, tf.constant(records), tf.float32),
    }
    return Sides(len(records), partial(nt.decode_raw, records, "float32"), others)


@workload("accumulate counts of 10M uniform keys, 5M distinct", 1, False)
@workload("accumulate counts of 10M Zipf keys", 1, True)
def counts(is_skewed: bool) -> Sides:
    rng = np.random.default_rng(7)
    ranks = rng.zipf(1.2, 10 * M) % (2 * M) if is_skewed else rng.integers(6_300_000, size=10 * M)
    keys = distinct_integers(ranks.max() + 1)[ranks]

    def ours() -> Any:
        table = nt.HashTable("int64", "int64")
        table.accumulate(keys, 1)
        return table.export()[1]

    def with_pyarrow() -> Call:
        column = pa.array(keys)
        return lambda: pc.value_counts(column).field("counts")

    def with_duckdb() -> Call:
        query = peers.duckdb_query("SELECT count(*), key FROM t GROUP BY key", t={"key": keys})
        return lambda: query()[0]

    others: dict[str, Callable[[], Call]] = {
        "pandas": lambda: partial(pd.Series(keys).value_counts, sort=False),
        "pyarrow": with_pyarrow,
        "polars": lambda: partial(lambda series: series.value_counts()["count"], pl.Series(keys)),
        "numba": lambda: partial(numba_dict.count, keys),
        "DuckDB": with_duckdb,
    }
    return Sides(10 * M, ours, others, lambda counted: np.sort(np.asarray(counted)))


@workload("Remove 2M int64 from 4M, and insert them again", 1)
def removal() -> Sides:
    keys, values = distinct_integers(4 * M), np.arange(4 * M)
    chosen = np.random.default_rng(8).permutation(4 * M)[: 2 * M]

    def churn(table: Any, keys: Any, values: Any) -> Any:
        table.remove(keys)
        table.insert(keys, values)
        return table

    def with_tensorflow() -> Call:
        table = peers.tf_dense(keys, values, -1)
        return partial(churn, table, tensor(keys[chosen]), tensor(values[chosen]))

    ours = partial(churn, nt.HashTable.from_arrays(keys, values), keys[chosen], values[chosen])
    return Sides(2 * M, ours, {"tf.lookup": with_tensorflow}, partial(read_back, keys=keys))


@workload("Grow to 4M int64 by batches of 4,096", 1)
def growth() -> Sides:
    keys, values = distinct_integers(4 * M), np.arange(4 * M)
    batches = [(keys[at : at + 4096], values[at : at + 4096]) for at in range(0, 4 * M, 4096)]

    def grow(table: Any, batches: list[Any]) -> Any:
        for batch in batches:
            table.insert(*batch)
        return table

    def with_tensorflow() -> Call:
        tensors = [tuple(map(tensor, batch)) for batch in batches]
        dense = partial(tf.lookup.experimental.DenseHashTable, experimental_is_anonymous=True)
        return lambda: grow(dense(tf.int64, tf.int64, -1, -1, -2), tensors)

    def with_cykhash() -> Any:
        table = cykhash.Int64toInt64Map()
        for batch in batches:
            cykhash.update_int64toint64map(table, peers.cykhash_table(*batch))
        return table

    others = {"tf.lookup": with_tensorflow, "cykhash": lambda: with_cykhash}
    return Sides(
        4 * M,
        lambda: grow(nt.HashTable("int64", "int64"), batches),
        others,
        partial(read_back, keys=keys),
    )
