"""What every lookup class has, and how one is stored."""

import abc
import json
from typing import Any, ClassVar, Self

import numpy as np

from .._arrays import dtypes
from .._arrays.tensor import Array, DTypeLike, Spec, Tensor, TensorLike
from .._inputs import rules
from .._tables.base import Table, save_with_note, summary
from .._tables.file_objects import Target
from .._tables.hash_table import HashTable
from .._tables.keyed import HasValues
from .._tables.schema import ValueSchema
from .._util import pickles
from .._util.arguments import Shape
from . import _composite
from ._policy import check_key_dtype, public, read_exact


@public
class LookupInterface(HasValues, abc.ABC):
    """The abstract base of the lookup tables.

    As in TensorFlow, an array must have exactly the table's dtype, while Python lists are
    converted. `table[keys]` is short for `table.lookup(keys)`.

    Examples
    --------
    >>> isinstance(nt.lookup.MutableHashTable("int64", "int64", 0), nt.lookup.LookupInterface)
    True
    """

    # Our own attributes are slots, so that `vars` holds only what a subclass or a user has added.
    __slots__ = ("_table",)
    _stored_as: ClassVar[str]
    _table: HashTable

    @abc.abstractmethod
    def lookup(self, keys: TensorLike, *, name: str | None = None) -> Array:
        """Look up the value of each key.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`, or a `tf.RaggedTensor` or `tf.SparseTensor` of keys.
        name : str, optional
            Ignored.

        Returns
        -------
        numpy.ndarray
            The values, of shape `batch + value_shape`. Ragged or sparse keys give a tensor of their
            own kind.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys do not have the table's dtype or key shape.

        Examples
        --------
        >>> nt.lookup.MutableHashTable("int64", "int64", -1).lookup([1, 2])
        array([-1, -1])
        """

    def size(self, name: str | None = None) -> np.int64:
        """Count the entries.

        Parameters
        ----------
        name : str, optional
            Ignored.

        Returns
        -------
        numpy.int64
            The number of entries.

        Examples
        --------
        >>> nt.lookup.MutableHashTable("int64", "int64", 0).size()
        np.int64(0)
        """
        return np.int64(len(self._table))

    def save(self, path: Target) -> None:
        """Write the table to a file, from which `ndtable.load` makes a table of the same class.

        Parameters
        ----------
        path : str, os.PathLike or binary file object
            As for `ndtable.HashTable.save`.

        Raises
        ------
        OSError
            As `ndtable.HashTable.save` does.

        Examples
        --------
        >>> nt.lookup.MutableHashTable("int64", "int64", 0).save("table.safetensors")
        >>> type(nt.load("table.safetensors"))
        <class 'ndtable.lookup.MutableHashTable'>
        """
        save_with_note(self._table, path, self._note())

    def __getstate__(self) -> tuple[HashTable, str, dict[str, Any]]:
        return self._table, self._note(), vars(self)

    def __setstate__(self, state: tuple[HashTable, str, dict[str, Any]]) -> None:
        self._table, note, extras = pickles.parts(state, HashTable, str, dict)
        self._configure(json.loads(note))
        vars(self).update(extras)

    def __repr__(self) -> str:
        return summary(self._table).replace("HashTable", type(self).__name__, 1)

    @property
    def _table_schema(self) -> ValueSchema:  # type: ignore[override]
        return self._table._table_schema

    @classmethod
    def _restore(cls, table: Table, note: str) -> Self:
        """The lookup table that saved `table` with `note`."""
        if not isinstance(table, HashTable):
            raise TypeError("it stands beside an Index")
        if table._table_schema.key.fields:
            raise TypeError("it stands beside records")
        restored = cls.__new__(cls)
        restored.__setstate__((table, note, {}))
        return restored

    def _note(self) -> str:
        return json.dumps({"class": self._stored_as, **self._settings()})

    def _settings(self) -> dict[str, Any]:
        """What the class needs beside its table, as JSON."""
        return {}

    def _configure(self, settings: dict[str, Any]) -> None:
        """The inverse of `_settings`."""

    def _read_keys(self, keys: TensorLike) -> Tensor:
        return read_exact(keys, self._table_schema.key)

    def _read_values(self, values: TensorLike) -> Tensor:
        return read_exact(values, self._table_schema.value)

    def _find(self, keys: TensorLike, default: TensorLike) -> Array:
        """A lookup whose default is one value, or one per key. A scalar is not broadcast."""
        if _composite.is_composite(keys):
            default = _composite.values_of(default) if _composite.is_composite(default) else default
            return _composite.with_values(keys, self._find(_composite.values_of(keys), default))
        schema, keys = self._table_schema, self._read_keys(keys)
        if default is not None:
            keys, spec = schema.query(keys), schema.default_spec
            default = read_exact(default, spec)
            default = rules.values(default, spec, schema.batch_of(keys), also=(spec.shape,))
        return self._table.lookup(keys, default)


def new_table(
    key_dtype: DTypeLike, value_dtype: DTypeLike, default: TensorLike, key_shape: Shape = ()
) -> HashTable:
    key_dtype = check_key_dtype(dtypes.parse(key_dtype))  # which refuses a record
    default = read_exact(default, Spec("Default value", dtypes.parse(value_dtype)))
    return HashTable(key_dtype, value_dtype, key_shape=key_shape, default=default)
