"""The lookup classes that are filled once."""

from typing import Any

import numpy as np

from .._arrays import dtypes
from .._arrays.tensor import Array, DTypeLike, Integers, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import rules
from .._ops.hashing import buckets_of
from .._tables.hash_table import HashTable
from .._util import arguments
from .._util.guards import uses_numpy
from . import _composite
from ._initializers import Initializer
from ._interface import LookupInterface, new_table
from ._policy import import_consistent, public, read_exact


@public
class StaticHashTable(LookupInterface):
    """A table that is filled once and then only read, like TensorFlow's class of this name.

    Parameters
    ----------
    initializer : KeyValueTensorInitializer or TextFileInitializer
        The source of the entries.
    default_value : array_like
        What a miss returns. Its shape is that of every value.
    name, experimental_is_anonymous
        Ignored.

    Raises
    ------
    FailedPreconditionError
        If one key has two different values.
    DTypeError, InvalidArgumentError
        If the default does not suit the values, or a line of the initializer's file is malformed.
    FileNotFoundError
        If the initializer's file does not exist.

    Examples
    --------
    >>> init = nt.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
    >>> nt.lookup.StaticHashTable(init, default_value=-1)[["b", "z"]]
    array([ 2, -1])
    """

    _stored_as = "StaticHashTable"

    def __init__(
        self,
        initializer: Initializer,
        default_value: TensorLike,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._table = _filled(_checked(initializer), default_value)

    @property
    def default_value(self) -> Any:
        """A copy of the value that a miss returns."""
        return self._table.default

    def lookup(
        self, keys: TensorLike, dynamic_default_values: TensorLike = None, name: str | None = None
    ) -> Array:
        """Look up the value of each key.

        Parameters
        ----------
        keys, dynamic_default_values, name
            As for `MutableHashTable.lookup`.

        Returns
        -------
        numpy.ndarray
            The values, of shape `keys.shape + value_shape`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys or the defaults have the wrong dtype or shape.

        Examples
        --------
        >>> init = nt.lookup.KeyValueTensorInitializer([1], [10])
        >>> nt.lookup.StaticHashTable(init, -1).lookup([1, 2], 0)
        array([10,  0])
        """
        return self._find(keys, dynamic_default_values)

    def export(self, name: str | None = None) -> tuple[Array, Array]:
        """Return all the entries, in the initializer's order.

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
        >>> nt.lookup.StaticHashTable(nt.lookup.KeyValueTensorInitializer([1], [10]), -1).export()
        (array([1]), array([10]))
        """
        return self._table.export()


@public
class StaticVocabularyTable(LookupInterface):
    """A vocabulary that hashes unknown keys into buckets, like TensorFlow's class of this name.

    An unknown key gets the number of entries plus `ndtable.hash_bucket(key, num_oov_buckets)`.

    Parameters
    ----------
    initializer : KeyValueTensorInitializer, TextFileInitializer or None
        The source of the entries, with string or int64 keys and int64 ids. With `None`, every key
        is hashed.
    num_oov_buckets : int
        The number of out-of-vocabulary buckets, at least 1.
    lookup_key_dtype : dtype, optional
        The dtype of the keys that `lookup` takes. By default it is the initializer's, or else
        bytes.
    name, experimental_is_anonymous
        Ignored.

    Raises
    ------
    DTypeError
        If the keys or the ids have another dtype, or `lookup_key_dtype` does not suit the keys.
    InvalidArgumentError
        If there is no bucket, or the id of an entry is also that of a bucket.
    FailedPreconditionError, FileNotFoundError
        As `StaticHashTable` does.

    Examples
    --------
    >>> init = nt.lookup.KeyValueTensorInitializer(["oak", "elm", "fir"], [0, 1, 2])
    >>> nt.lookup.StaticVocabularyTable(init, num_oov_buckets=1).lookup(["elm", "ash"])
    array([1, 3])
    """

    _stored_as = "StaticVocabularyTable"
    __slots__ = ("_buckets", "_lookup_dtype")

    def __init__(
        self,
        initializer: Initializer | None,
        num_oov_buckets: int,
        lookup_key_dtype: DTypeLike = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        wanted = None if lookup_key_dtype is None else dtypes.parse(lookup_key_dtype)
        if initializer is None:
            self._table = HashTable("int64" if wanted in dtypes.INTEGERS else "bytes", "int64")
        else:
            _check_vocabulary_dtypes(_checked(initializer)._key_dtype, initializer._value_dtype)
            self._table = _filled(initializer, -1)
        self._configure({"num_oov_buckets": num_oov_buckets, "lookup_key_dtype": wanted})
        self._refuse_overlap()

    @property
    def key_dtype(self) -> np.dtype[Any]:
        """The dtype of the keys that `lookup` takes."""
        return dtypes.to_numpy(self._lookup_dtype)

    def size(self, name: str | None = None) -> np.int64:
        """Count the ids.

        Parameters
        ----------
        name : str, optional
            Ignored.

        Returns
        -------
        numpy.int64
            The number of entries plus the number of buckets.

        Examples
        --------
        >>> nt.lookup.StaticVocabularyTable(None, num_oov_buckets=7).size()
        np.int64(7)
        """
        return np.int64(len(self._table) + self._buckets)

    @uses_numpy
    def lookup(self, keys: TensorLike, name: str | None = None) -> Integers:
        """Look up the id or the bucket of each key.

        A null key gets the first bucket, as does a Python integer that is too large for the key
        dtype.

        Parameters
        ----------
        keys, name
            As for `LookupInterface.lookup`.

        Returns
        -------
        numpy.ndarray
            The int64 ids, in the shape of `keys`.

        Raises
        ------
        DTypeError
            If the keys do not have the dtype `key_dtype`.

        Examples
        --------
        >>> nt.lookup.StaticVocabularyTable(None, num_oov_buckets=7).lookup(["elm", "ash"])
        array([2, 6])
        """
        if _composite.is_composite(keys):
            return _composite.with_values(keys, self.lookup(_composite.values_of(keys)))
        tensor = self._table_schema.query(read_exact(keys, rules.key_spec(self._lookup_dtype)))
        flat = tensor.reshaped((tensor.size,))
        ids, found = self._table.lookup(flat, return_found=True)
        if len(misses := np.flatnonzero(~found)):
            if flat.codes is None:
                buckets = buckets_of(flat.take(misses), self._buckets)
            else:  # each entry is hashed once, however many rows it has
                buckets = buckets_of(flat, self._buckets)[misses]
            ids[misses] = len(self._table) + buckets
        return ids.reshape(tensor.shape) if tensor.shape else ids[0]

    def _refuse_overlap(self) -> None:
        ids, first = self._table.export()[1], len(self._table)
        if len(shared := ids[(ids >= first) & (ids < first + self._buckets)]):
            raise InvalidArgumentError(
                f"The out-of-vocabulary buckets start at {first}, the number of entries, so a miss "
                f"would get the real id {shared[0]}. Number the entries from 0 with no gaps, or "
                "look up in a StaticHashTable with the default first + hash_bucket(keys, buckets)"
            )

    def _settings(self) -> dict[str, Any]:
        return {"num_oov_buckets": self._buckets, "lookup_key_dtype": self._lookup_dtype}

    def _configure(self, settings: dict[str, Any]) -> None:
        most = arguments.INT64_MAX - len(self._table)
        self._buckets = arguments.integer("num_oov_buckets", settings["num_oov_buckets"], 1, most)
        stored = dtypes.name_of(self._table.key_dtype)
        _check_vocabulary_dtypes(stored, dtypes.name_of(self.value_dtype))
        if self.key_shape or self.value_shape:
            raise InvalidArgumentError("A vocabulary's keys and values must be scalars")
        self._lookup_dtype: str = settings["lookup_key_dtype"] or stored
        kind = dtypes.STRINGS if stored in dtypes.STRINGS else dtypes.INTEGERS - {"uint64"}
        if self._lookup_dtype not in kind:
            raise DTypeError(
                f"lookup_key_dtype {self._lookup_dtype} does not suit keys of {stored}"
            )


def _checked(initializer: object) -> Initializer:
    if not isinstance(initializer, Initializer):
        raise DTypeError(f"Expected an initializer, not {type(initializer).__name__}")
    return initializer


def _filled(initializer: Initializer, default: TensorLike) -> HashTable:
    table = new_table(initializer._key_dtype, initializer._value_dtype, default)
    import_consistent(table, *initializer._entries())
    return table


def _check_vocabulary_dtypes(keys: str, values: str) -> None:
    if keys != "int64" and keys not in dtypes.STRINGS:
        raise DTypeError(f"A vocabulary's keys must be int64 or strings, not {keys}")
    if values != "int64":
        raise DTypeError(f"A vocabulary's values must be int64, not {values}")
