"""Learn clicks online, in one pass over a Parquet log and within a bound on memory.

    python examples/click_model.py [LOG] [--id user] [--list tags] [--label clicked]

The log needs a column of raw ids, a column of lists of ids, and a label of 0 or 1. With no log it
generates one. Each batch is predicted before it is learned, and the hashing trick learns beside
it with as many rows. With --checkpoint, a run that was stopped goes on exactly where it was saved.
Needs torch, pyarrow and matplotlib.
"""

import argparse
import io
import itertools
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

import ndtable as nt
import ndtable.torch as ntt

BATCH_SIZE, DIM = 1024, 8
REPORT_EVERY = 50
"""In batches. The running loss is the mean over so many, and a checkpoint is saved as often."""


class ClickModel(torch.nn.Module):
    def __init__(self, id_dtype: str, item_dtype: str, **limits: Any) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.ids = ntt.Embedding(id_dtype, DIM, **limits)
        self.items = ntt.EmbeddingBag(item_dtype, DIM, mode="mean", **limits)
        self.head = torch.nn.Linear(2 * DIM, 1)
        self.optimizers = [
            ntt.Adagrad(self, lr=0.2, initial_accumulator_value=1e-6),
            torch.optim.Adagrad(ntt.dense_parameters(self), lr=0.05),
        ]
        self.combined = ntt.CombinedOptimizer(*self.optimizers)

    def learn(self, ids: Any, lists: Any, labels: torch.Tensor) -> float:
        """Takes one step, and returns the loss from before it."""
        logits = self.head(torch.cat([self.ids(ids), self.items(lists)], dim=1))
        loss = log_loss(logits[:, 0], labels)
        self.zero_grad()
        loss.backward()
        self.combined.step()
        return loss.item()

    # With these, `state_dict` holds the optimizers too.
    def get_extra_state(self) -> list[Any]:
        return [optimizer.state_dict() for optimizer in self.optimizers]

    def set_extra_state(self, state: list[Any]) -> None:
        for optimizer, saved in zip(self.optimizers, state, strict=True):
            optimizer.load_state_dict(saved)


class Contest(torch.nn.Module):
    """A row for each of the recent keys, against rows that all keys share by their hash."""

    def __init__(self, id_dtype: str, item_dtype: str, rows: int) -> None:
        super().__init__()
        self.rows = rows
        self.exact = ClickModel(id_dtype, item_dtype, min_count=2, max_rows=rows)
        self.hashed = ClickModel("int64", "int64")

    def learn(self, ids: pa.Array, lists: pa.Array, labels: pa.Array) -> tuple[float, float]:
        if not set(labels.unique().to_pylist()) <= {0, 1}:
            raise ValueError("every label must be 0 or 1")
        clicks = torch.tensor(labels.to_numpy(zero_copy_only=False), dtype=torch.float32)
        hashed = self.buckets(ids), nt.Ragged(lists).map(self.buckets)
        return self.exact.learn(ids, lists, clicks), self.hashed.learn(*hashed, clicks)

    def buckets(self, keys: Any) -> Any:
        column = pa.array(keys)
        strings = column.cast(pa.string()) if pa.types.is_integer(column.type) else column
        return nt.hash_bucket(nt.string_join([strings], null="", packed=True), self.rows)


def generate_log(count: int = 500_000) -> io.BytesIO:
    """Users and tags that sway the clicks, and that new ones keep replacing."""
    rng, now = np.random.default_rng(0), np.arange(count) / count

    def drifting(times: np.ndarray, alive: int, lives: int) -> tuple[np.ndarray, np.ndarray]:
        ranks = (alive ** rng.random(len(times))).astype(int)  # few are seen often, many seldom
        numbers = ranks + alive * (times * lives + rng.random(alive)[ranks]).astype(int)
        return numbers, rng.normal(size=alive * (lives + 1))[numbers]

    users, user_effects = drifting(now, 50_000, 5)
    owners = np.repeat(np.arange(count), lengths := rng.integers(5, size=count))
    tags, tag_effects = drifting(now[owners], 10_000, 3)
    logits = 1.5 * user_effects + np.bincount(owners, tag_effects, count) / lengths.clip(1) - 1
    log = {
        "user": rng.integers(2**63, size=users.max() + 1)[users],
        "tags": nt.Ragged(np.strings.add("tag", tags.astype(str)), np.append(0, lengths.cumsum())),
        "clicked": rng.logistic(size=count) < logits,
    }
    pq.write_table(pa.table({name: pa.array(log[name]) for name in log}), file := io.BytesIO())
    return file


def key_dtypes(schema: pa.Schema, columns: list[str]) -> list[str]:
    if missing := [name for name in columns if name not in schema.names]:
        raise ValueError(f"it has no column {missing[0]!r}, only {schema.names}; see --help")
    id_type, list_type = (schema.field(name).type for name in columns[:2])
    if not pa.types.is_nested(list_type) or list_type.num_fields != 1:
        raise ValueError(f"--list takes a column of lists, not of {list_type}")
    types = id_type, list_type.field(0).type
    return [str(one) if pa.types.is_integer(one) else "bytes" for one in types]


def running(losses: list[tuple[float, float]]) -> np.ndarray:
    """The mean of each model's latest losses, after each batch."""
    totals, ends = np.cumsum([(0, 0), *losses], axis=0), np.arange(1, len(losses) + 1)
    starts = np.maximum(ends - REPORT_EVERY, 0)
    return (totals[ends] - totals[starts]) / (ends - starts)[:, None]


def save(path: Path, state: dict[str, Any]) -> None:
    """A run that is killed meanwhile leaves the last checkpoint whole."""
    torch.save(state, partial := path.with_name(f"{path.name}.partial"))
    partial.replace(path)


def train(log: pq.ParquetFile, args: argparse.Namespace) -> list[tuple[float, float]]:
    columns, losses = [args.id, args.list, args.label], []
    contest = Contest(*key_dtypes(log.schema_arrow, columns), args.rows)
    run = [str(args.log and args.log.name), *columns, args.rows]
    if args.checkpoint and args.checkpoint.exists():
        if (saved := torch.load(args.checkpoint))["run"] != run:
            raise ValueError(f"{args.checkpoint} is of another run: {saved['run']}")
        contest.load_state_dict(saved["models"])
        losses = saved["losses"]
        print(f"Resuming after batch {len(losses):,}")

    batches = log.iter_batches(BATCH_SIZE, columns=columns)
    last = min(args.batches, -(-log.metadata.num_rows // BATCH_SIZE))
    for batch in itertools.islice(batches, len(losses), args.batches):
        losses.append(contest.learn(*(batch[name] for name in columns)))
        if len(losses) % REPORT_EVERY == 0 or len(losses) == last:
            exact, hashed = np.mean(losses[-REPORT_EVERY:], axis=0)
            tables = contest.exact.ids.table, contest.exact.items.table
            print(
                f"Batch {len(losses):5,}: log loss {exact:.4f}, hashed {hashed:.4f}; "
                f"{len(tables[0]):,} ids and {len(tables[1]):,} items "
                f"in {sum(table.nbytes for table in tables) / 1e6:.1f} MB",
                flush=True,
            )
            if args.checkpoint:
                save(
                    args.checkpoint, {"run": run, "models": contest.state_dict(), "losses": losses}
                )
    if not losses:
        raise ValueError("it has no rows")
    return losses


def draw(losses: list[tuple[float, float]], rows: int, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    labels = [f"ndtable, at most {rows:,} rows", f"Hashing trick, {rows:,} rows"]
    axes.plot(np.arange(1, len(losses) + 1), running(losses), label=labels)
    axes.set(xlabel=f"Batches of {BATCH_SIZE:,}", ylabel=f"Log loss of the last {REPORT_EVERY}")
    axes.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn clicks online from a Parquet log.")
    parser.add_argument("log", nargs="?", type=Path, help="a Parquet file (default: generated)")
    parser.add_argument("--id", default="user", help="the column of integer or string ids")
    parser.add_argument("--list", default="tags", help="the column of lists of such ids")
    parser.add_argument("--label", default="clicked", help="the column of 0 and 1")
    parser.add_argument("--rows", type=int, default=10_000, help="the most rows in each table")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from")
    parser.add_argument("--batches", type=int, default=sys.maxsize, help="stop after so many")
    parser.add_argument("--picture", type=Path, default=Path("click_model.png"))
    args = parser.parse_args()
    if min(args.rows, args.batches) < 1:
        parser.error("--rows and --batches must be at least 1")
    source = args.log or "a generated log, not real clicks"
    try:
        with args.log.open("rb") if args.log else generate_log() as file:
            log = pq.ParquetFile(file)
            print(f"{log.metadata.num_rows:,} rows from {source}")
            losses = train(log, args)
        draw(losses, args.rows, args.picture)
    except nt.DTypeError as error:
        sys.exit(f"Cannot use {source}: ids must be integers or strings. {error}")
    except nt.ResourceExhaustedError as error:
        sys.exit(f"Cannot use {source} with --rows {args.rows}: {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot use {source}: {error}")
    print(f"Drew the running log loss in {args.picture}")


if __name__ == "__main__":
    main()
