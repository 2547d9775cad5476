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
    `value_shape` defaults to the shape of `default`, which a miss gives: a scalar fills the value,
    and None means zeros or empty strings. `capacity` only pre-sizes.

    >>> table = HashTable("int64", "float32", value_shape=(2,))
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
        """A table of these entries, in their own dtypes.

        The last `key_ndim` axes of `keys` are one key, the axes before them are the batch, and the
        axes of `values` after the batch are one value. Keys that name their fields, as a frame
        does, are records.

        >>> HashTable.from_arrays([[0, 0, 1], [2, 5, 3]], ["air", "rock"], key_ndim=1)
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
        """Insert or overwrite: keys `batch + key_shape`, values `batch + value_shape` or a scalar.

        Within a batch the last duplicate wins. `table[keys] = values` does the same.

        >>> table = HashTable("str", "int64")
        >>> table.insert(["a", "b", "a"], [1, 2, 3])
        >>> table[["a", "b"]]
        array([3, 2])
        """
        if skip_nulls or self._core.insert(keys, values) is NotImplemented:
            keys, values = self._table_schema.entries_to_set(keys, values, skip_nulls)
            self._core.insert(keys.to_argument(), values.to_argument())

    def __setitem__(self, keys: TensorLike, values: TensorLike) -> None:
        check_subscript(keys, self._table_schema.key)
        self.insert(keys, values)

    def import_values(self, keys: TensorLike, values: TensorLike) -> None:
        """Replace the whole contents with entries shaped as for `insert`.

        >>> table = HashTable.from_arrays([1], [10])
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
        """Do `table[k] = op(table[k], v)` for each key in order, so that duplicates all count.

        `values` is `batch + value_shape`, or a scalar. An absent key starts from the default for
        "add", and takes its first value for "min" and "max". Integers wrap and NaN spreads.

        >>> counts = HashTable("str", "int64")
        >>> counts.accumulate(["to", "be", "to"], 1)
        >>> counts[["to", "be"]]
        array([2, 1])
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
        """The values of the keys: `batch + key_shape` to `batch + value_shape`.

        A miss gives `default`, which is a scalar, one value or one value a key, or else the
        table's own. `out` is a C-contiguous numeric array of the result's exact dtype and shape,
        to fill and return. `return_found` gives `(values, found)`. With `packed`, strings come
        back as `PackedStrings`.

        >>> HashTable.from_arrays([1, 2], [10, 20]).lookup([2, 3], -1, return_found=True)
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
        """The keys, `[n] + key_shape`, and their values, `[n] + value_shape`, of the entries in
        the slice `[start:stop]`. With `packed`, strings come back as `PackedStrings`.

        They come in first-insertion order until a removal, and then in an order that depends only
        on the calls made.

        >>> HashTable.from_arrays([5, 3], [50, 30]).export()
        (array([5, 3]), array([50, 30]))
        """
        start, stop = _bound("start", start, 0), _bound("stop", stop, INT64_MAX)
        return packed_strings.wrap_strings(self._core.export(start, stop, packed))


def _bound(name: str, value: int | None, default: int) -> int:
    """One end of a slice, which may lie anywhere."""
    if value is None:
        return default
    return max(-INT64_MAX, min(arguments.integer(name, value, None, None), INT64_MAX))
