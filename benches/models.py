"""A training step of a click model's embeddings, through `ndtable.torch` and through FBGEMM.

The tables have 10 to 1M rows, and keys follow Zipf's law. FBGEMM gets ready row numbers for all its
tables in one call, and ndtable gets raw keys. Both start from the same vectors, take the same
batches in turns, and must end with the same vectors.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

import ndtable as nt
import ndtable.torch as ntt
from timing import distinct_integers, distinct_words, in_turns, report, zipf_ranks

LR = {"Adagrad": 0.05, "SGD": 1e-4}
"""That of SGD is small, or the hottest rows grow until rounding fails the comparison."""
TARGETS = {"Adagrad": 2, "SGD": 1.2}
EPS, ROUNDS, ROWS_IN_A_TURN = 0.1, 15, 16_384


class Workload(NamedTuple):
    features: int
    dim: int
    rows: int
    form: str = "int64"
    """The keys: "int64" tensors in a dict, a "matrix" of those, "strings" in a polars frame, "bags"
    of 1 to 9, or a "stream" for tables that start empty, admit and evict."""

    def __str__(self) -> str:
        return f"{self.features} x {self.dim}, {self.rows:,}, {self.form}"


WORKLOADS = [
    *(Workload(26, 16, rows) for rows in (256, 2048, 8192)),
    Workload(39, 8, 1024),
    *(Workload(26, 16, 2048, form) for form in ("matrix", "strings", "bags", "stream")),
]


class Batch(NamedTuple):
    raw: Any
    indices: torch.Tensor
    offsets: torch.Tensor


def batch_of(workload: Workload, vocabularies: list[Any], orders: list[Any], rng: Any) -> Batch:
    shape = (workload.features, workload.rows)
    lengths = rng.integers(1, 10, shape) if workload.form == "bags" else np.ones(shape, np.int64)
    rows = [o[zipf_ranks(rng, len(o), n.sum())] for o, n in zip(orders, lengths, strict=True)]
    raw: Any = {f"f{at}": vocabularies[at][own] for at, own in enumerate(rows)}
    if workload.form == "strings":
        raw = pl.DataFrame({name: keys.to_list() for name, keys in raw.items()})
    elif workload.form == "matrix":
        raw = torch.from_numpy(np.stack(list(raw.values()), axis=1))
    elif workload.form == "bags":
        ends = lengths.cumsum(axis=1)
        raw = {name: nt.Ragged(raw[name], np.append(0, ends[at])) for at, name in enumerate(raw)}
    else:
        raw = {name: torch.from_numpy(keys) for name, keys in raw.items()}
    offsets = np.append(0, lengths.cumsum())
    return Batch(raw, torch.from_numpy(np.concatenate(rows)), torch.from_numpy(offsets))


def ours(workload: Workload, vocabularies: list[Any], starts: list[torch.Tensor]) -> Any:
    dtype, features = "str" if workload.form == "strings" else "int64", {}
    for at, (keys, start) in enumerate(zip(vocabularies, starts, strict=True)):
        table = features[f"f{at}"] = nt.EmbeddingTable(dtype, workload.dim)
        if workload.form == "stream":
            table.min_count, table.max_rows = 2, max(workload.rows, len(keys) // 100)
        else:
            table.insert(keys, start)
    pool: Any = dict.fromkeys(features, "sum") if workload.form == "bags" else None
    return ntt.EmbeddingCollection(features, pool=pool)


def of_fbgemm(rule: str, starts: list[torch.Tensor]) -> Any:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    place = fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU
    module = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(*start.shape, *place) for start in starts],
        optimizer=fbgemm.OptimType[f"EXACT_{rule.upper()}"],
        learning_rate=LR[rule],
        eps=EPS,
        bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
    )
    for vectors, start in zip(module.split_embedding_weights(), starts, strict=True):
        vectors.copy_(start)
    return module


def turn(step: Callable[[Batch], None], batches: list[Batch], steps: int) -> Callable[[], None]:
    remaining = iter(batches)

    def take_steps() -> None:
        for batch in itertools.islice(remaining, steps):
            step(batch)

    return take_steps


def vocabularies_of(workload: Workload, sizes: NDArray[np.int64]) -> list[Any]:
    if workload.form != "strings":
        return [distinct_integers(size) for size in sizes]
    words = pl.Series(distinct_words(sizes.max())).cast(pl.String)
    return [words[:size] for size in sizes]


def measure(workload: Workload, rule: str) -> float:
    """Print a row, and give our bytes over those of the vectors and the optimizer's state."""
    rng, sizes = np.random.default_rng(0), np.geomspace(10, 1e6, workload.features).astype(np.int64)
    vocabularies, orders = vocabularies_of(workload, sizes), list(map(rng.permutation, sizes))
    starts = [torch.randn(size, workload.dim) / 20 for size in sizes]
    grads = torch.randn(workload.rows, workload.features * workload.dim) / 20
    module, peer = ours(workload, vocabularies, starts), of_fbgemm(rule, starts)
    optimizer = ntt.SGD(module, LR[rule]) if rule == "SGD" else ntt.Adagrad(module, LR[rule], EPS)

    def our_step(batch: Batch) -> None:
        module(batch.raw).backward(grads)
        optimizer.step()
        optimizer.zero_grad()

    def their_step(batch: Batch) -> None:
        peer(batch.indices, batch.offsets).backward(grads)

    steps = max(ROWS_IN_A_TURN // workload.rows, 4)
    batches = [batch_of(workload, vocabularies, orders, rng) for _ in range(ROUNDS * steps)]
    turns = {"ours": turn(our_step, batches, steps), "theirs": turn(their_step, batches, steps)}
    times = in_turns(turns, ROUNDS, rest=0.03)

    tables = module.collection.tables.values()
    if workload.form != "stream":  # in which we drop rows and gradients, as FBGEMM cannot
        trained = zip(tables, vocabularies, peer.split_embedding_weights(), strict=True)
        for table, keys, theirs in trained:
            torch.testing.assert_close(torch.from_numpy(table[keys]), theirs, atol=1e-4, rtol=1e-4)
    ratio, target = times["theirs"] / times["ours"], TARGETS[rule] * (workload.form == "int64")
    verdict = "" if ratio >= target else f", MISSED {target:g}"
    cells = [workload, rule, *(f"{time / steps * 1e3:.2f}" for time in times.values())]
    print(f"| {' | '.join(map(str, cells))} | {ratio:.1f}{verdict} |", flush=True)
    floats = sum(map(len, tables)) * workload.dim * (1 if rule == "SGD" else 2)
    return float(module.collection.nbytes / (4 * floats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the workloads whose titles hold one of these")
    words = parser.parse_args().words
    print(f"torch {torch.__version__} on {torch.get_num_threads()} threads; times in ms a step\n")
    print("| Features x floats, batch, keys | Optimizer | ndtable | FBGEMM | Ratio |")
    print("|---|---|--:|--:|--:|")
    chosen = [one for one in WORKLOADS if not words or any(word in str(one) for word in words)]
    memory = {(one, rule): measure(one, rule) for one in chosen for rule in LR}
    print()
    for (workload, rule), ratio in memory.items():
        if workload.form == "int64" and workload.rows <= 1024:
            report(f"Memory over vectors and state: {workload}, {rule}", ratio, 1.3)


if __name__ == "__main__":
    main()
