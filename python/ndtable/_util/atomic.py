"""Replacing a file so that a crash leaves the old one or the new one, whole."""

import contextlib
import errno
import functools
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .. import _core
from .._errors import InvalidArgumentError

_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ENOTTY, errno.EOPNOTSUPP}
_REFUSED = _UNSUPPORTED | {errno.EACCES, errno.EPERM}
_ACL = "system.posix_acl_access"
_DESCRIPTORS = "/proc/self/fd"
_PAUSES = (0.001, 0.01, 0.05, 0.1, 0.3, 0.5)
"""The seconds between attempts to replace or delete a file that is in use."""
_IN_USE = (
    "The file is in use, or you may not delete it, so Windows cannot replace it. Save under "
    "another name, or first close it and delete the tables and replicas that map it, in every "
    "process"
)


class _Access(NamedTuple):
    """Who may use a file."""

    owner: int
    group: int
    mode: int
    acl: bytes | None
    labels: dict[str, bytes]
    """Its SELinux label, and the extended attributes that users have set."""


@contextlib.contextmanager
def replacing(path: str, if_discarded: Callable[[], None] = lambda: None) -> Iterator[str]:
    """Give the path of an empty file to fill, then put that durably in the place of `path`.

    An error can come after the file is in place. `if_discarded` is called if it came before.
    """
    access = _access_to(path)
    target = os.path.realpath(path)  # so that a symbolic link stays one
    folder, mode = os.path.dirname(target), 0o666 if access is None else 0o600
    temporary = _temporary_in(folder)
    writable_path, unnamed = temporary, _open_unnamed(folder, mode)
    try:
        if unnamed is None:
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            try:
                yield writable_path
                _finish(descriptor, access)
            finally:
                os.close(descriptor)  # Windows renames no open file
            _replace(temporary, target)
        else:
            yield (writable_path := f"{_DESCRIPTORS}/{unnamed}")
            _finish(unnamed, access)
            # A link cannot replace a file, so only a new name is reached in one step.
            if not _attempt(lambda: _link(unnamed, target), {errno.EEXIST}):
                _link(unnamed, temporary)
                _replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            if unnamed is None or os.fstat(unnamed).st_nlink:
                os.unlink(temporary)
            if_discarded()
        if isinstance(error, OSError) and error.filename in (writable_path, temporary):
            error.filename = path
            del error.filename2
        raise
    finally:
        if unnamed is not None:
            os.close(unnamed)
    try:
        sync_folder(folder)
    except OSError as error:
        problem = "The new file is in place but may not last, as its folder could not be synced"
        raise OSError(error.errno, f"{problem} ({error.strerror}); save again", path) from error


@contextlib.contextmanager
def scratch_beside(path: str) -> Iterator[str]:
    """Give the path of a private, empty file in the folder of `path`, and then delete it."""
    folder = os.path.dirname(os.path.realpath(path))
    scratch = _temporary_in(folder)
    try:
        with contextlib.ExitStack() as stack:
            if (unnamed := _open_unnamed(folder, 0o600)) is None:
                os.close(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
                stack.callback(_delete_scratch, scratch)
            else:
                stack.callback(os.close, unnamed)
                scratch = f"{_DESCRIPTORS}/{unnamed}"
            yield scratch
    except OSError as error:
        if error.filename == scratch:
            error.filename = path
        raise


def sync_folder(folder: str) -> None:
    """Make the names in `folder` durable, if the file system can."""
    if sys.platform == "win32":  # which cannot open a folder
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # one may be allowed to write to a folder but not to read it
        return os.sync()
    try:
        _attempt(lambda: _sync(descriptor), _REFUSED)
    finally:
        os.close(descriptor)


def require_regular_file(path: str) -> os.stat_result:
    """The status of `path`, which must not be a folder, a device or a pipe."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise InvalidArgumentError(f"{path} is not a regular file")
    return status


def _replace(source: str, target: str) -> None:
    if sys.platform != "win32":
        return os.replace(source, target)
    try:
        _retry_if_in_use(lambda: _core.rename(source, target))
    except PermissionError as error:
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise  # a read-only file is refused with the same code
        raise PermissionError(errno.EACCES, _IN_USE, source) from error


def _delete_scratch(path: str) -> None:
    # A virus scanner that keeps it open must not fail the work that is done, or hide its error.
    with contextlib.suppress(PermissionError):
        _retry_if_in_use(lambda: os.unlink(path))


def _retry_if_in_use(action: Callable[[], None]) -> None:
    """On Windows, readers and virus scanners hold a file for a moment, so a refusal may pass."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(pause)
    action()


def _temporary_in(folder: str) -> str:
    return os.path.join(folder, f".ndtable-{os.urandom(8).hex()}.tmp")


def _open_unnamed(folder: str, mode: int) -> int | None:
    """A file that vanishes with this process unless it is linked, if `folder` can have one."""
    if sys.platform == "linux" and os.path.isdir(_DESCRIPTORS):
        with contextlib.suppress(OSError):  # any other cause comes up again with a named file
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, mode)
    return None


def _link(descriptor: int, path: str) -> None:
    # An absolute source ignores `src_dir_fd`, but without it Python may not follow the link.
    os.link(f"{_DESCRIPTORS}/{descriptor}", path, src_dir_fd=descriptor, follow_symlinks=True)


def _finish(descriptor: int, access: _Access | None) -> None:
    if access is not None:
        _apply_access(descriptor, access)
    _sync(descriptor)


def _access_to(path: str) -> _Access | None:
    try:
        status = require_regular_file(path)
        mode = stat.S_IMODE(status.st_mode)
        return _Access(status.st_uid, status.st_gid, mode, _acl_of(path), _labels_of(path))
    except FileNotFoundError:
        if os.path.basename(path) in ("", os.curdir, os.pardir):  # it could only be a folder
            raise
        return None


def _apply_access(descriptor: int, access: _Access) -> None:
    """Give a private file the permissions of `access`, or narrower ones if those are refused."""
    if sys.platform == "win32":
        return
    if sys.platform == "linux":
        for name, value in access.labels.items():
            _attempt(functools.partial(os.setxattr, descriptor, name, value), _REFUSED)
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


def _labels_of(path: str) -> dict[str, bytes]:
    labels = {}
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # only a reader of the file may read those of users
            for name in sorted(os.listxattr(path)):
                if name == "security.selinux" or name.startswith("user."):
                    labels[name] = os.getxattr(path, name)
    return labels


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
