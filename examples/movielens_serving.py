"""Serve the model of movielens.py in two ways: from small rows, and as ONNX without ndtable.

    python examples/movielens_serving.py FOLDER CHECKPOINT [--seed 0]

FOLDER and --seed are those that movielens.py had, and CHECKPOINT is the file that it wrote. This
prints the test AUC from a replica of each dtype. It then writes movielens.onnx, with its inputs and
the original's scores in movielens.npz, and compares ONNX Runtime's scores with those.
Needs what movielens.py needs, and onnx, onnxscript and onnxruntime.
"""

import argparse
import copy
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import torch
from movielens import FEATURES, DeepFM, read_ratings, split
from torchmetrics.functional.classification import binary_auroc

import ndtable as nt
import ndtable.torch as ntt

ABSENT = -1
"""No table has this key, so it reads zeros, as a null does."""


def compare_dtypes(model: DeepFM, test: pl.DataFrame, folder: Path) -> None:
    def auc(one: DeepFM) -> float:
        return binary_auroc(one(test).sigmoid(), test["liked"].to_torch().long()).item()

    served, original = copy.deepcopy(model), auc(model)
    for dtype in ("float32", "float16", "int8"):
        model.features.collection.publish(path := folder / dtype, dtype=dtype)
        served.features = ntt.EmbeddingCollection.from_collection(nt.Replica(path))
        own, size = auc(served), path.stat().st_size
        print(f"{dtype}: test AUC {own:.6f}, a loss of {original - own:.6f}, in {size:,} bytes")


class OnIntegers(torch.nn.Module):
    """The same model for integer keys. `indices` give the integers of the strings.

    An export takes bags of one length, so the mean of the genres is a padded sum with weights.
    """

    def __init__(self, model: DeepFM) -> None:
        super().__init__()
        tables, self.indices = dict(model.features.collection.tables), {}
        for name in (name for name, dtype in FEATURES.items() if dtype == "str"):
            keys, vectors = tables[name].export()
            self.indices[name] = nt.Index.from_keys(keys)
            tables[name] = nt.EmbeddingTable("int64", vectors.shape[1])
            tables[name].insert(self.indices[name][keys], vectors)
        self.model = copy.deepcopy(model)
        self.model.features = ntt.EmbeddingCollection(tables, pool={"genres": "sum"})

    def inputs(self, ratings: pl.DataFrame) -> dict[str, torch.Tensor]:
        """This part stays outside the export. A server can do it with a dict for each index."""
        counts = ratings["genres"].list.len().to_numpy()[:, None]
        genres = ratings["genres"].list.gather(range(max(counts.max(), 2)), null_on_oob=True)
        columns = {name: ratings[name] for name in FEATURES} | {"genres": genres}
        arrays = {
            name: self.indices[name].lookup(column, ABSENT)
            if name in self.indices
            else column.fill_null(ABSENT).to_numpy()
            for name, column in columns.items()
        }
        shares = np.ones(arrays["genres"].shape, np.float32) / np.maximum(
            counts, 1, dtype="float32"
        )
        return {name: torch.tensor(array) for name, array in (arrays | {"shares": shares}).items()}

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        vectors = self.model.features(batch, {"genres": batch["shares"]})
        return self.model.logits(vectors).sigmoid()


def export(model: DeepFM, test: pl.DataFrame) -> None:
    on_integers = OnIntegers(model)
    inputs = on_integers.inputs(test)
    example = {name: column[:2] for name, column in inputs.items()}
    shapes = {name: [torch.export.Dim.DYNAMIC] * column.ndim for name, column in inputs.items()}
    torch.onnx.export(
        ntt.to_static(on_integers),
        f="movielens.onnx",
        dynamo=True,
        kwargs={"batch": example},
        dynamic_shapes={"batch": shapes},
        input_names=list(inputs),
        external_data=False,
        verbose=False,
    )
    arrays = {name: column.numpy() for name, column in inputs.items()}
    np.savez("movielens.npz", scores=(expected := model(test).sigmoid().numpy()), **arrays)
    (scores,) = onnxruntime.InferenceSession("movielens.onnx").run(None, arrays)
    difference = np.abs(scores - expected).max()
    print(f"ONNX Runtime's {len(scores):,} scores differ by at most {difference:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the model of movielens.py.")
    parser.add_argument("folder", type=Path, help="the folder of u.data, u.user and u.item")
    parser.add_argument("checkpoint", type=Path, help="the .ckpt file that movielens.py wrote")
    parser.add_argument("--seed", type=int, default=0, help="the one that it split the data with")
    args = parser.parse_args()
    try:
        test, _, _ = split(read_ratings(args.folder), args.seed)
        model = DeepFM.load_from_checkpoint(args.checkpoint).eval()
    except (OSError, pl.exceptions.PolarsError) as error:
        sys.exit(f"Cannot read the data or the model: {error}")
    # Windows may refuse to delete a file that a replica still maps.
    with torch.no_grad(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        compare_dtypes(model, test, Path(folder))
        export(model, test)


if __name__ == "__main__":
    main()
