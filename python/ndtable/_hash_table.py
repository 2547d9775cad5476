"""`HashTable`: keys to tensors."""

from typing import Any, Literal, Self, overload

import numpy as np

from . import _arguments, _core, _dtypes, _inputs, _rules, _tensor
from ._arguments import Shape, ShapeLike, shape_text
from ._errors import DTypeError, InvalidArgumentError
from ._naming import public
from ._table import Table
from ._tensor import Array, DTypeLike, Flags, Role, Tensor, TensorLike


@public
class HashTable(Table):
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
        keys = _dtypes.parse(key_dtype), _arguments.shape("key_shape", key_shape)
        dtype = _dtypes.parse(value_dtype)
        role = Role("Default value", dtype)
        fill = _tensor.zeros(dtype) if default is None else _inputs.read(default, role)
        shape = fill.shape if value_shape is None else _arguments.shape("value_shape", value_shape)
        fill = _rules.values(fill, role._replace(shape=fill.shape and shape), ())
        self._adopt(_core.Table.hash_table(keys, (dtype, shape), fill.to_batch()))
        self.reserve(capacity)

    @classmethod
    def from_arrays(
        cls, keys: TensorLike, values: TensorLike, *, key_ndim: int = 0, default: TensorLike = None
    ) -> Self:
        """A table of these entries, in their own dtypes.

        The last `key_ndim` axes of `keys` are one key, the axes before them are the batch, and the
        axes of `values` after the batch are one value.

        >>> HashTable.from_arrays([[0, 0, 1], [2, 5, 3]], ["air", "rock"], key_ndim=1)
        <HashTable int64[3] -> str, 2 entries>
        """
        keys = _inputs.read(keys, _rules.key_role(None))
        if keys.size == 0 and keys.from_lists and keys.dtype == "float64":  # `[]` has no dtype
            keys = _inputs.read(np.zeros(keys.shape, np.int64), _rules.key_role(None))
        values = _inputs.read(values, Role("Value"))
        rank = len(keys.shape) - _arguments.integer("key_ndim", key_ndim, 0, len(keys.shape))
        table = cls(
            keys.dtype,
            values.dtype,
            key_shape=keys.shape[rank:],
            value_shape=values.shape[rank:],
            default=default,
        )
        table.insert(keys, values)
        return table

    def _adopt(self, core: _core.Table) -> None:
        super()._adopt(core)
        dtype, shape = core.value_spec
        self._values = Role("Value", dtype, tuple(shape))

    @property
    def value_dtype(self) -> np.dtype[Any]:
        """The dtype of the values: `StringDType()` for text and `np.dtype(bytes)` for bytes."""
        return _dtypes.to_numpy(self._core.value_spec[0])

    @property
    def value_shape(self) -> Shape:
        """The shape of one value, such as `(64,)` for an embedding."""
        return self._values.shape

    @property
    def default(self) -> Any:
        """A copy of the value that a miss gives, of shape `value_shape`."""
        return self._core.default

    def insert(self, keys: TensorLike, values: TensorLike) -> None:
        """Insert or overwrite: keys `batch + key_shape`, values `batch + value_shape`.

        Within a batch the last duplicate wins. `table[keys] = values` does the same.

        >>> table = HashTable("str", "int64")
        >>> table.insert(["a", "b", "a"], [1, 2, 3])
        >>> table[["a", "b"]]
        array([3, 2])
        """
        if self._core.insert(keys, values, False) is NotImplemented:
            keys, values = self._entries(keys, values)
            self._core.insert(keys.to_batch(), values.to_batch(), False)

    __setitem__ = insert

    def import_values(self, keys: TensorLike, values: TensorLike) -> None:
        """Replace the whole contents with entries shaped as for `insert`.

        >>> table = HashTable.from_arrays([1], [10])
        >>> table.import_values([7], [70])
        >>> table.export()
        (array([7]), array([70]))
        """
        keys, values = self._entries(keys, values)
        self._core.insert(keys.to_batch(), values.to_batch(), True)

    def accumulate(
        self, keys: TensorLike, values: TensorLike, op: Literal["add", "min", "max"] = "add"
    ) -> None:
        """Do `table[k] = op(table[k], v)` for each key in order, so that duplicates all count.

        `values` is `batch + value_shape`, or a scalar. An absent key starts from the default for
        "add", and takes its first value for "min" and "max". Integers wrap and NaN spreads.

        >>> counts = HashTable("str", "int64")
        >>> counts.accumulate(["to", "be", "to"], 1)
        >>> counts[["to", "be"]]
        array([2, 1])
        """
        if self._core.accumulate(keys, values, op) is NotImplemented:
            keys, values = self._summands(keys, values)
            self._core.accumulate(keys.to_batch(), values.to_batch(), op)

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

    def lookup(
        self,
        keys: TensorLike,
        default: TensorLike = None,
        *,
        out: Array | None = None,
        return_found: bool = False,
    ) -> Any:
        """The values of the keys: `batch + key_shape` to `batch + value_shape`.

        A miss gives `default`, which is a scalar, one value or one value a key, or else the
        table's own. `out` is a C-contiguous numeric array of the result's exact dtype and shape,
        to fill and return. `return_found` gives `(values, found)`.

        >>> HashTable.from_arrays([1, 2], [10, 20]).lookup([2, 3], -1, return_found=True)
        (array([20, -1]), array([ True, False]))
        """
        result = self._core.lookup(keys, default, out, return_found)
        if result is NotImplemented:
            return self._convert_and_lookup(keys, default, out, return_found)
        return result

    def __getitem__(self, keys: TensorLike) -> Array:
        return self.lookup(keys)

    def export(self) -> tuple[Array, Array]:
        """The keys, `[n] + key_shape`, and their values, `[n] + value_shape`.

        They come in first-insertion order until a removal, and then in an order that depends only
        on the calls made.

        >>> HashTable.from_arrays([5, 3], [50, 30]).export()
        (array([5, 3]), array([50, 30]))
        """
        return self._core.export()

    def __repr__(self) -> str:
        return self._describe(self._core.key_spec, self._core.value_spec)

    def _entries(self, keys: Any, values: Any, *also: Shape) -> tuple[Tensor, Tensor]:
        keys = _rules.keys_to_store(keys, self._keys)
        batch = _rules.batch_shape(keys, self._keys)
        return keys, _rules.values(values, self._values, batch, also=also)

    def _summands(self, keys: Any, values: Any) -> tuple[Tensor, Tensor]:
        if self._values.dtype in _dtypes.STRINGS:
            raise DTypeError(f"Only numbers can be accumulated, not {self._values.dtype}")
        return self._entries(keys, values, ())

    def _convert_and_lookup(self, keys: Any, default: Any, out: Any, return_found: bool) -> Any:
        given = [keys, default]
        keys = _rules.query_keys(keys, self._keys)
        batch, given = _rules.batch_shape(keys, self._keys), [*given, keys.data]
        if default is not None:
            role = self._values._replace(name="Default value")
            tensor = _rules.values(default, role, batch, also=((), role.shape))
            default, given = tensor.to_batch(), [*given, tensor.data]
        if out is not None:
            self._check_out(out, batch + self.value_shape, given)
        return self._core.lookup(keys.to_batch(self._keys.elements), default, out, return_found)

    def _check_out(self, out: Any, shape: Shape, inputs: list[Any]) -> None:
        if self._values.dtype in _dtypes.STRINGS:
            raise DTypeError(f"out is only for numeric values, not {self._values.dtype}")
        if not isinstance(out, np.ndarray) or out.dtype != self.value_dtype:
            got = out.dtype if isinstance(out, np.ndarray) else type(out).__name__
            raise DTypeError(f"out must be a NumPy array of type {self.value_dtype} but got {got}")
        if out.shape != shape:
            raise InvalidArgumentError(
                f"Expected shape {shape_text(shape)} for out, got {shape_text(out.shape)}"
            )
        if not (out.flags.c_contiguous and out.flags.writeable):
            raise InvalidArgumentError("out must be C-contiguous and writable")
        arrays = [array for array in map(_inputs.unwrap, inputs) if isinstance(array, np.ndarray)]
        if any(np.may_share_memory(out, array) for array in arrays):
            raise InvalidArgumentError("out must not overlap the keys or the default")
