"""`Index`: keys to stable ids."""

import operator
from typing import Any, Literal, Self, overload

import numpy as np

from .. import _core
from .._arrays import packed_strings
from .._arrays.tensor import DTypeLike, Flags, Integers, KeysOut, Spec, Tensor, TensorLike
from .._errors import FailedPreconditionError, InvalidArgumentError
from .._inputs import rules
from .._inputs.inference import infer_table_keys
from .._naming import public
from .._util import arguments, processes
from .._util.arguments import Shape, ShapeLike, shape_text
from .._util.guards import uses_numpy
from .base import Table
from .schema import Schema, of_names

_ID = rules.key_spec("int64", name="Id")


@public
class Index(Table):
    """A table that gives each key an int64 id, counting from 0 in order of first appearance.

    Keys have shape `batch + key_shape`, and ids `batch`. A key keeps its id until it is removed,
    and a new key takes the lowest id that is not in use.

    Parameters
    ----------
    key_dtype : dtype or dict
        The :ref:`dtype <dtypes>` of the keys. A dict of names to dtypes makes them :ref:`records`.
    key_shape : int or tuple of int, default ()
        The shape of one key.
    capacity : int, default 0
        The number of entries to make room for at once. The table can grow past it.

    Raises
    ------
    DTypeError
        If keys cannot be of `key_dtype`.
    InvalidArgumentError
        If `key_shape` holds a 0.

    Examples
    --------
    >>> vocab = nt.Index("str")
    >>> vocab.add(["to", "be", "or", "to"])
    array([0, 1, 2, 0])
    >>> vocab.lookup(["or", "not"])
    array([ 2, -1])
    """

    _KIND, _VALUE_NAME = "Index", "id"
    _OWN = Table._OWN | {"_owning_process"}
    _core: _core.Index
    _owning_process: bytes
    """The process that may number new keys."""

    def __init__(
        self, key_dtype: DTypeLike, *, key_shape: ShapeLike = (), capacity: int = 0
    ) -> None:
        is_named = type(key_dtype) is str and type(key_shape) is tuple and not key_shape
        schema = of_names(key_dtype) if is_named else Schema.of_keys(key_dtype, key_shape)
        self._init_empty(schema, capacity)

    @classmethod
    def from_keys(cls, keys: TensorLike, ids: TensorLike = None, *, key_ndim: int = 0) -> Self:
        """Make an index of these keys, with their own dtype and shape.

        Parameters
        ----------
        keys : array_like
            Distinct keys, of shape `(n,) + key_shape`. If they name their fields, as a frame does,
            they are :ref:`records`.
        ids : array_like, optional
            An id for each key. By default it is the key's position. Ids that are left out are free
            for new keys, and each takes the room of a key.
        key_ndim : int, default 0
            How many of the last axes of `keys` make one key.

        Returns
        -------
        Index
            An index whose key dtype is :ref:`inferred <inferred dtypes>` from the keys.

        Raises
        ------
        DTypeError
            If no table takes the dtype of the keys, or the ids are not integers.
        InvalidArgumentError
            If the keys are not a vector, a key or an id repeats or is null, or an id is negative.

        Examples
        --------
        >>> vocabulary = {"be": 2, "to": 0}
        >>> nt.Index.from_keys(vocabulary.keys(), vocabulary.values()).add(["be", "or"])
        array([2, 1])
        """
        key = infer_table_keys(keys, key_ndim)
        if len(key.batch) != 1:
            raise InvalidArgumentError(
                f"from_keys takes a vector of keys, not a batch of {shape_text(key.batch)}; "
                "key_ndim says how many axes make one key"
            )
        index = cls(key.dtype, key_shape=key.shape)
        schema = index._table_schema
        keys = schema.keys_to_store(key.keys).decoded()
        ids = None if ids is None else rules.values(ids, _ID, key.batch).numbers
        index._set_core(_core.Index.from_keys(schema.core, schema.key_argument(keys), ids), schema)
        index._core.note_zones(keys.zones)
        return index

    @property
    def id_bound(self) -> int:
        """A bound above every id given since the last `clear`: the rows that a matrix needs."""
        return self._core.id_bound

    @overload
    def add(
        self, keys: TensorLike, *, return_new: Literal[False] = False, null_id: int | None = None
    ) -> Integers: ...

    @overload
    def add(
        self, keys: TensorLike, *, return_new: Literal[True], null_id: int | None = None
    ) -> tuple[Integers, Flags]: ...

    @overload
    def add(self, keys: TensorLike, *, return_new: bool, null_id: int | None = None) -> Any: ...

    def add(self, keys: TensorLike, *, return_new: bool = False, null_id: int | None = None) -> Any:
        """Give the id of each key, and add the keys that are new.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.
        return_new : bool, default False
            Whether to return `new` too.
        null_id : int, optional
            What a null key gets. By default a null key is an error.

        Returns
        -------
        ids : numpy.ndarray
            An int64 for each key.
        new : numpy.ndarray
            True where an added key first occurs. It is returned only with `return_new`.

        Raises
        ------
        DTypeError
            If the keys do not suit the index's dtype.
        InvalidArgumentError
            If the keys have the wrong shape, or one is null or does not fit the dtype.
        FailedPreconditionError
            If the index is read-only, or a key is new and this process does not own the index. See
            :ref:`worker processes`.

        Examples
        --------
        >>> nt.Index("int64").add([50, 30, 50, None], return_new=True, null_id=-1)
        (array([ 0,  1,  0, -1]), array([ True,  True, False, False]))
        """
        if null_id is not None:
            null_id = arguments.integer("null_id", null_id)
        owner = self._owning_process
        is_owner = owner == processes.identity or owner == processes.current_owner()
        if not is_owner and not self.read_only:
            ids, new = self._add_known(keys, null_id)
            return (ids, new) if return_new else ids
        result = self._core.add(keys, return_new, null_id)
        if result is NotImplemented:
            keys = self._table_schema.keys_to_store(keys, allow_nulls=null_id is not None)
            return self._core.add(self._table_schema.key_argument(keys), return_new, null_id)
        return result

    @overload
    def lookup(
        self, keys: TensorLike, default: TensorLike = -1, *, return_found: Literal[False] = False
    ) -> Integers: ...

    @overload
    def lookup(
        self, keys: TensorLike, default: TensorLike = -1, *, return_found: Literal[True]
    ) -> tuple[Integers, Flags]: ...

    @overload
    def lookup(self, keys: TensorLike, default: TensorLike = -1, *, return_found: bool) -> Any: ...

    def lookup(
        self, keys: TensorLike, default: TensorLike = -1, *, return_found: bool = False
    ) -> Any:
        """Look up the id of each key. `index[keys]` is short for `index.lookup(keys)`.

        Note that -1 is a valid NumPy index: `matrix[index[keys]]` gives a miss the last row.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`. A null key is a miss.
        default : int or array_like, default -1
            What a miss gives: one integer, or one for each key.
        return_found : bool, default False
            Whether to return `found` too.

        Returns
        -------
        ids : numpy.ndarray
            An int64 for each key.
        found : numpy.ndarray
            Whether each key is in the index. It is returned only with `return_found`.

        Raises
        ------
        DTypeError
            If the keys do not suit the index's dtype, or `default` is not of integers.
        InvalidArgumentError
            If a shape is wrong.

        Examples
        --------
        >>> nt.Index.from_keys([50, 30]).lookup([[30, 40]], default=9)
        array([[1, 9]])
        """
        result = self._core.lookup(keys, default, return_found)
        if result is NotImplemented:
            schema = self._table_schema
            keys = schema.query(keys)
            default_ids = _default_ids(default, schema.batch_of(keys))
            return self._core.lookup(schema.key_argument(keys), default_ids, return_found)
        return result

    def keys_at(
        self, ids: TensorLike, default: TensorLike = None, *, packed: bool = False
    ) -> KeysOut:
        """Look up the key that has each id.

        Parameters
        ----------
        ids : array_like
            Integers of shape `batch`.
        default : array_like, optional
            What an id that is null or not in use gives: a scalar, one key, or a key for each id. By
            default such an id is an error.
        packed : bool, default False
            Whether strings come back as `PackedStrings`.

        Returns
        -------
        numpy.ndarray or dict
            The keys, of shape `batch + key_shape`. :ref:`records` are a dict of arrays.

        Raises
        ------
        DTypeError
            If the ids are not integers, or `default` does not suit the keys.
        InvalidArgumentError
            If an id is null or not in use, and there is no `default`.

        Examples
        --------
        >>> nt.Index.from_keys([50, 30]).keys_at([1, 2], default=0)
        array([30,  0])
        """
        keys = self._core.keys_at(ids, default, packed)
        if keys is NotImplemented:
            keys = self._core.keys_at(*_id_arguments(self._table_schema.key, ids, default), packed)
        return packed_strings.wrap_strings(keys) if packed else keys

    def export(self, *, packed: bool = False) -> tuple[KeysOut, Integers]:
        """Copy out the keys and their ids, sorted by id.

        Parameters
        ----------
        packed : bool, default False
            Whether strings come back as `PackedStrings`.

        Returns
        -------
        keys : numpy.ndarray or dict
            The keys, of shape `(n,) + key_shape`. :ref:`records` are a dict of arrays.
        ids : numpy.ndarray
            A vector of int64.

        Examples
        --------
        >>> nt.Index.from_keys([10, 50], ids=[2, 0]).export()
        (array([50, 10]), array([0, 2]))
        """
        keys, ids = self._core.export(packed)
        return packed_strings.wrap_strings(keys), ids

    def _extras_to_pickle(self) -> dict[str, Any]:
        extras = self._extras()
        if processes.is_sending():
            extras["_owning_process"] = processes.owner_to_send(self._owning_process)
        return extras

    def __setstate__(self, state: tuple[bytes, dict[str, Any]]) -> None:
        super().__setstate__(state)
        if isinstance(sender := state[1].get("_owning_process"), processes.Owner):
            self._owning_process = sender.on_arrival()

    def _set_core(self, core: Any, schema: Schema | None = None) -> None:
        super()._set_core(core, schema)
        self._owning_process = processes.current_owner()

    @uses_numpy
    def _add_known(self, keys: TensorLike, null_id: int | None) -> tuple[Integers, Flags]:
        """`add` in a process that does not own the index."""
        schema = self._table_schema
        keys = schema.keys_to_store(keys, allow_nulls=null_id is not None)
        ids, found = self._core.lookup(schema.key_argument(keys), null_id or 0, True)
        new, nulls = ~np.ravel(found), keys.item_nulls(schema.key.elements)
        if nulls is not None:
            new &= ~nulls
        if new.any():
            raise FailedPreconditionError(
                f"Key at position {new.argmax()} is new, but this Index is a worker's copy of "
                "another process's, which would give the same id to another key. Add keys in that "
                "process and use lookup() here, or call copy() for ids of this process alone"
            )
        return ids, new.reshape(np.shape(found))[()]


def _default_ids(default: Any, batch: Shape) -> int | _core.Argument:
    spec = Spec("Default value", "int64", is_key=True)
    try:
        operator.index(default)
    except TypeError:
        if not (default is None or np.isscalar(default)):
            return rules.values(default, spec, batch, also=((),)).to_argument()
    return arguments.integer(spec.name, default)


@uses_numpy
def _id_arguments(
    key: Spec, ids: TensorLike, default: TensorLike
) -> tuple[_core.Argument, _core.Argument | None]:
    if default is None:
        return rules.keys_to_store(ids, _ID).decoded().to_argument(), None
    ids = rules.query_keys(ids, _ID).decoded()
    if ids.nulls is not None:
        ids = Tensor(np.where(ids.nulls, -1, ids.numbers), ids.dtype, ids.shape)
    spec = key._replace(name="Default key", is_key=False)
    if key.fields and np.isscalar(default):
        default = (default,) * len(key.fields)
    default = rules.values(default, spec, ids.shape, also=((), spec.shape))
    return ids.to_argument(), default.to_argument()
