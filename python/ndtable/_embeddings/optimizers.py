"""The classes of `ndtable.optim`."""

from dataclasses import KW_ONLY, dataclass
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
        vars(self).setdefault("weight_decay", 0.0)  # a pickle of 0.1.0
        self._check()

    def _check(self, *reals: str) -> None:
        """Make the fields `reals` plain floats, so that equal settings compare and pickle alike."""
        vars(self).update({name: arguments.real(name, vars(self)[name]) for name in reals})
        object.__setattr__(self, "_checked", _core.Optimizer({self._variant: vars(self)}))


@public
@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent. Each row behaves as it would under `torch.optim.SGD`.

    It has no :ref:`state <optimizer state>`, and leaves alone any that the table holds.

    Parameters
    ----------
    lr : float
        The learning rate.
    weight_decay : float, default 0.0
        The multiple of a row's vector that is added to its gradient. See :ref:`weight decay`.

    Raises
    ------
    InvalidArgumentError
        If a setting is negative or not finite.

    Examples
    --------
    >>> table = nt.EmbeddingTable("str", 2, init_scale=0)
    >>> table.update(["oak"], [[2, 4]], nt.optim.SGD(lr=0.5))
    >>> table["oak"]
    array([-1., -2.], dtype=float32)
    """

    _variant = "Sgd"
    lr: float
    _: KW_ONLY  # torch has the momentum in this place
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        self._check("lr", "weight_decay")


@public
@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Adagrad. Each row behaves as it would under `torch.optim.Adagrad`.

    Its :ref:`state <optimizer state>` is `dim` floats for each row, or one float with `rowwise`.

    Parameters
    ----------
    lr : float
        The learning rate.
    eps : float, default 1e-10
        A term that is added to the denominator of a step.
    initial_accumulator_value : float, default 0.0
        The value from which each sum of squares starts.
    rowwise : bool, default False
        Whether a row keeps a single sum, of the mean squares of its gradients.
    weight_decay : float, default 0.0
        As for `SGD`.

    Raises
    ------
    InvalidArgumentError
        If a setting is negative or not finite.

    Examples
    --------
    >>> table = nt.EmbeddingTable("str", 2, init_scale=0)
    >>> table.update(["oak"], [[2, -4]], nt.optim.Adagrad(lr=0.5))
    >>> table["oak"]
    array([-0.5,  0.5], dtype=float32)
    """

    _variant = "Adagrad"
    lr: float
    eps: float = 1e-10
    initial_accumulator_value: float = 0.0
    rowwise: bool = False
    _: KW_ONLY
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(rowwise=bool(self.rowwise))
        self._check("lr", "eps", "initial_accumulator_value", "weight_decay")


@public
@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam. Each row behaves as a separate parameter would under `torch.optim.Adam`.

    A row counts its own steps, so the :ref:`state <optimizer state>` is `2 * dim + 1` floats for
    each row.

    Parameters
    ----------
    lr : float
        The learning rate.
    betas : tuple of float, default (0.9, 0.999)
        The decay rates of the moving averages of the gradient and of its square.
    eps : float, default 1e-8
        A term that is added to the denominator of a step.
    weight_decay : float, default 0.0
        As for `SGD`.

    Raises
    ------
    InvalidArgumentError
        If a setting is negative or not finite, or a beta is not below 1.

    Examples
    --------
    >>> table = nt.EmbeddingTable("str", 2, init_scale=0)
    >>> table.update(["oak"], [[2, -4]], nt.optim.Adam(lr=0.5))
    >>> table["oak"].round(3)
    array([-0.5,  0.5], dtype=float32)
    """

    _variant = "Adam"
    lr: float
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _check_adam(self)


@public
@dataclass(frozen=True)
class AdamW(Optimizer):
    """Adam with decoupled weight decay. Each row behaves as it would under `torch.optim.AdamW`.

    Its state is that of `Adam`, so a table can change from one to the other.

    Parameters
    ----------
    lr, betas, eps
        As for `Adam`.
    weight_decay : float, default 0.01
        Before its step, a row is multiplied by `1 - lr * weight_decay`. See :ref:`weight decay`.

    Raises
    ------
    InvalidArgumentError
        If a setting is negative or not finite, or a beta is not below 1.

    Examples
    --------
    >>> table = nt.EmbeddingTable("str", 2)
    >>> table["oak"] = [4, 8]
    >>> table.update(["oak"], [[0, 0]], nt.optim.AdamW(lr=0.5, weight_decay=0.5))
    >>> table["oak"]
    array([3., 6.], dtype=float32)
    """

    _variant = "AdamW"
    lr: float
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        _check_adam(self)


def _check_adam(rule: Adam | AdamW) -> None:
    if not isinstance(rule.betas, tuple | list) or len(rule.betas) != 2:
        raise DTypeError("betas must be a pair of numbers")
    vars(rule).update(betas=tuple(arguments.real("Each of betas", beta) for beta in rule.betas))
    rule._check("lr", "eps", "weight_decay")


def checked(optimizer: object) -> _core.Optimizer:
    if not isinstance(optimizer, Optimizer):
        kind = type(optimizer)
        raise DTypeError(
            f"optimizer must come from ndtable.optim, but is a {kind.__module__}.{kind.__name__}"
        )
    return optimizer._checked
