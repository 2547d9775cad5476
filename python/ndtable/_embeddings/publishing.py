"""Writing the next full file or delta of an `EmbeddingTable`."""

import os
import threading
from weakref import WeakKeyDictionary

from .. import _core
from .._errors import DataLossError, FailedPreconditionError
from .._util import atomic


class _Publisher:
    """The files of one table form a chain, so only one thread publishes at a time."""

    def __init__(self) -> None:
        self.chain: str | None = None
        self.needs_full_file = False
        self.reset_lock()

    def reset_lock(self) -> None:
        self.lock = threading.RLock()
        self.is_busy = False

    def publish(self, core: _core.EmbeddingTable, path: str, *, full: bool) -> int:
        with self.lock:
            if self.is_busy:
                raise FailedPreconditionError(
                    "publish was called inside another publish of the table, as by a signal handler"
                )
            try:
                self.is_busy = True
                return self._write(core, path, full=full or self.needs_full_file)
            finally:
                self.is_busy = False

    def _write(self, core: _core.EmbeddingTable, path: str, *, full: bool) -> int:
        needed_full_file, new_chain = self.needs_full_file, os.urandom(16).hex()

        def on_discard() -> None:
            self.needs_full_file = needed_full_file

        try:
            with atomic.replacing(path, if_discarded=on_discard) as temporary:
                full = full or not self._may_write_delta(path)
                version = core.write_published(temporary, new_chain, full=full)
                # After a failure from here on, servers may or may not get the file. Only a full
                # one can follow in both cases.
                self.needs_full_file = True
            core.commit_published()
        except BaseException:
            core.abort_published()
            raise
        if version == 0:
            self.chain = new_chain
        self.needs_full_file = False
        return version

    def _may_write_delta(self, path: str) -> bool:
        """A delta may replace no whole table, and no delta that a server must apply before it."""
        try:
            return not os.path.getsize(path) or _core.chain_of_delta(path) not in (None, self.chain)
        except FileNotFoundError:
            return True
        except (OSError, DataLossError):  # so it could be either
            return False


_PUBLISHERS: "WeakKeyDictionary[object, _Publisher]" = WeakKeyDictionary()


def _reset_locks() -> None:
    for publisher in _PUBLISHERS.values():
        publisher.reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)


def publish(core: _core.EmbeddingTable, path: str, *, full: bool) -> int:
    return _PUBLISHERS.setdefault(core, _Publisher()).publish(core, path, full=full)
