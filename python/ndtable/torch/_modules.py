"""The modules of `ndtable.torch`."""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import torch

from .. import _core, _inputs
from .._arrays.tensor import DTypeLike, TensorLike
from .._embeddings import pooling
from .._embeddings.embedding_table import EmbeddingTable
from .._embeddings.replica import Replica
from .._embeddings.settings import Evict, Init, Settings
from .._errors import InvalidArgumentError
from .._inputs.ragged import read_offsets
from .._inputs.rows import Rows
from .._naming import public_in
from .._tables.schema import Schema
from .._util.arguments import ShapeLike, shape_text, shown
from ._arguments import bags_on_cpu, flat_weights, is_learned, on_cpu, seed_or_drawn
from ._dispatch import eager
from ._lookup import look_up, pool_in_torch
from ._table_module import TableModule

if TYPE_CHECKING:
    from ..distributed import ShardedEmbeddingTable

    _AnyTable = EmbeddingTable | ShardedEmbeddingTable | Replica

public = public_in("ndtable.torch")


@public
class Embedding(TableModule):
    """`nn.Embedding` for raw keys, over a new `EmbeddingTable` of the same arguments.

    With no `seed`, one is drawn from torch's generator. `process_group` has the ranks that train
    the table together.

    >>> ntt.Embedding("int64", 8)(torch.tensor([[7, 2**40, -1]])).shape
    torch.Size([1, 3, 8])
    """

    def __init__(
        self,
        key_dtype: DTypeLike,
        dim: int,
        *,
        key_shape: ShapeLike = (),
        init: Init = "uniform",
        init_scale: float = 0.05,
        seed: int | None = None,
        min_count: int = 1,
        max_rows: int | None = None,
        evict: Evict = "least_recent",
        ttl: int | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        settings = Settings(init_scale, seed_or_drawn(seed), min_count, max_rows, ttl, init, evict)
        table = EmbeddingTable(key_dtype, dim, key_shape=key_shape, **settings._asdict())
        super().__init__(table)
        self.process_group = process_group

    @classmethod
    def from_table(cls, table: "_AnyTable") -> Self:
        """A module over `table`. Those that share one share its gradient, as tied weights do.

        Parameters
        ----------
        table : EmbeddingTable, ShardedEmbeddingTable or Replica
            A module over a replica is always frozen, and follows it as it applies files.

        Returns
        -------
        Embedding
        """
        module = cls.__new__(cls)
        TableModule.__init__(module, table)
        return module

    @eager
    def forward(self, keys: TensorLike) -> torch.Tensor:
        """The vectors of the keys: `batch + key_shape` to `batch + (dim,)`."""
        keys = self.table._table_schema.query(on_cpu(keys))
        return look_up(self._parameter(), keys, None, self.training)


@public
class EmbeddingBag(TableModule):
    """`nn.EmbeddingBag` for raw keys, over a new `EmbeddingTable` of the same arguments.

    >>> ntt.EmbeddingBag("str", 8, mode="sum")([["oak", "elm"], [], ["fir"]]).shape
    torch.Size([3, 8])
    """

    def __init__(
        self,
        key_dtype: DTypeLike,
        dim: int,
        *,
        mode: Literal["sum", "mean"] = "mean",
        include_last_offset: bool = False,
        key_shape: ShapeLike = (),
        init: Init = "uniform",
        init_scale: float = 0.05,
        seed: int | None = None,
        min_count: int = 1,
        max_rows: int | None = None,
        evict: Evict = "least_recent",
        ttl: int | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        settings = Settings(init_scale, seed_or_drawn(seed), min_count, max_rows, ttl, init, evict)
        table = EmbeddingTable(key_dtype, dim, key_shape=key_shape, **settings._asdict())
        self._start(table, mode, include_last_offset)
        self.process_group = process_group

    @classmethod
    def from_table(
        cls,
        table: "_AnyTable",
        *,
        mode: Literal["sum", "mean"] = "mean",
        include_last_offset: bool = False,
    ) -> Self:
        """A module over `table`. Those that share one share its gradient, as tied weights do.

        Parameters
        ----------
        table : EmbeddingTable, ShardedEmbeddingTable or Replica
            A module over a replica is always frozen, and follows it as it applies files.
        mode, include_last_offset
            As in `nn.EmbeddingBag`.

        Returns
        -------
        EmbeddingBag
        """
        module = cls.__new__(cls)
        module._start(table, mode, include_last_offset)
        return module

    def _start(
        self, table: "_AnyTable", mode: Literal["sum", "mean"], include_last_offset: bool
    ) -> None:
        if not isinstance(mode, str) or mode not in ("sum", "mean"):
            raise InvalidArgumentError(f"mode must be 'sum' or 'mean', not {shown(mode)}")
        super().__init__(table)
        self.mode, self.include_last_offset = mode, bool(include_last_offset)

    def extra_repr(self) -> str:
        """What the module is made of."""
        return f"{self.table!r}, mode={self.mode!r}"

    @eager
    def forward(
        self, keys: TensorLike, offsets: TensorLike = None, per_sample_weights: TensorLike = None
    ) -> torch.Tensor:
        """One vector for each bag: a row of `keys`, which may be ragged, or a run of flat keys
        that begins at one of `offsets`."""
        schema, weights = self.table._table_schema, per_sample_weights
        if weights is not None and self.mode != "sum":
            raise InvalidArgumentError("per_sample_weights are only for mode='sum'")
        keys = bags_on_cpu(keys) if offsets is None else self._cut(schema, keys, offsets)
        keys, bags = pooling.read(schema, keys, self.mode, bags_on_cpu(weights))
        assert bags is not None
        if not bags.batch:
            raise InvalidArgumentError("Flat keys need offsets, which say where each bag begins")
        if is_learned(weights := flat_weights(weights)):
            return pool_in_torch(self._parameter(), keys, bags, weights, self.training)
        return look_up(self._parameter(), keys, bags, self.training)

    def _cut(self, schema: Schema, keys: TensorLike, offsets: TensorLike) -> Rows:
        values, starts = _inputs.read(on_cpu(keys), schema.key), read_offsets(on_cpu(offsets))
        if len(values.shape) != 1 + len(schema.key.shape) and values.size:
            shape = shape_text(values.shape)
            raise InvalidArgumentError(f"Keys with offsets must be flat, not of shape {shape}")
        offsets = starts if self.include_last_offset else np.append(starts, values.shape[0])
        _core.check_offsets(offsets, values.shape[0])
        return Rows(values, offsets)
