"""Which shard a key belongs to, and cutting a batch into one part for each.

A key's shard is `(hash * count) >> 64`, so each shard owns one range of the 64-bit hashes.
Checkpoints depend on that.
"""

import math
from typing import TypeAlias

import numpy as np

from .._arrays.dtypes import RECORD
from .._arrays.packed_strings import PackedStrings
from .._arrays.tensor import Array, Tensor, of_encoded
from .._tables.schema import Schema
from .._util.arguments import Shape

Payload: TypeAlias = Array | PackedStrings | Tensor
"""Keys or values in a form that pickles with no Python object for each element."""

_NO_ROWS = np.empty(0, np.int64)


class Routes:
    """Where the keys of one batch go. Null keys go nowhere."""

    def __init__(self, schema: Schema, keys: Tensor, count: int) -> None:
        self.batch = schema.batch_of(keys)
        self.size = math.prod(self.batch)
        self._keys = keys.decoded()
        positions, ends = schema.core.split(schema.key_argument(self._keys), count)
        by_shard = enumerate(np.split(positions, ends[:-1]))
        self.positions = {shard: rows for shard, rows in by_shard if rows.size}
        """For each shard that has any keys, their rising positions in the flattened batch."""

    def keys(self, shard: int) -> Payload:
        return self.select(self._keys, shard)

    def select(self, tensor: Tensor, shard: int) -> Payload:
        """The items of `tensor`, which has one for each key, that go to `shard`."""
        shape = (self.size, *tensor.shape[len(self.batch) :])
        rows = self.positions.get(shard, _NO_ROWS)
        return _sendable(Tensor(tensor.data, tensor.dtype, shape).take(rows))

    def scatter(self, result: Array, shard: int, answer: Array, found: Array | None) -> None:
        """Write a shard's answer, or the `found` items of it, into the C-contiguous `result`."""
        if not answer.size:
            return
        answer = answer.astype(result.dtype, copy=False)
        rows, items = self.positions[shard], _items(answer, answer.shape[:1])
        if found is not None:
            rows, items = rows[found], items[found]
        _items(result, self.batch)[rows] = items


class DistinctRoutes:
    """As `Routes`, but each key goes only once. Rust pools vectors and sums gradients."""

    def __init__(self, schema: Schema, keys: Tensor, count: int, *, to_store: bool) -> None:
        self.core = schema.core.sharded_batch(schema.key_argument(keys), count, to_store=to_store)
        ends = self.core.ends.tolist()
        self._keys = of_encoded(self.core.keys, schema.key, (ends[-1],))
        self.spans = list(map(slice, [0, *ends], ends))
        """For each shard, where its keys lie among all the distinct ones."""

    def sizes(self) -> list[int]:
        return [span.stop - span.start for span in self.spans]

    def keys(self, shard: int) -> Payload:
        span = self.spans[shard]
        return _sendable(self._keys.take(np.arange(span.start, span.stop)))


def quota_of(total: int, shard: int, count: int) -> int:
    """The part of `total` that `shard` gets. The parts add up to it."""
    return total // count + (shard < total % count)


def overlapping(shard: int, count: int, other_count: int) -> range:
    """The shards, of `other_count`, that share hashes with `shard` of `count`."""
    return range(shard * other_count // count, ((shard + 1) * other_count - 1) // count + 1)


def _sendable(part: Tensor) -> Payload:
    if part.dtype == RECORD:
        return part
    return part.to_array() if isinstance(part.data, np.ndarray) else PackedStrings._wrap(part)


def _items(array: Array, batch: Shape) -> Array:
    """A view with one entry for each key. NumPy moves opaque records faster than it does rows."""
    rows = array.reshape(math.prod(batch), -1)
    if array.dtype.kind == "O":
        return rows
    return rows.view(f"V{rows.shape[1] * array.itemsize}").reshape(-1)
