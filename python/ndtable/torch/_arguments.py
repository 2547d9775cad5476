"""What the modules take beyond what tables do: tensors on a device, jagged or learned."""

from typing import Any, TypeGuard

import torch

from .._arrays.tensor import TensorLike
from .._errors import InvalidArgumentError
from .._inputs.ragged import Ragged, has_gradient


def seed_or_drawn(seed: int | None) -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu")) if seed is None else seed


def on_cpu(source: TensorLike) -> TensorLike:
    """`source` with any tensor that it is, or has as the field of a record, in main memory."""
    if type(source) is dict:
        return {name: on_cpu(column) for name, column in source.items()}
    if type(source) is tuple and any(isinstance(column, torch.Tensor) for column in source):
        return tuple(map(on_cpu, source))
    return source.cpu() if isinstance(source, torch.Tensor) else source


def bags_on_cpu(source: TensorLike) -> TensorLike:
    """As `on_cpu`, and a jagged tensor becomes a `Ragged`."""
    if not _is_jagged(source):
        return on_cpu(source)
    jagged = source.contiguous()
    return Ragged(jagged.values().cpu(), jagged.offsets().cpu())


def flat_weights(weights: TensorLike) -> TensorLike:
    """What torch multiplies by. It has lost its rows, so `bags_on_cpu` gives what is checked."""
    return weights.contiguous().values() if _is_jagged(weights) else weights


def is_learned(weights: TensorLike, feature: str | None = None) -> TypeGuard[torch.Tensor]:
    is_learned = torch.is_grad_enabled() and has_gradient(weights)
    if is_learned and not isinstance(weights, torch.Tensor):
        subject = "per_sample_weights" if feature is None else f"Feature {feature!r}: weights"
        raise InvalidArgumentError(f"{subject} that are learned must be one tensor")
    return is_learned


def _is_jagged(source: TensorLike) -> TypeGuard[Any]:  # torch has no type for a jagged tensor
    return isinstance(source, torch.Tensor) and source.layout == torch.jagged
