"""Ranks that die or disagree raise, and never drift: `tests/loopback-only pytest -m ray`."""

import os
import signal
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import ndtable as nt
import ndtable.torch as ntt
from ndtable.torch._channel import Channel, _disconnect
from support.ranks import Clicks, loss_of, on_ranks, rows_of, tables_of, train

pytestmark = [pytest.mark.heavy, pytest.mark.ray]


def bytes_of(model):
    return [table.to_bytes() for table in tables_of(model)]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def lose_a_rank(rank, size, victim, moment):
    model = train(Clicks(), rank, size, range(2), wrap=False)
    optimizer, before = ntt.Adagrad(model, 0.1), bytes_of(model)
    optimizer.zero_grad()
    loss, start = loss_of(model, np.arange(800).reshape(-1, 4), size), time.monotonic()
    if rank == victim and moment == "backward":
        loss.register_hook(lambda _: die())
    if rank == victim and moment == "exchange":  # the others have heard how much it will send
        gather = Channel._all_gather
        Channel._all_gather = lambda *given: gather(*given) if len(given[1]) == 4096 else die()
    with pytest.raises(nt.UnavailableError, match="A rank has died"):
        loss.backward()
        if rank == victim:
            die()
        optimizer.step()
    with pytest.raises(nt.UnavailableError, match="A rank has died"):
        optimizer.step()
    assert bytes_of(model) == before
    return time.monotonic() - start


@pytest.mark.parametrize(("victim", "moment"), [(0, "backward"), (1, "exchange"), (2, "step")])
def test_when_a_rank_is_killed_in_mid_step_the_others_raise_and_change_nothing(victim, moment):
    waits = on_ranks(3, lose_a_rank, victim, moment, timeout=60)
    assert waits.pop(victim) is None and max(waits) < 60


def wait_for_a_silent_rank(rank, size, has_started):
    group = dist.new_group(timeout=dist.default_pg_timeout / 600)
    table = ntt.Embedding("int64", 1, process_group=group)
    dist.barrier()
    if has_started:
        table([1])
    if rank == 0:
        with pytest.raises(nt.UnavailableError, match="within 0:00:03"):
            table([1]).sum().backward()
    dist.barrier()
    return True


@pytest.mark.parametrize("has_started", [False, True])
def test_a_silent_rank_is_given_up_after_the_timeout_of_the_group(has_started):
    assert on_ranks(2, wait_for_a_silent_rank, has_started) == [True, True]


MODELS = [
    lambda odd: {"a": ntt.Embedding("int64", 2 + odd)},
    lambda odd: {"a": ntt.Embedding("uint64" if odd else "int64", 2)},
    lambda odd: {"a": ntt.Embedding("int64", 2, min_count=1 + odd)},
    lambda odd: {name: ntt.Embedding("int64", 2) for name in ("ab" if odd else "a")},
    lambda odd: {name: ntt.Embedding("int64", 2) for name in ("ba" if odd else "ab")},
]


def build_other_models(rank, size):
    for make in MODELS:
        model = nn.ModuleDict(make(rank == 2))
        optimizer = ntt.SGD(model, 1)
        with pytest.raises(nt.FailedPreconditionError, match=r"models differ.*rank 2 has [ab]\."):
            model["a"]([1])
        with pytest.raises(nt.FailedPreconditionError, match="models differ"):
            DistributedDataParallel(model)
        if rank:
            del model, optimizer
    model = optimizer = None
    return bytes_of(train(Clicks(seed=rank), rank, size, range(2)))


def test_models_that_differ_are_refused_on_every_rank():
    first, *others = on_ranks(3, build_other_models)
    assert others == [first, first]


def on_rank_1(change):
    return lambda rank, *given: rank == 1 and change(*given)


DRIFTS = [
    ("rows or its settings", on_rank_1(lambda model, _: model.item.table.insert([1], [[0] * 4]))),
    ("rows or its settings", lambda rank, model, _: model.item.table.insert([1], [[rank] * 4])),
    ("rows or its settings", lambda rank, model, _: model.friend.table.remove([1 + rank])),
    ("rows or its settings", on_rank_1(lambda model, _: model.item.table.clear())),
    ("rows or its settings", on_rank_1(lambda model, _: model.item.table.reset_optimizer_state())),
    ("rows or its settings", on_rank_1(lambda model, _: setattr(model.item.table, "ttl", 9))),
    ("gradient differs", on_rank_1(lambda model, _: model.item.zero_grad())),
    ("gradient differs", on_rank_1(lambda model, _: next(model.parameters()).grad.mul_(1.001))),
    ("settings differ", on_rank_1(lambda _, optimizer: optimizer.param_groups[2].update(lr=0.2))),
]


def drift(rank, size):
    def backward(model):
        model.zero_grad()
        loss_of(model, rows_of(1, rank, size), size).backward()

    for message, change in DRIFTS:
        model = train(Clicks(), rank, size, range(3), wrap=False)
        optimizer, saved = ntt.Adagrad(model, 0.1), model.state_dict()
        backward(model)
        change(rank, model, optimizer)
        before = bytes_of(model)
        with pytest.raises(nt.FailedPreconditionError, match=f"Ranks 0 and 1 disagree.*{message}"):
            optimizer.step()
        assert bytes_of(model) == before

    optimizer = ntt.Adagrad(model, 0.1)
    for _ in range(2):  # the same write on every rank is no drift
        model.item.table.insert([1], [[2] * 4])
        backward(model)
        optimizer.step()

    backward(model)
    with pytest.raises(nt.FailedPreconditionError, match="all skip it"):
        if rank == 0:
            backward(model)
        optimizer.step()

    if rank == 0:
        model.load_state_dict(saved)
    with pytest.raises(nt.FailedPreconditionError, match="load_state_dict on every rank"):
        backward(model)
    model.load_state_dict(saved)
    backward(model)
    optimizer.step()

    parallel = DistributedDataParallel(model)
    backward(parallel)
    with pytest.raises(nt.FailedPreconditionError, match="Rank 1 is in an optimizer's step"):
        optimizer.step() if rank else model.item([1]).sum().backward()
    return bytes_of(model)


def test_ranks_that_write_or_step_differently_are_noticed():
    first, second = on_ranks(2, drift)
    assert first == second


def refuse_a_step(rank, size):
    model = nn.ModuleList(ntt.Embedding("int64", 1, seed=0) for _ in range(2))
    optimizer = ntt.SGD(model, 1)
    (model[0]([1]) + model[1]([rank]) * (np.nan if rank else 1)).sum().backward()
    with pytest.raises(nt.InvalidArgumentError, match=r"(?i)nan"):
        optimizer.step()
    optimizer.zero_grad()
    model[1].train(rank == 0)
    (model[0]([1]) + model[1]([rank])).sum().backward()
    with pytest.raises(nt.FailedPreconditionError, match="eval mode"):
        optimizer.step()
    assert [table.step for table in tables_of(model)] == [0, 0]

    late = ntt.Embedding("int64", 1, seed=0).eval()
    late.table.insert([1], [[rank]])
    with pytest.raises(nt.FailedPreconditionError, match="other vectors than rank 0's"):
        late([1]).sum().backward()

    times = ntt.Embedding("M8[s]", 1)
    with pytest.raises(nt.DTypeError, match="zone"):
        times(pa.array([1], pa.timestamp("s", "UTC" if rank else None))).sum().backward()
    return torch.equal(late([1]), torch.zeros(1, 1))


def test_what_one_rank_does_wrong_is_refused_on_all():
    assert on_ranks(2, refuse_a_step) == [True, True]


def exit_during_a_collective(rank, size):
    channel = Channel(dist.group.WORLD)
    channel.gather(0, np.zeros(0, np.uint8))
    late = threading.Thread(target=channel.broadcast, args=[np.ones(1, np.uint8)])
    if rank == 1:
        late.start()
        while channel._failure is None:
            time.sleep(0.01)
        time.sleep(0.2)  # by when it waits for rank 0, which waits for the barrier
        _disconnect()
    dist.barrier()
    if rank == 0:
        late.start()
    late.join()
    return channel.gather(rank, np.zeros(0, np.uint8))[0]


def test_exiting_does_not_wait_for_a_collective_that_is_under_way():
    assert on_ranks(2, exit_during_a_collective, timeout=10) == [[0, 1]] * 2
