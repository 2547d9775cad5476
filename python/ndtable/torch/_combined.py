"""One optimizer over several. It keeps only the order of the groups; all else lies in its parts."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from itertools import chain, count
from typing import Any, TypeAlias

import torch
from torch.optim import Optimizer

from .._errors import DTypeError, InvalidArgumentError
from .._naming import public_in
from .._tables.base import summary
from ._dispatch import eager
from ._optimizers import TableOptimizer
from ._parameter import TableParameter

Group: TypeAlias = dict[str, Any]


@public_in("ndtable.torch")
class CombinedOptimizer(Optimizer):
    """One `torch.optim.Optimizer` made of several, for trainers and schedulers that take only one.

    The optimizers that it is given are its *parts*. It has no settings or state of its own, so a
    change to a part shows in the combination, and the other way round.

    Parameters
    ----------
    *optimizers : torch.optim.Optimizer
        The parts. Usually one trains the tables and another trains the `dense_parameters`.

    Raises
    ------
    DTypeError
        If an argument is not an optimizer.
    InvalidArgumentError
        If there is no part, a parameter is in two parts, or a table is in one of torch's
        optimizers.

    Notes
    -----
    `defaults` takes each setting from the first part that has it. The combination's own hooks run
    around those of the parts, while global hooks and the profiler see only the parts. Pickle and
    `deepcopy` work as they do for any optimizer.

    Every scheduler of torch works. `OneCycleLR` and `CyclicLR` cycle the momentum or the first beta
    of each part that has one. They expect `betas` in every group or in none, so if one part has
    `betas`, the groups of the other parts get that entry too.

    `GradScaler` unscales the gradients itself, even for a fused part, and skips either all the
    parts or none.

    Examples
    --------
    >>> model = torch.nn.Sequential(ntt.Embedding("str", 8), torch.nn.Linear(8, 1))
    >>> optimizer = ntt.CombinedOptimizer(
    ...     ntt.Adagrad(model, lr=0.05), torch.optim.AdamW(ntt.dense_parameters(model))
    ... )
    >>> [group["lr"] for group in optimizer.param_groups]
    [0.05, 0.001]
    """

    _parts: list[Optimizer]
    _owners: list[int]
    """The part of each group. It is changed in place, as Lightning's wrapper may be `self`."""

    def __init__(self, *optimizers: Optimizer) -> None:
        parts: list[Optimizer] = []
        for one in optimizers:
            if not isinstance(one, Optimizer):
                raise DTypeError(f"Each argument must be an optimizer, not a {type(one).__name__}")
            parts += one._parts if isinstance(one, CombinedOptimizer) else [one]
        if not parts:
            raise InvalidArgumentError("CombinedOptimizer needs at least one optimizer")
        defaults = {key: value for part in parts[::-1] for key, value in part.defaults.items()}
        # torch's constructor would make groups and state of its own.
        self.__setstate__({"_parts": parts, "_owners": [], "defaults": defaults})
        self._owned_groups()

    def __getstate__(self) -> dict[str, Any]:
        return {"_parts": self._parts, "_owners": self._owners, "defaults": self.defaults}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._sparse = [part for part in self._parts if isinstance(part, TableOptimizer)]
        self._reevaluating = [part for part in self._parts if _needs_closure(part)]
        self._dense = [one for one in self._parts if one not in self._sparse + self._reevaluating]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._parts))})"

    @property  # type: ignore[override]
    def state(self) -> MutableMapping[Any, Any]:
        """The state of all the parts, by parameter. The state of a table's rows is in the table."""
        return _State(self._parts)

    @state.setter
    def state(self, state: Mapping[Any, Any]) -> None:
        entries = dict(state)
        for part in self._parts:
            part.state = defaultdict(dict)
        self.state.update(entries)

    @property
    def param_groups(self) -> list[Group]:
        """The groups of the parts, in the order of the parts. Groups added later come last."""
        return _Groups(self, (group for _, group in self._owned_groups()))

    @param_groups.setter
    def param_groups(self, groups: Iterable[Group]) -> None:  # as Lightning does when it resumes
        holders = {id(one): at for at, group in self._owned_groups() for one in group["params"]}
        owned = []
        for group in groups:
            known = (holders[id(one)] for one in group["params"] if id(one) in holders)
            owner = next(known, None)
            owned.append((self._part_for(group) if owner is None else owner, group))
        self._check(owned)
        for at, part in enumerate(self._parts):
            part.param_groups = [group for owner, group in owned if owner == at]
        self._owners[:] = [owner for owner, _ in owned]
        for part in self._sparse:
            part._claim_tables()

    def add_param_group(self, param_group: Group) -> None:
        """Add a group, giving its tables to a table optimizer and its other parameters to torch's.

        A group that has both kinds becomes two groups. The tables come first, and get no setting
        that only the other part has. If several parts fit, the one that knows most of the group's
        settings takes it, and among equals the first.

        Parameters
        ----------
        param_group : dict
            The parameters under "params", and any settings of their own.

        Raises
        ------
        DTypeError
            If the group is not a dict, or its parameters are a set.
        InvalidArgumentError
            If no part can take a parameter, or another part has it already.

        Examples
        --------
        >>> optimizer = ntt.CombinedOptimizer(ntt.SGD(ntt.Embedding("int64", 8), lr=0.1))
        >>> optimizer.add_param_group({"params": ntt.Embedding("str", 8).parameters(), "lr": 0.5})
        >>> [group["lr"] for group in optimizer.param_groups]
        [0.1, 0.5]
        """
        if not isinstance(param_group, dict):
            raise DTypeError(f"param_group must be a dict, not a {type(param_group).__name__}")
        if isinstance(given := param_group["params"], set):
            raise DTypeError("The parameters must be in a list, as a set has no fixed order")
        given = [given] if isinstance(given, torch.Tensor) else list(given)
        halves = [[one for one in given if _is_table(one) == kind] for kind in (True, False)]
        if all(halves):
            groups = [param_group | {"params": half} for half in halves]
        else:
            groups, param_group["params"] = [param_group], given
        if names := param_group.get("param_names"):
            name_of = dict(zip(map(id, given), names, strict=True))
            for group in groups:
                group["param_names"] = [name_of[id(one)] for one in group["params"]]
        takers = [self._parts[self._part_for(group)] for group in groups]
        if all(halves):
            for setting in takers[1].defaults.keys() - takers[0].defaults.keys():
                groups[0].pop(setting, None)
        if halves[0] and not any("param_names" in one for one in takers[0].param_groups):
            # torch wants names in all groups or none, and ours take modules, so start with none.
            groups[0].pop("param_names", None)
            groups[0]["params"] = [one[1] if isinstance(one, tuple) else one for one in halves[0]]
        before = self.param_groups
        lengths = [len(part.param_groups) for part in self._parts]
        try:
            for part, group in zip(takers, groups, strict=True):
                part.add_param_group(group)
                self._owned_groups()
        except Exception:
            for part, length in zip(self._parts, lengths, strict=True):
                del part.param_groups[length:]
            del self._owners[len(before) :]
            raise

    def _part_for(self, group: Group) -> int:
        is_table = any(map(_is_table, group["params"]))
        known_settings = {
            at: len(group.keys() & part.defaults.keys())
            for at, part in enumerate(self._parts)
            if isinstance(part, TableOptimizer) == is_table
        }
        if not known_settings:
            kind = "ndtable.torch, for a table" if is_table else "torch, for dense parameters"
            raise InvalidArgumentError(f"The combination has no optimizer of {kind}")
        return max(known_settings, key=known_settings.__getitem__)

    def _owned_groups(self) -> list[tuple[int, Group]]:
        """Each group with its part. A part may have loaded, gained or lost some by itself."""
        rests = [iter(part.param_groups) for part in self._parts]
        owned = [(at, group) for at in self._owners if (group := next(rests[at], None)) is not None]
        if gained := [(at, group) for at, rest in enumerate(rests) for group in rest]:
            self._check(owned := owned + gained)
        self._owners[:] = [at for at, _ in owned]
        if "betas" in self.defaults:  # the cyclic schedulers then read them from every group
            for _, group in owned:
                if "betas" not in group:
                    group["betas"] = (group.get("momentum", 0.0), 0.0)
        return owned

    def _check(self, owned: list[tuple[int, Group]]) -> None:
        holders: dict[int, int] = {}
        for number, (at, group) in enumerate(owned):
            part = self._parts[at]
            for one in group["params"]:
                if _is_table(one) and not isinstance(part, TableOptimizer):
                    raise InvalidArgumentError(
                        f"{type(part).__name__} cannot train {summary(one._rows.table)}. Give it "
                        "ndtable.torch.dense_parameters(model), and give the model to an optimizer "
                        "of ndtable.torch"
                    )
                if (first := holders.setdefault(id(one), number)) != number:
                    name = (
                        summary(one._rows.table) if _is_table(one) else f"shape {tuple(one.shape)}"
                    )
                    raise InvalidArgumentError(
                        f"The parameter of {name} is in a group of "
                        f"{type(self._parts[owned[first][0]]).__name__} and in another of "
                        f"{type(part).__name__}, so it would take two steps. Leave it out of one"
                    )

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Call `zero_grad` on each part.

        Parameters
        ----------
        set_to_none : bool, default True
            It is passed to each part.

        Examples
        --------
        >>> users = ntt.Embedding("int64", 8)
        >>> optimizer = ntt.CombinedOptimizer(ntt.SGD(users, lr=0.1))
        >>> users([7]).sum().backward()
        >>> optimizer.zero_grad()
        >>> [parameter.grad for parameter in users.parameters()]
        [None]
        """
        for part in self._parts:
            part.zero_grad(set_to_none)

    @eager
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Step each part. The tables go first, so no weight changes if one refuses its update.

        Parameters
        ----------
        closure : callable, optional
            A function that computes the loss and calls `backward`. It is run once before any part
            steps. A part that needs it, such as `LBFGS`, goes last and runs it again as required.

        Returns
        -------
        object
            The result of `closure`, or `None`.

        Raises
        ------
        InvalidArgumentError
            If a part needs a closure and none is given. The errors of the parts pass through.

        Examples
        --------
        >>> users = ntt.Embedding("int64", 8)
        >>> optimizer = ntt.CombinedOptimizer(ntt.SGD(users, lr=0.1))
        >>> optimizer.step(lambda: users([7, 9]).sum().backward())
        >>> len(users.table)
        2
        """
        args: tuple[Any, ...] = (self,)
        kwargs: dict[str, Any] = {} if closure is None else {"closure": closure}
        for before in self._optimizer_step_pre_hooks.values():
            args, kwargs = before(self, args, kwargs) or (args, kwargs)
        loss = self._step(*args[1:], **kwargs)
        for after in self._optimizer_step_post_hooks.values():
            after(self, args, kwargs)
        return loss

    # Or torch would wrap it, and its profiler and global hooks would count each step again.
    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        elif self._reevaluating:
            raise InvalidArgumentError(f"{type(self._reevaluating[0]).__name__} needs a closure")
        if sum([len(part.param_groups) for part in self._parts]) != len(self._owners):
            self._owned_groups()  # which checks the new ones
        for sparse in self._sparse[1:]:  # the first needs no check, as its step is whole
            sparse._check_step()
        for sparse in self._sparse:
            sparse.step()
        for part in self._dense:
            if "momentum" in part.defaults and "betas" in self.defaults:
                _follow_cycled_betas(part)
            part.step()
        for part in self._reevaluating:
            part.step(closure)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Return the groups and the state of all the parts, numbered as those of one optimizer.

        The state of a table's rows is not in it. That is :ref:`saved with the model <state dicts>`.

        Returns
        -------
        dict
            The flat form that torch's optimizers use, which `torch.distributed.checkpoint` accepts.

        Examples
        --------
        >>> optimizer = ntt.CombinedOptimizer(ntt.SGD(ntt.Embedding("int64", 8), lr=0.1))
        >>> sorted(optimizer.state_dict())
        ['param_groups', 'state']
        """
        for before in self._optimizer_state_dict_pre_hooks.values():
            before(self)
        owners = [at for at, _ in self._owned_groups()]
        saved = [part.state_dict() for part in self._parts]
        rests, states = (
            [iter(one["param_groups"]) for one in saved],
            [one["state"] for one in saved],
        )
        whole: dict[str, Any] = {"state": {}, "param_groups": []}
        numbers, taken = count(), set()
        for at in owners:
            group, params = next(rests[at]), []
            for own in group["params"]:
                params.append(number := next(numbers))
                taken.add((at, own))
                # `torch.distributed.checkpoint` wants an entry even from plain SGD.
                if own in states[at] or not states[at]:
                    whole["state"][number] = states[at].get(own, {})
            whole["param_groups"].append(group | {"params": params})
        for at, one in enumerate(saved):  # some optimizers save more than torch's do
            whole |= {f"{at}.{key}": one[key] for key in one if key not in _USUAL_KEYS}
            more = {key: value for key, value in states[at].items() if (at, key) not in taken}
            whole["state"] |= {f"{at}:{key}": value for key, value in more.items()}
        for after in self._optimizer_state_dict_post_hooks.values():
            whole = after(self, whole) or whole
        return whole

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load what a combination of the same optimizers has saved, into all the parts or none.

        Parameters
        ----------
        state_dict : dict
            A result of `CombinedOptimizer.state_dict`.

        Raises
        ------
        InvalidArgumentError
            If it has another number of groups, or a table optimizer of another class saved it.

        Examples
        --------
        >>> users = ntt.Embedding("int64", 8)
        >>> saved = ntt.CombinedOptimizer(ntt.SGD(users, lr=0.5)).state_dict()
        >>> optimizer = ntt.CombinedOptimizer(ntt.SGD(users, lr=0.1))
        >>> optimizer.load_state_dict(saved)
        >>> optimizer.param_groups[0]["lr"]
        0.5
        """
        state_dict = dict(state_dict)
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = before(self, state_dict) or state_dict
        owners, groups = [at for at, _ in self._owned_groups()], state_dict["param_groups"]
        if len(groups) != len(owners):
            raise InvalidArgumentError(
                f"The state_dict has {len(groups)} parameter groups, not {len(owners)}"
            )
        old = [(part.state, part.param_groups) for part in self._parts]
        try:
            for at, part in enumerate(self._parts):
                own = [group for owner, group in zip(owners, groups, strict=True) if owner == at]
                part.load_state_dict(_share_of(state_dict, at, own))
        except Exception:
            for part, kept in zip(self._parts, old, strict=True):
                part.state, part.param_groups = kept
            raise
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)


_USUAL_KEYS = ("state", "param_groups")


def _share_of(whole: dict[str, Any], at: int, groups: list[Group]) -> dict[str, Any]:
    """What part `at` saved. `torch.distributed.checkpoint` has names in place of the numbers."""
    keys = chain.from_iterable(group["params"] for group in groups)
    numbers = {key: number for number, key in enumerate(keys)}
    state = {
        numbers[key]: value for key, value in whole["state"].items() if key in numbers and value
    }
    return _with_prefix(whole, f"{at}.") | {
        "state": state | _with_prefix(whole["state"], f"{at}:"),
        "param_groups": [
            one | {"params": [numbers[key] for key in one["params"]]} for one in groups
        ],
    }


def _with_prefix(entries: dict[Any, Any], prefix: str) -> dict[Any, Any]:
    keys = (key for key in entries if isinstance(key, str) and key.startswith(prefix))
    return {key.removeprefix(prefix): entries[key] for key in keys}


def _is_table(entry: Any) -> bool:
    """Whether an entry of `"params"`, which may come with its name, is a table's parameter."""
    return isinstance(entry[1] if isinstance(entry, tuple) else entry, TableParameter)


def _needs_closure(part: Optimizer) -> bool:
    closure = inspect.signature(type(part).step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def _follow_cycled_betas(part: Optimizer) -> None:
    """A cyclic scheduler sets either the `betas` of all groups or their `momentum`."""
    for group in part.param_groups:
        if "max_momentum" in group and "betas" in group and "betas" not in part.defaults:
            group["momentum"] = group["betas"][0]


def _writing_back(method: Any) -> Any:
    def write(self: "_Groups", *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        self.optimizer.param_groups = self
        return result

    return write


class _Groups(list[Group]):
    """A list of the groups, whose changes reach the parts."""

    def __init__(self, optimizer: CombinedOptimizer, groups: Iterable[Group]) -> None:
        super().__init__(groups)
        self.optimizer = optimizer

    def __reduce__(self) -> Any:
        return list, (list(self),)

    append, extend, insert = map(_writing_back, (list.append, list.extend, list.insert))
    pop, remove, clear = map(_writing_back, (list.pop, list.remove, list.clear))
    sort, reverse = map(_writing_back, (list.sort, list.reverse))
    __setitem__, __delitem__ = map(_writing_back, (list.__setitem__, list.__delitem__))


class _State(MutableMapping[Any, Any]):
    """A view of the parts' `state`. As they do, it makes a parameter's entry when asked for it."""

    def __init__(self, parts: list[Optimizer]) -> None:
        self._parts = parts

    def _holder(self, key: Any) -> dict[Any, Any]:
        for part in self._parts:
            if key in part.state:
                return part.state
        for part in self._parts:
            if any(one is key for group in part.param_groups for one in group["params"]):
                return part.state
        return min(self._parts, key=lambda part: isinstance(part, TableOptimizer)).state

    def __getitem__(self, key: Any) -> Any:
        return self._holder(key)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._holder(key)[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._holder(key)[key]

    def __contains__(self, key: Any) -> bool:
        return any(key in part.state for part in self._parts)

    def get(self, key: Any, default: Any = None) -> Any:
        return self._holder(key).get(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        return self._holder(key).pop(key, *default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        return self._holder(key).setdefault(key, default)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(part.state for part in self._parts)

    def __len__(self) -> int:
        return sum(len(part.state) for part in self._parts)

    def __bool__(self) -> bool:
        # `torch.distributed.checkpoint` has every part make its state only if there is none yet.
        # So that which torch's Adagrad has before its first step must not count.
        return any(not isinstance(one, dict) or one.get("step", 1) for one in self.values())

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> Any:
        return defaultdict, (dict, dict(self))
