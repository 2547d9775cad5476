"""What `unique` and `isin` leave to NumPy, so that they can replace it for any array."""

import sys
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from .._arrays.tensor import Array, Flags
from .._inputs import precedence
from .._util.imported import is_instance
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
    return np.asarray(source) if is_matrix or isinstance(source, np.memmap | np.generic) else source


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


def must_take(source: Any) -> bool:
    """Whether `source` is an array whose elements NumPy compares in a way that no table does."""
    if not isinstance(source, np.ndarray):
        return False
    if source.dtype.names is not None:
        own = (source.dtype[name] for name in source.dtype.names)
        return any(field.kind not in "biufmMSU" for field in own)
    if source.dtype.kind != "O":
        return False
    kinds = set(map(type, np.ma.compressed(source) if is_masked(source) else source.flat))
    pandas = sys.modules.get("pandas")
    if type(None) in kinds or (pandas is not None and type(pandas.NA) in kinds):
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
    function: Any = np.unique
    if axis is None and is_masked(source) and np.ma.is_masked(source):
        kept = np.flatnonzero(~source.mask)
        values, index, ids, counts = unique(
            source.compressed(), (True,) * 3, None, equal_nan=equal_nan, sorted=sorted
        )
        inverse = np.full(source.shape, -1)
        inverse.flat[kept] = ids
        return np.ma.MaskedArray(values), *compress((kept[index], inverse, counts), wanted)
    if sorted:
        found = function(listed(source), *wanted, axis=axis, equal_nan=equal_nan)
        return tuple(found) if any(wanted) else (found,)
    found = function(listed(source), True, True, True, axis=axis, equal_nan=equal_nan)
    values, index, inverse, counts = found
    order = index.argsort()
    others = index[order], np.asarray(order.argsort()[inverse]), counts[order]
    return values.take(order, axis=axis or 0), *compress(others, wanted)


def isin(element: Any, test_elements: Any, invert: bool) -> Flags:
    if is_masked(test_elements):
        test_elements = test_elements.compressed()
    values = np.asarray(listed(test_elements))
    if values.dtype.kind == "O":
        values = values.ravel()[np.array([item is not None for item in values.flat], bool)]
    found = np.isin(listed(element), values, invert=invert)
    if is_masked(element):
        found[np.ma.getmaskarray(element)] = invert
    return found
