"""The two eviction policies on a stream of which half follows Zipf's law, and half is noise."""

import functools

import numpy as np
from numpy.typing import NDArray

import ndtable as nt
from timing import seconds, zipf_ranks

MAX_ROWS, POPULAR, DIM = 100_000, 10_000_000, 16
BATCH, STEPS = 8192, 1000
RULE = nt.optim.Adagrad(0.05)
GRADS = np.ones((BATCH, DIM), np.float32)


def run(table: nt.EmbeddingTable, batches: list[NDArray[np.int64]]) -> tuple[float, float]:
    """The share of the Zipf keys that found a row, and the seconds of an update."""
    hits, times = [], []
    for keys in batches:
        hits.append(table.contains(keys[: BATCH // 2]).mean())
        times.append(seconds(functools.partial(table.update, keys, GRADS, RULE)))
    return float(np.mean(hits[STEPS // 2 :])), float(np.mean(times[STEPS // 2 :]))


def main() -> None:
    rng = np.random.default_rng(0)
    tables = [
        nt.EmbeddingTable("int64", DIM, max_rows=MAX_ROWS, evict=evict)
        for evict in ("least_recent", "least_frequent")
    ]
    for phase, start in [("at first", 0), ("after all popular keys have changed", POPULAR)]:
        popular = zipf_ranks(rng, POPULAR, STEPS * BATCH // 2).reshape(STEPS, -1) + start
        batches = list(np.hstack([popular, rng.integers(2**40, 2**62, popular.shape)]))
        for table in tables:
            share, time = run(table, batches)
            print(f"{table.evict}, {phase}: {share:.1%} found, {1e3 * time:.2f} ms an update")


if __name__ == "__main__":
    main()
