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
    """A read-only copy of what an `EmbeddingTable` or an `EmbeddingCollection` has published.

    It maps a full file, so the processes of one machine share those rows. Only the deltas and the
    arrays are held in its own memory. Each call reads exactly one version.

    `len(replica)` counts the rows of all its tables. `key_dtype`, `key_shape`, `dim`, `contains`
    and `in` are for the replica of a single table, while `slices` and `output_dim` are for that of
    a collection.

    Parameters
    ----------
    path : str or os.PathLike
        A full file from `EmbeddingTable.publish` or `EmbeddingCollection.publish`.
    verify : bool, default True
        Whether to check the whole file against its :ref:`checksums`. Without that it opens at once,
        which suits a file that another process has just verified.

    Raises
    ------
    DataLossError
        If the file is damaged, cut short, not a table, or too new for this release.
    FailedPreconditionError
        If the file is a delta.

    Notes
    -----
    A file from `save` also serves as a full file, though no delta follows it. It must hold an
    `EmbeddingTable`, an `EmbeddingCollection`, or a `HashTable` of float32 vectors whose default is
    zeros.

    A replica cannot be pickled or copied, so each process opens the files itself. A forked worker
    has a replica of its own, and must apply the later files too.

    Examples
    --------
    >>> table = nt.EmbeddingTable("str", 2)
    >>> table["oak"] = [1, 2]
    >>> table.publish("v0.safetensors")
    0
    >>> nt.Replica("v0.safetensors")["oak"]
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
        """Take the next delta, or change over to a full file of the same model.

        If it raises, the replica stays as it was.

        Parameters
        ----------
        path : str or os.PathLike
            The next delta of the replica's chain, or any full file with the same features, key
            types and `dim`.
        verify : bool, default True
            Whether to check a full file against its checksums. A delta is always checked.

        Raises
        ------
        FailedPreconditionError
            If a delta has been applied already, comes too early, or belongs to another chain. The
            message names both places.
        DTypeError
            If a full file has another key type or `dim`, or its features differ in name, order,
            pooling or sharing.
        DataLossError
            If the file is damaged, cut short, not a table, or too new for this release.

        Notes
        -----
        Other threads keep reading while the file is read and checked, and each call sees one
        version or the next. A large delta goes into a copy of the rows that are in memory, and
        readers wait only for the swap. A small delta is written in place while they wait. It is
        small if it has up to 8,192 keys and 2 MiB of vectors, or under a 32nd of the rows in
        memory.

        Examples
        --------
        >>> table = nt.EmbeddingTable("str", 2)
        >>> table.publish("v0.safetensors")
        0
        >>> replica = nt.Replica("v0.safetensors")
        >>> table["oak"] = [1, 2]
        >>> table.publish("v1.safetensors")
        1
        >>> replica.apply("v1.safetensors")
        >>> replica["oak"]
        array([1., 2.], dtype=float32)
        """
        path = arguments.path(path)
        with table_files.reading(path):
            self._core.apply(path, verify=table_files.verifies(verify), if_slow=_warner(path))

    @property
    def version(self) -> int:
        """The place in its chain of the last file that was applied, which is 0 for a full file."""
        return self._core.version

    @property
    def arrays(self) -> Arrays:
        """The :ref:`published arrays` of the current version, as a read-only mapping.

        The arrays are read-only too. The mapping stays the same object until a file is full or
        brings new arrays, so a server can tell when to load them into its model.
        """
        return self._core.arrays

    @property
    def slices(self) -> Mapping[str, slice]:
        """The columns that each feature of a collection fills in the result of `lookup`."""
        return MappingProxyType(self._require_features("slices").slices)

    @property
    def output_dim(self) -> int:
        """The number of columns in the result of a collection's `lookup`."""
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
        """Return what the table's or the collection's `lookup` gave when it was published.

        The result has the same bits, unless the rows are :ref:`quantized <quantized rows>`. A key
        without a row returns zeros. `replica[keys]` is short for `replica.lookup(keys)`.

        Parameters
        ----------
        keys : array_like, or a batch
            The keys for a table, or the :ref:`batch <batches of features>` for a collection.
        pool : {"sum", "mean"}, optional
            As for `EmbeddingTable.lookup`. A collection's file says how its features are pooled.
        weights : array_like or dict, optional
            As for `EmbeddingTable.lookup` or `EmbeddingCollection.lookup`.
        return_arrays : bool, default False
            Whether to return the arrays of the same version too, whatever is being applied
            meanwhile.

        Returns
        -------
        vectors : numpy.ndarray
            The float32 vectors.
        arrays : mapping
            As `Replica.arrays`. It is returned only with `return_arrays`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the publisher's `lookup` would refuse the arguments, or `pool` is given for a
            collection.

        Examples
        --------
        >>> nt.EmbeddingTable("int64", 2).publish("v0.safetensors", arrays={"bias": [0.5]})
        0
        >>> vectors, arrays = nt.Replica("v0.safetensors").lookup([7], return_arrays=True)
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
        """Test whether each key has a row. `key in replica` tests one key.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.

        Returns
        -------
        numpy.ndarray
            Bools of shape `batch`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys do not suit the table's dtype or key shape.
        FailedPreconditionError
            If this is the replica of a collection.

        Examples
        --------
        >>> nt.EmbeddingTable("int64", 2).publish("v0.safetensors")
        0
        >>> nt.Replica("v0.safetensors").contains([7])
        array([False])
        """
        if self._features is not None:
            raise FailedPreconditionError("A collection's replica has no contains; use export()")
        return super().contains(keys)

    def export(self) -> Any:
        """Return the keys and the float32 vectors of one version, in no particular order.

        Returns
        -------
        tuple or dict
            `(keys, vectors)`, as from `EmbeddingTable.export`. For a collection it is a dict of
            such pairs by feature, in which features that share a table have the same pair.

        Examples
        --------
        >>> nt.EmbeddingCollection({"user": "int64"}, 2).publish("v0.safetensors")
        0
        >>> nt.Replica("v0.safetensors").export()["user"][1].shape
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
