"""The optimizers of `ndtable.torch`."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any, TypeAlias

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .. import _optimizers as optim
from .._errors import DTypeError, FailedPreconditionError, InvalidArgumentError
from ._gradient import BY_TABLE, Gradient
from ._modules import public

Model: TypeAlias = torch.nn.Module | Iterable[torch.nn.Module]

_UNSUPPORTED_OPTIONS = ("weight_decay", "momentum", "lr_decay", "amsgrad", "maximize")


class TableOptimizer(torch.optim.Optimizer):
    """It has a parameter group for each table, and no state: that lies in the tables."""

    def __init__(self, model: Model, rule: optim.SGD | optim.Adagrad | optim.Adam) -> None:
        gradients = [
            module for module in _modules_of(model).modules() if isinstance(module, Gradient)
        ]
        if not gradients:
            raise InvalidArgumentError("The model has no Embedding or EmbeddingBag of ndtable")
        self._rule = rule
        self._gradients: list[Gradient] = []
        super().__init__([{"params": one.parameters()} for one in gradients], asdict(rule))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group whose `"params"` are the `parameters()` of one more table's module."""
        super().add_param_group(param_group)
        ids = set(map(id, self.param_groups[-1]["params"]))
        for gradient in list(BY_TABLE.values()):
            if ids and ids <= set(map(id, gradient.parameters())):
                self._gradients.append(gradient)
                return
        self.param_groups.pop()
        raise InvalidArgumentError("A group must hold the parameters of one table, and no others")

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each table that has a gradient. It returns the result of any `closure`."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        rules = [self._rule_of(group) for group in self.param_groups]
        for gradient, rule in zip(self._gradients, rules, strict=True):
            gradient.apply_with(rule)
        return loss

    def _rule_of(self, group: dict[str, Any]) -> optim.Optimizer:
        for option in filter(group.get, _UNSUPPORTED_OPTIONS):
            raise InvalidArgumentError(f"The optimizers of tables have no {option}")
        return type(self._rule)(*(group[name] for name in vars(self._rule)))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rule": self._rule, "_gradients": self._gradients}


@public
class SGD(TableOptimizer):
    """`ndtable.optim.SGD` for the tables in a module, or in a list of modules."""

    def __init__(self, model: Model, lr: float) -> None:
        super().__init__(model, optim.SGD(lr))


@public
class Adagrad(TableOptimizer):
    """`ndtable.optim.Adagrad` for the tables in a module, or in a list of modules."""

    def __init__(
        self,
        model: Model,
        lr: float,
        eps: float = 1e-10,
        initial_accumulator_value: float = 0.0,
        rowwise: bool = False,
    ) -> None:
        super().__init__(model, optim.Adagrad(lr, eps, initial_accumulator_value, rowwise))


@public
class Adam(TableOptimizer):
    """`ndtable.optim.Adam` for the tables in a module, or in a list of modules."""

    def __init__(
        self, model: Model, lr: float, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        super().__init__(model, optim.Adam(lr, betas, eps))


def dense_parameters(model: Model) -> list[torch.nn.Parameter]:
    """The parameters of a module, or of a list of modules, that belong to no table.

    >>> ntt.dense_parameters(ntt.Embedding("int64", 8))
    []
    """
    of_tables = _table_parameter_ids()
    return [one for one in _modules_of(model).parameters() if id(one) not in of_tables]


def _modules_of(model: Model) -> torch.nn.ModuleList:
    is_many = isinstance(model, Iterable) and not isinstance(model, torch.nn.Module)
    modules: list[Any] = list(model) if is_many else [model]  # type: ignore[arg-type]
    for module in modules:
        if not isinstance(module, torch.nn.Module):
            raise DTypeError(
                f"model must be a module or a list of modules, not a {type(module).__name__}"
            )
    return torch.nn.ModuleList(modules)


def _table_parameter_ids() -> set[int]:
    return {id(one) for gradient in list(BY_TABLE.values()) for one in gradient.parameters()}


def _refuse_dense_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Torch calls this before each step of any optimizer. Nothing else could tell."""
    if isinstance(optimizer, TableOptimizer) or torch.compiler.is_compiling():
        return
    of_tables = _table_parameter_ids()
    parameters = (one for group in optimizer.param_groups for one in group["params"])
    if any(id(one) in of_tables and one.grad is not None for one in parameters):
        raise FailedPreconditionError(
            f"{type(optimizer).__name__} cannot train a table. Give it "
            "ndtable.torch.dense_parameters(model), and the model to an optimizer of ndtable.torch"
        )


register_optimizer_step_pre_hook(_refuse_dense_step)
