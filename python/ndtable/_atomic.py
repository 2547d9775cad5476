"""Replacing a file so that a crash leaves the old one or the new one, whole."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ._errors import InvalidArgumentError

_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ENOTTY, errno.EOPNOTSUPP}
_REFUSED = _UNSUPPORTED | {errno.EACCES, errno.EPERM}
_ACL = "system.posix_acl_access"


class _Access(NamedTuple):
    """Who may use a file."""

    owner: int
    group: int
    mode: int
    acl: bytes | None


@contextlib.contextmanager
def replacing(path: str, if_discarded: Callable[[], None] = lambda: None) -> Iterator[str]:
    """Give the path of an empty file to fill, then put that durably in the place of `path`.

    An error can come after the rename, which is taken to be atomic. `if_discarded` is called if it
    came before.
    """
    access = _access_to(path)
    target = os.path.realpath(path)  # so that a symbolic link stays one
    folder = os.path.dirname(target)
    temporary = os.path.join(folder, f".ndtable-{os.urandom(8).hex()}.tmp")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(temporary, flags, 0o666 if access is None else 0o600)
        try:
            yield temporary
            if access is not None:
                _grant(descriptor, access)
            _sync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
            if_discarded()
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = path
        raise
    with contextlib.suppress(OSError):  # an error would tell the caller that the old file remains
        sync_folder(folder)


def sync_folder(folder: str) -> None:
    """Make the names in `folder` durable, unless the system refuses."""
    if os.name == "posix":  # Windows cannot open a folder
        _attempt(lambda: _open_and_sync(folder), _REFUSED)


def require_regular_file(path: str) -> os.stat_result:
    """The status of `path`, which must not be a folder, a device or a pipe."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise InvalidArgumentError(f"{path} is not a regular file")
    return status


def _access_to(path: str) -> _Access | None:
    try:
        status = require_regular_file(path)
        return _Access(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), _acl_of(path))
    except FileNotFoundError:
        if os.path.basename(path) in ("", os.curdir, os.pardir):  # it could only be a folder
            raise
        return None


def _grant(descriptor: int, access: _Access) -> None:
    """Open a private file to those whom `access` admits. A refused step admits fewer, not more."""
    if sys.platform == "win32":
        return
    _attempt(lambda: os.fchown(descriptor, -1, access.group), _REFUSED)
    keeps_group = os.fstat(descriptor).st_gid == access.group
    mode = access.mode & 0o777
    if not keeps_group:
        # People move between "group" and "others", so each gets only what both had.
        common = mode & (mode >> 3) & 0o7
        mode = mode & 0o700 | common << 3 | common
    # An ACL may shut out users whom the mode admits, and is only right for the file's own group.
    if (keeps_group or access.acl is None) and _set_acl(descriptor, access.acl):
        _attempt(lambda: os.fchmod(descriptor, mode), _REFUSED)
    # Last, since only its owner may change a file's permissions.
    _attempt(lambda: os.fchown(descriptor, access.owner, -1), _REFUSED)


def _acl_of(file: str | int) -> bytes | None:
    if sys.platform == "linux":
        try:
            return os.getxattr(file, _ACL)
        except OSError as error:
            if error.errno not in _UNSUPPORTED | {errno.ENODATA}:
                raise
    return None


def _set_acl(descriptor: int, acl: bytes | None) -> bool:
    """Put `acl` in the place of any that the file took from its folder. False if refused."""
    if sys.platform != "linux" or _acl_of(descriptor) == acl:
        return True
    if acl is None:
        return _attempt(lambda: os.removexattr(descriptor, _ACL), _REFUSED)
    return _attempt(lambda: os.setxattr(descriptor, _ACL, acl), _REFUSED)


def _open_and_sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    """Flush to the disk, if the file system can. On NFS even a permission error is lost data."""
    if sys.platform != "win32":
        import fcntl

        full_sync = getattr(fcntl, "F_FULLFSYNC", None)  # fsync on macOS stops at the drive's cache
        if full_sync and _attempt(lambda: fcntl.fcntl(descriptor, full_sync), _UNSUPPORTED):
            return
    _attempt(lambda: os.fsync(descriptor), _UNSUPPORTED)


def _attempt(action: Callable[[], object], tolerated: set[int]) -> bool:
    """Whether `action` succeeded. An error whose number is not in `tolerated` is raised."""
    try:
        action()
    except OSError as error:
        if error.errno not in tolerated:
            raise
        return False
    return True
