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
    """A `ndtable.HashTable` that is spread over the actors of a Ray cluster.

    Its calls take the same inputs and give the same results and errors as those of a local table. A
    batch with a bad argument reaches no shard. See also :ref:`atomicity` and :ref:`lost shards`.

    Parameters
    ----------
    key_dtype, value_dtype, key_shape, value_shape, default
        As for `ndtable.HashTable`.
    num_shards : int
        The number of Ray actors that hold the table, from 1 to 65,536.

    Raises
    ------
    FailedPreconditionError
        If Ray is not running. ndtable never starts it.
    DTypeError, InvalidArgumentError
        If `ndtable.HashTable` refuses an argument, or `num_shards` is out of range.

    Examples
    --------
    >>> table = ShardedTable("int64", "int64", num_shards=2, value_shape=(2,))
    >>> table.insert([7, 9], [[1, 2], [3, 4]])
    >>> table.lookup([9, 5])
    array([[3, 4],
           [0, 0]])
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
    def insert(self, keys: TensorLike, values: TensorLike, *, skip_nulls: bool = False) -> None:
        """Set the value of each key. `table[keys] = values` does the same.

        Parameters
        ----------
        keys, values, skip_nulls
            As for `ndtable.HashTable.insert`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            As `ndtable.HashTable.insert` does.

        Examples
        --------
        >>> table = ShardedTable("int64", "int64", num_shards=1)
        >>> table.insert([7, 9], [70, 90])
        >>> len(table)
        2
        """
        self._actors.check_open()
        self._write(HashTable.insert, keys, values, skip_nulls)

    def __setitem__(self, keys: TensorLike, values: TensorLike) -> None:
        check_subscript(keys, self._table_schema.key)
        self.insert(keys, values)

    @uses_numpy
    def accumulate(
        self,
        keys: TensorLike,
        values: TensorLike,
        op: Literal["add", "min", "max"] = "add",
        *,
        skip_nulls: bool = False,
    ) -> None:
        """Add to the value of each key, or keep the least or the greatest value.

        Calls that several processes make at the same time all count.

        Parameters
        ----------
        keys, values, op, skip_nulls
            As for `ndtable.HashTable.accumulate`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            As `ndtable.HashTable.accumulate` does.

        Examples
        --------
        >>> counts = ShardedTable("str", "int64", num_shards=1)
        >>> counts.accumulate(["to", "be", "to"], 1)
        >>> counts[["to", "be"]]
        array([2, 1])
        """
        self._actors.check_open()
        self._table_schema.core.check_accumulate(op)
        self._write(HashTable.accumulate, keys, values, skip_nulls, op)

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
        """Look up the value of each key. `table[keys]` is short for `table.lookup(keys)`.

        Parameters
        ----------
        keys, default, out, return_found
            As for `ndtable.HashTable.lookup`.

        Returns
        -------
        values : numpy.ndarray
            The values, of shape `batch + value_shape`.
        found : numpy.ndarray
            Whether each key is in the table. It is returned only with `return_found`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            As `ndtable.HashTable.lookup` does.

        Examples
        --------
        >>> table = ShardedTable("int64", "int64", num_shards=1)
        >>> table[7] = 70
        >>> table.lookup([7, 9], default=-1, return_found=True)
        (array([70, -1]), array([ True, False]))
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

    def _write(
        self, function: Callable[..., None], keys: Any, values: Any, skip_nulls: bool, *rest: Any
    ) -> None:
        keys, values = self._table_schema.entries_to_set(keys, values, skip_nulls)
        routes = self._routes_to_store(keys)
        rules.check_storable(values, self._table_schema.value)
        self._note_zones(keys)
        if values.shape == routes.batch + self.value_shape:
            self._send(function, routes, lambda shard: (routes.select(values, shard), *rest))
        else:
            self._send(function, routes, lambda _: (values.to_array(), *rest))
