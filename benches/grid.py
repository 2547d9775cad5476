"""Everyday batches: Zipf keys from small and large vocabularies, in small and large batches."""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ndtable as nt
from compare import checked_calls
from peers import arraykit_map, arrow, faiss_table, numba_dict, pa, pandas_index, pc, pd, pl
from timing import Call, distinct_integers, distinct_words, in_turns, on_each, zipf_ranks
from workloads import Sides

VOCABULARIES, SIZES = (100, 10_000, 1_000_000), (1_000, 64_000, 2_000_000)
KEYS_IN_A_TURN, ROUNDS = 500_000, 7
WORST_TARGET, MEAN_TARGET = 1, 2


class Data(NamedTuple):
    dtype: str
    vocabulary: NDArray[Any]
    batches: list[NDArray[Any]]

    def native(self, keys: NDArray[Any]) -> Any:
        return arrow(keys) if self.dtype == "str" else keys

    def column(self, keys: NDArray[Any]) -> Any:
        return pa.array(self.native(keys))

    def objects(self, keys: NDArray[Any]) -> Any:
        return keys.astype(object) if self.dtype == "str" else keys

    def each(self, call: Callable[[Any], Any], form: Callable[[Any], Any]) -> Call:
        return on_each(call, map(form, self.batches))

    def sides(self, ours: Callable[[Any], Any], peers: dict[str, Any], comparable: Any) -> Sides:
        return Sides(sum(map(len, self.batches)), self.each(ours, self.native), peers, comparable)


def add(data: Data) -> Sides:
    dtype = data.dtype

    def series(keys: NDArray[Any]) -> Any:
        return arrow(keys).to_pandas() if dtype == "str" else keys

    def ids(result: Any) -> Any:
        return np.asarray(
            result[0] if isinstance(result, tuple) else getattr(result, "indices", result)
        )

    peers = {
        "pyarrow": partial(data.each, pc.dictionary_encode, data.column),
        "pandas": partial(data.each, pd.factorize, series),
    }
    if dtype == "int64":
        peers["numba"] = lambda: data.each(numba_dict.factorize, np.asarray)
    return data.sides(lambda keys: nt.Index(dtype).add(keys), peers, ids)


def accumulate(data: Data) -> Sides:
    dtype = data.dtype

    def count(keys: Any) -> nt.HashTable:
        table = nt.HashTable(dtype, "int64")
        table.accumulate(keys, 1)
        return table

    def counts(result: Any) -> Any:
        if isinstance(result, nt.HashTable):
            return np.sort(result.export()[1])
        return np.sort(result.field("counts") if isinstance(result, pa.Array) else result["count"])

    def series(keys: NDArray[Any]) -> Any:
        return pl.Series(data.column(keys))

    peers = {
        "pyarrow": partial(data.each, pc.value_counts, data.column),
        "polars": partial(data.each, pl.Series.value_counts, series),
    }
    return data.sides(count, peers, counts)


def lookup(data: Data) -> Sides:
    def with_pandas() -> Call:
        index = pandas_index(data.objects(data.vocabulary))
        return data.each(index.get_indexer, lambda keys: pd.Index(data.objects(keys)))

    def with_pyarrow() -> Call:
        return data.each(partial(pc.index_in, value_set=data.column(data.vocabulary)), data.column)

    def with_arraykit() -> Call:
        return data.each(arraykit_map(data.vocabulary).get_all, np.asarray)

    peers = {"pandas": with_pandas, "arraykit": with_arraykit}
    if data.dtype == "int64":
        ids = np.arange(len(data.vocabulary))
        peers["faiss"] = lambda: data.each(faiss_table(data.vocabulary, ids).lookup, np.asarray)
    if len(data.vocabulary) <= 10 * len(data.batches[0]):  # it makes its table anew in each call
        peers["pyarrow"] = with_pyarrow
    return data.sides(nt.Index.from_keys(data.native(data.vocabulary)).lookup, peers, np.asarray)


JOBS = {"add": add, "accumulate": accumulate, "lookup": lookup}
KINDS = {"int64": distinct_integers, "str": distinct_words}

Ratios = dict[tuple[str, int, int], float]


def measure(dtype: str, jobs: Sequence[str], cells: Iterable[tuple[int, int]]) -> Ratios:
    ratios, rng = {}, np.random.default_rng(0)
    for distinct, size in cells:
        vocabulary, count = KINDS[dtype](distinct), -(-KEYS_IN_A_TURN // size)
        popular = rng.permutation(vocabulary)
        batches = [popular[zipf_ranks(rng, distinct, size)] for _ in range(count)]
        for job in jobs:
            sides = JOBS[job](Data(dtype, vocabulary, batches))
            times = in_turns(checked_calls(sides), ROUNDS)
            ours, peer = times.pop("ndtable"), min(times, key=times.__getitem__)
            ratios[job, distinct, size] = ratio = times[peer] / ours
            print(
                f"| {dtype} | {job} | {distinct:,} | {size:,} | {ratio:.2f} | "
                f"{ours / sides.items * 1e9:.1f} | {peer} {times[peer] / sides.items * 1e9:.1f} |",
                flush=True,
            )
    return ratios


def draw(grids: dict[str, Ratios], path: Path) -> None:
    import matplotlib.pyplot as plt
    from matplotlib.colors import LogNorm

    figure, panels = plt.subplots(
        len(grids), len(JOBS), figsize=(9, 5.5), sharex=True, sharey=True, layout="constrained"
    )
    for ((dtype, ratios), job), axes in zip(
        itertools.product(grids.items(), JOBS), panels.flat, strict=True
    ):
        cells = np.array([[ratios[job, rows, size] for size in SIZES] for rows in VOCABULARIES])
        axes.imshow(cells, cmap="RdBu", norm=LogNorm(1 / 16, 16), aspect="auto")
        for (row, column), ratio in np.ndenumerate(cells):
            color = "white" if ratio > 5 else "black"
            axes.text(column, row, f"{ratio:.1f}", ha="center", va="center", color=color)
        axes.set_xticks(range(len(SIZES)), [f"{size:,}" for size in SIZES])
        axes.set_yticks(range(len(VOCABULARIES)), [f"{rows:,}" for rows in VOCABULARIES])
        axes.set_title(f"{job}, {'Arrow strings' if dtype == 'str' else dtype}")
    figure.suptitle("Times as fast as the fastest peer")
    figure.supxlabel("Keys in a batch")
    figure.supylabel("Keys in the vocabulary")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtypes", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--chart", type=Path, help="draw the whole grid into this file")
    options, grids = parser.parse_args(), {}
    print("| Keys | Job | Vocabulary | Batch | Ratio | ndtable, ns a key | Fastest peer |")
    print("|---|---|--:|--:|--:|--:|---|")
    for dtype in options.dtypes:
        grids[dtype] = measure(dtype, options.jobs, itertools.product(VOCABULARIES, SIZES))
    for dtype, ratios in grids.items():
        worst, mean = min(ratios.values()), statistics.geometric_mean(ratios.values())
        verdict = "ok" if worst >= WORST_TARGET and mean >= MEAN_TARGET else "MISSED"
        print(
            f"{dtype}: worst cell {worst:.2f}, geometric mean {mean:.2f}; "
            f"at least {WORST_TARGET} and {MEAN_TARGET}: {verdict}"
        )
    if options.chart:
        draw(grids, options.chart)


if __name__ == "__main__":
    main()
