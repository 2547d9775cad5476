"""Empty and all-null columns, whose dtype in NumPy and pandas is arbitrary."""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.tensor import Spec, Tensor
from .._util.arguments import Shape
from .._util.imported import is_instance
from . import limits


def nulls(shape: Shape, spec: Spec) -> Tensor:
    """What lists of nothing but `None` are read as."""
    limits.check(shape)
    dtype, size = spec.dtype or "bytes", math.prod(shape)
    data = (
        _core.Strings(bytes(8 * (size + 1)), b"")
        if dtype in dtypes.STRINGS
        else np.zeros(size, dtypes.to_numpy(dtype))
    )
    return Tensor(data, dtype, shape, np.ones(size, bool) if size else None, from_lists=True)


def retype_if_valueless(tensor: Tensor, spec: Spec) -> Tensor:
    """`tensor`, or nulls of the wanted dtype if it is floats only for lack of any value."""
    if tensor.dtype not in dtypes.FLOATS:
        return tensor
    if tensor.size == 0:
        is_wanted = spec.dtype in (None, tensor.dtype)
        return replace(tensor, from_lists=True) if is_wanted else nulls(tensor.shape, spec)
    if spec.dtype in dtypes.STRINGS and tensor.nan_or_null().all():
        return nulls(tensor.shape, spec)
    return tensor


def nan_as_null_rows(column: Any) -> Any:
    """A column of lists, with None for each row if all are NaN, as pandas writes missing lists."""
    is_flat = isinstance(column, np.ndarray) and column.ndim == 1
    if is_flat or isinstance(column, list | tuple) or is_instance(column, "pandas", "Series"):
        are_nan = (isinstance(row, float | np.floating) and row != row for row in column)
        if len(column) and all(are_nan):
            return [None] * len(column)
    return column


def mask_rows(source: Any, spec: Spec) -> Any:
    """`source` with a mask, if it is a pandas column in which NaN may mark a missing row.

    Among single floats or strings NaN is left as it is: a value, or found to be null later.
    """
    if not is_instance(source, "pandas", "Series", "Index"):
        return source
    is_nullable_key = spec.is_key and (spec.dtype in dtypes.TIMES or spec.dtype == "bool")
    if not spec.shape and spec.dtype not in dtypes.INTEGERS and not is_nullable_key:
        return source
    if source.dtype != object and not (source.dtype == float and spec.dtype in dtypes.STRINGS):
        return source
    rows = source.to_numpy()
    is_missing = sys.modules["pandas"].isna(rows)
    if is_missing.all():
        return nulls(rows.shape + spec.shape, spec)
    return np.ma.MaskedArray(rows, is_missing)
