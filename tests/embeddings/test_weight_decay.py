"""Weight decay. Random histories, and torch's own optimizers, check its arithmetic elsewhere."""

import dataclasses
import pickle

import numpy as np
import pytest

import ndtable as nt
from ndtable._embeddings.optimizers import checked
from ndtable.optim import SGD, Adagrad, Adam, AdamW
from support.embeddings import OPTIMIZERS, gradients, whole_state
from support.paths import STORED

DECAYING = [rule for rule in OPTIMIZERS if rule.weight_decay]


@pytest.mark.parametrize("rule", DECAYING, ids=repr)
def test_only_the_rows_of_the_update_decay(rule):
    table = nt.EmbeddingTable("int64", 3)
    table.insert([1, 2], np.ones((2, 3)))
    table.update([1, 1], np.zeros((2, 3)), rule)
    once = nt.EmbeddingTable("int64", 3)
    once.insert([1], np.ones((1, 3)))
    once.update([1], np.zeros((1, 3)), rule)
    assert (table[1] == once[1]).all() and (table[1] < 1).all() and (table[2] == 1).all()


@pytest.mark.parametrize("kind", [SGD, Adagrad, Adam, AdamW])
@pytest.mark.parametrize("lr", [0, 1e-6, 1e-3, 0.5])
@pytest.mark.parametrize("decay", [1e-8, 1e-2, 1])
def test_usual_decay_needs_no_trial(kind, lr, decay):
    assert checked(kind(lr, weight_decay=decay)).is_safe_for(1e14)


@pytest.mark.parametrize("rule", DECAYING, ids=repr)
def test_the_largest_numbers_decay_without_overflow(rule):
    table, largest = nt.EmbeddingTable("int64", 2), np.finfo(np.float32).max
    table[7] = [largest, -largest]
    for grad in (1e13, -1e13, 0):
        table.update([7], [[grad, grad]], rule)
    shrinks = isinstance(rule, SGD | AdamW)
    expected = largest * (1 - shrinks * rule.lr * rule.weight_decay) ** 3
    np.testing.assert_allclose(table[7], [expected, -expected], rtol=1e-6)


def test_adam_and_adamw_share_their_state():
    rng, tables = np.random.default_rng(0), [nt.EmbeddingTable("int64", 3) for _ in range(2)]
    for rule in [Adam(0.1), AdamW(0.1, weight_decay=0)] * 2:
        grads = gradients(rng, 4, 3)
        tables[0].update(range(4), grads, rule)
        tables[1].update(range(4), grads, Adam(0.1))
    assert whole_state(tables[0]) == whole_state(tables[1])


@pytest.mark.parametrize("kind", [SGD, Adagrad, Adam, AdamW])
@pytest.mark.parametrize("decay", [-1, np.nan, np.inf, 1e39, "0.1", None])
def test_a_bad_decay_is_refused(kind, decay):
    with pytest.raises(nt.InvalidArgumentError, match="weight_decay"):
        kind(0.1, weight_decay=decay)


def test_the_optimizers_of_an_old_pickle_have_no_decay():
    rules = pickle.loads((STORED / "v2" / "settings.pickle").read_bytes())[0]
    assert [vars(rule)["weight_decay"] for rule in rules.values()] == [0] * 4


@pytest.mark.heavy
@pytest.mark.parametrize("dim", [1, 37])
def test_row_wise_adagrad_decays_as_torch_does_where_all_numbers_are_of_one_size(dim):
    """Then the mean square is each number's own."""
    import torch

    rng, rule = np.random.default_rng(0), Adagrad(0.1, rowwise=True, weight_decay=0.3)
    table, signs = nt.EmbeddingTable("int64", dim), rng.choice([-1.0, 1.0], dim)
    table[7], row = signs, torch.tensor(signs, requires_grad=True)
    settings = dataclasses.asdict(rule)
    del settings["rowwise"]
    theirs = torch.optim.Adagrad([row], **settings)
    for size in rng.standard_normal(30):
        row.grad = torch.tensor(size * signs)
        theirs.step()
        table.update([7], [size * signs], rule)
    np.testing.assert_allclose(table[7], row.detach(), atol=1e-5)
