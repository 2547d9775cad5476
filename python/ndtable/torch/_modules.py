"""The modules of `ndtable.torch`."""

from typing import TYPE_CHECKING, Any, Literal, Self, TypeGuard

import numpy as np
import torch

from .. import _core, _inputs
from .._arrays.tensor import DTypeLike, TensorLike
from .._embeddings import pooling
from .._embeddings.embedding_table import EmbeddingTable
from .._embeddings.settings import Settings
from .._errors import InvalidArgumentError
from .._inputs.ragged import Ragged, has_gradient, read_offsets
from .._inputs.rows import Rows
from .._naming import public_in
from .._tables.schema import Schema
from .._util.arguments import ShapeLike, shape_text, shown
from ._dispatch import eager
from ._lookup import look_up
from ._table_module import TableModule

if TYPE_CHECKING:
    from ..distributed import ShardedEmbeddingTable

    _AnyTable = EmbeddingTable | ShardedEmbeddingTable

public = public_in("ndtable.torch")


@public
class Embedding(TableModule):
    """`nn.Embedding` for raw keys, over a new `EmbeddingTable` of the same arguments.

    With no `seed`, one is drawn from torch's generator.

    >>> ntt.Embedding("int64", 8)(torch.tensor([[7, 2**40, -1]])).shape
    torch.Size([1, 3, 8])
    """

    def __init__(
        self,
        key_dtype: DTypeLike,
        dim: int,
        *,
        key_shape: ShapeLike = (),
        init_scale: float = 0.05,
        seed: int | None = None,
        min_count: int = 1,
        max_rows: int | None = None,
        ttl: int | None = None,
    ) -> None:
        settings = Settings(init_scale, _seed_or_drawn(seed), min_count, max_rows, ttl)
        table = EmbeddingTable(key_dtype, dim, key_shape=key_shape, **settings._asdict())
        super().__init__(table)

    @classmethod
    def from_table(cls, table: "_AnyTable") -> Self:
        """A module over `table`. Those that share one share its gradient, as tied weights do."""
        module = cls.__new__(cls)
        TableModule.__init__(module, table)
        return module

    @eager
    def forward(self, keys: TensorLike) -> torch.Tensor:
        """The vectors of the keys: `batch + key_shape` to `batch + (dim,)`."""
        keys = self.table._table_schema.query(_on_cpu(keys))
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
        init_scale: float = 0.05,
        seed: int | None = None,
        min_count: int = 1,
        max_rows: int | None = None,
        ttl: int | None = None,
    ) -> None:
        settings = Settings(init_scale, _seed_or_drawn(seed), min_count, max_rows, ttl)
        table = EmbeddingTable(key_dtype, dim, key_shape=key_shape, **settings._asdict())
        self._start(table, mode, include_last_offset)

    @classmethod
    def from_table(
        cls,
        table: "_AnyTable",
        *,
        mode: Literal["sum", "mean"] = "mean",
        include_last_offset: bool = False,
    ) -> Self:
        """A module over `table`. Those that share one share its gradient, as tied weights do."""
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
        if _is_jagged(keys) and offsets is None:
            keys = keys.contiguous()
            keys = Ragged(keys.values().cpu(), keys.offsets().cpu())
            weights = weights.contiguous().values() if _is_jagged(weights) else weights
        keys = _on_cpu(keys) if offsets is None else self._cut(schema, keys, offsets)
        keys, bags = pooling.read(schema, keys, self.mode, _on_cpu(weights))
        assert bags is not None
        if not bags.batch:
            raise InvalidArgumentError("Flat keys need offsets, which say where each bag begins")
        if not _is_learned(weights):
            return look_up(self._parameter(), keys, bags, self.training)

        # The gradient of a weight needs its key's own vector, so torch does the pooling.
        dim = self.table.dim
        vectors = look_up(self._parameter(), keys, None, self.training).reshape(-1, dim)
        pooled = torch.nn.functional.embedding_bag(
            torch.arange(len(vectors), device=vectors.device),
            vectors,
            torch.tensor(bags.offsets[:-1], device=vectors.device),
            mode="sum",
            per_sample_weights=weights.reshape(-1).to(vectors),
        )
        return pooled.view(*bags.batch, dim)

    def _cut(self, schema: Schema, keys: TensorLike, offsets: TensorLike) -> Rows:
        values, starts = _inputs.read(_on_cpu(keys), schema.key), read_offsets(_on_cpu(offsets))
        if len(values.shape) != 1 + len(schema.key.shape) and values.size:
            shape = shape_text(values.shape)
            raise InvalidArgumentError(f"Keys with offsets must be flat, not of shape {shape}")
        offsets = starts if self.include_last_offset else np.append(starts, values.shape[0])
        _core.check_offsets(offsets, values.shape[0])
        return Rows(values, offsets)


def _seed_or_drawn(seed: int | None) -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu")) if seed is None else seed


def _on_cpu(source: TensorLike) -> TensorLike:
    """`source` with any tensor that it is, or has as the field of a record, in main memory."""
    if type(source) is dict:
        return {name: _on_cpu(column) for name, column in source.items()}
    if type(source) is tuple and any(isinstance(column, torch.Tensor) for column in source):
        return tuple(map(_on_cpu, source))
    return source.cpu() if isinstance(source, torch.Tensor) else source


def _is_jagged(source: TensorLike) -> TypeGuard[Any]:  # torch has no type for a jagged tensor
    return isinstance(source, torch.Tensor) and source.layout == torch.jagged


def _is_learned(weights: TensorLike) -> TypeGuard[torch.Tensor]:
    is_learned = torch.is_grad_enabled() and has_gradient(weights)
    if is_learned and not isinstance(weights, torch.Tensor):
        raise InvalidArgumentError("per_sample_weights that are learned must be one tensor")
    return is_learned
