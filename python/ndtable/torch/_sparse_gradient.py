"""A table's gradient between `backward` and `step`: some distinct keys, and a row for each."""

import threading
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from .. import _core
from .._arrays.tensor import Array
from .._embeddings.updates import keys_of
from .._errors import FailedPreconditionError
from .._tables.index import Index
from .._tables.schema import ValueSchema
from ._dispatch import (
    PickledAsPlain,
    call_plain,
    eager,
    name_of,
    names,
    no_arithmetic,
    tensors_in,
    untraced,
)
from ._protocol import TableProtocol

_OTHER_ROWS = names("_base T mT t transpose mm matmul __matmul__")
"""These may give a matrix of the same shape whose rows are not those of the keys."""
_COALESCE_RATIO = 4
"""How many times larger than their sum so far the terms may grow before they are added to it."""


@dataclass(frozen=True, eq=False)
class GradientKeys:
    """The distinct keys that the rows of a gradient belong to."""

    distinct: _core.DistinctKeys
    schema: ValueSchema
    read_zeros: bool
    """Whether one of them read zeros for lack of a row, and not the vector that it would get."""

    @property
    def count(self) -> int:
        return len(self.distinct)

    def equals(self, other: "GradientKeys") -> bool:
        if self is other or (self.count, self.schema.key) != (other.count, other.schema.key):
            return self is other
        index = Index(self.schema.key_dtype, key_shape=self.schema.key.shape)
        ours, theirs = (index.add(keys_of(one.distinct, one.schema)) for one in (self, other))
        return np.array_equal(ours, theirs)


@untraced
class Gradient(PickledAsPlain):
    """What `.grad` gives: the rows, which know their keys so that no others are mixed with them.

    A result of the same shape keeps the keys.
    """

    _keys: GradientKeys
    _was_zeroed = False
    """Whether `zero_grad` has been by. A gradient that merely comes to zero still has its keys."""
    _origin: "Gradient | None" = None
    """The gradient that this one is a detached view of."""

    @classmethod
    def of(cls, rows: torch.Tensor, keys: GradientKeys, was_zeroed: bool = False) -> "Gradient":
        gradient: Gradient = call_plain(torch.Tensor.as_subclass, rows, cls)
        gradient._keys, gradient._was_zeroed = keys, was_zeroed
        return gradient

    @eager
    def zero_(self) -> "Gradient":
        self.plain().zero_()
        self._was_zeroed = (self if self._origin is None else self._origin)._was_zeroed = True
        return self

    def detach_(self) -> "Gradient":
        return self  # `zero_grad` asks this, which torch refuses for a view

    def __deepcopy__(self, memo: dict[int, Any]) -> "Gradient":
        return Gradient.of(self.plain().clone(), self._keys, self._was_zeroed)

    @classmethod
    @eager
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(one not in (cls, torch.Tensor) for one in types):
            return NotImplemented  # which leaves a table's parameter to refuse
        kwargs, name = kwargs or {}, name_of(func)
        if (getattr(func, "__module__", None) or "").startswith("torch.distributed"):
            raise FailedPreconditionError(
                f"{name} cannot take a table's gradient, which backward averages over the ranks "
                "by itself. Give it only the gradients of ndtable.torch.dense_parameters(model)"
            )
        if name.startswith(("_foreach_", "_amp_foreach_")):
            for operands in zip(*(one for one in args if isinstance(one, list | tuple))):  # noqa: B905
                _first_gradient(name, operands)
            return call_plain(func, *args, **kwargs)
        first = _first_gradient(name, [*args, *kwargs.values()])
        result = call_plain(func, *args, **kwargs)
        if first is None or type(result) is not torch.Tensor or result.ndim != 2:
            return result
        if len(result) != max(first._keys.count, 1) or name in _OTHER_ROWS:
            return result
        gradient = cls.of(result, first._keys, first._was_zeroed)
        if name in ("data", "detach"):
            gradient._origin = first if first._origin is None else first._origin
        return gradient


def _first_gradient(name: str, operands: Any) -> Gradient | None:
    """An operation pairs up the rows of its `operands`, so the rest must have the same keys."""
    first = None
    for one in tensors_in(operands):
        if not isinstance(one, Gradient):
            if one.ndim == 2 and not len(one):  # made in the shape of the parameter
                raise no_arithmetic(name)
        elif first is None:
            first = one
        elif not first._keys.equals(one._keys):
            raise FailedPreconditionError(
                f"{name} cannot combine gradients whose rows belong to different keys. "
                "To add them up, call backward for each with no zero_grad between"
            )
    return first


class _FirstOrderOnly(torch.autograd.Function):
    """Ties a gradient to the graph that `create_graph` made, to refuse a pass through it."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, *upstream: torch.Tensor) -> torch.Tensor:
        return rows.clone()

    @staticmethod
    def backward(ctx: Any, grads: torch.Tensor) -> NoReturn:
        raise FailedPreconditionError(
            "The gradient of a table cannot be differentiated. Penalize that of the looked-up "
            "vectors, from torch.autograd.grad(loss, vectors, create_graph=True)"
        )


class GradientSum:
    """The terms that lookups have added. As in a sparse tensor, they are coalesced on demand.

    They stay in Rust, as float32 in main memory, until `get` is asked for a tensor. Among several
    ranks, `receive` replaces this rank's `own` terms with the mean of all.
    """

    def __init__(self, table: TableProtocol, like: torch.Tensor) -> None:
        # In a cyclic pickle the table has no schema yet.
        self._lock, self._table = threading.RLock(), table
        self._last_count = self._growths = 0
        self.clear()
        self.move(like)

    def clear(self) -> None:
        self._grad: Gradient | None = None
        """The sum that `get` last gave, which torch may since have scaled or zeroed."""
        self._term_rows, self.read_zeros = 0, False
        self._terms: list[_core.SparseGradient] = []
        self._upstream: tuple[torch.Tensor, ...] = ()
        self.has_own = self._is_averaged = False
        """Whether a term has come since the last `receive`; whether that came last."""
        self._averaged: _core.SparseGradient | None = None
        """The sum as it was before the first such term, if other ranks have it too."""
        self._is_mixed = False
        """Whether that is among the terms, which it is only if the whole sum has been asked for."""

    def add(
        self, term: _core.SparseGradient, read_zeros: bool, upstream: torch.Tensor | None
    ) -> None:
        """`read_zeros` is as in `GradientKeys`. `upstream` is the gradient that `term` was summed
        from, if that has a graph."""
        with self._lock:
            if self._grad is not None:
                self._take_back()
            if self._is_averaged:
                self._averaged, self._terms, self._is_averaged = self._coalesce(), [], False
            self.has_own = True
            self._terms.append(term)
            self.read_zeros |= read_zeros
            if upstream is not None:
                self._upstream += (upstream,)
            if len(self._terms) > 1:
                self._term_rows += len(term)
                if self._term_rows > _COALESCE_RATIO * len(self._terms[0]):
                    self._coalesce()

    def pending(self) -> _core.SparseGradient | None:
        """The sum, unless `zero_grad` has been by."""
        if self._is_float32 and len(terms := self._terms) == 1 and self._averaged is None:
            return terms[0]
        with self._lock:
            self._mix()
            if self._terms and self._is_float32:
                return self._coalesce()
            self.get()  # which rounds as a dense gradient would be
            return self._as_term()

    def own(self) -> _core.SparseGradient | None:
        """What the sum has gained since the last `receive`."""
        with self._lock:
            if self.has_own:
                self._take_back()
            if not self.has_own:
                return None
            if (averaged := self._averaged) is None or not self._is_mixed:
                return self._coalesce()
            return self._coalesce().plus([averaged.keys.with_sums(-averaged.sums())])

    def receive(self, mean: _core.SparseGradient, read_zeros: bool) -> None:
        """Take `mean` in place of `own`."""
        with self._lock:
            self._take_back()
            if self.has_own:
                self._terms = [] if self._averaged is None else [self._averaged]
            self._terms.append(mean)
            self._coalesce()
            self._averaged, self._is_averaged = None, True
            self.has_own = self._is_mixed = False
            self.read_zeros |= read_zeros
            if not self._is_float32:
                self.get()  # or only the ranks that read it would round it

    def count_growth(self) -> int:
        """How many of these calls have found more keys, since the gradient was last cleared."""
        count = len(self.pending() or ())
        self._growths = self._growths + (count > self._last_count) if count else 0
        self._last_count = count
        return self._growths

    def get(self) -> Gradient | None:
        with self._lock:
            self._mix()
            if self._terms:
                term = self._coalesce()
                with torch.inference_mode(False), torch.enable_grad():
                    rows = torch.from_numpy(term.sums()).to(self._like)
                    if not len(term):  # torch has no maximum norm of no numbers
                        rows = rows.new_zeros(1, rows.shape[1])
                    if self._upstream:
                        rows = _FirstOrderOnly.apply(rows, *self._upstream)
                    keys = GradientKeys(term.keys, self._table._table_schema, self.read_zeros)
                    self._grad = Gradient.of(rows, keys)
                self._terms = []
            return self._grad

    def set(self, grad: torch.Tensor | None) -> None:
        """Replace the gradient. A plain tensor takes the keys of the one that it replaces."""
        with self._lock:
            keyed = None if grad is None else self._with_keys(grad, self._table._table_schema)
            self._mix()
            exchange = self.has_own, self._is_averaged, self._averaged, self._is_mixed
            self.clear()
            if keyed is not None:  # `grad /= 2` comes here, and must be as `grad.div_(2)`
                self.has_own, self._is_averaged, self._averaged, self._is_mixed = exchange
            self._grad, self.read_zeros = keyed, keyed is not None and keyed._keys.read_zeros

    def _with_keys(self, grad: torch.Tensor, schema: ValueSchema) -> Gradient | None:
        if isinstance(grad, Gradient):
            if (grad._keys.schema.key, grad.shape[1:]) != (schema.key, schema.value.shape):
                raise FailedPreconditionError("The gradient is of a table of other keys or vectors")
            return grad
        now = self.get()
        if not grad.any():
            return (
                None if now is None else Gradient.of(torch.zeros_like(now.plain()), now._keys, True)
            )
        if now is None or now.shape != grad.shape:
            raise FailedPreconditionError("The gradient of a table must come from its lookups")
        return Gradient.of(grad, now._keys)

    def move(self, like: torch.Tensor) -> None:
        """Take the dtype and the device of `like`."""
        with self._lock:
            self._take_back()
            self._like, self._is_float32 = like, like.dtype == torch.float32
            if like.is_meta:
                self.clear()

    def _as_term(self) -> _core.SparseGradient | None:
        if (grad := self._grad) is None or (grad._was_zeroed and not grad.plain().any()):
            return None
        return grad._keys.distinct.with_sums(to_floats(grad.plain()[: grad._keys.count]))

    def _mix(self) -> None:
        if self._averaged is not None and not self._is_mixed:
            self._terms.insert(0, self._averaged)
            self._is_mixed = True

    def _take_back(self) -> None:
        if self._grad is None:
            return
        if (term := self._as_term()) is None:
            self.clear()
        else:
            self._grad, self._terms = None, [term]

    def _coalesce(self) -> _core.SparseGradient:
        if len(self._terms) > 1:
            self._terms, self._term_rows = [self._terms[0].plus(self._terms[1:])], 0
        return self._terms[0]


def to_floats(tensor: torch.Tensor) -> Array:
    return tensor.float().contiguous().numpy(force=True)
