"""The lookup classes that can be written."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays import dtypes
from .._arrays.tensor import Array, DTypeLike, Spec, Tensor, TensorLike
from .._errors import InvalidArgumentError
from .._inputs import rules
from .._naming import public_in
from .._tables.index import Index
from .._util import arguments
from .._util.arguments import shape_text
from ._interface import LookupInterface, new_table
from ._policy import import_consistent, public, read_exact


@public_in("ndtable.lookup", "_Writable")
class _Writable(LookupInterface):
    def lookup(
        self, keys: TensorLike, dynamic_default_values: TensorLike = None, name: str | None = None
    ) -> Array:
        """Look up the value of each key.

        Parameters
        ----------
        keys, name
            As for `LookupInterface.lookup`.
        dynamic_default_values : array_like, optional
            What a miss returns in place of the table's default: one value, or one value per key.

        Returns
        -------
        numpy.ndarray
            The values, of shape `batch + value_shape`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys or the defaults have the wrong dtype or shape.

        Examples
        --------
        >>> nt.lookup.MutableHashTable("int64", "int64", 0).lookup([1, 2], [10, 20])
        array([10, 20])
        """
        return self._find(keys, dynamic_default_values)

    def insert(self, keys: TensorLike, values: TensorLike, name: str | None = None) -> None:
        """Set the value of each key. A key that repeats in the batch keeps its last value.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.
        values : array_like
            Values of shape `batch + value_shape`.
        name : str, optional
            Ignored.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys or the values have the wrong dtype or shape, or hold a null.

        Examples
        --------
        >>> table = nt.lookup.MutableHashTable("int64", "int64", 0)
        >>> table.insert([1, 2], [10, 20])
        >>> table[[2, 3]]
        array([20,  0])
        """
        entries = self._table_schema.entries(self._read_keys(keys), self._read_values(values))
        self._table.insert(*entries)

    def remove(self, keys: TensorLike, name: str | None = None) -> None:
        """Remove the keys. Those that are absent are ignored.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.
        name : str, optional
            Ignored.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys do not have the table's dtype or key shape.

        Examples
        --------
        >>> table = nt.lookup.MutableHashTable("int64", "int64", 0)
        >>> table.insert([1, 2], [10, 20])
        >>> table.remove([2, 3])
        >>> table.size()
        np.int64(1)
        """
        self._table.remove(self._read_keys(keys))


@public
class MutableHashTable(_Writable):
    """A writable table from scalar keys to values, like TensorFlow's class of this name.

    Parameters
    ----------
    key_dtype, value_dtype : dtype
        The :ref:`dtypes` of the keys and the values. Keys must be integers, strings or times.
    default_value : array_like
        What a miss returns. Its shape is that of every value.
    name, checkpoint, experimental_is_anonymous
        Ignored.

    Raises
    ------
    DTypeError
        If a dtype is not supported, or `default_value` does not have `value_dtype`.

    Examples
    --------
    >>> table = nt.lookup.MutableHashTable("str", "int64", default_value=[0, 0])
    >>> table.insert(["a"], [[1, 2]])
    >>> table.lookup(["a", "z"])
    array([[1, 2],
           [0, 0]])
    """

    _stored_as = "MutableHashTable"

    def __init__(
        self,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        default_value: TensorLike,
        name: str | None = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._table = new_table(key_dtype, value_dtype, default_value)

    def export(self, name: str | None = None) -> tuple[Array, Array]:
        """Return all the entries, in the order of `ndtable.HashTable.export`.

        Parameters
        ----------
        name : str, optional
            Ignored.

        Returns
        -------
        keys, values : numpy.ndarray
            Arrays of shape `(n,)` and `(n,) + value_shape`.

        Examples
        --------
        >>> table = nt.lookup.MutableHashTable("int64", "int64", 0)
        >>> table.insert([1, 2], [10, 20])
        >>> table.export()
        (array([1, 2]), array([10, 20]))
        """
        return self._table.export()

    def import_values(self, keys: TensorLike, values: TensorLike, name: str | None = None) -> None:
        """Replace all the entries.

        Parameters
        ----------
        keys, values, name
            As for `insert`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            As `insert` does.

        Examples
        --------
        >>> table = nt.lookup.MutableHashTable("int64", "int64", 0)
        >>> table.insert([1], [10])
        >>> table.import_values([2], [20])
        >>> table.export()
        (array([2]), array([20]))
        """
        self._table.import_values(self._read_keys(keys), self._read_values(values))


@public
class DenseHashTable(_Writable):
    """A writable table whose keys may be tensors, like TensorFlow's class of this name.

    Two keys are reserved, and giving either to `lookup`, `insert` or `remove` is an
    `InvalidArgumentError`. `insert_or_assign` and `erase` are other names for the last two.

    Parameters
    ----------
    key_dtype, value_dtype, default_value
        As for `MutableHashTable`.
    empty_key, deleted_key : array_like
        The reserved keys. Their shape is that of every key.
    initial_num_buckets : int, optional
        A power of two, at least 4. The table reserves room for half as many entries.
    name, checkpoint, experimental_is_anonymous
        Ignored.

    Raises
    ------
    DTypeError
        If a dtype is not supported, or the default or a reserved key does not have its dtype.
    InvalidArgumentError
        If the reserved keys are equal or differ in shape, or `initial_num_buckets` is not such a
        number.

    Examples
    --------
    >>> table = nt.lookup.DenseHashTable("int64", "int64", -1, empty_key=[0, 0], deleted_key=[0, 1])
    >>> table.insert([[3, 4]], [34])
    >>> table.lookup([[3, 4], [4, 3]])
    array([34, -1])
    """

    _stored_as = "DenseHashTable"
    __slots__ = ("_reserved",)

    def __init__(
        self,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        default_value: TensorLike,
        empty_key: TensorLike,
        deleted_key: TensorLike,
        initial_num_buckets: int | None = None,
        name: str | None = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        spec = rules.key_spec(dtypes.parse(key_dtype))
        empty_key, deleted_key = read_exact(empty_key, spec), read_exact(deleted_key, spec)
        if empty_key.shape != deleted_key.shape:
            raise InvalidArgumentError(
                "Empty and deleted keys must have same shape, got shapes: "
                f"{shape_text(empty_key.shape)} and {shape_text(deleted_key.shape)}"
            )
        self._table = new_table(key_dtype, value_dtype, default_value, empty_key.shape)
        self._reserve_keys(empty_key, deleted_key)
        if initial_num_buckets is not None:
            buckets = arguments.integer("initial_num_buckets", initial_num_buckets)
            if buckets < 4 or buckets.bit_count() != 1:
                raise InvalidArgumentError(
                    f"Number of buckets must be at least 4 and a power of 2, got: {buckets}"
                )
            self._table.reserve(buckets // 2)

    insert_or_assign = _Writable.insert
    erase = _Writable.remove

    def export(self, name: str | None = None) -> tuple[Array, Array]:
        """Return all the entries as two matrices, with each key and value flattened into a row.

        Parameters
        ----------
        name : str, optional
            Ignored.

        Returns
        -------
        keys, values : numpy.ndarray
            Matrices of shape `(n, key_size)` and `(n, value_size)`. A scalar has size 1.

        Examples
        --------
        >>> table = nt.lookup.DenseHashTable("int64", "int64", 0, empty_key=-1, deleted_key=-2)
        >>> table.insert([5], [50])
        >>> table.export()
        (array([[5]]), array([[50]]))
        """
        schema, (keys, values) = self._table_schema, self._table.export()
        rows = len(keys)
        return keys.reshape(rows, schema.key.elements), values.reshape(rows, schema.value.elements)

    def import_values(self, keys: TensorLike, values: TensorLike, name: str | None = None) -> None:
        """Replace all the entries.

        Rows that hold a reserved key are skipped, so TensorFlow's own exports are accepted.

        Parameters
        ----------
        keys, values : array_like
            Matrices of the shapes that `export` returns, with their rows in any order.
        name : str, optional
            Ignored.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If a matrix has the wrong dtype or shape.
        FailedPreconditionError
            If one key has two different values.

        Examples
        --------
        >>> table = nt.lookup.DenseHashTable("int64", "int64", 0, empty_key=-1, deleted_key=-2)
        >>> table.import_values([[5], [-1]], [[50], [0]])
        >>> table.size()
        np.int64(1)
        """
        schema = self._table_schema
        keys = read_exact(keys, schema.key)
        rows = keys.shape[0] if keys.shape else 1
        keys, values = _matrix(keys, schema.key, rows), _matrix(values, schema.value, rows)
        live = np.flatnonzero(~self._reserved.contains(keys))
        keys, values = keys.take(live), values.take(live)
        import_consistent(self._table, keys, values, lambda entry: f"row {live[entry]}")

    def _reserve_keys(self, empty_key: TensorLike, deleted_key: TensorLike) -> None:
        self._reserved = Index(self.key_dtype, key_shape=self.key_shape)
        # They are only markers, and so suit keys with a zone or without.
        empty_key, deleted_key = (
            replace(self._table_schema.query(key), zones=()) for key in (empty_key, deleted_key)
        )
        if self._reserved.add(empty_key) == self._reserved.add(deleted_key):
            raise InvalidArgumentError("Empty and deleted keys cannot be equal")

    def _read_keys(self, keys: TensorLike) -> Tensor:
        tensor = self._table_schema.query(super()._read_keys(keys))
        reserved = np.ravel(self._reserved.lookup(tensor))
        if reserved.size and reserved.max() >= 0:
            position = int((reserved >= 0).argmax())
            which = ("empty_key", "deleted_key")[reserved[position]]
            raise InvalidArgumentError(
                f"Using the {which} as a table key is not allowed (at position {position})"
            )
        return tensor

    def _settings(self) -> dict[str, Any]:
        keys = self._reserved.export()[0].ravel()
        keys = (keys.view(np.int64) if keys.dtype.kind in "Mm" else keys).tolist()
        return {"reserved_keys": [key.hex() if isinstance(key, bytes) else key for key in keys]}

    def _configure(self, settings: dict[str, Any]) -> None:
        keys = settings["reserved_keys"]
        if self._table_schema.key.dtype == "bytes":
            keys = [bytes.fromhex(key) for key in keys]
        if self._table_schema.key.dtype in dtypes.TIMES:
            keys = list(np.array(keys, np.int64).view(self.key_dtype))
        self._reserve_keys(*np.array(keys, object).reshape(2, *self.key_shape))


def _matrix(source: TensorLike, spec: Spec, rows: int) -> Tensor:
    """`rows` keys or values, from a matrix that has a row for each."""
    flattened = spec._replace(shape=(spec.elements,))
    return rules.values(read_exact(source, spec), flattened, (rows,)).reshaped((rows, *spec.shape))
