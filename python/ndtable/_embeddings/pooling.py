"""The arguments of pooling: which keys make each bag, and their weights."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._arrays.tensor import Array, Flags, Integers, Spec, Tensor, TensorLike
from .._errors import InvalidArgumentError
from .._inputs import rules, tuples
from .._inputs.ragged import rows_of
from .._inputs.rows import even_offsets
from .._tables.schema import Schema, ValueSchema
from .._util.arguments import Shape, shape_text, shown
from .._util.guards import uses_numpy

Pooling: TypeAlias = Literal["sum", "mean"] | None

_WEIGHT = Spec("Weight", "float32")


class Bags(NamedTuple):
    offsets: Integers
    batch: Shape
    """The batch shape of the bags."""
    weights: Array | None
    is_mean: bool
    uncounted: Flags | None
    """The keys that a mean leaves out."""


@uses_numpy
def read(
    schema: Schema, keys: TensorLike, pool: object, weights: TensorLike
) -> tuple[Tensor, Bags | None]:
    """The keys of a call and, if it pools them, their bags."""
    if pool is not None and not (isinstance(pool, str) and pool in ("sum", "mean")):
        raise InvalidArgumentError(f"pool must be 'sum', 'mean' or None, not {shown(pool)}")
    if weights is not None and pool != "sum":
        raise InvalidArgumentError(f"weights are only for pool='sum', not for pool={pool!r}")
    if pool is None:
        return schema.query(keys), None

    values, offsets = rows_of(keys, schema.key)
    if offsets is None:
        tuples.refuse_columns(keys, values.shape, schema.key.shape)
    keys = schema.query(values)
    shape = schema.batch_of(keys)
    if not shape or (offsets is not None and len(shape) > 1):
        raise InvalidArgumentError(
            f"Each bag must be a list of keys of shape {shape_text(schema.key.shape)}, "
            f"but the keys have the shape {shape_text(keys.shape)}"
        )
    batch = shape[:-1] if offsets is None else (len(offsets) - 1,)
    if offsets is None:
        offsets = even_offsets(math.prod(batch), shape[-1])
    nulls = keys.given_nulls(schema.key.elements)
    weights = None if weights is None else _read_weights(weights, shape, offsets, nulls)
    return keys, Bags(offsets, batch, weights, is_mean=pool == "mean", uncounted=nulls)


def read_update(
    schema: ValueSchema, keys: TensorLike, grads: TensorLike, pool: object, weights: TensorLike
) -> tuple[Tensor, Bags | None, Tensor]:
    """As `read`, for keys that may get rows, and with a gradient for each key or bag."""
    keys, bags = read(schema, keys, pool, weights)
    keys = schema.keys_to_store(keys, allow_nulls=True)
    batch = schema.batch_of(keys) if bags is None else bags.batch
    return keys, bags, rules.values(grads, schema.value._replace(name="Gradient"), batch)


def _read_weights(
    source: TensorLike, key_batch: Shape, bag_offsets: Integers, null_keys: Flags | None
) -> Array:
    """One weight a key, in the keys' own form or flat. That of a null key may be null."""
    weights, offsets = rows_of(source, _WEIGHT)
    if offsets is None and len(weights.shape) == 2 and len(key_batch) == 1:
        offsets = even_offsets(*weights.shape)  # rows that happen to be even
        weights = weights.reshaped((weights.size,))
    if offsets is not None and weights.size and not np.array_equal(offsets, bag_offsets):
        raise InvalidArgumentError("The rows of the weights must be as long as those of the keys")
    shape = (math.prod(key_batch),) if len(weights.shape) == 1 else key_batch
    if null_keys is not None and weights.nulls is not None and weights.size == null_keys.size:
        weights = replace(weights, nulls=weights.nulls & ~null_keys)
    return rules.values(weights, _WEIGHT, shape).numbers
