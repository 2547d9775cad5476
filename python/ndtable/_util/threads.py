"""The size of the thread pool."""

import os

from .. import _core
from .._errors import InvalidArgumentError
from .._naming import public
from . import arguments

_MAX_THREADS = 1024
_VARIABLE = "NDTABLE_NUM_THREADS"


@public
def get_num_threads() -> int:
    """The threads that a large call uses: by default, the CPUs that the process may use.

    A forked child that moves to fewer CPUs before its first large call uses no more than those.

    >>> get_num_threads() >= 1
    True
    """
    return _core.get_num_threads()


@public
def set_num_threads(n: int) -> None:
    """Have large calls use `n` threads, from 1 to 1024. Results never depend on it.

    >>> set_num_threads(2)
    """
    _core.set_num_threads(arguments.integer("The number of threads", n, 1, _MAX_THREADS))


def _follow_environment() -> None:
    if setting := os.environ.get(_VARIABLE, "").strip():
        try:
            set_num_threads(int(setting))
        except ValueError:
            wanted, got = f"an integer from 1 to {_MAX_THREADS}", arguments.shown(setting)
            raise InvalidArgumentError(f"{_VARIABLE} must be {wanted}, not {got}") from None


_follow_environment()
