"""Locks among processes. The system drops the lock of a process that dies."""

import contextlib
import sys
import time
from collections.abc import Iterator


@contextlib.contextmanager
def locked(path: str, *, shared: bool) -> Iterator[None]:
    """Wait for the lock of the empty file at `path`, which is made unless the lock is `shared`."""
    with open(path, "rb" if shared else "ab") as file:
        _lock(file.fileno(), shared)
        try:
            yield
        finally:
            _unlock(file.fileno())  # closing is not enough if a thread has forked


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, shared: bool) -> None:
        """The C runtime has no shared lock, and its call that waits gives up after 10 seconds."""
        while True:
            with contextlib.suppress(PermissionError):
                return msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            time.sleep(0.01)

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, shared: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
