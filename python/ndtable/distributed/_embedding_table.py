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
    """An `EmbeddingTable` spread over `num_shards` Ray actors, on a Ray that is already running.

    The other arguments are those of `EmbeddingTable`, and `max_rows` is divided among the shards.
    A pickled or copied handle refers to the same table, and the updates of all callers count. A
    call that needs a lost shard raises `UnavailableError`.

        ray.init()
        table = ShardedEmbeddingTable("str", 64, num_shards=4, min_count=2)
        vectors = table.lookup(bags, pool="mean", training=True)
        table.update(bags, grads, ndtable.optim.Adagrad(lr=0.05), pool="mean")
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
        """The number of updates so far, of all callers. It asks every shard."""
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
        """The vectors of the keys or bags, as `EmbeddingTable.lookup` gives them.

        Each distinct key is fetched once, and the pooling is done here.

            table.lookup([["oak", "elm"], ["ash"]], pool="mean")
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
        """One step of training, as `EmbeddingTable.update`. It advances the clock of every shard.

        The gradients of equal keys are summed here, and no part is ever applied twice. An update
        that would ruin a row is refused before any shard writes.

            table.update(["oak", "elm"], grads, ndtable.optim.SGD(lr=0.1))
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
        """Set rows, with fresh optimizer state and no admission: a warm start.

        Within a batch the last duplicate wins. `table[keys] = vectors` does the same.

            table.insert(words, pretrained)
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
        """Give every row of every shard fresh optimizer state, of no kind yet.

        It holds for all callers, so call it while none of them updates.

            table.reset_optimizer_state()
        """
        self._actors.run_all(EmbeddingTable.reset_optimizer_state)

    def stats(self) -> dict[str, int]:
        """The sums of `EmbeddingTable.stats` over all shards, for the updates of all callers.

        Returns
        -------
        dict of str to int
            Its totals last through a checkpoint, whatever number of shards loads it.
        """
        parts = self._actors.run_all(EmbeddingTable.stats)
        return {name: sum(part[name] for part in parts) for name in parts[0]}

    def publish(self, path: PathLike, *, dtype: DTypeLike = "float32") -> int:
        """Write a full file for a `Replica`, atomically, a slice at a time.

        This process holds all the keys, but no process holds all the vectors. Others may write
        meanwhile: a key that has a row throughout is in the file once, with a vector that it had.

        Parameters
        ----------
        path : str or os.PathLike
            The file to make or replace. Only this process needs to see it. Its folder needs room
            for the vectors twice while the call runs.
        dtype : {"float32", "float16", "int8"}, default "float32"
            As in `EmbeddingTable.publish`.

        Returns
        -------
        int
            0, the place of a full file in its chain.

        Raises
        ------
        InvalidArgumentError
            If `dtype` cannot hold a vector.
        UnavailableError
            If a shard is lost. After either error `path` is as it was.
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
