"""Table files through binary file objects, which are read or written once, in order."""

import contextlib
import errno
import io
import os
from collections.abc import Awaitable, Iterator
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np

from .. import _core
from .._errors import DataLossError, DTypeError
from .._util.arguments import PathLike, clipped, shown


class Reader(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...


Source: TypeAlias = PathLike | Reader
Target: TypeAlias = PathLike | Writer


def is_reader(source: object) -> TypeGuard[Reader]:
    return _is_file_object(source, "read", "rb")


def is_writer(target: object) -> TypeGuard[Writer]:
    return _is_file_object(target, "write", "wb")


def _is_file_object(file: object, method: str, mode: str) -> bool:
    """False for a path. Some paths have `read` and `write`, and some open files have a path."""
    if isinstance(file, str | bytes | os.PathLike) and not isinstance(file, io.IOBase):
        return False
    if not hasattr(file, method):
        raise DTypeError(
            f"A path must be a str, a PathLike or a binary file that is open and has {method}(), "
            f"not {type(file).__name__}"
        )
    if isinstance(file, io.TextIOBase) or isinstance(getattr(file, "encoding", None), str):
        raise _not_binary(mode)
    return True


def write(outgoing: _core.OutgoingFile, file: Writer) -> None:
    """Write all of `outgoing`, and flush."""
    with contextlib.closing(outgoing):
        while block := outgoing.next_block():
            _write_all(block, file)
    if hasattr(file, "flush"):
        file.flush()


def _write_all(block: bytes, file: Writer) -> None:
    start, size = 0, len(block)
    while start < len(block):
        part = block[start : start + size]
        count: Any = file.write(part)
        if count is None and isinstance(file, io.RawIOBase):
            raise _would_block()
        if count is None:  # many a plain class returns nothing
            count = len(part)
        if isinstance(count, bool) or not isinstance(count, int | np.integer):
            raise _wrong_result("write", count, "the number of bytes that it took, or None")
        if not 0 < (count := int(count)) <= len(part):
            raise OSError(f"The file's write() returned {shown(count)} for {len(part)} bytes")
        # If the file takes little at a time, offering all the rest would copy it again and again.
        start, size = start + count, 2 * count


def read(file: Reader, *, verify: bool) -> _core.Loaded:
    """The contents of the table file that comes next. Nothing after its end is read."""
    incoming = _core.IncomingFile()
    while size := incoming.wanted():
        block: Any = file.read(size)
        if block is None:
            raise _would_block()
        if isinstance(block, str):
            raise _not_binary("rb")
        if not isinstance(block, bytes):
            try:
                block = memoryview(block).tobytes()
            except TypeError:
                raise _wrong_result("read", block, "bytes") from None
        if len(block) > size:
            raise OSError(f"The file's read() returned {len(block)} bytes when asked for {size}")
        with errors_naming_file(file):
            incoming.push(block)
    with errors_naming_file(file):
        return incoming.load(verify)


def name_of(source: Source) -> str:
    """What messages call a path or a file object."""
    if not is_reader(source):
        return os.fsdecode(source)  # type: ignore[arg-type]
    name = getattr(source, "name", None) or getattr(source, "path", None)
    return clipped(name, 200) if isinstance(name, str) else type(source).__name__


@contextlib.contextmanager
def errors_naming_file(source: Source) -> Iterator[None]:
    try:
        yield
    except DataLossError as error:
        raise DataLossError(f"{error} ({name_of(source)})") from None


def _not_binary(mode: str) -> DTypeError:
    return DTypeError(f"A table file is binary, but this one is open for text; open it as {mode!r}")


def _wrong_result(method: str, result: object, wanted: str) -> DTypeError:
    if isinstance(result, Awaitable):
        return DTypeError(f"The file's {method}() is asynchronous; give a file that blocks")
    return DTypeError(f"The file's {method}() must return {wanted}, not {type(result).__name__}")


def _would_block() -> BlockingIOError:
    return BlockingIOError(errno.EAGAIN, "The file is not ready; give one that blocks")
