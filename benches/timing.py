"""Timing calls in turns, and the data that the benchmarks share."""

import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROUNDS = 5

Call = Callable[[], Any]


def seconds(call: Call) -> float:
    """The time of one call, without that of freeing its result."""
    start = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def in_turns(calls: Mapping[str, Call], rounds: int = ROUNDS, rest: float = 0) -> dict[str, float]:
    """The median seconds of each call. Taking turns spreads a noisy machine's moods evenly.

    Each waits `rest` seconds first, for peers whose threads spin a while after their work.
    """

    def after_rest(call: Call) -> float:
        time.sleep(rest)
        return seconds(call)

    taken = [{name: after_rest(call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(times[name] for times in taken) for name in calls}


def on_each(call: Callable[[Any], Any], batches: Iterable[Any]) -> Call:
    """What runs `call` on every batch, and returns the last result.

    A small batch is never repeated, or the caches and the branch predictor would learn it.
    """
    *first, last = batches

    def run() -> Any:
        for batch in first:
            call(batch)
        return call(last)

    return run


def report(
    label: str, value: float, limit: float, unit: str = "x", *, is_floor: bool = False
) -> None:
    bound, is_met = ("least", value >= limit) if is_floor else ("most", value <= limit)
    verdict = "ok" if is_met else "MISSED"
    print(f"{label:<66}{value:9.3f}{unit:<4} at {bound} {limit:g}: {verdict}", flush=True)


def status_bytes(field: str) -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def distinct_integers(count: int) -> NDArray[np.int64]:
    """Random-looking int64, all different: each step of the mixing can be undone."""
    keys = np.arange(1, count + 1, dtype=np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        keys *= np.uint64(multiplier)
        keys ^= keys >> np.uint64(29)
    return keys.view(np.int64)


def distinct_words(count: int) -> NDArray[np.bytes_]:
    """Random words of 6 to 22 letters, all different."""
    rng = np.random.default_rng(1)
    letters = rng.integers(97, 123, (count, 22), dtype=np.uint8)
    letters[:, :5] = 97 + rng.permutation(count)[:, None] // 26 ** np.arange(5) % 26
    letters[np.arange(22) >= rng.integers(6, 23, (count, 1))] = 0
    return letters.view("S22").ravel()


def zipf_ranks(rng: np.random.Generator, distinct: int, count: int) -> NDArray[np.int64]:
    """Draws from `range(distinct)` in which the n-th is drawn in proportion to 1/n."""
    shares = _zipf_shares(distinct)
    return shares.searchsorted(rng.random(count) * shares[-1])


@functools.cache
def _zipf_shares(distinct: int) -> NDArray[np.float64]:
    return np.cumsum(1 / np.arange(1, distinct + 1))


def keys_and_queries(
    make: Callable[[int], NDArray[Any]], entries: int, queries: int, hits: float = 0.9
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Distinct keys, and queries of which the share `hits` are drawn from them."""
    rng = np.random.default_rng(2)
    pool = make(entries + min(entries, queries))
    present, absent = rng.integers(0, entries, queries), rng.integers(entries, len(pool), queries)
    return pool[:entries], pool[np.where(rng.random(queries) < hits, present, absent)]
