"""Modules over a `Replica`, against modules over the tables that published it."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest
import torch
from torch import nn

import ndtable as nt
import ndtable.torch as ntt

pytestmark = pytest.mark.heavy

FROZEN = {"expected_exception": nt.FailedPreconditionError, "match": "Replica is always frozen"}
BATCH = {
    "item": torch.tensor([1, 9]),
    "seen": torch.tensor([[1, 2], [3, 9]]),
    "user": torch.ones(2).long(),
}


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replica_of(source):
    source.publish("full")
    return nt.Replica("full")


def collection_of(**more):
    items = nt.EmbeddingTable("int64", 3)
    items.insert(range(4), np.arange(12).reshape(4, 3))
    tables = {"user": "uint8", "item": items, "seen": items, **more}
    return nt.EmbeddingCollection(tables, 2, pool={"seen": "sum"})


def both_kinds():
    """Modules over the replicas of a table and of a collection, each with an input."""
    collection = collection_of()
    yield ntt.EmbeddingBag.from_table(replica_of(collection.tables["item"])), BATCH["seen"]
    yield ntt.EmbeddingCollection.from_collection(replica_of(collection)), BATCH


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_modules_follow_the_replica_of_a_table(mode):
    table = nt.EmbeddingTable("str", 4)
    replica, keys = replica_of(table), ["oak", None, "elm", "fir"]
    single, bag = ntt.Embedding.from_table(replica), ntt.EmbeddingBag.from_table(replica, mode=mode)
    copied = copy.deepcopy(bag)
    assert single.table is bag.table is copied.table is replica and "Replica" in repr(bag)
    for number, key in enumerate(["oak", "elm", "oak"]):
        table.update([key], np.ones((1, 4)), nt.optim.SGD(1))
        table.publish(f"file{number}", full=number == 1)
        replica.apply(f"file{number}")
        assert np.array_equal(single(keys), table[keys])  # in training mode too
        for module in (bag, copied):
            expected = table.lookup([keys[:3], keys[3:]], pool=mode)
            assert np.array_equal(module(keys, torch.tensor([0, 3])), expected)


def test_a_module_follows_the_replica_of_a_collection():
    collection = collection_of(cross={"user": "int64", "item": "int64"})
    module = ntt.EmbeddingCollection.from_collection(replica := replica_of(collection))
    copied, weights = copy.deepcopy(module), {"seen": torch.randn(2, 2)}
    assert module.collection is copied.collection is replica
    collection.update(BATCH, np.ones((2, 10)), nt.optim.SGD(1))
    collection.publish("delta")
    replica.apply("delta")
    for one in (module, copied):
        assert np.array_equal(one(BATCH, weights), collection.lookup(BATCH, weights=weights))


def test_learned_weights_get_their_gradient():
    collection = collection_of()
    table, keys = collection.tables["item"], BATCH["seen"]
    bag = ntt.EmbeddingBag.from_table(replica_of(table), mode="sum")
    features = ntt.EmbeddingCollection.from_collection(replica_of(collection))
    for call in (
        lambda own: bag(keys, None, own),
        lambda own: features(BATCH, {"seen": own})[:, 5:],
    ):
        output = call(weights := torch.randn(2, 2, requires_grad=True))
        output.sum().backward()
        assert np.array_equal(weights.grad, table[keys].sum(-1))
        torch.testing.assert_close(output, call(weights.detach()))


def test_a_call_reads_one_version_while_files_are_applied():
    collection = nt.EmbeddingCollection({"a": "int64", "b": "int64"}, 1, pool={"b": "sum"})
    module = ntt.EmbeddingCollection.from_collection(replica := replica_of(collection))
    for number in (1, 2):
        for table in collection.tables.values():
            table[0] = [number]
        collection.publish(f"file{number}", full=True)
    is_done = threading.Event()

    def apply():
        while not is_done.is_set():
            replica.apply("file1")
            replica.apply("file2")

    (thread := threading.Thread(target=apply)).start()
    try:
        weights, seen = {"b": torch.ones(1, 1, requires_grad=True)}, []
        while len(seen) < 200 or not {1, 2} <= set(seen):
            ((a, b),) = module({"a": [0], "b": [[0]]}, weights).tolist()
            assert a == b
            seen.append(a)
    finally:
        is_done.set()
        thread.join()


def test_they_cannot_be_unfrozen_trained_or_overwritten():
    for module, keys in both_kinds():
        parameter = next(module.parameters())
        with pytest.raises(**FROZEN):
            nn.Sequential(module).requires_grad_()
        with pytest.raises(**FROZEN):
            parameter.requires_grad = True
        with pytest.raises(**FROZEN):
            parameter.requires_grad_(requires_grad=True)
        with pytest.raises(**FROZEN):
            ntt.Adagrad(module, 0.1)
        with pytest.raises(**FROZEN):
            parameter.clone()
        with pytest.raises(**FROZEN):
            parameter.copy_(next(ntt.Embedding("int64", 3).parameters()))
        with pytest.raises(TypeError, match="Replica cannot be copied or pickled"):
            pickle.dumps(module)
        assert not module.requires_grad_(False).train()(keys).requires_grad


def test_the_rest_of_a_model_trains():
    for module, keys in both_kinds():
        own, before = ntt.Embedding("int64", 1), module(keys)
        model = nn.ModuleList([module, own, head := nn.Linear(before.shape[1], 1)])
        optimizer = ntt.CombinedOptimizer(
            ntt.SGD(model, 1), torch.optim.SGD(ntt.dense_parameters(model), 1)
        )
        bias = head.bias.item()
        (head(module(keys)) + own([5, 6])).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        assert len(own.table) == 2 and head.bias.item() < bias
        assert torch.equal(module(keys), before)


def test_they_follow_dtype_and_device():
    for module, keys in both_kinds():
        expected = module(keys)
        torch.testing.assert_close(copy.deepcopy(module).half()(keys), expected.half())
        assert module(keys).dtype == torch.float32
        assert module.to("meta")(keys).is_meta
        assert not any(parameter.requires_grad for parameter in module.parameters())


def test_a_state_dict_holds_nothing_of_a_replica():
    collection = collection_of()
    trained = nn.Sequential(ntt.EmbeddingCollection.from_collection(collection), nn.Linear(8, 1))
    features = ntt.EmbeddingCollection.from_collection(replica_of(collection))
    served = nn.Sequential(features, nn.Linear(8, 1))
    assert list(served.state_dict()) == ["1.weight", "1.bias"]
    torch.save(served.state_dict(), file := io.BytesIO())
    served.load_state_dict(torch.load(io.BytesIO(file.getvalue())), assign=True)

    with pytest.raises(RuntimeError, match=r"Unexpected key.*0\.table_user\._extra_state"):
        served.load_state_dict(trained.state_dict())
    assert not served.load_state_dict(trained.state_dict(), strict=False).missing_keys
    assert torch.equal(served(BATCH), trained.eval()(BATCH))
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.table_user\._extra_state"):
        trained.load_state_dict(served.state_dict())


@pytest.mark.parametrize("entries", [nn.Module.state_dict, nn.Module.named_parameters])
def test_the_arrays_of_a_whole_model_leave_out_its_tables(entries):
    collection = collection_of()
    trained = nn.Sequential(ntt.EmbeddingCollection.from_collection(collection), nn.Linear(8, 1))
    trained[0].tied = ntt.Embedding.from_table(collection.tables["item"])
    collection.publish("full", arrays=dict(entries(trained)))
    replica = nt.Replica("full")
    assert list(replica.arrays) == ["1.weight", "1.bias"]
    served = nn.Sequential(ntt.EmbeddingCollection.from_collection(replica), nn.Linear(8, 1))
    served.load_state_dict({name: torch.tensor(array) for name, array in replica.arrays.items()})
    assert torch.equal(served(BATCH), trained.eval()(BATCH))


def test_a_replica_of_the_wrong_kind_is_refused():
    collection = collection_of()
    with pytest.raises(nt.DTypeError, match="from_collection"):
        ntt.Embedding.from_table(replica_of(collection))
    with pytest.raises(nt.DTypeError, match="from_table"):
        ntt.EmbeddingCollection.from_collection(replica_of(collection.tables["item"]))


def test_to_static_takes_the_present_version():
    collection = collection_of()
    model = nn.ModuleList(module for module, _ in both_kinds())
    model.append(ntt.Embedding.from_table(model[0].table))
    model.replica = model[1].collection
    static, inputs = ntt.to_static(model), [BATCH["seen"], BATCH, BATCH["item"]]
    assert static[0].table is static[2].table and static.replica is static[1].collection
    expected = [module(keys) for module, keys in zip(model, inputs, strict=True)]
    collection.tables["item"].clear()
    collection.publish("empty")
    model.replica.apply("empty")
    assert not model[1](BATCH).any()
    torch.testing.assert_close(
        [one(keys) for one, keys in zip(static, inputs, strict=True)], expected
    )
