"""All that the modules ask of a table, whatever its kind."""

from collections.abc import Hashable
from typing import Any, Protocol, runtime_checkable

from .._arrays.tensor import Array, Flags, KeysOut, Tensor, TensorLike
from .._core import Grouping
from .._embeddings.pooling import Bags
from .._tables.schema import ValueSchema


@runtime_checkable
class TableProtocol(Protocol):
    """`EmbeddingTable`, `ShardedEmbeddingTable` and `ReplicaTable` are such tables."""

    _table_schema: ValueSchema

    @property
    def _identity(self) -> Hashable:
        """What is equal for all the handles of one table."""

    @property
    def _is_local(self) -> bool:
        """Whether each process has a copy of its own."""

    @property
    def _is_trainable(self) -> bool:
        """If it is not, its modules are always frozen, and a `state_dict` has nothing of it."""

    @property
    def dim(self) -> int: ...

    @property
    def init(self) -> str: ...

    @property
    def init_scale(self) -> float: ...

    @property
    def seed(self) -> int: ...

    @property
    def step(self) -> int: ...

    def __len__(self) -> int: ...

    def contains(self, keys: TensorLike) -> Flags: ...

    def lookup(self, keys: TensorLike) -> Array: ...

    def export(self) -> tuple[KeysOut, Array]: ...

    def _read(self, keys: Tensor, bags: Bags | None, is_training: bool) -> Array:
        """`lookup`, of arguments that have been read."""

    def _read_grouped(
        self, keys: Tensor, bags: Bags | None, is_training: bool
    ) -> tuple[Array, Grouping]:
        """As `_read`, with what it takes to sum the gradients of equal keys later."""

    def _get_state(self) -> Array:
        """The bytes that stand for the table in a `state_dict`."""

    def _set_state(self, state: Array) -> None:
        """Be the table that `_get_state` gave `state` for, or raise."""

    def _copy_from(self, other: Any) -> None:
        """Be a copy of the table `other`, or raise."""
