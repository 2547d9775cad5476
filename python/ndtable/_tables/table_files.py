"""Reading table files, with errors that name the file."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from .. import _core
from .._errors import DataLossError, DTypeError, InvalidArgumentError
from .._util import arguments, atomic
from .._util.arguments import clipped
from . import file_objects
from .file_objects import Source, errors_naming_file

_LOOKUP_CLASSES = {"DenseHashTable", "MutableHashTable", "StaticHashTable", "StaticVocabularyTable"}


class MappedFile(NamedTuple):
    """The file that a table maps."""

    path: str
    checksum: str
    verified_file: tuple[int, int] | None
    """Its device and inode, if its data was verified."""


def read(
    path: str, *, mmap: bool, verify: bool, stacklevel: int = 4
) -> tuple[_core.Loaded, MappedFile | None]:
    """The contents of a file and, if it is mapped, their origin."""
    verify = verifies(verify)
    with reading(path):
        # Taken first, so that a file which replaces this one meanwhile never passes for verified.
        verified_file = identity(path) if verify else None
        loaded = _core.load(path, mmap=bool(mmap), verify=verify)
    if not mmap:
        return loaded, None
    if not loaded.is_in_place:
        warn_of_slow_mapping(path, "Saving the table again", stacklevel)
    return loaded, MappedFile(os.path.realpath(path), loaded.checksum, verified_file)


def read_any(
    source: Source, *, mmap: bool, verify: bool, expected: tuple[str, str] | None = None
) -> tuple[_core.Loaded, MappedFile | None]:
    """As `read`, from a path or a file object. `expected` has the class that the file must be of,
    and what to call that."""
    if file_objects.is_reader(source):
        if mmap:
            raise InvalidArgumentError("mmap=True needs a path, not a file object")
        loaded, origin = file_objects.read(source, verify=verifies(verify)), None
    else:
        source = arguments.path(source)
        if expected:  # before a large file is read in vain
            require_class(*expected, read_header(source), source)
        loaded, origin = read(source, mmap=mmap, verify=verify, stacklevel=5)
    if expected:
        require_class(*expected, loaded, file_objects.name_of(source))
    return loaded, origin


def map_again(
    path: str, checksum: str, verified_file: tuple[int, int] | None
) -> tuple[list[_core.Table], MappedFile | None]:
    """In a worker, the tables of the `MappedFile` that has these fields, and their origin."""
    loaded, _ = read(path, mmap=True, verify=False)
    require_same_file(path, checksum, loaded.checksum)
    if verified_file in (None, identity(path)):
        return loaded.tables, MappedFile(path, checksum, verified_file)
    loaded, origin = read(path, mmap=True, verify=True)  # it is a copy, which may have been damaged
    require_same_file(path, checksum, loaded.checksum)
    return loaded.tables, origin


def read_header(path: str) -> _core.Loaded:
    """The table of a file without its entries, none of which are read."""
    with reading(path):
        return _core.load_empty(path)


def require_class(expected: str, shown_as: str, loaded: _core.Loaded, path: str) -> None:
    """Refuse a file of another class than the `expected` one."""
    found = loaded.tables[0].schema.kind
    if loaded.features:
        found = "EmbeddingCollection" if found == "EmbeddingTable" else "a published collection"
    elif found == expected and loaded.lookup_note is not None:
        with errors_naming_file(path):
            found = lookup_class(loaded.lookup_note)
    if found != expected:
        raise DTypeError(f"The file's class is {found}, not {shown_as} ({path})")


def lookup_class(note: str) -> str:
    """The name of the class of `ndtable.lookup` that saved a file with `note`."""
    with reading_note():
        if (name := json.loads(note)["class"]) in _LOOKUP_CLASSES:
            return str(name)
    raise DataLossError(
        "The table file is too new: its lookup note names the unknown class "
        f"{clipped(str(name), 100)}; upgrade ndtable"
    )


def verifies(verify: bool | None) -> bool:
    return verify is None or bool(verify)


def identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def warn_of_slow_mapping(path: str, remedy: str, stacklevel: int = 4) -> None:
    warnings.warn(
        f"{path} has no index that this ndtable can map, so one was built in memory. "
        f"{remedy} will make mapping it fast.",
        stacklevel=stacklevel,
    )


def require_same_file(path: str, expected_checksum: str, checksum: str) -> None:
    if checksum != expected_checksum:
        raise DataLossError(f"The table file has been replaced by another ({path})")


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    atomic.require_regular_file(path)  # opening a pipe could block for ever
    with errors_naming_file(path):
        yield


@contextlib.contextmanager
def reading_note() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise DataLossError(
            f"The table file is damaged: its lookup note is wrong: {clipped(str(error), 100)}"
        ) from None
