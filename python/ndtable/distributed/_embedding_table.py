"""`ShardedEmbeddingTable`: an `EmbeddingTable` in shards."""

import math
from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from .. import _core
from .._arrays.tensor import Array, DTypeLike, Tensor, TensorLike
from .._embeddings import optimizers, pooling, publishing
from .._embeddings.embedding_table import SHARDED_STATE, EmbeddingTable
from .._embeddings.pooling import Bags, Pooling
from .._embeddings.settings import Evict, HasSettings, Init, Settings
from .._embeddings.updates import Pending
from .._errors import (
    DTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
)
from .._naming import public_in
from .._tables.schema import ValueSchema
from .._util import arguments
from .._util.arguments import PathLike, ShapeLike
from .._util.guards import uses_numpy
from . import _publishing
from ._handle import Handle
from ._routing import DistinctRoutes, Payload, quota_of


@public_in("ndtable.distributed")
class ShardedEmbeddingTable(Handle, HasSettings):
    """An `ndtable.EmbeddingTable` that is spread over the actors of a Ray cluster.

    With one caller and no `max_rows`, its vectors equal those of a local table bit for bit,
    whatever the number of shards. Its settings are read-only. It also has the `contains`, `remove`,
    `export`, `save`, `load` and `close` of a `ShardedTable`.

    Parameters
    ----------
    key_dtype, dim, key_shape, init, init_scale, seed, min_count, evict, ttl
        As for `ndtable.EmbeddingTable`. The updates of all callers count towards `min_count` and
        `ttl`.
    num_shards : int
        As for `ShardedTable`.
    max_rows : int, optional
        The most rows that the table keeps, at least `num_shards`. It is divided evenly, and each
        shard evicts by its own share.

    Raises
    ------
    FailedPreconditionError
        If Ray is not running.
    DTypeError, InvalidArgumentError
        If `ndtable.EmbeddingTable` refuses an argument, `num_shards` is out of range, or `max_rows`
        is less than it.

    Examples
    --------
    >>> tags = ShardedEmbeddingTable("str", 2, num_shards=2, init_scale=0)
    >>> tags.update([["oak", "elm"], ["oak"]], [[1, 0], [0, 1]], nt.optim.SGD(lr=1), pool="sum")
    >>> tags["oak"]
    array([-1., -1.], dtype=float32)
    """

    _NAME, _LOCAL = "ShardedEmbeddingTable", EmbeddingTable

    def __init__(
        self,
        key_dtype: DTypeLike,
        dim: int,
        *,
        num_shards: int,
        key_shape: ShapeLike = (),
        init: Init = "uniform",
        init_scale: float = 0.05,
        seed: int = 0,
        min_count: int = 1,
        max_rows: int | None = None,
        evict: Evict = "least_recent",
        ttl: int | None = None,
    ) -> None:
        settings = Settings(init_scale, seed, min_count, max_rows, ttl, init, evict)
        template = EmbeddingTable(key_dtype, dim, key_shape=key_shape, **settings._asdict())
        self._start(template, num_shards)

    def _configure(self, template: EmbeddingTable, count: int) -> None:
        if template.max_rows is not None and template.max_rows < count:
            raise InvalidArgumentError(
                f"max_rows={template.max_rows} cannot be divided among {count} shards"
            )
        self._table_schema = ValueSchema.of_entries(
            template.key_dtype, "float32", key_shape=template.key_shape, value_shape=template.dim
        )
        self._settings = template._get_settings()

    def _get_settings(self) -> Settings:
        return self._settings

    @property
    def step(self) -> int:
        """The number of updates so far, by all callers. It needs every shard to be alive."""
        steps: list[int] = self._actors.run_all(attrgetter("step"))
        return max(steps)

    @uses_numpy
    def lookup(
        self,
        keys: TensorLike,
        *,
        pool: Pooling = None,
        weights: TensorLike = None,
        training: bool = False,
    ) -> Array:
        """Look up the vector of each key, or the pooled vector of each bag of keys.

        Each distinct key is fetched once, and the calling process does the pooling.

        Parameters
        ----------
        keys, pool, weights, training
            As for `ndtable.EmbeddingTable.lookup`.

        Returns
        -------
        numpy.ndarray
            A float32 vector for each key or bag.

        Raises
        ------
        DTypeError, InvalidArgumentError
            As `ndtable.EmbeddingTable.lookup` does.

        Examples
        --------
        >>> tags = ShardedEmbeddingTable("str", 8, num_shards=1)
        >>> tags.lookup([["oak", "elm"], ["ash"]], pool="mean").shape
        (2, 8)
        """
        self._actors.check_open()
        return self._read(*pooling.read(self._table_schema, keys, pool, weights), bool(training))

    def update(
        self,
        keys: TensorLike,
        grads: TensorLike,
        optimizer: optimizers.Optimizer,
        *,
        pool: Pooling = None,
        weights: TensorLike = None,
    ) -> None:
        """Take one step of training.

        The calling process sums the gradients of equal keys before it sends them. Every update goes
        to every shard and advances its clock, so all the shards must be alive. All callers must use
        one kind of optimizer, or SGD.

        Parameters
        ----------
        keys, grads, optimizer, pool, weights
            As for `ndtable.EmbeddingTable.update`.

        Raises
        ------
        DTypeError, InvalidArgumentError, FailedPreconditionError
            As `ndtable.EmbeddingTable.update` does. A step that would put NaN or infinity in a row
            is refused before any shard writes.
        ResourceExhaustedError
            If the update needs more than one shard's share of `max_rows`. No shard changes, unless
            another caller admitted its keys meanwhile.

        Examples
        --------
        >>> tags = ShardedEmbeddingTable("str", 2, num_shards=1)
        >>> tags.update(["oak", "elm"], np.ones((2, 2)), nt.optim.SGD(lr=0.1))
        >>> len(tags), tags.step
        (2, 1)
        """
        self._submit_update(keys, grads, optimizer, pool, weights)()

    @uses_numpy
    def _submit_update(
        self,
        keys: TensorLike,
        grads: TensorLike,
        optimizer: optimizers.Optimizer,
        pool: Pooling = None,
        weights: TensorLike = None,
        token: str | None = None,
    ) -> Pending:
        self._actors.check_open()
        checked = optimizers.checked(optimizer)
        keys, bags, grads = pooling.read_update(self._table_schema, keys, grads, pool, weights)
        routes = DistinctRoutes(self._table_schema, keys, self.num_shards, to_store=True)
        if over_quota := self._over_quota(routes.sizes()):  # not all of the keys may be admitted
            calls = ((shard, (routes.keys(shard),)) for shard in over_quota)
            self._check_quotas(self._actors.run(_rows_to_update, calls))
        (gradient,) = _core.sum_gradients([routes.core.grouping(bags)], grads.to_argument())
        sums = gradient.sums()
        if not checked.is_safe_for(gradient.max_abs):
            routes.core.check_gradients(grads.to_argument(), bags)
            self._check_steps(routes, sums, optimizer)
        self._note_zones(keys)
        parts = (
            (shard, (routes.keys(shard), sums[span], optimizer))
            for shard, span in enumerate(routes.spans)
        )
        if token is not None:
            return self._actors.submit_once(token, EmbeddingTable.update, parts)
        return self._actors.submit(EmbeddingTable.update, parts)

    @uses_numpy
    def insert(self, keys: TensorLike, vectors: TensorLike) -> None:
        """Set the vector of each key. `table[keys] = vectors` does the same.

        All the shards must be alive.

        Parameters
        ----------
        keys, vectors
            As for `ndtable.EmbeddingTable.insert`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            As `ndtable.EmbeddingTable.insert` does. No shard changes.
        ResourceExhaustedError
            If the keys need more than one shard's share of `max_rows`. No shard changes.

        Examples
        --------
        >>> tags = ShardedEmbeddingTable("str", 2, num_shards=1)
        >>> tags.insert(["oak"], [[1, 2]])
        >>> tags["oak"]
        array([1., 2.], dtype=float32)
        """
        self._actors.check_open()
        keys, vectors = self._table_schema.entries(keys, vectors)
        self._table_schema.core.check_vectors(vectors.to_argument())
        routes = self._routes_to_store(keys)
        if self.max_rows is not None:
            distinct = DistinctRoutes(self._table_schema, keys, self.num_shards, to_store=False)
            self._check_quotas(dict(enumerate(distinct.sizes())))
        self._note_zones(keys)
        # All shards count every write, so that rows of different ones can be compared by age.
        self._actors.run_all(
            EmbeddingTable.insert, lambda shard: (routes.keys(shard), routes.select(vectors, shard))
        )

    def reset_optimizer_state(self) -> None:
        """Drop the :ref:`optimizer state` of every row, so that any optimizer can follow.

        It affects all callers, so call it once, while none of them is updating.

        Examples
        --------
        >>> tags = ShardedEmbeddingTable("str", 2, num_shards=1)
        >>> tags.update(["oak"], [[1, 1]], nt.optim.Adagrad(lr=0.1))
        >>> tags.reset_optimizer_state()
        >>> tags.update(["oak"], [[1, 1]], nt.optim.Adam(lr=0.1))
        """
        self._actors.run_all(EmbeddingTable.reset_optimizer_state)

    def stats(self) -> dict[str, int]:
        """Sum `ndtable.EmbeddingTable.stats` over all the shards.

        Returns
        -------
        dict of str to int
            The counts. The totals survive a checkpoint, whatever number of shards loads it.

        Examples
        --------
        >>> tags = ShardedEmbeddingTable("str", 2, num_shards=1)
        >>> tags.update(["oak", "elm"], np.ones((2, 2)), nt.optim.SGD(lr=0.1))
        >>> tags.stats()["admitted"]
        2
        """
        parts = self._actors.run_all(EmbeddingTable.stats)
        return {name: sum(part[name] for part in parts) for name in parts[0]}

    def publish(self, path: PathLike, *, dtype: DTypeLike = "float32") -> int:
        """Write a full file for a `ndtable.Replica`, atomically. No delta can follow it.

        The calling process fetches 8 MiB of vectors at a time, and holds only the keys and their
        index. Other callers may write meanwhile. A key that has a row throughout the call is in the
        file once, with a vector that it had during the call. A key that is added or removed
        meanwhile is there once or not at all.

        Parameters
        ----------
        path : str or os.PathLike
            The file to make or replace. Only the calling process needs to see it. The vectors wait
            in a scratch file beside it, so the folder needs room for them twice.
        dtype : {"float32", "float16", "int8"}, default "float32"
            As for `ndtable.EmbeddingTable.publish`.

        Returns
        -------
        int
            0, which is the place of a full file in its chain.

        Raises
        ------
        InvalidArgumentError
            If `dtype` cannot hold a vector.
        UnavailableError
            If a shard is lost. After either error, `path` is as it was.

        Examples
        --------
        >>> tags = ShardedEmbeddingTable("str", 2, num_shards=1)
        >>> tags["oak"] = [1, 2]
        >>> tags.publish("tags.safetensors")
        0
        >>> nt.Replica("tags.safetensors")["oak"]
        array([1., 2.], dtype=float32)
        """
        self._actors.check_open()
        path, dtype = arguments.path(path), publishing.parse_dtype(dtype)
        _publishing.publish(self._actors, self._table_schema.core, self.dim, path, dtype)
        return 0

    def _read(self, keys: Tensor, bags: Bags | None, is_training: bool) -> Array:
        return self._submit_read(keys, bags, is_training, to_store=False)()

    def _read_grouped(
        self, keys: Tensor, bags: Bags | None, is_training: bool
    ) -> tuple[Array, _core.Grouping]:
        routes = self._routes_to_read(keys, to_store=True)
        pending, grouping = self._fetch(routes, bags, is_training), routes.core.grouping(bags)
        return pending(), grouping

    def _submit_read(
        self, keys: Tensor, bags: Bags | None, is_training: bool, *, to_store: bool
    ) -> Callable[[], Array]:
        return self._fetch(self._routes_to_read(keys, to_store=to_store), bags, is_training)

    def _routes_to_read(self, keys: Tensor, *, to_store: bool) -> DistinctRoutes:
        routes = DistinctRoutes(self._table_schema, keys, self.num_shards, to_store=to_store)
        if to_store:  # the keys of the update may have lost their zones
            self._note_zones(keys)
        else:
            self._check_zones(keys)
        return routes

    def _fetch(
        self, routes: DistinctRoutes, bags: Bags | None, is_training: bool
    ) -> Callable[[], Array]:
        calls = ((shard, (routes.keys(shard),)) for shard, n in enumerate(routes.sizes()) if n)
        parts = self._actors.submit(partial(EmbeddingTable.lookup, training=is_training), calls)
        return lambda: routes.core.read(list(parts().values()), bags)

    def _check_steps(
        self, routes: DistinctRoutes, sums: Array, optimizer: optimizers.Optimizer
    ) -> None:
        """Have the shards try out steps that may overflow, before any of them writes."""
        found = self._actors.run_all(
            _find_overflow, lambda shard: (routes.keys(shard), sums[routes.spans[shard]], optimizer)
        )
        for span, position in zip(routes.spans, found, strict=True):
            if position is not None:
                routes.core.raise_overflow(span.start + position)

    def _over_quota(self, sizes: list[int]) -> list[int]:
        """The shards that get more keys than their share of `max_rows`."""
        return [shard for shard, size in enumerate(sizes) if size > self._quota(shard)]

    def _check_quotas(self, needed: dict[int, int]) -> None:
        """Refuse here what one shard would, or the others would have applied their parts."""
        for shard, rows in needed.items():
            if rows > (quota := self._quota(shard)):
                raise ResourceExhaustedError(
                    f"One write needs {rows} rows in shard {shard} of {self.num_shards}, "
                    f"whose share of max_rows={self.max_rows} is {quota}"
                )

    def _quota(self, shard: int) -> float:
        if self.max_rows is None:
            return math.inf
        return quota_of(self.max_rows, shard, self.num_shards)

    # The rest is for `TableProtocol` of `ndtable.torch`, and for calls on many tables.

    _is_local, _is_trainable = False, True

    @property
    def _identity(self) -> bytes:
        return self._actors.identity

    def _submit_check(
        self, keys: TensorLike, sums: Array, optimizer: optimizers.Optimizer
    ) -> Pending:
        keys, _, grads = pooling.read_update(self._table_schema, keys, sums, None, None)
        self._check_zones(keys)
        routes = self._routes_to_store(keys)
        calls = (
            (shard, (routes.keys(shard), routes.select(grads, shard), optimizer))
            for shard in range(self.num_shards)
        )
        return self._actors.submit(_check_update, calls)

    def _get_state(self) -> Array:
        if not (checkpoints := self._checkpoints()):
            raise FailedPreconditionError(
                f"A state_dict cannot hold the rows of {self!r}, which is not saved as it stands. "
                "Call the table's save first, or take the state_dict of the other modules"
            )
        return np.frombuffer(bytearray(SHARDED_STATE + b" ".join(checkpoints)), np.uint8)

    def _set_state(self, state: Array) -> None:
        if state[: len(SHARDED_STATE)].tobytes() != SHARDED_STATE:
            raise DTypeError("Expected the state of a sharded table, but got that of a local one")
        if set(self._checkpoints()).isdisjoint(state.tobytes().split()):
            raise DTypeError(
                "The table is not the one that was saved with this state. Make the module over "
                "ShardedEmbeddingTable.load of that checkpoint, and load before any write"
            )

    def _copy_from(self, other: object) -> None:
        raise FailedPreconditionError("A sharded table cannot be replaced; use its load or insert")

    def _checkpoints(self) -> list[bytes]:
        """The digests of the checkpoints that hold every shard as it stands."""
        calls = ((shard, ()) for shard in range(self.num_shards))
        first, *others = self._actors.call("checkpoints", calls).values()
        shared = (one for one in first if all(one in theirs for theirs in others))
        return [digest.encode() for digest in shared]


def _check_update(
    table: EmbeddingTable, keys: Payload, sums: Payload, optimizer: optimizers.Optimizer
) -> None:
    query, checked = table._table_schema.query_argument(keys), optimizers.checked(optimizer)
    table._core.update(query, None, np.array(sums), checked, dry_run=True)


def _find_overflow(
    table: EmbeddingTable, keys: Payload, sums: Array, optimizer: optimizers.Optimizer
) -> int | None:
    query, checked = table._table_schema.query_argument(keys), optimizers.checked(optimizer)
    return table._core.find_overflow(query, sums.copy(), checked)  # Ray need not have aligned them


def _rows_to_update(table: EmbeddingTable, keys: Payload) -> int:
    return table._core.rows_to_update(table._table_schema.query_argument(keys))
