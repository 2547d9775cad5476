"""Uses of a table's parameters that would pass its rows by in silence."""

from typing import Any

import torch
from torch.nn import Parameter
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._errors import FailedPreconditionError

_ADVICE = "Take the other parameters from ndtable.torch.dense_parameters(model)"


def mark(stand_in: Parameter, *, is_sealed: bool) -> None:
    """Make a table's parameter known as one. A sealed one may not be written in place."""
    vars(stand_in).update(is_stand_in=True, sealed_at=stand_in._version if is_sealed else None)


def is_stand_in(parameter: torch.Tensor) -> bool:
    return hasattr(parameter, "is_stand_in")


def in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def check_unwritten(anchor: torch.Tensor) -> None:
    """Writes before the first lookup are initialization, and those in a group are its broadcast.
    Any other would have carried vectors, as from a model into its moving average."""
    sealed_at = vars(anchor).get("sealed_at")
    if sealed_at not in (None, anchor._version) and not in_process_group():
        raise FailedPreconditionError(
            "The parameters of a table were written, but they hold none of its vectors. "
            "Copy a table with load_state_dict"
        )
    vars(anchor)["sealed_at"] = anchor._version


def check_trainable(anchor: torch.Tensor) -> None:
    if not isinstance(anchor, Parameter):
        raise FailedPreconditionError("The parameters of a table cannot be replaced")
    if not anchor._backward_hooks:
        anchor.register_hook(_refuse_other_gradients)  # type: ignore[no-untyped-call]
    hooks = [*(anchor._backward_hooks or {}).values(), *(anchor._post_accumulate_grad_hooks or ())]
    if hooks != [_refuse_other_gradients]:
        raise FailedPreconditionError(f"A hook never sees the gradient of a table. {_ADVICE}")


def check_single_copy(anchor: torch.Tensor) -> None:
    """Refuse to train a local table in several processes."""
    if in_process_group() and torch.distributed.get_world_size() > 1:
        raise FailedPreconditionError(
            "A local table cannot be trained in a process group of several ranks: each rank's "
            "copy would drift from the others. Freeze it, or use a ShardedEmbeddingTable"
        )
    if anchor.is_cpu and anchor.is_shared():  # type: ignore[no-untyped-call]
        raise FailedPreconditionError(
            "A table cannot be trained in shared memory: each process would change its own copy"
        )


def _refuse_other_gradients(grad: torch.Tensor | None) -> None:
    if grad is not None and not in_process_group():
        raise FailedPreconditionError(
            f"A table's parameters hold no vectors, so a loss cannot use them. {_ADVICE}"
        )


def _refuse_dense_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Torch calls this before each step of any optimizer, and so before any closure."""
    if hasattr(optimizer, "_trains_tables"):
        return
    for group in optimizer.param_groups:
        for one in group["params"]:
            if is_stand_in(one) and (one.requires_grad or one.grad is not None):
                raise FailedPreconditionError(
                    f"{type(optimizer).__name__} cannot train a table. {_ADVICE}, "
                    "and give the model to an optimizer of ndtable.torch"
                )


register_optimizer_step_pre_hook(_refuse_dense_step)
