"""What the local tables have in common.

Each batch method first offers its arguments to Rust untouched, since converting them here takes
longer than a whole small call. Only if Rust declines does it convert, or raise, and call again.
"""

import copy
import copyreg
import sys
from typing import Any, ClassVar, Self

from .. import _core
from .._arrays.tensor import Array, KeysOut, Spec, TableMarker, TensorLike
from .._core import Loaded
from .._errors import DataLossError, DTypeError
from .._naming import public_in
from .._util import arguments, atomic, pickles
from . import comparing, display, file_objects, table_files
from .file_objects import Source, Target
from .keyed import Container
from .schema import Schema, ValueSchema
from .table_files import MappedFile


@public_in("ndtable", "_Table")
class Table(Container):
    _KIND: ClassVar[str]
    """What files call the class."""
    _VALUE_NAME: ClassVar[str]
    """What a frame calls the column beside the keys."""
    _OWN: ClassVar[set[str]] = {"_core", "_origin", "_publisher", "_table_schema"}
    """The attributes that are not extras."""
    _core: _core.Table
    _origin: tuple[MappedFile, int] | None
    """The file of a mapped table, and which of its tables this is."""

    def _set_core(self, core: Any, schema: Schema | None = None) -> None:
        if schema is None:
            schema = (Schema if core.schema.kind == "Index" else ValueSchema)(core.schema)
        self._core, self._table_schema, self._origin = core, schema, None

    def _init_empty(self, schema: Schema, capacity: int) -> None:
        self._set_core(_core.empty_table(schema.core), schema)
        if type(capacity) is not int or capacity:
            self.reserve(capacity)

    @classmethod
    def _wrap(cls, core: Any, origin: MappedFile | None = None, index: int = 0) -> Self:
        table = cls.__new__(cls)
        table._set_core(core)
        if origin is not None:
            from multiprocessing.reduction import ForkingPickler  # too slow for every import

            table._origin = origin, index
            ForkingPickler.register(MappedFile, _reduce_file_for_worker)
            ForkingPickler.register(cls, _reduce_for_worker)
        return table

    @classmethod
    def _wrap_all(cls, loaded: Loaded, origin: MappedFile | None) -> list[Self]:
        """The tables of a collection's file."""
        return [cls._wrap(core, origin, index) for index, core in enumerate(loaded.tables)]

    @classmethod
    def load(cls, path: Source, *, mmap: bool = False, verify: bool = True) -> Self:
        """Load a table of this class from a file.

        Parameters
        ----------
        path, mmap, verify
            As for `ndtable.load`.

        Returns
        -------
        HashTable, Index or EmbeddingTable
            A table of the class on which this is called.

        Raises
        ------
        DTypeError
            If the file is of another class.
        DataLossError, FileNotFoundError
            As `ndtable.load` does.

        Examples
        --------
        >>> nt.Index.from_keys(["oak"]).save("vocab.safetensors")
        >>> nt.Index.load("vocab.safetensors")
        <Index str, 1 entries: {'oak': 0}>
        """
        expected = cls._KIND, cls.__name__
        loaded, origin = table_files.read_any(path, mmap=mmap, verify=verify, expected=expected)
        return cls._wrap(loaded.table, origin)

    @property
    def nbytes(self) -> int:
        """The bytes that the table holds or maps, spare room included."""
        return self._core.nbytes

    @property
    def read_only(self) -> bool:
        """Whether the table is mapped from a file."""
        return self._core.read_only

    def keys(self) -> KeysOut:
        """Copy out all the keys, in the order of `export`.

        Returns
        -------
        numpy.ndarray or dict
            The keys, of shape `(n,) + key_shape`. :ref:`records` are a dict of arrays.

        Examples
        --------
        >>> nt.HashTable.from_arrays([5, 3], [50, 30]).keys()
        array([5, 3])
        """
        return _core.table_keys(self._core)

    def values(self) -> Array:
        """Copy out all the values, ids or vectors, in the order of `export`.

        They are in the order of `keys()`, unless the table is written to between the two calls.

        Returns
        -------
        numpy.ndarray
            An array whose first axis has one item for each entry.

        Examples
        --------
        >>> nt.HashTable.from_arrays([5, 3], [50, 30]).values()
        array([50, 30])
        """
        return _core.table_values(self._core)

    def equals(self, other: object) -> bool:
        """Test whether two tables hold the same entries, in any order.

        Keys and values compare by value, whatever their dtypes, and NaN equals NaN. As in a
        lookup, a bool key equals no number. Defaults, settings and optimizer state play no part,
        and nor does the class of a table.

        Parameters
        ----------
        other : HashTable, Index or EmbeddingTable
            The other table. An object that is not a table is unequal.

        Returns
        -------
        bool
            Whether the entries are the same.

        Raises
        ------
        DTypeError
            If `other` is a table of another kind, such as a sharded one.

        Examples
        --------
        >>> table = nt.HashTable.from_arrays([1, 2], [10, 20])
        >>> table.equals(nt.HashTable.from_arrays([2, 1], [20, 10]))
        True
        >>> table.equals(nt.HashTable.from_arrays([1, 2], [10, 21]))
        False
        """
        if isinstance(other, Table):
            are_equal = _core.tables_are_equal(self._core, other._core)
            return comparing.have_same_entries(self, other) if are_equal is None else are_equal
        if isinstance(other, TableMarker):
            raise DTypeError(
                f"equals takes a HashTable, an Index or an EmbeddingTable, not a "
                f"{type(other).__name__}; make a HashTable of its export()"
            )
        return False

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """A copy of the entries as an Arrow table, for polars, pyarrow, DuckDB and the like.

        Its columns are `key`, or the fields of a record, and then `value`, `id` or `vector`. If a
        field has that name, underscores are added to that of the last column.

        Parameters
        ----------
        requested_schema : PyCapsule, optional
            It is ignored, as the protocol allows.

        Returns
        -------
        PyCapsule
            An `ArrowArrayStream`.

        Raises
        ------
        InvalidArgumentError
            If a time is too far for Arrow, or the name of a field holds a NUL.

        Examples
        --------
        >>> import pyarrow as pa
        >>> pa.table(nt.Index.from_keys(["oak", "elm"])).to_pydict()
        {'key': ['oak', 'elm'], 'id': [0, 1]}
        """
        return _core.table_to_arrow(self._core, self._column_names())

    def remove(self, keys: TensorLike) -> int:
        """Remove those of the keys that are present.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.

        Returns
        -------
        int
            The number of entries removed.

        Raises
        ------
        DTypeError
            If the keys do not suit the table's dtype.
        InvalidArgumentError
            If their shape does not end with `key_shape`.
        FailedPreconditionError
            If the table is read-only.

        Examples
        --------
        >>> nt.HashTable.from_arrays([1, 2], [10, 20]).remove([2, 2, 3])
        1
        """
        count = self._core.remove(keys)
        if count is NotImplemented:
            return self._core.remove(self._table_schema.query_argument(keys))
        return count

    def reserve(self, n: int) -> None:
        """Make room for `n` entries, so that the table need not grow until it has more.

        Parameters
        ----------
        n : int
            The number of entries, counting those that are already there.

        Raises
        ------
        ResourceExhaustedError
            If memory runs out, or `n` passes the limit of entries.
        FailedPreconditionError
            If the table is read-only.

        Examples
        --------
        >>> vocab = nt.Index("int64")
        >>> vocab.reserve(1_000)
        >>> len(vocab), vocab.nbytes > 8_000
        (0, True)
        """
        self._core.reserve(arguments.size("The number of entries", n))

    def clear(self) -> None:
        """Remove every entry, and free the memory.

        Raises
        ------
        FailedPreconditionError
            If the table is read-only.

        Examples
        --------
        >>> vocab = nt.Index.from_keys([7, 9])
        >>> vocab.clear()
        >>> len(vocab)
        0
        """
        self._core.clear()

    def copy(self) -> Self:
        """Make an independent, writable table with the same entries.

        Returns
        -------
        HashTable, Index or EmbeddingTable
            The copy, without any room that was reserved.

        Raises
        ------
        DataLossError
            If the table is mapped from a file whose data is damaged.

        Examples
        --------
        >>> table = nt.HashTable.from_arrays([1, 2], [10, 20])
        >>> table.copy().remove([1]), len(table)
        (1, 2)
        """
        return self._copy_over(_core.copy_table(self._core))

    def _copy_over(self, core: Any) -> Self:
        """A copy of this object, given one of its core."""
        table = self._wrap(core)
        vars(table).update(self._extras())
        return table

    def save(self, path: Target) -> None:
        """Write the table to one safetensors file, which `ndtable.load` reads.

        Parameters
        ----------
        path : str, os.PathLike or binary file object
            The file to make or :ref:`replace atomically <replacing a file>`, or a
            :ref:`file object <file objects>`, which is flushed but left open.

        Raises
        ------
        OSError
            If the system fails. The old file at a path is then still there, unless the message says
            that the new one is in place but may not last.
        DTypeError
            If a file object is open for text.

        Examples
        --------
        >>> nt.Index("str").save("vocab.safetensors")
        >>> with open("vocab.safetensors", "wb") as file:
        ...     nt.Index("str").save(file)
        """
        save_with_note(self, path, None)

    def to_bytes(self) -> bytes:
        """Make the table's file in memory, for `ndtable.from_bytes`.

        It lacks the part that makes mapping fast, so the same calls always give the same bytes.

        Returns
        -------
        bytes
            The whole table.

        Raises
        ------
        DataLossError
            If the table is mapped from a file that is damaged.

        Examples
        --------
        >>> nt.from_bytes(nt.Index.from_keys(["oak"]).to_bytes())
        <Index str, 1 entries: {'oak': 0}>
        """
        return self._core.to_bytes()

    def __getstate__(self) -> tuple[bytes, dict[str, Any]]:
        return self._core.to_bytes(), self._extras_to_pickle()

    def __reduce_ex__(self, protocol: Any) -> Any:
        has_own_state = type(self).__getstate__ is not Table.__getstate__
        if has_own_state or not pickles.is_torch_save(sys._getframe(1)):
            return super().__reduce_ex__(protocol)
        state = sys.modules["torch"].from_numpy(self._core.to_array()), self._extras()
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[bytes, dict[str, Any]]) -> None:
        file, extras = pickles.table_parts(state)
        core = _core.from_bytes(file).table
        if core.schema.kind != self._KIND:
            raise DataLossError(f"The pickle is damaged: it holds no {type(self).__name__}")
        self._set_core(core)
        vars(self).update(extras)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        table = memo[id(self)] = self.copy()
        vars(table).update(copy.deepcopy(self._extras(), memo))
        return table

    def __repr__(self) -> str:
        length, entries = display.as_text(self._core, *self._specs())
        return f"<{self._title(length)}: {entries}>" if length else f"<{self._title(0)}>"

    def _repr_html_(self) -> str:
        length, rows = display.as_html(self._core, *self._specs(), self._column_names())
        return f"<div>{display.as_code(self._title(length))}\n<table>\n{rows}\n</table></div>"

    def _title(self, length: int) -> str:
        access = ", read-only" if self.read_only else ""
        schema = arguments.clipped(str(self._table_schema), 300)
        return f"{type(self).__name__} {schema}, {length} entries{access}"

    def _specs(self) -> tuple[Spec, Spec]:
        schema = self._table_schema
        return schema.key, schema.value if isinstance(schema, ValueSchema) else Spec("Id", "int64")

    def _column_names(self) -> list[str]:
        fields, last = self._table_schema.key.fields, self._VALUE_NAME
        names = [name for name, _ in fields] if fields else ["key"]
        while last in names:
            last += "_"
        return [*names, last]

    def _extras(self) -> dict[str, Any]:
        """The attributes that a subclass or a user has added."""
        attributes = vars(self).copy()  # another thread's first `publish` adds one
        return {name: value for name, value in attributes.items() if name not in self._OWN}

    def _extras_to_pickle(self) -> dict[str, Any]:
        return self._extras()


def summary(table: object) -> str:
    """The repr of a table of any kind without its entries, which do not belong in a message."""
    return f"<{table._title(len(table))}>" if isinstance(table, Table) else repr(table)


def save_with_note(table: Table, path: Target, lookup_note: str | None) -> None:
    if file_objects.is_writer(path):
        return file_objects.write(table._core.outgoing_file(lookup_note), path)
    with atomic.replacing(arguments.path(path)) as temporary:
        table._core.save(temporary, lookup_note)


def _reduce_for_worker(table: Table) -> Any:
    """A mapped table goes to a worker process as its path."""
    if table._origin is None:
        return table.__reduce_ex__(4)
    return _wrap_again, (type(table), *table._origin, table._extras())


def _reduce_file_for_worker(file: MappedFile) -> Any:
    """A collection's tables share `file`, so a pickle holds it once and a worker maps it once."""
    return table_files.map_again, tuple(file)


def _wrap_again(
    cls: type[Table], file: tuple[list[_core.Table], MappedFile], index: int, extras: dict[str, Any]
) -> Table:
    cores, origin = file
    table = cls._wrap(cores[index], origin, index)
    vars(table).update(extras)
    return table
