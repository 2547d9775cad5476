"""One list of cases, and every form in which a caller may give their columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from support.table_checks import INTEGERS, TEXT, array


class Case(NamedTuple):
    """A column: its dtype, and its rows, which are scalars, lists of one length, or None."""

    dtype: str
    rows: list

    @property
    def present(self):
        return [row for row in self.rows if row is not None]

    @property
    def shape(self):
        return np.shape(self.present[0])

    @property
    def traits(self):
        """What a form must be able to hold."""
        leaves = np.array(self.present, object).ravel().tolist()
        kind = self.dtype if self.dtype in ("str", "bytes", "bfloat16") else "number"
        flags = {
            "complex" if self.dtype.startswith("complex") else kind: True,
            "null": None in self.rows,
            "vector": bool(self.shape),
            "last NUL": any(leaf[-1:] in ("\0", b"\0") for leaf in leaves if kind in STRINGS),
        }
        return {trait for trait, is_set in flags.items() if is_set}

    def filled(self):
        """The rows as an array, with a row that is present wherever there is a null."""
        return array([self.present[0] if row is None else row for row in self.rows], self.dtype)


STRINGS = {"str", "bytes"}
KEY_CASES = {
    **{
        dtype: Case(dtype, [int(np.iinfo(dtype).max), 0, int(np.iinfo(dtype).min), 1, 0])
        for dtype in INTEGERS
    },
    "beyond float": Case("uint64", [1, 2**63 + 1, 2**53 + 1, 2**53, 2**64 - 1]),
    "integers with nulls": Case("int64", [2**53 + 1, None, 0, 2**53, None, 0]),
    "a null first": Case("uint8", [None, 0, 255]),
    "vectors": Case("int32", [[1, 2], [3, 4], [1, 3], [1, 2]]),
    "vectors with nulls": Case("int64", [None, [5, 6], None, [7, 8], [0, 0]]),
    "matrices": Case("uint8", [[[1, 2], [3, 4]], [[1, 3], [2, 4]], [[0, 0], [0, 0]]]),
    "text": Case("str", ["żółw", "", "abc", "abcd", "x" * 12, "x" * 13, "𝄞" * 40, "abc"]),
    "inner NULs": Case("str", ["k\0x", "k\0y", "k", ""]),
    "last NULs": Case("str", ["z", "z\0", "\0", ""]),
    "text with nulls": Case("str", ["", None, "None", "nan", "y" * 30, None]),
    "text vectors": Case("str", [["ab", "c"], ["a", "bc"], ["", "abc"]]),
    "text vectors with nulls": Case("str", [["", ""], None, ["a", "b"]]),
    "bytes": Case("bytes", [b"\xff\xfe", b"", b"k\0x", b"k", b"\x80" * 30]),
    "bytes with nulls": Case("bytes", [b"z", None, b"z\0", b""]),
}
CASES = KEY_CASES | {
    "bool": Case("bool", [True, False, False, True, True, False, True, True, False]),
    "bools with nulls": Case("bool", [True, None, False]),
    **{
        dtype: Case(dtype, [0.5, -2.0, float("inf"), 0.0])
        for dtype in ("float16", "bfloat16", "float32", "float64")
    },
    "embeddings": Case("float32", [[0.5, 1.0, 1.5], [2.0, 2.5, 3.0], [0.0, 0.0, 0.0]]),
    "complex": Case("complex64", [1 + 2j, -3j, 0j]),
}


def objects(case, null=None):
    column = np.empty(len(case.rows), object)
    for position, row in enumerate(case.rows):
        column[position] = null if row is None else row
    return column


def each_row(case, convert=lambda row: row):
    pairs = zip(case.rows, case.filled(), strict=True)
    return [None if row is None else convert(typed) for row, typed in pairs]


def fixed(case):
    """A plain array, with strings as `U` or `S`."""
    return np.array(case.filled().tolist()) if case.dtype in STRINGS else case.filled()


def strided(plain):
    # np.repeat would do, but spoils text before NumPy 2.2.
    return np.stack([plain[::-1]] * 2, axis=-1)[::-1, ..., 0]


def unaligned(plain):
    return np.frombuffer(b"\0" + plain.tobytes(), plain.dtype, offset=1).reshape(plain.shape)


def swapped(plain):
    return plain.astype(plain.dtype.newbyteorder())


def masked(case):
    column = np.ma.array(case.filled(), mask=False)
    column[[row is None for row in case.rows]] = np.ma.masked
    return column


def arrow(case, strings="{}", lists=lambda item, _: pa.list_(item)):
    name = {"str": strings.format("string"), "bytes": strings.format("binary")}.get(case.dtype)
    kind = getattr(pa, name)() if name else pa.from_numpy_dtype(np.dtype(case.dtype))
    for length in reversed(case.shape):
        kind = lists(kind, length)
    return pa.array(halves(case.rows) if case.dtype == "float16" else case.rows, kind)


def halves(rows):
    """pyarrow 16 makes its float16 only of NumPy's."""
    if isinstance(rows, list | tuple):
        return list(map(halves, rows))
    return None if rows is None else np.float16(rows)


def sliced(build):
    """The form that `build` makes, cut from a longer column at a row that is not on a byte."""
    return lambda case: build(Case(case.dtype, case.rows[::-1][:3] + case.rows * 2))[
        3 : 3 + len(case.rows)
    ]


def chunks(column):
    return [column[:1], column[:0], column[1:2], column[2:]]


def large(case):
    return arrow(case, "large_{}", lambda item, _: pa.large_list(item))


def views(case):
    return arrow(case, "{}_view", pa.list_)


def dictionary(case):
    """A dictionary with repeated and unused entries."""
    count = len(case.rows)
    codes = [None if row is None else count + at for at, row in enumerate(case.rows)]
    entries = arrow(Case(case.dtype, case.rows * 2))
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.uint8()), entries)


def dictionaries(case):
    """Chunks that each have their own dictionary, with the nulls in it."""
    return pa.chunked_array(
        pa.DictionaryArray.from_arrays(pa.array(range(len(chunk)), pa.int16()), chunk)
        for chunk in chunks(arrow(case))
    )


def nullable(case):
    name = case.dtype.title().replace("Ui", "UI").replace("Bool", "boolean").replace("t16", "t32")
    return pd.array(case.rows, name)


def categorical(case):
    categories = list(dict.fromkeys(reversed(case.present)))
    codes = [-1 if row is None else categories.index(row) for row in case.rows]
    dtype = object if case.dtype in STRINGS else case.dtype.replace("float16", "float32")
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(categories, dtype)))


def torch_tensor(case):
    import torch

    return torch.tensor(case.rows, dtype=getattr(torch, case.dtype))


def jax_array(case):
    import jax

    with jax.enable_x64():
        return jax.numpy.asarray(case.filled())


def tensorflow_tensor(case):
    import tensorflow as tf

    return tf.constant(case.rows if case.dtype in STRINGS else case.filled())


class Form(NamedTuple):
    build: Callable
    traits: set
    is_heavy: bool = False


NUMERIC = {"number", "complex", "bfloat16", "vector"}
ANY = NUMERIC | STRINGS | {"null", "last NUL"}
FIXED = ANY - {"null", "last NUL"}
ARROW = ANY - {"complex", "bfloat16"}
TEXTS = {"str", "null", "last NUL"}

FORMS = {
    "list": Form(lambda case: case.rows, ANY),
    "tuple": Form(lambda case: tuple(case.rows), ANY),
    "list of NumPy rows": Form(each_row, ANY),
    "list of masked rows": Form(lambda case: list(masked(case)), ANY),
    "array": Form(Case.filled, ANY - {"null"}),
    "array of fixed width": Form(fixed, FIXED),
    "array strided": Form(lambda case: strided(case.filled()), ANY - {"null"}),
    "array strided of fixed width": Form(lambda case: strided(fixed(case)), FIXED),
    "array in Fortran order": Form(lambda case: np.asfortranarray(fixed(case)), FIXED),
    "array unaligned": Form(lambda case: unaligned(fixed(case)), FIXED),
    "array swapped": Form(lambda case: swapped(fixed(case)), FIXED - {"bfloat16"}),
    "array masked": Form(masked, ANY),
    "array of objects": Form(objects, ANY),
    "array with None": Form(lambda case: np.array(case.rows, type(TEXT)(na_object=None)), TEXTS),
    "packed": Form(
        lambda case: nt.string_join([case.rows], packed=True), STRINGS | {"vector", "last NUL"}
    ),
    "pandas": Form(lambda case: pd.Series(case.filled()), {"number", "complex"}),
    "pandas objects": Form(lambda case: pd.Series(objects(case, pd.NA), dtype=object), ANY),
    "pandas arrays": Form(lambda case: pd.Series(each_row(case), dtype=object), ANY),
    "pandas index": Form(lambda case: pd.Index(objects(case), object), ANY - {"vector"}),
    "pandas nullable": Form(lambda case: pd.Series(nullable(case)), {"number", "null"}),
    "pandas nullable index": Form(lambda case: pd.Index(nullable(case)), {"number", "null"}),
    "pandas str": Form(lambda case: pd.Series(case.rows, dtype="str"), TEXTS),
    "pandas string": Form(lambda case: pd.Series(case.rows, dtype="string[python]"), TEXTS),
    "pandas categorical": Form(categorical, ARROW - {"vector"}),
    "pandas on Arrow": Form(
        lambda case: pd.Series(pd.arrays.ArrowExtensionArray(arrow(case))), ARROW
    ),
    "pyarrow": Form(arrow, ARROW),
    "pyarrow scalars": Form(lambda case: list(arrow(case)), ARROW),
    "pyarrow sliced": Form(sliced(arrow), ARROW),
    "pyarrow large": Form(sliced(large), ARROW),
    "pyarrow views and fixed lists": Form(sliced(views), ARROW),
    "pyarrow chunked": Form(lambda case: pa.chunked_array(chunks(arrow(case))), ARROW),
    "pyarrow chunked views": Form(lambda case: pa.chunked_array(chunks(views(case))), ARROW),
    "pyarrow dictionary": Form(sliced(dictionary), ARROW),
    "pyarrow dictionaries": Form(dictionaries, ARROW),
    "polars": Form(sliced(lambda case: pl.Series(arrow(case))), ARROW),
    "polars arrays": Form(sliced(lambda case: pl.Series(views(case))), ARROW),
    "polars chunked": Form(
        lambda case: pl.concat(chunks(pl.Series(views(case))), rechunk=False), ARROW
    ),
    "polars categorical": Form(lambda case: pl.Series(case.rows, dtype=pl.Categorical), TEXTS),
    "polars objects": Form(lambda case: pl.Series(case.rows, dtype=pl.Object), ANY - {"vector"}),
    "torch": Form(torch_tensor, NUMERIC, is_heavy=True),
    "torch rows": Form(lambda case: list(torch_tensor(case)), NUMERIC, is_heavy=True),
    "jax": Form(jax_array, NUMERIC, is_heavy=True),
    "tensorflow": Form(tensorflow_tensor, ANY - {"null"}, is_heavy=True),
}


def columns(cases):
    """Parameters: each of `cases` with each form that can hold it."""
    return [
        pytest.param(
            case, form.build, id=f"{form_name}-{name}", marks=[pytest.mark.heavy] * form.is_heavy
        )
        for name, case in cases.items()
        for form_name, form in FORMS.items()
        if case.traits <= form.traits
    ]
