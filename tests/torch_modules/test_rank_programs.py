"""Less usual programs on several ranks: `tests/loopback-only pytest -m ray`."""

import contextlib
import copy
import io
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import ndtable as nt
import ndtable.torch as ntt
from ndtable.torch._ranks import ranks_of
from support.ranks import assert_as_one_process, on_ranks, outcome

pytestmark = [pytest.mark.heavy, pytest.mark.ray]


def wrapped(size, **options):
    torch.manual_seed(0)
    model = nn.Sequential(ntt.Embedding("int64", 2), nn.Linear(2, 1))
    dense = torch.optim.SGD(ntt.dense_parameters(model), 0.1)
    optimizer = ntt.CombinedOptimizer(ntt.SGD(model, 0.1), dense)
    return model, DistributedDataParallel(model, **options) if size > 1 else model, optimizer


def clipped_steps(rank, size, parallel, optimizer, around_backward=contextlib.nullcontext):
    for _ in range(2):
        optimizer.zero_grad()
        loss = parallel(torch.tensor([1, 1, 2, 3]).chunk(size)[rank]).mean()
        with around_backward():
            loss.backward()
        nn.utils.clip_grad_norm_(parallel.parameters(), 0.1)
        optimizer.step()


def put_only_backward_under_no_sync(rank, size):
    """`DistributedDataParallel` then averages all the same."""
    model, parallel, optimizer = wrapped(size)
    around = parallel.no_sync if size > 1 else contextlib.nullcontext
    clipped_steps(rank, size, parallel, optimizer, around)
    return outcome(model)


def use_a_static_graph(rank, size):
    model, parallel, optimizer = wrapped(size, static_graph=True)
    clipped_steps(rank, size, parallel, optimizer)
    return outcome(model)


def compile_the_wrapper(rank, size):
    model, parallel, optimizer = wrapped(size)
    compiled = torch.compile(parallel, backend="eager") if size > 1 else model
    clipped_steps(rank, size, compiled, optimizer)
    return outcome(model)


def copy_the_wrapper_on_rank_0(rank, size):
    model, parallel, optimizer = wrapped(size)
    for _ in range(2):
        if rank == 0:
            torch.save(copy.deepcopy(parallel), io.BytesIO())
        clipped_steps(rank, size, parallel, optimizer)
    return outcome(model)


def fill_a_frozen_table_after_wrapping(rank, size):
    torch.manual_seed(0)
    model = nn.Sequential(ntt.Embedding("int64", 2).requires_grad_(False).eval(), nn.Linear(2, 1))
    parallel = DistributedDataParallel(model) if size > 1 else model
    if rank == 0:
        model[0].table.insert([1, 2], [[1, 2], [3, 4]])
    clipped_steps(rank, size, parallel, torch.optim.SGD(model[1].parameters(), 0.1))
    return outcome(model)


def assign_the_gradient_between_passes(rank, size):
    torch.manual_seed(0)
    table, dense = model = nn.ModuleList([ntt.Embedding("int64", 2), nn.Linear(1, 1)])
    optimizer = ntt.SGD(model, 1)
    table([1]).sum().backward()
    next(table.parameters()).grad /= 2
    (dense.bias.sum() + (0 if rank else table([2]).sum() * size)).backward()
    optimizer.step()
    return outcome(model)


def evaluate_a_checkpoint_on_rank_0(rank, size):
    model, parallel, optimizer = wrapped(size)
    best = copy.deepcopy(model.state_dict())
    for _ in range(2):
        clipped_steps(rank, size, parallel, optimizer)
        if rank == 0:
            latest = copy.deepcopy(model.state_dict())
            model.load_state_dict(best)
            model.eval()([1])
            model.train().load_state_dict(latest)
    return outcome(model)


def load_one_model_on_rank_0_and_train_another(rank, size):
    first, parallel, optimizer = wrapped(size)
    best = copy.deepcopy(first.state_dict())
    clipped_steps(rank, size, parallel, optimizer)
    if rank == 0:
        first.load_state_dict(best)
    model, parallel, optimizer = wrapped(size)
    clipped_steps(rank, size, parallel, optimizer)
    return outcome(model)


def evict_from_a_table_of_several_features_and_lookups(rank, size):
    table = nt.EmbeddingTable("int64", 2, max_rows=300, seed=0)
    model = ntt.EmbeddingCollection({"a": table, "b": table})
    optimizer, generator = ntt.SGD(model, 0.1), torch.Generator().manual_seed(0)
    for _ in range(8):
        optimizer.zero_grad()
        batches = torch.randint(2000, (2, 50, 2), generator=generator)
        (sum(model(one.chunk(size)[rank]).sum() for one in batches) * size).backward()
        optimizer.step()
    return outcome(model)


PROGRAMS = [
    evict_from_a_table_of_several_features_and_lookups,
    put_only_backward_under_no_sync,
    use_a_static_graph,
    compile_the_wrapper,
    copy_the_wrapper_on_rank_0,
    fill_a_frozen_table_after_wrapping,
    assign_the_gradient_between_passes,
    evaluate_a_checkpoint_on_rank_0,
    load_one_model_on_rank_0_and_train_another,
]


def run_each(rank, size):
    return [program(rank, size) for program in PROGRAMS]


def test_each_program_gives_what_one_process_does():
    of_ranks = on_ranks(2, run_each)
    for program, alone, *together in zip(PROGRAMS, run_each(0, 1), *of_ranks, strict=True):
        print(program.__name__)
        assert_as_one_process(together, alone)


def make_groups_over_one_store(rank, size, path, join):
    """As `torchrun` does at each restart. One of the groups ends before rank 0 has connected."""
    positions = []
    for attempt, latecomer in enumerate([0, 1, None, 1]):
        store = dist.PrefixStore("", dist.FileStore(path, -1))
        timeout = timedelta(seconds=60)
        dist.init_process_group("gloo", None, timeout, size, rank, store)
        if latecomer is None:
            ranks_of(None).channel._timeout = timedelta(seconds=1)
            if rank:
                with pytest.raises(nt.UnavailableError):
                    ntt.Embedding("int64", 1)([1])
        else:
            time.sleep(0.3 * (rank == latecomer))
            ntt.Embedding("int64", 1)([1])
            positions.append(ranks_of(None).channel.position)
        dist.destroy_process_group()
        # torch's own connections have no guard against old addresses.
        for key in store.list_keys() if rank == 0 else ():
            if "ndtable" not in key and "done" not in key:
                store.delete_key(key)
        store.set(f"done {attempt} {rank}", "")
        store.wait([f"done {attempt} {other}" for other in range(size)])
    join()
    return positions


@pytest.mark.skipif(
    not hasattr(dist.Store, "list_keys"), reason="the test lists the keys of a store"
)
def test_a_store_may_outlive_its_group(tmp_path):
    first, second = on_ranks(2, make_groups_over_one_store, str(tmp_path / "store"), backend=None)
    # A shard passes over an update whose position it has seen.
    assert first == second and len(set(first)) == 3
