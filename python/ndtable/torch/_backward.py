"""Averaging the ranks' gradients once, when a backward pass ends.

torch has no public call for the end of a pass. These are the private ones that its own
`DistributedDataParallel` and `register_multi_grad_hook` use.
"""

from collections.abc import Iterable

import torch

from ._dispatch import eager
from ._member import Member
from ._ranks import Kind, Ranks, by_ranks, is_in_group

DUE: dict[Ranks, Kind] = {}
"""The groups whose gradients are to be averaged when the present backward pass ends."""


def backward_pass() -> int | None:
    """The number of the pass that this thread is in."""
    number = torch._C._current_graph_task_id()
    return None if number == -1 else number


def average_later(members: Iterable[Member]) -> None:
    """Average these tables' gradients when this pass ends, unless it is under `no_sync`."""
    for ranks, own in by_ranks(members):
        ranks.enrol(own)
        for wrapper in {member.wrapper() for member in own}:
            if wrapper is None:
                DUE.setdefault(ranks, Kind.GRADIENTS)
            # The second tells of a forward pass outside `no_sync`, by which the wrapper decides.
            elif wrapper.require_backward_grad_sync or wrapper.require_forward_param_sync:
                DUE[ranks] = Kind.WRAPPED_GRADIENTS
    if DUE:
        _queue()


def average_overdue() -> None:
    """Average before a gradient is read. Compiled autograd runs nothing when its pass ends."""
    if backward_pass() is None:
        _average()


@eager
def _queue(*_: object) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(_end_pass)


def _end_pass() -> None:
    # A reentrant checkpoint runs a pass of its own, inside a node of the pass that is to end.
    if (outer := torch._C._current_autograd_node()) is not None:
        outer.register_hook(_queue)
    else:
        _average()


def _average() -> None:
    due = sorted(DUE.items(), key=lambda pair: pair[0].order)
    DUE.clear()
    if due and is_in_group():
        for ranks, kind in due:
            ranks.average(kind)
