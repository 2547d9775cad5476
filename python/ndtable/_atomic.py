"""Replacing a file so that a crash leaves the old one or the new one, whole."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from ._errors import InvalidArgumentError


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Give the path of an empty file to fill, then put that durably in the place of `path`."""
    mode = _mode_of(path)
    target = os.path.realpath(path)  # so that a symbolic link stays one
    folder = os.path.dirname(target)
    temporary = os.path.join(folder, f".ndtable-{os.urandom(8).hex()}.tmp")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(temporary, flags, 0o666 if mode is None else 0o600)
        try:
            yield temporary
            if mode is not None:
                os.chmod(temporary, mode)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = path
        raise
    sync_folder(folder)


def sync_folder(folder: str) -> None:
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def regular_file_mode(path: str) -> int:
    """The permissions of `path`, which must not be a folder, a device or a pipe."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(mode):
        raise InvalidArgumentError(f"{path} is not a regular file")
    return stat.S_IMODE(mode)


def _mode_of(path: str) -> int | None:
    try:
        return regular_file_mode(path)
    except FileNotFoundError:
        if os.path.basename(path) in ("", os.curdir, os.pardir):  # it could only be a folder
            raise
        return None
