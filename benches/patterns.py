"""Keys and histories that slow other tables down, each against random keys."""

import itertools
import statistics
import threading
import time
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import ndtable as nt
from timing import ROUNDS, Call, distinct_integers, in_turns, report, seconds

COUNT = 100**3
rng = np.random.default_rng(1)


def build_and_lookup(keys: Any) -> None:
    ids = np.arange(len(keys))
    table = nt.HashTable.from_arrays(keys, ids, key_ndim=getattr(keys, "ndim", 1) - 1)
    assert np.array_equal(table.lookup(keys), ids)


def grow_by_thousands(keys: Any) -> None:
    table = nt.HashTable("int64", "int64")
    for batch in np.split(keys, len(keys) // 1000):
        table.insert(batch, batch)
    assert len(table) == len(keys)


def compare(label: str, job: Any, hard: Any, plain: Any, limit: float = 1.5) -> None:
    times = in_turns({"hard": partial(job, hard), "plain": partial(job, plain)})
    report(label, times["hard"] / times["plain"], limit)


def churned(dtype: str, rounds: int) -> nt.HashTable:
    """A table with 1,000 live keys, through which `rounds` times as many have passed."""
    table = nt.HashTable(dtype, dtype)
    batches = distinct_integers(rounds * 1000).astype(dtype).reshape(-1, 100)
    for step, batch in enumerate(batches):
        if step >= 10:
            table.remove(batches[step - 10])
        table.insert(batch, batch)
    return table


def churned_when_nearly_full(share: float, turnover: float) -> tuple[nt.HashTable, nt.HashTable]:
    """A table kept at `share` of the size where it would grow, and one filled so just once."""
    reserved = COUNT // 2
    size = (
        int(share * reserved * 10 / 8) // 1000 * 1000
    )  # it is sized for 8 a bucket, and grows at 10
    keys = distinct_integers(size + int(turnover * size))
    old, fresh = (nt.HashTable("int64", "int64", capacity=reserved) for _ in range(2))
    old.insert(keys[:size], keys[:size])
    for start in range(0, len(keys) - size, 1000):
        batch = keys[size + start :][:1000]
        old.remove(keys[start : start + len(batch)])
        old.insert(batch, batch)
    fresh.insert(*old.export())
    return old, fresh


def beside_a_long_call(call: Call) -> float:
    """The longest time that `call` takes while another thread's call keeps the pool busy."""
    keys = distinct_integers(40 * COUNT)
    other = nt.HashTable.from_arrays(keys[: 10 * COUNT], keys[: 10 * COUNT])
    longest = []
    for _ in range(ROUNDS):
        thread, times = threading.Thread(target=other.lookup, args=[keys]), []
        thread.start()
        while thread.is_alive():
            time.sleep(0.01)
            times.append(seconds(call))
        longest.append(max(times))
    return statistics.median(longest)


def main() -> None:
    random = distinct_integers(COUNT)
    compare("Keys shifted by 32 bits", build_and_lookup, np.arange(COUNT) << 32, random)
    cube = np.ascontiguousarray(np.indices((100,) * 3, np.int32).reshape(3, -1).T - 50)
    triples = distinct_integers(COUNT * 3 // 2).view(np.int32).reshape(-1, 3)
    compare("All triples in a cube around 0", build_and_lookup, cube, triples)
    for length in (20, 100):
        prefixed = pa.array([f"{n:x>{length}}" for n in range(COUNT)])
        words = pa.array(
            rng.integers(97, 123, (COUNT, length), np.uint8).view(f"S{length}").ravel()
        )
        compare(
            f"Strings of {length} bytes with a common prefix", build_and_lookup, prefixed, words
        )
    exported = nt.HashTable.from_arrays(random, random).export()[0]
    compare(
        "An export inserted 1,000 at a time", grow_by_thousands, exported, rng.permutation(random)
    )
    for dtype, misses in (("int64", np.arange(COUNT)), ("bytes", prefixed[:COUNT])):
        old, young = churned(dtype, 1000), churned(dtype, 10)
        compare(
            f"Misses after 1M {dtype} keys have come and gone", lambda t, q=misses: t[q], old, young
        )
    absent = np.arange(COUNT)
    for share, turnover in itertools.product((0.95, 0.99), (0.12, 3)):
        label = f"Misses at {share:.0%} of the growth point, after a turnover of {turnover:.0%}"
        compare(label, lambda table: table[absent], *churned_when_nearly_full(share, turnover))
    small = partial(nt.HashTable.from_arrays(random, random).lookup, random[:10_000])
    report(
        "Slowest 10,000-key lookup beside one of 40M", beside_a_long_call(small) * 1e3, 10, " ms"
    )
    column = pa.DictionaryArray.from_arrays(rng.integers(0, 1000, COUNT), prefixed[:1000])
    index = nt.Index("str")
    index.add(prefixed)
    compare(
        "A dictionary column against its decoded form",
        index.lookup,
        column,
        column.dictionary_decode(),
        1,
    )


if __name__ == "__main__":
    main()
