"""Putting the next file of an `EmbeddingTable` in its place."""

import contextlib
import os
import threading
from weakref import WeakKeyDictionary

from . import _atomic, _core
from ._errors import FailedPreconditionError


class _Publisher:
    """The files of one table follow each other, so its threads take turns."""

    def __init__(self) -> None:
        self.turn = threading.RLock()
        self.is_busy = False
        self.must_begin_anew = False

    def publish(self, core: _core.EmbeddingTable, path: str, *, full: bool) -> int:
        with self.turn:
            if self.is_busy:
                raise FailedPreconditionError(
                    "publish was called inside another publish of the table, as by a signal handler"
                )
            try:
                self.is_busy = True
                return self._write(core, path, full=full or self.must_begin_anew)
            finally:
                self.is_busy = False

    def _write(self, core: _core.EmbeddingTable, path: str, *, full: bool) -> int:
        written = None
        try:
            with _atomic.replacing(path) as temporary:
                place = core.write_published(temporary, os.urandom(16).hex(), full=full)
                written = os.stat(temporary)
            core.settle_published()
            self.must_begin_anew = False
            return place
        except BaseException:
            # After Ctrl-C the file can be in its place, and the caller may yet write over it. Only
            # a full file suits both the servers that have taken it and those that have not.
            self.must_begin_anew |= written is not None and _is_at(written, path)
            core.abandon_published()
            raise


_PUBLISHERS: "WeakKeyDictionary[object, _Publisher]" = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PUBLISHERS.clear)


def publish(core: _core.EmbeddingTable, path: str, *, full: bool) -> int:
    return _PUBLISHERS.setdefault(core, _Publisher()).publish(core, path, full=full)


def _is_at(file: os.stat_result, path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(file, os.stat(path))
    return False
