"""A PyTorch model over a collection, with a `CombinedOptimizer`, in every stored form.

`python -m support.stored_collections FOLDER` writes them. Use the oldest torch that ndtable allows,
whose files every later one reads, and never write over a stored folder.
"""

import sys
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict

import ndtable as nt
import ndtable.torch as ntt

POOL = {"seen.%": "mean"}


def new_model():
    items = nt.EmbeddingTable("int64", 2, seed=1, init="normal", min_count=2)
    features = {"user": "uint64", "item": items, "seen.%": items}
    model = torch.nn.ModuleDict(
        {
            "features": ntt.EmbeddingCollection(features, 2, pool=POOL, seed=2),
            "item": ntt.Embedding.from_table(items),
            "bags": ntt.EmbeddingBag("int16", 2, mode="sum", include_last_offset=True, seed=3),
            "dense": torch.nn.ParameterList([torch.ones(2)]),
        }
    )
    optimizer = ntt.CombinedOptimizer(
        ntt.AdamW(model["features"], 0.5),
        torch.optim.SGD(ntt.dense_parameters(model), 0.5, momentum=0.5),
        ntt.Adagrad(model["bags"], 0.5, weight_decay=0.25),
    )
    return model, optimizer


def outputs(model, start):
    keys = torch.arange(start, start + 4)
    return [
        model["features"]({"user": keys, "item": keys // 2, "seen.%": keys.expand(4, 4)}),
        model["item"](keys),
        model["bags"](keys, torch.tensor([0, 1, 4])),
        model["dense"][0],
    ]


def train(model, optimizer, steps):
    """The gradients and the dense steps are exact, and so alike on every CPU and every torch."""
    for step in steps:
        optimizer.zero_grad()
        sum(output.sum() * (step + 1) for output in outputs(model, step)).backward()
        optimizer.step()
    return model, optimizer


def trained():
    model, optimizer = train(*new_model(), range(3))
    for number, group in enumerate(optimizer.param_groups):
        group["lr"] = 2.0**-number
    return model, optimizer


def tables(model):
    return [*model["features"].collection.tables.values(), model["item"].table, model["bags"].table]


def distributed_state(model, optimizer):
    return dict(zip(["model", "optimizer"], get_state_dict(model, optimizer), strict=True))


if __name__ == "__main__":
    from ndtable.distributed import ShardedEmbeddingTable, _handle
    from support.shards import ActorsInProcess

    folder, (model, optimizer) = Path(sys.argv[1]), trained()
    torch.save((model, optimizer), folder / "pickled.pt")
    torch.save((model.state_dict(), optimizer.state_dict()), folder / "state_dicts.pt")
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    dcp.save(distributed_state(model, optimizer), checkpoint_id=folder / "distributed")
    torch.save(model["features"].collection, folder / "collection.pt")
    torch.save(static := ntt.to_static(model), folder / "static.pt")
    torch.save(static.state_dict(), folder / "static_state_dict.pt")

    _handle.Actors = ActorsInProcess
    table = ShardedEmbeddingTable("int64", 2, num_shards=1)
    table.insert([7], [[1, 2]])
    table.save(folder / "shards")
    torch.save(ntt.Embedding.from_table(table).state_dict(), folder / "sharded_state_dict.pt")
