"""The one parameter that stands for a table's rows.

It has no elements. As torch's `UninitializedParameter` does, it allows a short list of operations
and refuses the rest where they happen, since they would skip the rows in silence.
"""

import copy
import gc
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self
from weakref import WeakSet, WeakValueDictionary

import numpy as np
import torch

from .._errors import FailedPreconditionError
from .._naming import public_in
from .._tables.base import summary
from ._backward import DUE, average_overdue
from ._dispatch import (
    call_plain,
    eager,
    is_being_compiled,
    is_in_place,
    name_of,
    names,
    no_arithmetic,
    tensors_in,
)
from ._graph import backward_to
from ._initialization import Phase, check_initialization
from ._member import Member
from ._protocol import TableProtocol
from ._replica import refuse_training
from ._sparse_gradient import GradientSum
from ._state import Sharing, version_of

_METADATA = names(
    "size dim ndimension numel nelement __len__ element_size stride storage_offset data_ptr "
    "untyped_storage get_device is_contiguous is_floating_point is_complex is_signed is_shared "
    "is_pinned is_inference is_conj is_neg _is_view _is_zerotensor requires_grad requires_grad_ "
    "backward __dir__ __hash__"
)
_FACTORIES = names(
    "new new_empty new_zeros new_ones new_full new_tensor "
    "empty_like zeros_like ones_like full_like rand_like randn_like"
)
_MOVES = names("data detach to type type_as cpu cuda half bfloat16 float double contiguous")
_NO_HOOK = "A hook never sees the gradient of a table. Put it on the looked-up vectors"
_ADVICE = {
    "grad": "torch.autograd.grad cannot return the gradient of a table; use backward",
    "register_hook": _NO_HOOK,
    "register_post_accumulate_grad_hook": _NO_HOOK,
}

_BY_TABLE: "WeakValueDictionary[int, TableParameter]" = WeakValueDictionary()
"""The parameter of each table that has one, by the `id` of the table, which it keeps alive."""


class TableRows:
    """What a table's parameter shares with its detached views."""

    def __init__(self, table: TableProtocol, like: torch.Tensor) -> None:
        self.table = table
        self.gradient = GradientSum(table, like)
        self.member = Member(table, self.gradient)
        self.optimizers: WeakSet[torch.optim.Optimizer] = WeakSet()
        self.phase = Phase.NEW
        self.sharing = Sharing()
        self.is_copy = False
        """Whether it was copied or unpickled, and so shares no gradient with other handles."""
        self.is_clone = False
        """Whether it is a snapshot, which belongs to no module."""
        self.feature: str | None = None
        """The name of its first feature in a collection's module, for messages."""
        self.is_in_backward = False
        self.is_in_shared_memory = False

    def holds_the_same(self, other: "TableRows") -> bool:
        ours, theirs = self.table, other.table
        if len({(one.seed, one.init, one.init_scale, len(one)) for one in (ours, theirs)}) > 1:
            return False
        if ours._table_schema.key != theirs._table_schema.key:
            return False
        keys, vectors = ours.export()
        return bool(theirs.contains(keys).all()) and np.array_equal(theirs.lookup(keys), vectors)


class TableParameter(torch.nn.Parameter):
    """It tells the dtype and the device of the output, and whether the table is frozen.

    `grad` is a Python property over the table's gradient, so that `zero_grad`, clipping and
    scaling find it, while autograd and `DistributedDataParallel` see only an empty one.
    """

    _stands_for_table = True
    _rows: TableRows
    _like: torch.Tensor
    """A plain tensor of the same dtype and device, which is quicker to ask."""
    _owner: "TableParameter | None"
    """The parameter that this one is a detached view of."""
    _converted_at: tuple[int, int] | None = None
    """The table's version when `to` made this view, where a dense parameter would give a copy."""

    def __new__(cls, data: Any, requires_grad: bool = True, **attributes: Any) -> Self:
        # Accelerate rebuilds each parameter like this, to move it.
        if not isinstance(data, cls):
            raise FailedPreconditionError("The parameter of a table cannot be replaced")
        owner = data.owner()
        owner.move(lambda _: data._like)
        return owner

    @classmethod
    def _make(
        cls, rows: TableRows, like: torch.Tensor, requires_grad: bool, owner: Self | None = None
    ) -> Self:
        with torch.inference_mode(False):  # or it could never be trained
            like = like.clone() if like.is_inference() else like
            parameter = torch.nn.Parameter.__new__(cls, like, owner is None)
        if owner is None:
            call_plain(torch.Tensor.register_post_accumulate_grad_hook, parameter, _end_backward)
            call_plain(torch.Tensor.requires_grad_, parameter, requires_grad)
        parameter._rows, parameter._like, parameter._owner = rows, like, owner
        return parameter

    @classmethod
    def create(cls, table: TableProtocol, like: torch.Tensor, requires_grad: bool) -> Self:
        parameter = _BY_TABLE[id(table)] = cls._make(TableRows(table, like), like, requires_grad)
        return parameter

    @classmethod
    def of(cls, table: TableProtocol) -> "TableParameter":
        """The parameter that the modules over `table`, or over another handle of it, share."""
        return cls.of_each([table])[0]

    @classmethod
    def of_each(cls, tables: Sequence[TableProtocol]) -> list["TableParameter"]:
        """As `of`, with one collection of garbage at most, which takes a large part of a second."""
        found = map(_find, tables)
        if any(
            one is not None and (not one.requires_grad or one.grad is not None) for one in found
        ):
            gc.collect()  # or a model that is gone could pass on its gradient, or being frozen
        return list(map(cls._found_or_created, tables))

    @classmethod
    def _found_or_created(cls, table: TableProtocol) -> "TableParameter":
        if (parameter := _find(table)) is None:
            return cls.create(table, torch.empty(0, table.dim), table._is_trainable)
        parameter._rows.sharing.is_shared = True
        return parameter

    def owner(self) -> Self:
        return self if self._owner is None else self._owner  # type: ignore[return-value]

    @property
    @eager
    def grad(self) -> torch.Tensor | None:
        if self._owner is not None or is_being_compiled():  # the compiler would check its shape
            return None
        if DUE:
            average_overdue()
        return self._rows.gradient.get()

    @grad.setter
    @eager
    def grad(self, grad: torch.Tensor | None) -> None:
        # Compiled autograd assigns the empty gradient here, where eager autograd bypasses Python.
        is_autograds = self._rows.is_in_backward and grad is not None and not grad.numel()
        if self._owner is None and not is_autograds:
            self._rows.gradient.set(grad)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    _grad = grad

    def move(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """Change dtype or device, and stay the object that optimizers and tied modules hold."""
        with torch.inference_mode(False):
            converted = convert(self._like).detach()
            moved = self._make(self._rows, converted, self.requires_grad, self._owner)
            like = moved._like
            if like.is_meta == self._like.is_meta:
                call_plain(setattr, self, "data", like)
            else:
                vars(moved).update(vars(self) | vars(moved))
                call_plain(torch.Tensor.grad.__set__, self, None)  # type: ignore[union-attr]
                del _BY_TABLE[id(self._rows.table)]  # torch swaps none with a weak reference
                try:
                    call_plain(torch.utils.swap_tensors, self, moved)
                finally:
                    _BY_TABLE[id(self._rows.table)] = self
            self._like = like
            call_plain(torch.Tensor.grad.__set__, self, None)  # type: ignore[union-attr]
            self._rows.gradient.move(self._like)
            self._rows.is_in_shared_memory |= like.is_cpu and like.is_shared()  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Parameter for the rows of {summary(self._rows.table)}"

    def __format__(self, format_spec: str) -> str:
        return format(repr(self), format_spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._owner is not None:
            return torch.Tensor.detach, (self._owner,)
        rows = self._rows
        is_used = rows.phase is Phase.USED or len(rows.table) > 0
        flags = {"is_used": is_used, "is_tied": rows.sharing.is_shared, "is_clone": rows.is_clone}
        return _restore_parameter, (rows.table, self._like, self.requires_grad, flags)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        restore, arguments = self.__reduce_ex__(None)
        copied = restore(*copy.deepcopy(arguments, memo))
        copied._rows.member.group = self._rows.member.group  # which no pickle can hold
        return copied

    @classmethod
    @eager
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        access = getattr(func, "__name__", None)
        if name.startswith("requires_grad") and access != "__get__":
            is_unfreezing = all([*args[1:], *kwargs.values()])
            if is_unfreezing and not args[0]._rows.table._is_trainable:
                refuse_training()
        if func is torch.autograd.backward and kwargs.get("inputs"):
            return backward_to(func, *args, **kwargs)
        if name in _METADATA or name in _FACTORIES:
            return call_plain(func, *args, **kwargs)
        if name in _ADVICE:
            raise FailedPreconditionError(_ADVICE[name])
        if access == "__get__" and name != "data":
            if isinstance(value := call_plain(func, *args), torch.Tensor):
                raise no_arithmetic(name)
            return value

        first, *others = tensors_in([*args, *kwargs.values()])
        if name in _MOVES and access != "__set__":
            result = call_plain(func, *args, **kwargs)
            if isinstance(first, cls) and type(result) is torch.Tensor:
                return first._view(result, name)
            return result
        if isinstance(first, cls):
            if name == "clone":
                return first._clone()
            if name in ("copy_", "data") and isinstance(others[0], cls):
                return first._assign(others[0], is_copy=name == "copy_")
        if name == "equal":
            return _are_equal(first, others[0])
        return cls._initialize(func, args, kwargs)

    def _view(self, like: torch.Tensor, name: str) -> "TableParameter":
        """The result of the move called `name`, which gave `like` for the empty tensor."""
        view = self._make(self._rows, like.detach(), False, self.owner())
        view._converted_at = self._converted_at
        if name not in ("data", "detach") and view._converted_at is None:
            view._converted_at = version_of(self._rows.table)
        return view

    @classmethod
    def _initialize(cls, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Any other operation is refused, unless it initializes a table that is not yet in use."""
        name, (first, *others) = name_of(func), tensors_in([*args, *kwargs.values()])
        target, *more = (one for one in (first, *others) if isinstance(one, cls))
        if more:
            raise no_arithmetic(name)
        rows, operands = target._rows, [one for one in (first, *others) if one is not target]
        is_target = target is kwargs.get("out", first) and (is_in_place(name) or "out" in kwargs)
        is_target |= name == "data"
        check_initialization(name, rows.phase, rows.table, operands, is_target=is_target)
        rows.phase = Phase.FILLED
        if name == "data":
            return target.move(lambda like: others[0].new_empty(like.shape))
        return call_plain(func, *args, **kwargs)

    def _check_current(self) -> None:
        if self._converted_at and self._converted_at != version_of(self._rows.table):
            raise FailedPreconditionError(
                "The table has changed since its parameter was converted, which copied no vectors. "
                "Take a snapshot with clone"
            )

    def _clone(self) -> "TableParameter":
        self._check_current()
        if not self._rows.table._is_trainable:
            refuse_training()
        if not self._rows.table._is_local:
            raise FailedPreconditionError("A sharded table cannot be cloned; use its save")
        clone = self.create(copy.deepcopy(self._rows.table), self._like.clone(), False)
        clone._rows.phase, clone._rows.is_clone = Phase.USED, True
        return clone

    def _assign(self, source: "TableParameter", *, is_copy: bool) -> Self:
        """`copy_`, or else an assignment to `data`, which would tie them but for a clone."""
        source._check_current()
        ours, theirs = self._rows, source._rows
        if ours.table._identity != theirs.table._identity:
            if not (is_copy or theirs.is_clone):
                raise FailedPreconditionError(
                    "Tables cannot be tied through data. Use from_table to share one, or copy_"
                )
            ours.table._copy_from(theirs.table)
            ours.member.restart()
            ours.phase = Phase.USED
        if not is_copy:
            self.move(lambda _: source._like)
        return self


@eager
def _end_backward(parameter: TableParameter) -> None:
    parameter._rows.is_in_backward = False


@public_in("ndtable.torch", "_restore_parameter")
def _restore_parameter(
    table: TableProtocol, like: torch.Tensor, requires_grad: bool, flags: dict[str, bool]
) -> TableParameter:
    if id(table) in _BY_TABLE:  # a deep copy was told to leave the table as it is
        return TableParameter.of(table)
    parameter = TableParameter.create(table, like, requires_grad)
    rows = parameter._rows
    rows.phase = Phase.USED if flags["is_used"] else Phase.NEW
    rows.is_copy, rows.sharing.is_shared, rows.is_clone = True, flags["is_tied"], flags["is_clone"]
    rows.is_in_shared_memory = flags.get("is_in_shared_memory", False)
    return parameter


def _send(parameter: TableParameter) -> Any:
    """Another process gets its own table, though it would share the memory of dense parameters."""
    restore, arguments = parameter.__reduce_ex__(None)
    if parameter._owner is None:
        arguments[-1]["is_in_shared_memory"] = parameter._rows.is_in_shared_memory
    return restore, arguments


ForkingPickler.register(TableParameter, _send)


def is_trained(table: TableProtocol) -> bool:
    """Whether `table` has a parameter that is not frozen."""
    return (parameter := _BY_TABLE.get(id(table))) is not None and parameter.requires_grad


def described(table: TableProtocol) -> str:
    """`table` for a message. Those of a collection look alike, so it names the feature too."""
    parameter = _BY_TABLE.get(id(table))
    feature = None if parameter is None else parameter._rows.feature
    return summary(table) if feature is None else f"{summary(table)} of feature {feature!r}"


def _find(table: TableProtocol) -> TableParameter | None:
    if (own := _BY_TABLE.get(id(table))) is not None or table._is_local:
        return own
    originals = (one for one in list(_BY_TABLE.values()) if not one._rows.is_copy)
    return next((one for one in originals if one._rows.table._identity == table._identity), None)


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """The parameters of two tables differ, as Lightning tells by this which are in an optimizer."""
    if not (isinstance(first, TableParameter) and isinstance(second, TableParameter)):
        return False
    ours, theirs = first._rows, second._rows
    return ours is theirs or ((ours.is_clone or theirs.is_clone) and ours.holds_the_same(theirs))
