"""`ShardedTable`: the handle that checks a call, sends its parts, and joins the answers."""

import os
from collections.abc import Callable
from typing import Any, Literal, Self, overload

import numpy as np

from .. import _arguments, _rules
from .._arguments import PathLike, ShapeLike
from .._guards import uses_numpy
from .._keyed import Valued
from .._naming import public_in
from .._schema import ValueSchema
from .._tensor import Array, DTypeLike, Flags, KeysOut, Tensor, TensorLike
from . import _checkpoints
from ._actors import Actors
from ._checkpoints import ShardFile
from ._routing import Routes

_MAX_SHARDS = 65_536


@public_in("ndtable.distributed")
class ShardedTable(Valued):
    """A `HashTable` spread over `num_shards` Ray actors, on a Ray that is already running.

    Keys have shape `batch + key_shape`, and values `batch + value_shape`. The other arguments are
    those of `HashTable`. A pickled or copied handle refers to the same table, which lasts until it
    is closed, its last handle goes, or the process that made it ends. A batch is atomic within each
    shard, but not across them. A call that needs a lost shard raises `UnavailableError`.

        ray.init()
        table = ShardedTable("int64", "float32", num_shards=4, value_shape=(2,))
        table.insert([7, 9], [[1, 2], [3, 4]])
        table.lookup([9, 5])  # [[3, 4], [0, 0]]
    """

    def __init__(
        self,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        *,
        num_shards: int,
        key_shape: ShapeLike = (),
        value_shape: ShapeLike | None = None,
        default: TensorLike = None,
    ) -> None:
        schema = ValueSchema.of_entries(
            key_dtype, value_dtype, key_shape=key_shape, value_shape=value_shape, default=default
        )
        self._table_schema, self._actors = schema, Actors(_shard_count(num_shards))
        try:
            self._actors.call_all("start", schema)
        except BaseException:
            self._actors.kill()
            raise

    @classmethod
    def load(cls, folder: PathLike, *, num_shards: int | None = None) -> Self:
        """The table that `save` wrote to `folder`, by default in as many shards as it had.

        Each shard reads and verifies only the files that hold its keys.

            table = ShardedTable.load("/mnt/shared/embeddings", num_shards=8)
        """
        wanted = None if num_shards is None else _shard_count(num_shards)
        table, started = cls.__new__(cls), dict[int, Actors]()

        def read(schema: ValueSchema, files: list[ShardFile]) -> None:
            count = wanted or len(files)
            if count not in started:  # a second attempt need not wait for new processes
                started[count] = Actors(count)
            table._table_schema, table._actors = schema, started[count]
            calls = ((shard, (schema, files, shard, count)) for shard in range(count))
            table._actors.call("load", calls)

        try:
            _checkpoints.load(_absolute(folder), read)
            del started[table._actors.count]
        finally:
            for unused in started.values():
                unused.kill()
        return table

    def __len__(self) -> int:
        return sum(self._actors.call_all("size"))

    @uses_numpy
    def insert(self, keys: TensorLike, values: TensorLike) -> None:
        """Insert or overwrite: keys `batch + key_shape`, values `batch + value_shape` or a scalar.

        Within a batch the last duplicate wins. `table[keys] = values` does the same.

            table.insert([7, 9], [[1, 2], [3, 4]])
        """
        self._actors.check_open()
        self._write("insert", *self._table_schema.entries_or_scalar(keys, values))

    __setitem__ = insert

    @uses_numpy
    def accumulate(
        self, keys: TensorLike, values: TensorLike, op: Literal["add", "min", "max"] = "add"
    ) -> None:
        """Do `table[k] = op(table[k], v)` for each key in order, as `HashTable.accumulate` does.

        `values` is `batch + value_shape`, or a scalar. No part is ever applied twice, and callers
        that accumulate at once all count.

            counts.accumulate(["to", "be", "to"], 1)
        """
        self._actors.check_open()
        self._write("accumulate", *self._table_schema.summands(keys, values, op), op)

    @overload
    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: Literal[False] = False,
    ) -> Array: ...

    @overload
    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: Literal[True],
    ) -> tuple[Array, Flags]: ...

    @overload
    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: bool,
    ) -> Any: ...

    @uses_numpy
    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: bool = False,
    ) -> Any:
        """The values of the keys: `batch + key_shape` to `batch + value_shape`.

        `default`, `out` and `return_found` are as for `HashTable.lookup`.

            values, found = table.lookup([9, 5], -1, return_found=True)
        """
        self._actors.check_open()
        keys, default = self._table_schema.lookup_arguments(keys, default, out)
        routes = Routes(self._table_schema, keys, self._actors.count)
        # NumPy's indexing loses long text, so strings are put in place as objects.
        dtype = object if self.value_dtype.kind in "ST" else self.value_dtype
        shape = routes.batch + self.value_shape
        values = np.empty(shape, dtype) if out is None else np.asarray(out)
        if default is not None:
            _rules.check_storable(default, self._table_schema.default_spec)
            values[...] = default.to_array()
        elif keys.nulls is not None:  # which no shard will answer
            values[...] = self._table_schema.default()
        found = np.zeros(routes.batch, bool)

        wants_found = bool(return_found) or default is not None
        for shard, (part, hits) in self._send("lookup", routes, lambda _: (wants_found,)).items():
            routes.put_back(values, shard, part, None if default is None else hits)
            if return_found:
                routes.put_back(found, shard, hits, None)
        if self.value_dtype.kind == "T":
            values = values.astype(self.value_dtype)
        result = _unboxed(values) if out is None else out
        return (result, _unboxed(found)) if return_found else result

    def __getitem__(self, keys: TensorLike) -> Array:
        return self.lookup(keys)

    @uses_numpy
    def contains(self, keys: TensorLike) -> Flags:
        """Whether each key is present: `batch + key_shape` to `batch`.

        `key in table` asks about one key.

            table.contains([9, 5])  # [True, False]
        """
        routes = Routes(self._table_schema, self._query(keys), self._actors.count)
        found = np.zeros(routes.batch, bool)
        for shard, hits in self._send("contains", routes).items():
            routes.put_back(found, shard, hits, None)
        result: Flags = _unboxed(found)
        return result

    @uses_numpy
    def remove(self, keys: TensorLike) -> int:
        """Remove those of the keys, `batch + key_shape`, that are present, and count them.

        A key that stands twice counts once.

            table.remove([9, 9, 5])  # 1
        """
        routes = Routes(self._table_schema, self._query(keys), self._actors.count)
        return sum(self._send("remove", routes).values())

    @uses_numpy
    def export(self) -> tuple[KeysOut, Array]:
        """The keys, `[n] + key_shape`, and their values, `[n] + value_shape`, in no set order.

        This brings the whole table into the calling process, which `save` does not.

            keys, values = table.export()
        """
        keys, values = zip(*self._actors.call_all("export"), strict=True)
        if isinstance(keys[0], dict):
            columns = {name: np.concatenate([part[name] for part in keys]) for name in keys[0]}
            return columns, np.concatenate(values)
        return np.concatenate(keys), np.concatenate(values)

    def save(self, folder: PathLike) -> None:
        """Write a checkpoint, which atomically and durably replaces any that `folder` holds.

        Each shard writes its own file, so every node must see `folder` at the same path.

            table.save("/mnt/shared/embeddings")
        """
        self._actors.check_open()

        def write(paths: list[str]) -> list[str]:
            return list(self._actors.call("save", enumerate((path,) for path in paths)).values())

        _checkpoints.save(_absolute(folder), self._actors.count, write)

    def close(self) -> None:
        """Free the table, for every copy of the handle. It does no harm to close twice.

        Any other call is then a `FailedPreconditionError`.

            with contextlib.closing(ShardedTable("str", "int64", num_shards=4)) as counts:
                counts.accumulate(words, 1)
        """
        self._actors.close()

    def __repr__(self) -> str:
        state = "" if self._actors.handles else ", closed"
        return f"<{type(self).__name__} {self._table_schema}, {self._actors.count} shards{state}>"

    def _query(self, keys: TensorLike) -> Tensor:
        self._actors.check_open()
        return self._table_schema.query(keys)

    def _write(self, method: str, keys: Tensor, values: Tensor, *rest: Any) -> None:
        keys = keys.decoded()
        _rules.check_storable(keys, self._table_schema.key)
        _rules.check_storable(values, self._table_schema.value)
        routes = Routes(self._table_schema, keys, self._actors.count)
        if values.shape == routes.batch + self.value_shape:
            self._send(method, routes, lambda shard: (routes.part(values, shard), *rest))
        else:
            self._send(method, routes, lambda _: (values.to_array(), *rest))

    def _send(
        self, method: str, routes: Routes, rest: Callable[[int], tuple[Any, ...]] = lambda _: ()
    ) -> dict[int, Any]:
        """Call the shards that have keys. Each starts work while the next part is being cut."""
        calls = ((shard, (routes.keys(shard), *rest(shard))) for shard in routes.positions)
        return self._actors.call(method, calls)


def _shard_count(num_shards: int) -> int:
    return _arguments.integer("num_shards", num_shards, 1, _MAX_SHARDS)


def _absolute(folder: PathLike) -> str:
    """`folder` as the caller means it. The shards have working directories of their own."""
    return os.path.realpath(_arguments.path(folder))


def _unboxed(array: Array) -> Any:
    return array if array.ndim else array[()]
