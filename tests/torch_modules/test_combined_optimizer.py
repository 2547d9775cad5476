"""`CombinedOptimizer`, beside its parts driven one by one."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn, optim
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.optim import lr_scheduler

import ndtable as nt
import ndtable.torch as ntt

pytestmark = pytest.mark.heavy

KEYS = torch.arange(6)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.users, self.items = (ntt.Embedding("int64", 3, init_scale=0.5) for _ in range(2))
        self.hidden, self.head = nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, keys=KEYS):
        vectors = self.users(keys) + self.items(keys // 2)
        return (self.head(self.hidden(vectors).tanh()) - 1).square().mean()


PARTS = {
    "Adagrad and AdamW": lambda model: [
        ntt.Adagrad(model, 0.1),
        optim.AdamW(ntt.dense_parameters(model), 0.01),
    ],
    "SGD with no state": lambda model: [
        optim.SGD(ntt.dense_parameters(model), 0.01),
        ntt.SGD(model, 0.1),
    ],
    "SGD with momentum": lambda model: [
        ntt.SGD(model, 0.1),
        optim.SGD(ntt.dense_parameters(model), 0.01, momentum=0.9),
    ],
    "betas and momentum": lambda model: [
        ntt.Adam(model, 0.1),
        optim.SGD(ntt.dense_parameters(model), 0.01, momentum=0.9),
    ],
    "four parts": lambda model: [
        optim.Adagrad(model.hidden.parameters(), 0.1),
        ntt.Adam(model.users, 0.1),
        optim.Adam(model.head.parameters(), 0.01, fused=True),
        ntt.Adagrad(model.items, 0.1),
    ],
}
each_combination = pytest.mark.parametrize("kind", PARTS)


def combined(kind="Adagrad and AdamW"):
    return (model := Model()), ntt.CombinedOptimizer(*PARTS[kind](model))


def train(model, *optimizers, steps=3):
    for step in range(steps):
        for optimizer in optimizers:
            optimizer.zero_grad()
        model(KEYS[step:]).backward()
        for optimizer in optimizers:
            optimizer.step()
    return weights(model)


def weights(model):
    rows = [module.table.lookup(KEYS).tolist() for module in (model.users, model.items)]
    return rows + [one.tolist() for one in ntt.dense_parameters(model)]


def rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


@each_combination
def test_it_trains_as_its_parts_do(kind):
    twin = Model()
    assert train(*combined(kind)) == train(twin, *PARTS[kind](twin)) != weights(Model())


def test_combinations_nest():
    first, *rest = PARTS["four parts"](model := Model())
    nested = ntt.CombinedOptimizer(first, ntt.CombinedOptimizer(*rest))
    assert train(model, nested) == train(*combined("four parts"))


def test_a_compiled_step_is_the_same():
    model, optimizer = combined()
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    assert train(model, optimizer) == train(*combined())


def test_wrong_parts_are_refused():
    sparse, dense = PARTS["Adagrad and AdamW"](model := Model())
    for parts, message in [
        ([], "at least one"),
        ([[sparse, dense]], "not a list"),
        ([sparse, dense, optim.SGD(model.head.parameters())], r"shape \(1, 3\).*AdamW.*SGD"),
        ([sparse, ntt.SGD(model.items, 1)], "EmbeddingTable.*two steps"),
        ([dense, dense], "two steps"),
        ([sparse, optim.Adam(model.parameters())], "Adam cannot train .*dense_parameters"),
    ]:
        with pytest.raises(nt.InvalidArgumentError, match=message):
            ntt.CombinedOptimizer(*parts)


def test_a_parameter_that_a_second_part_gains_is_refused_before_the_step():
    parts = PARTS["four parts"](model := Model())
    optimizer = ntt.CombinedOptimizer(*parts)
    parts[0].add_param_group({"params": model.head.parameters()})
    with pytest.raises(nt.InvalidArgumentError, match="two steps"):
        train(model, optimizer)
    assert weights(model) == weights(Model())


@each_combination
@pytest.mark.parametrize("table", ["users", "items"])
def test_a_step_that_a_table_refuses_changes_nothing(kind, table):
    model, optimizer = combined(kind)
    before = train(model, optimizer)
    (model() + getattr(model, table)(KEYS).sum() * torch.nan).backward()
    with pytest.raises(nt.InvalidArgumentError, match="NaN"):
        optimizer.step()
    assert weights(model) == before
    train(*(twin := combined(kind)))
    assert train(model, optimizer) == train(*twin)


def test_groups_are_those_of_the_parts_whoever_loads():
    sparse, dense = PARTS["Adagrad and AdamW"](Model())
    optimizer = ntt.CombinedOptimizer(sparse, dense)
    for loader in (optimizer, sparse, dense):
        loader.load_state_dict(loader.state_dict())
        own = sparse.param_groups + dense.param_groups
        assert list(map(id, optimizer.param_groups)) == list(map(id, own))
    assert optimizer.defaults["lr"] == 0.1 and optimizer.defaults["betas"] == (0.9, 0.999)
    assert "Adagrad (" in repr(optimizer) and "AdamW (" in repr(optimizer)


def test_changes_to_the_list_of_groups_reach_the_parts():
    parts = PARTS["four parts"](Model())
    optimizer = ntt.CombinedOptimizer(*parts)
    groups = copy.copy(optimizer.param_groups)
    optimizer.param_groups.pop(1)
    del optimizer.param_groups[1]
    assert [len(part.param_groups) for part in parts] == [1, 0, 0, 1]
    optimizer.param_groups = groups[::-1]
    assert [id(part.param_groups[0]) for part in parts] == list(map(id, groups))
    assert list(map(id, optimizer.param_groups)) == list(map(id, groups[::-1]))


def test_state_is_that_of_the_parts():
    sparse, dense = PARTS["Adagrad and AdamW"](model := Model())
    optimizer, bias = ntt.CombinedOptimizer(sparse, dense), model.head.bias
    assert optimizer.state.get(bias) is None and bias not in optimizer.state and not optimizer.state
    assert optimizer.state[bias] is dense.state[bias]
    train(model, optimizer)
    assert optimizer.state and len(optimizer.state) == 4 and optimizer.state[bias]["step"] == 3
    assert optimizer.state.pop(bias)["step"] == 3 and bias not in dense.state
    optimizer.state = {bias: {"step": 7}}
    assert dense.state == {bias: {"step": 7}}


def test_a_new_group_goes_last_and_to_the_part_for_its_kind():
    model = Model()
    sparse, dense = ntt.Adagrad(model.users, 0.1), optim.AdamW(model.head.parameters(), 0.01)
    optimizer = ntt.CombinedOptimizer(sparse, dense)
    more = [*model.hidden.parameters(), *model.items.parameters()]
    optimizer.add_param_group({"params": iter(more), "lr": 0.5})
    assert (rates(optimizer), rates(sparse)) == ([0.1, 0.01, 0.5, 0.5], [0.1, 0.5])

    twin = Model()
    parts = [ntt.Adagrad(twin.users, 0.1), ntt.Adagrad(twin.items, 0.5)]
    parts += optim.AdamW(twin.head.parameters(), 0.01), optim.AdamW(twin.hidden.parameters(), 0.5)
    train(model, optimizer), train(twin, *parts)
    optimizer.load_state_dict(optimizer.state_dict())
    assert train(model, optimizer) == train(twin, *parts)


def test_a_new_group_goes_to_the_part_that_has_its_settings():
    parts = PARTS["four parts"](Model())
    optimizer = ntt.CombinedOptimizer(*parts)
    optimizer.add_param_group({"params": nn.Parameter(torch.ones(1)), "betas": (0.5, 0.5)})
    optimizer.add_param_group({"params": nn.Parameter(torch.ones(1))})
    optimizer.add_param_group({"params": Model().users.parameters(), "rowwise": True})
    assert [len(part.param_groups) for part in parts] == [2, 1, 2, 2]


@pytest.mark.parametrize("dense", [optim.AdamW, partial(optim.RMSprop, momentum=0.9)])
def test_the_tables_of_a_new_group_get_no_setting_of_the_dense_part_alone(dense):
    def grown():
        model = Model()
        parts = ntt.SGD(model.users, 0.1), dense(model.head.parameters(), 0.01)
        optimizer = ntt.CombinedOptimizer(*parts)
        more = [*model.hidden.parameters(), *model.items.parameters()]
        optimizer.add_param_group(parts[1].param_groups[0] | {"params": more})
        return model, optimizer

    (model, optimizer), (twin, resumed) = grown(), grown()
    train(model, optimizer)
    twin.load_state_dict(model.state_dict())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert ["eps" in group for group in resumed.param_groups] == [False, True, False, True]
    assert train(model, optimizer) == train(twin, resumed)


def test_a_setting_that_was_given_to_every_group_does_not_stop_a_load():
    optimizer = ntt.CombinedOptimizer(ntt.SGD(model := Model(), 0.1), optim.Adam([model.head.bias]))
    for group in optimizer.param_groups:
        group["eps"] = 1e-6
    saved = optimizer.state_dict()
    optimizer.param_groups[0]["lr"] = 0.5
    optimizer.load_state_dict(saved)
    assert rates(optimizer) == [0.1, 0.1, 0.001]


@pytest.mark.parametrize("form", ["pairs", "param_names"])
def test_a_new_group_may_have_names(form):
    model = Model()
    parts = ntt.SGD(model.users, 0.1), optim.Adam(model.head.named_parameters())
    optimizer = ntt.CombinedOptimizer(*parts)
    more = dict(nn.Sequential(model.items, model.hidden).named_parameters())
    if form == "pairs":
        optimizer.add_param_group({"params": more.items()})
    else:
        optimizer.add_param_group({"params": more.values(), "param_names": list(more)})
    assert optimizer.param_groups[-1]["param_names"] == ["1.weight", "1.bias"]
    train(model, optimizer)
    assert len(model.items.table) == 3


def test_a_refused_group_adds_nothing():
    model, optimizer = combined("four parts")
    table = list(Model().users.parameters())
    for params, message in [
        ([*table, model.head.bias], "two steps"),
        ([*table, model.hidden.bias], "more than one"),
        ([*table, 7], "only optimize Tensors"),
        (set(table), "no fixed order"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            optimizer.add_param_group({"params": params})
        assert len(optimizer.param_groups) == 4
    with pytest.raises(nt.InvalidArgumentError, match="no optimizer of torch"):
        ntt.CombinedOptimizer(ntt.SGD(model, 1)).add_param_group({"params": model.head.bias})


SCHEDULERS = {
    "StepLR": lambda one, _: lr_scheduler.StepLR(one, 2),
    "LambdaLR": lambda one, _: lr_scheduler.LambdaLR(one, lambda step: 1 - step / 5),
    "CosineAnnealingWarmRestarts": lambda one, _: lr_scheduler.CosineAnnealingWarmRestarts(one, 2),
    "SequentialLR": lambda one, _: lr_scheduler.SequentialLR(
        one, [lr_scheduler.LinearLR(one), lr_scheduler.ExponentialLR(one, 0.5)], [2]
    ),
    "ReduceLROnPlateau": lambda one, _: lr_scheduler.ReduceLROnPlateau(one, patience=1),
    "OneCycleLR": lambda one, cycle: lr_scheduler.OneCycleLR(one, 0.2, 9, cycle_momentum=cycle),
    "CyclicLR": lambda one, cycle: lr_scheduler.CyclicLR(one, 0.01, 0.2, 2, cycle_momentum=cycle),
}


@pytest.mark.filterwarnings("ignore:The epoch parameter")  # which SequentialLR of torch 2.8 passes
@each_combination
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_does_what_it_would_to_each_part(kind, name):
    def run(model, optimizers):
        cycles = [bool(one.defaults.keys() & {"betas", "momentum"}) for one in optimizers]
        schedulers = list(map(SCHEDULERS[name], optimizers, cycles))
        for _ in range(5):
            train(model, *optimizers, steps=1)
            for scheduler in schedulers:
                scheduler.step(*[1.0] * (name == "ReduceLROnPlateau"))
            for one in optimizers:
                one.load_state_dict(one.state_dict())
        return weights(model)

    (model, optimizer), twin = combined(kind), Model()
    assert run(model, [optimizer]) == run(twin, PARTS[kind](twin))


def closure_of(model, losses):
    def closure():
        model.zero_grad()
        losses.append(model())
        losses[-1].backward()
        return losses[-1]

    return closure


def test_a_closure_runs_once():
    (model, optimizer), losses = combined("four parts"), []
    with torch.no_grad():
        assert [optimizer.step(closure_of(model, losses))] == losses
    assert weights(model) == train(*combined("four parts"), steps=1)


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")  # LBFGS of torch 2.8
def test_lbfgs_runs_the_closure_again_after_one_update_of_the_tables():
    def parts_of(model):
        return optim.LBFGS(ntt.dense_parameters(model), max_iter=3), ntt.SGD(model, 0.1)

    optimizer, losses = ntt.CombinedOptimizer(*parts_of(model := Model())), []
    model().backward()
    with pytest.raises(nt.InvalidArgumentError, match="LBFGS needs a closure"):
        optimizer.step()
    assert optimizer.step(closure_of(model, losses)) is losses[0]
    assert model.users.table.step == 1 and len(losses) > 2
    for part in parts_of(twin := Model())[::-1]:
        part.step(closure_of(twin, []))
    assert weights(model) == weights(twin)


@each_combination
@pytest.mark.parametrize("overflowing", ["users", "head"])
def test_a_scaler_unscales_or_skips_all_the_parts(kind, overflowing):
    (model, optimizer), scaler = combined(kind), torch.amp.GradScaler("cpu", init_scale=1024)
    for overflows in (True, False):
        optimizer.zero_grad()
        scaler.scale(model()).backward()
        if overflows:
            next(getattr(model, overflowing).parameters()).grad.mul_(torch.inf)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 512
    assert weights(model) == train(*combined(kind), steps=1)


def test_hooks_run_once_around_those_of_the_parts():
    sparse, dense = PARTS["Adagrad and AdamW"](model := Model())
    optimizer, calls = ntt.CombinedOptimizer(sparse, dense), []
    events = ["step", "state_dict", "load_state_dict"]
    for one in (optimizer, dense):
        for hook in (f"{event}_{when}" for event in events for when in ("pre", "post")):
            register = getattr(one, f"register_{hook}_hook")
            register(lambda caller, *_, hook=hook: calls.append((caller, hook)))
    train(model, optimizer, steps=1)
    optimizer.load_state_dict(optimizer.state_dict())
    order = [(optimizer, "pre"), (dense, "pre"), (dense, "post"), (optimizer, "post")]
    assert calls == [(one, f"{event}_{when}") for event in events for one, when in order]

    optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: 7}))
    optimizer.register_state_dict_post_hook(lambda _, saved: {"inner": saved})
    optimizer.register_load_state_dict_pre_hook(lambda _, saved: saved["inner"])
    optimizer.load_state_dict(saved := optimizer.state_dict())
    assert optimizer.step() == 7 and list(saved) == ["inner"]


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file)


@each_combination
def test_a_state_dict_is_flat_and_resumes_bit_for_bit(kind):
    train(*(saved := combined(kind)))
    saved[1].param_groups[-1]["lr"] = 0.125
    state = saved[1].state_dict()
    assert list(state) == ["state", "param_groups"] and list(state["state"]) == list(range(6))
    assert [one for group in state["param_groups"] for one in group["params"]] == list(range(6))
    for target, source in zip(loaded := combined(kind), saved, strict=True):
        target.load_state_dict(through_a_file(source.state_dict()))
    assert train(*loaded) == train(*saved)


def test_what_a_part_saves_beyond_the_usual_comes_back():
    class Counting(optim.SGD):
        def state_dict(self):
            return super().state_dict() | {"count": self.count}

        def load_state_dict(self, state_dict):
            super().load_state_dict(state_dict)
            self.count = state_dict["count"]

    saved, loaded = ([Counting(nn.Linear(1, 1).parameters()) for _ in range(2)] for _ in range(2))
    for count, part in enumerate(saved):
        part.count = part.state["shared"] = count
    ntt.CombinedOptimizer(*loaded).load_state_dict(ntt.CombinedOptimizer(*saved).state_dict())
    assert [(one.count, one.state) for one in loaded] == [(0, {"shared": 0}), (1, {"shared": 1})]


def test_a_state_dict_of_other_parts_loads_into_none():
    train(*(other := combined("four parts")))
    (model, optimizer), state = combined("four parts"), other[1].state_dict()
    with pytest.raises(nt.InvalidArgumentError, match="4 parameter groups, not 3"):
        combined()[1].load_state_dict(state)
    state["param_groups"][0]["lr"] = 7
    del state["param_groups"][-1]["rowwise"]
    with pytest.raises(nt.InvalidArgumentError, match="another optimizer"):
        optimizer.load_state_dict(state)
    assert train(model, optimizer) == train(*combined("four parts"))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")  # which torch 2.8 itself uses
@each_combination
@pytest.mark.parametrize("flatten", [False, True])
def test_a_distributed_checkpoint_resumes_bit_for_bit(kind, flatten, tmp_path):
    options = StateDictOptions(flatten_optimizer_state_dict=flatten)

    def state_of(pair):
        return dict(zip(["model", "optim"], get_state_dict(*pair, options=options), strict=True))

    saved, loaded, twin = (combined(kind) for _ in range(3))
    for model, optimizer in (saved, twin):
        train(model, optimizer)
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = 0.125
    dcp.save(state_of(saved), checkpoint_id=tmp_path)
    dcp.load(state := state_of(loaded), checkpoint_id=tmp_path)
    set_state_dict(
        *loaded, model_state_dict=state["model"], optim_state_dict=state["optim"], options=options
    )
    assert train(*loaded) == train(*saved) == train(*twin)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_trains_the_copy_of_the_model(duplicate):
    model, optimizer = combined("four parts")
    model.optimizer, _ = optimizer, lr_scheduler.StepLR(optimizer, 1)
    before = train(model, optimizer)
    for _ in range(2):
        twin = duplicate(model)
        after = train(twin, twin.optimizer)
    assert weights(model) == before and train(model, optimizer) == after


@pytest.mark.parametrize("wrapper", ["Accelerate", "Fabric"])
def test_a_wrapper_trains_saves_and_adds_groups(wrapper):
    model, optimizer = combined()
    if wrapper == "Accelerate":
        wrapped = pytest.importorskip("accelerate").Accelerator(cpu=True).prepare(optimizer)
    else:
        fabric = pytest.importorskip("lightning").Fabric(accelerator="cpu")
        wrapped = fabric.setup_optimizers(optimizer)
    twin = combined()
    assert train(model, wrapped) == train(*twin)
    wrapped.add_param_group({"params": Model().users.parameters(), "lr": 0.5})
    wrapped.load_state_dict(wrapped.state_dict())
    assert rates(wrapped) == rates(optimizer) == [0.1, 0.1, 0.01, 0.5]
    assert train(model, wrapped) == train(*twin)
