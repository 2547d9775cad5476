"""The PyTorch models in `tests/stored`. Run this on a release to write its samples to a folder."""

import sys
from pathlib import Path

import torch

import ndtable.torch as ntt


def new_model():
    words = ntt.Embedding("str", 2, seed=1, min_count=2)
    bags = ntt.EmbeddingBag.from_table(words.table, mode="sum")
    ids, frozen = ntt.Embedding("int64", 2, seed=2).double(), ntt.Embedding("int64", 2, seed=3)
    frozen.table.insert([7], [[0.5, 2]])
    model = torch.nn.ModuleList([words, bags, ids, frozen.requires_grad_(False)])
    optimizer = ntt.Adam(model, 0.5)
    optimizer.param_groups[1]["lr"] = 0.25
    return model, optimizer


def train(model, optimizer, steps):
    words, bags, ids, frozen = model
    for step in steps:
        optimizer.zero_grad()
        pooled = bags([["oak", "elm"], [f"fir{step % 2}"]])
        (words(["oak", "ash"]) * pooled * ids([1, step]) * frozen([7, 7])).sum().backward()
        optimizer.step()


def vectors(model):
    """Every key with its vector, in exact numbers."""
    return [
        sorted(zip(*(part.tolist() for part in one.table.export()), strict=True)) for one in model
    ]


if __name__ == "__main__":
    folder, (model, optimizer) = Path(sys.argv[1]), new_model()
    train(model, optimizer, range(3))
    model[2]([5]).sum().backward()  # a pending gradient, which is not saved
    torch.save((model, optimizer), folder / "pickled.pt")
    torch.save((model.state_dict(), optimizer.state_dict()), folder / "state_dicts.pt")
    train(model, optimizer, range(3, 6))
    torch.save(vectors(model), folder / "three_steps_later.pt")
