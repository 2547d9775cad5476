"""`ShardedTable`: a `HashTable` in shards."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

import numpy as np

from .._arrays.tensor import Array, DTypeLike, Flags, TensorLike
from .._inputs import rules
from .._inputs.tuples import check_subscript
from .._naming import public_in
from .._tables.hash_table import HashTable
from .._tables.keyed import HasValues
from .._util.arguments import ShapeLike
from .._util.guards import uses_numpy
from ._handle import Handle, scalar_if_0d
from ._routing import Routes


@public_in("ndtable.distributed")
class ShardedTable(Handle, HasValues):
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

    _NAME, _LOCAL = "ShardedTable", HashTable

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
        template = HashTable(
            key_dtype, value_dtype, key_shape=key_shape, value_shape=value_shape, default=default
        )
        self._start(template, num_shards)

    def _configure(self, template: HashTable, count: int) -> None:
        self._table_schema = template._table_schema

    @uses_numpy
    def insert(self, keys: TensorLike, values: TensorLike) -> None:
        """Insert or overwrite: keys `batch + key_shape`, values `batch + value_shape` or a scalar.

        Within a batch the last duplicate wins. `table[keys] = values` does the same.

            table.insert([7, 9], [[1, 2], [3, 4]])
        """
        self._actors.check_open()
        self._write(HashTable.insert, keys, values)

    def __setitem__(self, keys: TensorLike, values: TensorLike) -> None:
        check_subscript(keys, self._table_schema.key)
        self.insert(keys, values)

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
        self._table_schema.core.check_accumulate(op)
        self._write(HashTable.accumulate, keys, values, op)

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
        self._check_zones(keys)
        routes = Routes(self._table_schema, keys, self.num_shards)
        # NumPy's indexing loses long text, so strings are put in place as objects.
        dtype = object if self.value_dtype.kind in "ST" else self.value_dtype
        shape = routes.batch + self.value_shape
        values = np.empty(shape, dtype) if out is None else np.asarray(out)
        if default is not None:
            rules.check_storable(default, self._table_schema.default_spec)
            values[...] = default.to_array()
        elif keys.nulls is not None:  # which no shard will answer
            values[...] = self._table_schema.core.default()
        found = np.zeros(routes.batch, bool)

        wants_found = bool(return_found) or default is not None
        lookup = partial(HashTable.lookup, return_found=wants_found)
        for shard, answer in self._send(lookup, routes).items():
            part, hits = answer if wants_found else (answer, None)
            routes.scatter(values, shard, part, None if default is None else hits)
            if hits is not None:
                routes.scatter(found, shard, hits, None)
        if self.value_dtype.kind == "T":
            values = values.astype(self.value_dtype)
        result = scalar_if_0d(values) if out is None else out
        return (result, scalar_if_0d(found)) if return_found else result

    def _write(self, function: Callable[..., None], keys: Any, values: Any, *rest: Any) -> None:
        keys, values = self._table_schema.entries(keys, values, allow_scalar=True)
        routes = self._routes_to_store(keys)
        rules.check_storable(values, self._table_schema.value)
        self._note_zones(keys)
        if values.shape == routes.batch + self.value_shape:
            self._send(function, routes, lambda shard: (routes.select(values, shard), *rest))
        else:
            self._send(function, routes, lambda _: (values.to_array(), *rest))
