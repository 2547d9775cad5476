"""Size limits, for inputs that have more elements than they hold in memory, such as broadcasts."""

import math
from collections.abc import Sized

from .. import _core
from .._errors import InvalidArgumentError, ResourceExhaustedError
from .._util.arguments import MAX_RANK, Shape, shape_text


def check_rank(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise InvalidArgumentError(f"An input of {len(shape)} axes passes the limit of {MAX_RANK}")


def check(shape: Shape) -> None:
    check_rank(shape)
    if math.prod(shape) > _core.MAX_ELEMENTS:
        raise _core.too_many_elements(f"An input of shape {shape_text(shape)}")


def check_walk(shape: Shape) -> None:
    """As `check`, for what is visited row by row: an empty row takes a visit too."""
    check(shape[: shape.index(0)] if 0 in shape else shape)


def length_of(sequence: Sized) -> int:
    """The length of a sequence that is within the limit."""
    try:
        length = len(sequence)
    except OverflowError:
        raise _core.too_many_elements("An input too long for len()") from None
    check((length,))
    return length


def check_fields(count: int) -> None:
    if count > _core.MAX_FIELDS:
        raise ResourceExhaustedError(f"{count} fields pass the limit of {_core.MAX_FIELDS}")
