"""Several ranks give what one process gives: `tests/loopback-only pytest -m ray`."""

import copy
import io
import os
import pickle
from itertools import cycle
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import ndtable as nt
import ndtable.torch as ntt
from ndtable.torch._channel import Channel
from ndtable.torch._ranks import Kind
from support.ranks import (
    Clicks,
    assert_as_one_process,
    loss_of,
    on_ranks,
    outcome,
    rows_of,
    train,
)
from support.sharded_training import KINDS

pytestmark = [pytest.mark.heavy, pytest.mark.ray]

RULES = [
    ("SGD", {"weight_decay": 0.1}),
    ("Adagrad", {"eps": 1e-3}),
    ("Adagrad", {"eps": 1e-3, "rowwise": True}),
    ("Adam", {"eps": 1e-3}),
    ("AdamW", {"eps": 1e-3}),
]
LOOPS = [
    *({"rule": rule, **more} for rule in RULES for more in ({}, {"clips": True, "scales": True})),
    {"clips": True},
    {"scales": True},
    {"wrap": False, "clips": True, "scales": True},
    {"wrap": False, "passes": 3},
    {"passes": 3, "clips": True},
    {"passes": 3, "clips": True, "no_sync": True},
    {"options": {"find_unused_parameters": True}, "clips": True},
    {"options": {"gradient_as_bucket_view": True}, "clips": True},
]


def check(function, size, *arguments):
    assert_as_one_process(on_ranks(size, function, *arguments), function(0, 1, *arguments))


def train_each_way(rank, size):
    return [outcome(train(Clicks(seed=rank), rank, size, range(10), **loop)) for loop in LOOPS]


@pytest.mark.parametrize("size", [2, 3])
def test_each_optimizer_and_loop_gives_what_one_process_does(size):
    of_ranks = on_ranks(size, train_each_way)
    for loop, alone, *together in zip(LOOPS, train_each_way(0, 1), *of_ranks, strict=True):
        print(loop)
        assert_as_one_process(together, alone)
        assert {table.step for table in alone[0]} == {9 if loop.get("scales") else 10}


def train_each_kind_of_key(rank, size):
    def zoned(numbers, nulls):
        return pa.array(numbers, pa.timestamp("s", "UTC"), mask=nulls)

    kinds = [*KINDS.values(), ("M8[s]", (), zoned)]
    kinds.append(("str", (2,), lambda numbers, _: np.c_[numbers, numbers % 3].astype(str)))
    model = nn.ModuleList(
        ntt.Embedding(dtype, 3, key_shape=shape, seed=rank, min_count=2, max_rows=25, evict=evict)
        for (dtype, shape, _), evict in zip(kinds, cycle(["least_recent", "least_frequent"]))
    )
    optimizer, rng = ntt.Adam(model, 0.1, eps=1e-3), np.random.default_rng(0)
    for _ in range(8):
        numbers, nulls = (300 ** rng.random(30)).astype(np.int64), rng.random(30) < 0.1
        own = np.array_split(np.arange(30), size)[rank]
        vectors = [
            one(kind[2](numbers[own], nulls[own])) for one, kind in zip(model, kinds, strict=True)
        ]
        optimizer.zero_grad()
        (torch.stack(vectors).sub(1).square().sum() * size).backward()
        optimizer.step()
    with pytest.raises(nt.DTypeError, match="naive"):
        model[-2].table.lookup(pa.array([0], pa.timestamp("s")))
    return outcome(model)


def test_every_kind_of_key():
    check(train_each_kind_of_key, 3)


def read_the_gradient_midway(rank, size, no_sync):
    model = Clicks()
    read = (lambda: [one.grad for one in model.parameters()]) if rank == 0 else (lambda: None)
    return outcome(train(model, rank, size, range(4), passes=3, no_sync=no_sync, after_pass=read))


@pytest.mark.parametrize("no_sync", [False, True])
def test_one_rank_may_read_the_gradient_between_passes(no_sync):
    check(read_the_gradient_midway, 2, no_sync)


class Recorded:
    """The kind and the length of each message that this rank sends."""

    def __enter__(self):
        gather, self.sent = Channel.gather, []

        def record(channel, kind, message):
            self.sent.append((kind, len(message)))
            return gather(channel, kind, message)

        self.patch = mock.patch.object(Channel, "gather", record)
        self.patch.start()
        return self.sent

    def __exit__(self, *_):
        self.patch.stop()


def accumulate(rank, size):
    model = nn.Sequential(ntt.Embedding("int64", 1, init_scale=0), nn.Linear(1, 1))
    nn.init.ones_(model[1].weight)
    parallel, optimizer = DistributedDataParallel(model), ntt.SGD(model, 1)
    parameter, seen = next(model.parameters()), []

    def backward(keys):
        parallel(keys).sum().backward()

    backward([0])
    model.zero_grad()
    with Recorded() as sent:
        backward([1, 2 + rank])
        seen.append(parameter.grad.tolist())
        with parallel.no_sync():
            backward([1] * (rank + 1))
            backward([4])
        backward([4])
        seen.append(parameter.grad.tolist())
        with parallel.no_sync():
            backward([5 + rank])
            if rank == 0:
                seen.append(parameter.grad.tolist())
        optimizer.step()
    return seen, sent, model[0].table[[1, 2, 3, 4, 5, 6]].tolist()


def test_only_what_is_new_is_sent_and_averaged():
    (seen, _, vectors), (also_seen, sent, same) = on_ranks(2, accumulate)
    assert also_seen == [[[1], [0.5], [0.5]], [[2.5], [0.5], [0.5], [2]]]
    assert seen == [*also_seen, [[2.5], [0.5], [0.5], [2], [1]]]
    assert vectors == same == [[-2.5], [-0.5], [-0.5], [-2], [-0.5], [-0.5]]
    kinds, lengths = zip(*sent, strict=True)
    assert kinds == (Kind.WRAPPED_GRADIENTS, Kind.WRAPPED_GRADIENTS, Kind.GRADIENTS, Kind.STEP)
    assert lengths[:3] == (24 + 2 * 12, 24 + 2 * 4 + 2 * 12, 24 + 12)


class Checkpointed(nn.Module):
    def __init__(self, is_reentrant):
        super().__init__()
        torch.manual_seed(0)
        self.tables = nn.ModuleList(ntt.Embedding("int64", 2) for _ in range(3))
        self.start, self.is_reentrant = nn.Parameter(torch.ones(2)), is_reentrant

    def forward(self, keys):
        def inner(x, table):
            return x * (1 + table(keys))

        def nested(x, table):
            return checkpoint(inner, x, table, use_reentrant=self.is_reentrant).tanh()

        x = self.start * torch.ones(len(keys), 1)
        for table, block in zip(self.tables, (inner, nested, inner), strict=True):
            if len(keys):
                x = checkpoint(block, x, table, use_reentrant=self.is_reentrant)
        return x


def train_with_checkpoints(rank, size, is_reentrant):
    model = Checkpointed(is_reentrant)
    parallel = DistributedDataParallel(model) if size > 1 else model
    optimizer = ntt.SGD(model, 0.1)
    for step in range(4):
        keys = np.split(np.arange(6) % 4, [2 * step] if size > 1 else [])[rank]
        model.zero_grad()
        with Recorded() as sent:
            (parallel(keys).sum() * size).backward()
        assert len(sent) == (size > 1) or step == 0
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    return outcome(model)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_activation_checkpoints_take_one_round(is_reentrant):
    check(train_with_checkpoints, 2, is_reentrant)


def train_with_compiled_autograd(rank, size):
    table = ntt.Embedding("int64", 2, seed=rank)
    optimizer = ntt.SGD(table, 1)
    with torch._dynamo.config.patch(compiled_autograd=True):
        backward = torch.compile(
            lambda keys: table(keys).sum().mul(size).backward(), backend="eager"
        )
        for step in range(3):
            optimizer.zero_grad()
            backward(torch.tensor([step, 1, 7, 7]).chunk(size)[rank])
            nn.utils.clip_grad_norm_(table.parameters(), 1)
            optimizer.step()
    return outcome(table)


@pytest.mark.filterwarnings("ignore:::torch")
def test_compiled_autograd_averages_before_clipping():
    check(train_with_compiled_autograd, 2)


def test_watching_for_wrappers_breaks_no_graph():
    layers = nn.Sequential(nn.Tanh(), nn.ReLU(), nn.Tanh())
    sliced = torch.compile(lambda x: nn.Sequential(*layers)[:2](x), backend="eager", fullgraph=True)
    assert sliced(-torch.ones(1)).item() == 0


def use_tables_unevenly(rank, size, is_one_optimizer):
    """The ranks look up other tables in another order, and some have no backward pass."""
    tables = [ntt.Embedding("int64", 2, seed=10 * rank + at) for at in range(3)]
    optimizers = [ntt.Adagrad(one, 0.1) for one in ([tables] if is_one_optimizer else tables)]
    for step, uses in enumerate(["0|21|", "||1", "12|01|20", "||", "|0|0"]):
        own = uses.split("|")[rank] if size > 1 else uses.replace("|", "")
        if own:
            (sum(tables[int(at)]([step, 9]).exp().sum() for at in own) * size).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert [one.table.step for one in tables] == [3, 3, 2]
    return outcome(nn.ModuleList(tables))


@pytest.mark.parametrize("is_one_optimizer", [True, False])
def test_a_rank_that_uses_other_tables_or_none_takes_part(is_one_optimizer):
    check(use_tables_unevenly, 3, is_one_optimizer)


def train_nothing_but_tables(rank, size):
    model = ntt.EmbeddingCollection({"a": "int64", "b": "int64"}, 2, seed=rank)
    parallel = DistributedDataParallel(model) if size > 1 else model
    optimizer = ntt.SGD(model, 0.1)
    for step in range(3):
        optimizer.zero_grad()
        (
            parallel(torch.arange(step, step + 8).view(4, 2).chunk(size)[rank]).sum() * size
        ).backward()
        optimizer.step()
    return outcome(model)


def test_a_wrapped_model_of_nothing_but_tables():
    check(train_nothing_but_tables, 2)


def first_half(rank, size):
    torch.save(train(Clicks(seed=rank), rank, size, range(5)).state_dict(), saved := io.BytesIO())
    return saved.getvalue()


def second_half(rank, size, saved):
    outcomes = []
    for loaders, wrap in [(range(size), True), ([0], True), ([0], False), (range(size), False)]:
        model = Clicks(seed=100 + rank)
        if len(loaders) > 1:  # so it has started once already
            train(model, rank, size, range(20, 22), wrap=False)
        if rank in loaders:
            model.load_state_dict(torch.load(io.BytesIO(saved)))
        outcomes.append(outcome(train(model, rank, size, range(5, 10), wrap=wrap)))
    return outcomes


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2)])
def test_a_run_resumes_on_another_number_of_ranks(before, after):
    saved, alone = on_ranks(before, first_half)[0], outcome(train(Clicks(), 0, 1, range(10)))
    for together in zip(*on_ranks(after, second_half, saved), strict=True):
        assert_as_one_process(together, alone)
    assert_as_one_process(second_half(0, 1, saved)[:1], alone)


def read_frozen_tables(rank, size, path):
    def frozen():
        module = ntt.Embedding("str", 2, seed=rank).requires_grad_(False)
        if rank == 0:
            module.table.insert(["oak"], [[1, 2]])
        return module

    mapped = ntt.Embedding.from_table(nt.load(path, mmap=True)).requires_grad_(False)
    model = nn.ModuleList([frozen(), mapped, nn.Linear(1, 1)]).eval()
    DistributedDataParallel(model)
    assert mapped.table.read_only  # the ranks have the same, so none takes a copy
    with torch.no_grad():
        wrapped = model[0](["oak", "elm"])
    late = nn.Sequential(ntt.Embedding("str", 2).requires_grad_(False), nn.Linear(2, 1))
    parallel = DistributedDataParallel(late)
    if rank == 0:
        late[0].table.insert(["oak"], [[1, 2]])
    with Recorded() as sent:
        parallel(["oak"]).sum().backward()
    assert {kind for kind, _ in sent} == {Kind.START}
    return [one.tolist() for one in (wrapped, frozen()(["oak", "elm"]), late[0](["oak", "elm"]))]


def test_a_frozen_table_that_rank_0_filled_is_right_on_every_rank(tmp_path):
    (table := nt.EmbeddingTable("int64", 2)).insert([1], [[3, 4]])
    table.save(tmp_path / "table")
    assert on_ranks(3, read_frozen_tables, tmp_path / "table") == [[[[1, 2], [0, 0]]] * 3] * 3


def read_alone(rank, size):
    def read(model):
        numbers = rows_of(1, 0, 1)
        with Recorded() as sent:
            with torch.no_grad():
                model(numbers)
            model.eval()(numbers)
            copy.deepcopy(model)(numbers)
            model.train().state_dict()
            if (child := os.fork()) == 0:  # as a `DataLoader` worker
                model.requires_grad_(False)(numbers)
                os._exit(len(sent))
            assert os.waitpid(child, 0)[1] == 0
        assert not sent

    model, extra = Clicks(), Clicks(seed=5) if rank == 0 else None
    for steps in (range(2), range(2, 4)):
        if rank == 0 and size > 1:
            read(model)
            read(extra)
        train(model, rank, size, steps)
    return outcome(model)


def test_reading_in_eval_or_without_gradients_waits_for_no_rank():
    check(read_alone, 2)


def train_in_subgroups(rank, size):
    pair, single = dist.new_group([1, 2]), dist.new_group([0])
    model = nn.ModuleList([ntt.Embedding("int64", 1, init_scale=0) for _ in range(3)])
    model.append(ntt.EmbeddingCollection({"a": "int64"}, 1, init_scale=0, process_group=pair))
    assert model[0].process_group is None and model[3].process_group is pair
    model[1].process_group, model[2].process_group = pair, single
    assert copy.deepcopy(model)[1].process_group is pair
    assert pickle.loads(pickle.dumps(model))[1].process_group is None
    optimizer = ntt.SGD(model, 1)
    for _ in range(2):
        optimizer.zero_grad()
        vectors = [one([0]) for one in model[:3]] + [model[3]({"a": [0]})]
        (sum(vectors) * 3 * rank).sum().backward()
        optimizer.step()
    dist.barrier(dist.new_group())  # the program's own groups are numbered as before
    return [table[0].item() for table in outcome(model)[0]]


def test_process_group_says_with_whom_a_table_is_trained():
    assert on_ranks(3, train_in_subgroups) == [[-6, 0, 0, 0], [-6, -9, -6, -9], [-6, -9, -12, -9]]
    with pytest.raises(nt.DTypeError, match="process_group must be"):
        ntt.Embedding("int64", 1, process_group=[0, 1])


def build_before_the_group(rank, size, join=None):
    model = Clicks(seed=rank)
    model.head.load_state_dict(Clicks().head.state_dict())
    optimizer = ntt.Adagrad(model, 0.1, eps=1e-3)
    if join is not None:
        join()
    refuse = mock.Mock(side_effect=AssertionError("A table has used the default group"))
    with mock.patch.multiple(dist.ProcessGroup, alltoall_base=refuse, broadcast=refuse):
        for step in range(8):
            optimizer.zero_grad()
            loss_of(model, rows_of(step, rank, size), size).backward()
            if step:
                nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.01)
            optimizer.step()
    return outcome(model)


def test_a_model_and_its_optimizer_may_be_older_than_the_group():
    together = on_ranks(2, build_before_the_group, backend=None)
    assert_as_one_process(together, build_before_the_group(0, 1))
