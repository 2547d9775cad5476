"""TensorFlow's ragged and sparse tensors, whose values are looked up in their places."""

import sys
from typing import Any, cast

from .._arrays.tensor import Array, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._util.imported import is_instance


def is_composite(source: TensorLike) -> bool:
    return is_instance(source, "tensorflow", "RaggedTensor", "SparseTensor")


def values_of(composite: Any) -> Any:
    return composite.flat_values if _is_ragged(composite) else composite.values


def with_values(composite: Any, values: Array) -> Array:
    """A tensor of the kind of `composite`, which has `values` in the place of its own."""
    if getattr(values, "shape", ())[:1] != tuple(values_of(composite).shape[:1]):
        raise InvalidArgumentError("The axes of one key cannot be ragged or sparse")
    if not _is_ragged(composite) and values.ndim > 1:
        raise InvalidArgumentError("A SparseTensor cannot hold values that are not scalars")
    if values.dtype.kind in "Mm":
        raise DTypeError(f"TensorFlow has no tensor of {values.dtype}")
    tensorflow = sys.modules["tensorflow"]
    if values.dtype.kind in "TO":
        tensor = tensorflow.constant(values.astype(object), tensorflow.string)
    else:
        tensor = tensorflow.constant(values)
    rebuild = composite.with_flat_values if _is_ragged(composite) else composite.with_values
    return cast(Array, rebuild(tensor))


def _is_ragged(composite: Any) -> bool:
    return is_instance(composite, "tensorflow", "RaggedTensor")
