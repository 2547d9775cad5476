"""What all kinds of table answer from their schema alone."""

from typing import Any, NoReturn

import numpy as np

from .._arrays.tensor import Array, Flags, TableMarker, TensorLike
from .._errors import InvalidArgumentError
from .._inputs import tuples
from .._naming import public_in
from .._util.arguments import Shape, shape_text
from .schema import Schema, ValueSchema


@public_in("ndtable", "_HasKeys")
class HasKeys(TableMarker):
    _table_schema: Schema

    @property
    def key_dtype(self) -> Any:
        """The dtype of the keys, or for records a dict of dtypes.

        Text is `StringDType()`, and bytes are `np.dtype(bytes)`.
        """
        return self._table_schema.key_dtype

    @property
    def key_shape(self) -> Shape:
        """The shape of one key, such as `(3,)` for a voxel."""
        return self._table_schema.key.shape

    def lookup(self, keys: TensorLike) -> Any:
        raise NotImplementedError

    def __getitem__(self, keys: TensorLike) -> Array:
        if type(keys) is tuple:
            tuples.check_subscript(keys, self._table_schema.key)
        found: Array = self.lookup(keys)
        return found

    def __iter__(self) -> NoReturn:
        advice = "; use export()" if hasattr(self, "export") else ""
        raise TypeError(f"{type(self).__name__} is not iterable{advice}")

    __reversed__ = __iter__


class HasValues(HasKeys):
    _table_schema: ValueSchema

    @property
    def value_dtype(self) -> np.dtype[Any]:
        """The dtype of the values: `StringDType()` for text and `np.dtype(bytes)` for bytes."""
        return self._table_schema.value.numpy_dtype

    @property
    def value_shape(self) -> Shape:
        """The shape of one value, such as `(64,)` for an embedding."""
        return self._table_schema.value.shape


class HasVectors(HasKeys):
    _table_schema: ValueSchema

    @property
    def dim(self) -> int:
        """The floats in a vector."""
        return self._table_schema.value.elements


@public_in("ndtable", "_Container")
class Container(HasKeys):
    _core: Any

    def __len__(self) -> int:
        return len(self._core)

    def contains(self, keys: TensorLike) -> Flags:
        """Tell whether each key is present.

        `key in table` does the same for a single key.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.

        Returns
        -------
        numpy.ndarray
            A bool for each key, of shape `batch`. A null key is never present.

        Raises
        ------
        DTypeError
            If the keys do not suit the table's dtype.
        InvalidArgumentError
            If their shape does not end with `key_shape`.

        Examples
        --------
        >>> nt.HashTable.from_arrays([1, 2], [10, 20]).contains([2, 3])
        array([ True, False])
        """
        found: Flags = self._core.contains(keys)
        if found is NotImplemented:
            found = self._core.contains(self._table_schema.query_argument(keys))
        return found

    def __contains__(self, key: TensorLike) -> bool:
        found = self.contains(key)
        if found.ndim:
            raise InvalidArgumentError(
                f"`in` takes one key, not a batch of {shape_text(found.shape)}; use contains()"
            )
        return bool(found)
