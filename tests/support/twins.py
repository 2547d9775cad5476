"""A model over a table beside the same model over one of torch's dense embeddings."""

import numpy as np
import torch
from torch import nn

import ndtable as nt
import ndtable.torch as ntt

ROWS, DIM = 40, 6
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
RAW = torch.from_numpy(np.random.default_rng(0).integers(-(2**63), 2**63, ROWS))


class Model(nn.Module):
    """Two lookups and a dense layer. `second` is `first`, or else shares its table."""

    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second
        self.head = nn.Linear(DIM, 2)
        with torch.no_grad():
            self.head.weight.copy_(torch.linspace(-1, 1, 2 * DIM).view(2, DIM))
            self.head.bias.fill_(0.1)

    def forward(self, keys):
        return self.loss(self.first(keys))

    def loss(self, vectors):
        return (self.head(vectors).float().tanh() - 0.5).square().sum()


class Twin:
    """One side. Scenarios treat both alike, and get their keys from `batch`."""

    def __init__(self, side, mode, optimizer="Adagrad", device="cpu"):
        self.is_dense, self.mode, self.device = side == "dense", mode, device
        self._batches = torch.Generator().manual_seed(1)
        table = nt.EmbeddingTable("int64", DIM, init_scale=0.5)
        if self.is_dense:
            start = torch.from_numpy(table.lookup(RAW, training=True))
            first, second = (
                nn.EmbeddingBag.from_pretrained(start, freeze=False, mode=mode)
                if mode
                else nn.Embedding.from_pretrained(start, freeze=False)
                for _ in range(2)
            )
            second.weight = first.weight
        else:
            first, second = (
                ntt.EmbeddingBag.from_table(table, mode=mode)
                if mode
                else ntt.Embedding.from_table(table)
                for _ in range(2)
            )
        self.adopt(Model(first, second), optimizer)

    def adopt(self, model, optimizer="Adagrad"):
        # An accumulator that starts above zero keeps the size of a gradient in the step.
        options = {"initial_accumulator_value": 1.0} if optimizer == "Adagrad" else {}
        self.model = model.to(self.device)
        if self.is_dense:
            self.sparse = getattr(torch.optim, optimizer)(model.first.parameters(), 0.1, **options)
            self.dense = torch.optim.SGD(model.head.parameters(), lr=0.01)
        else:
            self.sparse = getattr(ntt, optimizer)(model, 0.1, **options)
            self.dense = torch.optim.SGD(ntt.dense_parameters(model), lr=0.01)

    def keys_of(self, rows):
        return (rows if self.is_dense else RAW[rows]).to(self.device)

    def batch(self, shape=(5, 3)):
        return self.keys_of(torch.randint(ROWS, shape, generator=self._batches))

    def step(self):
        self.sparse.step()
        self.dense.step()

    def weights(self):
        first = self.model.first
        if self.is_dense:
            vectors = first.weight.detach()
        else:
            vectors = torch.from_numpy(first.table.lookup(RAW, training=True))
        head = self.model.head.weight.detach()
        return {"vectors": vectors.float().cpu(), "head": head.float().cpu()}
