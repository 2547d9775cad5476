"""Checks of the arguments that are not tensors."""

import operator
import os
from typing import Any, SupportsIndex, TypeAlias

from ._errors import DTypeError, InvalidArgumentError, ResourceExhaustedError

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...] | list[int]
PathLike: TypeAlias = str | os.PathLike[str]

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def integer(name: str, value: Any, low: int = INT64_MIN, high: int | None = INT64_MAX) -> int:
    """`value` as an int from `low` to `high`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise DTypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number < low:
        raise InvalidArgumentError(f"{name} must be at least {low}, not {_shown(number)}")
    if high is not None and number > high:
        raise InvalidArgumentError(f"{name} must be at most {high}, not {_shown(number)}")
    return number


def size(name: str, value: Any, low: int = 0) -> int:
    """`value` as an int that says how much memory to take."""
    number = integer(name, value, low, None)
    if number > INT64_MAX:
        raise ResourceExhaustedError(f"{name} is {_shown(number)}, which passes every limit")
    return number


def shape(name: str, value: Any) -> Shape:
    """`value` as a shape. As in NumPy, one integer is the length of a vector."""
    try:
        dims = list(value)
    except TypeError:
        dims = [value]
    return tuple(size(f"Each axis of {name}", dim) for dim in dims)


def shape_text(dims: Shape) -> str:
    """A shape as TensorFlow's messages write it."""
    return f"[{','.join(map(str, dims))}]"


def path(value: Any) -> str:
    try:
        text = os.fsdecode(value)
    except TypeError:
        raise DTypeError(f"A path must be a str or PathLike, not {type(value).__name__}") from None
    if "\0" in text:
        raise InvalidArgumentError(f"The path {text!r} holds a NUL")
    return text


def _shown(number: int) -> str:
    return str(number) if number.bit_length() <= 128 else f"a number of {number.bit_length()} bits"
