"""The exceptions. A call that raises one leaves a local table as it was."""

import sys

from . import _core
from ._naming import public


@public
class Error(Exception):
    """The base of every error that ndtable defines.

    >>> try:
    ...     Index("complex64")
    ... except Error as error:
    ...     print(error)
    Keys must be real numbers, strings or times, not complex64
    """


@public
class InvalidArgumentError(Error, ValueError):
    """A wrong shape or value, as in `Index("int8").add([300])`."""


@public
class DTypeError(InvalidArgumentError, TypeError):
    """A wrong or unsupported dtype, as in `Index("int64").add([1.5])`."""


@public
class FailedPreconditionError(Error, RuntimeError):
    """A write to a read-only table, as in `load(path, mmap=True).clear()`, or static entries
    that conflict."""


@public
class DataLossError(Error, ValueError):
    """A damaged, cut, foreign or too-new table file, as in `load("photo.png")`."""


@public
class ResourceExhaustedError(Error, MemoryError):
    """No memory, or a stated limit passed, as in `Index("int64", capacity=2**62)`."""


@public
class UnavailableError(Error, RuntimeError):
    """A lost shard, as in `sharded.lookup(keys)` after a node has died."""


_core.set_error_types(sys.modules[__name__])
