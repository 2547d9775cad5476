"""Modules whose keys are floats or bools."""

import pytest
import torch

import ndtable as nt
import ndtable.torch as ntt

pytestmark = pytest.mark.heavy

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("given", FLOATS)
def test_both_zeros_train_one_row_and_nan_trains_none(dtype, given):
    keys = torch.tensor([-0.0, 0.0, torch.nan, 1.5], dtype=given)
    single = ntt.Embedding(dtype, 1, init_scale=0)
    bags = ntt.EmbeddingBag(dtype, 1, mode="sum", init_scale=0)
    features = ntt.EmbeddingCollection({"x": dtype, "on": torch.bool}, 1, init_scale=0)
    model = torch.nn.ModuleList([single, bags, features])
    optimizer = ntt.SGD(model, lr=1)
    loss = single(keys).sum() + bags(keys[None]).sum() + features({"x": keys, "on": keys > 0}).sum()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 100)
    optimizer.step()
    tables = features.collection.tables
    for table in (single.table, bags.table, tables["x"]):
        assert table.equals(nt.HashTable.from_arrays([0.0, 1.5], [[-2], [-1]]))
    assert tables["on"].equals(nt.HashTable.from_arrays([False, True], [[-3], [-1]]))
    assert "1.5" not in repr(model)  # a model is printed to logs, where keys do not belong
