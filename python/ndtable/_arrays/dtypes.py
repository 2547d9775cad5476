"""Dtypes. Inside the package a dtype is its name, with "str" for text and "bytes" for bytes."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _core
from .._errors import DTypeError
from .._util.arguments import shown
from .._util.imported import is_instance

INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = frozenset({"float16", "bfloat16", "float32", "float64"})
COMPLEX = frozenset({"complex64", "complex128"})
STRINGS = frozenset({"str", "bytes"})
NUMBERS = INTEGERS | FLOATS | COMPLEX | {"bool"}
_TIME_KINDS, UNITS = ("datetime64", "timedelta64"), ("D", "h", "m", "s", "ms", "us", "ns")
TIMES = frozenset(f"{kind}[{unit}]" for kind in _TIME_KINDS for unit in UNITS)
RECORD = "record"

_SECONDS = {"W": 604_800, "D": 86_400, "h": 3_600, "m": 60}
_ATTOSECONDS = {unit: 10**18 * seconds for unit, seconds in _SECONDS.items()} | {
    unit: 1000**power for power, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))
}

# A cache, as `np.dtype.name` is slow.
_NAMES = {np.dtype(name): name for name in NUMBERS - {"bfloat16"} | TIMES}
_ALIASES = {"string": "str", "bfloat16": "bfloat16"} | {
    f"q{name}": name for name in ("int8", "uint8", "int16", "uint16", "int32")
}


def parse(dtype: Any) -> str:
    """The name of a dtype argument."""
    if isinstance(dtype, Mapping):
        raise DTypeError(
            "Only the keys of ndtable's own tables can be records, and not nested ones"
        )
    if _names_fields(dtype):
        raise DTypeError("A record's dtype is a dict of names to dtypes, and only a key can be one")
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    elif hasattr(dtype, "as_datatype_enum"):  # TensorFlow, whose strings are bytes
        dtype = "bytes" if dtype.name == "string" else dtype.name
    elif not isinstance(dtype, str):
        dtype = _from_frame_library(dtype)
    if isinstance(dtype, str) and dtype in _ALIASES:
        return _ALIASES[dtype]
    try:
        name = name_of(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError, LookupError, OverflowError, RecursionError):
        raise _unsupported(dtype) from None
    if name == "object" and isinstance(dtype, type) and dtype not in (object, np.object_):
        raise _unsupported(dtype)
    if name == "object":
        raise DTypeError("The dtype object could mean text or bytes; give str or bytes")
    return supported(name)


def _names_fields(dtype: Any) -> bool:
    is_structured = isinstance(dtype, np.dtype) and dtype.names is not None
    is_schema = is_instance(dtype, "pyarrow", "Schema") or is_instance(dtype, "pandas", "Series")
    return is_structured or is_schema


def _unsupported(dtype: Any) -> DTypeError:
    return DTypeError(
        f"Unsupported dtype {shown(dtype)}; give one such as 'int64', 'str', 'bytes' or "
        "'datetime64[us]'"
    )


def parse_timeless(dtype: Any) -> str:
    """As `parse`, for the functions that follow TensorFlow, which has no time dtypes."""
    if (name := parse(dtype)) in TIMES:
        raise DTypeError(f"Unsupported dtype {name}: only tables hold times")
    return name


def _from_frame_library(dtype: Any) -> Any:
    """What a column of `dtype` holds, if that is one of pandas, pyarrow or polars."""
    if is_instance(dtype, "pandas", "CategoricalDtype") and dtype.categories is not None:
        is_text = dtype.categories.inferred_type == "string"  # which pandas 2 keeps as objects
        return "str" if is_text else _from_frame_library(dtype.categories.dtype)
    if is_instance(dtype, "pandas", "ArrowDtype"):
        return _from_frame_library(dtype.pyarrow_dtype)
    if is_instance(dtype, "pandas", "StringDtype"):
        return "str"
    if is_instance(dtype, "pandas", "DatetimeTZDtype"):
        return dtype.base
    if is_instance(dtype, "pandas.api.extensions", "ExtensionDtype"):
        return getattr(dtype, "numpy_dtype", dtype)
    if is_instance(dtype, "pyarrow", "DataType"):
        return _held_by(sys.modules["pyarrow"].nulls(0, dtype), dtype)
    if is_instance(dtype, "polars.datatypes", "DataType", "DataTypeClass"):
        polars = sys.modules["polars"]
        return object if dtype == polars.Object else _held_by(polars.Series(dtype=dtype), dtype)
    return dtype


def _held_by(empty: Any, dtype: Any) -> str:
    column = _core.ArrowColumn.of(empty)
    while column is not None and column.kind == "dictionary":
        column = column.dictionary()[0]
    if column is None or column.kind in ("list", "null"):
        raise DTypeError(
            f"Unsupported dtype {shown(dtype)}; give lists as a dtype and a shape, "
            "and structs as a dict of dtypes"
        )
    return column.kind


def supported(name: str) -> str:
    if name in NUMBERS or name in STRINGS or name in TIMES:
        return name
    advice = f"; give times one of the units {', '.join(UNITS)}" if time_kind(name) else ""
    raise DTypeError(f"Unsupported dtype {name}{advice}")


def nearest_time(dtype: np.dtype[Any]) -> str:
    """The supported dtype with the longest unit that holds any time of `dtype`, or else the
    shortest. A month of a duration has no length, and is refused when it is cast."""
    unit, multiple = np.datetime_data(dtype)
    kind = time_kind(dtype.name)
    if unit in ("Y", "M", "generic"):
        return f"{kind}[D]"
    length = _ATTOSECONDS[unit] * multiple
    return f"{kind}[{next((own for own in UNITS if length % _ATTOSECONDS[own] == 0), 'ns')}]"


def time_kind(name: str | None) -> str | None:
    """The name without its unit, if it is that of a time in any unit."""
    kind = (name or "").partition("[")[0]
    return kind if kind in _TIME_KINDS else None


def kind_of(name: str) -> str:
    """What the dtypes have in common whose keys can be compared."""
    return time_kind(name) or ("str" if name in STRINGS else "number")


def name_of(dtype: np.dtype[Any]) -> str:
    """The name of any NumPy dtype, supported or not."""
    if dtype.kind in "UT":
        return "str"
    return "bytes" if dtype.kind == "S" else _NAMES.get(dtype) or dtype.name


def to_numpy(name: str) -> np.dtype[Any]:
    if name == "str":
        return np.dtypes.StringDType()
    scalar: Any = name
    if name == "bfloat16":
        import ml_dtypes  # slow to import, and seldom needed

        scalar = ml_dtypes.bfloat16
    dtype: np.dtype[Any] = np.dtype(scalar)
    return dtype
