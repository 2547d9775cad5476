"""A training step on two ranks, beside `DistributedDataParallel` over `nn.Embedding(sparse=True)`.

    tests/loopback-only python benches/ranks.py

Each rank has one thread, and 2,048 rows of 26 features of 16 floats. The tables have 10 to 1M rows,
and keys follow Zipf's law. torch gets ready row numbers, and ndtable gets raw keys. Both start from
the same weights, take the same batches in turns with Adagrad, and must end with the same vectors.
"""

import argparse
import copy
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import ndtable as nt
import ndtable.torch as ntt
from ndtable.torch._ranks import Ranks, ranks_of
from timing import distinct_integers, report, seconds, zipf_ranks

FEATURES, DIM, ROWS = 26, 16, 2048
SIZES = np.geomspace(10, 1e6, FEATURES).astype(np.int64)
HEADS = {"One linear layer": [], "Layers of 256 and 128": [256, 128]}
LR, EPS, ROUNDS, STEPS = 0.05, 0.1, 15, 8


class SparseEmbeddings(nn.ModuleList):
    def forward(self, rows: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([table(own) for table, own in zip(self, rows, strict=True)], 1)


class Exchange:
    """The time in which a rank packs, sends, waits, averages and checks."""

    def __init__(self) -> None:
        self.seconds = 0.0
        for name in ("average", "check_step"):
            setattr(Ranks, name, self._timed(getattr(Ranks, name)))

    def _timed(self, method: Callable[..., None]) -> Callable[..., None]:
        def timed(*arguments: Any) -> None:
            self.seconds += seconds(lambda: method(*arguments))

        return timed


def head_of(widths: list[int]) -> nn.Module:
    pairs = itertools.pairwise([FEATURES * DIM, *widths, 1])
    return nn.Sequential(*[one for pair in pairs for one in (nn.Linear(*pair), nn.ReLU())][:-1])


def turn(model: nn.Sequential, sparse: Any, batches: list[Any]) -> Callable[[], None]:
    parallel, remaining = DistributedDataParallel(model), iter(batches)
    optimizers = sparse, torch.optim.SGD(model[1].parameters(), LR)

    def take_steps() -> None:
        for batch in itertools.islice(remaining, STEPS):
            parallel(batch).sub(1).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

    return take_steps


def measure(rank: int, widths: list[int], exchange: Exchange) -> tuple[float, ...]:
    """The seconds of our step, of torch's and of our exchange, and the bytes that a rank sends."""
    torch.manual_seed(0)
    vocabularies, rng = list(map(distinct_integers, SIZES)), np.random.default_rng(rank)
    orders = list(map(np.random.default_rng(0).permutation, SIZES))
    starts, head = [torch.randn(size, DIM) / 20 for size in SIZES], head_of(widths)
    tables = {f"f{at}": nt.EmbeddingTable("int64", DIM) for at in range(FEATURES)}
    for table, keys, start in zip(tables.values(), vocabularies, starts, strict=True):
        table.insert(keys, start)
    ours = nn.Sequential(ntt.EmbeddingCollection(tables), copy.deepcopy(head))
    peers = (nn.Embedding.from_pretrained(start, freeze=False, sparse=True) for start in starts)
    theirs = nn.Sequential(SparseEmbeddings(peers), head)

    numbered, raw = [], []
    for _ in range(ROUNDS * STEPS):
        rows = [order[zipf_ranks(rng, len(order), ROWS)] for order in orders]
        numbered.append(list(map(torch.from_numpy, rows)))
        keys = (torch.from_numpy(one[own]) for one, own in zip(vocabularies, rows, strict=True))
        raw.append(dict(zip(tables, keys, strict=True)))
    our_turn = turn(ours, ntt.Adagrad(ours, LR, EPS), raw)
    their_turn = turn(theirs, torch.optim.Adagrad(theirs[0].parameters(), LR, eps=EPS), numbered)

    channel, rounds = ranks_of(None).channel, []
    for _ in range(ROUNDS):
        exchange.seconds, channel.bytes_sent, times = 0, 0, []
        for take_steps in (our_turn, their_turn):
            time.sleep(0.03)
            torch.distributed.barrier()
            times.append(seconds(take_steps))
        rounds.append([*times, exchange.seconds, channel.bytes_sent])
    for table, keys, peer in zip(tables.values(), vocabularies, theirs[0], strict=True):
        torch.testing.assert_close(torch.from_numpy(table[keys]), peer.weight, atol=1e-5, rtol=1e-4)
    medians = torch.tensor([statistics.median(one) / STEPS for one in zip(*rounds, strict=True)])
    torch.distributed.all_reduce(medians)
    return tuple((medians / torch.distributed.get_world_size()).tolist())


def run(rank: int, size: int, store: Path) -> None:
    torch.set_num_threads(1)
    nt.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()
    torch.distributed.init_process_group("gloo", store.as_uri(), rank=rank, world_size=size)
    exchange = Exchange()
    results = {name: measure(rank, widths, exchange) for name, widths in HEADS.items()}
    torch.distributed.destroy_process_group()
    if rank:
        return
    print(f"torch {torch.__version__} on {size} ranks of one thread; times in ms a step\n")
    print("| Dense part | ndtable | Its exchange | torch | Ratio | kB that a rank sends |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (ours, theirs, exchanging, sent) in results.items():
        times = " | ".join(f"{one * 1e3:.2f}" for one in (ours, exchanging, theirs))
        print(f"| {name} | {times} | {theirs / ours:.1f} | {sent / 1e3:,.0f} |")
    print()
    for name, (ours, theirs, exchanging, _) in results.items():
        report(f"{name}: speed over torch's", theirs / ours, 2, is_floor=True)
        report(f"{name}: the exchange's share of a step", exchanging / ours, 0.333, "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="each needs a core of its own")
    if (size := parser.parse_args().ranks) < 2:
        parser.error("--ranks must be at least 2")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (size, Path(folder, "store")), size)


if __name__ == "__main__":
    main()
