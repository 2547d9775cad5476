"""A training step through `ndtable.torch` beside torch's sparse embedding and FBGEMM's.

The peers get ready row numbers, and ndtable gets raw keys. All start from the same vectors, take
the same batches in turns, and must end with the same vectors.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

import ndtable as nt
import ndtable.torch as ntt
from timing import distinct_integers, distinct_words, in_turns, zipf_ranks

ROWS, DIM, LR, EPS = 1_000_000, 64, 0.05, 0.1
SGD_LR = 1e-4
"""Small, or the hottest rows grow until their rounding errors fail the comparison."""
ROUNDS = 9


class Workload(NamedTuple):
    title: str
    is_zipf: bool
    targets: dict[str, float]
    is_text: bool = False
    rule: str = "Adagrad"
    bags: int = 4096
    lengths: range = range(10, 31)
    is_pooled: bool = True
    """If not, the modules are the two `Embedding`s."""
    steps: int = 8
    """In each turn. No batch is used twice, or the caches would learn it."""


LARGE = {"torch": 4, "FBGEMM": 2.5}
SMALL: dict[str, Any] = {"bags": 256, "lengths": range(1, 2), "steps": 200}
WORKLOADS = [
    Workload("4,096 bags of Zipf int64", True, LARGE),
    Workload("4,096 bags of uniform int64", False, LARGE),
    Workload("4,096 bags of Zipf Arrow strings", True, {}, is_text=True),
    Workload("4,096 bags of uniform Arrow strings", False, {}, is_text=True),
    Workload("4,096 bags of Zipf int64, SGD", True, {"FBGEMM": 1.3}, rule="SGD"),
    Workload("4,096 bags of uniform int64, SGD", False, {"FBGEMM": 1.3}, rule="SGD"),
    Workload("4,096 bags of Zipf int64, row-wise", True, {"FBGEMM": 0.7}, rule="row-wise"),
    Workload("4,096 bags of uniform int64, row-wise", False, {"FBGEMM": 0.7}, rule="row-wise"),
    Workload("256 bags of one Zipf int64", True, {"torch": 1}, **SMALL),
    Workload("256 bags of one uniform int64", False, {"torch": 1}, **SMALL),
    Workload("256 Zipf int64, not pooled", True, {"torch": 1}, is_pooled=False, **SMALL),
    Workload("256 uniform int64, not pooled", False, {"torch": 1}, is_pooled=False, **SMALL),
]


class Batch(NamedTuple):
    rows: torch.Tensor
    keys: Any
    offsets: torch.Tensor


class Side(NamedTuple):
    step: Callable[[Batch], None]
    vectors: Callable[[], torch.Tensor]


def with_optimizer(
    forward: Callable[[Batch], torch.Tensor], optimizer: torch.optim.Optimizer, grads: torch.Tensor
) -> Callable[[Batch], None]:
    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        forward(batch).backward(grads)
        optimizer.step()

    return step


def ours(workload: Workload, keys: Any, start: torch.Tensor, grads: torch.Tensor) -> Side:
    table = nt.EmbeddingTable("str" if workload.is_text else "int64", DIM)
    table.insert(keys, start)
    bags = ntt.EmbeddingBag.from_table(table, mode="sum", include_last_offset=True)
    singles = ntt.Embedding.from_table(table)

    def forward(batch: Batch) -> torch.Tensor:
        return bags(batch.keys, batch.offsets) if workload.is_pooled else singles(batch.keys)

    is_sgd, rowwise = workload.rule == "SGD", workload.rule == "row-wise"
    optimizer = ntt.SGD(bags, SGD_LR) if is_sgd else ntt.Adagrad(bags, LR, EPS, rowwise=rowwise)
    return Side(with_optimizer(forward, optimizer, grads), lambda: torch.from_numpy(table[keys]))


def of_torch(workload: Workload, start: torch.Tensor, grads: torch.Tensor) -> Side:
    bags = torch.nn.EmbeddingBag.from_pretrained(
        start.clone(), freeze=False, mode="sum", sparse=True, include_last_offset=True
    )
    singles = torch.nn.Embedding(1, DIM, sparse=True)
    singles.weight = bags.weight

    def forward(batch: Batch) -> torch.Tensor:
        return bags(batch.rows, batch.offsets) if workload.is_pooled else singles(batch.rows)

    optimizer: torch.optim.Optimizer
    if workload.rule == "SGD":
        optimizer = torch.optim.SGD(bags.parameters(), SGD_LR)
    else:
        optimizer = torch.optim.Adagrad(bags.parameters(), LR, eps=EPS)
    return Side(with_optimizer(forward, optimizer, grads), bags.weight.detach)


def of_fbgemm(rule: str, start: torch.Tensor, grads: torch.Tensor) -> Side:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    names = {"SGD": "EXACT_SGD", "Adagrad": "EXACT_ADAGRAD", "row-wise": "EXACT_ROWWISE_ADAGRAD"}
    module = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, DIM, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
        optimizer=fbgemm.OptimType[names[rule]],
        learning_rate=SGD_LR if rule == "SGD" else LR,
        eps=EPS,
        bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
    )
    (vectors,) = module.split_embedding_weights()
    vectors.copy_(start)
    return Side(lambda batch: module(batch.rows, batch.offsets).backward(grads), lambda: vectors)


def batch_of(workload: Workload, keys: Any, order: NDArray[np.int64], rng: Any) -> Batch:
    offsets = np.append(0, rng.choice(workload.lengths, workload.bags).cumsum())
    count = offsets[-1]
    ranks = zipf_ranks(rng, ROWS, count) if workload.is_zipf else rng.integers(ROWS, size=count)
    rows = order[ranks]
    raw = keys.take(rows) if workload.is_text else torch.from_numpy(keys[rows])
    return Batch(torch.from_numpy(rows), raw, torch.from_numpy(offsets))


def turn(side: Side, batches: Sequence[Batch], steps: int) -> Callable[[], None]:
    remaining = iter(batches)

    def take_steps() -> None:
        for batch in itertools.islice(remaining, steps):
            side.step(batch)

    return take_steps


def measure(workload: Workload) -> None:
    rng = np.random.default_rng(0)
    keys = (
        pa.array(distinct_words(ROWS).tolist(), pa.string())
        if workload.is_text
        else distinct_integers(ROWS)
    )
    start, grads = torch.randn(ROWS, DIM) / 20, torch.randn(workload.bags, DIM) / 20
    sides = {"ndtable": ours(workload, keys, start, grads)}
    if workload.rule != "row-wise":
        sides["torch"] = of_torch(workload, start, grads)
    sides["FBGEMM"] = of_fbgemm(workload.rule, start, grads)
    order, steps = rng.permutation(ROWS), workload.steps
    batches = [batch_of(workload, keys, order, rng) for _ in range(ROUNDS * steps)]
    times = in_turns({name: turn(side, batches, steps) for name, side in sides.items()}, ROUNDS)

    trained, own_time = sides.pop("ndtable").vectors(), times["ndtable"]
    cells = [workload.title, f"{own_time / steps * 1e3:.2f}"]
    cells += [] if "torch" in sides else ["", ""]
    for name, side in sides.items():
        torch.testing.assert_close(trained, side.vectors(), atol=1e-4, rtol=1e-4)
        ratio, target = times[name] / own_time, workload.targets.get(name, 0)
        verdict = "" if ratio >= target else f", MISSED {target:g}"
        cells += [f"{times[name] / steps * 1e3:.2f}", f"{ratio:.1f}{verdict}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the workloads whose titles hold one of these")
    words = parser.parse_args().words
    warnings.filterwarnings("ignore", "Sparse invariant checks")
    print(f"torch {torch.__version__} on {torch.get_num_threads()} threads; times in ms a step\n")
    print("| Batch | ndtable | torch | Ratio | FBGEMM | Ratio |\n|---|--:|--:|--:|--:|--:|")
    for workload in WORKLOADS:
        if not words or any(word in workload.title for word in words):
            measure(workload)


if __name__ == "__main__":
    main()
