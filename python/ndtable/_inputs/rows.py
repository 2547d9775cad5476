"""Inputs whose rows may differ in length, as their values end to end and their offsets."""

import array
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays.packed_strings import PackedStrings
from .._arrays.tensor import Integers, Spec, Tensor
from .._errors import InvalidArgumentError
from .._util.guards import uses_numpy
from .._util.imported import is_instance
from . import arrays, arrow, limits, missing, precedence, read, unwrap, zones

_PLAIN_ROWS = {list, tuple, np.ndarray}


class Rows(NamedTuple):
    values: Tensor
    offsets: Integers | None
    """Where each row starts and the last one ends. Without them, the input is rectangular."""


@uses_numpy
def read_rows(source: Any, spec: Spec) -> Rows:
    """`source`, in which a null row is empty. The items of its rows are read as `spec`."""
    if is_instance(source, "tensorflow", "RaggedTensor"):
        if source.ragged_rank != 1:
            raise InvalidArgumentError("A RaggedTensor must have just one ragged axis")
        return Rows(read(source.values, spec), np.array(source.row_splits, np.int64))
    if is_instance(source, "pandas", "Series") and source.dtype == object:
        source = source.array
    if (
        is_instance(source, "pandas.arrays", "NumpyExtensionArray")
        and source.dtype.name == "object"
    ):
        source = source.to_numpy(na_value=None)
    if is_instance(source, "pandas", "MultiIndex"):
        return Rows(read(source, spec), None)
    source = unwrap(source)
    if _is_plain_collection(source):
        source = precedence.to_list(source)
    if isinstance(source, np.ndarray) and source.dtype.kind == "O" and source.ndim == 1:
        source = source.tolist()
    if isinstance(source, list | tuple):
        return _read_sequence(source, spec)
    if is_instance(source, "polars", "Series") and source.dtype.is_object():
        return _read_sequence(source.to_list(), spec)
    if not isinstance(source, PackedStrings) and (column := arrow.column_of(source)) is not None:
        return _read_column(column, spec)
    return Rows(read(source, spec), None)


def offsets_of(lengths: Integers) -> Integers:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def even_offsets(count: int, length: int) -> Integers:
    return np.arange(count + 1) * length


def _read_sequence(source: list[Any] | tuple[Any, ...], spec: Spec) -> Rows:
    if type(source) is list:
        source = source.copy()  # which no other thread can change
    rows = source if set(map(type, source)) <= {list, tuple} else _as_rows(source)
    if not set(map(type, rows)) <= _PLAIN_ROWS | {np.ma.MaskedArray}:
        return Rows(read(source, spec), None)
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    if len(rows) and lengths[0] and (lengths == lengths[0]).all():
        return Rows(read(rows, spec), None)
    limits.check((int(lengths.sum()),))
    values, offsets = _joined(rows, lengths)
    return Rows(read(values, spec), offsets)


def _as_rows(items: list[Any] | tuple[Any, ...]) -> list[Any]:
    rows = [
        item
        if (kind := type(item)) is list or (kind is np.ndarray and item.ndim)
        else _as_row(item)
        for item in items
    ]
    if set(map(type, rows)) > {str}:  # among rows, NaN is how pandas writes a null one
        return [
            () if isinstance(item, float) and item != item else row
            for item, row in zip(items, rows, strict=True)
        ]
    return rows


def _as_row(item: Any) -> Any:
    """`item` as a list or an array if it is a row, which a null is too. If not, as a string."""
    row = unwrap(item)
    if row is None:
        return ()
    if (
        isinstance(row, range | _core.ArrowColumn | zones.NaiveTimes | zones.ZonedTimes)
        or is_instance(row, "pyarrow", "Array")
        or is_instance(row, "polars", "Series")
    ):
        return zones.to_list(read(row, Spec("Row")))
    if _is_plain_collection(row):
        return precedence.to_list(row)
    is_row = isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim > 0)
    return row if is_row else ""


def _is_plain_collection(source: Any) -> bool:
    is_typed = arrays.has_protocol(source) or arrow.is_exporter(source)
    return precedence.is_collection(source) and not is_typed and not isinstance(source, array.array)


def _joined(rows: Sequence[Any], lengths: Integers) -> tuple[Any, Integers]:
    filled = list(compress(rows, lengths.tolist()))
    are_arrays = set(map(type, filled)) == {np.ndarray}
    # NumPy would join integers of mixed dtypes through float.
    if are_arrays and len({(row.dtype, row.shape[1:]) for row in filled}) == 1:
        return np.concatenate(filled), offsets_of(lengths)
    # The offsets come from what is copied, since another thread may have changed a list by now.
    values: list[Any] = []
    ends = map(len, map(values.__iadd__, rows))
    return values, np.fromiter(chain([0], ends), np.int64, len(rows) + 1)


def _read_column(column: _core.ArrowColumn, spec: Spec) -> Rows:
    lists, nulls = column, column.nulls()
    if column.kind == "field":  # a null struct hides its lists too
        lists = column.field()
        own = lists.nulls()
        nulls = own if nulls is None else nulls if own is None else nulls | own
    if lists.kind == "null":
        return Rows(missing.nulls((0, *spec.shape), spec), np.zeros(len(column) + 1, np.int64))
    if lists.kind != "list" or lists.tensor_json() is not None:
        return Rows(read(arrow.read(column, spec), spec), None)
    items, lengths = arrow.without_hidden_items(*lists.lists(), nulls)
    offsets = offsets_of(np.broadcast_to(lengths, len(column)))
    return Rows(read(arrow.read(items, spec), spec), offsets)
