"""`HashTable`: keys to tensors."""

from typing import Any, Literal, Self, overload

from .. import _core, _inputs
from .._arrays import packed_strings
from .._arrays.tensor import Array, DTypeLike, Flags, KeysOut, Spec, TensorLike
from .._inputs.inference import infer_table_keys
from .._inputs.tuples import check_subscript
from .._naming import public
from .._util import arguments
from .._util.arguments import INT64_MAX, ShapeLike
from .base import Table
from .keyed import HasValues
from .schema import ValueSchema, of_names


@public
class HashTable(Table, HasValues):
    """A table from keys to tensors, read and written a batch at a time.

    Keys have shape `batch + key_shape`, and values `batch + value_shape`, for a batch of any rank.

    Parameters
    ----------
    key_dtype : dtype or dict
        The :ref:`dtype <dtypes>` of the keys. A dict of names to dtypes makes them :ref:`records`.
    value_dtype : dtype
        The dtype of the values.
    key_shape : int or tuple of int, default ()
        The shape of one key.
    value_shape : int or tuple of int, optional
        The shape of one value. By default it is that of `default`, or `()`.
    default : array_like, optional
        What a miss gives: one value, or a scalar that fills one. By default it is zeros or empty
        strings.
    capacity : int, default 0
        The number of entries to make room for at once. The table can grow past it.

    Raises
    ------
    DTypeError
        If a dtype is not supported, or `default` does not suit `value_dtype`.
    InvalidArgumentError
        If `key_shape` holds a 0, or `default` has the wrong shape.

    Examples
    --------
    >>> table = nt.HashTable("int64", "float32", value_shape=(2,))
    >>> table.insert([7, 9], [[1, 2], [3, 4]])
    >>> table.lookup([9, 5])
    array([[3., 4.],
           [0., 0.]], dtype=float32)
    """

    _KIND, _VALUE_NAME = "HashTable", "value"
    _core: _core.HashTable
    _table_schema: ValueSchema

    def __init__(
        self,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        *,
        key_shape: ShapeLike = (),
        value_shape: ShapeLike | None = None,
        default: TensorLike = None,
        capacity: int = 0,
    ) -> None:
        is_named = type(key_dtype) is type(value_dtype) is str and type(key_shape) is tuple
        if is_named and not key_shape and value_shape is default is None:
            return self._init_empty(of_names(key_dtype, value_dtype), capacity)
        schema = ValueSchema.of_entries(
            key_dtype, value_dtype, key_shape=key_shape, value_shape=value_shape, default=default
        )
        self._init_empty(schema, capacity)

    @classmethod
    def from_arrays(
        cls, keys: TensorLike, values: TensorLike, *, key_ndim: int = 0, default: TensorLike = None
    ) -> Self:
        """Make a table of these entries, with their own dtypes and shapes.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`. If they name their fields, as a frame does, they are
            :ref:`records`. A key that repeats keeps its last value.
        values : array_like
            Values of shape `batch + value_shape`.
        key_ndim : int, default 0
            How many of the last axes of `keys` make one key.
        default : array_like, optional
            What a miss gives, as for `HashTable`.

        Returns
        -------
        HashTable
            A table whose dtypes are :ref:`inferred <inferred dtypes>` from the data.

        Raises
        ------
        DTypeError
            If no table takes the dtype of the keys or of the values.
        InvalidArgumentError
            If the shapes do not agree, or a key or a value is null.

        Examples
        --------
        >>> nt.HashTable.from_arrays([[0, 0, 1], [2, 5, 3]], ["air", "rock"], key_ndim=1)
        <HashTable int64[3] -> str, 2 entries: {[0, 0, 1]: 'air', [2, 5, 3]: 'rock'}>
        """
        values = _inputs.read(values, Spec("Value"))
        key = infer_table_keys(keys, key_ndim)
        table = cls(
            key.dtype,
            values.dtype,
            key_shape=key.shape,
            value_shape=values.shape[len(key.batch) :],
            default=default,
        )
        table.insert(*table._table_schema.entries(key.keys, values))
        return table

    @property
    def default(self) -> Any:
        """A copy of the value that a miss gives, of shape `value_shape`."""
        default = self._table_schema.core.default()
        return default if default.ndim else default[()]

    def insert(self, keys: TensorLike, values: TensorLike, *, skip_nulls: bool = False) -> None:
        """Set the value of each key. `table[keys] = values` does the same.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`. A key that repeats keeps its last value.
        values : array_like
            Values of shape `batch + value_shape`, or one scalar for all.
        skip_nulls : bool, default False
            Whether to skip null keys, with their values. By default a null key is an error.

        Raises
        ------
        DTypeError
            If the keys or the values do not suit the table's dtypes.
        InvalidArgumentError
            If a shape is wrong, or a key or a value is null or does not fit its dtype.
        FailedPreconditionError
            If the table is read-only.

        Examples
        --------
        >>> table = nt.HashTable("str", "int64")
        >>> table.insert(["a", "b", "a", None], [1, 2, 3, 4], skip_nulls=True)
        >>> table
        <HashTable str -> int64, 2 entries: {'a': 3, 'b': 2}>
        """
        if skip_nulls or self._core.insert(keys, values) is NotImplemented:
            keys, values = self._table_schema.entries_to_set(keys, values, skip_nulls)
            self._core.insert(keys.to_argument(), values.to_argument())

    def __setitem__(self, keys: TensorLike, values: TensorLike) -> None:
        check_subscript(keys, self._table_schema.key)
        self.insert(keys, values)

    def import_values(self, keys: TensorLike, values: TensorLike) -> None:
        """Replace all the entries with these, at once.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`. A key that repeats keeps its last value.
        values : array_like
            Values of shape `batch + value_shape`.

        Raises
        ------
        DTypeError
            If the keys or the values do not suit the table's dtypes.
        InvalidArgumentError
            If a shape is wrong, or a key or a value is null or does not fit its dtype.
        FailedPreconditionError
            If the table is read-only.

        Examples
        --------
        >>> table = nt.HashTable.from_arrays([1], [10])
        >>> table.import_values([7], [70])
        >>> table.export()
        (array([7]), array([70]))
        """
        keys, values = self._table_schema.entries(keys, values)
        self._core.import_values(keys.to_argument(), values.to_argument())

    def accumulate(
        self,
        keys: TensorLike,
        values: TensorLike,
        op: Literal["add", "min", "max"] = "add",
        *,
        skip_nulls: bool = False,
    ) -> None:
        """Add to the value of each key, or keep the least or the greatest value.

        The keys are taken in order, so every repeat counts. Integers wrap around, and a NaN stays.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.
        values : array_like
            Values of shape `batch + value_shape`, or one scalar for all.
        op : {"add", "min", "max"}, default "add"
            A new key starts from the table's default for "add", and from its first value otherwise.
        skip_nulls : bool, default False
            Whether to skip null keys, with their values. By default a null key is an error.

        Raises
        ------
        DTypeError
            If the keys or the values do not suit the table's dtypes, or those do not suit `op`.
        InvalidArgumentError
            If a shape is wrong, or a key or a value is null or does not fit its dtype.
        FailedPreconditionError
            If the table is read-only.

        Examples
        --------
        >>> counts = nt.HashTable("float64", "int64")
        >>> counts.accumulate([0.5, 0.0, np.nan, -0.0], 1, skip_nulls=True)
        >>> counts
        <HashTable float64 -> int64, 2 entries: {0.5: 1, 0.0: 2}>
        """
        if skip_nulls or self._core.accumulate(keys, values, op) is NotImplemented:
            self._table_schema.core.check_accumulate(op)
            keys, values = self._table_schema.entries_to_set(keys, values, skip_nulls)
            self._core.accumulate(keys.to_argument(), values.to_argument(), op)

    @overload
    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: Literal[False] = False,
        packed: Literal[False] = False,
    ) -> Array: ...

    @overload
    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: Literal[True],
        packed: Literal[False] = False,
    ) -> tuple[Array, Flags]: ...

    @overload
    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: Literal[True],
        packed: bool,
    ) -> tuple[Any, Flags]: ...

    @overload
    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: bool = False,
        packed: bool = False,
    ) -> Any: ...

    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: bool = False,
        packed: bool = False,
    ) -> Any:
        """Look up the value of each key. `table[keys]` is short for `table.lookup(keys)`.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`. A null key is a miss.
        default : array_like, optional
            What a miss gives: a scalar, one value, or a value for each key. By default it is the
            table's own.
        out : numpy.ndarray, optional
            A C-contiguous numeric array of the result's exact dtype and shape, to fill and return.
            It must share no memory with `keys` or `default`.
        return_found : bool, default False
            Whether to return `found` too.
        packed : bool, default False
            Whether strings come back as `PackedStrings`.

        Returns
        -------
        values : numpy.ndarray
            The values, of shape `batch + value_shape`.
        found : numpy.ndarray
            Whether each key is in the table. It is returned only with `return_found`.

        Raises
        ------
        DTypeError
            If the keys, `default` or `out` do not suit the table's dtypes.
        InvalidArgumentError
            If a shape is wrong, or `out` overlaps another argument.

        Examples
        --------
        >>> nt.HashTable.from_arrays([1, 2], [10, 20]).lookup([2, 3], -1, return_found=True)
        (array([20, -1]), array([ True, False]))
        """
        result = self._core.lookup(keys, default, out, return_found, packed)
        if result is NotImplemented:
            keys, default = self._table_schema.lookup_arguments(keys, default, out)
            query, fill = self._table_schema.key_argument(keys), default and default.to_argument()
            result = self._core.lookup(query, fill, out, return_found, packed)
        return packed_strings.wrap_strings(result) if packed else result

    @overload
    def export(
        self, start: int = 0, stop: int | None = None, *, packed: Literal[False] = False
    ) -> tuple[KeysOut, Array]: ...

    @overload
    def export(
        self, start: int = 0, stop: int | None = None, *, packed: bool
    ) -> tuple[Any, Any]: ...

    def export(self, start: int = 0, stop: int | None = None, *, packed: bool = False) -> Any:
        """Copy out the keys and the values, or a slice of them.

        They come in order of first insertion. A removal disturbs that order, but the same calls
        always lead to the same order, and copies and files keep it. A slice takes time and memory
        only for its own entries.

        Parameters
        ----------
        start : int, default 0
            The first entry, counted as in a Python slice.
        stop : int, optional
            The entry after the last.
        packed : bool, default False
            Whether strings come back as `PackedStrings`.

        Returns
        -------
        keys : numpy.ndarray or dict
            The keys, of shape `(n,) + key_shape`. :ref:`records` are a dict of arrays.
        values : numpy.ndarray
            Their values, of shape `(n,) + value_shape`.

        Raises
        ------
        DTypeError
            If `start` or `stop` is not an integer.

        Examples
        --------
        >>> nt.HashTable.from_arrays([5, 3], [50, 30]).export()
        (array([5, 3]), array([50, 30]))
        """
        start, stop = _bound("start", start, 0), _bound("stop", stop, INT64_MAX)
        return packed_strings.wrap_strings(self._core.export(start, stop, packed))


def _bound(name: str, value: int | None, default: int) -> int:
    """One end of a slice, which may lie anywhere."""
    if value is None:
        return default
    return max(-INT64_MAX, min(arguments.integer(name, value, None, None), INT64_MAX))
