"""`EmbeddingCollection` as a module."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import torch

from .._embeddings import collection as core
from .._embeddings.features import Batch, BatchLike, StoredFeatures, Weights
from .._embeddings.replica import Replica
from .._embeddings.settings import Evict, Init
from .._errors import DTypeError
from .._naming import public_in
from .._util.arguments import ShapeLike
from ._arguments import flat_weights, is_learned, jagged_as_ragged, seed_or_drawn, takes_any_device
from ._dispatch import eager
from ._lookup import begin_lookup, pool_in_torch, with_gradient
from ._parameter import TableParameter
from ._replica import tables_of
from ._table_module import TableModule


@public_in("ndtable.torch")
class EmbeddingCollection(torch.nn.Module):
    """The embedding layers of all of a model's features, looked up in one call.

    Each table has a parameter of its own, which any other module over that table shares. A
    `state_dict` names each table after its first feature.

    Parameters
    ----------
    features, dim, pool, key_shape, init, init_scale, min_count, max_rows, evict, ttl
        The arguments of the `ndtable.EmbeddingCollection` that the module makes.
    seed, process_group
        As for `Embedding`.

    Raises
    ------
    DTypeError, InvalidArgumentError
        If `ndtable.EmbeddingCollection` refuses an argument, or `process_group` is not a group.

    Examples
    --------
    >>> features = ntt.EmbeddingCollection({"user": "int64", "city": "str"}, dim=8)
    >>> features.collection.output_dim
    16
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
        seed: int | None = None,
        min_count: int = 1,
        max_rows: int | None = None,
        evict: Evict = "least_recent",
        ttl: int | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        collection = core.EmbeddingCollection(
            features,
            dim,
            pool=pool,
            key_shape=key_shape,
            init=init,
            init_scale=init_scale,
            seed=seed_or_drawn(seed),
            min_count=min_count,
            max_rows=max_rows,
            evict=evict,
            ttl=ttl,
        )
        self._start(collection)
        if process_group is not None:  # a table that was given may have one
            self.process_group = process_group

    @classmethod
    def from_collection(cls, collection: core.EmbeddingCollection | Replica) -> Self:
        """Make a module over an existing collection.

        Parameters
        ----------
        collection : ndtable.EmbeddingCollection or Replica
            The collection, which is not copied. For a replica, see :ref:`modules over a replica`.

        Returns
        -------
        EmbeddingCollection
            A module whose `.collection` is `collection`.

        Raises
        ------
        DTypeError
            If `collection` is of another class, or is the replica of a single table.

        Examples
        --------
        >>> collection = nt.EmbeddingCollection({"user": "int64"}, dim=8)
        >>> ntt.EmbeddingCollection.from_collection(collection).collection is collection
        True
        """
        if not isinstance(collection, core.EmbeddingCollection | Replica):
            raise DTypeError(
                "collection must be an EmbeddingCollection or a Replica, "
                f"not {type(collection).__name__}"
            )
        module = cls.__new__(cls)
        module._start(collection)
        return module

    def _start(self, collection: Any) -> None:
        super().__init__()
        tables = tables_of(collection) if isinstance(collection, Replica) else collection._tables
        self._collection = collection
        self._table_modules = list(map(TableModule._of_parameter, TableParameter.of_each(tables)))
        names = self._name_tables(collection._features.stored())
        for name, module in zip(names, self._table_modules, strict=True):
            # torch reserves the dot.
            self.add_module(f"table_{name.replace('%', '%25').replace('.', '%2E')}", module)

    def _name_tables(self, features: StoredFeatures) -> list[str]:
        """The name of each table's first feature, by which a `state_dict` and messages know it."""
        names: dict[int, str] = {}
        for feature in features:
            index, name = feature["table"], feature["name"]
            self._table_modules[index]._parameter()._rows.feature = names.setdefault(index, name)
        return [names[index] for index in range(len(names))]

    @property
    def collection(self) -> core.EmbeddingCollection | Any:
        """The collection, which has the `tables`, `slices` and `output_dim`, or the replica."""
        return self._collection

    @property
    def process_group(self) -> "torch.distributed.ProcessGroup | None":
        """The ranks that train the tables together, or `None` for those of the default group.

        Set it on every rank before the module is wrapped or trained. See :ref:`process groups`.
        """
        return self._table_modules[0].process_group

    @process_group.setter
    def process_group(self, group: "torch.distributed.ProcessGroup | None") -> None:
        for module in self._table_modules:
            module.process_group = group

    @eager
    @takes_any_device
    def forward(self, batch: BatchLike, weights: Weights = None) -> torch.Tensor:
        """Look up every feature, and put the vectors side by side.

        Parameters
        ----------
        batch, weights
            As for `ndtable.EmbeddingCollection.lookup`. In addition, tensors may be on any device,
            bags may be jagged tensors, and a feature's weights may be learned if they are one
            tensor.

        Returns
        -------
        torch.Tensor
            A matrix of shape `(rows, output_dim)`. For keys that have no row, see
            :ref:`what a module returns`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            As `ndtable.EmbeddingCollection.lookup` does.

        Examples
        --------
        >>> features = ntt.EmbeddingCollection({"user": "int64", "city": "str"}, dim=8)
        >>> features({"user": torch.tensor([7, 9]), "city": ["Oslo", "Lima"]}).shape
        torch.Size([2, 16])
        """
        features = self._collection._features
        parameters = [module._parameter() for module in self._table_modules]
        requires_grad, like = begin_lookup(parameters, self.training), parameters[0]._like
        neither = [False] * len(parameters)
        is_trained = requires_grad if torch.is_grad_enabled() else neither

        learned = {}
        if isinstance(weights, Mapping):
            flat = {name: flat_weights(own) for name, own in weights.items()}
            learned = {name: own for name, own in flat.items() if is_learned(own, name)}
            weights = {name: jagged_as_ragged(own) for name, own in weights.items()}
        columns = Batch(features, batch, weights, is_trained, jagged_as_ragged)
        tables = [parameter._rows.table for parameter in parameters]
        is_training = requires_grad if self.training else neither
        if is_trainable := tables[0]._is_trainable:
            matrix, groupings = core.look_up(features, tables, columns, is_training, is_trained)
        else:
            matrix, _ = columns.call(self._collection._core.lookup_features, features.core)
            groupings = []

        trained = [one for one, flag in zip(parameters, is_trained, strict=True) if flag]
        output = with_gradient(matrix, like, trained, list(filter(None, groupings)), self.training)
        for name, own in learned.items():  # the columns that it replaces get no gradient
            number = features.names.index(name)
            (keys, bags), parameter = (
                columns.read(number),
                parameters[features.table_indices[number]],
            )
            assert bags is not None
            place = features.slices[name]
            pooled = pool_in_torch(parameter, keys, bags, own, self.training)
            if not is_trainable:  # a replica may have moved on, so this gives only the gradient
                pooled = output[:, place].detach() + (pooled - pooled.detach())
            output[:, place] = pooled
        return output

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._collection!r})"

    def __getstate__(self) -> dict[str, Any]:
        """The submodules hold the tables, which may be sharded, so the collection is made anew."""
        state, collection = super().__getstate__(), self._collection  # type: ignore[no-untyped-call]
        if isinstance(collection, Replica):
            return {**state, "_collection": None}
        parts = type(collection), collection._features.stored(), collection._extras()
        return {**state, "_collection": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        tables = [module.table for module in self._table_modules]
        if state["_collection"] is None:
            self._collection = tables[0]  # the replica
        else:
            kind, features, extras = state["_collection"]
            self._collection = kind._over(features, tables)
            vars(self._collection).update(extras)
            self._name_tables(features)
