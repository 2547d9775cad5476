"""Code that initializes all parameters may skip a table's rows, until they are used."""

from enum import Enum

import torch

from .._errors import FailedPreconditionError
from ._dispatch import is_in_place, names, no_arithmetic
from ._protocol import TableProtocol
from ._state import is_placeholder

_RANDOM_FILLS = names(
    "uniform_ normal_ kaiming_uniform_ bernoulli_ cauchy_ exponential_ log_normal_ random_ "
    "rand randn normal"
)
_FILLS = _RANDOM_FILLS | names("zero_ fill_ constant_ copy_ data __setitem__ eye zeros ones")
_TRUNCATION = names("lt gt __lt__ __gt__")  # `trunc_normal_` tests what it has drawn


class Phase(Enum):
    NEW = 1
    FILLED = 2
    """A fill has been passed over, and so is any change that follows it."""
    USED = 3


def check_initialization(
    name: str, phase: Phase, table: TableProtocol, operands: list[torch.Tensor], *, is_target: bool
) -> None:
    """Refuse an operation on a table's parameter and other `operands`, unless it initializes."""
    if any(map(is_placeholder, operands)):
        raise FailedPreconditionError(
            "This entry of a state_dict holds none of a table's vectors. Use load_state_dict"
        )
    if not (is_target and name in _FILLS):
        if phase is not Phase.FILLED or not (name in _TRUNCATION or is_in_place(name)):
            raise no_arithmetic(name)
    elif phase is Phase.USED and (name not in _RANDOM_FILLS or len(table)):  # but for a dry run
        raise FailedPreconditionError(
            f"{name} cannot reach the vectors of a table that is in use. "
            "Set them with its insert, or give the loop ndtable.torch.dense_parameters(model)"
        )
    if any(one.numel() and one.ndim for one in operands):
        raise FailedPreconditionError("A table takes vectors with their keys, through its insert")
