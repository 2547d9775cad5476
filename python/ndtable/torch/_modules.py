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
from .._tables.base import summary
from .._tables.schema import Schema
from .._util.arguments import ShapeLike, shape_text, shown
from ._arguments import flat_weights, is_learned, jagged_as_ragged, seed_or_drawn, takes_any_device
from ._dispatch import eager
from ._lookup import look_up, pool_in_torch
from ._table_module import TableModule

if TYPE_CHECKING:
    from ..distributed import ShardedEmbeddingTable

    _AnyTable = EmbeddingTable | ShardedEmbeddingTable | Replica

public = public_in("ndtable.torch")


@public
class Embedding(TableModule):
    """An embedding layer for raw keys, whose table grows as it trains.

    It takes the place of `torch.nn.Embedding`, and needs no vocabulary.

    Parameters
    ----------
    key_dtype, dim, key_shape, init, init_scale, min_count, max_rows, evict, ttl
        The arguments of the `ndtable.EmbeddingTable` that the module makes.
    seed : int, optional
        The seed of the initial vectors. By default it is drawn from torch's generator.
    process_group : torch.distributed.ProcessGroup, optional
        The ranks that train the table together. By default they are those of the default group.

    Raises
    ------
    DTypeError, InvalidArgumentError
        If `ndtable.EmbeddingTable` refuses an argument, or `process_group` is not a group.

    Examples
    --------
    >>> users = ntt.Embedding("int64", 8, max_rows=1_000_000)
    >>> users(torch.tensor([[7, 2**40, -1]])).shape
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
        """Make a module over an existing table.

        Modules that share a table behave like modules with tied weights. They have one gradient and
        one update, and they are frozen and moved together.

        Parameters
        ----------
        table : EmbeddingTable, ShardedEmbeddingTable or Replica
            The table, which is not copied. For a replica, see :ref:`modules over a replica`.

        Returns
        -------
        Embedding
            A module whose `.table` is `table`.

        Raises
        ------
        DTypeError
            If `table` is of another class, or is the replica of a collection.

        Examples
        --------
        >>> table = nt.EmbeddingTable("str", 8)
        >>> ntt.Embedding.from_table(table).table is table
        True
        """
        module = cls.__new__(cls)
        TableModule.__init__(module, table)
        return module

    @eager
    @takes_any_device
    def forward(self, keys: TensorLike) -> torch.Tensor:
        """Look up the vector of each key.

        Parameters
        ----------
        keys : array_like
            Any :ref:`input <inputs>` of shape `batch + key_shape`. A tensor may be on any device.

        Returns
        -------
        torch.Tensor
            The vectors, of shape `batch + (dim,)`. For keys that have no row, see
            :ref:`what a module returns`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys do not have the table's dtype or key shape.

        Examples
        --------
        >>> ntt.Embedding("str", 2).eval()(["oak"]).tolist()
        [[0.0, 0.0]]
        """
        keys = self.table._table_schema.query(keys)
        return look_up(self._parameter(), keys, None, self.training)


@public
class EmbeddingBag(TableModule):
    """An embedding layer that sums or averages the vectors of each bag of raw keys.

    It takes the place of `torch.nn.EmbeddingBag`, and needs no vocabulary.

    Parameters
    ----------
    key_dtype, dim, key_shape, init, init_scale, min_count, max_rows, evict, ttl
        The arguments of the `ndtable.EmbeddingTable` that the module makes.
    seed, process_group
        As for `Embedding`.
    mode : {"mean", "sum"}, default "mean"
        How the vectors of a bag are :ref:`pooled <pooling>`. It is also an attribute.
    include_last_offset : bool, default False
        Whether the offsets given to `forward` end with the number of keys. It is also an attribute.

    Raises
    ------
    DTypeError, InvalidArgumentError
        If `Embedding` would refuse an argument, or `mode` is neither of the two.

    Examples
    --------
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
        """Make a module over an existing table, as `Embedding.from_table` does.

        Parameters
        ----------
        table : EmbeddingTable, ShardedEmbeddingTable or Replica
            The table, which is not copied.
        mode, include_last_offset
            As for `EmbeddingBag`.

        Returns
        -------
        EmbeddingBag
            A module whose `.table` is `table`.

        Raises
        ------
        DTypeError
            If `table` is of another class, or is the replica of a collection.
        InvalidArgumentError
            If `mode` is neither "mean" nor "sum".

        Examples
        --------
        >>> items = ntt.Embedding("int64", 8)
        >>> history = ntt.EmbeddingBag.from_table(items.table, mode="sum")
        >>> torch.equal(history([[7]]), items([7]))
        True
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
        return f"{summary(self.table)}, mode={self.mode!r}"

    @eager
    @takes_any_device
    def forward(
        self, keys: TensorLike, offsets: TensorLike = None, per_sample_weights: TensorLike = None
    ) -> torch.Tensor:
        """Look up the keys, and pool the vectors of each bag.

        Parameters
        ----------
        keys : array_like
            :ref:`Bags of keys <pooling>`, or a jagged tensor. With `offsets`, a flat vector of
            keys.
        offsets : array_like of int, optional
            The position in `keys` at which each bag begins, as for `torch.nn.EmbeddingBag`.
        per_sample_weights : array_like, optional
            A weight for each key, with `mode="sum"` only. Weights that are learned must be one
            tensor.

        Returns
        -------
        torch.Tensor
            One vector for each bag. For keys that have no row, see :ref:`what a module returns`.

        Raises
        ------
        DTypeError
            If the keys do not have the table's dtype.
        InvalidArgumentError
            If flat keys come without offsets, the offsets do not rise from 0 within the keys, or
            the weights do not suit the keys or the mode.

        Examples
        --------
        >>> bags = ntt.EmbeddingBag("int64", 1, mode="sum")
        >>> bags.table[[7, 8, 9]] = [[1], [2], [4]]
        >>> bags(torch.tensor([7, 8, 9]), offsets=torch.tensor([0, 2])).tolist()
        [[3.0], [4.0]]
        """
        schema, weights = self.table._table_schema, per_sample_weights
        if weights is not None and self.mode != "sum":
            raise InvalidArgumentError("per_sample_weights are only for mode='sum'")
        keys = jagged_as_ragged(keys) if offsets is None else self._cut(schema, keys, offsets)
        keys, bags = pooling.read(schema, keys, self.mode, jagged_as_ragged(weights))
        assert bags is not None
        if not bags.batch:
            raise InvalidArgumentError("Flat keys need offsets, which say where each bag begins")
        if is_learned(weights := flat_weights(weights)):
            return pool_in_torch(self._parameter(), keys, bags, weights, self.training)
        return look_up(self._parameter(), keys, bags, self.training)

    def _cut(self, schema: Schema, keys: TensorLike, offsets: TensorLike) -> Rows:
        values, starts = _inputs.read(keys, schema.key), read_offsets(offsets)
        if len(values.shape) != 1 + len(schema.key.shape) and values.size:
            shape = shape_text(values.shape)
            raise InvalidArgumentError(f"Keys with offsets must be flat, not of shape {shape}")
        offsets = starts if self.include_last_offset else np.append(starts, values.shape[0])
        _core.check_offsets(offsets, values.shape[0])
        return Rows(values, offsets)
