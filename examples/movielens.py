"""Train DeepFM on MovieLens 100K under Lightning, from raw ids and strings.

    python examples/movielens.py FOLDER [--seed 0] [--max-rows N] [--evict least_frequent]

FOLDER holds u.data, u.user and u.item, from https://grouplens.org/datasets/movielens/100k/, or
RecBole's copies of them, ml-100k.inter, .user and .item. The model predicts whether a rating is 4
or 5. It learns from a random 80% of the ratings, 10% choose the best epoch, and 10% test that one.
Needs torch, lightning, polars and matplotlib.

The data is the work of GroupLens Research at the University of Minnesota, under their terms of use:
F. Maxwell Harper and Joseph A. Konstan, "The MovieLens Datasets: History and Context", 2015.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import lightning
import matplotlib.pyplot as plt
import polars as pl
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.utils.data import DataLoader
from torchmetrics.functional.classification import binary_auroc

import ndtable as nt
import ndtable.torch as ntt

FEATURES = {
    "user": "int64",
    "age": "int64",
    "gender": "str",
    "occupation": "str",
    "movie": "int64",
    "year": "int64",
    "genres": "str",
}
GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)


class DeepFM(lightning.LightningModule):
    """`forward` gives a logit for each row of a frame. `settings` are those of the tables."""

    def __init__(self, dim: int = 16, **settings: Any) -> None:
        super().__init__()
        self.save_hyperparameters()
        # The first float of each vector is the key's own weight, and the rest are its factors.
        self.features = ntt.EmbeddingCollection(
            FEATURES, 1 + dim, pool={"genres": "mean"}, init_scale=0.01, **settings
        )
        self.deep = nn.Sequential(
            nn.Linear(len(FEATURES) * dim, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 1)
        )

    def forward(self, batch: Any) -> torch.Tensor:
        return self.logits(self.features(batch))

    def logits(self, vectors: torch.Tensor) -> torch.Tensor:
        """The dense part of the model, which takes the features' vectors side by side."""
        vectors = vectors.unflatten(1, (len(FEATURES), -1))
        weights, factors = vectors[..., 0], vectors[..., 1:]
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1) / 2
        return weights.sum(1) + pairs + self.deep(factors.flatten(1))[:, 0]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return ntt.CombinedOptimizer(
            ntt.Adam(self, lr=0.005, weight_decay=1e-4),
            torch.optim.Adam(ntt.dense_parameters(self), lr=0.001),
        )

    def training_step(self, batch: pl.DataFrame) -> torch.Tensor:
        loss = log_loss(self(batch), batch["liked"].to_torch().float())
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=len(batch), sync_dist=True)
        return loss

    def validation_step(self, batch: pl.DataFrame) -> None:
        self.log_auc("validation_auc", batch)

    def test_step(self, batch: pl.DataFrame) -> None:
        self.log_auc("test_auc", batch)

    def log_auc(self, name: str, batch: pl.DataFrame) -> None:
        auc = binary_auroc(self(batch).sigmoid(), batch["liked"].to_torch().long())
        self.log(name, auc, prog_bar=True, batch_size=len(batch), sync_dist=True)


def read_ratings(folder: Path) -> pl.DataFrame:
    """A row for each rating, with a column for each feature and the label `liked`."""
    is_recbole = (folder / "ml-100k.inter").exists()

    def read(name: str, separator: str, *columns: str) -> pl.DataFrame:
        lines = (folder / name).read_text(encoding="latin-1").split("\n")[is_recbole:]
        rows = [line.split(separator)[: len(columns)] for line in lines if line]
        return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")

    rating, user = ("user", "movie", "rating"), ("user", "age", "gender", "occupation")
    if is_recbole:
        ratings, users = read("ml-100k.inter", "\t", *rating), read("ml-100k.user", "\t", *user)
        movies = read("ml-100k.item", "\t", "movie", "title", "date", "genres")
        genres = pl.col("genres").str.split(" ")
    else:
        ratings, users = read("u.data", "\t", *rating), read("u.user", "|", *user)
        movies = read("u.item", "|", "movie", "title", "date", "video", "url", *GENRES.split())
        flagged = [pl.when(pl.col(name) == "1").then(pl.lit(name)) for name in GENRES.split()]
        genres = pl.concat_list(flagged).list.drop_nulls()
    movies = movies.select("movie", year=pl.col("date").str.extract(r"(\d{4})$"), genres=genres)
    for side, key in [(users, "user"), (movies, "movie")]:
        ratings = ratings.join(side, on=key, how="left", validate="m:1", maintain_order="left")
    numbers = pl.col("user", "age", "movie", "year", "rating").cast(pl.Int64)
    return ratings.with_columns(numbers).select(*FEATURES, liked=pl.col("rating") >= 4)


def split(ratings: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The ratings to test, validate and train on. `seed` goes on to seed the model."""
    lightning.seed_everything(seed)
    ratings, tenth = ratings[torch.randperm(len(ratings)).numpy()], len(ratings) // 10
    return ratings[:tenth], ratings[tenth : 2 * tenth], ratings[2 * tenth :]


def whole(ratings: pl.DataFrame) -> DataLoader:
    """One batch, which every rank gets. The AUC of all the rows is no mean of those of parts."""
    return DataLoader([ratings], batch_size=None)


def train(ratings: pl.DataFrame, args: argparse.Namespace) -> None:
    test, validation, training = split(ratings, args.seed)
    model = DeepFM(max_rows=args.max_rows, evict=args.evict)
    best = {"monitor": "validation_auc", "mode": "max"}
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=args.devices,
        strategy=args.strategy,
        max_epochs=args.epochs,
        callbacks=[ModelCheckpoint(**best), EarlyStopping(**best)],
        logger=CSVLogger(args.logs, name=None),
    )
    size = max(args.batch_size // trainer.world_size, 1)
    batches = DataLoader(range(len(training)), size, shuffle=True, collate_fn=training.__getitem__)
    trainer.fit(model, batches, whole(validation))
    (result,) = trainer.test(model, whole(test), ckpt_path="best", verbose=False)
    if trainer.is_global_zero:
        saved = trainer.checkpoint_callback
        rows = {name: len(table) for name, table in model.features.collection.tables.items()}
        print(f"Test AUC {result['test_auc']:.4f}, validation AUC {saved.best_model_score:.4f}")
        print(f"The model is in {saved.best_model_path}, with these rows: {rows}")
        draw(pl.read_csv(Path(trainer.logger.log_dir, "metrics.csv")), args.picture)
        print(f"Drew the loss and the AUC in {args.picture}")


def draw(metrics: pl.DataFrame, path: Path) -> None:
    figure, both = plt.subplots(1, 2, figsize=(8, 3.5), layout="constrained")
    labels = {"loss": "Training log loss", "validation_auc": "Validation AUC"}
    for axes, (name, label) in zip(both, labels.items(), strict=True):
        points = metrics.drop_nulls(name)
        axes.plot(points["epoch"] + 1, points[name], marker="o")
        axes.set(xlabel="Epochs", ylabel=label)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train DeepFM on MovieLens 100K.")
    parser.add_argument("folder", type=Path, help="the folder of u.data, u.user and u.item")
    parser.add_argument("--seed", type=int, default=0, help="of the split and the model")
    parser.add_argument("--epochs", type=int, default=30, help="the most passes over the data")
    parser.add_argument("--batch-size", type=int, default=1024, help="of all ranks together")
    parser.add_argument("--max-rows", type=int, help="the most rows in each table")
    parser.add_argument(
        "--evict", choices=["least_recent", "least_frequent"], default="least_recent"
    )
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # which torchrun sets
    parser.add_argument("--devices", type=int, default=ranks, help="how many processes train")
    parser.add_argument("--strategy", default="auto", help="one of Lightning's, such as ddp")
    parser.add_argument("--logs", type=Path, default=Path("lightning_logs"), help="and checkpoints")
    parser.add_argument("--picture", type=Path, default=Path("movielens.png"))
    args = parser.parse_args()
    if min(args.epochs, args.batch_size, args.devices) < 1:
        parser.error("--epochs, --batch-size and --devices must be at least 1")
    try:
        ratings = read_ratings(args.folder)
    except (OSError, pl.exceptions.PolarsError) as error:
        sys.exit(f"Cannot read MovieLens 100K in {args.folder}: {error}")
    if len(ratings) < 10:
        sys.exit(f"Cannot split {len(ratings)} ratings into tenths")
    try:
        train(ratings, args)
    except (OSError, nt.Error) as error:
        sys.exit(f"Cannot train: {error}")


if __name__ == "__main__":
    main()
