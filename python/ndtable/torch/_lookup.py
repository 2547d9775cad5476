"""A lookup as a node of torch's graph."""

from typing import Any

import torch

from .. import _core
from .._bags import Bags
from .._errors import FailedPreconditionError
from .._tensor import Array, Tensor
from ._gradient import Gradient, in_process_group, to_floats


def look_up(gradient: Gradient, keys: Tensor, bags: Bags | None, is_training: bool) -> torch.Tensor:
    """The vectors of the keys or the bags. It writes nothing, and so may be repeated."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise FailedPreconditionError("A trace would keep the vectors of these keys as constants")
    table, anchor = gradient.table, gradient.anchor
    schema, is_learning = table._table_schema, anchor.requires_grad and torch.is_grad_enabled()
    argument = schema.key_argument(
        schema.keys_to_store(keys, allow_nulls=True) if is_learning else keys
    )
    vectors = table._core.lookup(argument, bags, is_training and anchor.requires_grad)
    if not is_learning:
        return torch.from_numpy(vectors).to(anchor)
    if in_process_group() and torch.distributed.get_world_size() > 1:
        raise FailedPreconditionError(
            "A local table cannot be trained in a process group of several ranks: "
            "each rank's copy would drift from the others. Freeze it, or train on one rank"
        )
    grouping = _core.Grouping(schema.core, argument, bags)
    output: torch.Tensor = _Lookup.apply(gradient.watched_anchor(), gradient, grouping, vectors)
    return output


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, gradient: Gradient, grouping: _core.Grouping, vectors: Array
    ) -> torch.Tensor:
        ctx.gradient, ctx.grouping = gradient, grouping
        return torch.from_numpy(vectors).to(anchor)

    @staticmethod
    def backward(ctx: Any, grads: torch.Tensor) -> tuple[torch.Tensor | None, None, None, None]:
        gradient, grouping = ctx.gradient, ctx.grouping
        if _is_accumulating(ctx.next_functions[0][0]) and gradient.anchor.requires_grad:
            sums, key = grouping.sum(to_floats(grads)), gradient.table._table_schema.key
            keys = Tensor(grouping.keys, key.dtype, (len(sums), *key.shape))
            gradient.add(keys, sums)
        # DistributedDataParallel waits for a gradient of the anchor.
        return torch.zeros_like(gradient.anchor) if in_process_group() else None, None, None, None


def _is_accumulating(anchor_node: Any) -> bool:
    """Whether this pass adds to the anchor's `.grad`, as `backward` does."""
    try:
        return bool(torch._C._will_engine_execute_node(anchor_node))
    except RuntimeError:
        raise FailedPreconditionError(
            "torch.autograd.grad cannot return the gradient of a table; use backward"
        ) from None
