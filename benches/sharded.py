"""Keys a second through a `ShardedTable`, beside a local table and a bare Ray round trip.

    tests/loopback-only python benches/sharded.py

Exits with 1 if a lookup of the largest batch takes over twice as long as those two together.
"""

import argparse
import contextlib
import functools
import os
import socket
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ndtable as nt
from ndtable.distributed import ShardedTable

ENTRIES = 2_000_000
BATCHES = (100, 1_000, 10_000, 100_000, 1_000_000)
LIMIT = 2.0


class Echo:
    """Takes keys and answers with as many values, doing no work."""

    def __init__(self, value_shape: tuple[int, ...]) -> None:
        self.values = np.ones((max(BATCHES), *value_shape), np.float32)

    def answer(self, keys: NDArray[np.int64]) -> NDArray[np.float32]:
        return self.values[: len(keys)]


def start_ray() -> Any:
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        sys.exit("Ray contacts outside addresses as it starts. Run this under tests/loopback-only.")
    import ray

    ray.init(address="local", include_dashboard=False, object_store_memory=1 << 30)
    return ray


def round_trip(ray: Any, echoes: list[Any], keys: NDArray[np.int64]) -> None:
    parts = np.array_split(keys, len(echoes))
    ray.get([echo.answer.remote(part) for echo, part in zip(echoes, parts, strict=True)])


def median_seconds(
    calls: list[Callable[[NDArray[np.int64]], object]], batches: NDArray[np.int64]
) -> list[float]:
    """The calls take turns, so that noise falls on all alike. The first two rounds warm up."""
    times: list[list[float]] = [[] for _ in calls]
    for keys in batches:
        for call, seconds in zip(calls, times, strict=True):
            start = time.perf_counter()
            call(keys)
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds[2:]) for seconds in times]


def measure(ray: Any, value_shape: tuple[int, ...], shard_counts: list[int]) -> float:
    """Print a table, and give the worst ratio at the largest batch."""
    rng = np.random.default_rng(0)
    stored = rng.integers(0, 2**63, ENTRIES)
    values = rng.random((ENTRIES, *value_shape), np.float32)
    local = nt.HashTable.from_arrays(stored, values)

    print(f"\n{local!r}, in millions of keys a second\n")
    print("| Shards | Batch | Local | Bare Ray | Lookup | Lookup, ms | Ratio | Accumulate |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    worst = 0.0
    for count in shard_counts:
        echoes = [ray.remote(num_cpus=0)(Echo).remote(value_shape) for _ in range(count)]
        table = ShardedTable("int64", "float32", num_shards=count, value_shape=value_shape)
        with contextlib.closing(table):
            table.insert(stored, values)
            if not np.array_equal(table.lookup(stored[::100]), values[::100]):
                sys.exit("The sharded table gave wrong values")

            def accumulate(keys: NDArray[np.int64], table: ShardedTable = table) -> None:
                table.accumulate(keys, values[: len(keys)])

            bare_trip = functools.partial(round_trip, ray, echoes)
            for size in BATCHES:
                batches = rng.choice(stored, (9 if size == max(BATCHES) else 15, size))
                here, bare, lookup = median_seconds(
                    [local.lookup, bare_trip, table.lookup], batches
                )
                (write,) = median_seconds([accumulate], batches)
                ratio = lookup / (here + bare)
                rates = [f"{size / seconds / 1e6:.3g}" for seconds in (here, bare, lookup, write)]
                cells = [*rates[:3], f"{lookup * 1e3:.1f}", f"{ratio:.2f}", rates[3]]
                print(f"| {count} | {size:,} | {' | '.join(cells)} |", flush=True)
            worst = max(worst, ratio)
        for echo in echoes:
            ray.kill(echo)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark ShardedTable on a local Ray.")
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--widths", type=int, nargs="+", default=[1, 16], help="floats in a value")
    options = parser.parse_args()
    ray = start_ray()
    try:
        worst = max(measure(ray, (width,), options.shards) for width in options.widths)
    finally:
        ray.shutdown()
    print("\nRatio is the lookup's time over that of the local table and bare Ray together.")
    print(f"The worst at {max(BATCHES):,} keys is {worst:.2f}, and the limit is {LIMIT:.0f}.")
    sys.exit(worst > LIMIT)


if __name__ == "__main__":
    main()
