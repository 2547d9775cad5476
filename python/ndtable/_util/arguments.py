"""Checks of the arguments that are not tensors."""

import errno
import operator
import os
import re
import reprlib
import sys
from itertools import islice
from typing import Any, SupportsIndex, TypeAlias

from .._errors import DTypeError, InvalidArgumentError, ResourceExhaustedError

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...] | list[int]
PathLike: TypeAlias = str | os.PathLike[str]

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
MAX_RANK = 64

_LONGEST_SHOWN = 60
_LONGEST_PATH = 32767 if os.name == "nt" else 4096


def integer(
    name: str, value: Any, low: int | None = INT64_MIN, high: int | None = INT64_MAX
) -> int:
    """`value` as an int from `low` to `high`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise DTypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if low is not None and number < low:
        raise InvalidArgumentError(f"{name} must be at least {low}, not {shown(number)}")
    if high is not None and number > high:
        raise InvalidArgumentError(f"{name} must be at most {high}, not {shown(number)}")
    return number


def size(name: str, value: Any, low: int = 0) -> int:
    """`value` as an int that says how much memory to take."""
    number = integer(name, value, low, None)
    if number > INT64_MAX:
        raise ResourceExhaustedError(f"{name} is {shown(number)}, which passes every limit")
    return number


def real(name: str, value: Any) -> float:
    """`value` as a float, which is infinite if it is too large for one."""
    if not hasattr(type(value), "__float__") or isinstance(value, str | bytes):
        raise DTypeError(f"{name} must be a number, not {type(value).__name__}")
    try:
        return float(value)
    except OverflowError:
        return float("inf")
    except (TypeError, ValueError):
        raise DTypeError(f"{name} must be one real number, not {shown(value)}") from None


def shape(name: str, value: Any) -> Shape:
    """`value` as a shape. As in NumPy, one integer is the length of a vector."""
    try:
        dims = list(islice(value, MAX_RANK + 1))
    except TypeError:
        dims = [value]
    sizes = tuple(size(f"Each axis of {name}", dim) for dim in dims)
    if len(sizes) > MAX_RANK:
        raise ResourceExhaustedError(f"{name} passes the limit of 32 axes")
    return sizes


def shape_text(dims: Shape) -> str:
    """A shape as TensorFlow's messages write it."""
    return f"[{clipped(','.join(map(str, dims)))}]"


def path(value: Any) -> str:
    try:
        text = os.fsdecode(value)
    except TypeError:
        raise DTypeError(f"A path must be a str or PathLike, not {type(value).__name__}") from None
    if "\0" in text:
        raise InvalidArgumentError(f"The path {shown(text)} holds a NUL")
    if _is_too_long(text):  # as the system would say, but without repeating it all
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), clipped(text))
    return text


def _is_too_long(path: str) -> bool:
    if len(path) > _LONGEST_PATH:
        return True
    if sys.platform == "win32":  # which calls such a name invalid, as it does many others
        return any(len(name) > 255 for name in re.split(r"[/\\]", path))
    try:
        os.lstat(path)  # only the file system knows how long a name may be
    except OSError as error:
        return error.errno == errno.ENAMETOOLONG
    return False


def shown(value: object) -> str:
    """A short repr of a caller's object, for an error message."""
    return clipped(_ShortRepr().repr(value))


def shown_name(name: str) -> str:
    """The name of a field as it is, unless it is long or has characters that do not print."""
    return name if name.isprintable() and len(name) <= _LONGEST_SHOWN else shown(name)


def clipped(text: str, length: int = _LONGEST_SHOWN) -> str:
    """The start of `text`, on one line."""
    return " ".join(text[:length].splitlines()) + ("..." if len(text) > length else "")


class _ShortRepr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 3, _LONGEST_SHOWN, _LONGEST_SHOWN

    def repr_int(self, x: int, level: int) -> str:
        return str(x) if x.bit_length() <= 128 else f"a number of {x.bit_length()} bits"
