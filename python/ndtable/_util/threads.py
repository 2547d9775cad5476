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
    """Return the number of threads that a large call uses.

    By default it is the number of CPUs that the process may use. A forked child that moves to fewer
    CPUs before its first large call uses no more threads than it has CPUs, unless it then calls
    `set_num_threads`.

    Returns
    -------
    int
        The size of the thread pool.

    Examples
    --------
    >>> nt.get_num_threads() >= 1
    True
    """
    return _core.get_num_threads()


@public
def set_num_threads(n: int) -> None:
    """Set the number of threads that a large call uses. No result depends on it.

    The environment variable `NDTABLE_NUM_THREADS` sets the same number when ndtable is imported.

    Parameters
    ----------
    n : int
        The number of threads, from 1 to 1024.

    Raises
    ------
    InvalidArgumentError
        If `n` is out of that range.

    Examples
    --------
    >>> nt.set_num_threads(2)
    >>> nt.get_num_threads()
    2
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
