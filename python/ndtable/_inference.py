"""The key type of a table that is made from its keys."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _arguments, _rules
from ._arguments import Shape
from ._errors import DTypeError, InvalidArgumentError
from ._guards import uses_numpy
from ._inputs import fields, records
from ._tensor import DTypeLike, TensorLike


class Inferred(NamedTuple):
    keys: TensorLike
    """They have been read, as a stream can be only once."""
    dtype: DTypeLike
    shape: Shape
    batch: Shape


@uses_numpy
def inferred(source: TensorLike, key_ndim: int, *, may_be_records: bool = True) -> Inferred:
    """Whatever names its fields holds records. Of other keys, the last `key_ndim` axes are one."""
    if isinstance(source, Mapping) and not _holds_columns(source):
        raise DTypeError(
            "A dict of keys to numbers is no batch of keys; pass its keys() and its values()"
        )
    source = fields.named_in(source) if may_be_records else source
    if may_be_records and isinstance(source, dict):
        if _arguments.integer("key_ndim", key_ndim):
            raise InvalidArgumentError("key_ndim must be 0 for keys that are records")
        return _inferred_records(source)
    keys = _rules.inferred_keys(source)
    rank = len(keys.shape) - _arguments.integer("key_ndim", key_ndim, 0, len(keys.shape))
    return Inferred(keys, keys.dtype, keys.shape[rank:], keys.shape[:rank])


def _holds_columns(source: Mapping[Any, Any]) -> bool:
    first = next(iter(source.values()), 0)
    return not isinstance(first, int | float | np.number)


def _inferred_records(columns: dict[str, TensorLike]) -> Inferred:
    tensors, key = {}, _rules.key_spec(None)
    for name, column in columns.items():
        with records.naming(field := key.field(name, None)):
            tensors[name] = _rules.inferred_keys(column, field.name)
    batch = next((tensor.shape for tensor in tensors.values()), ())
    return Inferred(tensors, {name: tensor.dtype for name, tensor in tensors.items()}, (), batch)
