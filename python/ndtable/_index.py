"""`Index`: keys to stable ids."""

from typing import Any, Literal, overload

from . import _arguments, _core, _rules
from ._arguments import ShapeLike
from ._naming import public
from ._schema import Schema
from ._table import Table, start
from ._tensor import Array, DTypeLike, Flags, Integers, TensorLike


@public
class Index(Table):
    """Gives each key an int64 id that it keeps, counting from 0 in first-seen order.

    Keys have shape `batch + key_shape`, and ids `batch`. A new key takes the lowest id that is
    not in use. `capacity` only pre-sizes.

    >>> vocab = Index("str")
    >>> vocab.add(["to", "be", "or", "to"])
    array([0, 1, 2, 0])
    >>> vocab.lookup(["or", "not"])
    array([ 2, -1])
    """

    _core: _core.Index

    def __init__(
        self, key_dtype: DTypeLike, *, key_shape: ShapeLike = (), capacity: int = 0
    ) -> None:
        start(self, Schema.of_keys(key_dtype, key_shape), capacity)

    @property
    def id_bound(self) -> int:
        """One more than the highest id given out: the rows that an embedding matrix needs."""
        return self._core.id_bound

    @overload
    def add(
        self, keys: TensorLike, *, return_new: Literal[False] = False, null_id: int | None = None
    ) -> Integers: ...

    @overload
    def add(
        self, keys: TensorLike, *, return_new: Literal[True], null_id: int | None = None
    ) -> tuple[Integers, Flags]: ...

    def add(self, keys: TensorLike, *, return_new: bool = False, null_id: int | None = None) -> Any:
        """The ids of the keys, adding those not yet seen: `batch + key_shape` to `batch`.

        `return_new` gives `(ids, new)`, with `new` true where each added key first occurs.
        With `null_id`, a null key gets that number instead of raising.

        >>> Index("int64").add([50, 30, 50, None], return_new=True, null_id=-1)
        (array([ 0,  1,  0, -1]), array([ True,  True, False, False]))
        """
        if null_id is not None:
            null_id = _arguments.integer("null_id", null_id)
        result = self._core.add(keys, return_new, null_id)
        if result is NotImplemented:
            keys = self._table_schema.keys_to_store(keys, allow_nulls=null_id is not None)
            return self._core.add(self._table_schema.key_argument(keys), return_new, null_id)
        return result

    def lookup(self, keys: TensorLike, default: int = -1) -> Integers:
        """The ids of the keys, with `default` for misses: `batch + key_shape` to `batch`.

        Mind that -1 is a valid NumPy index: `matrix[index[keys]]` gives a miss the last row.

        >>> Index("int64").lookup([[1, 2]], default=0)
        array([[0, 0]])
        """
        ids = self._core.lookup(keys, default)
        if ids is NotImplemented:
            default = _arguments.integer("Default value", default)
            return self._core.lookup(self._table_schema.query_argument(keys), default)
        return ids

    def __getitem__(self, keys: TensorLike) -> Integers:
        return self.lookup(keys)

    def keys_at(self, ids: TensorLike) -> Array:
        """The keys that have these ids: `batch` to `batch + key_shape`. Each must be in use.

        >>> index = Index("int64")
        >>> index.keys_at(index.add([50, 30]))
        array([50, 30])
        """
        return self._core.keys_at(*_rules.integers(ids, "Id"))

    def export(self) -> tuple[Array, Integers]:
        """The keys, `[n] + key_shape`, and their ids, `[n]`, by rising id.

        >>> index = Index("int64")
        >>> _ = index.add([50, 30, 10]), index.remove([30])
        >>> index.export()
        (array([50, 10]), array([0, 2]))
        """
        return self._core.export()
