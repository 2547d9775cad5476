"""Telling a process from the workers that get copies of its objects."""

import functools
import importlib
import inspect
import os
import sys
import traceback
from typing import NamedTuple

from . import imported

identity = os.urandom(16)
"""A random id of this process, which a forked child replaces. A pid would not do: it is reused."""

_import_once = functools.cache(importlib.import_module)
"""Unlike `sys.modules`, it waits for a thread that is importing the module."""

has_inherited_ray = False
"""Whether this process was forked from one that was connected to Ray."""

# Where multiprocessing and its forks pickle. Each has a registry of reducers, but those go by the
# exact class, and could be filled only by importing all of these.
_SENDERS = {
    "multiprocessing.reduction",
    "multiprocess.reduction",
    "loky.backend.reduction",
    "joblib.externals.loky.backend.reduction",
}


class Owner(NamedTuple):
    """The process that owns an object, as it is sent to another process."""

    identity: bytes
    parents: tuple[int, ...]
    """The pids of its parents. They own what they receive from it, as that is a worker's result."""

    def on_arrival(self) -> bytes:
        return identity if os.getpid() in self.parents else self.identity


def current_owner() -> bytes:
    """The owner of an object that is created at this point.

    A spawned worker begins by running the program's imports again. What they make stands for the
    parent's objects, as in a forked child, so the worker owns it only until its work starts.
    """
    if "multiprocessing.process" in sys.modules:
        process = _import_once("multiprocessing.process")
        is_named = process.current_process().name != "MainProcess"
        if is_named and process.parent_process() is None:
            return identity + b" at its start"
    return identity


def owner_to_send(owner: bytes) -> Owner:
    import multiprocessing  # too slow for every import

    if owner != identity:
        return Owner(owner, ())
    parent = multiprocessing.parent_process()  # which a fork server stands in for
    return Owner(owner, (os.getppid(), *([parent.pid] if parent and parent.pid else [])))


def is_sending() -> bool:
    """Whether the pickle that is being made is for a worker, or from one, and not for keeping."""
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_globals.get("__name__") in _SENDERS for frame, _ in frames)


def _after_fork() -> None:
    global identity, has_inherited_ray
    identity = os.urandom(16)
    is_connected = imported.attribute("ray", "is_initialized")
    has_inherited_ray = is_connected is not None and is_connected()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
