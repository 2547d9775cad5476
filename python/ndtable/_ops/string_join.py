"""Joining string tensors."""

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from .. import _core
from .._arrays.packed_strings import PackedStrings
from .._arrays.tensor import Array, Tensor, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import limits, rules
from .._naming import public
from .._util.arguments import Shape, shape_text
from .._util.guards import uses_numpy


@overload
def string_join(
    inputs: Sequence[TensorLike],
    separator: str | bytes = "",
    *,
    null: str | bytes | None = None,
    packed: Literal[False] = False,
) -> Array: ...


@overload
def string_join(
    inputs: Sequence[TensorLike],
    separator: str | bytes = "",
    *,
    null: str | bytes | None = None,
    packed: Literal[True],
) -> PackedStrings: ...


@overload
def string_join(
    inputs: Sequence[TensorLike],
    separator: str | bytes = "",
    *,
    null: str | bytes | None = None,
    packed: bool,
) -> Any: ...


@public
@uses_numpy
def string_join(
    inputs: Sequence[TensorLike],
    separator: str | bytes = "",
    *,
    null: str | bytes | None = None,
    packed: bool = False,
) -> Any:
    """Concatenate the strings at the same position in several arrays, like `tf.strings.join`.

    Parameters
    ----------
    inputs : list of array_like
        Arrays of strings, all of one shape. A single string is broadcast to that shape.
    separator : str or bytes, default ""
        What to put between the strings.
    null : str or bytes, optional
        What to put in the place of a null. By default a null is an error.
    packed : bool, default False
        Whether to return `PackedStrings` in place of an array.

    Returns
    -------
    numpy.ndarray or PackedStrings
        Text if the inputs and the separator are all text, and otherwise bytes.

    Raises
    ------
    DTypeError
        If `inputs` is not a list, or one of them does not hold strings.
    InvalidArgumentError
        If the shapes differ, or there is a null and no `null`.

    Examples
    --------
    >>> nt.string_join([["red", "blue"], "car"], "_").tolist()
    ['red_car', 'blue_car']
    """
    if not isinstance(inputs, list | tuple | np.ndarray) or getattr(inputs, "ndim", 1) == 0:
        raise DTypeError(f"inputs must be a list of string tensors, not {type(inputs).__name__}")
    if isinstance(inputs, np.ndarray):
        limits.check_walk(inputs.shape)
    tensors = [
        rules.strings(source, f"Input {number}", allow_nulls=null is not None).decoded()
        for number, source in enumerate(inputs)
    ]
    shape = _shared_shape(tensors)
    between = _one_string(separator, "separator")
    null_text = b"" if null is None else _one_string(null, "null")
    is_text = isinstance(separator, str) and all(tensor.dtype == "str" for tensor in tensors)
    if is_text:
        try:
            null_text.decode()
        except UnicodeDecodeError:
            raise InvalidArgumentError("null must be valid UTF-8 when joining text") from None
    arguments = [tensor.to_argument() for tensor in tensors]
    strings = _core.string_join(arguments, math.prod(shape), between, null_text)
    joined = Tensor(strings, "str" if is_text else "bytes", shape)
    if packed:
        return PackedStrings._wrap(joined)
    return joined.to_array() if shape else joined.to_array()[()]


def _shared_shape(tensors: list[Tensor]) -> Shape:
    shape, *others = [tensor.shape for tensor in tensors if tensor.shape] or [()]
    for other in others:
        if other != shape:
            raise InvalidArgumentError(
                f"Input shapes do not match: {shape_text(shape)} vs. {shape_text(other)}"
            )
    return shape


def _one_string(string: object, name: str) -> bytes:
    if not isinstance(string, str | bytes):
        raise DTypeError(f"{name} must be str or bytes, not {type(string).__name__}")
    return _core.string_parts(rules.strings(string, name).strings)[1]
