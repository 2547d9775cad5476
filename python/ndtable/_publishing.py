"""Putting the next file of an `EmbeddingTable` in its place."""

import contextlib
import os
import threading
from weakref import WeakKeyDictionary

from . import _atomic, _core

_TURNS: "WeakKeyDictionary[object, threading.Lock]" = WeakKeyDictionary()
"""The files of one table follow each other, so its publishers take turns."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_TURNS.clear)


def publish(core: _core.EmbeddingTable, path: str, *, full: bool) -> int:
    with _TURNS.setdefault(core, threading.Lock()):
        written = None
        try:
            with _atomic.replacing(path) as temporary:
                place = core.write_published(temporary, os.urandom(16).hex(), full=full)
                written = os.stat(temporary)
        except BaseException:
            # Ctrl-C can come after the rename, when servers may have the file already.
            if written is not None and _is_at(written, path):
                core.settle_published()
            else:
                core.abandon_published()
            raise
        core.settle_published()
        return place


def _is_at(file: os.stat_result, path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(file, os.stat(path))
    return False
