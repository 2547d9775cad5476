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
    """A table that holds a float32 vector for each key, and trains it.

    Reading never changes the table. Only `update` and `insert` add, count and evict keys. Results
    have the same bits for any number of threads and on any CPU. Files, pickles and copies hold the
    optimizer's state too, so training resumes bit for bit.

    Parameters
    ----------
    key_dtype : dtype or dict
        The :ref:`dtype <dtypes>` of the keys.
    dim : int
        The number of floats in a vector.
    key_shape : int or tuple of int, default ()
        The shape of one key.
    init : {"uniform", "normal"}, default "uniform"
        The distribution of a key's *initial vector*, from which its row starts.
    init_scale : float, default 0.05
        Uniform numbers lie within plus or minus this. For normal ones it is the standard deviation.
    seed : int, default 0
        An initial vector depends only on the key, `seed`, `init` and `init_scale`, on every
        platform.
    min_count : int, default 1
        The number of updates that must contain a key before it gets a row. See :ref:`admission`.
    max_rows : int, optional
        The most rows that the table keeps. See :ref:`eviction`.
    evict : {"least_recent", "least_frequent"}, default "least_recent"
        Which rows are evicted first when `max_rows` is reached.
    ttl : int, optional
        The number of updates for which a row is kept after its last write.

    Raises
    ------
    DTypeError
        If `key_dtype` cannot be that of a key.
    InvalidArgumentError
        If a setting is out of range.

    Examples
    --------
    >>> table = nt.EmbeddingTable("str", 2, init_scale=0)
    >>> table.update(["oak", "elm", "oak"], [[1, 0], [0, 1], [1, 0]], nt.optim.SGD(lr=0.5))
    >>> table.lookup([["oak", "elm"], ["ash"]], pool="sum")
    array([[-1. , -0.5],
           [ 0. ,  0. ]], dtype=float32)
    """

    _KIND, _VALUE_NAME = "EmbeddingTable", "vector"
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
        """The number of updates so far, which is the table's only clock. `clear` keeps it."""
        return self._core.step

    def lookup(
        self,
        keys: TensorLike,
        *,
        pool: Pooling = None,
        weights: TensorLike = None,
        training: bool = False,
    ) -> Array:
        """Look up the vector of each key, or the pooled vector of each bag of keys.

        `table[keys]` is short for `table.lookup(keys)`.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape` or, with `pool`, :ref:`bags of keys <pooling>`.
        pool : {"sum", "mean"}, optional
            How to combine the vectors of each bag. By default nothing is pooled.
        weights : array_like, optional
            A weight for each key, with `pool="sum"` only.
        training : bool, default False
            Whether a key without a row returns its initial vector in place of zeros. A null key
            always returns zeros.

        Returns
        -------
        numpy.ndarray
            A float32 vector for each key or bag, on a last axis of length `dim`.

        Raises
        ------
        DTypeError
            If the keys do not suit the table's dtype.
        InvalidArgumentError
            If the keys have the wrong shape, or the weights do not suit the keys or `pool`.

        Examples
        --------
        >>> table = nt.EmbeddingTable("str", 2)
        >>> table.insert(["oak", "elm"], [[1, 2], [3, 4]])
        >>> table.lookup([["oak", "elm"], ["oak", "ash"]], pool="mean")
        array([[2. , 3. ],
               [0.5, 1. ]], dtype=float32)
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
        """Take one step of training.

        The gradients of equal keys are summed, and each row is updated once. A new row starts from
        its key's initial vector. Null keys are skipped.

        Parameters
        ----------
        keys, pool, weights
            As for `lookup`.
        grads : array_like
            The gradient of the loss with respect to the result of `lookup`, in the same shape.
        optimizer : ndtable.optim.SGD, Adagrad, Adam or AdamW
            The rule of the step, and its settings.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If an argument has the wrong dtype or shape, or the step would put
            :ref:`NaN or infinity <nan and infinity>` in a row.
        FailedPreconditionError
            If the table is read-only, or holds another kind of :ref:`optimizer state`.
        ResourceExhaustedError
            If this update alone needs more rows than `max_rows`.

        Examples
        --------
        >>> table = nt.EmbeddingTable("int64", 2, init_scale=0)
        >>> table.update([[7, 9]], [[4, 2]], nt.optim.SGD(lr=1), pool="mean")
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
        """Set the vector of each key, for example to start from pretrained ones.

        The rows get fresh optimizer state, and do not wait for admission. A key that repeats in the
        batch keeps its last vector. `table[keys] = vectors` does the same.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.
        vectors : array_like
            Vectors of shape `batch + (dim,)`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If an argument has the wrong dtype or shape, a key is null, or a vector is not finite.
        FailedPreconditionError
            If the table is read-only.
        ResourceExhaustedError
            If there are more distinct keys than `max_rows`.

        Examples
        --------
        >>> table = nt.EmbeddingTable("str", 2, min_count=5)
        >>> table.insert(["oak"], [[1, 2]])
        >>> table["oak"]
        array([1., 2.], dtype=float32)
        """
        if self._core.insert(keys, vectors) is NotImplemented:
            keys, vectors = self._table_schema.entries(keys, vectors)
            self._core.insert(keys.to_argument(), vectors.to_argument())

    def reset_optimizer_state(self) -> None:
        """Drop the :ref:`optimizer state` of every row, so that any optimizer can follow.

        The vectors and `step` stay as they are.

        Raises
        ------
        FailedPreconditionError
            If the table is read-only.

        Examples
        --------
        >>> table = nt.EmbeddingTable("int64", 2)
        >>> table.update([7], [[1, 1]], nt.optim.Adagrad(lr=0.1))
        >>> table.reset_optimizer_state()
        >>> table.update([7], [[1, 1]], nt.optim.Adam(lr=0.1))
        """
        self._core.reset_optimizer_state()

    def stats(self) -> dict[str, int]:
        """Count the table's rows, admissions, evictions and unknown keys.

        All the counts but the first two are totals since the table was made. They are saved with
        the table, and `clear` does not reset them. In a file from version 0.1.0 they start at zero.

        Returns
        -------
        dict of str to int
            - `"rows"`: the keys that have a row.
            - `"waiting"`: the keys that are waiting for :ref:`admission`.
            - `"admitted"`: the rows that `update` has added. Those of `insert` are not counted.
            - `"evicted"`: the rows that `max_rows` has removed.
            - `"expired"`: the rows that `ttl` has removed.
            - `"updated_keys"`: the distinct keys of each update, without nulls.
            - `"unknown_keys"`: those of them that had no row before that update.

        Examples
        --------
        >>> table = nt.EmbeddingTable("str", 1, min_count=2)
        >>> for keys in (["oak", "elm"], ["oak", "oak"]):
        ...     table.update(keys, [[1], [1]], nt.optim.SGD(lr=0.1))
        >>> stats = table.stats()
        >>> stats["rows"], stats["waiting"], stats["updated_keys"]
        (1, 1, 3)
        """
        return self._core.stats()

    def export(self) -> tuple[KeysOut, Array]:
        """Return the keys that have rows, and their vectors.

        Returns
        -------
        keys : numpy.ndarray or dict
            The keys, of shape `(n,) + key_shape`. :ref:`records` are a dict of arrays.
        vectors : numpy.ndarray
            Their vectors, of shape `(n, dim)`.

        Examples
        --------
        >>> table = nt.EmbeddingTable("int64", 2)
        >>> table[7] = [1, 2]
        >>> table.export()
        (array([7]), array([[1., 2.]], dtype=float32))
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
        """Write the keys and vectors, or what has changed in them, to a file for a `Replica`.

        The file has no training state. :ref:`full files and deltas` says when it holds every row,
        and when only the changes since the last publish.

        Parameters
        ----------
        path : str or os.PathLike
            The file to make or replace. It appears whole or not at all.
        full : bool, default False
            Whether to write a full file even if a delta would do.
        dtype : {"float32", "float16", "int8"}, default "float32"
            How the file and its replicas store the vectors. See :ref:`quantized rows`.
        arrays : mapping, optional
            Named arrays or tensors of numbers that belong to this version, such as the dense
            weights. See :ref:`published arrays`.

        Returns
        -------
        int
            The file's place in its chain: 0 for a full file, and 1, 2 and so on for deltas.

        Raises
        ------
        DTypeError
            If `dtype` is none of the three, or an array does not hold numbers.
        InvalidArgumentError
            If `dtype` cannot hold a vector. The message names its key, and nothing is published.
        FailedPreconditionError
            If it is called inside another publish of the same table, as from a signal handler.
        OSError
            As `save` does. No change is lost: the next publish holds it.

        Examples
        --------
        >>> table = nt.EmbeddingTable("int64", 2)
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
