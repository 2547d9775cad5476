"""A lookup as a node of torch's graph."""

from typing import Any

import torch

from .. import _core
from .._arrays.tensor import Array, Spec, Tensor, of_encoded
from .._embeddings.pooling import Bags
from .._errors import FailedPreconditionError
from .._inputs import rules
from ._dispatch import eager
from ._initialization import Phase
from ._parameter import TableParameter, TableRows
from ._sparse_gradient import GradientKeys

_MOST_UNCLAIMED_PASSES = 16
"""The backward passes that may add keys to a gradient before its optimizer is made."""


def look_up(
    parameter: TableParameter, keys: Tensor, bags: Bags | None, is_training: bool
) -> torch.Tensor:
    """The vectors of the keys or the bags. It writes nothing, and so may be repeated."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise FailedPreconditionError("A trace would keep the vectors of these keys as constants")
    rows, like, requires_grad = parameter._rows, parameter._like, parameter.requires_grad
    rows.sharing.check_loaded()
    table, rows.phase = rows.table, Phase.USED
    if not (requires_grad and torch.is_grad_enabled()):
        return torch.from_numpy(table._read(keys, bags, is_training and requires_grad)).to(like)
    _check_trainable(parameter)
    spec = table._table_schema.key
    keys = rules.whole(keys, spec, allow_nulls=True)
    vectors, grouping = table._read_grouped(keys, bags, is_training)
    missing = None
    if not is_training and table.init_scale:
        missing = ~table.contains(_shaped(grouping.keys, spec))
    output: torch.Tensor = _Lookup.apply(
        parameter, _Backward(rows, like, grouping, missing), vectors
    )
    # `backward(inputs=[output])` runs the node that made it, which must not add to the gradient.
    return output.view_as(output)


def to_floats(tensor: torch.Tensor) -> Array:
    return tensor.float().contiguous().numpy(force=True)


class _Backward:
    """What a lookup keeps for its backward pass."""

    def __init__(
        self, rows: TableRows, like: torch.Tensor, grouping: _core.Grouping, missing: Array | None
    ) -> None:
        self.rows, self.like, self.grouping = rows, like, grouping
        self.missing = missing
        """Which of the distinct keys read zeros in place of their initial vectors."""

    def add_to_gradient(self, grads: torch.Tensor) -> None:
        (sums, bound), schema = self.grouping.sum(to_floats(grads)), self.rows.table._table_schema
        read_zeros = self.missing is not None and bool(sums[self.missing].any())
        keys = GradientKeys(_shaped(self.grouping.keys, schema.key), len(sums), schema, read_zeros)
        self.rows.gradient.add(keys, torch.from_numpy(sums).to(self.like), bound, grads)


@eager
def _backward(ctx: Any, grads: torch.Tensor) -> tuple[torch.Tensor, None, None]:
    if ctx.parameter.requires_grad:
        ctx.kept.add_to_gradient(grads)
        ctx.kept.rows.is_in_backward = True
    return ctx.kept.like, None, None  # `DistributedDataParallel` waits for a gradient


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, parameter: TableParameter, kept: _Backward, vectors: Array
    ) -> torch.Tensor:
        ctx.parameter, ctx.kept = parameter, kept
        return torch.from_numpy(vectors).to(kept.like)

    backward: Any = staticmethod(_backward)


def _shaped(flat: Array | _core.Strings, key: Spec) -> Array | Tensor:
    if isinstance(flat, _core.Strings):
        return of_encoded(flat, key, (len(flat) // key.elements,))
    if key.fields:
        return of_encoded(flat, key, (flat.nbytes // _core.record_width(key),))
    return flat.reshape(-1, *key.shape)


def _check_trainable(parameter: TableParameter) -> None:
    rows = parameter._rows
    if parameter._owner is not None or rows.is_clone:
        raise FailedPreconditionError("The parameter of a table cannot be replaced")
    if rows.table._is_local:
        if _ranks() > 1:
            raise FailedPreconditionError(
                "A local table cannot be trained in a process group of several ranks: each rank's "
                "copy would drift from the others. Freeze it, or use a ShardedEmbeddingTable"
            )
        if rows.is_in_shared_memory:
            raise FailedPreconditionError(
                "A table cannot be trained in shared memory: each process would change its own copy"
            )
    # The `zero_grad` of torch's optimizers passes a table by, so its gradient would never go.
    if not rows.optimizers and rows.gradient.count_growth() > _MOST_UNCLAIMED_PASSES:
        raise FailedPreconditionError(
            f"The gradient of {rows.table!r} keeps growing, and no optimizer has the table. Give "
            "the model to an optimizer of ndtable.torch, or freeze it with requires_grad_(False)"
        )


def _ranks() -> int:
    distributed = torch.distributed
    is_running = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if is_running else 1
