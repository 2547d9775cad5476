"""Dtypes, sizes and comparisons that the tests of tables share."""

import contextlib
import re

import ml_dtypes
import numpy as np
import pytest

TEXT = np.dtypes.StringDType()
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]
KEY_DTYPES = [*INTEGERS, "str", "bytes"]
VALUE_DTYPES = [*NUMBERS, "str", "bytes"]

# A chunk and the longest list that is read at once; the release of the GIL; one thread's task;
# writes on two threads; a block.
THRESHOLDS = (256, 2048, 8192, 16384, 65536)
SIZES_AT_THRESHOLDS = [size + step for size in THRESHOLDS for step in (-1, 0, 1)]


def array(items, dtype):
    """`items` as ndtable would return them in `dtype`."""
    return np.array(
        items, {"str": TEXT, "bytes": object, "bfloat16": ml_dtypes.bfloat16}.get(dtype, dtype)
    )


def numbered(numbers, dtype):
    """An element of `dtype` for each number. Some of the strings are too long to lie inline."""
    numbers = np.asarray(numbers)
    if dtype not in ("str", "bytes"):
        return numbers.astype(array([], dtype).dtype)
    texts = [f"{number}{'é' * (number % 17)}" for number in numbers.ravel().tolist()]
    strings = texts if dtype == "str" else [text.encode() for text in texts]
    return array(strings, dtype).reshape(numbers.shape)


def assert_same(got, expected):
    """Equal in dtype, shape and elements. NumPy's own comparison stops at a NUL in a string."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tolist() == expected.tolist()


def entries(table):
    """The export as pairs of Python objects, in its order."""
    keys, values = table.export()
    return list(zip(keys.tolist(), values.tolist(), strict=True))


def raises(error, message):
    """Expects `error` with exactly `message`."""
    return pytest.raises(error, match=f"^{re.escape(message)}$")


@contextlib.contextmanager
def refused(table, error, match):
    """Expects `error`, and then the table as it was."""
    before = entries(table), table.nbytes
    with pytest.raises(error, match=match):
        yield
    assert (entries(table), table.nbytes) == before
