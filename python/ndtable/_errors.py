"""The exceptions. A call that raises one leaves a local table as it was."""

import sys

from . import _core
from ._naming import public


@public
class Error(Exception):
    """The base class of every error that ndtable defines.

    Examples
    --------
    >>> try:
    ...     nt.Index("int64").add([7, None])
    ... except nt.Error as error:
    ...     print(error)
    Key at position 1 is null
    """


@public
class InvalidArgumentError(Error, ValueError):
    """An argument has a shape, a value or a null that the call cannot take.

    Examples
    --------
    >>> nt.Index("int8").add([300])
    Traceback (most recent call last):
    ndtable.InvalidArgumentError: ...
    """


@public
class DTypeError(InvalidArgumentError, TypeError):
    """An argument has a type or a dtype that the call cannot take.

    Examples
    --------
    >>> nt.Index("int64").add([1.5])
    Traceback (most recent call last):
    ndtable.DTypeError: ...
    """


@public
class FailedPreconditionError(Error, RuntimeError):
    """The object is not in a state that allows the call.

    For example, a mapped table is written to, a worker adds a new key to its parent's `Index`, or a
    static table is given two values for one key.

    Examples
    --------
    >>> nt.Index("str").save("vocab.safetensors")
    >>> nt.load("vocab.safetensors", mmap=True).add(["oak"])
    Traceback (most recent call last):
    ndtable.FailedPreconditionError: ...
    """


@public
class DataLossError(Error, ValueError):
    """A file is damaged, cut short, not a table, or too new for this release.

    Examples
    --------
    >>> nt.from_bytes(b"This is not a table")
    Traceback (most recent call last):
    ndtable.DataLossError: ...
    """


@public
class ResourceExhaustedError(Error, MemoryError):
    """Memory has run out, or a stated limit has been passed.

    Examples
    --------
    >>> nt.Index("int64", capacity=2**62)
    Traceback (most recent call last):
    ndtable.ResourceExhaustedError: ...
    """


@public
class UnavailableError(Error, RuntimeError):
    """Another process that the call needs is gone: a shard of a table, or a rank in training.

    Examples
    --------
    >>> issubclass(nt.UnavailableError, RuntimeError)
    True
    """


_core.set_error_types(sys.modules[__name__])
