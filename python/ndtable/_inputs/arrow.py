"""Columns of any library that exports Arrow. Rust checks their types and reads each level."""

import json
import math
from typing import Any

import numpy as np

from .. import _core
from .._arrays.tensor import Flags, Integers, Spec, TableMarker, Tensor
from .._errors import DTypeError, InvalidArgumentError
from .._util.arguments import Shape, shown
from . import arrays, dictionaries, int128, limits, missing, zones


def column_of(source: Any) -> _core.ArrowColumn | None:
    """The column that `source` exports, or None if it is to be asked for something else."""
    if isinstance(source, _core.ArrowColumn):
        return source
    if not is_exporter(source):
        return None
    if is_arrow_only(source):
        return require_column(source)
    try:
        return _core.ArrowColumn.of(source)
    except ImportError:  # many export through pyarrow, which they do not require
        return None


def is_exporter(source: Any) -> bool:
    exports = hasattr(source, "__arrow_c_array__") or hasattr(source, "__arrow_c_stream__")
    if isinstance(source, TableMarker):  # which could mean its keys or its entries
        return False
    return exports and not arrays.declares_several_axes(source)  # an image's export has lost them


def is_arrow_only(source: Any) -> bool:
    """Whether an exporter is never to be read as an array instead."""
    # pyarrow and polars lose data when they convert a struct to an array.
    is_arrow_itself = type(source).__module__.startswith(("pyarrow.", "polars."))
    return is_arrow_itself or _is_table(source) or not arrays.has_protocol(source)


def require_column(source: Any) -> _core.ArrowColumn:
    """The column that `source` exports, which it must."""
    if (column := _core.ArrowColumn.of(source)) is not None:
        return column
    if _is_table(source):
        raise not_one_array(source)
    raise DTypeError("The Arrow type struct is only for keys that are records; give one field")


def not_one_array(table: Any) -> DTypeError:
    whole = ", or frame.to_numpy()" if hasattr(table, "to_numpy") else ""
    return DTypeError(
        f"A {type(table).__name__} is not one array; give one column{whole}, "
        "or make the table's key_dtype a dict of fields"
    )


def _is_table(source: Any) -> bool:
    return hasattr(type(source), "columns")


def read(column: _core.ArrowColumn, spec: Spec) -> Tensor:
    if column.kind == "null":  # each row stands for a whole key or value
        return missing.nulls((len(column), *spec.shape), spec)
    return _read_level(column, spec)


def _read_level(column: _core.ArrowColumn, spec: Spec) -> Tensor:
    match column.kind:
        case "null":
            return missing.nulls((len(column),), spec)
        case "dictionary":
            return read_codes(*column.dictionary(), column.nulls(), spec)
        case "int128" | "uint128":
            return int128.read(column, spec)
        case "field":
            return _read_level(column.field(), spec).with_nulls(column.nulls())
        case "list":
            lists, layout = _read_lists(column, spec), column.tensor_json()
            return lists if layout is None else _as_tensors(lists, layout)
        case dtype:
            own = zones.of(column.zoned)
            return Tensor(column.elements(), dtype, (len(column),), column.nulls(), zones=own)


def read_codes(
    entries: _core.ArrowColumn, codes: Integers, nulls: Flags | None, spec: Spec
) -> Tensor:
    """The column whose `codes` number these `entries`."""
    if (decoded := _decoded(entries, codes, nulls)) is not None:
        return decoded

    def take(rows: Integers) -> Tensor:
        used = codes[rows]
        return _decoded(entries, used, None) or _read_level(entries.take(used), spec)

    return dictionaries.read(codes, nulls, len(entries), take, spec)


def _decoded(entries: _core.ArrowColumn, codes: Integers, nulls: Flags | None) -> Tensor | None:
    if (decoded := entries.decode(codes, nulls)) is None:
        return None
    data, nulls = decoded
    if nulls is not None and nulls.all():  # by its codes, such a column suits any dtype
        return None
    return Tensor(data, entries.kind, codes.shape, nulls, zones=zones.of(entries.zoned))


def without_hidden_items(
    items: _core.ArrowColumn, lengths: Integers | int, nulls: Flags | None
) -> tuple[_core.ArrowColumn, Integers | int]:
    """The items and lengths of lists, less the items that null lists cover."""
    if nulls is None or not np.any(nulls & (lengths != 0)):
        return items, lengths
    return items.take(np.flatnonzero(np.repeat(~nulls, lengths))), np.where(nulls, 0, lengths)


def _read_lists(column: _core.ArrowColumn, spec: Spec) -> Tensor:
    (child, stored), nulls, rows = column.lists(), column.nulls(), len(column)
    lengths = stored
    # Hidden lists may be of any length, and hidden integers of any size.
    if child.kind in ("list", "dictionary", "field", "int128", "uint128"):
        child, lengths = without_hidden_items(child, stored, nulls)
    items = _read_level(child, spec).decoded()
    inner = items.shape[1:]
    width = stored if isinstance(stored, int) else _shared_length(stored, nulls, inner, spec)
    if nulls is not None and nulls.all():
        return missing.nulls((rows, width, *inner), spec)
    if nulls is not None and np.any(lengths != width):  # null lists may be of any length
        limits.check((rows, width, *inner))
        picks = (np.cumsum(lengths) - lengths)[:, None] + np.arange(width)
        items = items.take(picks.ravel(), np.repeat(nulls, width))
    limits.check_rank((rows, width, *inner))
    return items.reshaped((rows, width, *inner)).with_nulls(nulls)


def _shared_length(lengths: Integers, nulls: Flags | None, inner: Shape, spec: Spec) -> int:
    present = np.arange(len(lengths)) if nulls is None else np.flatnonzero(~nulls)
    if len(present) == 0:  # there is no list to measure, so take the length that is wanted
        wanted = spec.shape[: len(spec.shape) - len(inner)]
        return wanted[-1] if wanted else 0
    length = int(lengths[present[0]])
    if len(others := present[lengths[present] != length]):
        raise InvalidArgumentError(
            f"The lists of a column must be of one length, but the one at position {others[0]} "
            f"has {lengths[others[0]]} items, not {length}; ndtable.Ragged holds lists that differ"
        )
    return length


def _as_tensors(lists: Tensor, layout: bytes) -> Tensor:
    """A `fixed_shape_tensor` column: each list in its stored shape, with the axes permuted."""
    rows, width, *inner = lists.shape
    shape, order = _parse_layout(layout, width)
    stored = (rows, *shape, *inner)
    limits.check_rank(stored)
    axes = (0, *(axis + 1 for axis in order), *range(len(order) + 1, len(stored)))
    return lists.reshaped(stored).transposed(axes)


def _parse_layout(layout: bytes, width: int) -> tuple[list[int], list[int]]:
    try:
        fields = json.loads(layout)
        shape = list(fields["shape"])
        order = list(fields.get("permutation") or range(len(shape)))
    except (ValueError, LookupError, TypeError):
        pass
    else:
        are_sizes = all(type(number) is int and 0 <= number < 2**31 for number in shape + order)
        if are_sizes and math.prod(shape) == width and sorted(order) == [*range(len(shape))]:
            return shape, order
    raise InvalidArgumentError(
        f"The Arrow column is malformed: {shown(layout)} is no shape for {width} elements"
    )
