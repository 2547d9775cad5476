"""One trainer publishes its embeddings as it learns, and two servers follow it through a folder.

The second server starts late, and catches up from the last full file. Each reports how stale its
answers were, and ends with the trainer's vectors bit for bit.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ndtable as nt

DIM, IDS, BATCH = 32, 500_000, 1024
DELTAS_IN_A_CHAIN = 40
CLOCK = -1
"""A key whose vector says when the table was published, in seconds since the start."""


@dataclass(frozen=True)
class Report:
    first_file: str
    files: int
    ages: list[float]
    vectors: NDArray[np.float32]


def draw_ids(rng: np.random.Generator) -> NDArray[np.int64]:
    return rng.zipf(1.1, BATCH) % IDS


def serve(folder: Path, start: float, delay: float) -> Report:
    """Answers requests, and takes the new files between them. A thread could take them too."""
    time.sleep(delay)
    while not any(folder.glob("*.full")) and not (folder / "done").exists():
        time.sleep(0.01)
    last_full = max(folder.glob("*.full"))
    replica, first = nt.Replica(last_full), int(last_full.stem)
    number, ages, rng = first, [], np.random.default_rng()
    while True:
        is_last_round = (folder / "done").exists()
        while path := next(folder.glob(f"{number + 1:09}.*"), None):
            replica.apply(path)
            number += 1
        if is_last_round:
            return Report(last_full.name, number - first + 1, ages, replica[range(IDS)])
        replica.lookup(draw_ids(rng).reshape(-1, 16), pool="mean")
        ages.append(time.time() - start - float(replica[CLOCK][0]))
        time.sleep(0.002)


def train(folder: Path, start: float, seconds: float, interval: float) -> nt.EmbeddingTable:
    """Draws each id's vector towards a target of its own."""
    table = nt.EmbeddingTable("int64", DIM, max_rows=100_000)
    optimizer, rng = nt.optim.Adagrad(lr=0.1), np.random.default_rng(0)
    for number in itertools.count():
        due = time.time() + interval
        while time.time() < due:
            ids = draw_ids(rng)
            targets = np.sin(ids[:, None] + np.arange(DIM))
            table.update(ids, table.lookup(ids, training=True) - targets, optimizer)
        table[CLOCK] = np.full(DIM, time.time() - start)
        is_full = number % (DELTAS_IN_A_CHAIN + 1) == 0
        table.publish(folder / f"{number:09}.{'full' if is_full else 'delta'}", full=is_full)
        if time.time() - start > seconds:
            break
    return table


def describe(report: Report) -> str:
    if not report.ages:
        return "it started after the trainer had finished"
    median, worst = np.percentile(report.ages, [50, 100]) * 1000
    return f"its answers were {median:.0f} ms stale in the median, and {worst:.0f} ms at worst"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6, help="how long to train (default: 6)")
    parser.add_argument(
        "--interval", type=float, default=0.05, help="seconds between files (default: 0.05)"
    )
    options = parser.parse_args()
    if not 0 < options.interval <= options.seconds < np.inf:
        parser.error("--interval must be above 0, and no more than a finite --seconds")

    print(f"Training for {options.seconds:g} s, with a file every {options.interval:g} s")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool,
    ):
        folder, start = Path(name), time.time()
        servers = [pool.submit(serve, folder, start, delay) for delay in (0, options.seconds / 2)]
        try:
            table = train(folder, start, options.seconds, options.interval)
        finally:
            (folder / "done").touch()
        reports = [server.result() for server in servers]

    print(f"The trainer made {table.step:,} steps, and holds {len(table):,} rows")
    for number, report in enumerate(reports, 1):
        print(f"Server {number} took {report.files} files from {report.first_file} on;", end=" ")
        print(describe(report))
        if not np.array_equal(report.vectors, table[range(IDS)]):
            raise SystemExit(f"Server {number} does not hold the trainer's vectors")
    print("Both servers hold the trainer's vectors, bit for bit")


if __name__ == "__main__":
    main()
