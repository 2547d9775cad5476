"""A table's gradient between `backward` and `step`, held where torch can see it."""

import gc
import math
import threading
from typing import Any, NoReturn, Self, TypeAlias
from weakref import WeakValueDictionary

import torch

from .._embedding_table import EmbeddingTable
from .._errors import FailedPreconditionError
from .._index import Index
from .._optimizers import Optimizer
from .._tensor import Array, TensorLike
from ..distributed import ShardedEmbeddingTable
from . import _refusals

AnyTable: TypeAlias = EmbeddingTable | ShardedEmbeddingTable

BY_TABLE: "WeakValueDictionary[int, Gradient]" = WeakValueDictionary()
"""Every gradient, by the `id` of its table, which it keeps alive."""

_ADDING = threading.Lock()


class _Frozen(torch.nn.Parameter):
    """A parameter that stays frozen when its model is unfrozen."""

    @property
    def requires_grad(self) -> bool:
        return False

    @requires_grad.setter
    def requires_grad(self, _: bool) -> None:
        pass

    def requires_grad_(self, mode: bool = True) -> Self:
        return self


class Gradient(torch.nn.Module):
    """The submodule that all the modules over one table share.

    The `.grad` of one of its parameters has a row for each distinct key, so that torch's own
    `zero_grad`, clipping and scaling act on it. The parameter itself holds no memory.

    Pickles of modules name this class, and its table and parameters.
    """

    def __init__(self, table: AnyTable) -> None:
        super().__init__()
        self.table = table
        # This one joins the graph, and tells the dtype, the device and whether it is frozen.
        self.anchor = torch.nn.Parameter(torch.empty(0, table.dim))
        self.spare = torch.nn.Parameter(torch.empty(0, table.dim), requires_grad=False)
        self._start(is_copy=False)

    def _start(self, *, is_copy: bool) -> None:
        BY_TABLE[id(self.table)] = self
        self._sums: _Sums | None = None
        self._is_copy = is_copy
        self.last_saved_as: str | None = None
        self.mark(is_sealed=is_copy)

    def mark(self, *, is_sealed: bool) -> None:
        self.spare.__class__ = _Frozen  # torch makes plain ones when it moves or unpickles them
        for parameter in self.parameters():
            _refusals.mark(parameter, is_sealed=is_sealed)

    @classmethod
    def of(cls, table: AnyTable) -> "Gradient":
        if own := BY_TABLE.get(id(table)):
            return own
        if cls._of_another_handle(table):
            gc.collect()  # or a model that is gone could pass on its gradient, or being frozen
        return cls._of_another_handle(table) or cls(table)

    @staticmethod
    def _of_another_handle(table: AnyTable) -> "Gradient | None":
        originals = (one for one in list(BY_TABLE.values()) if not one._is_copy)
        return next((one for one in originals if identity(one.table) == identity(table)), None)

    @property
    def carrier(self) -> torch.nn.Parameter:
        """The parameter that has the gradient. `DistributedDataParallel` would try to average
        the anchor's, but passes over the spare."""
        return self.spare if _refusals.in_process_group() else self.anchor

    def add(self, keys: TensorLike, grads: Array) -> None:
        """Add the gradients of some distinct keys."""
        carrier = self.carrier
        rows = torch.from_numpy(grads).to(carrier)
        with _ADDING:
            if (sums := self._pending()) is None:
                self._sums = sums = _Sums(keys, rows)
            else:
                sums.add(self.table, keys, rows)
            # With no keys it still needs a number, to tell whether it has been zeroed.
            grad = sums.rows if sums.rows.numel() else rows.new_zeros(1, self.table.dim)
            if grad[0, 0].item() == 0:
                grad[0, 0] = -0.0  # `zero_grad` changes even this
            carrier.grad, carrier.data = None, grad.new_zeros(()).expand_as(grad)
            carrier.grad = grad

    def may_be_refused(self) -> bool:
        """Whether an update could fail for any cause but memory."""
        table, grad = self.table, self.carrier.grad
        if grad is None:
            return False
        if isinstance(table, ShardedEmbeddingTable):
            return True
        return table.read_only or grad.shape[0] > (table.max_rows or math.inf)

    def apply_with(self, optimizer: Optimizer) -> None:
        """Update the table, if it has a gradient."""
        if (sums := self._pending()) is not None:
            self.table.update(sums.keys(), to_floats(sums.rows), optimizer)
            self._empty_stand_ins()

    def _empty_stand_ins(self) -> None:
        """`DistributedDataParallel` could not broadcast one that has the shape of a gradient."""
        for stand_in in (self.anchor, self.spare):
            if len(stand_in):
                stand_in.data = stand_in.new_empty(0, self.table.dim)

    def is_pending(self) -> bool:
        return self._pending() is not None

    def _pending(self) -> "_Sums | None":
        """The sums as torch has left them, unless `zero_grad` has been by."""
        grad = self.carrier.grad
        if grad is None or _is_zeroed(grad):
            return None
        if (sums := self._sums) is None or grad.shape[0] != max(sums.rows.shape[0], 1):
            raise FailedPreconditionError("The gradient of a table must come from its lookups")
        if sums.rows.numel():
            sums.rows = grad
        return sums

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sums": None}  # as torch copies no gradient

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._empty_stand_ins()
        self._start(is_copy=True)

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        self.mark(is_sealed=vars(self.anchor).get("sealed_at") is not None)  # they may be new ones
        return self

    # The parameters hold nothing to save, and the modules save the table.
    def _save_to_state_dict(self, *arguments: Any) -> None:
        pass

    def _load_from_state_dict(self, *arguments: Any) -> None:
        pass

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise FailedPreconditionError("DataParallel cannot replicate a table")


class _Sums:
    """Distinct keys, and a row for each."""

    def __init__(self, keys: TensorLike, rows: torch.Tensor) -> None:
        self.rows = self._room = rows
        self._keys: TensorLike | Index = keys

    def keys(self) -> TensorLike:
        return self._keys.export()[0] if isinstance(self._keys, Index) else self._keys

    def add(self, table: AnyTable, keys: TensorLike, rows: torch.Tensor) -> None:
        """It takes time in proportion to the new rows, however many calls a step has."""
        if not isinstance(index := self._keys, Index):
            index = Index(table.key_dtype, key_shape=table.key_shape)
            index.add(self._keys)
        most = len(self.rows) + len(rows)
        if self._room.data_ptr() != self.rows.data_ptr() or len(self._room) < most:
            self._room = torch.cat([self.rows, rows.new_zeros(most, table.dim)])
        ids = torch.from_numpy(index.add(keys)).to(rows.device)
        self._keys, self.rows = index, self._room[: len(index)].index_add_(0, ids, rows)


def identity(table: AnyTable) -> object:
    """What is equal for all the handles of one table."""
    return table._actors.identity if isinstance(table, ShardedEmbeddingTable) else id(table)


def to_floats(tensor: torch.Tensor) -> Array:
    return tensor.float().contiguous().numpy(force=True)


def _is_zeroed(grad: torch.Tensor) -> bool:
    first = grad[0, 0].item() if grad.numel() else 0.0
    return first == 0 and math.copysign(1, first) > 0 and not grad.any()
