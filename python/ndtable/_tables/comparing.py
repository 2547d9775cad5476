"""Comparing by value the entries of tables whose dtypes differ."""

import contextlib
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.tensor import Array, Spec
from .._errors import DTypeError
from .._util.guards import uses_numpy
from .schema import Schema


@uses_numpy
def have_same_entries(first: Any, second: Any) -> bool:
    """Whether each key of one table is a key of the other, with an equal value."""
    (keys, values), (other_keys, other_values) = first.export(), second.export()
    if len(values) == 0 or values.shape != other_values.shape:
        return len(values) == len(other_values) == 0
    ours, theirs = first._table_schema, second._table_schema
    if _outline(ours.key) != _outline(theirs.key) or _zones(first) & _zones(second, other=True):
        return False
    # Integers can be looked up among floats, but not the reverse.
    with contextlib.suppress(DTypeError):
        return _match(theirs, other_keys, other_values, keys, values)
    with contextlib.suppress(DTypeError):
        return _match(ours, keys, values, other_keys, other_values)
    return False


def _outline(key: Spec) -> tuple[Any, ...]:
    return key.shape, {name for name, _ in key.fields or ()}


def _zones(table: Any, *, other: bool = False) -> set[tuple[str, bool]]:
    """Each field that is known to be zoned or naive, with which it is or, if `other`, is not."""
    names = [name for name, _ in table._table_schema.key.fields or [("", "")]]
    flags = zip(names, table._core.check_zones([]), strict=False)
    return {(name, flag != other) for name, flag in flags if flag is not None}


def _match(schema: Schema, keys: Any, values: Array, asked: Any, expected: Array) -> bool:
    query = schema.query_argument(asked)
    index = _core.Index.from_keys(_core.Schema.index(schema.key), schema.query_argument(keys), None)
    positions = index.lookup(query, -1, False)
    return bool((positions >= 0).all()) and _are_same(values.take(positions, axis=0), expected)


def _are_same(first: Array, second: Array) -> bool:
    kinds = {_kind(first), _kind(second)}
    if len(kinds) > 1:
        return False
    if kinds == {"string"}:  # NumPy compares text only up to a NUL, but bytes whole
        return bool((_as_bytes(first) == _as_bytes(second)).all())
    # NumPy would compare a large integer with a float by rounding it, so each cast is undone too.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        first, second = _builtin(first), _builtin(second)
        pairs = [(first.astype(second.dtype), second), (first, second.astype(first.dtype))]
        if kinds == {"number"}:
            pairs.append((first, second))
        return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def _kind(values: Array) -> str:
    if values.dtype.kind in "OT":
        return "string"
    return dtypes.time_kind(values.dtype.name) or "number"


def _as_bytes(strings: Array) -> Array:
    return replace(_inputs.read(strings, Spec("Value", "bytes")), dtype="bytes").to_array()


def _builtin(numbers: Array) -> Array:
    return numbers.astype(np.float32) if numbers.dtype.name == "bfloat16" else numbers
