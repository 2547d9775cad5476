"""ndtable beside its peers: in turns in one process, with results checked equal."""

import argparse
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ndtable as nt
from timing import Call, in_turns, seconds
from workloads import WORKLOADS, Sides

FAR_BEHIND = 3
"""A peer that takes so many times as long as another, once both are warm, runs no further."""


class Row(NamedTuple):
    title: str
    peer: str
    ratio: float
    target: float


def checked_calls(sides: Sides) -> dict[str, Call]:
    """Our call and those of the peers in the running, once each has given our result."""
    wanted = sides.comparable(sides.ours())
    calls, first_round = {}, {}
    for name, prepare in sides.peers.items():
        try:
            calls[name] = prepare()
            result = calls[name]()
        except ImportError as error:
            print(f"Skipping {name}: {error.name} is not installed")
            continue
        if not np.array_equal(sides.comparable(result), wanted):
            raise SystemExit(f"{name} gave another result")
        del result
        first_round[name] = seconds(calls[name])
    limit = FAR_BEHIND * min(first_round.values(), default=0)
    return {"ndtable": sides.ours} | {n: calls[n] for n, t in first_round.items() if t <= limit}


def machine_limit(table_bytes: int, keys: int) -> float:
    command = [
        "cargo",
        "run",
        "-q",
        "--release",
        "--bin",
        "random_reads",
        f"{table_bytes}",
        f"{keys}",
    ]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent))


def measure(title: str, target: float, sides: Sides, with_limit: bool) -> Row | None:
    threads = nt.get_num_threads()
    nt.set_num_threads(sides.threads or threads)
    times = in_turns(checked_calls(sides), rounds=7, rest=0.03)
    nt.set_num_threads(threads)
    ours = times.pop("ndtable")
    if not times:
        return None
    peer = min(times, key=times.__getitem__)
    ratio, per_item = times[peer] / ours, 1e9 / sides.items
    limit = ""
    if with_limit and sides.table_bytes:
        limit = f"{machine_limit(sides.table_bytes, sides.items) * per_item:.1f}"
    peers = ", ".join(
        f"{name} {times[name] * per_item:.1f}" for name in sorted(times, key=times.__getitem__)
    )
    verdict = f"{target:g}" + ("" if ratio >= target else ", missed")
    print(
        f"| {title} | {ratio:.1f} | {verdict} | {ours * per_item:.1f} | {peers} | {limit} |",
        flush=True,
    )
    return Row(title, peer, ratio, target)


def draw(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(9, 1 + 0.3 * len(rows)), layout="constrained")
    titles = [row.title for row in rows]
    bars = axes.barh(titles, [row.ratio for row in rows], color="#2b6cb0", height=0.65)
    axes.bar_label(bars, [f"{row.ratio:.1f}x {row.peer}" for row in rows], padding=4)
    axes.axvline(1, color="#c53030", linewidth=1)
    axes.set_xlabel("Times as fast as the fastest peer (red line: equal)")
    axes.margins(x=0.22, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the workloads whose titles hold one of these")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this file")
    parser.add_argument("--limit", action="store_true", help="time the machine's limit too")
    options = parser.parse_args()

    print(f"ndtable {nt.__version__} on {nt.get_num_threads()} threads; times in ns an item\n")
    print("| Workload | Ratio | Target | ndtable | Peers | One random read |")
    print("|---|--:|--:|--:|---|--:|")
    rows = []
    for title, (target, prepare) in WORKLOADS.items():
        if not options.words or any(word in title for word in options.words):
            try:
                rows.append(measure(title, target, prepare(), options.limit))
            except ImportError as error:
                print(f"Skipping {title}: {error.name} is not installed")
    if options.chart:
        draw([row for row in rows if row], options.chart)


if __name__ == "__main__":
    main()
