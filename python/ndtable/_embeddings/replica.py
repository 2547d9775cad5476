"""`Replica`: what a server reads."""

import functools
import sys
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NoReturn, TypeAlias, overload

from .. import _core
from .._arrays.tensor import Array, Flags, TensorLike
from .._errors import FailedPreconditionError, InvalidArgumentError
from .._naming import public
from .._tables import table_files
from .._tables.keyed import Container, HasVectors
from .._tables.schema import ValueSchema
from .._util import arguments
from .._util.arguments import PathLike
from . import pooling
from .features import Batch, BatchLike, Features
from .pooling import Pooling

Arrays: TypeAlias = Mapping[str, Array]


@public
class Replica(Container, HasVectors):
    """What an `EmbeddingTable` or an `EmbeddingCollection` has published. It maps a full file, and
    holds only the deltas and the arrays in memory. Each call reads exactly one version.

    Parameters
    ----------
    path : str or os.PathLike
        A full file.
    verify : bool, default True
        Whether to check all of it against its checksums. Without that it opens at once, and
        damage can give wrong vectors.

    Raises
    ------
    DataLossError
        If the file is damaged, cut short, not a table, or too new for this release.

    Examples
    --------
    >>> table = EmbeddingTable("str", 2)
    >>> table.publish("v0.safetensors")
    0
    >>> replica = Replica("v0.safetensors")
    >>> table["oak"] = [1, 2]
    >>> table.publish("v1.safetensors")
    1
    >>> replica.apply("v1.safetensors")
    >>> replica["oak"]
    array([1., 2.], dtype=float32)
    """

    def __init__(self, path: PathLike, *, verify: bool = True) -> None:
        path = arguments.path(path)
        with table_files.reading(path):
            self._core: _core.Replica = _core.Replica.open(
                path, verify=table_files.verifies(verify), if_slow=_warner(path)
            )
        self._schemas = [ValueSchema(schema) for schema in self._core.schemas]
        stored = self._core.features
        self._features = Features.of_stored(stored, self._schemas) if stored else None
        self._names = tuple(sys.intern(feature["name"]) for feature in stored)

    @functools.cached_property
    def _table_schema(self) -> ValueSchema:  # type: ignore[override]
        if self._features is not None:
            raise AttributeError("A collection's replica has no single key type or dim")
        return self._schemas[0]

    def _require_features(self, attribute: str) -> Features:
        if self._features is None:
            raise AttributeError(f"Only a collection's replica has {attribute}; this has dim")
        return self._features

    def apply(self, path: PathLike, *, verify: bool = True) -> None:
        """Take the next delta, or any full file of the same features, key types and `dim`.

        Other threads see one version or the next. After an error the replica is as it was.

        Parameters
        ----------
        path : str or os.PathLike
            A file from `publish`.
        verify : bool, default True
            Whether to check a full file against its checksums. A delta is always checked.

        Raises
        ------
        FailedPreconditionError
            If a delta is repeated, early or of another chain.
        DTypeError
            If a full file is another model's.
        DataLossError
            If the file is damaged, cut short, not a table, or too new for this release.
        """
        path = arguments.path(path)
        with table_files.reading(path):
            self._core.apply(path, verify=table_files.verifies(verify), if_slow=_warner(path))

    @property
    def version(self) -> int:
        """The place in its chain of the last file taken: 0 for a full file."""
        return self._core.version

    @property
    def arrays(self) -> Arrays:
        """The arrays of the present version, by name. The mapping and the arrays are read-only."""
        return self._core.arrays

    @property
    def slices(self) -> Mapping[str, slice]:
        """For a collection, where each feature's vector lies on the last axis of a result."""
        return MappingProxyType(self._require_features("slices").slices)

    @property
    def output_dim(self) -> int:
        """For a collection, the floats in a row of a result."""
        return self._require_features("output_dim").output_dim

    @overload
    def lookup(
        self,
        keys: BatchLike,
        *,
        pool: Pooling = None,
        weights: TensorLike = None,
        return_arrays: Literal[False] = False,
    ) -> Array: ...

    @overload
    def lookup(
        self,
        keys: BatchLike,
        *,
        pool: Pooling = None,
        weights: TensorLike = None,
        return_arrays: Literal[True],
    ) -> tuple[Array, Arrays]: ...

    def lookup(
        self,
        keys: BatchLike,
        *,
        pool: Pooling = None,
        weights: Any = None,
        return_arrays: bool = False,
    ) -> Any:
        """What the `lookup` of the table or the collection gave when it published, bit for bit.

        The result is float32. Rows that were published as float16 or int8 are rounded.

        Parameters
        ----------
        keys : array_like, or a batch
            A table's keys, or a collection's batch.
        pool : {"sum", "mean"}, optional
            As for a table. A collection's file says how its features are pooled.
        weights : array_like or dict, optional
            As for the table or the collection.
        return_arrays : bool, default False
            Whether to give the `arrays` of the same version too.

        Returns
        -------
        numpy.ndarray, or a tuple of that and the arrays

        Examples
        --------
        >>> EmbeddingTable("int64", 2).publish("v0.safetensors", arrays={"bias": [0.5]})
        0
        >>> vectors, arrays = Replica("v0.safetensors").lookup([7], return_arrays=True)
        >>> vectors + arrays["bias"]
        array([[0.5, 0.5]])
        """
        if (features := self._features) is not None:
            if pool is not None:
                raise InvalidArgumentError("pool is only for a table; a collection has its own")
            found = None
            if type(keys) is dict and weights is None and not features.pooled:
                found = self._core.lookup_dict(keys, self._names, features.core)
            if type(found) is not tuple:
                batch = Batch(features, keys, weights)
                found = batch.call(self._core.lookup_features, features.core)
            return found if return_arrays else found[0]
        if pool is None and weights is None:
            found = self._core.lookup(keys, None, bool(return_arrays))
            if found is not NotImplemented:
                return found
        keys, bags = pooling.read(self._table_schema, keys, pool, weights)
        return self._core.lookup(self._table_schema.key_argument(keys), bags, bool(return_arrays))

    def contains(self, keys: TensorLike) -> Flags:
        """Whether each key has a row: `batch + key_shape` to `batch`. It is only for a table.

        >>> EmbeddingTable("int64", 2).publish("v0.safetensors")
        0
        >>> Replica("v0.safetensors").contains([7])
        array([False])
        """
        if self._features is not None:
            raise FailedPreconditionError("A collection's replica has no contains; use export()")
        return super().contains(keys)

    def export(self) -> Any:
        """The keys and the vectors of one version, in no particular order.

        Returns
        -------
        tuple or dict
            `(keys, vectors)`, as from `EmbeddingTable.export`. For a collection it is a dict of
            those by feature, in which features that share a table have the same pair.

        Examples
        --------
        >>> EmbeddingCollection({"user": "int64"}, 2).publish("v0.safetensors")
        0
        >>> Replica("v0.safetensors").export()["user"][1].shape
        (0, 2)
        """
        tables = self._core.export()
        if (features := self._features) is None:
            return tables[0]
        indices = zip(features.names, features.table_indices, strict=True)
        return {name: tables[index] for name, index in indices}

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Replica cannot be copied or pickled; make another from the same files")

    def __repr__(self) -> str:
        features = self._features
        held = self._table_schema if features is None else f"of {len(features.names)} features"
        return f"<Replica {held}, {len(self)} entries, version {self.version}>"


def _warner(path: str) -> Callable[[], None]:
    """A warning may be an error, so it comes before the file is taken."""
    return lambda: table_files.warn_of_slow_mapping(path, "Publishing in full again")
