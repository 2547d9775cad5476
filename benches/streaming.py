"""100M drifting keys through an `EmbeddingTable` of 1M rows. It needs Linux and 8 GB."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import ndtable as nt
from timing import in_new_process, report, seconds, status_bytes, zipf_ranks

KEYS, MAX_ROWS, DIM = 100_000_000, 1_000_000, 64
BAGS, BAG_LENGTH = 4096, 20
STEPS = KEYS // (BAGS * BAG_LENGTH) + 1
ALIVE, LIFETIME = 5_000_000, 200
"""The keys that can be drawn at one time, and the steps after which a new one takes its place."""
RULE = nt.optim.Adagrad(0.05)


def batches() -> Iterator[NDArray[np.int64]]:
    rng = np.random.default_rng(0)
    for step in range(STEPS):
        ranks = zipf_ranks(rng, ALIVE, BAGS * BAG_LENGTH)
        generations = (step + ranks) // LIFETIME
        yield (ranks + generations * ALIVE).reshape(BAGS, BAG_LENGTH)


def train(table: nt.EmbeddingTable, keys: NDArray[np.int64]) -> None:
    table.update(keys, table.lookup(keys, pool="mean", training=True), RULE, pool="mean")


def new_table(max_rows: int | None) -> nt.EmbeddingTable:
    return nt.EmbeddingTable("int64", DIM, min_count=2, max_rows=max_rows)


def resident_bytes_by_step() -> list[int]:
    next(batches())  # so that the memory of the generator is not counted
    before, table, resident = status_bytes("VmRSS"), new_table(MAX_ROWS), []
    for keys in batches():
        train(table, keys)
        resident.append(status_bytes("VmRSS") - before)
    return resident


def main() -> None:
    resident = in_new_process(resident_bytes_by_step)
    report(
        "Most resident memory, over vectors and state", max(resident) / (MAX_ROWS * DIM * 8), 1.3
    )
    third = STEPS // 3
    growth = max(resident[-third:]) / max(resident[third:-third])
    report("The most in the last third of the stream, over the middle third", growth, 1.02)

    bounded, unbounded, settled = new_table(MAX_ROWS), new_table(None), new_table(None)
    settled.insert(np.arange(MAX_ROWS), np.zeros((MAX_ROWS, DIM), np.float32))
    times = []
    for keys in batches():
        turns = (bounded, keys), (unbounded, keys), (settled, keys % MAX_ROWS)
        times.append([1e3 * seconds(functools.partial(train, *turn)) for turn in turns])
    means, longest = np.mean(times, axis=0), np.max(times, axis=0)
    for table, mean, most in zip((bounded, unbounded, settled), means, longest, strict=True):
        print(f"{len(table):>10,} rows at the end: {mean:.1f} ms a step, and {most:.0f} at most")
    assert len(bounded) <= MAX_ROWS < len(unbounded) / 2
    report("The mean step, over that of a table that evicts nothing", means[0] / means[1], 1.5)
    print(f"Over that of a table that never meets a new key: {means[0] / means[2]:.2f}x")


if __name__ == "__main__":
    main()
