"""A lookup as a node of torch's graph."""

from typing import Any

import torch

from .. import _core, _rules
from .._bags import Bags
from .._embedding_table import EmbeddingTable
from .._errors import FailedPreconditionError
from .._tensor import Array, Spec, Tensor, of_encoded
from . import _refusals
from ._gradient import Gradient, to_floats


def look_up(gradient: Gradient, keys: Tensor, bags: Bags | None, is_training: bool) -> torch.Tensor:
    """The vectors of the keys or the bags. It writes nothing, and so may be repeated."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise FailedPreconditionError("A trace would keep the vectors of these keys as constants")
    table, anchor = gradient.table, gradient.anchor
    _refusals.check_unwritten(anchor)
    is_training = is_training and anchor.requires_grad
    if not (anchor.requires_grad and torch.is_grad_enabled()):
        return torch.from_numpy(table._read(keys, bags, is_training)).to(anchor)
    _refusals.check_trainable(anchor)
    if isinstance(table, EmbeddingTable):
        _refusals.check_single_copy(anchor)
    keys = _rules.whole(keys, table._table_schema.key, allow_nulls=True)
    vectors, grouping = table._read_grouped(keys, bags, is_training)
    output: torch.Tensor = _Lookup.apply(anchor, gradient, grouping, vectors)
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
            sums = grouping.sum(to_floats(grads))
            gradient.add(_shaped(grouping.keys, len(sums), gradient.table._table_schema.key), sums)
        # DistributedDataParallel waits for a gradient of the anchor.
        blank = torch.zeros_like(gradient.anchor) if _refusals.in_process_group() else None
        return blank, None, None, None


def _shaped(flat: Array | _core.Strings, count: int, key: Spec) -> Array | Tensor:
    if isinstance(flat, _core.Strings) or key.fields:
        return of_encoded(flat, key, (count,))
    return flat.reshape(count, *key.shape)


def _is_accumulating(anchor_node: Any) -> bool:
    """Whether this pass adds to the anchor's `.grad`, as `backward` does."""
    try:
        return bool(torch._C._will_engine_execute_node(anchor_node))
    except RuntimeError:
        raise FailedPreconditionError(
            "torch.autograd.grad cannot return the gradient of a table; use backward"
        ) from None
