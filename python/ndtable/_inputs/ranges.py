"""A `range`, which is read as its list would be, but without making that."""

import numpy as np

from .._arrays import dtypes
from .._arrays.casts import cast
from .._arrays.tensor import Spec, Tensor
from . import limits

_LONGEST_LIST = 64


def resolve(numbers: range, spec: Spec) -> Tensor | list[int]:
    length = limits.length_of(numbers)
    if length <= _LONGEST_LIST:
        return list(numbers)
    if spec.dtype == "bool" or spec.dtype in dtypes.STRINGS | dtypes.TIMES:
        return list(numbers[:_LONGEST_LIST])  # enough to be refused
    low, high = sorted((numbers[0], numbers[-1]))
    dtype = "int64" if high < 2**63 else "uint64"
    if low < np.iinfo(dtype).min or high > np.iinfo(dtype).max:
        return list(numbers)
    # Wrapping is exact here, whereas `arange` works its length out in floats.
    data = np.arange(length, dtype=np.uint64)
    if numbers.step != 1:
        data *= np.uint64(numbers.step % 2**64)
    if numbers.start != 0:
        data += np.uint64(numbers.start % 2**64)
    return cast(Tensor(data.view(dtype), dtype, (length,), from_lists=True), spec)
