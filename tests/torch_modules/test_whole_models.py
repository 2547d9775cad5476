"""A model over a collection, with one optimizer, beside its twin of dense embeddings."""

from collections import Counter

import lightning
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import BaseFinetuning, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn

import ndtable as nt
import ndtable.torch as ntt

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:::lightning")]

ROWS, DIM, CLIP = 12, 4, 0.2
IDS = np.random.default_rng(0).integers(-(2**63), 2**63, ROWS)
KEYS = {"user": IDS, "item": IDS, "tags": np.array([f"tag{row}" for row in range(ROWS)])}


def examples(count=16):
    """Row numbers, which the model over a collection is given as raw keys."""
    rng = np.random.default_rng(1)
    return [
        {name: rng.integers(ROWS) for name in ("user", "item")}
        | {name: rng.integers(ROWS, size=rng.integers(4)) for name in ("history", "tags")}
        | {"label": rng.normal()}
        for _ in range(count)
    ]


def new_collection():
    items = nt.EmbeddingTable("int64", DIM, init_scale=0.5)
    features = {"user": "int64", "item": items, "history": items, "tags": "str"}
    pool = {"history": "mean", "tags": "sum"}
    return ntt.EmbeddingCollection(features, DIM, pool=pool, init_scale=0.5, seed=1)


def vectors_of(module):
    tables = module.collection.tables
    return {name: torch.from_numpy(tables[name].lookup(KEYS[name], training=True)) for name in KEYS}


class DenseFeatures(nn.ParameterDict):
    def __call__(self, batch):
        parts = [self["user"][batch["user"]], self["item"][batch["item"]]]
        history = [self["item"][rows].sum(0) / max(len(rows), 1) for rows in batch["history"]]
        tags = [self["tags"][rows].sum(0) for rows in batch["tags"]]
        return torch.cat([*parts, torch.stack(history), torch.stack(tags)], dim=1)


class Network(nn.Module):
    def __init__(self, is_dense=False):
        super().__init__()
        torch.manual_seed(0)
        self.is_dense = is_dense
        self.below, self.hidden, self.head = nn.Linear(1, 2), nn.Linear(18, 5), nn.Linear(5, 1)
        features = new_collection()
        self.features = DenseFeatures(vectors_of(features).items()) if is_dense else features

    def forward(self, batch, labels):
        numbers = self.below(torch.ones_like(labels)[:, None]).relu()
        hidden = self.hidden(torch.cat([numbers, self.features(batch)], dim=1)).tanh()
        return {"loss": (self.head(hidden)[:, 0] - labels).square().mean()}

    def collate(self, rows):
        def column(name):
            keys = np.arange(ROWS) if self.is_dense else KEYS.get(name, IDS)
            return [keys[row[name]].tolist() for row in rows]

        batch = {name: torch.tensor(column(name)) for name in ("user", "item")}
        batch |= {name: column(name) for name in ("history", "tags")}
        return {"batch": batch, "labels": torch.tensor([row["label"] for row in rows])}

    def layers(self):
        return [one for layer in (self.below, self.hidden, self.head) for one in layer.parameters()]

    def optimizer(self):
        # An accumulator that starts above zero keeps the size of a gradient in the step.
        if self.is_dense:
            sparse = torch.optim.Adagrad(self.features.values(), 0.5, initial_accumulator_value=1)
        else:
            sparse = ntt.Adagrad(self, 0.5, initial_accumulator_value=1)
        dense = torch.optim.AdamW([one for one in self.layers() if one.requires_grad], 0.01)
        return ntt.CombinedOptimizer(sparse, dense)

    def weights(self):
        vectors = self.features if self.is_dense else vectors_of(self.features)
        return torch.cat(
            [one.detach().flatten() for one in [*map(vectors.get, KEYS), *self.layers()]]
        )


def assert_alike(whole, resumed, twin, unclipped):
    assert torch.equal(resumed.weights(), whole.weights())
    torch.testing.assert_close(whole.weights(), twin.weights())
    for other in (unclipped, Network()):
        assert (whole.weights() - other.weights())[: 3 * ROWS * DIM].abs().max() > 0.01


class Module(lightning.LightningModule):
    def __init__(self, is_dense=False, schedule=True):
        super().__init__()
        self.network, self.schedule = Network(is_dense), schedule

    def training_step(self, inputs):
        return self.network(**inputs)["loss"]

    def configure_optimizers(self):
        optimizer = self.network.optimizer()
        if not self.schedule:
            return optimizer
        rates = [group["lr"] for group in optimizer.param_groups]
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, rates, total_steps=12)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def fit(module, folder, checkpoint=None, callbacks=(), **options):
    saver = ModelCheckpoint(folder, "{epoch}", save_top_k=-1, enable_version_counter=False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=4,
        callbacks=[saver, LearningRateMonitor(log_momentum=True), *callbacks],
        logger=CSVLogger(folder),
        enable_progress_bar=False,
        enable_model_summary=False,
        accumulate_grad_batches=2,
        **options,
    )
    batches = torch.utils.data.DataLoader(examples(), 4, collate_fn=module.network.collate)
    trainer.fit(module, batches, ckpt_path=checkpoint)
    return module.network


@pytest.mark.parametrize(("algorithm", "limit"), [("norm", CLIP), ("value", 0.02)])
def test_lightning_trains_clips_saves_and_resumes(algorithm, limit, tmp_path):
    clip = {"gradient_clip_val": limit, "gradient_clip_algorithm": algorithm}
    whole = fit(Module(), tmp_path, **clip)
    loaded = Module.load_from_checkpoint(tmp_path / "epoch=3.ckpt").network
    assert torch.equal(loaded.weights(), whole.weights())
    resumed = fit(Module(), tmp_path / "resumed", tmp_path / "epoch=1.ckpt", **clip)
    twin = fit(Module(is_dense=True), tmp_path / "twin", **clip)
    assert_alike(whole, resumed, twin, fit(Module(), tmp_path / "unclipped"))


class Unfreeze(BaseFinetuning):
    """A group for a table and a dense layer together, after the first epoch."""

    def freeze_before_training(self, module):
        self.freeze([module.network.hidden, module.more])

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group([module.network.hidden, module.more], optimizer, 0.1)
        elif epoch > 1:  # Lightning restores the groups, but freezes these again
            self.make_trainable([module.network.hidden, module.more])


class Finetuned(Module):
    def __init__(self):
        super().__init__(schedule=False)
        self.more = ntt.EmbeddingCollection({"user": "int64", "item": "int64"}, 2, seed=0)

    def training_step(self, inputs):
        return super().training_step(inputs) + (self.more(inputs["batch"]) - 1).square().mean()

    def configure_optimizers(self):
        return self.network.optimizer()


def test_lightning_resumes_after_it_has_unfrozen_tables_and_layers(tmp_path):
    fit(whole := Finetuned(), tmp_path, callbacks=[Unfreeze()])
    fit(resumed := Finetuned(), tmp_path / "resumed", tmp_path / "epoch=2.ckpt", [Unfreeze()])
    assert torch.equal(resumed.network.weights(), whole.network.weights())
    assert not torch.equal(whole.network.hidden.weight, Network().hidden.weight)
    for name, table in whole.more.collection.tables.items():
        assert table.step == 6
        assert np.array_equal(resumed.more.collection.tables[name].lookup(IDS), table.lookup(IDS))


def train(network, folder, checkpoint=None, clip=CLIP):
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=8,
        save_steps=3,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        warmup_steps=2,
        max_grad_norm=clip,
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    optimizers = network.optimizer(), None
    trainer = transformers.Trainer(
        network, arguments, network.collate, examples(), optimizers=optimizers
    )
    trainer.train(checkpoint)
    return network


def test_the_transformers_trainer_trains_clips_saves_and_resumes(tmp_path):
    whole = train(Network(), tmp_path)
    resumed = train(Network(), tmp_path / "resumed", str(tmp_path / "checkpoint-3"))
    twin = train(Network(is_dense=True), tmp_path / "twin")
    assert_alike(whole, resumed, twin, train(Network(), tmp_path / "unclipped", clip=0))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # which the compiler reads, and hides
@pytest.mark.parametrize("form", [pl.DataFrame, pd.DataFrame, pa.table, dict])
def test_the_dense_layers_around_a_collection_are_compiled_once(form):
    def batch_of(columns):
        if form is dict:
            return columns | {name: nt.Ragged(columns[name]) for name in ("history", "tags")}
        return form(columns | {name: columns[name].numpy() for name in ("user", "item")})

    operations = []

    def count_operations(graph, _):
        calls = [node.target for node in graph.graph.nodes if node.op.startswith("call")]
        operations.append(Counter(getattr(call, "__name__", call) for call in calls))
        return graph.forward

    torch.compiler.reset()
    compiled, eager, rows = Network(), Network(), examples()
    compiled.compile(backend=count_operations)
    for network in (compiled, eager):
        optimizer = network.optimizer()
        for start in range(0, len(rows), 4):
            optimizer.zero_grad()
            inputs = network.collate(rows[start : start + 4])
            network(batch_of(inputs["batch"]), inputs["labels"])["loss"].backward()
            optimizer.step()
    assert torch.equal(compiled.weights(), eager.weights())
    counts = [(one["linear"], one["relu"], one["tanh"]) for one in operations]
    assert counts == [(1, 1, 0), (2, 0, 1)]
