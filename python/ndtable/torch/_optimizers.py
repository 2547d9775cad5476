"""The optimizers of `ndtable.torch`."""

import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import fields
from typing import Any, TypeAlias

import torch

from .._embeddings import optimizers as optim
from .._embeddings.updates import Update
from .._errors import DTypeError, FailedPreconditionError, InvalidArgumentError
from .._naming import public_in
from .._tables.base import summary
from .._util import arguments
from ._data_parallel import watch
from ._dispatch import eager
from ._member import Member
from ._modules import public
from ._parameter import TableParameter
from ._ranks import is_in_group
from ._replica import refuse_training
from ._step import update, update_together

Model: TypeAlias = torch.nn.Module | Iterable[torch.nn.Module]

_UNSUPPORTED_OPTIONS = ("momentum", "lr_decay", "amsgrad", "maximize")
_SETTINGS = {field.name for kind in optim.Optimizer.__subclasses__() for field in fields(kind)}  # type: ignore[arg-type]
_DECOUPLED = "decoupled_weight_decay"
"""As in torch, this member of a group tells `AdamW` from `Adam`."""
_ROUNDING = 1e-9
"""How far below zero a schedule may end that was meant to end at zero."""


@public_in("ndtable.torch", "_TableOptimizer")
class TableOptimizer(torch.optim.Optimizer):
    """It starts with a parameter group for each table. Its state lies in the tables."""

    _unwatched: "tuple[weakref.ref[torch.nn.Module], ...]" = ()
    """The modules that it was made for, until there is a process group."""

    def __init__(self, model: Model, rule: optim.Optimizer, **defaults: bool) -> None:
        modules = _modules_of(model)
        named = modules.named_parameters()
        ours = {name: one for name, one in named if isinstance(one, TableParameter)}
        if not ours:
            raise InvalidArgumentError("The model has no Embedding or EmbeddingBag of ndtable")
        if not (ours := {name: one for name, one in ours.items() if one._rows.table._is_trainable}):
            refuse_training()
        for name, parameter in ours.items():
            parameter._rows.member.enrol(name.partition(".")[2])
        self._rule, self._unwatched = rule, tuple(map(weakref.ref, modules))
        super().__init__([{"params": [one]} for one in ours.values()], vars(rule) | defaults)
        if is_in_group():
            self._watch()

    def _watch(self) -> None:
        modules = torch.nn.ModuleList(one for own in self._unwatched if (one := own()) is not None)
        members, self._unwatched = self._members(), ()
        if not all(member.is_watched for member in members):
            watch(modules.parameters(), members)

    def _members(self) -> list[Member]:
        return [one._rows.member for group in self.param_groups for one in group["params"]]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add more tables to the optimizer.

        Parameters
        ----------
        param_group : dict
            The `parameters()` of the tables' modules under "params", and any settings of their own.

        Raises
        ------
        InvalidArgumentError
            If the group holds a parameter that is not a table's.

        Examples
        --------
        >>> optimizer = ntt.SGD(ntt.Embedding("int64", 8), lr=0.1)
        >>> optimizer.add_param_group({"params": ntt.Embedding("str", 8).parameters(), "lr": 0.5})
        >>> [group["lr"] for group in optimizer.param_groups]
        [0.1, 0.5]
        """
        super().add_param_group(param_group)
        parameters = self.param_groups[-1]["params"]
        if not all(isinstance(one, TableParameter) and one._owner is None for one in parameters):
            self.param_groups.pop()
            raise InvalidArgumentError(
                "A group must hold the parameters of one table or more, and no others"
            )
        for parameter in parameters:
            parameter._rows.member.enrol()
        self._claim_tables()

    def _claim_tables(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter._rows.optimizers.add(self)

    @eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the gradient of each table.

        Parameters
        ----------
        set_to_none : bool, default True
            Whether to set each `grad` to `None`, and not to zeros.

        Examples
        --------
        >>> users = ntt.Embedding("int64", 8)
        >>> optimizer = ntt.SGD(users, lr=0.1)
        >>> users([7]).sum().backward()
        >>> optimizer.zero_grad()
        >>> [parameter.grad for parameter in users.parameters()]
        [None]
        """
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter._rows.gradient.clear()  # torch would first read it, which copies it
        return None

    @eager
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make one `ndtable.EmbeddingTable.update` of each table that has a gradient.

        Every update is checked first, so if one table refuses its update, no table changes. The
        error names that table.

        Parameters
        ----------
        closure : callable, optional
            A function that computes the loss and calls `backward`. It is run once.

        Returns
        -------
        object
            The result of `closure`, or `None`.

        Raises
        ------
        InvalidArgumentError
            If a gradient is :ref:`NaN or infinite <nan and infinity>`, or a group asks for
            `momentum`, `lr_decay`, `amsgrad` or `maximize`.
        FailedPreconditionError
            If a table holds another kind of :ref:`optimizer state`, or a key without a row was
            looked up in `eval()` mode.
        ResourceExhaustedError
            If the step needs more rows than `max_rows`.

        Examples
        --------
        >>> users = ntt.Embedding("int64", 2, init_scale=0)
        >>> optimizer = ntt.SGD(users, lr=0.5)
        >>> users([7]).sum().backward()
        >>> optimizer.step()
        >>> users.table[7]
        array([-0.5, -0.5], dtype=float32)
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._update_tables(dry_run=False)
        return loss

    def _check_step(self) -> None:
        """Raise what `step` would, and change nothing."""
        self._update_tables(dry_run=True)

    def _update_tables(self, *, dry_run: bool) -> None:
        if not is_in_group():
            return update(self._updates(), dry_run=dry_run)
        if self._unwatched:
            self._watch()
        return update_together(self._members(), self._updates, dry_run=dry_run)

    def _updates(self) -> list[Update]:
        updates: dict[Hashable, Update] = {}
        rule, last_options = self._rule, None
        for group in self.param_groups:
            if (options := {**group, "params": None}) != last_options:  # most groups are alike
                rule, last_options = self._optimizer_of(group), options
            for parameter in group["params"]:
                table, gradient = parameter._rows.table, parameter._rows.gradient
                if (pending := gradient.pending()) is None:
                    continue
                if gradient.read_zeros:
                    raise FailedPreconditionError(
                        f"A key without a row in {summary(table)} was looked up in eval mode. "
                        "It read zeros, so its gradient does not fit its initial vector. "
                        "Call train() first"
                    )
                if updates.setdefault(table._identity, (table, pending, rule))[0] is not table:
                    raise FailedPreconditionError(
                        "A module and its copy both have a gradient for one sharded table. "
                        "Make both with from_table, so that they share one, or freeze the copy"
                    )
        return list(updates.values())

    def _optimizer_of(self, group: dict[str, Any]) -> optim.Optimizer:
        for option in filter(group.get, _UNSUPPORTED_OPTIONS):
            # A cyclic scheduler gives a momentum to every group of a `CombinedOptimizer`.
            if option != "momentum" or "max_momentum" not in group:
                raise InvalidArgumentError(f"The optimizers of tables have no {option}")
        if not self._decays_as(group):
            raise InvalidArgumentError(f"{_DECOUPLED} cannot be changed; choose Adam or AdamW")
        settings = {name: group.get(name, own) for name, own in vars(self._rule).items()}
        if -_ROUNDING < arguments.real("lr", settings["lr"]) < 0:
            settings["lr"] = 0
        return self._rule if settings == vars(self._rule) else type(self._rule)(**settings)

    def _decays_as(self, group: dict[str, Any]) -> bool:
        return bool(group.get(_DECOUPLED)) == isinstance(self._rule, optim.AdamW)

    def state_dict(self) -> dict[str, Any]:
        """Return the settings of the groups. The state of each row is saved with the model.

        Returns
        -------
        dict
            The "state" and the "param_groups", as for any optimizer of torch.

        Examples
        --------
        >>> ntt.SGD(ntt.Embedding("int64", 8), lr=0.1).state_dict()["param_groups"][0]["lr"]
        0.1
        """
        saved = super().state_dict()
        numbers = (number for group in saved["param_groups"] for number in group["params"])
        # `torch.distributed.checkpoint` wants some state for every parameter that is trained.
        saved["state"] = {number: {"in_table": torch.empty(0)} for number in numbers}
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the settings that an optimizer of the same class has saved.

        Parameters
        ----------
        state_dict : dict
            A result of `SGD.state_dict`.

        Raises
        ------
        InvalidArgumentError
            If an optimizer of another class saved it.

        Examples
        --------
        >>> users = ntt.Embedding("int64", 8)
        >>> optimizer = ntt.SGD(users, lr=0.1)
        >>> optimizer.load_state_dict(ntt.SGD(users, lr=0.5).state_dict())
        >>> optimizer.param_groups[0]["lr"]
        0.5
        """
        groups, own = list(state_dict["param_groups"]), vars(self._rule).keys()
        is_dense = any(state.keys() - {"in_table"} for state in state_dict["state"].values())
        # In a `CombinedOptimizer` a group may have the settings of another part too.
        settings = _SETTINGS - ({"betas"}.union(*self.param_groups) - own)
        is_own = all(
            group.keys() & settings | {"weight_decay"} == own and self._decays_as(group)
            for group in groups
        )
        if is_dense or not is_own:
            raise InvalidArgumentError(
                f"The state_dict is of another optimizer than ndtable.torch.{type(self).__name__}"
            )
        if not state_dict["state"]:  # in 0.1.0 a group had one table, with two parameters
            groups = [group | {"params": group["params"][:1]} for group in groups]
        super().load_state_dict({**state_dict, "state": {}, "param_groups": groups})

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rule": self._rule}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for group, old in zip(state["param_groups"], state.pop("_gradients", ()), strict=False):
            group["params"] = [old.parameter]  # a pickle of 0.1.0
        super().__setstate__(state)
        for group in (self.defaults, *self.param_groups):  # those of 0.1.0 have no decay
            group.setdefault("weight_decay", 0.0)
            if isinstance(self._rule, optim.Adam):
                group.setdefault(_DECOUPLED, False)
        self._claim_tables()


@public
class SGD(TableOptimizer):
    """A `torch.optim.Optimizer` that trains a model's tables by stochastic gradient descent.

    Parameters
    ----------
    model : torch.nn.Module or iterable of torch.nn.Module
        The modules to search for tables. Each table gets a parameter group, and other parameters
        are left out.
    lr, weight_decay
        As for `ndtable.optim.SGD`.

    Raises
    ------
    DTypeError
        If `model` is not a module or a list of modules. `model.parameters()` is not accepted.
    InvalidArgumentError
        If the model has no table, or a setting is out of range.
    FailedPreconditionError
        If all of the model's tables are replicas.

    Examples
    --------
    >>> model = torch.nn.Sequential(ntt.Embedding("str", 8), torch.nn.Linear(8, 1))
    >>> len(ntt.SGD(model, lr=0.1).param_groups)
    1
    """

    def __init__(self, model: Model, lr: float, *, weight_decay: float = 0.0) -> None:
        super().__init__(model, optim.SGD(lr, weight_decay=weight_decay))


@public
class Adagrad(TableOptimizer):
    """A `torch.optim.Optimizer` that trains a model's tables with Adagrad.

    It has the same methods as `SGD`.

    Parameters
    ----------
    model : torch.nn.Module or iterable of torch.nn.Module
        As for `SGD`.
    lr, eps, initial_accumulator_value, rowwise, weight_decay
        As for `ndtable.optim.Adagrad`.

    Raises
    ------
    DTypeError, InvalidArgumentError, FailedPreconditionError
        As `SGD` does.

    Examples
    --------
    >>> ntt.Adagrad(ntt.Embedding("int64", 8), lr=0.05, rowwise=True).defaults["rowwise"]
    True
    """

    def __init__(
        self,
        model: Model,
        lr: float,
        eps: float = 1e-10,
        initial_accumulator_value: float = 0.0,
        rowwise: bool = False,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        rule = optim.Adagrad(lr, eps, initial_accumulator_value, rowwise, weight_decay=weight_decay)
        super().__init__(model, rule)


@public
class Adam(TableOptimizer):
    """A `torch.optim.Optimizer` that trains a model's tables with Adam.

    It has the same methods as `SGD`.

    Parameters
    ----------
    model : torch.nn.Module or iterable of torch.nn.Module
        As for `SGD`.
    lr, betas, eps, weight_decay
        As for `ndtable.optim.Adam`.

    Raises
    ------
    DTypeError, InvalidArgumentError, FailedPreconditionError
        As `SGD` does.

    Examples
    --------
    >>> ntt.Adam(ntt.Embedding("int64", 8), lr=1e-3).param_groups[0]["betas"]
    (0.9, 0.999)
    """

    def __init__(
        self,
        model: Model,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        rule = optim.Adam(lr, betas, eps, weight_decay)
        super().__init__(model, rule, decoupled_weight_decay=False)


@public
class AdamW(TableOptimizer):
    """A `torch.optim.Optimizer` that trains a model's tables with AdamW.

    It has the same methods as `SGD`.

    Parameters
    ----------
    model : torch.nn.Module or iterable of torch.nn.Module
        As for `SGD`.
    lr, betas, eps, weight_decay
        As for `ndtable.optim.AdamW`.

    Raises
    ------
    DTypeError, InvalidArgumentError, FailedPreconditionError
        As `SGD` does.

    Examples
    --------
    >>> ntt.AdamW(ntt.Embedding("int64", 8), lr=1e-3).param_groups[0]["weight_decay"]
    0.01
    """

    def __init__(
        self,
        model: Model,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        rule = optim.AdamW(lr, betas, eps, weight_decay)
        super().__init__(model, rule, decoupled_weight_decay=True)


@public
def dense_parameters(model: Model) -> list[torch.nn.Parameter]:
    """List the parameters that belong to no table, for an optimizer of torch.

    Parameters
    ----------
    model : torch.nn.Module or iterable of torch.nn.Module
        The modules whose parameters to list.

    Returns
    -------
    list of torch.nn.Parameter
        The parameters, in the order of `model.parameters()`.

    Raises
    ------
    DTypeError
        If `model` is not a module or a list of modules.

    Examples
    --------
    >>> model = torch.nn.Sequential(ntt.Embedding("str", 8), torch.nn.Linear(8, 1))
    >>> [tuple(parameter.shape) for parameter in ntt.dense_parameters(model)]
    [(1, 8), (1,)]
    """
    return [one for one in _modules_of(model).parameters() if not isinstance(one, TableParameter)]


def _modules_of(model: Model) -> torch.nn.ModuleList:
    is_many = isinstance(model, Iterable) and not isinstance(model, torch.nn.Module)
    modules: list[Any] = list(model) if is_many else [model]  # type: ignore[arg-type]
    for module in modules:
        if not isinstance(module, torch.nn.Module):
            raise DTypeError(
                f"model must be a module or a list of modules, not a {type(module).__name__}"
            )
    return torch.nn.ModuleList(modules)
