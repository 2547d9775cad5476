"""Loading table files, and handing mapped tables to other processes."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from . import _arguments, _atomic, _core
from ._arguments import PathLike
from ._decoding import as_bytes
from ._embedding_table import EmbeddingTable
from ._errors import DataLossError, DTypeError
from ._hash_table import HashTable
from ._index import Index
from ._naming import public
from ._table import Origin, Table
from .lookup._interface import restore

AnyTable = TypeVar("AnyTable", bound=Table)

_CLASSES: dict[str, type[Table]] = {cls.__name__: cls for cls in (HashTable, Index, EmbeddingTable)}


@public
def load(path: PathLike, *, mmap: bool = False, verify: bool = True) -> Any:
    """The table that `save` wrote to `path`, of the class that was saved.

    Parameters
    ----------
    path : str or os.PathLike
        A table file, or a full file from `publish`.
    mmap : bool, default False
        Whether to map the file read-only, so that all processes share its memory.
    verify : bool, default True
        Whether to check all the data against its checksums. Without that, a file of any size is
        mapped at once, and damage can give wrong results. The header is always checked.

    Returns
    -------
    HashTable, Index, EmbeddingTable or lookup.LookupInterface

    Raises
    ------
    DataLossError
        If the file is damaged, cut short, not a table, or too new for this release.

    Examples
    --------
    >>> HashTable.from_arrays([1, 2], [10, 20]).save("table.safetensors")
    >>> load("table.safetensors", mmap=True)
    <HashTable int64 -> int64, 2 entries, read-only>
    """
    path = _arguments.path(path)
    opened = open_table(path, mmap=bool(mmap), verify=verifies(verify))
    with _naming_the_file(path):
        return opened.restored()


@public
def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """A writable table from the bytes of a table file, such as `to_bytes` gives. It verifies them.

    >>> from_bytes(HashTable.from_arrays([1, 2], [10, 20]).to_bytes())
    <HashTable int64 -> int64, 2 entries>
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise DTypeError(f"data must be bytes, not {type(data).__name__}")
    return _opened(_core.from_bytes(as_bytes(data)), None).restored()


def load_as(cls: type[AnyTable], path: PathLike, *, mmap: bool, verify: bool) -> AnyTable:
    path = _arguments.path(path)
    kind = type(open_blank(path).table).__name__
    _require_class(cls, kind, path)  # before a large file is read in vain
    opened = open_table(path, mmap=bool(mmap), verify=verifies(verify), cls=cls, depth=1)
    with _naming_the_file(path):
        table = opened.restored()
    if not isinstance(table, cls):
        raise _wrong_class(cls, type(table).__name__, path)
    return table


def _require_class(cls: type[Table], kind: str, path: str) -> None:
    if not issubclass(cls, _CLASSES[kind]):
        raise _wrong_class(cls, kind, path)


def _wrong_class(cls: type[Table], found: str, path: str) -> DTypeError:
    return DTypeError(f"The file's class is {found}, not {cls.__name__} ({path})")


def verifies(verify: bool | None) -> bool:
    return verify is None or bool(verify)


class Opened(NamedTuple):
    table: Table
    lookup_note: str | None
    checksum: str

    def restored(self) -> Any:
        """The table, or the lookup class that saved it."""
        return self.table if self.lookup_note is None else restore(self.table, self.lookup_note)


def open_table(
    path: str, *, mmap: bool, verify: bool, cls: type[Table] | None = None, depth: int = 0
) -> Opened:
    """The table is a `cls`, if that suits the file. `depth` counts further calls above this."""
    with reading(path):
        # Taken first, so that a file which replaces this one meanwhile never passes for verified.
        verified_file = _identity(path) if verify else None
        loaded = _core.load(path, mmap=mmap, verify=verify)
    opened = _opened(loaded, cls)
    if mmap:
        opened.table._origin = Origin(os.path.realpath(path), loaded.checksum, verified_file)
        _send_by_path(type(opened.table))
        if not loaded.is_in_place:
            warn_of_slow_mapping(path, "Saving the table again", stacklevel=3 + depth)
    return opened


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _opened(loaded: _core.Loaded, cls: type[Table] | None) -> Opened:
    own = _CLASSES[loaded.table.schema.kind]
    table = (cls if cls is not None and issubclass(cls, own) else own)._wrap(loaded.table)
    return Opened(table, loaded.lookup_note, loaded.checksum)


def warn_of_slow_mapping(path: str, remedy: str, *, stacklevel: int) -> None:
    warnings.warn(
        f"{path} has no index that this ndtable can map, so one was built in memory. "
        f"{remedy} will make mapping it fast.",
        stacklevel=stacklevel + 1,
    )


def reopen(
    path: str, checksum: str, *, mmap: bool, verify: bool, cls: type[Table] | None = None
) -> Table:
    """The table at `path`, which must still be the one that had `checksum`."""
    opened = open_table(path, mmap=mmap, verify=verify, cls=cls)
    require_same_file(path, checksum, opened.checksum)
    return opened.table


def open_blank(path: str) -> Opened:
    """The table of a file without its entries, none of which are read."""
    with reading(path):
        return _opened(_core.load_blank(path), None)


def insert_share(table: Table, path: str, *, shard: int, shard_count: int, budget: int) -> str:
    """Insert the entries of a file that belong to `shard`, and give the file's checksum.

    It reads about `budget` bytes at a time. If it raises, only some of them are in the table.
    """
    with reading(path):
        return table._core.insert_share(path, shard=shard, shard_count=shard_count, budget=budget)


def require_same_file(path: str, expected_checksum: str, checksum: str) -> None:
    if checksum != expected_checksum:
        raise DataLossError(f"The table file has been replaced by another ({path})")


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    _atomic.require_regular_file(path)  # opening a pipe could block for ever
    with _naming_the_file(path):
        yield


@contextlib.contextmanager
def _naming_the_file(path: str) -> Iterator[None]:
    try:
        yield
    except DataLossError as error:
        raise DataLossError(f"{error} ({path})") from None


def _send_by_path(cls: type[Table]) -> None:
    from multiprocessing.reduction import ForkingPickler  # too slow for every import

    ForkingPickler.register(cls, _reduce_for_worker)


def _reduce_for_worker(table: Table) -> Any:
    if table._origin is None:
        return table.__reduce_ex__(4)
    return _map_again, (type(table), table._origin, table._extras())


def _map_again(cls: type[Table], origin: Origin, extras: dict[str, Any]) -> Table:
    path, checksum, verified_file = origin
    table = reopen(path, checksum, mmap=True, verify=False, cls=cls)
    if verified_file in (None, _identity(path)):
        table._origin = origin
    else:  # a copy has taken its place, and may have been damaged on the way
        table = reopen(path, checksum, mmap=True, verify=True, cls=cls)
    vars(table).update(extras)
    return table
