"""Tuples that could hold either the keys or their columns, as in `grid[xs, ys]`."""

from typing import Any

from .._arrays import dtypes
from .._arrays.tensor import Spec, TensorLike
from .._errors import InvalidArgumentError
from .._util.arguments import Shape, shape_text


def refuse_columns(source: Any, shape: Shape, key_shape: Shape) -> None:
    """Refuse a `source` of this `shape` that has an array or a list for each part of a key.

    Whether it would pass for a batch of keys depends only on how long those happen to be.
    """
    is_tuple = isinstance(source, tuple) and (len(source),) == key_shape[:1]
    if is_tuple and len(source) > 1 and len(shape) > len(key_shape):
        is_of_tuples = all(isinstance(item, tuple) or item is None for item in source)
        if not is_of_tuples or shape[-len(key_shape) :] != key_shape:
            raise _ambiguous(key_shape)


def check_subscript(keys: TensorLike, key: Spec) -> None:
    """Between brackets, even tuples may be columns, such as `zip(*points)` gives."""
    if type(keys) is not tuple or len(keys) < 2 or any(type(item) is not tuple for item in keys):
        return
    is_square = all(len(item) == len(keys) for item in keys)
    if is_square and key.shape == (len(keys),):
        raise _ambiguous(key.shape)
    # Fields of different kinds refuse the wrong reading by themselves.
    kinds = [dtypes.kind_of(dtype) for _, dtype in key.fields or ()]
    if is_square and len(kinds) == len(keys) and len(set(kinds)) == 1:
        raise InvalidArgumentError(
            f"{len(keys)} tuples could be records or their columns; "
            "give records as a list, and columns as a dict"
        )


def _ambiguous(key_shape: Shape) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"A tuple of {key_shape[0]} could hold keys of shape {shape_text(key_shape)} or their "
        f"columns; join columns with np.stack(columns, axis={-len(key_shape)}), "
        "and give keys as a list"
    )
