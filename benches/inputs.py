"""Inputs that could cost more than their rows, each against a form that cannot."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import ndtable as nt
from timing import in_turns, on_each, report

ENTRIES, ROWS = 10**7, 64
rng = np.random.default_rng(1)

DICTIONARIES: dict[str, Callable[[Any, pa.Array], Any]] = {
    "an Arrow dictionary": pa.DictionaryArray.from_arrays,
    "a pandas Categorical": lambda codes, words: pd.Categorical.from_codes(
        codes, pd.array(pa.chunked_array([words[:9], words[9:]]), "string[pyarrow]")
    ),
    "a polars Enum": lambda codes, words: pl.Series(words).cast(pl.Enum(pl.Series(words)))[codes],
    "a polars Categorical": lambda codes, words: pl.Series(words).cast(pl.Categorical)[codes],
}


def compare(label: str, job: Any, hard: Any, plain: Any, limit: float = 1.5) -> None:
    assert np.array_equal(job(hard) < 0, job(plain) < 0)
    times = in_turns({"hard": partial(job, hard), "plain": partial(job, plain)}, rounds=15)
    report(label, times["hard"] / times["plain"], limit)


DECODERS: dict[str, Callable[[Any], Any]] = {
    "an Arrow dictionary": pa.DictionaryArray.dictionary_decode,
    "a pandas Categorical": lambda column: column.categories.take(column.codes),
    "a polars Enum": lambda column: column.cast(pl.String),
    "a polars Categorical": lambda column: column.cast(pl.String),
}


def against_decoding() -> None:
    words = pa.array([f"word {number}" for number in range(10**6)])
    index = nt.Index.from_keys(words)
    for name, build in DICTIONARIES.items():
        whole, decode = build(rng.integers(0, len(words), 2**22), words), DECODERS[name]
        for rows in (2**6, 2**10, 2**14, 2**18, 2**22):
            # Each call has rows of its own, or the second would find them in the cache.
            starts = rng.integers(0, len(whole) - rows + 1, (2, max(1, 2**16 // rows)))
            ours, theirs = ([whole[at : at + rows] for at in own.tolist()] for own in starts)
            assert np.array_equal(index[ours[0]], index[decode(ours[0])])
            first = on_each(lambda column, decode=decode: index[decode(column)], theirs)
            times = in_turns({"given": on_each(index.__getitem__, ours), "first": first})
            label = f"{rows} rows of {name} of 1M, against decoding"
            # It takes some microseconds to find that a polars column has codes at all.
            limit = 1.5 if "polars" in name and rows == 2**6 else 1.15
            report(label, times["given"] / times["first"], limit)


def main() -> None:
    against_decoding()
    words, index = pa.array(np.arange(ENTRIES)).cast(pa.string()), nt.Index("str")
    codes, few = rng.permutation(ENTRIES)[:ROWS], rng.permutation(ROWS)
    index.add(words.take(codes))
    for name, build in DICTIONARIES.items():
        large, small = build(codes, words), build(few, words.take(codes))
        compare(f"64 rows of {name} of 10M, against one of 64", index.lookup, large, small)

    codes, long = rng.integers(0, 1000, 10**6), [f"{number:x>200}" for number in range(1000)]
    index.add(long[:-1])
    with_null, without = (
        pa.DictionaryArray.from_arrays(codes, [*long[:-1], last]) for last in (None, long[-1])
    )
    compare(
        "A null among a dictionary's entries, against none", index.lookup, with_null, without, 3
    )

    index = nt.Index("int64")
    index.add(np.arange(1000))
    compare(
        "range(10**7), against making its array",
        lambda make: index.lookup(make(ENTRIES)),
        range,
        np.arange,
    )


if __name__ == "__main__":
    main()
