"""A `Replica` as the tables of frozen modules."""

import math
from collections.abc import Hashable
from typing import Any, NoReturn, Self

import numpy as np

from .._arrays.tensor import Array, Tensor
from .._embeddings.features import Features
from .._embeddings.pooling import Bags
from .._embeddings.replica import Replica
from .._errors import DTypeError, FailedPreconditionError


def refuse_training(*_: object) -> NoReturn:
    raise FailedPreconditionError(
        "A module over a Replica is always frozen, and its vectors change only by the replica's "
        "apply. To train or copy them, insert its export() into an EmbeddingTable"
    )


class ReplicaTable:
    """One table of a replica, as a `TableProtocol`."""

    _is_local, _is_trainable = True, False
    init, init_scale, seed, step = "uniform", 0.0, 0, 0  # as a key without a row reads zeros

    # Only training, and the copies that it makes, call these.
    contains = lookup = export = _read_grouped = _copy_from = _set_state = refuse_training

    def __init__(self, replica: Replica, index: int) -> None:
        self.replica, self.index, self._table_schema = replica, index, replica._schemas[index]
        self.dim = self._table_schema.value.elements

    @property
    def _identity(self) -> Hashable:
        return id(self.replica), self.index

    def __len__(self) -> int:
        return len(self.replica)

    def __repr__(self) -> str:
        return repr(self.replica)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy of a module follows the same replica."""
        return type(self)(self.replica, self.index)

    def _read(self, keys: Tensor, bags: Bags | None, is_training: bool) -> Array:
        core, schema = self.replica._core, self._table_schema
        if self.replica._features is None:
            vectors: Array = core.lookup(schema.key_argument(keys), bags, False)
            return vectors
        assert bags is None  # a collection pools all its features in one call
        batch, alone = schema.batch_of(keys), Features({"": self.index}, self.replica._schemas, {})
        column = schema.key_argument(keys.reshaped((math.prod(batch), *schema.key.shape)))
        matrix: Array = core.lookup_features([column], [None], alone.core)[0]
        return matrix.reshape(*batch, self.dim)

    def _get_state(self) -> Array:
        return np.empty(0, np.uint8)


def as_table(given: Any) -> Any:
    """What a module keeps for the table or the replica that it is given."""
    if not isinstance(given, Replica):
        return given
    if given._features is not None:
        raise DTypeError("This is a collection's Replica; use EmbeddingCollection.from_collection")
    return ReplicaTable(given, 0)


def as_given(table: Any) -> Any:
    """The reverse of `as_table`."""
    return table.replica if isinstance(table, ReplicaTable) else table


def tables_of(replica: Replica) -> list[ReplicaTable]:
    if replica._features is None:
        raise DTypeError("This is a table's Replica; use from_table of Embedding or EmbeddingBag")
    return [ReplicaTable(replica, index) for index in range(len(replica._schemas))]
