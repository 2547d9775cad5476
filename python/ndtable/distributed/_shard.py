"""What runs inside each Ray actor."""

from collections.abc import Callable
from typing import Any

from .._embeddings.embedding_table import EmbeddingTable
from .._errors import FailedPreconditionError
from .._tables.base import Table
from ._checkpoints import ShardFile, digest, write_shard
from ._routing import overlapping, quota_of

_SLICE_BYTES = 16 << 20
_MOST_TOKENS = 64
_READS = {
    "len",
    "attrgetter",
    "contains",
    "lookup",
    "export",
    "stats",
    "_rows_to_update",
    "_check_update",
    "_find_overflow",
    "_check_zones",
    "_key_slices",
    "_row_slice",
}


def closed_error() -> FailedPreconditionError:
    return FailedPreconditionError("The sharded table has been closed")


class Shard:
    """One part of a table. Ray runs its calls one at a time, so each is atomic.

    `start` does a constructor's work, as Ray reports an error in one as a dead actor.
    """

    _table: Table | None = None
    _checkpoints: tuple[str, ...] = ()
    """The digests of the checkpoints that hold the shard as it stands."""
    _written: str | None = None
    """The checksum of a file that does, and whose checkpoint may not be committed yet."""
    _tokens: tuple[str, ...] = ()
    """Those of the latest calls of `run_once`."""

    def start(self, template: Table, files: list[ShardFile], shard: int, count: int) -> None:
        """Become `shard` of `count`, of a table like `template` with the entries of any `files`."""
        self._table = None  # in case this is a second attempt
        self._checkpoints = (digest([file.checksum for file in files]),) if files else ()
        # A save amid a write can find two kinds of state. With those, only some shards would
        # refuse an update, so all take on the kind of `template`.
        kind = _kind_of_state(template)
        if len(files) == count and _kind_of_state(files[shard].template()) == kind:
            self._table = files[shard].load()
            return
        table = template.copy()
        if isinstance(table, EmbeddingTable) and table.max_rows is not None:
            table.max_rows = quota_of(table.max_rows, shard, count)
        for number in overlapping(shard, count, len(files)):
            files[number].insert_shard(table, shard, count, _SLICE_BYTES)
        self._table = table

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, such as `HashTable.insert`, on the table."""
        if self._table is None:
            raise closed_error()
        if function is write_shard:
            self._written = write_shard(self._table, *arguments)
            return self._written
        inner = getattr(function, "func", function)
        if getattr(inner, "__name__", type(inner).__name__) not in _READS:
            self._checkpoints, self._written = (), None
        return function(self._table, *arguments)

    def run_once(self, token: str, function: Callable[..., Any], *arguments: Any) -> None:
        """As `run`, unless another caller has done it under the same `token`."""
        if token not in self._tokens:
            self.run(function, *arguments)
            self._tokens = (token, *self._tokens[: _MOST_TOKENS - 1])

    def committed(self, checksum: str, checkpoint: str) -> None:
        """Learn that the file with `checksum` is part of `checkpoint`."""
        if checksum == self._written and checkpoint not in self._checkpoints:
            self._checkpoints += (checkpoint,)

    def checkpoints(self) -> tuple[str, ...]:
        if self._table is None:
            raise closed_error()
        return self._checkpoints

    def close(self) -> None:
        self._table = None


def _kind_of_state(table: Table) -> str | None:
    return table._core.optimizer_kind if isinstance(table, EmbeddingTable) else None
