"""A table as one of those that the ranks of a process group train together."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from .._core import table_checksum, table_version
from .._embeddings.embedding_table import EmbeddingTable
from .._embeddings.settings import MUTABLE_SETTINGS
from ._protocol import TableProtocol
from ._sparse_gradient import GradientSum

ENROLLED: "WeakKeyDictionary[Member, None]" = WeakKeyDictionary()
"""The tables that are to be trained, in an order that is the same on ranks with the same program.

A table that only some ranks have, such as a copy for evaluation, is in no optimizer and not here.
"""


class Member:
    def __init__(self, table: TableProtocol, gradient: GradientSum) -> None:
        self.table, self.gradient = table, gradient
        self.group: Any = None
        self.name = ""
        """That of its parameter in the model, if an optimizer or a wrapper has told it."""
        self.started_in: object = None
        """Stands for the group whose ranks have agreed on its `number` and its rows."""
        self.numbered_in: object = None
        """The same, but it stays when the rows are replaced."""
        self.number = -1
        self.wrapper: Callable[[], Any] = lambda: None
        """A weak reference to the `DistributedDataParallel` that it is in."""
        self.is_awaited = False
        """Whether that waits for a gradient of its parameter."""
        self.is_watched = False
        """Whether the dense parameters of its model tell of each backward pass."""
        self.replicated = table if isinstance(table, EmbeddingTable) else None
        """The table, if each rank has a copy that can be written."""
        self._checksum = ""
        self._summed_at: int | None = None
        self._stepped_to: int | None = None

    def enrol(self, name: str = "") -> None:
        self.name = self.name or name
        ENROLLED.setdefault(self)

    def restart(self) -> None:
        """Have the ranks start from rank 0's table again, as this one has been replaced."""
        self.started_in = self._summed_at = self._stepped_to = None

    def describe(self) -> str:
        """What must be equal on all ranks before any of them can take the rows of another."""
        text = f"{self.name or 'a table'} ({self.table._table_schema}"
        if self.replicated is not None:
            text += "".join(f", {name}={getattr(self.table, name)}" for name in MUTABLE_SETTINGS)
        elif not self.table._is_local:
            text += f", sharded as {self.table._identity!r}"
        return f"{text})"

    def checksum(self) -> str:
        """That of all that the table holds. It takes a pass over a table that has changed."""
        if self.replicated is not None and table_version(self.replicated._core) != self._summed_at:
            self.note_checksum(table_checksum(self.replicated._core))
        return self._checksum

    def note_checksum(self, checksum: str) -> None:
        assert self.replicated is not None
        self._checksum = checksum
        self._summed_at = self._stepped_to = table_version(self.replicated._core)

    def history(self) -> tuple[str, int] | None:
        """The checksum after the last write that was no step of all ranks, and the table's clock.

        Those steps keep equal tables equal, so they need no pass over the rows.
        """
        if self.replicated is None:
            return None
        if table_version(core := self.replicated._core) != self._stepped_to:
            self.checksum()
        return self._checksum, core.step

    def note_step(self) -> None:
        if self.replicated is not None:
            self._stepped_to = table_version(self.replicated._core)
