"""Local tables in a process group of one rank: `tests/loopback-only pytest -m ray`."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

import ndtable as nt
import ndtable.torch as ntt
from support.loopback import require_loopback
from support.parameter_sequences import check_sequence

from test_like_dense import SCENARIOS, assert_trains_alike  # isort: skip

pytestmark = [pytest.mark.heavy, pytest.mark.ray]

KEYS = torch.tensor([[1, 2], [2, 3]])


@pytest.fixture
def one_rank(tmp_path):
    require_loopback()
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def new_model():
    model = nn.Sequential(ntt.Embedding("int64", 1, init_scale=0), nn.Linear(1, 1))
    nn.init.ones_(model[1].weight)
    return model


@pytest.mark.parametrize("wrap", [lambda model: model, DistributedDataParallel])
def test_random_operations_agree_with_a_dense_twin_or_raise(one_rank, wrap):
    counts = torch.tensor([check_sequence(seed, wrap) for seed in range(40)])
    followed, refused = counts.sum(0).tolist()
    assert followed > refused > 25


@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("name", [name for name in SCENARIOS if "inductor" not in name])
def test_it_trains_as_a_dense_embedding(one_rank, name):
    assert_trains_alike(SCENARIOS[name], "sum", "Adagrad")


@pytest.mark.parametrize(
    "options", [{}, {"find_unused_parameters": True}, {"gradient_as_bucket_view": True}]
)
def test_distributed_data_parallel_leaves_the_gradient_alone(one_rank, options):
    parallel = DistributedDataParallel(model := new_model(), **options)
    optimizer = ntt.SGD(parallel, 1)
    for keys in (KEYS, KEYS[0]):
        parallel.zero_grad()
        parallel(keys).sum().backward()
        nn.utils.clip_grad_value_([one for one in model.parameters() if one.requires_grad], 1.5)
        optimizer.step()
    assert model[0].table[[1, 2, 3]].tolist() == [[-2], [-2.5], [-1]]
    with pytest.raises(nt.FailedPreconditionError, match="dense_parameters"):
        torch.distributed.all_reduce(next(model.parameters()).grad)


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")  # which torch 2.8 itself uses
def test_a_distributed_checkpoint_of_a_wrapped_model(one_rank, is_full, tmp_path):
    saved, loaded = (DistributedDataParallel(new_model()) for _ in range(2))
    saved(KEYS).sum().backward()
    (optimizer := ntt.Adagrad(saved, 0.5)).step()
    options, fresh = StateDictOptions(full_state_dict=is_full), ntt.Adagrad(loaded, 1)
    names = "model_state_dict", "optim_state_dict"
    state = dict(zip(names, get_state_dict(saved, optimizer, options=options), strict=True))
    if not is_full:
        dcp.save(state, checkpoint_id=tmp_path / "checkpoint")
        state = dict(zip(names, get_state_dict(loaded, fresh), strict=True))
        dcp.load(state, checkpoint_id=tmp_path / "checkpoint")
    set_state_dict(loaded, fresh, **state, options=options)
    assert torch.equal(loaded(KEYS), saved(KEYS)) and fresh.param_groups[0]["lr"] == 0.5


AT_EXIT = """
import atexit, os, time

def threads():
    return set(os.listdir("/proc/self/task"))

@atexit.register  # the first to register runs last
def count():
    deadline = time.monotonic() + 10  # a thread is listed for a moment after it is joined
    while threads() & started and time.monotonic() < deadline:
        time.sleep(0.01)
    print(len(threads() & started))

import numpy as np
import torch.distributed as dist
from ndtable.torch._channel import Channel

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
before, channel = threads(), Channel(dist.group.WORLD)
channel.broadcast(np.zeros(1, np.uint8))
print(bool(started := threads() - before))
"""


def test_no_thread_of_a_channel_is_left_when_python_shuts_down(run_python):
    """One that then took the GIL would abort a rank that had finished its work."""
    require_loopback()
    assert run_python(AT_EXIT).split()[-2:] == ["True", "0"]  # gloo prints too in torch 2.8
