"""A model's tables among its dense parameters, with or without `DistributedDataParallel`."""

import weakref
from collections.abc import Iterable

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from ._backward import average_later, backward_pass
from ._dispatch import eager
from ._member import Member
from ._parameter import TableParameter, is_trained
from ._ranks import Ranks, by_ranks, is_in_group

_UNSTARTED = weakref.WeakKeyDictionary[torch.nn.Module, tuple[list[Member], RemovableHandle]]()
"""For each `DistributedDataParallel` that has had no training pass, its tables and its hook."""


def watch(parameters: Iterable[torch.Tensor], members: list[Member]) -> None:
    """Have a backward pass through a model average its tables' gradients, though it uses none."""
    references = list(map(weakref.ref, members))
    last_pass: int | None = None

    @eager
    def take_part(parameter: torch.Tensor) -> None:
        nonlocal last_pass
        if last_pass != (present := backward_pass()) and is_in_group():
            last_pass = present
            alive = [member for one in references if (member := one()) is not None]
            for _, own in by_ranks(alive):
                if any(is_trained(member.table) for member in own):
                    average_later(own)

    for parameter in filter(_is_trained_densely, parameters):
        parameter.register_post_accumulate_grad_hook(take_part)  # type: ignore[no-untyped-call]
    for member in members:
        member.is_watched = True


def _is_trained_densely(parameter: torch.Tensor) -> bool:
    is_dense = not isinstance(parameter, TableParameter | torch.nn.UninitializedParameter)
    return is_dense and parameter.requires_grad


def _note_submodule(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if torch.compiler.is_compiling():  # so it breaks no graph, which `eager` would
        return
    if isinstance(parent, DistributedDataParallel) and name == "module" and child is not None:
        _join_wrapper(parent, child)


def _join_wrapper(wrapper: DistributedDataParallel, model: torch.nn.Module) -> None:
    """Do for the tables what a new `DistributedDataParallel` does for the other parameters."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    ignored = wrapper.parameters_to_ignore
    dense = {one for name, one in parameters.items() if name not in ignored}
    # It would wait for a gradient of each table, but it refuses to wait for nothing at all.
    is_awaited, members = not any(map(_is_trained_densely, dense)), dict[Member, None]()
    for path, parameter in parameters.items():
        if isinstance(parameter, TableParameter):
            members[member := parameter._rows.member] = None
            member.enrol(path)
            member.wrapper, member.is_awaited = weakref.ref(wrapper), is_awaited
            if not is_awaited:
                ignored.update([path, f".{path}"])  # the second is its name for one of the root's
    if not members:
        return
    watch(dense, list(members))
    for ranks, own in _in_group_of(wrapper, members):
        ranks.copy_from_first(own.copy)
    _UNSTARTED[wrapper] = list(members), wrapper.register_forward_pre_hook(_start_training)


@eager
def _start_training(wrapper: DistributedDataParallel, inputs: object) -> None:
    """A frozen table may be filled after the wrapping, and then read by no training lookup."""
    is_training = wrapper.module.training and torch.is_grad_enabled()
    if is_training and wrapper in _UNSTARTED and is_in_group():
        members, hook = _UNSTARTED.pop(wrapper)
        hook.remove()
        for ranks, own in _in_group_of(wrapper, members):
            ranks.start(own)


def _in_group_of(
    wrapper: DistributedDataParallel, members: Iterable[Member]
) -> list[tuple[Ranks, list[Member]]]:
    """The ranks of another group need not be where those of the wrapper are."""
    wrapped = torch.distributed.get_process_group_ranks(wrapper.process_group)
    return [(ranks, own) for ranks, own in by_ranks(members) if ranks.order[0] == wrapped]


# A module is not told when it is wrapped, and a read in `eval` may be the next thing that it sees.
torch.nn.modules.module.register_module_module_registration_hook(_note_submodule)
