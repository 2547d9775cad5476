"""What a lookup keeps in torch's graph, and `backward(inputs=...)` through that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _core
from .._arrays.tensor import Array
from ._dispatch import call_plain

SEES_INPUTS = torch.__version__ >= "2.13"
"""Whether `backward` is known to call the `__torch_function__` of its `inputs`."""


@dataclass(slots=True)
class SavedLookup:
    """What a lookup keeps for its backward pass."""

    parameters: list[Any]
    groupings: list[_core.Grouping]
    missing: list[Array | None] | None
    """Which of each table's distinct keys read zeros in place of their initial vectors."""
    input_count: int
    """How many of the parameters are inputs of the node. The first stands for the rest."""
    is_chosen: list[bool] | None = None
    """Which of them the present pass has among its `inputs`, if it was given any."""

    def chosen(self, node: Any) -> list[bool] | None:
        """Which of the parameters the present pass is for, if perhaps not all."""
        if self.is_chosen is not None or SEES_INPUTS or self.input_count == 1:
            return self.is_chosen
        # torch has no public call for this. Its own `register_multi_grad_hook` uses this one.
        leaves = node.next_functions[-self.input_count :]
        return [torch._C._will_engine_execute_node(leaf) for leaf, _ in leaves]


def backward_to(
    backward: Callable[..., None], roots: Sequence[Any], *, inputs: Sequence[Any], **options: Any
) -> None:
    """`torch.autograd.backward`, whose `inputs` may be tables that are no input of any node."""
    wanted, lookups = set(map(id, inputs)), list(_lookups_below(roots))
    for lookup in lookups:
        lookup.is_chosen = [id(parameter) in wanted for parameter in lookup.parameters]
    firsts = [lookup.parameters[0] for lookup in lookups if any(lookup.is_chosen or ())]
    try:
        call_plain(backward, roots, inputs=[*inputs, *firsts], **options)
    finally:
        for lookup in lookups:
            lookup.is_chosen = None


def _lookups_below(roots: Sequence[Any]) -> Iterator[SavedLookup]:
    nodes: list[Any] = [
        root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots
    ]
    seen = {None}
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            nodes.extend(below for below, _ in node.next_functions)
            if isinstance(saved := getattr(node, "saved", None), SavedLookup):
                yield saved
