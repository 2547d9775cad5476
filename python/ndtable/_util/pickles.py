"""The state in a pickle, which a later release may have written."""

from types import FrameType
from typing import Any

from .._errors import DataLossError, InvalidArgumentError
from .imported import is_instance


def parts(state: object, *types: type) -> tuple[Any, ...]:
    """`state`, which must be a tuple of one instance of each of `types`."""
    if isinstance(state, tuple) and len(state) == len(types) and all(map(isinstance, state, types)):
        return state
    raise DataLossError("The pickle is too new: its state has an unknown form; upgrade ndtable")


def is_torch_save(frame: FrameType) -> bool:
    """Whether `frame` pickles for the zip format of `torch.save`.

    That writes a tensor as it is, but makes several copies of `bytes`. Its legacy format would
    fill a tensor only after the table had been unpickled.
    """
    module = frame.f_globals.get("__name__")
    return module == "torch.serialization" and frame.f_code.co_name == "_save"


def table_parts(state: object) -> tuple[Any, ...]:
    """A table's file, as bytes or an array, and its other attributes."""
    file, extras = parts(state, object, dict)
    if is_instance(file, "torch", "Tensor"):
        if file.is_meta:
            raise InvalidArgumentError(
                "A table cannot be loaded onto the meta device; pass map_location='cpu'"
            )
        return file.cpu().numpy(), extras
    return parts(state, bytes, dict)
