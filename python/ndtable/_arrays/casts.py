"""The casts that are allowed, and finding the elements that are out of range."""

from dataclasses import replace

import numpy as np

from .. import _core
from .._errors import DTypeError
from . import dtypes
from .tensor import Array, Flags, Spec, Tensor, if_any

# A number may go to its own kind or to a higher one, as under NumPy's `same_kind`.
_KINDS = (
    {"bool"},
    dtypes.INTEGERS,
    dtypes.FLOATS | {"float128"},
    dtypes.COMPLEX | {"complex256"},
)
_KIND_ORDER = {name: rank for rank, names in enumerate(_KINDS) for name in names}


def wrong_dtype(spec: Spec, got: Tensor) -> DTypeError:
    advice = advice_on_floats(got) if spec.dtype in dtypes.INTEGERS else ""
    return DTypeError(f"{spec.name} must be type {spec.dtype} but got {got.dtype}{advice}")


def advice_on_floats(tensor: Tensor) -> str:
    """Advice for an error message, if `tensor` looks like integers that NaN turned into floats."""
    if tensor.dtype not in dtypes.FLOATS or not tensor.nan_or_null().any():
        return ""
    return " with missing values; in pandas, use the dtype Int64 so that integers stay integers"


def cast(tensor: Tensor, spec: Spec) -> Tensor:
    """`tensor` in the dtype of `spec`. Elements that do not fit are marked out of range."""
    source, target = tensor.dtype, spec.dtype
    if target is None or target == source:
        return tensor
    if source in dtypes.STRINGS and target in dtypes.STRINGS:
        return replace(tensor, dtype=target)
    if target in dtypes.TIMES and dtypes.time_kind(source) == dtypes.time_kind(target):
        data, lost = _in_unit(tensor, spec, target)
    else:
        data, lost = _as_number(tensor, spec, target)
    if lost is None or not lost.any():
        return replace(tensor, data=data, dtype=target)
    if tensor.codes is not None:
        return cast(tensor.decoded(), spec)
    if tensor.nulls is not None:
        lost &= ~tensor.nulls
    out_of_range = if_any(lost if tensor.out_of_range is None else lost | tensor.out_of_range)
    return replace(tensor, data=data, dtype=target, out_of_range=out_of_range).with_nulls(lost)


def _in_unit(times: Tensor, spec: Spec, target: str) -> tuple[Array, Flags | None]:
    unit, multiple = np.datetime_data(times.numbers.dtype)
    if unit == "generic" or (unit in ("Y", "M") and times.numbers.dtype.kind == "m"):
        if not np.isnat(times.numbers).all():
            raise DTypeError(f"{wrong_dtype(spec, times)}, whose unit has no fixed length")
        unit = "D"
    return _core.convert_times(times.numbers.view(np.int64), unit, multiple, target)


def _as_number(tensor: Tensor, spec: Spec, target: str) -> tuple[Array, Flags | None]:
    source = tensor.dtype
    is_allowed = source in _KIND_ORDER and _KIND_ORDER[source] <= _KIND_ORDER.get(target, -1)
    if not is_allowed or (source == "bool" and spec.is_key):
        raise wrong_dtype(spec, tensor)
    with np.errstate(all="ignore"):
        data = tensor.numbers.astype(dtypes.to_numpy(target))
        if spec.is_exact:
            return data, _changed(tensor.numbers, data)
    return data, _lost(tensor.numbers, data) if source != "bool" else None


def _changed(before: Array, after: Array) -> Flags | None:
    """Where a cast to floats gave another value."""
    if before.dtype.kind in "iu":
        # NumPy would compare them as floats, and a float past the range has no integer.
        wide, limits = after.astype(np.float64), np.iinfo(before.dtype)
        is_outside = (wide < limits.min) | (wide >= float(limits.max + 1))
        return np.asarray(is_outside | (wide.astype(before.dtype) != before))
    if before.itemsize < after.itemsize:
        return None
    common = np.float32 if before.itemsize == 2 else before.dtype
    return np.asarray((after.astype(common) != before) & ~np.isnan(before))


def _lost(before: Array, after: Array) -> Flags | None:
    """Where a cast wrapped around, or overflowed to infinity."""
    if after.dtype.kind in "iu":
        if np.can_cast(before.dtype, after.dtype):
            return None
        limits = np.iinfo(after.dtype)
        return np.asarray((before < limits.min) | (before > limits.max))
    if not np.isinf(after).any():
        return None
    parts = (np.real, np.imag) if before.dtype.kind == "c" else (np.real,)
    overflows = [np.isinf(part(after)) & ~np.isinf(part(before)) for part in parts]
    return np.asarray(np.any(overflows, axis=0))
