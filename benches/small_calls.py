"""Calls with 64 keys from other libraries, against converting them by hand first."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch

import ndtable as nt
from timing import distinct_words, in_turns, on_each, report

ENTRIES, KEYS, CALLS, TARGET = 100_000, 64, 2000, 0.7
rng = np.random.default_rng(1)

Case = tuple[str, nt.Index, list[Any], Callable[[Any], Any]]


def sliced(column: Any) -> list[Any]:
    return [column[start : start + KEYS] for start in range(0, CALLS * KEYS, KEYS)]


def cases() -> Iterator[Case]:
    """Each title, the index, the batches, and the quickest way to convert one."""
    index, keys = nt.Index.from_keys(np.arange(ENTRIES)), rng.integers(ENTRIES, size=CALLS * KEYS)
    narrow = keys.astype(np.int32)
    yield "a torch tensor", index, sliced(torch.from_numpy(keys)), torch.Tensor.numpy
    yield "int32", index, sliced(narrow), lambda keys: keys.astype(np.int64)
    yield "torch int32", index, sliced(torch.from_numpy(narrow)), lambda keys: keys.long().numpy()
    yield "a pyarrow array", index, sliced(pa.array(keys)), pa.Array.to_numpy
    yield "a pandas Series", index, sliced(pd.Series(keys)), lambda keys: keys.values
    yield "a polars Series", index, sliced(pl.Series(keys)), pl.Series.to_numpy

    voxels = rng.integers(2**20, size=(ENTRIES, 3))
    index, rows = nt.Index.from_keys(voxels, key_ndim=1), list(torch.from_numpy(voxels[keys]))
    yield "a list of torch rows", index, sliced(rows), lambda rows: torch.stack(rows).numpy()

    words = pa.array(distinct_words(10 * ENTRIES).astype(str))
    index, codes = nt.Index.from_keys(words[:ENTRIES]), words.dictionary_encode().take(keys)
    column = words.take(keys)
    yield (
        "pandas strings",
        index,
        sliced(column.to_pandas()),
        lambda keys: keys.array.__arrow_array__(),
    )
    yield "polars strings", index, sliced(pl.Series(column)), pl.Series.to_list
    yield "an Arrow dictionary of 1M", index, sliced(codes), pa.DictionaryArray.dictionary_decode
    yield "a pandas Categorical of 1M", index, sliced(codes.to_pandas()), decoded_categorical
    categorical = pl.Series(words).cast(pl.Categorical)[keys]
    yield (
        "a polars Categorical of 1M",
        index,
        sliced(categorical),
        lambda keys: keys.cast(pl.String),
    )


def decoded_categorical(keys: Any) -> Any:
    return keys.array.categories.array.take(keys.array.codes).__arrow_array__()


def measure(title: str, index: nt.Index, batches: list[Any], convert: Callable[[Any], Any]) -> None:
    calls = {
        "direct": on_each(
            lambda keys: index.lookup(keys), batches
        ),  # so that both pay for a lambda
        "by hand": on_each(lambda keys: index.lookup(convert(keys)), batches),
    }
    assert np.array_equal(calls["direct"](), calls["by hand"]())
    times = in_turns(calls, rounds=15)
    label = f"64 keys as {title}, {times['direct'] / CALLS * 1e6:.1f} µs"
    report(label, times["by hand"] / times["direct"], TARGET, is_floor=True)


if __name__ == "__main__":
    for case in cases():
        measure(*case)
