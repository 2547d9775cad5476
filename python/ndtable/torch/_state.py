"""The tensors by which a `state_dict` holds a table."""

import copy
import weakref
from typing import Any, NamedTuple

import torch

from ._dispatch import call_plain, is_in_place, name_of, no_arithmetic, tensors_in
from ._protocol import ModuleTable


class _SavedPlain(torch.Tensor):
    """It is pickled as a plain tensor, which the default `torch.load` reads."""

    def plain(self) -> torch.Tensor:
        plain: torch.Tensor = call_plain(torch.Tensor.detach, self)
        return plain

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return copy.deepcopy(self.plain(), memo).as_subclass(type(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class TableBytes(_SavedPlain):
    """The extra state of a module: the bytes of its table's file."""

    def __create_write_items__(self, name: str, _: object) -> list[Any]:
        """Have `torch.distributed.checkpoint` store an object, which may load at any size."""
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        return [WriteItem(MetadataIndex(name), WriteItemType.BYTE_IO)]


class Placeholder(_SavedPlain):
    """The entry for a table's parameter, which tools that walk the parameters look for.

    A loop that averages or copies one model's entries into another's would pass the table by.
    """

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if is_in_place(name) and sum(isinstance(one, cls) for one in tensors_in(args)) > 1:
            raise no_arithmetic(name)
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]


class Snapshot(NamedTuple):
    """Where a table was last saved, so that the other modules over it need not save it again."""

    key: str
    tensor: "weakref.ref[torch.Tensor]"
    version: tuple[int, int]

    @classmethod
    def of(cls, table: ModuleTable, destination: Any, key: str) -> "Snapshot":
        return cls(key, weakref.ref(destination[key]), (table.step, len(table)))

    def find(self, table: ModuleTable, destination: Any) -> torch.Tensor | None:
        """The table's bytes, if `destination` has them already."""
        tensor = self.tensor()
        is_there = tensor is not None and destination.get(self.key) is tensor
        return tensor if is_there and self.version == (table.step, len(table)) else None


def reference_to(saved: torch.Tensor) -> torch.Tensor:
    """An empty view. Formats that refuse shared memory store nothing for it, while `torch.save`
    keeps the link, so that a module can be loaded without the one that it shared a table with."""
    view: torch.Tensor = call_plain(torch.narrow, saved, 0, 0, 0)
    return view


def resolved(state: torch.Tensor) -> torch.Tensor:
    """The bytes that `state` holds or refers to. There are none if the link has been lost."""
    plain: torch.Tensor = call_plain(torch.Tensor.detach, state)
    if not len(plain):
        plain.set_(plain.untyped_storage())
    return plain
