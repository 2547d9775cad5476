"""The columns and scalars of libraries that are known by name. None of them is imported here."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.tensor import Reader, Spec, Tensor, if_any
from .._util.imported import is_instance
from . import arrow, dictionaries, zones

# Polars decodes so many rows in about the time that it takes to give their codes.
_MOST_ROWS_TO_DECODE = 2**14


def unwrap(source: Any) -> Any:
    """What a library's column or scalar holds, with no copy and never through float."""
    if is_instance(source, "xarray", "DataArray", "Variable"):
        source = source.data
    if is_instance(source, "pandas", "Series", "Index"):
        if isinstance(source.dtype, np.dtype):
            return zones.marked(source.to_numpy(), (False,))
        source = source.array
    if is_instance(source, "pandas", "Categorical"):  # early, as the checks below take microseconds
        return source
    if is_instance(source, "pandas.arrays", "ArrowExtensionArray"):
        return source.__arrow_array__()
    if is_instance(source, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
        numbers = source.to_numpy(source.dtype.numpy_dtype, na_value=source.dtype.type(0))
        return np.ma.MaskedArray(numbers, source.isna())
    if is_instance(source, "pandas.arrays", "DatetimeArray", "TimedeltaArray"):
        is_zoned = getattr(source, "tz", None) is not None
        return zones.marked(source.to_numpy(source.dtype.base), (is_zoned,))  # in UTC, if it is
    if is_instance(source, "pandas.arrays", "StringArray"):
        return np.asarray(source, None if len(source) else dtypes.to_numpy("str"))
    if is_instance(source, "pandas.api.typing", "NAType", "NaTType"):
        return None
    if is_instance(source, "pyarrow", "Scalar"):
        return _from_arrow_scalar(source)
    if is_instance(source, "pandas", "DataFrame") or is_instance(source, "polars", "DataFrame"):
        raise arrow.not_one_array(source)
    _core.ArrowColumn.check_library(source)
    return source


def resolve(source: Any, spec: Spec, read: Reader) -> Any:
    """`source` as a tensor or a list, if it is a column whose protocols would be wrong or slow."""
    if is_instance(source, "pandas", "Categorical"):
        return _read_categorical(source, spec, read)
    if is_instance(source, "polars", "Series"):
        return _resolve_polars(source, spec)
    if is_instance(source, "datasets", "Column"):
        rows = source[:]  # in the dataset's format, and far sooner than one by one
        return rows if isinstance(rows, list) else read(rows, spec)
    return None


def _from_arrow_scalar(scalar: Any) -> Any:
    """As Python objects. pyarrow would give an extension type's storage, and cut times short."""
    if not (scalar.is_valid and _needs_own_reading(scalar.type)):
        plain = scalar.as_py()
        if isinstance(plain, float):  # as a key, a Python float would be rounded
            return np.float64(plain)
        if not isinstance(plain, list) or not _holds_floats(scalar.type):
            return plain
    pyarrow = sys.modules["pyarrow"]
    if isinstance(scalar, pyarrow.DictionaryScalar):
        return _from_arrow_scalar(scalar.value)
    is_list = isinstance(scalar, pyarrow.ListScalar)
    if isinstance(scalar, pyarrow.ExtensionScalar):  # which pyarrow 16 cannot repeat
        array = pyarrow.ExtensionArray.from_storage(scalar.type, pyarrow.repeat(scalar.value, 1))
    else:
        array = scalar.values if is_list else pyarrow.repeat(scalar, 1)
    rows = zones.to_list(arrow.read(arrow.require_column(array), Spec("Row")))
    return rows if is_list else rows[0]


def _holds_floats(kind: Any) -> bool:
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return bool(sys.modules["pyarrow"].types.is_floating(kind))


def _needs_own_reading(kind: Any) -> bool:
    while kind is not None and not (hasattr(kind, "extension_name") or hasattr(kind, "unit")):
        kind = getattr(kind, "value_type", None)
    return kind is not None


def _read_categorical(column: Any, spec: Spec, read: Reader) -> Tensor:
    codes, categories = column.codes.astype(np.int64), column.categories
    nulls = if_any(codes < 0)
    if getattr(categories.dtype, "storage", None) == "pyarrow":
        entries = arrow.require_column(categories.array.__arrow_array__())
        return arrow.read_codes(entries, codes, nulls, spec)
    if nulls is None and len(codes) <= len(categories):  # too few rows repeat for codes to pay
        return read(categories.take(codes), spec)
    return dictionaries.read(
        codes, nulls, len(categories), lambda rows: read(categories.take(codes[rows]), spec), spec
    )


def _resolve_polars(series: Any, spec: Spec) -> Any:
    # The dtype and the export of an Enum or a Categorical visit every category.
    if _core.may_hold_codes(series):
        # Polars casts no extension type, so that is left to its export.
        with suppress(sys.modules["polars"].exceptions.ComputeError):
            return _read_polars_text(series, spec)
    # The Arrow form of objects holds their addresses.
    return series.to_list() if series.dtype.is_object() else None


def _read_polars_text(series: Any, spec: Spec) -> Tensor:
    def decoded(rows: Any) -> Tensor:
        return arrow.read(arrow.require_column(rows.cast(sys.modules["polars"].String)), spec)

    if len(series) <= _MOST_ROWS_TO_DECODE:
        return decoded(series)
    physical = series.to_physical()
    if not physical.dtype.is_integer() or len(series) <= 2 * (size := physical.max() + 1):
        return decoded(series)
    codes = arrow.read(arrow.require_column(physical), Spec("Code"))
    return dictionaries.read(
        codes.numbers.astype(np.int64),
        codes.nulls,
        size,
        lambda rows: decoded(series.gather(rows)),
        spec,
    )
