"""The pinned forms of a model with a collection, of its `CombinedOptimizer` and its static copy."""

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import set_state_dict

import ndtable as nt
import ndtable.torch as ntt
from ndtable.distributed import ShardedEmbeddingTable
from support.paths import STORED
from support.stored_collections import distributed_state, new_model, outputs, tables, train, trained

pytestmark = pytest.mark.heavy

FOLDER = STORED / "models_0.2.0"


def contents(model):
    """Every byte of each table, which of them are one, and the dense weights."""
    every = tables(model)
    sharing = [[table is other for other in every] for table in every]
    return [table.to_bytes() for table in every], sharing, model["dense"][0].tolist()


def answers(model):
    return [output.tolist() for start in range(8) for output in outputs(model, start)]


def unpickled():
    return torch.load(FOLDER / "pickled.pt", weights_only=False)


def from_state_dicts():
    pair = new_model()
    for part, state in zip(pair, torch.load(FOLDER / "state_dicts.pt"), strict=True):
        part.load_state_dict(state)
    return pair


def from_a_distributed_checkpoint():
    pair = new_model()
    dcp.load(state := distributed_state(*pair), checkpoint_id=FOLDER / "distributed")
    set_state_dict(*pair, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    return pair


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("load", [unpickled, from_state_dicts, from_a_distributed_checkpoint])
def test_training_resumes_bit_for_bit(load):
    stored, fresh = load(), trained()
    for steps in ([], range(3, 6)):
        for pair in (stored, fresh):
            train(*pair, steps)
        assert contents(stored[0]) == contents(fresh[0])
    assert answers(stored[0]) == answers(fresh[0])


def test_a_state_in_safetensors():
    model, _ = new_model()
    model.load_state_dict(safetensors.torch.load_file(FOLDER / "model.safetensors"))
    assert contents(model) == contents(trained()[0])


def test_a_collection_that_torch_saved_by_itself():
    with torch.serialization.safe_globals([nt.EmbeddingCollection, nt.EmbeddingTable]):
        stored = torch.load(FOLDER / "collection.pt")
    assert stored.to_bytes() == trained()[0]["features"].collection.to_bytes()


def test_a_static_copy():
    expected = answers(ntt.to_static(model := trained()[0]))
    pickled, loaded = torch.load(FOLDER / "static.pt", weights_only=False), ntt.to_static(model)
    for tensor in loaded.state_dict().values():
        tensor.zero_()
    loaded.load_state_dict(torch.load(FOLDER / "static_state_dict.pt"))
    assert answers(pickled) == answers(loaded) == expected
    assert pickled["item"].table is pickled["features"].collection.tables["seen.%"]


def test_a_state_names_the_checkpoint_of_its_sharded_table(in_process):
    state = torch.load(FOLDER / "sharded_state_dict.pt")
    module = ntt.Embedding.from_table(ShardedEmbeddingTable.load(FOLDER / "shards"))
    module.load_state_dict(state)
    assert module([7]).tolist() == [[1, 2]]
    module.table.insert([7], [[3, 4]])
    with pytest.raises(RuntimeError, match="not the one that was saved"):
        module.load_state_dict(state)
