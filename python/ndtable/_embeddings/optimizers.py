"""The classes of `ndtable.optim`."""

import abc
from dataclasses import dataclass

from .. import _core
from .._errors import DTypeError
from .._naming import public_in
from .._util import arguments

public = public_in("ndtable.optim")


class Optimizer(abc.ABC):
    @abc.abstractmethod
    def _checked(self) -> _core.Optimizer: ...


@public
@dataclass(frozen=True)
class SGD(Optimizer):
    """Each row behaves as under `torch.optim.SGD`. It needs no state.

    >>> optim.SGD(0.1)
    SGD(lr=0.1)
    """

    lr: float

    def __post_init__(self) -> None:
        _keep_reals(self, "lr")
        self._checked()

    def _checked(self) -> _core.Optimizer:
        return _core.Optimizer.sgd(self.lr)


@public
@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Each row behaves as under `torch.optim.Adagrad`, and has state as large as its vector.

    With `rowwise` the state is one number a row: the sum of its gradients' mean squares.

    >>> optim.Adagrad(0.05).eps
    1e-10
    """

    lr: float
    eps: float = 1e-10
    initial_accumulator_value: float = 0.0
    rowwise: bool = False

    def __post_init__(self) -> None:
        _keep_reals(self, "lr", "eps", "initial_accumulator_value")
        vars(self).update(rowwise=bool(self.rowwise))
        self._checked()

    def _checked(self) -> _core.Optimizer:
        return _core.Optimizer.adagrad(
            self.lr, eps=self.eps, initial_sum=self.initial_accumulator_value, rowwise=self.rowwise
        )


@public
@dataclass(frozen=True)
class Adam(Optimizer):
    """Each row behaves as a parameter of its own under `torch.optim.Adam`, with its own steps.

    Its state is twice as large as its vector.

    >>> optim.Adam(1e-3).betas
    (0.9, 0.999)
    """

    lr: float
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        _keep_reals(self, "lr", "eps")
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise DTypeError("betas must be a pair of numbers")
        vars(self).update(betas=tuple(arguments.real("Each of betas", beta) for beta in self.betas))
        self._checked()

    def _checked(self) -> _core.Optimizer:
        return _core.Optimizer.adam(self.lr, self.betas, self.eps)


def checked(optimizer: object) -> _core.Optimizer:
    if not isinstance(optimizer, Optimizer):
        kind = type(optimizer)
        raise DTypeError(
            f"optimizer must come from ndtable.optim, but is a {kind.__module__}.{kind.__name__}"
        )
    return optimizer._checked()


def _keep_reals(optimizer: Optimizer, *names: str) -> None:
    """Make these fields plain floats, so that equal settings compare and pickle alike."""
    vars(optimizer).update({name: arguments.real(name, vars(optimizer)[name]) for name in names})
