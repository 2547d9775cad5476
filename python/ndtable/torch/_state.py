"""The tensors by which a `state_dict` holds a table."""

import copy
import weakref
from typing import Any

import torch

from .._errors import FailedPreconditionError
from ._dispatch import (
    PickledAsPlain,
    call_plain,
    is_in_place,
    name_of,
    names,
    no_arithmetic,
    tensors_in,
)
from ._protocol import TableProtocol

_AVERAGES = names("add __add__ __radd__ lerp stack")
_ASYNC_SAVE = (
    "If this is async_save of torch.distributed.checkpoint, its copy could not be loaded. Use "
    "save, or the DefaultStager of torch 2.9 or later"
)


class TableBytes(PickledAsPlain):
    """The extra state of a module: the bytes of its table's file."""

    _stands_for_table = True

    def __create_write_items__(self, name: str, _: object) -> list[Any]:
        """Have `torch.distributed.checkpoint` store an object, which may load at any size."""
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        return [WriteItem(MetadataIndex(name), WriteItemType.BYTE_IO)]


class Reference(PickledAsPlain):
    """The extra state of a module whose table an earlier one has saved.

    Formats that refuse shared memory see an empty tensor. Pickles hold the bytes in its place, as
    for tied weights, so that a module can be loaded without the one that it shared a table with.
    """

    __torch_function__ = torch.nn.Parameter.__torch_function__  # its results are plain
    _stands_for_table = True
    _target: torch.Tensor

    def plain(self) -> torch.Tensor:
        return self._target

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return reference_to(copy.deepcopy(self._target, memo))


def reference_to(target: torch.Tensor) -> Reference:
    reference = target.new_empty(0).as_subclass(Reference)
    reference._target = target
    return reference


def resolved(state: torch.Tensor) -> torch.Tensor:
    """The bytes that `state` holds or refers to. There are none if the link has been lost."""
    return state.plain() if isinstance(state, PickledAsPlain) else state


class Placeholder(PickledAsPlain):
    """The entry for a table's parameter, which tools that walk the parameters look for.

    A loop that averages or copies one model's entries into another's would skip the table.
    """

    _stands_for_table = True
    _sharing: "Sharing | None" = None

    def __create_chunk_list__(self) -> list[Any]:
        """`torch.distributed.checkpoint` is loading in place, which cannot reach the table."""
        if self._sharing is not None:
            self._sharing.is_half_loaded = True
        return []

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := name_of(func)) in _AVERAGES or is_in_place(name):
            operands = list(tensors_in(args))
            if len(operands) > 1 and call_plain(lambda: all(map(is_placeholder, operands))):
                error = no_arithmetic(name)
                if name == "copy_":
                    error.add_note(_ASYNC_SAVE)
                raise error
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]


def placeholder_for(like: torch.Tensor, sharing: "Sharing") -> Placeholder:
    placeholder = like.new_empty_strided(like.shape, (0, 0)).as_subclass(Placeholder)
    placeholder._sharing = sharing
    return placeholder


def is_placeholder(tensor: torch.Tensor) -> bool:
    """Its strides mark one that `torch.save` has made plain."""
    return isinstance(tensor, Placeholder) or (not tensor.numel() and tensor.stride() == (0, 0))


class Sharing:
    """Lets the modules over one table save it once in a `state_dict`, and load it once."""

    def __init__(self) -> None:
        self.is_shared = self.is_half_loaded = False
        self._saved: tuple[str, weakref.ref[torch.Tensor], tuple[int, int]] | None = None
        self._missing: list[str] | None = None
        """The missing keys of the latest `load_state_dict`, which tell that call from others."""
        self._loaded: int | None = None
        self._waiting: list[str] = []

    def check_loaded(self) -> None:
        if self.is_half_loaded:
            raise FailedPreconditionError(
                "torch.distributed.checkpoint has loaded a table into a dict, and not yet into its "
                "module. Give that dict to load_state_dict or set_state_dict"
            )

    def saved_in(self, destination: Any, table: TableProtocol) -> torch.Tensor | None:
        """The table's bytes, if `destination` has them already."""
        if self._saved is None:
            return None
        key, tensor, version = self._saved[0], self._saved[1](), self._saved[2]
        if tensor is None or destination.get(key) is not tensor or version != version_of(table):
            return None
        self.is_shared = True
        return resolved(tensor)

    def note_saved(self, destination: Any, key: str, table: TableProtocol) -> None:
        self._saved = key, weakref.ref(destination[key]), version_of(table)

    def needs_loading(self, key: str, state: torch.Tensor, missing_keys: list[str]) -> bool:
        """Whether to load `state`. An empty one is missing until the table has come."""
        if self._missing is not missing_keys:
            self._missing, self._loaded, self._waiting = missing_keys, None, []
        else:
            self.is_shared = True
        if self._loaded is None:  # or else a loader may have replaced what a reference points to
            state = resolved(state)
        if not state.numel():
            if self._loaded is None and self.is_shared:
                missing_keys.append(key)
                self._waiting.append(key)
            return not self.is_shared
        is_new, self._loaded = self._loaded != state.data_ptr(), state.data_ptr()
        while self._waiting:
            missing_keys.remove(self._waiting.pop())
        return is_new


def version_of(table: TableProtocol) -> tuple[int, int]:
    """What training changes."""
    return table.step, len(table)
