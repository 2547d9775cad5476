"""Two workers train one embedding in two shards, checkpoint, and go on with three shards.

    python examples/sharded_training.py [--steps 200] [--folder FOLDER]

The workers are the ranks of a process group, so each step is one update of the table, with the
mean of their gradients. The clicks are generated. It joins the Ray at RAY_ADDRESS, or starts one
here. Needs torch and ray.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

import ndtable as nt
import ndtable.torch as ntt
from ndtable.distributed import ShardedEmbeddingTable

WORKERS, BATCH_SIZE, DIM = 2, 512, 16


def clicks(rng: np.random.Generator) -> tuple[np.ndarray, torch.Tensor]:
    """Bags of tags, of which every other one draws clicks."""
    numbers = (100_000 ** rng.random((BATCH_SIZE, 4))).astype(int)
    labels = rng.logistic(size=BATCH_SIZE) < (2 * (numbers % 2) - 1).sum(axis=1)
    return np.strings.add("tag", numbers.astype(str)), torch.from_numpy(labels).float()


@ray.remote(num_cpus=0, max_calls=1)
def work(
    rank: int, meeting: Path, table: ShardedEmbeddingTable, saved: Any, steps: int
) -> tuple[list[float], Any]:
    """Returns the losses, and the state of all but the table."""
    torch.distributed.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=WORKERS)
    model = torch.nn.Sequential(ntt.EmbeddingBag.from_table(table), torch.nn.Linear(DIM, 1))
    dense = torch.optim.Adam(ntt.dense_parameters(model), 0.02)
    optimizer = ntt.CombinedOptimizer(ntt.Adagrad(model, lr=0.2), dense)
    if saved is not None:
        model[1].load_state_dict(saved["head"])
        dense.load_state_dict(saved["optimizer"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    rng, losses = np.random.default_rng([rank, table.step]), []
    for _ in range(steps):
        tags, labels = clicks(rng)
        loss = log_loss(parallel(tags)[:, 0], labels)
        model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    torch.distributed.destroy_process_group()
    return losses, {"head": model[1].state_dict(), "optimizer": dense.state_dict()}


def train(table: ShardedEmbeddingTable, saved: Any, steps: int, folder: Path) -> None:
    """Trains, and saves a checkpoint once the workers have stopped."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        meeting = Path(scratch, "meeting")
        jobs = [work.remote(rank, meeting, table, saved, steps) for rank in range(WORKERS)]
        losses, state = ray.get(jobs)[0]
    table.save(folder / "table")
    torch.save(state, folder / "dense.pt")
    print(
        f"{table.num_shards} shards, {table.step} updates, {len(table):,} rows: "
        f"loss from {np.mean(losses[:5]):.3f} to {np.mean(losses[-5:]):.3f}"
    )


def run(folder: Path, steps: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ray.init()
    table = ShardedEmbeddingTable("str", DIM, num_shards=2, min_count=2, max_rows=1_000_000)
    with contextlib.closing(table):
        train(table, None, steps, folder)
    with contextlib.closing(ShardedEmbeddingTable.load(folder / "table", num_shards=3)) as table:
        train(table, torch.load(folder / "dense.pt"), steps, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a sharded embedding with two workers.")
    parser.add_argument("--steps", type=int, default=200, help="before and after the checkpoint")
    parser.add_argument("--folder", type=Path, help="one that all nodes see (default: temporary)")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    with tempfile.TemporaryDirectory() as temporary:
        try:
            run((args.folder or Path(temporary)).resolve(), args.steps)
        except (OSError, nt.Error) as error:
            parser.exit(1, f"Cannot train: {error}\n")


if __name__ == "__main__":
    main()
