"""What `unique` and `isin` leave to NumPy, so that they can replace it for any array."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from .. import _core
from .._arrays.tensor import Array, Flags
from .._inputs import precedence
from .._util.imported import attribute, is_instance
from . import operands

_PLAIN_OBJECTS = ({str, np.str_}, {bytes, np.bytes_}, {int})


def plain(source: Any) -> Any:
    """`source` as an array, if it is one in all but its class."""
    is_column = is_instance(source, "pandas", "Series", "Index")
    # Where it holds instants, a column also tells that they have no zone.
    if is_column and isinstance(source.dtype, np.dtype) and source.dtype.kind != "M":
        is_named = is_instance(source, "pandas", "MultiIndex") and any(source.names)
        return source if is_named else np.asarray(source)
    is_matrix = is_instance(source, "pandas", "DataFrame") and not any(
        isinstance(name, str) for name in source.columns
    )
    is_array = isinstance(source, np.memmap | np.generic | bytearray | memoryview)
    return np.asarray(source) if is_matrix or is_array else source


def beside(source: Any, other: Any) -> Any:
    """`source` as its cells, if it is a frame and `other` holds no records to compare it with."""
    if not operands.is_frame(source) or not hasattr(source, "__array__"):
        return source
    if isinstance(other, np.ndarray) and other.dtype.kind != "O":
        holds_scalars = other.dtype.names is None
    else:
        items = other if isinstance(other, list | set | frozenset | range) else [other]
        holds_scalars = isinstance(next(iter(items), None), int | float | str | bytes | np.number)
    return np.asarray(source) if holds_scalars else source


def is_masked(source: Any) -> bool:
    """Whether `source` has a mask of whole elements."""
    return is_instance(source, "numpy.ma", "MaskedArray") and source.dtype.names is None


def _null_types() -> set[type]:
    return {type(None), type(attribute("pandas", "NA"))}


def _nulls(array: Array) -> Flags | None:
    """Which elements are masked or are null objects, if any is."""
    nulls = np.ma.getmaskarray(array) if is_masked(array) else np.False_
    if array.dtype.kind == "O":
        kinds = map(type, np.asarray(array).flat)
        is_null = np.fromiter(map(_null_types().__contains__, kinds), bool, array.size)
        nulls = nulls | is_null.reshape(array.shape)
    return np.asarray(nulls) if nulls.any() else None


def must_take(source: Any) -> bool:
    """Whether `source` is an array whose elements NumPy compares in a way that no table does."""
    if not isinstance(source, np.ndarray):
        return False
    if source.dtype.names is not None:
        own = [source.dtype[name] for name in source.dtype.names]
        return len(own) > _core.MAX_FIELDS or any(field.kind not in "biufmMSU" for field in own)
    if source.dtype.kind != "O":
        return False
    kinds = set(map(type, np.ma.compressed(source) if is_masked(source) else source.flat))
    if kinds & _null_types():
        return False  # NumPy cannot sort those
    if kinds > {float} and kinds - {float} <= _PLAIN_OBJECTS[0]:
        return False  # pandas marks missing text with NaN
    return not any(kinds <= allowed for allowed in _PLAIN_OBJECTS)


def must_take_rows(array: Array) -> bool:
    """NumPy refuses rows of objects, and sorts NaN first in those of float16 and no others."""
    is_half = array.dtype.type is np.float16
    return array.dtype.kind in "OT" or (is_half and bool(np.isnan(array).any()))


def differs_on(source: Any, operand: operands.Operand) -> bool:
    """Whether `operand` has axes that are inside the objects of `source`."""
    return isinstance(source, np.ndarray) and operand.batch != source.shape


def can_take(source: Any) -> bool:
    """Whether NumPy reads `source` as ndtable would. A frame holds records only for ndtable."""
    is_exporter = hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__")
    if isinstance(source, Iterator):  # which NumPy would take for one object
        return False
    return not operands.is_frame(source) and (hasattr(source, "__array__") or not is_exporter)


def listed(source: Any) -> Any:
    """NumPy would take a set for one object."""
    is_opaque = precedence.is_collection(source) and not hasattr(source, "__array__")
    return precedence.to_list(source) if is_opaque else source


def unique(
    source: Any, wanted: tuple[bool, ...], axis: int | None, *, equal_nan: bool, sorted: bool
) -> tuple[Array, ...]:
    """The values, and those that are `wanted` of the index, the inverse and the counts."""
    array = np.asanyarray(listed(source))
    if (nulls := _nulls(array)) is not None:
        data, along = (np.asarray(array).ravel(), 0) if axis is None else (np.asarray(array), axis)
        if axis is not None:  # a slice with a null is left out
            nulls = np.asarray(np.moveaxis(nulls, axis, 0).any(axis=tuple(range(1, nulls.ndim))))
        kept = np.flatnonzero(~nulls)
        values, index, ids, counts = unique(
            data.take(kept, along), (True,) * 3, axis, equal_nan=equal_nan, sorted=sorted
        )
        inverse = np.full(nulls.shape, -1)
        inverse.flat[kept] = ids
        values = np.ma.MaskedArray(values) if is_masked(array) else values
        return values, *compress((kept[index], inverse, counts), wanted)
    if sorted:
        return _sorted_unique(array, wanted, axis, equal_nan)
    values, index, inverse, counts = _sorted_unique(array, (True,) * 3, axis, equal_nan)
    order = index.argsort()
    others = index[order], np.asarray(order.argsort()[inverse]), counts[order]
    return values.take(order, axis=axis or 0), *compress(others, wanted)


def _sorted_unique(
    array: Array, wanted: tuple[bool, ...], axis: int | None, equal_nan: bool
) -> tuple[Array, ...]:
    function: Any = np.unique
    found = function(array, *wanted, axis=axis, equal_nan=equal_nan)
    values, *others = found if any(wanted) else (found,)
    if axis is not None:  # NumPy 2.0.0 alone gives the inverse more axes
        others = [other.ravel() for other in others]
    return values, *others


def isin(element: Any, test_elements: Any, invert: bool) -> Flags:
    keys, values = (np.asanyarray(listed(side)) for side in (element, test_elements))
    if (nulls := _nulls(values)) is not None:
        values = np.asarray(values)[~nulls]
    if (nulls := _nulls(keys)) is None:
        return np.isin(keys, values, invert=invert)
    found = np.full(keys.shape, invert)
    found[~nulls] = np.isin(np.asarray(keys)[~nulls], values, invert=invert)
    return found
