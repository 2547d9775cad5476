"""Comparing by value the entries of tables whose dtypes differ."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.casts import cast
from .._arrays.tensor import Array, Spec
from .._errors import DTypeError
from .._inputs import rules
from .._util.guards import uses_numpy


@uses_numpy
def have_same_entries(first: Any, second: Any) -> bool:
    """Whether each key of one table is a key of the other, with an equal value."""
    (keys, values), (other_keys, other_values) = first.export(), second.export()
    if len(values) == 0 or values.shape != other_values.shape:
        return len(values) == len(other_values) == 0
    ours, theirs = first._table_schema.key, second._table_schema.key
    if _outline(ours) != _outline(theirs) or _zones(first) & _zones(second, other=True):
        return False
    spec = _common_key(ours, theirs)
    try:
        asked, held = rules.query_keys(keys, spec), rules.query_keys(other_keys, spec)
    except DTypeError:
        return False
    if held.nulls is not None and held.nulls.any():  # the first table could not hold this key
        return False
    index = _core.Index.from_keys(_core.Schema.index(spec), held.to_argument(spec.elements), None)
    positions = index.lookup(asked.to_argument(spec.elements), -1, False)
    return bool((positions >= 0).all()) and _are_same(values, other_values.take(positions, axis=0))


def _outline(key: Spec) -> tuple[Any, ...]:
    return key.shape, {name for name, _ in key.fields or ()}


def _zones(table: Any, *, other: bool = False) -> set[tuple[str, bool]]:
    """Each field that is known to be zoned or naive, with which it is or, if `other`, is not."""
    names = [name for name, _ in table._table_schema.key.fields or [("", "")]]
    flags = zip(names, table._core.check_zones([]), strict=False)
    return {(name, flag != other) for name, flag in flags if flag is not None}


def _common_key(first: Spec, second: Spec) -> Spec:
    if first.fields is None:
        return first._replace(dtype=_common(str(first.dtype), str(second.dtype)))
    others = dict(second.fields or ())
    fields = tuple((name, _common(dtype, others[name])) for name, dtype in first.fields)
    return first._replace(fields=fields)


def _common(first: str, second: str) -> str:
    """The one of two dtypes to which the other can be cast. What it cannot hold has no equal."""
    return second if second in dtypes.FLOATS or second == "bytes" else first


def _are_same(first: Array, second: Array) -> bool:
    if _kind(first) != _kind(second):
        return False
    if "c" in (first.dtype.kind, second.dtype.kind):
        return all(_are_same(part(first), part(second)) for part in (np.real, np.imag))
    pair = [
        _inputs.read(one.astype(np.uint8) if one.dtype == bool else one, Spec("Value"))
        for one in (first, second)
    ]
    if pair[0].dtype in dtypes.STRINGS:  # NumPy compares text only up to a NUL, but bytes whole
        first, second = (replace(one, dtype="bytes").to_array() for one in pair)
        return np.array_equal(first, second)
    # NumPy would compare a large integer with a float by rounding it, but a key is cast exactly.
    spec = rules.key_spec(_common(pair[0].dtype, pair[1].dtype))
    ours, theirs = (cast(one, spec) for one in pair)
    if ours.out_of_range is not None or theirs.out_of_range is not None:
        return False
    return np.array_equal(ours.numbers, theirs.numbers, equal_nan=True)


def _kind(values: Array) -> str:
    if values.dtype.kind in "OT":
        return "string"
    return dtypes.time_kind(values.dtype.name) or "number"
