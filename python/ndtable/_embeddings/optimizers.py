"""The classes of `ndtable.optim`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .. import _core
from .._errors import DTypeError
from .._naming import public_in
from .._util import arguments

public = public_in("ndtable.optim")


class Optimizer:
    """A subclass's fields are those of the variant `_variant` of `Optimizer` in Rust."""

    __slots__ = ("_checked",)  # which keeps it out of `vars` and of pickles
    _checked: _core.Optimizer
    _variant: ClassVar[str]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._check()

    def _check(self, *reals: str) -> None:
        """Make the fields `reals` plain floats, so that equal settings compare and pickle alike."""
        vars(self).update({name: arguments.real(name, vars(self)[name]) for name in reals})
        object.__setattr__(self, "_checked", _core.Optimizer({self._variant: vars(self)}))


@public
@dataclass(frozen=True)
class SGD(Optimizer):
    """Each row behaves as under `torch.optim.SGD`. It needs no state.

    >>> optim.SGD(0.1)
    SGD(lr=0.1)
    """

    _variant = "Sgd"
    lr: float

    def __post_init__(self) -> None:
        self._check("lr")


@public
@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Each row behaves as under `torch.optim.Adagrad`, and has state as large as its vector.

    With `rowwise` the state is one number a row: the sum of its gradients' mean squares.

    >>> optim.Adagrad(0.05).eps
    1e-10
    """

    _variant = "Adagrad"
    lr: float
    eps: float = 1e-10
    initial_accumulator_value: float = 0.0
    rowwise: bool = False

    def __post_init__(self) -> None:
        vars(self).update(rowwise=bool(self.rowwise))
        self._check("lr", "eps", "initial_accumulator_value")


@public
@dataclass(frozen=True)
class Adam(Optimizer):
    """Each row behaves as a parameter of its own under `torch.optim.Adam`, with its own steps.

    Its state is twice as large as its vector.

    >>> optim.Adam(1e-3).betas
    (0.9, 0.999)
    """

    _variant = "Adam"
    lr: float
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise DTypeError("betas must be a pair of numbers")
        vars(self).update(betas=tuple(arguments.real("Each of betas", beta) for beta in self.betas))
        self._check("lr", "eps")


def checked(optimizer: object) -> _core.Optimizer:
    if not isinstance(optimizer, Optimizer):
        kind = type(optimizer)
        raise DTypeError(
            f"optimizer must come from ndtable.optim, but is a {kind.__module__}.{kind.__name__}"
        )
    return optimizer._checked
