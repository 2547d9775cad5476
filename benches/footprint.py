"""Memory, import time, and what changes up to 500M entries. It needs Linux and 20 GB."""

import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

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


def build_and_lookup_seconds(entries: int) -> tuple[float, float]:
    """The time a key of building a table of so many pairs at once, and of 4M lookups in it."""
    keys = np.arange(entries)
    keys *= 0x5851F42D4C957F2D  # odd, so they stay distinct; in place, as 500M take 4 GB
    build = partial(nt.HashTable.from_arrays, keys, keys)
    built = in_turns({"build": build}, 3)["build"]
    table, queries = build(), np.random.default_rng(1).choice(keys, 4 * M)
    assert len(table) == entries and np.array_equal(table[queries], queries)
    return built / entries, in_turns({"lookup": lambda: table[queries]})["lookup"] / len(queries)


def compare_sizes() -> None:
    times = {size: in_new_process(build_and_lookup_seconds, size * M) for size in (10, 100, 500)}
    for size, (build, lookup) in times.items():
        print(f"At {size}M entries, ns a key: build {build * 1e9:.1f}, lookup {lookup * 1e9:.1f}")
    report("Build at 100M, over 10M, a key", times[100][0] / times[10][0], 2)
    report("Lookup at 100M, over 10M, a key", times[100][1] / times[10][1], 2)


def compare_pauses() -> None:
    entries = 60 * M
    pause, reserved = (longest_pause(entries, is_reserved=flag) for flag in (False, True))
    print(f"The slowest batch up to 60M: {pause * 1e3:.1f} ms; if reserved, {reserved * 1e3:.1f}")
    at_once = entries * build_and_lookup_seconds(entries)[0]
    report("The first, over building them at once", pause / at_once, 0.05)


def main() -> None:
    report("import ndtable, after NumPy", import_seconds() * 1e3, 30, " ms")
    final, _ = in_new_process(final_and_peak_bytes, 10 * M, 1)
    report("Resident bytes an entry, 10M int64 pairs", final / (10 * M), 25, " B")
    final, peak = in_new_process(final_and_peak_bytes, 100 * M, 100)
    report("Peak memory while growing to 100M, over the final", peak / final, 1.5)
    compare_pauses()
    compare_sizes()


if __name__ == "__main__":
    main()
