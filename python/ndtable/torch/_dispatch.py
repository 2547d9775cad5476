"""What the tensor subclasses share."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
import torch._dynamo

from .._errors import FailedPreconditionError

_NO_ARITHMETIC = (
    "A table's parameter holds no vectors, so {} cannot use it. Give torch's optimizers, penalties "
    "and moving averages ndtable.torch.dense_parameters(model). An optimizer of ndtable.torch "
    "trains a table, and copy_ or load_state_dict copies one"
)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type[torch.Tensor])


def eager(function: _Function) -> _Function:
    """Keep `torch.compile` out of a function. Its graph breaks there."""
    disabled: _Function = torch.compiler.disable(function)  # type: ignore[no-untyped-call]
    # Or an older `torch.compile`, given this as a bound method, would unwrap it and lose `self`.
    vars(disabled).pop("_torchdynamo_orig_callable", None)
    return disabled


def untraced(subclass: _Class) -> _Class:
    """Keep `torch.compile` from tracing a tensor subclass, for which torch has no public call."""
    torch._dynamo.config.nontraceable_tensor_subclasses.add(subclass)
    return subclass


def is_being_compiled() -> bool:
    """`torch.compiler.is_compiling`, which misses compiled autograd."""
    return torch._guards.CompileContext.try_get() is not None


def no_arithmetic(name: str) -> FailedPreconditionError:
    return FailedPreconditionError(_NO_ARITHMETIC.format(name))


def call_plain(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `func` as if its tensors were of no subclass, as torch does for a `Parameter`."""
    return torch.nn.Parameter.__torch_function__(func, (), args, kwargs)  # type: ignore[no-untyped-call]


class PickledAsPlain(torch.Tensor):
    """It is pickled as a plain tensor, which the default `torch.load` reads."""

    def plain(self) -> torch.Tensor:
        plain: torch.Tensor = call_plain(torch.Tensor.detach, self)
        return plain

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return copy.deepcopy(self.plain(), memo).as_subclass(type(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def name_of(func: Any) -> str:
    """The name of a function, or of the attribute that it gets or sets."""
    name = getattr(func, "__name__", str(func))
    if name in ("__get__", "__set__"):
        name = getattr(func.__self__, "fget", func.__self__).__name__
    return name


def is_in_place(name: str) -> bool:
    return name.startswith(("__i", "__setitem")) if name.endswith("__") else name.endswith("_")


def tensors_in(arguments: Iterable[Any]) -> Iterator[torch.Tensor]:
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from tensors_in(argument)
