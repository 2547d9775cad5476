"""Records, times, a MultiIndex and packed strings, each against its peers or its plain form."""

from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import ndtable as nt
from timing import distinct_integers, distinct_words, in_turns, keys_and_queries, report

ENTRIES, QUERIES, ROUNDS = 10**6, 2 * 10**6, 9
rng = np.random.default_rng(1)


def sales(count: int) -> Any:
    """Distinct rows of one of 10,000 stores, one of 100,000 products and one of 1,000 days."""
    numbers = rng.permutation(np.unique(rng.integers(0, 10**12, count + count // 10)))[:count]
    rows = np.empty(count, [("store", "S22"), ("sku", "int64"), ("day", "M8[D]")])
    rows["store"] = distinct_words(10**4)[numbers % 10**4]
    rows["sku"], rows["day"] = 10**7 + numbers // 10**4 % 10**5, 19_000 + numbers // 10**9
    return rows


def as_polars(rows: Any) -> pl.DataFrame:
    frame = pl.DataFrame({name: np.ascontiguousarray(rows[name]) for name in rows.dtype.names})
    return frame.with_columns(pl.col("store").cast(pl.String))


def records() -> None:
    keys, queries = map(as_polars, keys_and_queries(sales, ENTRIES, QUERIES))
    index, numbered = nt.Index.from_keys(keys), keys.with_row_index("id")
    levels, frame = pd.MultiIndex.from_frame(keys.to_pandas()), queries.to_pandas()
    factorized = pd.MultiIndex.from_frame(frame)

    def join() -> pl.Series:
        return queries.join(numbered, keys.columns, "left", maintain_order="left")["id"]

    ids = index.lookup(queries)
    assert np.array_equal(ids, join().cast(pl.Int64).fill_null(-1))
    assert np.array_equal(ids, levels.get_indexer(factorized))
    assert np.array_equal(ids, index.lookup(factorized))
    calls = {
        "ndtable": lambda: index.lookup(queries),
        "polars": join,
        "pandas": lambda: levels.get_indexer(pd.MultiIndex.from_frame(frame)),
        "ndtable, factorized": lambda: index.lookup(factorized),
        "pandas, factorized": lambda: levels.get_indexer(factorized),
    }
    times = in_turns(calls, ROUNDS)
    print("; ".join(f"{name} {time / QUERIES * 1e9:.0f} ns" for name, time in times.items()))
    ratio = min(times["polars"], times["pandas"]) / times["ndtable"]
    report("2M records in 1M, from columns: the faster peer over us", ratio, 4, is_floor=True)
    # Making a MultiIndex hashes every column, which is half of the job.
    ratio = times["pandas, factorized"] / times["ndtable, factorized"]
    report("The same from a ready MultiIndex: pandas over us", ratio, 1, is_floor=True)


def compare(label: str, ours: Any, plain: Any, limit: float) -> None:
    assert np.array_equal(ours(), plain())
    times = in_turns({"ours": ours, "plain": plain}, ROUNDS)
    report(label, times["ours"] / times["plain"], limit)


def times() -> None:
    keys, queries = keys_and_queries(distinct_integers, ENTRIES, QUERIES)
    integers, instants = nt.Index.from_keys(keys), nt.Index.from_keys(keys.view("M8[ns]"))
    for form in (np.asarray, pd.Series, pa.array):
        plain, timed = form(queries), form(queries.view("M8[ns]"))
        compare(
            f"Times as {form.__module__}.{form.__name__}, over int64",
            lambda timed=timed: instants.lookup(timed),
            lambda plain=plain: integers.lookup(plain),
            1.2,
        )


def packed_strings() -> None:
    words = pa.array(distinct_words(ENTRIES).astype(str))
    index, ids = nt.Index.from_keys(words), rng.integers(0, ENTRIES, QUERIES)
    compare(
        "keys_at(packed=True) into Arrow, over pyarrow.take",
        lambda: pa.array(index.keys_at(ids, packed=True)),
        lambda positions=pa.array(ids): words.take(positions),  # noqa: B008
        1,
    )


def multi_index() -> None:
    cells = np.stack(np.unravel_index(rng.permutation(2 * ENTRIES), (200, 100, 100)), axis=1)
    keys, queries = keys_and_queries(lambda count: cells[:count], ENTRIES, QUERIES)
    index, levels = nt.Index.from_keys(keys, key_ndim=1), pd.MultiIndex.from_arrays(queries.T)
    compare(
        "A MultiIndex as vector keys, over its array",
        lambda: index.lookup(levels),
        lambda: index.lookup(queries),
        3,
    )


if __name__ == "__main__":
    records()
    times()
    packed_strings()
    multi_index()
