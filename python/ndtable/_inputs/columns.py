"""Columns of pandas, and of any library that exports Arrow. None of them is imported here."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from .. import _core, _dtypes
from .._errors import DTypeError, InvalidArgumentError
from .._tensor import Flags, Integers, Spec, Tensor
from .frameworks import is_instance

Reader: TypeAlias = Callable[[Any, Spec], Tensor]


def mask_missing(source: Any, spec: Spec) -> Any:
    """`source` with a mask, if it is a pandas object column in which NaN may mark a missing row.

    Among single floats NaN is a value, and among strings Rust takes it as null in the same pass.
    """
    if not is_instance(source, "pandas", "Series", "Index") or source.dtype != object:
        return source
    if not spec.shape and spec.dtype not in _dtypes.INTEGERS:
        return source
    rows = source.to_numpy()
    missing = sys.modules["pandas"].isna(rows)
    if missing.all():
        return np.full(rows.shape + spec.shape, None)
    return np.ma.MaskedArray(rows, missing)


def unwrap(source: Any) -> Any:
    """What a pandas column or a library's scalar holds, with no copy and never through float."""
    if is_instance(source, "pandas", "Series", "Index"):
        source = source.to_numpy() if isinstance(source.dtype, np.dtype) else source.array
    if is_instance(source, "pandas.arrays", "ArrowExtensionArray"):
        return source.__arrow_array__()
    if is_instance(source, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
        numbers = source.to_numpy(source.dtype.numpy_dtype, na_value=source.dtype.type(0))
        return np.ma.MaskedArray(numbers, source.isna())
    if is_instance(source, "pandas.arrays", "StringArray"):
        return np.asarray(source, None if len(source) else _dtypes.to_numpy("str"))
    if is_instance(source, "pandas.api.typing", "NAType", "NaTType"):
        return None
    if is_instance(source, "pyarrow", "Scalar"):
        return source.as_py()
    if is_instance(source, "polars", "Series") and source.dtype.is_object():
        return source.to_list()  # its Arrow form holds pointers
    if is_instance(source, "pandas", "DataFrame") or is_instance(source, "polars", "DataFrame"):
        raise DTypeError("A DataFrame is not one array; give one column, or frame.to_numpy()")
    return source


def read(source: Any, spec: Spec, read_other: Reader) -> Tensor | None:
    """`source`, if it is a column that NumPy cannot stand in for."""
    reader = _ColumnReader(spec, read_other)
    if is_instance(source, "pandas", "Categorical"):
        categories = source.categories
        return reader.dictionary(
            source.codes.astype(np.int64),
            source.isna(),
            len(categories),
            lambda used: read_other(categories.take(used), spec),
        )
    if hasattr(source, "__arrow_c_array__") or hasattr(source, "__arrow_c_stream__"):
        column = _core.ArrowColumn(source)
        if column.kind == "null":  # each row stands for a whole key or value
            return reader.all_null(len(column), *spec.shape)
        return reader.arrow(column)
    return None


class _ColumnReader:
    def __init__(self, spec: Spec, read_other: Reader) -> None:
        self._spec = spec
        self._read_other = read_other

    def arrow(self, column: _core.ArrowColumn) -> Tensor:
        match column.kind:
            case "null":
                return self.all_null(len(column))
            case "dictionary":
                return self._arrow_dictionary(column)
            case "list":
                return self._arrow_lists(column)
            case dtype:
                return Tensor(column.elements(), dtype, (len(column),), column.nulls())

    def dictionary(
        self, codes: Integers, nulls: Flags | None, size: int, take: Callable[[Integers], Tensor]
    ) -> Tensor:
        """The column whose `codes` number the `size` entries that `take` picks from."""
        nulls = nulls if nulls is not None and nulls.any() else None
        used, ranks = _core.first_uses(codes, nulls, size)
        entries = take(used)
        if len(used) == 0 and len(codes) > 0:
            return self.all_null(len(codes), *entries.shape[1:])
        if entries.nulls is not None or len(entries.shape) > 1:
            return entries.take(ranks.astype(np.int64), nulls)
        return replace(entries, shape=(len(codes),), nulls=nulls, codes=ranks)

    def _arrow_dictionary(self, column: _core.ArrowColumn) -> Tensor:
        dictionaries, places = column.dictionaries()
        codes = np.asarray(column.elements()).astype(np.int64)
        if len(places) > 1:  # make each chunk's codes number the dictionaries end to end
            lengths, starts, sizes = np.array(places).T
            is_valid = (codes >= 0) & (codes < np.repeat(sizes, lengths))
            codes = np.where(is_valid, codes + np.repeat(starts, lengths), -1)
        entries = self.arrow(dictionaries).decoded()
        return self.dictionary(codes, column.nulls(), len(dictionaries), entries.take)

    def _arrow_lists(self, column: _core.ArrowColumn) -> Tensor:
        child, lengths = column.lists()
        items, nulls, rows = self.arrow(child).decoded(), column.nulls(), len(column)
        inner = items.shape[1:]
        width = lengths if isinstance(lengths, int) else self._shared_length(lengths, nulls, inner)
        if nulls is not None and nulls.all():
            return self.all_null(rows, width, *inner)
        if nulls is not None and np.any(lengths != width):  # null lists may be of any length
            picks = (np.cumsum(lengths) - lengths)[:, None] + np.arange(width)
            items = items.take(picks.ravel(), np.repeat(nulls, width))
        return items.reshaped((rows, width, *inner)).with_nulls(nulls)

    def _shared_length(self, lengths: Integers, nulls: Flags | None, inner: tuple[int, ...]) -> int:
        present = np.arange(len(lengths)) if nulls is None else np.flatnonzero(~nulls)
        if len(present) == 0:  # no list shows it, so it is whatever is needed
            wanted = self._spec.shape[: len(self._spec.shape) - len(inner)]
            return wanted[-1] if wanted else 0
        length = int(lengths[present[0]])
        if len(others := present[lengths[present] != length]):
            raise InvalidArgumentError(
                f"The lists of a column must be of one length, but the one at position {others[0]} "
                f"has {lengths[others[0]]} items, not {length}"
            )
        return length

    def all_null(self, *shape: int) -> Tensor:
        return self._read_other(np.full(shape, None), self._spec)
