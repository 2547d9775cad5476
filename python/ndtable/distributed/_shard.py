"""What runs inside each Ray actor."""

from typing import Literal

from .._errors import FailedPreconditionError
from .._hash_table import HashTable, empty_table
from .._schema import ValueSchema
from .._tensor import Array, Flags
from . import _checkpoints
from ._checkpoints import ShardFile
from ._routing import Part, overlapping

_SLICE_BYTES = 16 << 20


def closed_error() -> FailedPreconditionError:
    return FailedPreconditionError("The sharded table has been closed")


class Shard:
    """One part of a table. Ray runs its calls one at a time, so each is atomic.

    `start` and `load` do a constructor's work, as Ray reports an error in one as a dead actor.
    """

    _open_table: HashTable | None = None

    @property
    def _table(self) -> HashTable:
        if self._open_table is None:
            raise closed_error()
        return self._open_table

    def start(self, schema: ValueSchema) -> None:
        self._open_table = empty_table(schema)

    def load(self, schema: ValueSchema, files: list[ShardFile], shard: int, count: int) -> None:
        """Become `shard` of `count`, from a checkpoint of any number of files."""
        self._open_table = None  # in case this is a second attempt
        if len(files) == count:
            self._open_table = files[shard].load()
            return
        self.start(schema)
        for number in overlapping(shard, count, len(files)):
            files[number].insert_share(self._table, shard, count, _SLICE_BYTES)

    def insert(self, keys: Part, values: Part) -> None:
        self._table.insert(keys, values)

    def accumulate(self, keys: Part, values: Part, op: Literal["add", "min", "max"]) -> None:
        self._table.accumulate(keys, values, op)

    def lookup(self, keys: Part, wants_found: bool) -> tuple[Array, Flags | None]:
        if wants_found:
            return self._table.lookup(keys, return_found=True)
        return self._table.lookup(keys), None

    def contains(self, keys: Part) -> Flags:
        return self._table.contains(keys)

    def remove(self, keys: Part) -> int:
        return self._table.remove(keys)

    def export(self) -> tuple[Array, Array]:
        return self._table.export()

    def size(self) -> int:
        return len(self._table)

    def save(self, path: str) -> str:
        return _checkpoints.write_shard(self._table, path)

    def close(self) -> None:
        self._open_table = None
