"""`EmbeddingCollection`: many features, over many tables, in one call."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NoReturn

from .. import _core
from .._arrays.tensor import Array, Spec, TensorLike
from .._errors import DTypeError, Error, FailedPreconditionError, InvalidArgumentError
from .._inputs import rules
from .._naming import public
from .._util.arguments import ShapeLike, shown
from . import optimizers
from .collection_files import CollectionFiles
from .embedding_table import EmbeddingTable
from .features import Batch, BatchLike, Features, Weights, check_names
from .optimizers import Optimizer
from .settings import Evict, HasSettings, Init, Settings
from .updates import update_all, wait_for_all


@public
class EmbeddingCollection(CollectionFiles):
    """The embedding tables of a model. A batch of named columns goes in, and one matrix comes out.

    Parameters
    ----------
    features : dict
        Maps the name of each feature to a key dtype or to a table. For a key dtype, the collection
        makes a table. A table of your own may be local or sharded, keeps its own `dim` and
        settings, and may be shared by several features.
    dim : int, optional
        The number of floats in a vector, for each table that the collection makes.
    pool : dict, optional
        Maps each feature whose column holds :ref:`bags of keys <pooling>` to "sum" or "mean".
    key_shape, init, init_scale, seed, min_count, max_rows, evict, ttl
        As for `EmbeddingTable`. They apply separately to each table that the collection makes. A
        table's own seed comes from `seed` and the feature's name, so equal keys of two features
        have different initial vectors.

    Raises
    ------
    DTypeError
        If a name is not text, or a feature has neither a key dtype nor an embedding table.
    InvalidArgumentError
        If there is no feature, `dim` is needed and missing, or `pool` names an unknown feature.

    Examples
    --------
    >>> features = nt.EmbeddingCollection({"user": "int64", "tags": "str"}, 4, pool={"tags": "sum"})
    >>> features.lookup({"user": [7, 9], "tags": [["oak", "elm"], []]}).shape
    (2, 8)
    """

    def __init__(
        self,
        features: Mapping[str, Any],
        dim: int | None = None,
        *,
        pool: Mapping[str, Literal["sum", "mean"] | None] | None = None,
        key_shape: ShapeLike = (),
        init: Init = "uniform",
        init_scale: float = 0.05,
        seed: int = 0,
        min_count: int = 1,
        max_rows: int | None = None,
        evict: Evict = "least_recent",
        ttl: int | None = None,
    ) -> None:
        settings = Settings(init_scale, seed, min_count, max_rows, ttl, init, evict).checked()
        if not isinstance(features, Mapping):
            raise DTypeError(
                f"features must be a dict of key dtypes or tables, not a {type(features).__name__}"
            )
        if not features:
            raise InvalidArgumentError("A collection needs at least one feature")
        tables = {
            name: _table_for(name, given, dim, key_shape, settings)
            for name, given in zip(map(_checked_name, features), features.values(), strict=True)
        }
        pool = {} if pool is None else check_names("pool", pool, tables)
        for name, mode in pool.items():
            if mode is not None and not (isinstance(mode, str) and mode in ("sum", "mean")):
                raise InvalidArgumentError(
                    f"Feature {name!r}: pool must be 'sum', 'mean' or None, not {shown(mode)}"
                )
        distinct: dict[Any, Any] = {}
        for table in tables.values():
            distinct.setdefault(table._identity, table)
        index_of = {identity: index for index, identity in enumerate(distinct)}
        self._tables: list[Any] = list(distinct.values())
        self._features = Features(
            {name: index_of[table._identity] for name, table in tables.items()},
            [table._table_schema for table in self._tables],
            pool,
        )

    @property
    def tables(self) -> Mapping[str, EmbeddingTable | Any]:
        """The table of each feature, by name. The mapping is read-only, but the tables are not."""
        names, indices = self._features.names, self._features.table_indices
        return MappingProxyType(
            dict(zip(names, map(self._tables.__getitem__, indices), strict=True))
        )

    @property
    def slices(self) -> Mapping[str, slice]:
        """The columns that each feature fills in the result of `lookup`, as a read-only mapping."""
        return MappingProxyType(self._features.slices)

    @property
    def output_dim(self) -> int:
        """The number of columns in the result of `lookup`."""
        return self._features.output_dim

    @property
    def nbytes(self) -> int:
        """The bytes that all the tables hold or map. It raises if a table is sharded."""
        return sum(table.nbytes for table in self._local_tables("nbytes"))

    def lookup(self, batch: BatchLike, *, weights: Weights = None, training: bool = False) -> Array:
        """Look up every feature, and put the vectors side by side.

        Parameters
        ----------
        batch : dict, data frame, Arrow table or integer matrix
            A column for each feature. See :ref:`batches of features`.
        weights : dict, optional
            Maps features that are pooled by "sum" to a weight for each of their keys.
        training : bool, default False
            Whether a key without a row returns its initial vector in place of zeros.

        Returns
        -------
        numpy.ndarray
            A float32 matrix of shape `(rows, output_dim)`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If a column is missing, or has the wrong length or dtype. The message names the feature.

        Examples
        --------
        >>> features = nt.EmbeddingCollection({"user": "int64", "item": "int64"}, 2)
        >>> features.tables["item"][40] = [1, 2]
        >>> features.lookup({"user": [7], "item": [40]})
        array([[0., 0., 1., 2.]], dtype=float32)
        """
        features, is_training = self._features, [bool(training)] * len(self._tables)
        return look_up(features, self._tables, Batch(features, batch, weights), is_training, [])[0]

    def update(
        self,
        batch: BatchLike,
        grads: TensorLike,
        optimizer: Optimizer | Mapping[str, Optimizer],
        *,
        weights: Weights = None,
    ) -> None:
        """Take one step of training on every table.

        Each table gets, bit for bit, what its own `EmbeddingTable.update` would do. A table that
        features share gets one update, with their keys in the order of the features.

        Parameters
        ----------
        batch, weights
            As for `lookup`.
        grads : array_like
            The gradient of the loss with respect to the result of `lookup`, in the same shape.
        optimizer : optimizer of ndtable.optim, or dict
            One optimizer for all the tables, or a dict by feature that gives each table exactly
            one.

        Raises
        ------
        DTypeError, InvalidArgumentError, FailedPreconditionError, ResourceExhaustedError
            As `lookup` and `EmbeddingTable.update` do. The message names the feature.

        Notes
        -----
        Either all the local tables change or none does, and a lookup on another thread sees all of
        an update or none of it. Sharded tables are all sent their requests before any is waited
        for. They check the update before any table changes, so only the loss of a shard can leave
        it partly applied.

        If a table's subclass overrides `update`, that method is called with the distinct keys and
        their summed gradients. Such calls are made one by one, after the checks and before the
        other tables change. If one raises, those before it are not undone.

        Examples
        --------
        >>> features = nt.EmbeddingCollection({"user": "int64", "item": "str"}, 1, init_scale=0)
        >>> features.update({"user": [7], "item": ["oak"]}, [[1, 2]], nt.optim.SGD(lr=1))
        >>> features.tables["item"]["oak"]
        array([-2.], dtype=float32)
        """
        features, tables, every = self._features, self._tables, [True] * len(self._tables)
        chosen = self._optimizers(optimizer)
        columns = Batch(features, batch, weights, every)
        _, groupings = columns.call(features.core.lookup, _cores(tables), ([], every), False)
        gradient = Spec("Gradient", "float32", (self.output_dim,))
        grads = rules.values(grads, gradient, (groupings[0].rows,)).to_array()

        def blame(index: int, error: Error) -> NoReturn:
            numbers = features.numbers_of(index)
            if isinstance(error, InvalidArgumentError):  # its position is among the distinct keys
                for number in numbers:
                    own = grads[:, features.slices[features.names[number]]].copy()
                    keys, bags = columns.read(number)
                    argument = features.schemas[number].key_argument(keys)
                    with features.naming(number):
                        core = _cores([tables[index]])[0]
                        core.update(argument, bags, own, chosen[index]._checked, dry_run=True)
            with features.naming(numbers[0]):
                raise error

        sums = _core.sum_gradients(groupings, grads)
        update_all(list(zip(tables, sums, chosen, strict=True)), blame)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {len(self._features.names)} features in "
            f"{len(self._tables)} tables, output_dim={self.output_dim}>"
        )

    def _optimizers(self, given: object) -> list[Any]:
        """The optimizer of each table."""
        if not isinstance(given, Mapping):
            optimizers.checked(given)
            return [given] * len(self._tables)
        features, chosen = self._features, dict[int, Any]()
        check_names("optimizer", given, features.slices)
        for number, name in enumerate(features.names):
            with features.naming(number):
                if name in given:
                    optimizers.checked(own := given[name])
                    if chosen.setdefault(features.table_indices[number], own) != own:
                        raise InvalidArgumentError("Features that share a table need one optimizer")
        for label, index in zip(features.labels, features.table_indices, strict=True):
            if index not in chosen:
                raise InvalidArgumentError(f"Feature {label} has no optimizer in the dict")
        return [chosen[index] for index in range(len(self._tables))]

    def _local_tables(self, call: str) -> list[EmbeddingTable]:
        for name, table in self.tables.items():
            if not table._is_local:
                raise FailedPreconditionError(
                    f"{call} needs local tables, but feature {name!r} has {table!r}"
                )
        return self._tables


def look_up(
    features: Features,
    tables: Sequence[Any],
    batch: Batch,
    is_training: list[bool],
    is_grouped: list[bool],
) -> tuple[Array, list[Any]]:
    """The matrix of a batch, and the grouping of each table that `is_grouped`."""
    flags = is_training, is_grouped
    matrix, groupings = batch.call(features.core.lookup, _cores(tables), flags, True)
    if all(table._is_local for table in tables):
        return matrix, groupings

    def submit(number: int) -> Any:
        index = features.table_indices[number]
        to_store = bool(is_grouped) and is_grouped[index]
        return tables[index]._submit_read(*read[number], is_training[index], to_store=to_store)

    def blame(number: int, error: Error) -> NoReturn:
        with features.naming(number):
            raise error

    indices = enumerate(features.table_indices)
    read = {number: batch.read(number) for number, index in indices if not tables[index]._is_local}
    for number, vectors in wait_for_all(read, submit, blame).items():
        matrix[:, features.slices[features.names[number]]] = vectors
    return matrix, groupings


def _cores(tables: Sequence[Any]) -> list[_core.EmbeddingTable]:
    """An empty table stands in for a sharded one, so that Rust checks and groups its keys too."""
    return [table._core if table._is_local else _empty_like(table) for table in tables]


def _empty_like(table: HasSettings) -> _core.EmbeddingTable:
    settings = table._get_settings()._replace(max_rows=None)
    return _core.EmbeddingTable(table._table_schema.key, table.dim, settings._asdict())


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise DTypeError(f"The name of a feature must be a str, not {shown(name)}")
    rules.strings(name, "The name of a feature")
    return str.__str__(name)  # plain text, even of an enum's member or a NumPy string


def _table_for(
    name: str, given: Any, dim: int | None, key_shape: ShapeLike, settings: Settings
) -> Any:
    if isinstance(given, HasSettings):
        return given
    if dim is None:
        raise InvalidArgumentError(
            f"Feature {name!r} needs an EmbeddingTable, or a key dtype and dim, but has only "
            f"{shown(given)}"
        )
    import hashlib  # it loads OpenSSL, which is a tenth of the time of importing ndtable

    digest = hashlib.blake2b(name.encode(), digest_size=8, key=settings.seed.to_bytes(8, "little"))
    own = settings._replace(seed=int.from_bytes(digest.digest(), "little"))
    try:
        return EmbeddingTable(given, dim, key_shape=key_shape, **own._asdict())
    except Error as error:
        raise type(error)(f"Feature {name!r}: {error}") from None
