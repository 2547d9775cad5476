"""Publishing, applying and serving 10M rows of 32 floats. It needs 8 GB, and 3 GB of disk."""

import argparse
import functools
import itertools
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ndtable as nt
from timing import distinct_integers, in_turns, on_each, report, seconds, zipf_ranks

M, DIM = 1_000_000, 32
RULE = nt.optim.Adagrad(0.05)
RNG = np.random.default_rng(0)


def table_of(keys: NDArray[np.int64]) -> nt.EmbeddingTable:
    table = nt.EmbeddingTable("int64", DIM)
    for part in np.array_split(keys, 10):
        table.insert(part, RNG.random((len(part), DIM), np.float32))
    return table


class Pair:
    """A trainer, and a replica that follows it."""

    def __init__(self, keys: NDArray[np.int64], folder: Path) -> None:
        self.keys, self.table = keys, table_of(keys)
        self.paths = (folder / f"{len(keys)}-{number}" for number in itertools.count())
        self.table.publish(full := next(self.paths))
        self.replica = nt.Replica(full)
        self.replica.contains(keys)  # as a server that is in use has

    def follow(self, keys: NDArray[np.int64]) -> float:
        """Changes the rows of `keys`, and times their way to the replica."""
        path = next(self.paths)
        self.table.insert(keys, RNG.random((len(keys), DIM), np.float32))
        taken = seconds(lambda: (self.table.publish(path), self.replica.apply(path)))
        assert np.array_equal(self.replica[keys], self.table[keys])
        return taken


def compare_lookups(pair: Pair, folder: Path, *, is_zipf: bool) -> None:
    """Zipf keys are trained as often as they are asked for, so most lookups end in the deltas."""
    pair.table.publish(full := folder / "full", full=True)
    pair.replica.apply(full)
    alone, plain = nt.Replica(full), nt.load(full, mmap=True)
    by_rank = RNG.permutation(pair.keys)
    for part in np.array_split(by_rank[: len(by_rank) // 20], 10):
        pair.follow(part)

    def draw(calls: int, count: int) -> NDArray[np.int64]:
        if not is_zipf:
            return RNG.choice(pair.keys, (calls, count))
        return by_rank[zipf_ranks(RNG, len(by_rank), calls * count)].reshape(calls, count)

    for count, calls in (1_000_000, 2), (4096, 300), (64, 5000):
        batches = draw(calls, count)
        assert np.array_equal(pair.replica[batches], pair.table[batches])

        def look_up(table: nt.Replica, count: int = count, calls: int = calls) -> float:
            batches = draw(calls, count)
            return seconds(lambda: [len(table.lookup(batch)) for batch in batches])

        sides = pair.replica, alone, plain
        for side in sides:
            side.lookup(pair.keys[::20])
        ours, *others = np.median([list(map(look_up, sides)) for _ in range(7)], axis=0)
        title = f"Lookups of {count:,} {'Zipf' if is_zipf else 'uniform'} keys"
        report(f"{title}, over the mapped file alone", ours / min(others), 1.5)


def compare_steps(pair: Pair) -> None:
    """Publishing before each step makes every write the first since, which costs most."""
    tables = {"tracked": pair.table, "plain": pair.table.copy()}

    def step(table: nt.EmbeddingTable, keys: NDArray[np.int64]) -> None:
        table.update(keys, table.lookup(keys, pool="sum", training=True), RULE, pool="sum")

    for table in tables.values():  # which touches all of the optimizer's state
        for part in np.array_split(pair.keys, 10):
            table.update(part, np.ones((len(part), DIM), np.float32), RULE)
    draws = {
        "Zipf": lambda: zipf_ranks(RNG, len(pair.keys), 81_920) * 7919 % len(pair.keys),
        "uniform": lambda: RNG.integers(len(pair.keys), size=81_920),
    }
    for title, draw in draws.items():
        ratios = []
        for number in range(60):
            pair.table.publish(next(pair.paths))
            keys = pair.keys[draw()].reshape(-1, 20)
            names = sorted(tables, reverse=bool(number % 2))
            times = in_turns(
                {name: functools.partial(step, tables[name], keys) for name in names}, 1
            )
            ratios.append(times["tracked"] / times["plain"])
        report(
            f"A step on {title} keys, over one that is not tracked", float(np.median(ratios)), 1.1
        )


def compare_requests(folder: Path) -> None:
    """One row of 26 features from a dict: a collection's replica, against one for each table."""
    sizes = dict(zip(map(str, range(26)), np.geomspace(10, M, 26).astype(int), strict=True))
    features = nt.EmbeddingCollection(dict.fromkeys(sizes, "int64"), dim=16)
    columns, singles = {}, {}
    for name, size in sizes.items():
        keys = distinct_integers(size)
        features.tables[name].insert(keys, RNG.random((size, 16), np.float32))
        features.tables[name].publish(folder / f"feature-{name}")
        singles[name] = nt.Replica(folder / f"feature-{name}")
        columns[name] = keys[zipf_ranks(RNG, size, 2000)].tolist()
    features.publish(folder / "features")
    replica = nt.Replica(folder / "features")

    def one_by_one(request: dict[str, list[int]]) -> NDArray[np.float32]:
        return np.concatenate([singles[name].lookup(keys) for name, keys in request.items()], 1)

    requests = [{name: [keys[row]] for name, keys in columns.items()} for row in range(2000)]
    calls = {"whole": on_each(replica.lookup, requests), "each": on_each(one_by_one, requests)}
    assert np.array_equal(calls["whole"](), calls["each"]())
    times = in_turns(calls, 21)
    print(
        f"A request of one row of 26 features takes {times['whole'] / len(requests) * 1e6:.1f} us"
    )
    ratio = times["each"] / times["whole"]
    report("26 lookups of one key, over that request", ratio, 5, is_floor=True)


def compare_small_rows(folder: Path) -> None:
    """1M rows of 64 floats. We pool from raw keys, and torch from ready row numbers."""
    import torch
    from torch.ao.nn import quantized
    from torch.ao.quantization import float_qparams_weight_only_qconfig

    keys, vectors = distinct_integers(M), RNG.standard_normal((M, 64), np.float32)
    table, sizes = nt.EmbeddingTable("int64", 64), {}
    table.insert(keys, vectors)
    for dtype in "float32", "float16", "int8":
        table.publish(folder / dtype, dtype=dtype)
        sizes[dtype] = (folder / dtype).stat().st_size
    for dtype, target in ("float16", 0.55), ("int8", 0.35):
        ratio = sizes[dtype] / sizes["float32"]
        report(f"A file of 64 floats a row as {dtype}, over float32", ratio, target)

    replica = nt.Replica(folder / "int8")
    plain = torch.nn.EmbeddingBag.from_pretrained(
        torch.from_numpy(vectors), mode="sum", include_last_offset=True
    )
    plain.qconfig = float_qparams_weight_only_qconfig
    peer, offsets = quantized.EmbeddingBag.from_float(plain), torch.arange(4097) * 20
    torch.set_num_threads(nt.get_num_threads())
    count = 10 * 4096 * 20
    draws = {
        "Zipf": RNG.permutation(M)[zipf_ranks(RNG, M, count)],
        "uniform": RNG.integers(M, size=count),
    }
    for title, rows in draws.items():
        bags, numbers = keys[rows].reshape(10, 4096, 20), torch.from_numpy(rows).reshape(10, -1)
        calls = {
            "ours": on_each(functools.partial(replica.lookup, pool="sum"), list(bags)),
            "torch": on_each(functools.partial(peer, offsets=offsets), list(numbers)),
        }
        assert np.allclose(calls["ours"](), calls["torch"]().numpy(), atol=0.1)
        times = in_turns(calls, 21)
        title = f"Pooled int8 lookups of {title} keys, as a share of torch.ao's speed"
        report(title, times["torch"] / times["ours"], 0.7, is_floor=True)


def longest_wait(pair: Pair, folder: Path) -> float:
    """The slowest lookup of one key while a delta of 1M rows is applied."""
    pair.table.insert(RNG.choice(pair.keys, M, replace=False), RNG.random((M, DIM), np.float32))
    pair.table.publish(delta := folder / "large delta")
    applying = threading.Thread(target=pair.replica.apply, args=(delta,))
    longest, key = 0.0, pair.keys[:1]
    applying.start()
    while applying.is_alive():
        longest = max(longest, seconds(lambda: pair.replica.lookup(key)))
        time.sleep(1e-4)  # as a server waits for requests, which frees the GIL
    delta.unlink()
    return longest


def compare_waits(pair: Pair, folder: Path) -> None:
    """Each round begins with a full file, and its later deltas meet the rows of the earlier."""
    waits = []
    for _ in range(3):
        pair.table.publish(full := folder / "full", full=True)
        pair.replica.apply(full)
        waits.append(max(longest_wait(pair, folder) for _ in range(3)))
    wait = float(np.median(waits)) * 1e3
    report("A reader's longest wait while a delta of 1M rows is applied", wait, 4, " ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where to write (default: the temporary folder)")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as name:
        folder, keys = Path(name), distinct_integers(10 * M)
        large, small = Pair(keys, folder), Pair(keys[:M], folder)
        rounds = [
            [pair.follow(RNG.choice(pair.keys, 1000, replace=False)) for pair in (large, small)]
            for _ in range(51)
        ]
        delta, of_small = np.median(rounds, axis=0)
        full = np.median(
            [seconds(lambda: large.table.publish(folder / "full", full=True)) for _ in range(3)]
        )
        print(f"A full publish takes {full:.2f} s, and a delta of 1,000 rows {delta * 1e3:.2f} ms")
        report("Publishing and applying 1,000 rows, over a full publish", delta / full, 0.01)
        report("The same, over that in a table of 1M rows", delta / of_small, 2)
        compare_lookups(large, folder, is_zipf=False)
        compare_lookups(large, folder, is_zipf=True)
        compare_waits(large, folder)
        compare_steps(large)
        compare_requests(folder)
        compare_small_rows(folder)


if __name__ == "__main__":
    main()
