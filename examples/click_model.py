"""Train a click model on a Parquet log, checkpoint it, and resume to the same predictions.

    python examples/click_model.py [LOG] [--id user] [--cross site ad] [--label clicked]

The log needs a column of raw ids, two string columns and a label of 0 or 1. With no log it
generates one. Needs torch and pyarrow.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

import ndtable as nt

EPOCHS = 4
BATCH_SIZE = 1024


class ClickModel(torch.nn.Module):
    """Logistic regression with a weight for each key of each feature."""

    def __init__(self, indexes: list[nt.Index]) -> None:
        super().__init__()
        self.indexes = indexes
        self.bias = torch.nn.Parameter(torch.zeros(()))
        self.weights = torch.nn.ModuleList(
            torch.nn.Embedding.from_pretrained(
                torch.zeros(index.id_bound + 1, 1), freeze=False, padding_idx=0
            )
            for index in indexes
        )

    def forward(self, features: list[Any]) -> torch.Tensor:
        logits = self.bias
        for index, weights, keys in zip(self.indexes, self.weights, features, strict=True):
            rows = index.lookup(keys) + 1  # an unseen or null key is -1, and so reads row 0
            logits = logits + weights(torch.from_numpy(rows))[:, 0]
        return logits

    def save(self, folder: Path) -> None:
        """The weights mean nothing without the indexes that number their rows, so save both."""
        for number, index in enumerate(self.indexes):
            index.save(folder / f"index-{number}.safetensors")
        torch.save(self.state_dict(), folder / "weights.pt")

    @classmethod
    def load(cls, folder: Path) -> Self:
        model = cls([nt.load(folder / f"index-{number}.safetensors") for number in range(2)])
        model.load_state_dict(torch.load(folder / "weights.pt"))
        return model


def generate_log(rows: int = 100_000) -> pa.Table:
    """Clicks that depend on the user, and on the site and the ad only as a pair."""
    rng = np.random.default_rng(0)
    user, site, ad = (rng.integers(count, size=rows) for count in (2000, 20, 30))
    logits = rng.normal(size=2000)[user] + rng.normal(size=(20, 30))[site, ad] - 1
    return pa.table(
        {
            "user": rng.integers(2**63, size=2000)[user],
            "site": [f"site{number}" for number in site],
            "ad": [f"ad{number}" for number in ad],
            "clicked": rng.logistic(size=rows) < logits,
        }
    )


def read_log(path: Path, columns: list[str]) -> pa.Table:
    with path.open("rb") as file:
        log = pq.ParquetFile(file)
        names = log.schema_arrow.names
        if missing := [name for name in columns if name not in names]:
            raise ValueError(f"it has no column {missing[0]!r}, only {names}; see --help")
        table = log.read(columns)
    if len(table) < 5:
        raise ValueError("it has fewer than 5 rows")
    if not set(table[columns[-1]].unique().to_pylist()) <= {0, 1}:
        raise ValueError(f"every label in {columns[-1]!r} must be 0 or 1")
    return table


def features(log: pa.Table) -> list[Any]:
    """The raw ids and the crossed strings, neither with a Python object for each row."""
    return [log["id"], nt.string_join([log["left"], log["right"]], "\t", null="", packed=True)]


def labels(log: pa.Table) -> torch.Tensor:
    return torch.tensor(log["label"].to_numpy(), dtype=torch.float32)


def index_features(log: pa.Table) -> list[nt.Index]:
    id_type = log["id"].type
    id_dtype = id_type.to_pandas_dtype() if pa.types.is_integer(id_type) else "bytes"
    indexes = [nt.Index(id_dtype), nt.Index("bytes")]
    for index, keys in zip(indexes, features(log), strict=True):
        index.add(keys, null_id=-1)
    return indexes


def train(model: ClickModel, log: pa.Table) -> None:
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.2)
    for _ in range(EPOCHS):
        for first in range(0, len(log), BATCH_SIZE):
            batch = log.slice(first, BATCH_SIZE)
            optimizer.zero_grad()
            log_loss(model(features(batch)), labels(batch)).backward()
            optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train, checkpoint and resume a click model.")
    parser.add_argument("log", nargs="?", type=Path, help="a Parquet file (default: generated)")
    parser.add_argument("--id", default="user", help="the column of integer or string ids")
    parser.add_argument("--cross", nargs=2, default=["site", "ad"], help="two string columns")
    parser.add_argument("--label", default="clicked", help="the column of 0 and 1")
    args = parser.parse_args()
    columns = [args.id, *args.cross, args.label]
    try:
        log = read_log(args.log, columns).select(columns) if args.log else generate_log()
        log = log.rename_columns(["id", "left", "right", "label"])
        split = len(log) * 4 // 5
        training, held_out = log.slice(0, split), log.slice(split)
        model = ClickModel(index_features(training))
    except nt.DTypeError as error:
        sys.exit(f"Cannot use {args.log}: --id takes integers or strings, --cross strings. {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot use {args.log}: {error}")

    print(f"{len(log):,} rows from {args.log or 'a generated log, not real clicks'}")
    print(f"{len(model.indexes[0]):,} ids and {len(model.indexes[1]):,} crosses in training")
    train(model, training)
    predictions, truth = model(features(held_out)).detach(), labels(held_out)
    constant = labels(training).mean().logit(eps=1e-6).expand_as(truth)
    print(f"Held-out log loss: {log_loss(predictions, truth):.3f}")
    print(f"With the mean click rate alone: {log_loss(constant, truth):.3f}")

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        resumed = ClickModel.load(Path(folder))
    if not torch.equal(resumed(features(held_out)), predictions):
        sys.exit("The resumed model predicts something else")
    print("The resumed model gives the same predictions.")


if __name__ == "__main__":
    main()
