"""Reading the state in a pickle, which a later release may have written."""

from typing import Any

from ._errors import DataLossError


def parts(state: object, *types: type) -> tuple[Any, ...]:
    """`state`, which must be a tuple of one instance of each of `types`."""
    if isinstance(state, tuple) and len(state) == len(types) and all(map(isinstance, state, types)):
        return state
    raise DataLossError("The pickle is too new: its state has an unknown form; upgrade ndtable")
