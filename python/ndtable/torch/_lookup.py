"""A lookup as a node of torch's graph."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch

from .. import _core
from .._arrays.tensor import Array, Tensor
from .._embeddings.pooling import Bags
from .._embeddings.updates import keys_of
from .._errors import FailedPreconditionError
from .._inputs import rules
from .._tables.base import summary
from ._backward import average_later, backward_pass
from ._dispatch import call_plain, eager
from ._graph import SEES_INPUTS, SavedLookup
from ._initialization import Phase
from ._parameter import TableParameter
from ._ranks import by_ranks, is_in_group
from ._sparse_gradient import to_floats

_MOST_UNCLAIMED_PASSES = 16
"""The backward passes that may add keys to a gradient before its optimizer is made."""


def look_up(
    parameter: TableParameter, keys: Tensor, bags: Bags | None, is_training: bool
) -> torch.Tensor:
    """The vectors of the keys or the bags. It writes nothing, and so may be repeated."""
    table, (requires_grad,) = parameter._rows.table, begin_lookup([parameter], is_training)
    if not (requires_grad and torch.is_grad_enabled()):
        vectors = table._read(keys, bags, is_training and requires_grad)
        return torch.from_numpy(vectors).to(parameter._like)
    keys = rules.whole(keys, table._table_schema.key, allow_nulls=True)
    vectors, grouping = table._read_grouped(keys, bags, is_training)
    return with_gradient(vectors, parameter._like, [parameter], [grouping], is_training)


def pool_in_torch(
    parameter: TableParameter, keys: Tensor, bags: Bags, weights: torch.Tensor, is_training: bool
) -> torch.Tensor:
    """The sums of bags with learned weights, whose gradients need each key's own vector."""
    dim = parameter._rows.table.dim
    vectors = look_up(parameter, keys, None, is_training).reshape(-1, dim)
    pooled = torch.nn.functional.embedding_bag(
        torch.arange(len(vectors), device=vectors.device),
        vectors,
        torch.tensor(bags.offsets[:-1], device=vectors.device),
        mode="sum",
        per_sample_weights=weights.reshape(-1).to(vectors),
    )
    return pooled.view(*bags.batch, dim)


def begin_lookup(parameters: Sequence[TableParameter], is_training: bool) -> list[bool]:
    """Check that the tables may be read and, unless frozen, trained. Give which are not frozen."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise FailedPreconditionError("A trace would keep the vectors of these keys as constants")
    flags, has_gradients = _require_grad(parameters), torch.is_grad_enabled()
    for parameter, requires_grad in zip(parameters, flags, strict=True):
        parameter._rows.sharing.check_loaded()
        parameter._rows.phase = Phase.USED
        if requires_grad and has_gradients:
            _check_trainable(parameter)
    if is_training and has_gradients and is_in_group():
        trainable = (one._rows.member for one in parameters if one._rows.table._is_trainable)
        for ranks, members in by_ranks(trainable):
            # A reentrant checkpoint looks up again in the backward pass.
            ranks.start(members, are_read=backward_pass() is not None)
    return flags


def with_gradient(
    vectors: Array,
    like: torch.Tensor,
    parameters: list[TableParameter],
    groupings: list[_core.Grouping],
    is_training: bool,
) -> torch.Tensor:
    """`vectors` as a tensor whose backward pass adds to the gradients of these tables.

    Each input of a node costs autograd as much as a small table's whole step. So one parameter
    stands for them all, unless `DistributedDataParallel` waits for each, as it does in a model of
    nothing but tables, or `backward(inputs=...)` has no other way to choose among them.
    """
    output: torch.Tensor = torch.from_numpy(vectors).to(like)
    if not parameters:
        return output
    missing = None if is_training else list(map(_missing, parameters, groupings))
    is_one_enough = SEES_INPUTS and not parameters[0]._rows.member.is_awaited
    inputs = parameters[:1] if is_one_enough else parameters
    saved = SavedLookup(parameters, groupings, missing, len(inputs))
    tracked: torch.Tensor = _Lookup.apply(saved, output, *inputs)
    # `backward(inputs=[output])` runs the node that made it, which must add no gradient.
    return tracked.view_as(output)


@eager
def _backward(ctx: Any, grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    saved: SavedLookup = ctx.saved
    parameters, missing, input_count = saved.parameters, saved.missing, saved.input_count
    upstream = grads if grads.requires_grad and torch.is_grad_enabled() else None
    terms = _core.sum_gradients(saved.groupings, to_floats(grads))
    flags = _require_grad(parameters)
    if (chosen := saved.chosen(ctx)) is not None:
        flags = list(map(all, zip(flags, chosen, strict=True)))
    for at, requires_grad in enumerate(flags):
        if requires_grad:
            rows, term = parameters[at]._rows, terms[at]
            unread = None if missing is None else missing[at]
            read_zeros = unread is not None and bool(term.sums()[unread].any())
            rows.gradient.add(term, read_zeros, upstream)
            rows.is_in_backward = at < input_count
    if is_in_group():
        average_later(parameter._rows.member for parameter in compress(parameters, flags))
    # `DistributedDataParallel` may wait for a gradient of each input.
    return None, None, *(parameter._like for parameter in parameters[:input_count])


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, saved: SavedLookup, output: torch.Tensor, *_: TableParameter
    ) -> torch.Tensor:
        ctx.saved = saved
        return output.detach()

    backward: Any = staticmethod(_backward)


def _require_grad(parameters: Sequence[TableParameter]) -> list[bool]:
    flags: list[bool] = call_plain(lambda: [parameter.requires_grad for parameter in parameters])
    return flags


def _missing(parameter: TableParameter, grouping: _core.Grouping) -> Array | None:
    table = parameter._rows.table
    if not table.init_scale:
        return None
    return ~table.contains(keys_of(grouping.keys, table._table_schema))


def _check_trainable(parameter: TableParameter) -> None:
    rows = parameter._rows
    if parameter._owner is not None or rows.is_clone:
        raise FailedPreconditionError("The parameter of a table cannot be replaced")
    if rows.is_in_shared_memory and rows.table._is_local:
        raise FailedPreconditionError(
            "A table cannot be trained in shared memory: each process would change its own copy"
        )
    # The `zero_grad` of torch's optimizers skips a table, so its gradient would never go.
    if not rows.optimizers and rows.gradient.count_growth() > _MOST_UNCLAIMED_PASSES:
        raise FailedPreconditionError(
            f"The gradient of {summary(rows.table)} keeps growing, and no optimizer has the "
            "table. Give the model to an optimizer of ndtable.torch, or freeze it with "
            "requires_grad_(False)"
        )
