"""Sharded tables beside a local table and Ray's bare transport of the same bytes.

    tests/loopback-only python benches/sharded.py

It exits with 1 if a sharded call takes too many times as long as those two together.
"""

import argparse
import contextlib
import os
import socket
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable, ShardedTable
from timing import distinct_integers, seconds, zipf_ranks

ENTRIES, WIDTH, LOOKUP_LIMIT = 2_000_000, 16, 2.0
ROWS, DIM, BAGS, STEP_LIMIT = 1_000_000, 64, 4096, 1.5

Keys = NDArray[np.int64]


class Echo:
    """Takes and gives as many bytes as a shard, and does no work."""

    def __init__(self, count: int, width: int) -> None:
        self.values = np.ones((count, width), np.float32)

    def answer(self, keys: Keys) -> NDArray[np.float32]:
        return self.values[: len(keys)]

    def take(self, keys: Keys, values: NDArray[np.float32]) -> None:
        pass


class Echoes:
    def __init__(self, ray: Any, shards: int, count: int, width: int) -> None:
        self.ray, self.values = ray, np.ones((count, width), np.float32)
        self.actors = [ray.remote(num_cpus=0)(Echo).remote(count, width) for _ in range(shards)]

    def parts(self, keys: Keys) -> Iterator[tuple[Any, Keys]]:
        return zip(self.actors, np.array_split(keys, len(self.actors)), strict=True)

    def fetch(self, keys: Keys) -> None:
        self.ray.get([actor.answer.remote(part) for actor, part in self.parts(keys)])

    def send(self, keys: Keys) -> None:
        parts = self.parts(keys)
        self.ray.get([actor.take.remote(part, self.values[: len(part)]) for actor, part in parts])


def start_ray() -> Any:
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        sys.exit("Ray contacts outside addresses as it starts. Run this under tests/loopback-only.")
    import ray

    ray.init(address="local", include_dashboard=False, object_store_memory=1 << 30)
    return ray


def compare(label: str, calls: Sequence[Callable[[Any], object]], batches: Sequence[Any]) -> float:
    """Print a row for the local, the bare and the sharded call. The first rounds warm up."""
    times = [[seconds(partial(call, batch)) for call in calls] for batch in batches]
    local, bare, sharded = (statistics.median(column) for column in zip(*times[4:], strict=True))
    cells = " | ".join(f"{taken * 1e3:.2f}" for taken in (local, bare, sharded))
    print(f"| {label} | {cells} | {sharded / (local + bare):.2f} |", flush=True)
    return sharded / (local + bare)


def lookups_are_fast(ray: Any, shards: int) -> bool:
    rng, stored = np.random.default_rng(0), distinct_integers(ENTRIES)
    values = rng.random((ENTRIES, WIDTH), np.float32)
    local, echoes = nt.HashTable.from_arrays(stored, values), Echoes(ray, shards, ENTRIES, WIDTH)
    table = ShardedTable("int64", "float32", num_shards=shards, value_shape=WIDTH)
    with contextlib.closing(table):
        table.insert(stored, values)
        np.testing.assert_array_equal(table[stored[::100]], values[::100])
        calls = local.lookup, echoes.fetch, table.lookup
        ratios = [
            compare(f"Look up {size:,} keys | {shards}", calls, rng.choice(stored, (15, size)))
            for size in (1_000, 100_000, 1_000_000)
        ]
    return max(ratios) < LOOKUP_LIMIT


def step_is_fast(ray: Any, shards: int, is_zipf: bool) -> bool:
    rng, stored = np.random.default_rng(0), distinct_integers(ROWS)
    grads, optimizer = rng.normal(size=(BAGS, DIM)).astype(np.float32), nt.optim.Adagrad(0.05)

    def batch() -> tuple[nt.Ragged, Keys]:
        offsets = np.append(0, rng.integers(10, 31, BAGS).cumsum())
        count = offsets[-1]
        keys = stored[zipf_ranks(rng, ROWS, count) if is_zipf else rng.integers(ROWS, size=count)]
        return nt.Ragged(keys, offsets), np.unique(keys)

    def step_of(table: Any) -> Callable[[tuple[nt.Ragged, Keys]], None]:
        def step(batch: tuple[nt.Ragged, Keys]) -> None:
            table.lookup(batch[0], pool="sum", training=True)
            table.update(batch[0], grads, optimizer, pool="sum")

        return step

    def transport(batch: tuple[nt.Ragged, Keys]) -> None:
        echoes.fetch(batch[1])
        echoes.send(batch[1])

    local, echoes = nt.EmbeddingTable("int64", DIM), Echoes(ray, shards, 30 * BAGS, DIM)
    with contextlib.closing(ShardedEmbeddingTable("int64", DIM, num_shards=shards)) as table:
        for part in np.split(stored, 10):
            for one in (local, table):
                one.update(part, np.ones((len(part), DIM), np.float32), optimizer)
        label = f"Train {BAGS:,} bags of {'Zipf' if is_zipf else 'uniform'} keys | {shards}"
        calls = step_of(local), transport, step_of(table)
        ratio = compare(label, calls, [batch() for _ in range(45)])
        np.testing.assert_array_equal(table[stored[:100_000]], local[stored[:100_000]])
    return ratio < STEP_LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark the sharded tables on a local Ray.")
    parser.add_argument("--shards", type=int, nargs="+", default=[2])
    counts, ray = parser.parse_args().shards, start_ray()
    print("| Call | Shards | Local, ms | Bare Ray, ms | Sharded, ms | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    try:
        verdicts = [lookups_are_fast(ray, count) for count in counts]
        verdicts += [step_is_fast(ray, count, zipf) for count in counts for zipf in (True, False)]
    finally:
        ray.shutdown()
    print(f"The ratio must be under {LOOKUP_LIMIT} for a lookup, and {STEP_LIMIT} for training.")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
