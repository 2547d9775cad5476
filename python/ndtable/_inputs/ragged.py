"""`Ragged`: rows of different lengths."""

import itertools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.packed_strings import PackedStrings
from .._arrays.tensor import (
    Array,
    DTypeLike,
    Flags,
    Integers,
    RaggedMarker,
    Spec,
    Tensor,
    TensorLike,
    Zones,
    if_any,
)
from .._errors import InvalidArgumentError
from .._naming import public, public_in
from .._util import pickles
from .._util.arguments import shape_text, shown
from .._util.guards import uses_numpy
from .._util.imported import is_instance
from . import fields, missing, read, records, rules, zones
from .rows import Rows, even_offsets, read_rows

_VALUE = Spec("Value")


@public
class Ragged(RaggedMarker):
    """Rows of different lengths, stored as one flat array of values and the offsets of the rows.

    Only :ref:`pooling` takes a `Ragged` as its keys. Use `map` to pass its values to any other
    call. `len` gives the number of rows. It can be pickled, and pyarrow and polars read it as a
    `large_list`.

    Parameters
    ----------
    values : array_like
        Without `offsets`, the rows: an Arrow, polars or pandas column of lists, a list of lists or
        of arrays, or a `tf.RaggedTensor` with one ragged axis. A null row is empty. With `offsets`,
        any :ref:`input <inputs>`, which is cut along its first axis. An array is then shared, not
        copied.
    offsets : array_like of int, optional
        For `n` rows, `n + 1` integers that start at 0, never fall, and end at the length of
        `values`.

    Raises
    ------
    DTypeError, InvalidArgumentError
        If `values` does not hold rows, or `offsets` breaks those rules.

    Examples
    --------
    >>> tokens = nt.Ragged([["to", "be"], None, ["or", "to"]])
    >>> ids = tokens.map(nt.Index("str").add)
    >>> ids.values, ids.offsets
    (array([0, 1, 2, 0]), array([0, 2, 2, 4]))
    """

    __slots__ = ("_had_gradient", "_offsets", "_values")

    @uses_numpy
    def __init__(self, values: TensorLike, offsets: TensorLike = None) -> None:
        self._had_gradient = False
        source = values if isinstance(values, Ragged) else fields.named_in(values)
        if isinstance(source, Ragged) and isinstance(source._values, dict):
            source = source._columns()
        self._values: Tensor | dict[str, Tensor]
        if isinstance(source, dict):
            self._values, self._offsets = _cut_fields(source, offsets)
        else:
            self._values, self._offsets = _cut(source, offsets)
            self._had_gradient = "torch" in sys.modules and has_gradient(values)

    @property
    def values(self) -> Any:
        """The items of all the rows, end to end.

        Numbers are an array, which is masked if it has nulls. Strings are an Arrow column. If the
        input names its fields, as a frame or a list of structs does, this is a dict of those.
        """
        return self._each(_as_column)

    @property
    def offsets(self) -> Integers:
        """Where each row starts and the last one ends, as read-only int64."""
        return self._offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def map(self, fn: Callable[[Any], TensorLike]) -> "Ragged":
        """Apply a function to all the values at once, and keep the rows.

        Parameters
        ----------
        fn : callable
            It is called once with `values`, and must return an item for each of them.

        Returns
        -------
        Ragged
            The results, with the same offsets.

        Raises
        ------
        InvalidArgumentError
            If `fn` returns another number of items.

        Examples
        --------
        >>> nt.Ragged([[1, 2], [3]]).map(lambda numbers: numbers * 10).tolist()
        [[10, 20], [30]]
        """
        count, mapped = int(self._offsets[-1]), fields.named_in(given := fn(self.values))
        if isinstance(mapped, dict):
            return Ragged(mapped, self._offsets)
        if (mapped := read(mapped, _VALUE)).shape[:1] != (count,):
            raise InvalidArgumentError(
                f"fn must give an item for each of the {count} values, but gave the shape "
                f"{shape_text(mapped.shape)}"
            )
        rows = Ragged(mapped, self._offsets)
        rows._had_gradient = self._had_gradient or getattr(given, "requires_grad", None) is True
        return rows

    @uses_numpy
    def tolist(self) -> list[list[Any]]:
        """Convert the rows to Python objects.

        Returns
        -------
        list of list
            A list for each row.

        Examples
        --------
        >>> nt.Ragged([7, 8, 9], offsets=[0, 2, 2, 3]).tolist()
        [[7, 8], [], [9]]
        """
        values = self._each(Tensor.tolist)
        if isinstance(values, dict):
            values = [
                dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)
            ]
        return [values[start:end] for start, end in itertools.pairwise(self._offsets.tolist())]

    @uses_numpy
    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        """A copy of the rows as Arrow's `large_list`."""
        typed = self._each(lambda tensor: tensor.with_nat_as_null().to_typed())
        if isinstance(typed, dict):
            return _core.to_arrow(list(typed.values()), list(typed), self._offsets)
        return _core.to_arrow([typed], None, self._offsets)

    def __getstate__(self) -> tuple[Any, ...]:
        values, nulls = self._each(_as_plain), self._each(lambda tensor: tensor.nulls)
        zoned = self._each(lambda tensor: tensor.zones)
        has_zones = any(zoned.values() if isinstance(zoned, dict) else [zoned])
        return (values, nulls, self._offsets, *([zoned] if has_zones else []))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if isinstance(state, tuple) and len(state) == 3:
            state = (*state, None)
        values, nulls, offsets, zoned = pickles.parts(state, object, object, np.ndarray, object)
        if isinstance(values, dict):
            values = {
                key: _restored(values[key], nulls[key], zoned and zoned[key]) for key in values
            }
        else:
            values = _restored(values, nulls, zoned)
        Ragged.__init__(self, values, offsets)

    def __repr__(self) -> str:
        kind = self._each(
            lambda one: one.dtype + (shape_text(one.shape[1:]) if one.shape[1:] else "")
        )
        return f"<Ragged {kind}, {len(self)} rows, {self._offsets[-1]} values>"

    def _each(self, convert: Callable[[Tensor], Any]) -> Any:
        """What `convert` makes of the values or, in a dict, of each of their fields."""
        if isinstance(self._values, dict):
            return {name: convert(tensor) for name, tensor in self._values.items()}
        return convert(self._values)

    def _columns(self) -> Any:
        return self._each(lambda tensor: Rows(tensor, self._offsets))


def _as_plain(values: Tensor) -> Any:
    return PackedStrings._wrap(values) if values.dtype in dtypes.STRINGS else values.to_array()


def _restored(plain: Any, nulls: Flags | None, zoned: Zones | None) -> Tensor:
    return replace(read(plain, _VALUE), zones=zoned or ()).with_nulls(nulls)


def _as_column(values: Tensor) -> Any:
    nulls = if_any(values.nulls)
    if values.dtype in dtypes.STRINGS:
        return _as_plain(values) if nulls is None else _NullableStrings(values)
    array = zones.marked(values.to_array(), values.zones)
    return array if nulls is None else np.ma.MaskedArray(array, nulls)


@public_in("ndtable", "_NullableStrings")
class _NullableStrings:
    """An Arrow column, as neither NumPy nor `PackedStrings` holds these without objects."""

    def __init__(self, strings: Tensor) -> None:
        self._strings = strings

    def __len__(self) -> int:
        return self._strings.shape[0]

    def tolist(self) -> Any:
        return self._strings.tolist()

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        return np.array(self.tolist(), dtype or object, copy=copy)

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return _core.to_arrow([self._strings.to_typed()], None, None)


def has_gradient(source: Any) -> bool:
    """Whether torch tracks any part of an input that has been read, which drops the tracking."""
    if isinstance(source, Ragged):
        return source._had_gradient
    if isinstance(source, list | tuple):
        # Going by types, lists of plain numbers or strings need no call for each.
        is_plain = set(map(type, source)) <= {int, float, str, bytes, np.ndarray, type(None)}
        return not is_plain and any(map(has_gradient, source))
    return is_instance(source, "torch", "Tensor") and bool(source.requires_grad)


def rows_of(source: TensorLike, spec: Spec) -> Rows:
    """A `Ragged`, or anything that one is made from, or else a rectangular input."""
    if isinstance(source, Ragged):
        source = source._columns()
    if not isinstance(source, Rows):
        return read_rows(source, spec) if spec.fields is None else _rows_of_records(source, spec)
    values = source.values
    if values.shape[0] == 0 and (0 in values.shape[1:] or spec.fields):  # nothing tells their type
        values = read([], spec) if spec.fields else missing.nulls((0, *spec.shape), spec)
    elif values.nulls is not None and values.nulls.all() and values.out_of_range is None:
        # They have no dtype of their own.
        values = values if spec.fields else missing.nulls(values.shape, spec)
    return Rows(values, source.offsets)


def _rows_of_records(source: TensorLike, spec: Spec) -> Rows:
    rows = {}
    columns = fields.columns_of(source, spec)
    for (name, dtype), column in zip(spec.fields or (), columns, strict=True):
        with records.errors_naming(field := spec.field(name, dtype)):
            rows[name] = rows_of(column, field)
    if any(row.offsets is None and len(row.values.shape) != 2 for row in rows.values()):
        # There are no lists of keys, though a field of nothing but nulls looks like empty ones.
        given = zip(rows.items(), columns, strict=True)
        flat = {
            name: row.values if row.offsets is None else column for (name, row), column in given
        }
        return Rows(read(flat, spec), None)
    rows = {
        name: _cut_evenly(row.values) if row.offsets is None else row for name, row in rows.items()
    }
    offsets = _shared_offsets({name: row.offsets for name, row in rows.items()})
    return Rows(read({name: row.values for name, row in rows.items()}, spec), offsets)


def _cut(source: TensorLike, offsets: Any) -> tuple[Tensor, Integers]:
    if offsets is None:
        tensor, offsets = rows_of(source, _VALUE)
    else:
        tensor = read(source, _VALUE)
    if offsets is None:
        tensor, offsets = _cut_evenly(tensor)
    if not tensor.shape:
        raise InvalidArgumentError("The values must have an axis to cut, but are a scalar")
    dtypes.supported(tensor.dtype)
    tensor = rules.whole(tensor, _VALUE, allow_nulls=True).decoded()
    return tensor, _checked_offsets(offsets, tensor.shape[0])


def _cut_fields(columns: dict[str, Any], offsets: TensorLike) -> tuple[dict[str, Tensor], Integers]:
    if not columns:
        raise InvalidArgumentError("A record must have at least one field")
    cuts, offsets = {}, None if offsets is None else read_offsets(offsets)
    for name, column in columns.items():
        with records.errors_naming(_VALUE.field(name, None)):
            cuts[name] = _cut(column, offsets)
    shared = _shared_offsets({name: cut[1] for name, cut in cuts.items()})
    return {name: cut[0] for name, cut in cuts.items()}, shared


def _shared_offsets(by_field: dict[str, Any]) -> Integers:
    (first, offsets), *others = by_field.items()
    for name, own in others:
        if not np.array_equal(own, offsets):
            raise InvalidArgumentError(
                f"The rows of field {shown(name)} must be as long as those of {shown(first)}"
            )
    return np.asarray(offsets)


def _cut_evenly(tensor: Tensor) -> Rows:
    if len(tensor.shape) < 2:
        raise InvalidArgumentError(
            f"Expected rows of values, but got the shape {shape_text(tensor.shape)}; "
            "give offsets to cut a vector"
        )
    count, length, *inner = tensor.shape
    return Rows(tensor.reshaped((count * length, *inner)), even_offsets(count, length))


def _checked_offsets(source: TensorLike, count: int) -> Integers:
    offsets = read_offsets(source).copy()
    _core.check_offsets(offsets, count)
    offsets.flags.writeable = False
    return offsets


def read_offsets(source: TensorLike) -> Integers:
    offsets, shape = rules.integers(source, "Offset")
    if len(shape) != 1:
        raise InvalidArgumentError(f"offsets must be a vector, not of shape {shape_text(shape)}")
    return offsets
