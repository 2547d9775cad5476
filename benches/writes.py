"""Large writes on 1, 2, 4 and more threads, with results checked equal."""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import ndtable as nt
from peers import arrow
from timing import distinct_integers, distinct_words, in_turns, report, seconds

M = 1_000_000


class Job(NamedTuple):
    keys: Any
    write: Callable[[Any, Any], Any]
    """Writes the keys to a table, and returns the table that holds them."""
    table: Callable[[], Any] = lambda: None


def drawn(keys: Any, count: int) -> Any:
    """`count` draws from `keys`. Twice as many draws as keys meet 86% of them."""
    return keys[np.random.default_rng(0).integers(0, len(keys), count)]


def voxels(count: int) -> Any:
    return np.random.default_rng(0).integers(0, 160, (count, 3), dtype=np.int32)


def add(index: nt.Index, keys: Any) -> nt.Index:
    index.add(keys)
    return index


def insert(table: nt.HashTable, keys: Any) -> nt.HashTable:
    table.insert(keys, keys)
    return table


def count(table: nt.HashTable, keys: Any) -> nt.HashTable:
    table.accumulate(keys, 1)
    return table


def update(table: nt.EmbeddingTable, keys: Any) -> nt.EmbeddingTable:
    table.update(keys, gradients(len(keys)), nt.optim.Adagrad(0.05))
    return table


@functools.cache
def gradients(count: int) -> Any:
    return np.ones((count, 16), np.float32)


def build(_: None, keys: Any) -> nt.HashTable:
    return nt.HashTable.from_arrays(keys, keys)


def jobs() -> dict[str, Callable[[], Job]]:
    integers, old = distinct_integers(8 * M), distinct_integers(4 * M)
    index, table = functools.partial(nt.Index, "int64"), lambda: nt.HashTable("int64", "int64")
    return {
        "from_arrays of 8M int64": lambda: Job(integers, build),
        "add of 8M int64": lambda: Job(integers, add, index),
        "add of 8M int64, 3.5M distinct": lambda: Job(drawn(old, 8 * M), add, index),
        "accumulate of 8M int64, 5M distinct": lambda: Job(drawn(integers, 8 * M), count, table),
        "insert of 4M int64 into 4M, half of them new": lambda: Job(
            drawn(integers, 4 * M), insert, lambda: build(None, old)
        ),
        "add of 4M Arrow strings, 2.5M distinct": lambda: Job(
            arrow(drawn(distinct_words(4 * M), 4 * M)), add, lambda: nt.Index("str")
        ),
        "add of 4M voxels, 2.6M distinct": lambda: Job(
            voxels(4 * M), add, lambda: nt.Index("int32", key_shape=(3,))
        ),
        "update of 2M new int64, 16 floats": lambda: Job(
            integers[: 2 * M], update, lambda: nt.EmbeddingTable("int64", 16)
        ),
    }


def use_threads(count: int) -> None:
    nt.set_num_threads(count)
    nt.Index.from_keys([0]).lookup(np.zeros(M, np.int64))  # so that no write starts the threads


def measure(title: str, job: Job, counts: list[int]) -> None:
    def written(count: int) -> Any:
        use_threads(count)
        return job.write(job.table(), job.keys).export()

    def timed(count: int) -> float:
        use_threads(count)
        return seconds(functools.partial(job.write, job.table(), job.keys))

    assert all(map(np.array_equal, written(1), written(counts[-1])))
    times = np.median([list(map(timed, counts)) for _ in range(7)], axis=0)
    each = "; ".join(f"{time * 1e9 / len(job.keys):.1f}" for time in times)
    report(f"{title}: {each}", times[0] / times[-1], 1.5, is_floor=True)


def compare_small_builds() -> None:
    for size in 150_000, 300_000:
        keys = distinct_integers(size)
        time = in_turns({"build": functools.partial(build, None, keys)}, 51)["build"]
        print(f"from_arrays of {size:,} int64: {time * 1e9 / size:.1f} ns a key")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the jobs whose titles hold one of these")
    words, threads = parser.parse_args().words, nt.get_num_threads()
    counts = sorted({threads, *(2**power for power in range(threads.bit_length()))})
    print(f"ns a key on {', '.join(map(str, counts))} threads, and the first over the last")
    for title, prepare in jobs().items():
        if not words or any(word in title for word in words):
            measure(title, prepare(), counts)
    compare_small_builds()


if __name__ == "__main__":
    main()
