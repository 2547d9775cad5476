"""`EmbeddingCollection` as a module, beside a twin that has a module for each feature."""

import copy
import io
import pickle

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

import ndtable as nt
import ndtable.torch as ntt
from ndtable.distributed import ShardedEmbeddingTable

pytestmark = pytest.mark.heavy

BATCH = {"user": torch.tensor([7, 9, 7]), "item": [1, 2, 3], "history": [[1, 4], [], [2, 2, 5]]}
SCALES = torch.arange(30.0).view(3, 10) / 8


def new_module(items=None, **options):
    items = nt.EmbeddingTable("int64", 4, seed=3) if items is None else items
    features = {"user": "int64", "item": items, "history": items}
    return ntt.EmbeddingCollection(features, 2, pool={"history": "sum"}, seed=1, **options)


class Twin(nn.Module):
    def __init__(self):
        super().__init__()
        tables = new_module().collection.tables
        self.user = ntt.Embedding.from_table(tables["user"])
        self.item = ntt.Embedding.from_table(tables["item"])
        self.history = ntt.EmbeddingBag.from_table(tables["item"], mode="sum")

    def forward(self, batch, weights=None):
        history = self.history(batch["history"], None, weights and weights["history"])
        return torch.cat([self.user(batch["user"]), self.item(batch["item"]), history], 1)


def train(module, steps=3, clip=None, weights=None):
    optimizer = ntt.Adagrad(module, 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        (module(BATCH, weights).float() * SCALES).square().sum().backward()
        if clip:
            nn.utils.clip_grad_norm_(module.parameters(), clip)
        optimizer.step()
    return module


@pytest.mark.parametrize("clip", [None, 0.01])
def test_it_trains_as_a_module_for_each_feature_does(clip):
    module, twin = train(new_module(), clip=clip), train(Twin(), clip=clip)
    torch.testing.assert_close(module(BATCH), twin(BATCH))
    assert [table.step for table in module.collection.tables.values()] == [3, 3, 3]


def test_a_step_is_an_update_of_its_collection():
    module, collection = new_module(), new_module().collection
    module(pl.DataFrame(BATCH | {"user": [7, 9, 7]})).backward(SCALES)
    ntt.Adam(module, 0.1).step()
    collection.update(BATCH, SCALES, nt.optim.Adam(0.1))
    for name, table in collection.tables.items():
        assert module.collection.tables[name].to_bytes() == table.to_bytes()


def test_weights_may_be_learned_and_bags_jagged():
    grads = []
    for module in (new_module(), Twin()):
        weights = torch.linspace(1, 2, 5).requires_grad_()
        grads.append((train(module, weights={"history": weights})(BATCH), weights.grad))
    torch.testing.assert_close(*grads)
    jagged = torch.nested.nested_tensor(
        [torch.tensor(bag, dtype=torch.int64) for bag in BATCH["history"]], layout=torch.jagged
    )
    module = new_module()
    assert torch.equal(module(BATCH | {"history": jagged}), module(BATCH))


def test_a_table_that_another_module_has_gets_one_gradient_and_one_update():
    module = new_module(nt.EmbeddingTable("int64", 4, init_scale=0))
    items, users = module.collection.tables["item"], module.collection.tables["user"]
    sequence = ntt.Embedding.from_table(items)
    model = nn.ModuleList([module, sequence])
    assert len(list(model.parameters())) == 2
    (module(BATCH).sum() + sequence([[2, 6]]).sum()).backward()
    ntt.SGD(model, 1).step()
    assert items[[1, 2, 6]][:, 0].tolist() == [-2, -4, -1] and items.step == users.step == 1


def backward(loss, **options):
    loss.backward(**options)


def compiled_backward(loss, **options):
    torch.compiler.reset()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(backward, backend="eager")(loss, **options)


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
@pytest.mark.parametrize("run", [backward, compiled_backward])
@pytest.mark.parametrize("is_shared", [False, True])
def test_backward_can_choose_any_table(is_shared, run):
    module = new_module()
    users, items = module.parameters()
    other_module = ntt.Embedding.from_table(module.collection.tables["user"]) if is_shared else None
    for chosen, other in ((users, items), (items, users)):
        module.zero_grad()
        loss = module(BATCH).sum() + (other_module([7]).sum() if is_shared else 0)
        run(loss, inputs=[chosen], retain_graph=True)
        assert chosen.grad is not None and other.grad is None
        first = chosen.grad.clone()
        loss.backward()
        assert torch.equal(chosen.grad, 2 * first) and other.grad is not None


@pytest.mark.parametrize("name", ["user", "item"])
def test_one_table_can_be_frozen(name):
    module = new_module()
    ntt.Embedding.from_table(module.collection.tables[name]).requires_grad_(False)
    vectors = train(module)(BATCH)
    assert not vectors[:, module.collection.slices[name]].any() and vectors.any()
    steps = {name: table.step for name, table in module.collection.tables.items()}
    assert steps[name] == 0 and max(steps.values()) == 3
    assert not module.requires_grad_(False)(BATCH).requires_grad


def test_a_step_changes_all_the_tables_or_none():
    module, grads = new_module(), SCALES.clone()
    grads[0, -1] = torch.nan
    module(BATCH).backward(grads)
    with pytest.raises(nt.InvalidArgumentError, match="NaN"):
        ntt.SGD(module, 1).step()
    assert [len(table) for table in module.collection.tables.values()] == [0, 0, 0]


def test_eval_reads_zeros_and_refuses_a_step_for_them():
    module = new_module().eval()
    vectors = module(BATCH)
    assert not vectors.any()
    vectors.sum().backward()
    with pytest.raises(nt.FailedPreconditionError, match="eval mode"):
        ntt.SGD(module, 1).step()


def test_it_takes_a_matrix_and_keeps_no_view_of_it():
    module = ntt.EmbeddingCollection({"a": "int64", "b": "int64"}, 1, init_scale=0).half()
    matrix = torch.tensor([[1, 2], [1, 3]])
    vectors = module(matrix)
    assert vectors.dtype == torch.float16
    matrix += 10
    vectors.mul_(2).sum().backward()
    ntt.SGD(module, 1).step()
    assert module(matrix - 10).tolist() == [[-4, -2], [-4, -2]]


def through_torch_save(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def through_state_dict(module):
    fresh = new_module()
    fresh.load_state_dict(through_torch_save(module.state_dict()))
    return fresh


@pytest.mark.parametrize(
    "restore",
    [
        copy.deepcopy,
        through_state_dict,
        lambda module: pickle.loads(pickle.dumps(module)),
        lambda module: through_torch_save(module, weights_only=False),
    ],
)
def test_training_resumes_bit_for_bit(restore):
    module = train(new_module())
    resumed = train(restore(module))
    assert module.collection.tables["user"].step == 3
    assert resumed.collection.tables["item"] is resumed.collection.tables["history"]
    assert torch.equal(resumed(BATCH), train(module)(BATCH))
    np.testing.assert_array_equal(resumed.collection.lookup(BATCH), resumed(BATCH).detach())


class Vocabularies(nt.EmbeddingCollection):
    pass


@pytest.mark.parametrize("restore", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_keeps_the_class_and_the_attributes_of_its_collection(restore):
    collection = Vocabularies({"user": "int64"}, 2)
    collection.source = "logs"
    copied = restore(ntt.EmbeddingCollection.from_collection(collection)).collection
    assert type(copied) is Vocabularies and copied.source == "logs"
    assert copied.tables["user"] is not collection.tables["user"]


@pytest.mark.parametrize("make", [new_module, ntt.Embedding.from_table])
def test_a_table_that_holds_its_own_module_can_be_pickled(make):
    items = nt.EmbeddingTable("int64", 4)
    items.owner = make(items)
    copied = pickle.loads(pickle.dumps(items))
    copied.owner(BATCH if make is new_module else [1, 2, 3, 4, 5]).sum().backward()
    nn.utils.clip_grad_norm_(copied.owner.parameters(), 1)
    ntt.SGD(copied.owner, 1).step()
    assert (len(copied), len(items)) == (5, 0)


def test_a_second_module_over_frozen_tables_collects_garbage_once(monkeypatch):
    module, calls = new_module().requires_grad_(False), []
    monkeypatch.setattr("gc.collect", lambda: calls.append(None))
    second = ntt.EmbeddingCollection.from_collection(module.collection)
    assert len(calls) == 1 and not second(BATCH).requires_grad


def test_learned_weights_in_pieces_name_their_feature():
    weights = [torch.ones(len(bag), requires_grad=True) for bag in BATCH["history"]]
    with pytest.raises(nt.InvalidArgumentError, match="Feature 'history': weights that are"):
        new_module()(BATCH, {"history": weights})


@pytest.mark.parametrize("restore", [lambda module: module, copy.deepcopy])
def test_a_refused_step_names_the_feature(restore):
    module = restore(new_module())
    module(BATCH)[:, -1].backward(torch.full([3], torch.nan))
    with pytest.raises(nt.InvalidArgumentError, match="of feature 'item'"):
        ntt.SGD(module, 1).step()


def test_a_state_dict_knows_tables_by_name_whatever_that_is():
    names = ["type", "a.b", "a%2Eb", ""]
    module = ntt.EmbeddingCollection(dict.fromkeys(names, "int64"), 1)
    for number, table in enumerate(module.collection.tables.values()):
        table[0] = [number]
    backwards = ntt.EmbeddingCollection(dict.fromkeys(reversed(names), "int64"), 1)
    backwards.load_state_dict(module.state_dict())
    assert backwards([[0, 0, 0, 0]]).tolist() == [[3, 2, 1, 0]]


@pytest.mark.usefixtures("in_process")
def test_a_sharded_table_trains_as_a_local_one():
    module = train(new_module(ShardedEmbeddingTable("int64", 4, num_shards=2, seed=3)))
    assert torch.equal(module(BATCH), train(new_module())(BATCH))
    assert torch.equal(copy.deepcopy(module)(BATCH), module(BATCH))


def test_a_bound_forward_can_be_compiled():
    module = new_module()
    assert torch.equal(torch.compile(module.forward, backend="eager")(BATCH), module(BATCH))
