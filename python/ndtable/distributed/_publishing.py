"""One full file from all the shards of an embedding table."""

import os
from collections.abc import Iterator

from .. import _core
from .._arrays.tensor import Array
from .._embeddings.embedding_table import EmbeddingTable
from .._util import atomic
from ._actors import Actors

_SLICE_BYTES = 8 << 20
"""Of float32 vectors."""


def publish(actors: Actors, schema: _core.Schema, dim: int, path: str, dtype: str) -> None:
    with atomic.replacing(path) as temporary, atomic.scratch_beside(path) as scratch:
        file = _core.SlicedFile(schema, dtype, scratch)
        for shard in range(actors.count):
            for rows in _slices_of(actors, shard, max(_SLICE_BYTES // (4 * dim), 1), dtype):
                file.add(rows)
        file.write(temporary, os.urandom(16).hex())


def _slices_of(actors: Actors, shard: int, length: int, dtype: str) -> Iterator[Array]:
    """The shard makes each slice while the one before it is written."""
    first, *later = actors.run(_key_slices, [(shard, (length,))])[shard]
    pending = actors.submit(_row_slice, [(shard, (first, dtype))])
    for keys in later:
        rows = pending()[shard]
        pending = actors.submit(_row_slice, [(shard, (keys, dtype))])
        yield rows
    yield pending()[shard]


def _key_slices(table: EmbeddingTable, length: int) -> list[Array]:
    return _core.key_slices(table._core, length)


def _row_slice(table: EmbeddingTable, keys: Array, dtype: str) -> Array:
    return _core.row_slice(table._core, keys, dtype)
