"""Tracking whether datetimes came with a time zone, which NumPy's dtypes do not record."""

import datetime
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays import dtypes
from .._arrays.tensor import Array, Tensor, Zones
from .._errors import DTypeError
from .._naming import public_in


@public_in("ndtable", "_NaiveTimes")
class NaiveTimes(np.ndarray[Any, np.dtype[Any]]):
    """Instants that came with no zone."""


@public_in("ndtable", "_ZonedTimes")
class ZonedTimes(np.ndarray[Any, np.dtype[Any]]):
    """Instants that came with a zone, in UTC."""


class _Instant(datetime.datetime):
    """Like a pandas `Timestamp`, it is read by its `asm8` and its `tzinfo`."""

    asm8: np.datetime64


def of(is_zoned: bool | None) -> Zones:
    return () if is_zoned is None else (is_zoned,)


def marked(array: Array, zones: Zones) -> Array:
    """`array`, as a class that tells its `zones` if it holds instants."""
    if not zones or array.dtype.kind != "M":
        return array
    return array.view(ZonedTimes if zones[0] else NaiveTimes)


def of_array(array: Array) -> Zones:
    if type(array) is np.ndarray or array.dtype.kind != "M":
        return ()
    data = np.ma.getdata(array)
    return (isinstance(data, ZonedTimes),) if isinstance(data, NaiveTimes | ZonedTimes) else ()


def to_list(tensor: Tensor, *, may_be_keys: bool = True) -> Any:
    """As `Tensor.tolist`, to be read again: instants tell their zones, and floats that may be keys
    stay NumPy's, which are not rounded."""
    if may_be_keys and tensor.dtype in dtypes.FLOATS:
        wide = tensor.decoded().numbers.astype(np.float64)
        tensor = replace(tensor, data=np.fromiter(wide, object, wide.size), codes=None)
    if not tensor.zones:
        return tensor.tolist()
    zone = datetime.UTC if tensor.zones[0] else None

    def mark(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(mark, item))
        if item is None or np.isnat(item):
            return item
        instant = _Instant(1970, 1, 1, tzinfo=zone)
        instant.asm8 = item
        return instant

    return mark(tensor.tolist())


def shared(tensors: Iterable[Tensor], subject: str) -> Zones:
    """The zones of `tensors` whose instants are to be compared, or to make one tensor."""
    found = {tensor.with_nat_as_null().zones for tensor in tensors if tensor.zones} - {()}
    if len(found) > 1:
        raise DTypeError(f"{subject} mix zoned and naive times; give all a zone, or none")
    return found.pop() if found else ()
