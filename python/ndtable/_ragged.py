"""`Ragged`: rows of different lengths."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core, _dtypes, _inputs, _rules
from ._arguments import shape_text
from ._errors import InvalidArgumentError
from ._guards import uses_numpy
from ._inputs import missing
from ._inputs.frameworks import is_instance
from ._inputs.rows import Rows, even_offsets, read_rows
from ._naming import public
from ._packed import PackedStrings
from ._tensor import Array, DTypeLike, Integers, Spec, Tensor, TensorLike

_VALUE = Spec("Value")


@public
class Ragged:
    """Rows of different lengths, held as their `values` end to end and the `offsets` of the rows.

    With `offsets`, n + 1 integers that rise from 0 to the number of values, `values` is any input,
    cut along its first axis. Without, it is a column of lists, a list of lists or of arrays, or a
    `tf.RaggedTensor`. A null row is empty.

    >>> tokens = Ragged([["to", "be"], None, ["or", "to"]])
    >>> tokens.map(Index("str").add).tolist()
    [[0, 1], [], [2, 0]]
    """

    __slots__ = ("_had_gradient", "_offsets", "_values")

    @uses_numpy
    def __init__(self, values: TensorLike, offsets: TensorLike = None) -> None:
        if offsets is None:
            tensor, offsets = rows_of(values, _VALUE)
        else:
            tensor = _inputs.read(values, _VALUE)
        if offsets is None:
            tensor, offsets = _cut_evenly(tensor)
        if not tensor.shape:
            raise InvalidArgumentError("The values must have an axis to cut, but are a scalar")
        _dtypes.supported(tensor.dtype)
        self._values = _rules.whole(tensor, _VALUE, allow_nulls=True).decoded()
        self._offsets = _checked_offsets(offsets, tensor.shape[0])
        self._had_gradient = "torch" in sys.modules and has_gradient(values)

    @property
    def values(self) -> Any:
        """The items of all the rows: an array of numbers, or an Arrow column of strings."""
        values, is_strings = self._values, self._values.dtype in _dtypes.STRINGS
        if values.nulls is None or not values.nulls.any():
            return PackedStrings._wrap(values) if is_strings else values.to_array()
        if is_strings:
            return _StringsWithNulls(values)
        return np.ma.MaskedArray(values.to_array(), values.nulls)

    @property
    def offsets(self) -> Integers:
        """Where each row starts and the last one ends, as read-only int64."""
        return self._offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def map(self, fn: Callable[[Any], TensorLike]) -> "Ragged":
        """The same rows of `fn(values)`, which is called once and must give an item for each.

        >>> Ragged([[1, 2], [3]]).map(lambda numbers: numbers * 10).tolist()
        [[10, 20], [30]]
        """
        mapped, count = _inputs.read(given := fn(self.values), _VALUE), self._values.shape[0]
        if mapped.shape[:1] != (count,):
            raise InvalidArgumentError(
                f"fn must give an item for each of the {count} values, but gave the shape "
                f"{shape_text(mapped.shape)}"
            )
        rows = Ragged(mapped, self._offsets)
        rows._had_gradient = self._had_gradient or getattr(given, "requires_grad", None) is True
        return rows

    @uses_numpy
    def tolist(self) -> list[list[Any]]:
        """The rows as lists.

        >>> Ragged([7, 8, 9], offsets=[0, 2, 2, 3]).tolist()
        [[7, 8], [], [9]]
        """
        values = self._values.tolist()
        return [values[start:end] for start, end in itertools.pairwise(self._offsets.tolist())]

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        """A copy of the rows as Arrow's `large_list`."""
        return _core.to_arrow(self._values.dtype, self._values.to_argument(), self._offsets)

    def __getstate__(self) -> tuple[Any, Any, Integers]:
        values = self._values
        plain = (
            PackedStrings._wrap(values) if values.dtype in _dtypes.STRINGS else values.to_array()
        )
        return plain, values.nulls, self._offsets

    def __setstate__(self, state: tuple[Any, Any, Integers]) -> None:
        values, nulls, offsets = state
        Ragged.__init__(self, _inputs.read(values, _VALUE).with_nulls(nulls), offsets)

    def __repr__(self) -> str:
        count, *inner = self._values.shape
        kind = self._values.dtype + (shape_text(tuple(inner)) if inner else "")
        return f"<Ragged {kind}, {len(self)} rows, {count} values>"


class _StringsWithNulls:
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
        return _core.to_arrow(self._strings.dtype, self._strings.to_argument(), None)


def has_gradient(source: TensorLike) -> bool:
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
    if not isinstance(source, Ragged):
        return source if isinstance(source, Rows) else read_rows(source, spec)
    values = source._values
    if values.shape[0] == 0 and 0 in values.shape[1:]:  # nothing tells the shape of a key
        values = missing.nulls((values.shape[0], *spec.shape), spec)
    elif values.nulls is not None and values.nulls.all():  # they have no dtype of their own
        values = missing.nulls(values.shape, spec)
    return Rows(values, source._offsets)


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
    offsets, shape = _rules.integers(source, "Offset")
    if len(shape) != 1:
        raise InvalidArgumentError(f"offsets must be a vector, not of shape {shape_text(shape)}")
    return offsets
