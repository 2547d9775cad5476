"""The features of a collection: where each lies in its matrix, and reading a batch for them."""

import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

import numpy as np

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.tensor import Tensor, TensorLike
from .._errors import DTypeError, Error, InvalidArgumentError
from .._inputs import fields, missing, rules
from .._tables.schema import ValueSchema
from .._util.arguments import shape_text, shown
from .._util.guards import uses_numpy
from . import pooling
from .pooling import Bags, Pooling

BatchLike: TypeAlias = Any
"""A dict of columns, a frame, an Arrow table or batch, or an integer matrix."""
Weights: TypeAlias = Mapping[str, TensorLike] | None
StoredFeatures: TypeAlias = list[dict[str, Any]]
"""The `name`, the `table` and the `pool` of each feature, as files and pickles hold them."""


class Features:
    """It knows the tables only by their schemas, and by their indices among those."""

    def __init__(
        self, tables: Mapping[str, int], schemas: Sequence[ValueSchema], pool: Mapping[str, Pooling]
    ) -> None:
        self.names, self.table_indices = list(tables), list(tables.values())
        self.schemas = [schemas[index] for index in self.table_indices]
        self.pool = {name: pool[name] for name in tables if pool.get(name) is not None}
        self.pooled = [number for number, name in enumerate(tables) if name in self.pool]
        self.labels = [repr(name) for name in tables]
        ends = list(itertools.accumulate(schema.value.elements for schema in self.schemas))
        self.slices = dict(zip(tables, map(slice, [0, *ends], ends), strict=True))
        self.output_dim = ends[-1]
        self.core = _core.Layout(
            list(zip(self.labels, self.table_indices, strict=True)), [one.core for one in schemas]
        )
        parts = (name for schema in schemas for name, _ in schema.key.fields or ())
        self._wanted = list(dict.fromkeys([*tables, *parts]))

    @classmethod
    def of_stored(cls, stored: StoredFeatures, schemas: Sequence[ValueSchema]) -> Self:
        tables, pool = ({one["name"]: one[key] for one in stored} for key in ("table", "pool"))
        return cls(tables, schemas, pool)

    def stored(self) -> StoredFeatures:
        tables = zip(self.names, self.table_indices, strict=True)
        return [{"name": name, "table": at, "pool": self.pool.get(name)} for name, at in tables]

    def numbers_of(self, table: int) -> list[int]:
        """The positions of the features that read a table."""
        return [number for number, own in enumerate(self.table_indices) if own == table]

    @contextmanager
    def naming(self, number: int) -> Iterator[None]:
        """Put the name of a feature in any error that is raised inside."""
        try:
            yield
        except Error as error:
            raise type(error)(f"Feature {self.labels[number]}: {error}") from None

    def columns_of(self, batch: BatchLike) -> list[Any]:
        """What each feature is to read, not yet converted."""
        if type(batch) is dict:
            try:
                return [batch[name] for name in self.names]
            except KeyError:
                pass
        found = fields.present_in(batch, self._wanted)
        if not isinstance(found, dict):
            return self._columns_of_matrix(found)
        return [
            found[name] if name in found else self._cross(number, found)
            for number, name in enumerate(self.names)
        ]

    def _cross(self, number: int, found: dict[str, Any]) -> dict[str, Any]:
        absent = f"Feature {self.labels[number]} has no column in the batch"
        if not (names := [name for name, _ in self.schemas[number].key.fields or ()]):
            raise InvalidArgumentError(absent)
        for name in names:
            if name not in found:
                raise InvalidArgumentError(f"{absent}, and nor has its field {shown(name)}")
        return {name: found[name] for name in names}

    @uses_numpy
    def _columns_of_matrix(self, batch: Any) -> list[Any]:
        wanted = (
            "A batch must be a dict of columns, a frame, an Arrow table or an integer matrix with "
            f"a column for each of the {len(self.names)} features"
        )
        if isinstance(batch, tuple) and not all(isinstance(row, tuple) for row in batch):
            # Columns would pass for rows whenever a batch has as many rows as features.
            raise InvalidArgumentError(
                f"{wanted}. A tuple could hold rows or columns; give rows as a list, and columns "
                "as a dict"
            )
        try:
            matrix = _inputs.read(batch, rules.key_spec(None, name="The matrix"))
        except DTypeError:
            raise DTypeError(f"{wanted}, and this {type(batch).__name__} is not one") from None
        if matrix.shape[1:] != (len(self.names),):
            raise InvalidArgumentError(f"{wanted}, but has the shape {shape_text(matrix.shape)}")
        if matrix.size and matrix.dtype not in dtypes.INTEGERS:
            raise DTypeError(f"{wanted}, but holds {matrix.dtype}")
        if matrix.out_of_range is not None:
            rules.whole(matrix, rules.key_spec(None, name="The matrix's element"))
        by_feature = matrix.decoded().transposed((1, 0))
        if matrix.nulls is None and matrix.size:
            return list(by_feature.to_array())
        rows = (by_feature.take(np.array([number])) for number in range(len(self.names)))
        return [row.reshaped(matrix.shape[:1]) if matrix.size else [] for row in rows]


class Batch:
    """The columns of one call. Each is converted only if it holds bags, or if Rust declines it."""

    def __init__(
        self,
        features: Features,
        batch: BatchLike,
        weights: Weights,
        is_stored: Sequence[bool] = (),
        unwrap: Callable[[Any], Any] = lambda column: column,
    ) -> None:
        """`is_stored` says of each table whether its keys may get rows. `unwrap` comes before a
        column is converted."""
        self._features, self._is_stored, self._unwrap = features, is_stored, unwrap
        self._weights = {} if weights is None else _checked_weights(features, weights)
        self._columns = features.columns_of(batch)
        self._tensors: dict[int, Tensor] = {}
        self._bags: list[Bags | None] = [None] * len(self._columns)
        for number in features.pooled:
            self.read(number)

    def read(self, number: int) -> tuple[Tensor, Bags | None]:
        """The keys of a feature, and any bags."""
        if number not in self._tensors:
            with self._features.naming(number):
                self._convert(number)
        return self._tensors[number], self._bags[number]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of a binding that takes the columns and the bags, and then `arguments`."""
        result = function(self._columns, self._bags, *arguments)
        if type(result) is list:
            for number in result:
                self.read(number)
            result = function(self._columns, self._bags, *arguments)
        if type(result) is list:
            raise InvalidArgumentError("A column of the batch changed while it was read")
        return result

    def _convert(self, number: int) -> None:
        features = self._features
        name, schema = features.names[number], features.schemas[number]
        column, weights = self._unwrap(self._columns[number]), self._weights.get(name)
        if (pool := features.pool.get(name)) is not None:
            column, weights = missing.nan_as_null_rows(column), missing.nan_as_null_rows(weights)
        keys, bags = pooling.read(schema, column, pool, weights)
        if self._is_stored and self._is_stored[features.table_indices[number]]:
            keys = rules.whole(keys, schema.key, allow_nulls=True)
        if len(schema.batch_of(keys) if bags is None else bags.batch) != 1:
            item = "one key, unless pool names the feature" if bags is None else "a list of keys"
            advice = "; split any text into lists" if bags and keys.dtype == "str" else ""
            raise InvalidArgumentError(
                f"Each row of its column must hold {item}, but the column has the shape "
                f"{shape_text(keys.shape)}{advice}"
            )
        self._tensors[number], self._bags[number] = keys, bags
        self._columns[number] = schema.key_argument(keys)


def check_names(argument: str, given: object, names: Container[str]) -> Mapping[str, Any]:
    """`given`, if it is a mapping whose keys are among the `names` of the features."""
    if not isinstance(given, Mapping):
        raise DTypeError(f"{argument} must be a dict by feature, not a {type(given).__name__}")
    for name in given:
        if name not in names:
            raise InvalidArgumentError(f"{argument} names {shown(name)}, which is not a feature")
    return given


def _checked_weights(features: Features, weights: object) -> Mapping[str, Any]:
    weights = check_names("weights", weights, features.slices)
    for name, own in weights.items():
        if own is not None and (pool := features.pool.get(name)) != "sum":
            raise InvalidArgumentError(
                f"Feature {name!r}: weights are only for pool='sum', not for pool={pool!r}"
            )
    return weights
