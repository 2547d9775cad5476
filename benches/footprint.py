"""Memory, import time, and what changes at 100M entries. It needs Linux and 8 GB."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ndtable as nt
from timing import distinct_integers, in_new_process, in_turns, report, seconds, status_bytes

M = 1_000_000


def final_and_peak_bytes(entries: int, batches: int) -> tuple[int, int]:
    keys = distinct_integers(entries)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, table = status_bytes("VmRSS"), nt.HashTable("int64", "int64")
    for batch in np.split(keys, batches):
        table.insert(batch, batch)
    assert len(table) == entries
    return status_bytes("VmRSS") - before, status_bytes("VmHWM") - before


def longest_pause(entries: int, *, is_reserved: bool) -> float:
    """The seconds of the slowest batch on the way to so many `entries`."""
    table = nt.HashTable("int64", "int64", capacity=entries if is_reserved else 0)
    batches = np.array_split(distinct_integers(entries), entries // 4096)
    return max(seconds(partial(table.insert, batch, batch)) for batch in batches)


def import_seconds() -> float:
    script = "import numpy, time; t = time.time(); import ndtable; print(time.time() - t)"
    return statistics.median(
        float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(9)
    )


def compare_sizes() -> None:
    keys = distinct_integers(100 * M)
    small, large = keys[: 10 * M], keys
    build = nt.HashTable.from_arrays
    times = in_turns(
        {"small": lambda: build(small, small), "large": lambda: build(large, large)}, 3
    )
    report("Build at 100M, over 10M, a key", times["large"] / times["small"] / 10, 2)

    def lookup(keys: Any) -> Callable[[], Any]:
        table, queries = build(keys, keys), np.random.default_rng(1).choice(keys, 4 * M)
        assert np.array_equal(table[queries], queries)
        return lambda: table[queries]

    times = in_turns({"small": lookup(small), "large": lookup(large)})
    report("Lookup at 100M, over 10M, a key", times["large"] / times["small"], 2)


def main() -> None:
    report("import ndtable, after NumPy", import_seconds() * 1e3, 30, " ms")
    final, _ = in_new_process(final_and_peak_bytes, 10 * M, 1)
    report("Resident bytes an entry, 10M int64 pairs", final / (10 * M), 25, " B")
    final, peak = in_new_process(final_and_peak_bytes, 100 * M, 100)
    report("Peak memory while growing to 100M, over the final", peak / final, 1.5)
    for entries, is_reserved in (10 * M, False), (100 * M, False), (100 * M, True):
        pause, how = longest_pause(entries, is_reserved=is_reserved), "reserved" * is_reserved
        print(
            f"Longest pause on the way to {entries:,} {how or 'unreserved'}: {pause * 1e3:.0f} ms"
        )
    compare_sizes()


if __name__ == "__main__":
    main()
