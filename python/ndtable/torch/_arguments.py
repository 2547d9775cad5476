"""What the modules take beyond what tables do: tensors on a device, jagged or learned."""

import functools
from collections.abc import Callable
from typing import Any, TypeGuard

import torch

from .._arrays.tensor import TensorLike
from .._errors import InvalidArgumentError
from .._inputs.frameworks import COPIES_FROM_DEVICES
from .._inputs.ragged import Ragged, has_gradient
from .._util.guards import Parameters, Result


def seed_or_drawn(seed: int | None) -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu")) if seed is None else seed


def takes_any_device(forward: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Let `forward` read tensors on any device, since trainers move all those of a batch."""

    @functools.wraps(forward)
    def copying(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        token = COPIES_FROM_DEVICES.set(True)
        try:
            return forward(*args, **kwargs)
        finally:
            COPIES_FROM_DEVICES.reset(token)

    return copying


def jagged_as_ragged(source: TensorLike) -> TensorLike:
    if not _is_jagged(source):
        return source
    jagged = source.contiguous()
    return Ragged(jagged.values(), jagged.offsets())


def flat_weights(weights: TensorLike) -> TensorLike:
    """What torch multiplies by. It has lost its rows, so the original is what is checked."""
    return weights.contiguous().values() if _is_jagged(weights) else weights


def is_learned(weights: TensorLike, feature: str | None = None) -> TypeGuard[torch.Tensor]:
    is_learned = torch.is_grad_enabled() and has_gradient(weights)
    if is_learned and not isinstance(weights, torch.Tensor):
        subject = "per_sample_weights" if feature is None else f"Feature {feature!r}: weights"
        raise InvalidArgumentError(f"{subject} that are learned must be one tensor")
    return is_learned


def _is_jagged(source: TensorLike) -> TypeGuard[Any]:  # torch has no type for a jagged tensor
    return isinstance(source, torch.Tensor) and source.layout == torch.jagged
