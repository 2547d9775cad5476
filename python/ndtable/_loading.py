"""Loading a table file of any class."""

from typing import Any

from . import _core, lookup
from ._embeddings.collection import EmbeddingCollection
from ._embeddings.embedding_table import EmbeddingTable
from ._errors import DTypeError
from ._naming import public
from ._ops.decoding import as_bytes
from ._tables import table_files
from ._tables.base import Table
from ._tables.file_objects import Source, errors_naming_file
from ._tables.hash_table import HashTable
from ._tables.index import Index

_CLASSES: dict[str, type[Table]] = {cls.__name__: cls for cls in (HashTable, Index, EmbeddingTable)}


@public
def load(path: Source, *, mmap: bool = False, verify: bool = True) -> Any:
    """Read a table or a collection from its file.

    Parameters
    ----------
    path : str, os.PathLike or binary file object
        A file from `save`, or a full file from `publish`. See also :ref:`file objects`.
    mmap : bool, default False
        Whether to :ref:`map <mapping>` the file read-only, so that all processes share its memory.
        This needs a path.
    verify : bool, default True
        Whether to check all the data against its :ref:`checksums`. The header is always checked.

    Returns
    -------
    HashTable, Index, EmbeddingTable, EmbeddingCollection or lookup.LookupInterface
        An object of the class that was saved. For a published file, see
        :ref:`full files and deltas`.

    Raises
    ------
    DataLossError
        If the file is damaged, cut short, a delta, not a table, or too new for this release. The
        message says which.
    DTypeError
        If the file was published as float16 or int8, which only a `Replica` reads.
    FileNotFoundError
        If there is no such file.

    Examples
    --------
    >>> nt.HashTable.from_arrays([1, 2], [10, 20]).save("table.safetensors")
    >>> nt.load("table.safetensors", mmap=True)
    <HashTable int64 -> int64, 2 entries, read-only: {1: 10, 2: 20}>
    """
    loaded, origin = table_files.read_any(path, mmap=mmap, verify=verify)
    with errors_naming_file(path):
        return _restore(loaded, origin)


@public
def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """Read a table or a collection from the bytes of its file, and verify it.

    Parameters
    ----------
    data : bytes, bytearray or memoryview
        A result of `to_bytes`, or the contents of a saved file.

    Returns
    -------
    HashTable, Index, EmbeddingTable, EmbeddingCollection or lookup.LookupInterface
        A writable object of the class that was saved.

    Raises
    ------
    DTypeError
        If `data` is not bytes.
    DataLossError
        As `ndtable.load` does.

    Examples
    --------
    >>> nt.from_bytes(nt.HashTable.from_arrays([1, 2], [10, 20]).to_bytes())
    <HashTable int64 -> int64, 2 entries: {1: 10, 2: 20}>
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise DTypeError(f"data must be bytes, not {type(data).__name__}")
    loaded = _core.from_bytes(as_bytes(data))
    return _restore(loaded, None)


def table_of(loaded: _core.Loaded, origin: table_files.MappedFile | None = None) -> Table:
    return _CLASSES[loaded.table.schema.kind]._wrap(loaded.table, origin)


def _restore(loaded: _core.Loaded, origin: table_files.MappedFile | None) -> Any:
    """The collection, the table, or the lookup class that saved it."""
    if loaded.features and isinstance(loaded.tables[0], _core.EmbeddingTable):
        return EmbeddingCollection._of_file(loaded, origin)
    if loaded.features:
        tables = HashTable._wrap_all(loaded, origin)
        return {feature["name"]: tables[feature["table"]] for feature in loaded.features}
    table, note = table_of(loaded, origin), loaded.lookup_note
    if note is None:
        return table
    cls = getattr(lookup, table_files.lookup_class(note))
    with table_files.reading_note():
        return cls._restore(table, note)
