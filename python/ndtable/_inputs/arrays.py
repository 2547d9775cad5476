"""NumPy arrays of numbers and strings, of any strides, order, alignment and byte order."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.tensor import Array, Flags, Tensor, if_any
from .._errors import DTypeError
from .._util import imported
from .._util.arguments import MAX_RANK, clipped
from . import limits, zones


def read(array: Array) -> Tensor:
    dtype, flat, mask = dtypes.name_of(array.dtype), contiguous(array), mask_of(array)
    if dtype not in dtypes.STRINGS:
        return Tensor(flat, dtype, array.shape, zones=zones.of_array(array)).with_nulls(mask)
    strings, absent = _core.read_string_array(flat)
    out_of_range = None
    if absent is not None and flat.dtype.kind == "U":
        out_of_range = if_any(absent if mask is None else absent & ~mask)
    return Tensor(strings, dtype, array.shape, absent, out_of_range).with_nulls(mask)


def read_rows(rows: Sequence[Any]) -> Tensor | None:
    """`rows` stacked, if they are numeric arrays of one dtype and shape."""
    if len(rows) == 0 or type(rows[0]) is not np.ndarray or rows[0].dtype.kind in "OSUT":
        return None
    if set(map(type, rows)) != {np.ndarray}:
        return None
    layouts = set(map(operator.attrgetter("dtype", "shape"), rows))
    if len(layouts) > 1 or rows[0].ndim == MAX_RANK:
        return None
    limits.check((len(rows), *rows[0].shape))
    return read(np.stack(list(rows)))


def contiguous(array: Array) -> Array:
    """The elements as a plain, aligned vector in native byte order: a view if they already are."""
    if array.size > _core.MAX_ELEMENTS:
        low, high = np.lib.array_utils.byte_bounds(array)
        if high - low < array.size:  # it is broadcast, or its elements are of no size
            limits.check(array.shape)
    flat = np.asarray(array).ravel()
    if flat.dtype.isnative and flat.flags.aligned:
        return flat
    return flat.astype(flat.dtype.newbyteorder("="))


def has_protocol(source: Any) -> bool:
    return hasattr(source, "__array__") or hasattr(source, "__array_interface__")


def from_protocol(source: Any) -> Array:
    name = type(source).__name__
    if not hasattr(source, "__array__"):
        try:
            return np.asarray(source)
        except (TypeError, ValueError) as error:
            cause = clipped(str(error), 160)
            raise DTypeError(f"{name}.__array_interface__ is not understood: {cause}") from None
    array = source.__array__()  # NumPy would drop a mask, or prefer a protocol that has none
    if not isinstance(array, np.ndarray):
        raise DTypeError(f"{name}.__array__ must give an array, not {type(array).__name__}")
    return array


def from_dlpack(source: Any) -> Array:
    try:
        return np.from_dlpack(source)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        cause = clipped(str(error), 160)
        raise DTypeError(f"{type(source).__name__}.__dlpack__ is not understood: {cause}") from None


def declares_several_axes(source: Any) -> bool:
    match getattr(source, "__array_interface__", None):
        case {"shape": [_, _, *_]}:
            return True
    return False


def is_masked_element(source: Any) -> bool:
    """Whether `source` is `np.ma.masked`, which is a float64 whatever array it came from."""
    return source is not None and source is imported.attribute("numpy.ma", "masked")


def mask_of(array: Array) -> Flags | None:
    # Other subclasses with a mask, such as astropy's, make `getmaskarray` work on them too.
    if not hasattr(array, "mask") or array.dtype.names:
        return None
    return np.asarray(np.ma.getmaskarray(array)).ravel()
