"""Dtypes. Inside the package a dtype is its name, with "str" for text and "bytes" for bytes."""

from typing import Any

import numpy as np

from ._arguments import shown
from ._errors import DTypeError

INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = frozenset({"float16", "bfloat16", "float32", "float64"})
COMPLEX = frozenset({"complex64", "complex128"})
STRINGS = frozenset({"str", "bytes"})
NUMBERS = INTEGERS | FLOATS | COMPLEX | {"bool"}

# NumPy works a name out anew each time, in Python.
_NAMES = {np.dtype(name): name for name in NUMBERS - {"bfloat16"}}
_ALIASES = {"string": "str", "bfloat16": "bfloat16"} | {
    f"q{name}": name for name in ("int8", "uint8", "int16", "uint16", "int32")
}


def parse(dtype: Any) -> str:
    """The name of a dtype argument."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    elif hasattr(dtype, "as_datatype_enum"):  # TensorFlow, whose strings are bytes
        dtype = "bytes" if dtype.name == "string" else dtype.name
    if isinstance(dtype, str) and dtype in _ALIASES:
        return _ALIASES[dtype]
    try:
        name = name_of(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError, LookupError, OverflowError, RecursionError):
        raise DTypeError(f"Unsupported dtype {shown(dtype)}") from None
    if name == "object":
        raise DTypeError("The dtype object could mean text or bytes; give str or bytes")
    return supported(name)


def supported(name: str) -> str:
    if name not in NUMBERS and name not in STRINGS:
        raise DTypeError(f"Unsupported dtype {name}")
    return name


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
