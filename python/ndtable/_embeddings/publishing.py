"""Putting the next file of an `EmbeddingTable` in its place."""

import os
import threading
from weakref import WeakKeyDictionary

from .. import _core
from .._errors import DataLossError, FailedPreconditionError
from .._util import atomic


class _Publisher:
    """The files of one table follow each other, so its threads take turns."""

    def __init__(self) -> None:
        self.chain: str | None = None
        self.must_begin_anew = False
        self.reset_turn()

    def reset_turn(self) -> None:
        self.turn = threading.RLock()
        self.is_busy = False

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
        had_to_begin_anew, new_chain = self.must_begin_anew, os.urandom(16).hex()

        def note_unseen() -> None:
            self.must_begin_anew = had_to_begin_anew

        try:
            with atomic.replacing(path, if_discarded=note_unseen) as temporary:
                full = full or not self._has_room_for_a_delta(path)
                place = core.write_published(temporary, new_chain, full=full)
                # After a failure from here on, servers may or may not get the file. Only a full
                # one can follow in both cases.
                self.must_begin_anew = True
            core.commit_published()
        except BaseException:
            core.abort_published()
            raise
        if place == 0:
            self.chain = new_chain
        self.must_begin_anew = False
        return place

    def _has_room_for_a_delta(self, path: str) -> bool:
        """A delta may replace no whole table, and no delta that a server must apply before it."""
        try:
            return not os.path.getsize(path) or _core.chain_of_delta(path) not in (None, self.chain)
        except FileNotFoundError:
            return True
        except (OSError, DataLossError):  # so it could be either
            return False


_PUBLISHERS: "WeakKeyDictionary[object, _Publisher]" = WeakKeyDictionary()


def _reset_turns() -> None:
    for publisher in _PUBLISHERS.values():
        publisher.reset_turn()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_turns)


def publish(core: _core.EmbeddingTable, path: str, *, full: bool) -> int:
    return _PUBLISHERS.setdefault(core, _Publisher()).publish(core, path, full=full)
