"""The optimizers of `ndtable.torch`."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any, TypeAlias

import torch

from .. import _arguments
from .. import _optimizers as optim
from .._errors import DTypeError, Error, FailedPreconditionError, InvalidArgumentError
from ._gradient import BY_TABLE, Gradient, identity
from ._modules import public
from ._refusals import is_stand_in

Model: TypeAlias = torch.nn.Module | Iterable[torch.nn.Module]

_UNSUPPORTED_OPTIONS = ("weight_decay", "momentum", "lr_decay", "amsgrad", "maximize")
_ROUNDING = 1e-9
"""How far below zero a schedule may end that was meant to end at zero."""


class TableOptimizer(torch.optim.Optimizer):
    """It has a parameter group for each table, and no state: that lies in the tables."""

    _trains_tables = True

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
        _refuse_copies(self._gradients)
        rules = [self._rule_of(group) for group in self.param_groups]
        steps = list(zip(self._gradients, rules, strict=True))
        # A table that refuses its update should do so before the others have changed.
        steps.sort(key=lambda step: not step[0].may_be_refused())
        for gradient, rule in steps:
            try:
                gradient.apply_with(rule)
            except Error as error:
                error.add_note(f"The table is {gradient.table!r}")
                raise
        return loss

    def _rule_of(self, group: dict[str, Any]) -> optim.Optimizer:
        for option in filter(group.get, _UNSUPPORTED_OPTIONS):
            raise InvalidArgumentError(f"The optimizers of tables have no {option}")
        settings = {name: group.get(name, own) for name, own in vars(self._rule).items()}
        if -_ROUNDING < _arguments.real("lr", settings["lr"]) < 0:
            settings["lr"] = 0
        return type(self._rule)(**settings)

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


@public
def dense_parameters(model: Model) -> list[torch.nn.Parameter]:
    """The parameters of a module, or of a list of modules, that belong to no table.

    >>> ntt.dense_parameters(ntt.Embedding("int64", 8))
    []
    """
    return [one for one in _modules_of(model).parameters() if not is_stand_in(one)]


def _refuse_copies(gradients: list[Gradient]) -> None:
    """Refuse to update one sharded table twice in a step."""
    if len({identity(one.table) for one in gradients}) < len(gradients):
        pending = [identity(one.table) for one in gradients if one.is_pending()]
        if len(set(pending)) < len(pending):
            raise FailedPreconditionError(
                "A module and its copy both have a gradient for one sharded table. "
                "Make both with from_table, so that they share one, or freeze the copy"
            )


def _modules_of(model: Model) -> torch.nn.ModuleList:
    is_many = isinstance(model, Iterable) and not isinstance(model, torch.nn.Module)
    modules: list[Any] = list(model) if is_many else [model]  # type: ignore[arg-type]
    for module in modules:
        if not isinstance(module, torch.nn.Module):
            raise DTypeError(
                f"model must be a module or a list of modules, not a {type(module).__name__}"
            )
    return torch.nn.ModuleList(modules)
