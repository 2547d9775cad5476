"""A table's parameter does what a dense one does, or refuses where it is asked."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import ndtable as nt
import ndtable.torch as ntt
from support.parameter_sequences import check_sequence

pytestmark = pytest.mark.heavy

KEYS = torch.tensor([[1, 2], [2, 3]])
NO_VECTORS = r"holds no vectors.*ndtable\.torch\.dense_parameters"


def new_model(seed=0):
    return nn.Sequential(ntt.EmbeddingBag("int64", 2, seed=seed), nn.Linear(2, 1))


def train(model, keys=KEYS):
    model.zero_grad()
    model(keys).sum().backward()
    ntt.SGD(model, 1).step()
    return model


@pytest.fixture
def model():
    return train(new_model())


@pytest.fixture
def parameter(model):
    return next(model.parameters())


def test_random_operations_agree_with_a_dense_twin_or_raise():
    followed, refused = np.sum([check_sequence(seed) for seed in range(150)], axis=0)
    assert followed > refused > 100


@pytest.mark.parametrize("view", [lambda p: p.data, torch.detach])
@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_copying_parameters_copies_the_table(view, dtype):
    keys = np.array([1, 2, 3]).astype(dtype)
    online, target = ntt.Embedding(dtype, 2), ntt.Embedding(dtype, 2, max_rows=9)
    train(online, keys)
    for ours, theirs in zip(target.parameters(), online.parameters(), strict=True):
        view(ours).copy_(view(theirs))
    before = online(keys)
    train(online, keys)
    assert torch.equal(target(keys), before) and target.table.max_rows == 9


def test_a_table_of_other_vectors_cannot_be_copied(parameter):
    with pytest.raises(nt.DTypeError, match=r"float32\[2\]"):
        parameter.data.copy_(next(ntt.Embedding("int64", 3).parameters()))


def test_a_clone_is_a_snapshot(model, parameter):
    clone, before = parameter.detach().clone(), model(KEYS)
    assert torch.equal(clone, parameter)
    train(model)
    assert not torch.equal(clone, parameter)
    parameter.data.copy_(clone)
    assert torch.equal(model(KEYS), before)


def test_the_parameters_of_two_tables_differ(model, parameter):
    others = copy.deepcopy(model), model[1], new_model()
    assert not any(torch.equal(parameter, next(other.parameters())) for other in others)
    assert not torch.equal(*(next(new_model().parameters()) for _ in range(2)))
    assert torch.equal(parameter, next(ntt.Embedding.from_table(model[0].table).parameters()).data)


@pytest.mark.parametrize("make_target", [copy.deepcopy, lambda _: new_model()])
@pytest.mark.parametrize(
    "average",
    [
        lambda ours, theirs: ours.data.mul_(0.9).add_(theirs.data, alpha=0.1),
        lambda ours, theirs: ours.data.copy_(0.9 * ours.data + 0.1 * theirs.data),
        lambda ours, theirs: ours.data.zero_().add_(theirs.data),
        lambda ours, theirs: torch._foreach_lerp_([ours.data], [theirs.data], 0.1),
    ],
)
def test_a_moving_average_is_refused(model, parameter, make_target, average):
    with pytest.raises(nt.FailedPreconditionError, match=f"{NO_VECTORS}|in use"):
        average(next(make_target(model).parameters()), parameter)


@pytest.mark.parametrize(
    "combine",
    [
        torch.Tensor.copy_,
        lambda ours, theirs: ours.mul_(0.9).add_(0.1 * theirs.detach()),
        lambda ours, theirs: 0.5 * ours + 0.5 * theirs,
    ],
)
def test_a_moving_average_through_state_dicts_is_refused(model, combine):
    target, source = new_model().state_dict(), model.state_dict()
    with pytest.raises(nt.FailedPreconditionError, match="load_state_dict"):
        for name, tensor in target.items():
            if tensor.is_floating_point():
                combine(tensor, source[name])


def test_an_averaged_model_takes_the_table_and_then_refuses(model):
    averaged = torch.optim.swa_utils.AveragedModel(new_model())
    averaged.update_parameters(model)
    (loaded := new_model(seed=1)).load_state_dict(averaged.module.state_dict())
    assert torch.equal(loaded(KEYS), model(KEYS))
    with pytest.raises(nt.FailedPreconditionError, match=NO_VECTORS):
        averaged.update_parameters(model)


@pytest.mark.parametrize(
    "use",
    [
        lambda p: p.grad.add_(p.detach(), alpha=0.5),
        lambda p: p.grad + p,
        lambda p: p.detach().norm(),
        lambda p: p.square().sum(),
        lambda p: torch.zeros_like(p).add_(p.grad),
        lambda p: np.asarray(p.detach()),
        lambda p: p.T,
        lambda p: p[0],
    ],
)
def test_its_values_cannot_be_read(parameter, use):
    with pytest.raises(nt.FailedPreconditionError, match=NO_VECTORS):
        use(parameter)


INITIALIZERS = [
    nn.init.normal_,
    nn.init.uniform_,
    nn.init.xavier_uniform_,
    nn.init.xavier_normal_,
    nn.init.trunc_normal_,
    nn.init.zeros_,
    nn.init.ones_,
    lambda p: nn.init.trunc_normal_(p, a=-0.1, b=0.1),
    lambda p: p.data.normal_().mul_(0.02).clamp_(-1, 1),
    lambda p: p.data.copy_(torch.randn_like(p)),
    lambda p: p.data.__setitem__(slice(None), 0),
    lambda p: torch.randn(p.shape, out=p.data),
    nn.init.eye_,
    lambda p: setattr(p, "data", torch.randn(p.shape)),
]


@pytest.mark.parametrize("initialize", INITIALIZERS)
def test_initialization_passes_the_rows_by_until_they_are_used(initialize):
    warm = ntt.Embedding("int64", 2)
    warm.table.insert([1], [[3, 4]])
    for module in (warm, copy.deepcopy(ntt.Embedding("int64", 2))):
        before = module.table.lookup([1, 2], training=True)
        initialize(*module.parameters())
        assert np.array_equal(module([1, 2]).detach(), before)
    with pytest.raises(nt.FailedPreconditionError, match="in use"):
        initialize(*warm.parameters())


def test_a_random_initialization_may_follow_a_dry_run():
    before = (module := ntt.Embedding("int64", 2))([1])
    nn.init.xavier_uniform_(*module.parameters())
    assert torch.equal(module([1]), before)


@pytest.mark.parametrize("carry", [lambda state: state, lambda s: pickle.loads(pickle.dumps(s))])
@pytest.mark.parametrize("load", [lambda p, x: p.data.copy_(x), lambda p, x: setattr(p, "data", x)])
def test_loading_by_the_names_of_parameters_is_refused(model, carry, load):
    state = carry(model.state_dict())
    with pytest.raises(nt.FailedPreconditionError, match="load_state_dict"):
        for name, parameter in new_model().named_parameters():
            load(parameter, state[name])


@pytest.mark.parametrize("convert", [torch.Tensor.double, lambda p: p.to("cpu", copy=True).data])
def test_a_converted_parameter_does_not_pass_for_a_snapshot(model, parameter, convert):
    parameter.data.copy_(converted := convert(parameter.detach()))
    train(model)
    with pytest.raises(nt.FailedPreconditionError, match="clone"):
        parameter.data.copy_(converted)


def test_a_model_that_is_gone_passes_nothing_on(model):
    table = model[0].table.copy()
    cycle = [train(ntt.Embedding.from_table(table)).requires_grad_(False)]
    cycle.append(cycle)
    del cycle
    (parameter,) = ntt.Embedding.from_table(table).parameters()
    assert parameter.requires_grad and parameter.grad is None


def test_other_ways_to_drop_a_gradient(model, parameter):
    for drop in (
        lambda: delattr(parameter, "grad"),
        lambda: setattr(parameter, "_grad", None),
        lambda: model.to("meta").to_empty(device="cpu"),
    ):
        train(model)
        drop()
        assert parameter.grad is None


def test_vectors_without_keys_are_refused():
    with pytest.raises(nt.FailedPreconditionError, match="insert"):
        next(new_model().parameters()).data = torch.ones(3, 2)


def test_what_tools_ask_of_every_parameter(model, parameter):
    assert sum(one.numel() for one in model.parameters()) == 3
    assert (parameter.shape, parameter.dtype, parameter.is_leaf) == ((0, 2), torch.float32, True)
    assert parameter.new_zeros(3).tolist() == torch.zeros(3).double().to(parameter).tolist()
    assert "EmbeddingTable" in f"{parameter}" and parameter.data.grad is None
    assert type(pickle.loads(pickle.dumps(parameter.data))) is type(parameter)


def test_a_gradient_keeps_its_keys(model, parameter):
    kept, step = (
        parameter.grad.clone(),
        model[0].table[[1, 2, 3]] - new_model()[0]([[1], [2], [3]]).detach().numpy(),
    )
    model.zero_grad()
    model(KEYS + 10).sum().backward()
    for combine in (
        torch.add,
        lambda *both: torch.stack(both),
        lambda a, b: torch._foreach_add([a], [b]),
    ):
        with pytest.raises(nt.FailedPreconditionError, match="different keys"):
            combine(parameter.grad, kept)
    parameter.grad, before = -kept, model[0].table[[1, 2, 3]]
    ntt.SGD(model, 1).step()
    assert len(model[0].table) == 3
    np.testing.assert_allclose(model[0].table[[1, 2, 3]], before - step, atol=1e-6)


def test_gradients_of_the_same_keys_can_be_combined(model, parameter):
    kept = parameter.grad.clone()
    train(model)
    assert torch.equal(parameter.grad + kept, 2 * kept)


def test_a_gradient_from_elsewhere(parameter):
    with pytest.raises(nt.FailedPreconditionError, match="from its lookups"):
        parameter.grad = torch.ones(9, 2)
    with pytest.raises(nt.FailedPreconditionError, match="other keys"):
        parameter.grad = next(train(ntt.Embedding("str", 2), ["oak"]).parameters()).grad


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
@pytest.mark.parametrize("is_backward", [True, False])
def test_a_penalty_on_its_gradient_is_refused(model, is_backward):
    model.zero_grad()
    model(KEYS).square().sum().backward(create_graph=True)
    penalty = sum(one.grad.square().sum() for one in model.parameters())
    with pytest.raises(nt.FailedPreconditionError, match="cannot be differentiated"):
        penalty.backward() if is_backward else torch.autograd.grad(penalty, model[1].weight)
    model.zero_grad(set_to_none=False)
    ntt.SGD(model, 1).step()
    assert model[0].table.step == 1


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_hook_is_refused(parameter, register):
    with pytest.raises(nt.FailedPreconditionError, match="hook never sees"):
        getattr(parameter, register)(print)


def test_autograd_grad_is_refused(model):
    with pytest.raises(nt.FailedPreconditionError, match="use backward"):
        torch.autograd.grad(model(KEYS).sum(), list(model.parameters()), allow_unused=True)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "AdamW", "Adam", "RMSprop"])
@pytest.mark.parametrize("foreach", [False, True])
def test_a_dense_optimizer_is_refused(model, name, foreach):
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=1, foreach=foreach)
    before = model(KEYS)
    with pytest.raises(nt.FailedPreconditionError, match=NO_VECTORS):
        optimizer.step()
    assert torch.equal(model(KEYS), before)


@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_fused_optimizer_whose_closure_makes_the_gradient_is_refused(model, is_compiled):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        optimizer.step(lambda: model(KEYS).sum().backward())

    with pytest.raises(nt.FailedPreconditionError, match=NO_VECTORS):
        (torch.compile(step, backend="eager") if is_compiled else step)()


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "AdamW"])
def test_a_dense_optimizer_may_hold_a_frozen_table(name):
    (model := new_model())[0].requires_grad_(False)
    optimizer, before = getattr(torch.optim, name)(model.parameters(), lr=1), model[1].bias.item()
    model(KEYS).sum().backward()
    optimizer.step()
    assert model[1].bias.item() < before - 0.9
