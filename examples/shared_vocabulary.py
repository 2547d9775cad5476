"""Save word vectors once and map them in several workers, beside a pickled dict.

    python examples/shared_vocabulary.py [VECTORS] [--workers 3]

VECTORS is text as GloVe, word2vec and fastText write it: a word and its numbers on each line.
With no file it generates a vocabulary.
"""

import argparse
import multiprocessing
import pickle
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import ndtable as nt

Vectors = NDArray[np.float32]


class Report(NamedTuple):
    seconds: float
    megabytes: float
    vectors: Vectors


def generate_vectors(count: int = 200_000) -> tuple[list[str], Vectors]:
    vectors = np.random.default_rng(0).random((count, 64), np.float32)
    return [f"word{number}" for number in range(count)], vectors


def read_vectors(path: Path) -> tuple[list[str], Vectors]:
    # word2vec cuts long words at any byte. Escaping the stray bytes keeps such words distinct.
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        lines = [line.rstrip() for line in file if not line.isspace()]
    if lines and re.fullmatch(r"\d+ \d+", lines[0]):  # word2vec starts with the matrix's shape
        del lines[0]
    # A few of GloVe's words hold spaces, so the usual line tells how many numbers there are.
    spaces = [line.count(" ") for line in lines]
    width = statistics.mode(spaces) if lines else 0
    if not width:
        raise ValueError("each line must hold a word and its numbers, in utf-8 with spaces between")
    if min(spaces) < width:
        raise ValueError(f"row {spaces.index(min(spaces)) + 1} has fewer than {width} numbers")
    words = [line.rsplit(" ", width)[0] for line in lines]
    numbers = (line[len(word) + 1 :] for word, line in zip(words, lines, strict=True))
    return words, np.loadtxt(numbers, np.float32, delimiter=" ", comments=None, ndmin=2)


def private_megabytes() -> float:
    """This process's memory that no file backs. Only Linux tells; elsewhere it is NaN."""
    status = Path("/proc/self/status")
    match = re.search(r"RssAnon:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(match[1]) * 1024 / 1e6 if match else np.nan


def table_worker(path: Path, words: list[str]) -> Report:
    memory, start = private_megabytes(), time.perf_counter()
    table = nt.load(path, mmap=True)
    vectors = table.lookup(words)
    return Report(time.perf_counter() - start, private_megabytes() - memory, vectors)


def dict_worker(path: Path, words: list[str]) -> Report:
    memory, start = private_megabytes(), time.perf_counter()
    with path.open("rb") as file:
        table = pickle.load(file)
    vectors = np.stack([table[word] for word in words])
    return Report(time.perf_counter() - start, private_megabytes() - memory, vectors)


def run_workers(
    worker: Callable[[Path, list[str]], Report], count: int, path: Path, words: list[str]
) -> list[Report]:
    context = multiprocessing.get_context("spawn")  # so that no worker inherits the vectors
    with ProcessPoolExecutor(count, context, max_tasks_per_child=1) as pool:
        return list(pool.map(worker, [path] * count, [words] * count))


def main() -> None:
    parser = argparse.ArgumentParser(description="Share word vectors between processes.")
    parser.add_argument("vectors", nargs="?", type=Path, help="a text file (default: generated)")
    parser.add_argument("--workers", type=int, default=3, help="how many processes (default: 3)")
    args = parser.parse_args()
    if args.workers < 1:
        parser.error("--workers must be at least 1")
    try:
        words, vectors = read_vectors(args.vectors) if args.vectors else generate_vectors()
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {args.vectors} as word vectors: {error}")

    table = nt.HashTable.from_arrays(words, vectors)
    source = args.vectors or "a generated vocabulary"
    print(f"{len(table):,} words with vectors of {vectors.shape[1]}, from {source}")
    sample = words[:: max(len(words) // 1000, 1)]
    with tempfile.TemporaryDirectory() as folder:
        table_path, dict_path = Path(folder, "vectors.safetensors"), Path(folder, "vectors.pickle")
        table.save(table_path)
        dict_path.write_bytes(pickle.dumps(dict(zip(words, vectors, strict=True))))
        results = {
            "mapped table": run_workers(table_worker, args.workers, table_path, sample),
            "pickled dict": run_workers(dict_worker, args.workers, dict_path, sample),
        }

    print(f"Each worker opens the vocabulary and looks up {len(sample):,} words.\n")
    print(f"{'':12}  worker     start-up  private memory")
    for name, reports in results.items():
        for number, report in enumerate(reports):
            if not np.array_equal(report.vectors, table.lookup(sample), equal_nan=True):
                sys.exit(f"Worker {number} got the wrong vectors from its {name}")
            print(
                f"{name}  {number:6}  {report.seconds * 1e3:8.1f} ms  {report.megabytes:11.1f} MB"
            )
    print("\nEvery worker got the same vectors.")


if __name__ == "__main__":
    main()
