"""Dictionary columns, which are decoded if few rows repeat, and else read by their codes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ndtable as nt
from support.memory import MIB, address_space

WORDS = [f"word {number:{'x' if number % 2 else ''}>{number % 30 + 1}}" for number in range(3000)]


def column_of(codes, entries):
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), entries)


@pytest.mark.parametrize("rows", [1, 65, 3000, 20_000])
@pytest.mark.parametrize(
    "entries",
    [
        pa.array([*WORDS, None]),
        pa.array([*WORDS, None], pa.large_string())[7:],
        pa.array([*WORDS, None], pa.string_view()),
        pa.array([*(b"%5d" % number for number in range(3000)), None], pa.binary(5)),
        pa.array([*range(3000), None], pa.int16())[7:],
    ],
    ids=lambda entries: str(entries.type),
)
def test_a_dictionary_column_is_its_rows(entries, rows):
    random, plain = np.random.default_rng(rows), entries.to_pylist()
    codes = random.integers(0, len(entries), rows)
    codes[5::9], codes[7::11] = -1, len(entries) - 1
    keys = [None if code < 0 else plain[code] for code in codes]
    whole, dtype = column_of(codes, entries), "int64" if entries.type == pa.int16() else "bytes"
    # The second chunk has a dictionary of its own.
    turned = column_of(
        np.where(codes < 0, -1, len(plain) - 1 - codes), pa.array(plain[::-1], entries.type)
    )
    expected = nt.Index(dtype).add(keys, null_id=-1).tolist()
    for column in (whole, pa.chunked_array([whole[: rows // 2], turned[rows // 2 :]])):
        index, records = nt.Index(dtype), nt.Index({"field": dtype})
        assert index.add(column, null_id=-1).tolist() == index[keys].tolist() == expected
        assert records.add({"field": column}, null_id=-1).tolist() == expected


@pytest.mark.parametrize("dtype", [object, "string[pyarrow]"])
@pytest.mark.parametrize("codes", [[2, 0], [2, -1, 0], [1, 2] * 3000])
def test_a_categorical_is_its_rows(codes, dtype):
    column = pd.Categorical.from_codes(codes, pd.Index(WORDS[:3], dtype=dtype))
    assert nt.Index.from_keys(WORDS)[pd.Series(column)].tolist() == codes


@pytest.mark.linux
def test_a_long_entry_is_not_copied_for_each_row():
    long = "x" * MIB
    column, index = column_of(np.zeros(2000, int), [long]), nt.Index.from_keys([long])
    with address_space(256 * MIB):
        assert not index[column].any()
