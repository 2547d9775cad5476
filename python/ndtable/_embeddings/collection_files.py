"""Saving, copying, pickling and publishing an `EmbeddingCollection`."""

import copy
import functools
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from .. import _core
from .._arrays.tensor import DTypeLike, TensorLike
from .._naming import public_in
from .._tables import file_objects, table_files
from .._tables.file_objects import Source, Target
from .._tables.table_files import MappedFile
from .._util import arguments, atomic, pickles
from .._util.arguments import PathLike
from . import publishing
from .embedding_table import EmbeddingTable
from .features import Features, StoredFeatures


@public_in("ndtable", "_CollectionFiles")
class CollectionFiles:
    """The calls that take all the tables of a collection as they are at one moment."""

    _OWN: ClassVar[set[str]] = {"_features", "_publisher", "_stored_features", "_tables"}
    """The attributes that are not extras."""
    _stored_features: StoredFeatures
    _tables: list[Any]

    @functools.cached_property
    def _features(self) -> Features:
        """It waits for its first use, since in a cyclic pickle a table may not be whole yet."""
        schemas = [table._table_schema for table in self._tables]
        return Features.of_stored(self._stored_features, schemas)

    def _local_tables(self, call: str) -> list[EmbeddingTable]:
        raise NotImplementedError

    @classmethod
    def _over(cls, features: StoredFeatures, tables: list[EmbeddingTable]) -> Self:
        collection = cls.__new__(cls)
        collection._stored_features, collection._tables = features, tables
        return collection

    @classmethod
    def _of_file(cls, loaded: _core.Loaded, origin: MappedFile | None) -> Self:
        return cls._over(loaded.features, EmbeddingTable._wrap_all(loaded, origin))

    @classmethod
    def load(cls, path: Source, *, mmap: bool = False, verify: bool = True) -> Self:
        """Read a collection that `save` wrote. Features that shared a table share it again.

        Parameters
        ----------
        path, mmap, verify
            As for `ndtable.load`.

        Returns
        -------
        EmbeddingCollection
            The collection, with new tables.

        Raises
        ------
        DTypeError
            If the file holds another class.
        DataLossError, FileNotFoundError
            As `ndtable.load` does.

        Examples
        --------
        >>> nt.EmbeddingCollection({"user": "int64"}, 4).save("features.safetensors")
        >>> nt.EmbeddingCollection.load("features.safetensors", mmap=True).tables["user"].read_only
        True
        """
        expected = "EmbeddingCollection", cls.__name__
        return cls._of_file(
            *table_files.read_any(path, mmap=mmap, verify=verify, expected=expected)
        )

    def save(self, path: Target) -> None:
        """Write the features and all the tables to one file, as they are at one moment.

        Writes to any of the tables wait while the rows are written out.

        Parameters
        ----------
        path : str, os.PathLike or binary file object
            As for `HashTable.save`.

        Raises
        ------
        FailedPreconditionError
            If a table is sharded. The message names its feature.
        OSError
            As `HashTable.save` does.

        Examples
        --------
        >>> nt.EmbeddingCollection({"user": "int64"}, 4).save("features.safetensors")
        >>> nt.load("features.safetensors")
        <EmbeddingCollection of 1 features in 1 tables, output_dim=4>
        """
        model = self._model("save")
        if file_objects.is_writer(path):
            return file_objects.write(model.outgoing_file(), path)
        with atomic.replacing(arguments.path(path)) as temporary:
            model.save(temporary)

    def to_bytes(self) -> bytes:
        """Return the collection's file as bytes, which `ndtable.from_bytes` reads.

        Returns
        -------
        bytes
            The features and all the tables, as they are at one moment.

        Raises
        ------
        FailedPreconditionError
            If a table is sharded.

        Examples
        --------
        >>> nt.from_bytes(nt.EmbeddingCollection({"user": "int64"}, 4).to_bytes()).output_dim
        4
        """
        return self._model("to_bytes").to_bytes()

    def copy(self) -> Self:
        """Copy the collection and its tables.

        Returns
        -------
        EmbeddingCollection
            A collection with a writable copy of each table, shared among the features as before.

        Raises
        ------
        FailedPreconditionError
            If a table is sharded.

        Examples
        --------
        >>> features = nt.EmbeddingCollection({"user": "int64"}, 4)
        >>> features.copy().tables["user"] is features.tables["user"]
        False
        """
        collection = self._copy_with({})
        vars(collection).update(self._extras())
        return collection

    def publish(
        self,
        path: PathLike,
        *,
        full: bool = False,
        dtype: DTypeLike = "float32",
        arrays: Mapping[str, TensorLike] | None = None,
    ) -> int:
        """Write one version of all the tables and of `arrays` to a file for a `Replica`.

        Parameters
        ----------
        path, full, dtype, arrays
            As for `EmbeddingTable.publish`.

        Returns
        -------
        int
            The file's place in its chain: 0 for a full file, and 1, 2 and so on for deltas.

        Raises
        ------
        FailedPreconditionError
            If a table is sharded.
        DTypeError, InvalidArgumentError, OSError
            As `EmbeddingTable.publish` does.

        Examples
        --------
        >>> features = nt.EmbeddingCollection({"user": "int64"}, 2)
        >>> features.publish("v0.safetensors", arrays={"bias": [0.5]})
        0
        >>> nt.Replica("v0.safetensors").lookup({"user": [7]})
        array([[0., 0.]], dtype=float32)
        """
        model = self._model("publish")
        return publishing.publish(self, model, path, full=full, dtype=dtype, arrays=arrays)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        new_tables = [table for table in self._tables if id(table) not in memo]
        collection = memo[id(self)] = self._copy_with(memo)
        for original in (*new_tables, self):
            vars(memo[id(original)]).update(copy.deepcopy(original._extras(), memo))
        return collection

    def __getstate__(self) -> tuple[Any, ...]:
        # Each table is pickled as itself, so that it stays shared with whatever else holds it.
        later_writes = _LaterWrites(self)
        return self._features.stored(), self._tables, later_writes, self._extras()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._stored_features, self._tables, files, extras = pickles.parts(
            state, list, list, dict, dict
        )
        for index, file in files.items():
            self._tables[index]._set_core(_core.from_bytes(file).table)
        vars(self).update(extras)

    def _copy_with(self, copies: dict[int, Any]) -> Self:
        """A copy without extras. `copies` has some tables' copies by `id`, and gets the others."""
        is_wanted = [id(table) not in copies for table in self._tables]
        cores = self._model("copy").copy_tables(is_wanted)
        for table, core in zip(self._tables, cores, strict=True):
            if core is not None:
                copies[id(table)] = table._copy_over(core)
        return self._over(self._features.stored(), [copies[id(table)] for table in self._tables])

    def _model(self, call: str) -> _core.Model:
        cores = [table._core for table in self._local_tables(call)]
        return _core.Model(self._features.stored(), cores)

    def _extras(self) -> dict[str, Any]:
        """The attributes that a subclass or a user has added."""
        attributes = vars(self).copy()  # another thread's first `publish` adds one
        return {name: value for name, value in attributes.items() if name not in self._OWN}


class _LaterWrites(dict[int, bytes]):
    """It is pickled after a collection's tables, as the files of those written to meanwhile.

    Those files are of one moment, at which the other tables still were as they were pickled.
    """

    def __init__(self, collection: CollectionFiles) -> None:
        self._collection, self._before = collection, collection._model("pickle")
        self._revisions = self._before.revisions()

    def __reduce__(self) -> tuple[Any, ...]:
        files = self._collection._model("pickle").changed_since(self._before, self._revisions)
        changed = ((index, file) for index, file in enumerate(files) if file is not None)
        return OrderedDict, (), None, None, changed  # a class that torch's safe loader allows
