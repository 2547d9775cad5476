"""Every way of training gives the weights that one of torch's dense embeddings gets."""

import copy
import functools
import io

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support.twins import DEVICES, ROWS, Twin

pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("device", DEVICES)]

STEPS = 6
SCENARIOS = {}


def scenario(*variants):
    """Registers one step of a training loop, once for each of its `variants`."""

    def register(step):
        for variant in variants:
            SCENARIOS[f"{step.__name__}-{variant}"] = functools.partial(step, variant=variant)
        if not variants:
            SCENARIOS[step.__name__] = step
        return step

    return register


@scenario()
def plain(twin, number):
    twin.model.zero_grad()
    twin.model(twin.batch()).backward()
    twin.step()


@scenario("model", "model to zeros", "optimizer", "optimizer to zeros", "by hand")
def a_discarded_gradient(twin, number, variant):
    twin.model(twin.batch()).backward()
    if variant == "by hand":
        for parameter in twin.model.parameters():
            if parameter.grad is not None:
                parameter.grad.data.zero_()
    else:
        for owner in [twin.model] if "model" in variant else [twin.sparse, twin.dense]:
            owner.zero_grad(set_to_none="zeros" not in variant)
    if number % 3:
        twin.model(twin.batch()).backward()
    twin.step()


@scenario()
def accumulation(twin, number):
    twin.model.zero_grad()
    for size in (1, 0, 4, 2, 9):
        (twin.model(twin.batch((size, 3))) / 4).backward()
    twin.step()


@scenario()
def no_zero_grad(twin, number):
    twin.model(twin.batch()).backward()
    twin.step()


@scenario()
def two_calls(twin, number):
    twin.model.zero_grad()
    (twin.model(twin.batch()) * twin.model(twin.batch())).sqrt().backward()
    twin.step()


@scenario()
def a_shared_table(twin, number):
    model = twin.model
    model.zero_grad()
    model.loss(model.first(twin.batch()) - model.second(twin.batch())).backward()
    twin.step()


@scenario()
def retain_graph(twin, number):
    twin.model.zero_grad()
    loss = twin.model(twin.batch())
    loss.backward(retain_graph=True)
    (loss * 2).backward()
    twin.step()


@scenario()
def a_step_between_forward_and_backward(twin, number):
    held = twin.model.first(twin.batch())
    plain(twin, number)
    twin.model.zero_grad()
    twin.model.loss(held).backward()
    twin.step()


@scenario("without overflow", "with overflow")
def grad_scaler(twin, number, variant):
    scaler = vars(twin).setdefault("scaler", torch.amp.GradScaler(twin.device, growth_interval=2))
    twin.model.zero_grad()
    vectors = twin.model.first(twin.batch())
    if variant == "with overflow" and number == 2:
        vectors.register_hook(lambda grad: grad * 1e38)
    scaler.scale(twin.model.loss(vectors)).backward()
    scaler.step(twin.sparse)
    scaler.step(twin.dense)
    scaler.update()


@scenario("norm", "largest", "value", "the trainable", "between two passes")
def clipping(twin, number, variant):
    parameters = list(twin.model.parameters())
    if variant == "the trainable":
        parameters = [one for one in parameters if one.requires_grad]
    twin.model.zero_grad()
    twin.model(twin.batch()).backward()
    if variant == "value":
        torch.nn.utils.clip_grad_value_(parameters, 0.2)
    else:
        torch.nn.utils.clip_grad_norm_(parameters, 0.5, "inf" if variant == "largest" else 2)
    if variant == "between two passes":
        twin.model(twin.batch()).backward()
    twin.step()


@scenario()
def a_replaced_gradient(twin, number):
    twin.model.zero_grad()
    for _ in range(3):
        twin.model(twin.batch()).backward()
        for parameter in twin.model.parameters():
            if parameter.grad is not None:
                parameter.grad = parameter.grad / 3
    twin.step()


@scenario()
def a_scheduler(twin, number):
    if number == 0:
        twin.scheduler = torch.optim.lr_scheduler.ExponentialLR(twin.sparse, 0.5)
    plain(twin, number)
    twin.scheduler.step()


@scenario()
def a_closure(twin, number):
    def closure():
        twin.model.zero_grad()
        (loss := twin.model(twin.batch())).backward()
        return loss

    with torch.no_grad():
        assert twin.sparse.step(closure) > 0


@scenario("module", "parameters")
def freezing(twin, number, variant):
    if number == 0:  # a frozen table reads zeros for a key without a row
        twin.model(twin.keys_of(torch.arange(ROWS).view(-1, 2))).backward()
        return twin.step()
    for owner in [twin.model.first] if variant == "module" else twin.model.first.parameters():
        owner.requires_grad_(number not in (2, 3))
    return plain(twin, number)


@scenario()
def autocast(twin, number):
    twin.model.zero_grad()
    with torch.autocast(twin.device, torch.bfloat16):
        loss = twin.model(twin.batch())
    loss.backward()
    twin.step()


@scenario()
def float64(twin, number):
    twin.model.double()
    accumulation(twin, number)


@scenario("output", "keys")
def changes_in_place(twin, number, variant):
    twin.model.zero_grad()
    keys = twin.batch()
    # Torch's own embedding would refuse the change.
    vectors = twin.model.first(keys.clone() if twin.is_dense else keys)
    if variant == "output":
        vectors.mul_(3).relu_()
    else:
        keys.copy_(twin.batch())
    twin.model.loss(vectors).backward()
    twin.step()


@scenario("reentrant", "not reentrant")
def activation_checkpointing(twin, number, variant):
    def part(keys, scale):
        return twin.model(keys) * scale

    twin.model.zero_grad()
    scale = torch.ones((), requires_grad=True)
    checkpoint(part, twin.batch(), scale, use_reentrant=variant == "reentrant").backward()
    twin.step()


@scenario()
def other_passes_over_the_graph(twin, number):
    model = twin.model
    model.zero_grad()
    loss = model.loss(vectors := model.first(twin.batch()))
    loss.backward(inputs=list(model.head.parameters()), retain_graph=True)
    (slope,) = torch.autograd.grad(loss, vectors, create_graph=True)
    (loss + slope.square().sum()).backward(
        inputs=[p for p in model.parameters() if p.requires_grad]
    )
    twin.step()


@scenario("aot_eager", "inductor")
def compiled(twin, number, variant):
    if number == 0:
        torch.compiler.reset()
        twin.compiled = torch.compile(twin.model, backend=variant)
    twin.model.zero_grad()
    twin.compiled(twin.batch((4 + number % 2, 3))).backward()
    twin.step()


@scenario("plain", "to zeros", "compiled autograd")
def a_compiled_step(twin, number, variant):
    def step(keys):
        twin.model.zero_grad(set_to_none=variant == "plain")
        twin.model(keys).backward()
        torch.nn.utils.clip_grad_norm_(twin.model.parameters(), 0.5)
        twin.step()

    if number == 0:
        torch.compiler.reset()
    with torch._dynamo.config.patch(compiled_autograd=variant == "compiled autograd"):
        (step if twin.is_dense else torch.compile(step, backend="eager"))(twin.batch())


@scenario("deepcopy", "pickle")
def a_copy(twin, number, variant):
    plain(twin, number)
    parts = twin.model, twin.sparse, twin.dense
    if variant == "deepcopy":
        copies = copy.deepcopy(parts)
    else:
        copies = through_a_file(parts, weights_only=False)
    plain(twin, number)  # which must not reach the copies
    twin.model, twin.sparse, twin.dense = copies


@scenario()
def state_dict(twin, number):
    plain(twin, number)
    model, optimizer = through_a_file([twin.model.state_dict(), twin.sparse.state_dict()])
    fresh = Twin("dense" if twin.is_dense else "table", twin.mode)
    twin.adopt(fresh.model, type(twin.sparse).__name__)
    twin.model.load_state_dict(model)
    twin.sparse.load_state_dict(optimizer)


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, **options)


def assert_trains_alike(step, mode, optimizer, device="cpu"):
    ours, theirs = (Twin(side, mode, optimizer, device) for side in ("table", "dense"))
    start = ours.weights()["vectors"]
    for twin in (ours, theirs):
        for number in range(STEPS):
            step(twin, number)
    assert not torch.allclose(ours.weights()["vectors"], start, atol=0.005)
    torch.testing.assert_close(ours.weights(), theirs.weights(), atol=2e-5, rtol=1e-5)


# Dynamo warns about the tensors that it meets after a graph break, and about torch's own imports.
@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("optimizer", ["SGD", "Adagrad"])
@pytest.mark.parametrize("mode", [None, "sum", "mean"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_it_trains_as_a_dense_embedding(name, mode, optimizer, device):
    assert_trains_alike(SCENARIOS[name], mode, optimizer, device)


@pytest.mark.parametrize("mode", [None, "sum", "mean"])
def test_adam_trains_as_torchs_if_every_row_is_in_every_step(mode, device):
    def step(twin, number):
        if number == 0:  # which changes the betas too
            twin.scheduler = torch.optim.lr_scheduler.OneCycleLR(twin.sparse, 0.1, STEPS + 1)
        twin.model.zero_grad()
        twin.model(twin.keys_of(torch.arange(2 * ROWS).view(-1, 4) % ROWS)).backward()
        twin.step()
        twin.scheduler.step()

    assert_trains_alike(step, mode, "Adam", device)


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize("offsets", [None, [0, 0, 4, 5, 12]])
def test_weighted_bags_train_as_a_dense_embedding(offsets, is_learned, device):
    def step(twin, number):
        model, shape = twin.model, (4, 3) if offsets is None else (12,)
        scores = model.head.weight.view(shape)
        weights = (scores if is_learned else scores.detach()).sigmoid()
        starts = None if offsets is None else torch.tensor(offsets, device=device)
        model.zero_grad()
        loss = model.loss(model.first(twin.batch(shape), starts, per_sample_weights=weights))
        if is_learned:  # which must leave the table's gradient alone
            torch.autograd.grad(loss, weights, retain_graph=True)
        loss.backward()
        twin.step()

    assert_trains_alike(step, "sum", "Adagrad", device)
