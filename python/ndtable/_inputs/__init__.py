"""From anything that a caller may pass as an array to a `Tensor`."""

from typing import Any

import numpy as np

from .._arrays import dtypes
from .._arrays.casts import cast
from .._arrays.tensor import Spec, Tensor, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._util.guards import uses_numpy
from .._util.imported import is_instance
from . import arrays, levels, limits, missing, objects, precedence, records, tuples, zones

unwrap = uses_numpy(precedence.unwrap)


@uses_numpy
def read(source: TensorLike, spec: Spec) -> Tensor:
    """`source` in its own dtype or, if it is made of Python objects, in that of `spec`."""
    if spec.fields is not None:
        return records.read(source, spec, read)
    if not isinstance(source, Tensor):
        source = resolve(_scalar_for(spec, source), spec)
    tensor = _read_typed(source)
    if tensor is None:
        tensor = objects.read(source, spec, _simplify)
    elif spec.dtype is None and dtypes.time_kind(tensor.dtype):
        tensor = cast(tensor, spec._replace(dtype=dtypes.nearest_time(tensor.numbers.dtype)))
    else:
        tensor = missing.retype_if_valueless(tensor, spec)
    if spec.is_key and spec.shape:
        tuples.refuse_columns(source, tensor.shape, spec.shape)
    return tensor


def resolve(source: Any, spec: Spec) -> Any:
    """`source` as plain Python, a NumPy array or a `Tensor`, unless it is none of those."""
    if (stacked := levels.stacked(source, spec, read)) is not None:
        return stacked
    try:
        return precedence.resolve(missing.mask_rows(source, spec), spec, read)
    except RecursionError:
        raise InvalidArgumentError(
            f"The {type(source).__name__} holds itself, or is nested too deep"
        ) from None


def _read_typed(source: Any) -> Tensor | None:
    """A resolved `source`, if it has a dtype of its own and is not just Python objects."""
    if isinstance(source, Tensor):
        return source
    if isinstance(source, np.ndarray):
        return None if source.dtype.kind == "O" else arrays.read(source)
    return arrays.read_rows(source) if isinstance(source, list | tuple) else None


def _scalar_for(spec: Spec, item: Any) -> Any:
    """`item`, unless it is a scalar whose meaning depends on what is wanted."""
    if spec.dtype in dtypes.TIMES and is_instance(item, "pandas.api.typing", "NaTType"):
        return spec.numpy_dtype.type("NaT", "D")
    if not is_instance(item, "uuid", "UUID"):
        return item
    if spec.is_key and spec.dtype == "str":  # its bytes would only ever miss
        raise DTypeError(f"{spec.name} must be text, not a UUID; give its str, or use bytes")
    return item.bytes


def _simplify(spec: Spec, item: Any) -> tuple[Any, str | None]:
    """An item of a list as plain Python, and its dtype. What is no tensor stays as it is."""
    if (scalar := _scalar_for(spec, item)) is not item:
        return scalar, None
    resolved = resolve(item, Spec("Row"))
    if isinstance(resolved, np.ndarray) and resolved.dtype.kind == "O":
        limits.check_walk(resolved.shape)
        return resolved.tolist(), None
    tensor = _read_typed(resolved)
    if tensor is None:
        return resolved, None
    is_time = dtypes.time_kind(tensor.dtype) is not None
    if not is_time and tensor.dtype not in dtypes.NUMBERS | dtypes.STRINGS:
        return item, None
    limits.check_walk(tensor.shape)
    return zones.to_list(tensor, may_be_keys=spec.is_exact), None if is_time else tensor.dtype
