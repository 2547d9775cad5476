"""`EmbeddingTable`: keys to vectors that are trained."""

from collections.abc import Mapping
from typing import Any

from .. import _core
from .._arrays.tensor import Array, DTypeLike, KeysOut, Tensor, TensorLike
from .._core import Grouping
from .._core import Table as CoreTable
from .._errors import DTypeError, FailedPreconditionError
from .._naming import public
from .._tables.base import Table
from .._tables.schema import Schema, ValueSchema
from .._util import arguments
from .._util.arguments import PathLike, ShapeLike
from . import optimizers, pooling, publishing
from .pooling import Bags, Pooling
from .settings import MUTABLE_SETTINGS, Evict, HasSettings, Init, Settings

SHARDED_STATE = b"ndtable sharded checkpoint "
"""How a sharded table's entry in a `state_dict` begins, where a local one's is its file."""


@public
class EmbeddingTable(Table, HasSettings):
    """A float32 vector for each key, trained a batch at a time. Only writes add and forget keys.

    Parameters
    ----------
    key_dtype : dtype or dict
        Any key dtype of a `HashTable`.
    dim : int
        The floats in a vector.
    key_shape : int or tuple of int, default ()
        The shape of one key.
    init : {"uniform", "normal"}, default "uniform"
        The distribution of a key's initial vector, from which its row starts.
    init_scale : float, default 0.05
        The bound of a uniform number, or the standard deviation of a normal one.
    seed : int, default 0
        An initial vector depends only on the key, this, `init` and `init_scale`.
    min_count : int, default 1
        A key gets its row in this update that holds it.
    max_rows : int, optional
        The most rows that a write leaves.
    evict : {"least_recent", "least_frequent"}, default "least_recent"
        Which rows go first past `max_rows`: those written longest ago, or those whose keys the
        fewest updates have held of late.
    ttl : int, optional
        The updates that a row outlives unwritten.

    Examples
    --------
    >>> table = EmbeddingTable("str", 2, init_scale=0)
    >>> table.update(["oak", "elm", "oak"], [[1, 0], [0, 1], [1, 0]], optim.SGD(lr=0.5))
    >>> table.lookup([["oak", "elm"], ["ash"]], pool="sum")
    array([[-1. , -0.5],
           [ 0. ,  0. ]], dtype=float32)
    """

    _KIND = "EmbeddingTable"
    _core: _core.EmbeddingTable
    _table_schema: ValueSchema

    def __init__(
        self,
        key_dtype: DTypeLike,
        dim: int,
        *,
        key_shape: ShapeLike = (),
        init: Init = "uniform",
        init_scale: float = 0.05,
        seed: int = 0,
        min_count: int = 1,
        max_rows: int | None = None,
        evict: Evict = "least_recent",
        ttl: int | None = None,
    ) -> None:
        key, dim = Schema.of_keys(key_dtype, key_shape).key, arguments.size("dim", dim, 1)
        settings = Settings(init_scale, seed, min_count, max_rows, ttl, init, evict).checked()
        self._set_core(_core.EmbeddingTable(key, dim, settings._asdict()))

    @property
    def step(self) -> int:
        """The number of updates so far. It is the table's only clock."""
        return self._core.step

    def lookup(
        self,
        keys: TensorLike,
        *,
        pool: Pooling = None,
        weights: TensorLike = None,
        training: bool = False,
    ) -> Array:
        """The vectors of the keys: `batch + key_shape` to `batch + (dim,)`. It changes nothing.

        A key without a row reads zeros or, with `training`, its initial vector. `pool` gives one
        vector for each row of ragged keys, or for each run along the last batch axis. `weights`,
        one a key, is for "sum".

        >>> EmbeddingTable("int64", 3).lookup([[7, 9], [8]], pool="mean").shape
        (2, 3)
        """
        if pool is None and weights is None:
            vectors = self._core.lookup(keys, None, bool(training))
            if vectors is not NotImplemented:
                return vectors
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
        """One step of training. `grads` has the shape that `lookup` gives for the same arguments.

        The gradients of equal keys are summed, and each row is updated once. Nulls are skipped.

        Raises
        ------
        InvalidArgumentError
            If a gradient or a weight is NaN or infinite, or a step would overflow float32.
        FailedPreconditionError
            If `optimizer` has state, and the rows hold that of another kind.

        Examples
        --------
        >>> table = EmbeddingTable("int64", 2, init_scale=0)
        >>> table.update([[7, 9]], [[4, 2]], optim.SGD(lr=1), pool="mean")
        >>> table[7]
        array([-2., -1.], dtype=float32)
        """
        checked, schema = optimizers.checked(optimizer), self._table_schema
        is_plain = pool is None and weights is None
        if is_plain and self._core.update(keys, None, grads, checked) is not NotImplemented:
            return
        keys, bags, grads = pooling.read_update(schema, keys, grads, pool, weights)
        self._core.update(schema.key_argument(keys), bags, grads.to_argument(), checked)

    def insert(self, keys: TensorLike, vectors: TensorLike) -> None:
        """Set rows, with fresh optimizer state and no admission: a warm start.

        Within a batch the last duplicate wins. `table[keys] = vectors` does the same.

        Raises
        ------
        InvalidArgumentError
            If a vector holds NaN or infinity.

        Examples
        --------
        >>> table = EmbeddingTable("str", 2, min_count=5)
        >>> table.insert(["oak"], [[1, 2]])
        >>> table["oak"]
        array([1., 2.], dtype=float32)
        """
        if self._core.insert(keys, vectors) is NotImplemented:
            keys, vectors = self._table_schema.entries(keys, vectors)
            self._core.insert(keys.to_argument(), vectors.to_argument())

    def reset_optimizer_state(self) -> None:
        """Give every row fresh optimizer state, of no kind yet. The vectors and `step` stay.

        Raises
        ------
        FailedPreconditionError
            If the table is read-only.

        Examples
        --------
        >>> table = EmbeddingTable("int64", 2)
        >>> table.update([7], [[1, 1]], optim.Adagrad(lr=0.1))
        >>> table.reset_optimizer_state()
        >>> table.update([7], [[1, 1]], optim.Adam(lr=0.1))
        """
        self._core.reset_optimizer_state()

    def stats(self) -> dict[str, int]:
        """What the table holds, and totals since it was made, which are saved with it.

        Returns
        -------
        dict of str to int
            `rows` and `waiting` count the keys that have a row, and those that wait for one.
            `admitted`, `evicted` and `expired` count the rows that updates have added, and that
            `max_rows` and `ttl` have removed. `updated_keys` counts the distinct keys of each
            update, and `unknown_keys` those of them that had no row.

        Examples
        --------
        >>> table = EmbeddingTable("str", 1, min_count=2)
        >>> for keys in (["oak", "elm"], ["oak", "oak"]):
        ...     table.update(keys, [[1], [1]], optim.SGD(lr=0.1))
        >>> stats = table.stats()
        >>> stats["rows"], stats["waiting"], stats["updated_keys"]
        (1, 1, 3)
        """
        return self._core.stats()

    def export(self) -> tuple[KeysOut, Array]:
        """The keys that have rows, `[n] + key_shape`, and their vectors, `[n, dim]`.

        >>> EmbeddingTable("int64", 2).export()[1].shape
        (0, 2)
        """
        return self._core.export()

    def publish(
        self,
        path: PathLike,
        *,
        full: bool = False,
        dtype: DTypeLike = "float32",
        arrays: Mapping[str, TensorLike] | None = None,
    ) -> int:
        """Write a file for a `Replica`, atomically, and return its place in its chain.

        0 is a full file, of all keys and vectors. 1, 2 and so on are deltas, of what has changed
        since the last publish. The first file of a new, loaded, copied or cleared table is full.

        Parameters
        ----------
        path : str or os.PathLike
            The file to make or replace. If it holds a whole table or a delta of this chain, the
            new file is full, so that nothing which a server needs is lost.
        full : bool, default False
            Whether to begin a new chain with a full file in any case.
        dtype : {"float32", "float16", "int8"}, default "float32"
            How the file and a replica hold the vectors. Lookups give float32. int8 keeps a scale
            and a bias for each row. A change of dtype gives a full file.
        arrays : dict, optional
            Maps names to arrays or tensors that belong to this version, such as the dense weights.
            None keeps the last ones that were given. A torch model's entries for its tables, as in
            its `state_dict`, are left out.

        Returns
        -------
        int

        Raises
        ------
        InvalidArgumentError
            If `dtype` cannot hold a vector, as float16 holds no 1e5. Nothing is published.

        Examples
        --------
        >>> table = EmbeddingTable("int64", 2)
        >>> [table.publish(f"v{number}.safetensors") for number in range(3)]
        [0, 1, 2]
        """
        model = _core.Model([], [self._core])
        return publishing.publish(self, model, path, full=full, dtype=dtype, arrays=arrays)

    def _get_settings(self) -> Settings:
        return Settings(**self._core.settings)

    def _change_settings(self, **changes: Any) -> None:
        settings = self._get_settings()._replace(**changes).checked()
        self._core.update_settings({name: getattr(settings, name) for name in changes})

    def _read(self, keys: Tensor, bags: Bags | None, is_training: bool) -> Array:
        return self._core.lookup(self._table_schema.key_argument(keys), bags, is_training)

    def _read_grouped(
        self, keys: Tensor, bags: Bags | None, is_training: bool
    ) -> tuple[Array, Grouping]:
        """As `_read`, with what it takes to sum the gradients of equal keys later."""
        return self._core.lookup_grouped(self._table_schema.key_argument(keys), bags, is_training)

    # The rest is for collections and `ndtable.torch`, whose `TableProtocol` says what each does.

    _is_local = _is_trainable = True

    @property
    def _identity(self) -> int:
        return id(self)

    def _get_state(self) -> Array:
        return self._core.to_array()

    def _set_state(self, state: Array) -> None:
        if state[: len(SHARDED_STATE)].tobytes() == SHARDED_STATE:
            raise DTypeError("Expected a local table, but the state is of a sharded one")
        self._replace_core(_core.from_bytes(state).table)

    def _copy_from(self, other: object) -> None:
        if not isinstance(other, EmbeddingTable):
            raise FailedPreconditionError(
                "A sharded table or a replica cannot be copied; insert its export()"
            )
        self._replace_core(_core.copy_table(other._core))

    def _replace_core(self, core: CoreTable) -> None:
        """Become the table `core`, but with the same limits."""
        if not isinstance(core, _core.EmbeddingTable):
            raise DTypeError(f"Expected an EmbeddingTable, but got a {core.schema.kind}")
        ours, theirs = self._table_schema, ValueSchema(core.schema)
        if (theirs.key, theirs.value) != (ours.key, ours.value):
            raise DTypeError(f"Expected a table of {ours}, but got one of {theirs}")
        settings = self._core.settings
        core.update_settings({name: settings[name] for name in MUTABLE_SETTINGS})
        self._set_core(core)
