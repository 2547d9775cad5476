"""Integers of 128 bits, which polars infers for any that int64 cannot hold."""

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.tensor import Spec, Tensor, if_any
from .._errors import InvalidArgumentError


def read(column: _core.ArrowColumn, spec: Spec) -> Tensor:
    """`column` by value, as a list of the same integers is read."""
    low, high = column.halves().reshape(-1, 2).T
    low, shape, is_signed = low.copy(), (len(column),), column.kind == "int128"
    signed, nulls = low.view(np.int64), column.nulls()
    fits_unsigned = high == 0
    fits_signed = (high.view(np.int64) == signed >> 63) & (is_signed | fits_unsigned)
    if spec.dtype in dtypes.FLOATS | dtypes.COMPLEX:
        high = high.view(np.int64) if is_signed else high
        floats = np.where(fits_signed, signed, high * 2.0**64 + low)
        rounded = np.zeros(shape, bool)
        if spec.is_exact:  # only Python compares such integers with floats exactly
            large = np.flatnonzero((abs(floats) >= 2**53) & (True if nulls is None else ~nulls))
            integers = high[large].astype(object) * 2**64 + low[large].astype(object)
            rounded[large] = floats[large].astype(object) != integers
        return Tensor(floats, "float64", shape, nulls, if_any(rounded)).with_nulls(rounded)
    if nulls is not None:
        fits_signed, fits_unsigned = fits_signed | nulls, fits_unsigned | nulls
    is_inferred = spec.dtype is None
    is_free = is_inferred or spec.dtype in dtypes.STRINGS  # hashing takes any integers as text
    if spec.dtype == "uint64" or (is_free and not fits_signed.all() and fits_unsigned.all()):
        tensor = Tensor(low, "uint64", shape, nulls, if_any(~fits_unsigned))
    else:
        tensor = Tensor(signed, "int64", shape, nulls, if_any(~fits_signed))
    if is_inferred and tensor.out_of_range is not None:
        position = tensor.out_of_range.argmax()
        raise InvalidArgumentError(f"{spec.name} at position {position} does not fit int64")
    return tensor.with_nulls(tensor.out_of_range)
