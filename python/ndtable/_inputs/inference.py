"""The key type of a table that is made from its keys."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays.casts import advice_on_floats
from .._arrays.tensor import DTypeLike, Tensor, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._util import arguments
from .._util.arguments import Shape
from .._util.guards import uses_numpy
from .._util.imported import is_instance
from . import fields, records, rules, tuples


class InferredKeys(NamedTuple):
    keys: TensorLike
    """They have been read, as a stream can be only once."""
    dtype: DTypeLike
    shape: Shape
    batch: Shape


@uses_numpy
def infer_keys(source: TensorLike, key_ndim: int) -> InferredKeys:
    """Whatever names its fields holds records. Of other keys, the last `key_ndim` axes are one."""
    if isinstance(source, Mapping) and all(map(_is_number, source.values())):
        raise DTypeError(
            "A dict of keys to numbers is no batch of keys; pass its keys() and its values()"
        )
    key_ndim = arguments.integer("key_ndim", key_ndim, None, None)
    if not (key_ndim and is_instance(source, "pandas", "MultiIndex")):
        source = fields.named_in(source)
    if not key_ndim and (names := names_of_tuples(source)):
        spec = rules.key_spec(None)._replace(fields=tuple((name, "") for name in names))
        source = dict(zip(names, fields.columns_of(source, spec), strict=True))
    if isinstance(source, dict):
        if key_ndim:
            raise InvalidArgumentError("key_ndim must be 0 for keys that are records")
        return _inferred_records(source)
    try:
        keys = rules.keys_in_own_dtype(source)
    except DTypeError as error:
        if not _holds_tuples(source):
            raise
        raise DTypeError(f"{error}; for records, name the fields in a dict of columns") from None
    rank = len(keys.shape) - arguments.integer("key_ndim", key_ndim, 0, len(keys.shape))
    tuples.refuse_columns(source, keys.shape, keys.shape[rank:])
    return InferredKeys(keys, keys.dtype, keys.shape[rank:], keys.shape[:rank])


@uses_numpy
def infer_table_keys(source: TensorLike, key_ndim: int) -> InferredKeys:
    """As `infer_keys`, for keys that are to be stored. It names the likely cause of a null among
    whole floats, since dropping it would make a table of floats from ids that may be rounded."""
    key, spec = infer_keys(source, key_ndim), rules.key_spec(None)
    columns = key.keys.items() if isinstance(key.keys, dict) else [(None, key.keys)]
    for name, column in columns:
        assert isinstance(column, Tensor)
        if advice := advice_on_floats(column):
            numbers, nulls = column.decoded().numbers, column.nan_or_null()
            if (nulls | (numbers == np.floor(numbers))).all():
                subject = spec.name if name is None else spec.field(name, None).name
                position = nulls.argmax() // math.prod(key.shape)
                raise DTypeError(
                    f"{subject} at position {position} is null, in {column.dtype}{advice}"
                )
    return key


def names_of_tuples(source: TensorLike) -> tuple[str, ...]:
    rows = source if isinstance(source, list | tuple) else ()
    first = next((row for row in rows if row is not None), None)
    return getattr(first, "_fields", ()) if isinstance(first, tuple) else ()


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or getattr(value, "ndim", None) == 0


def _holds_tuples(source: TensorLike) -> bool:
    first = source[0] if isinstance(source, list) and source else None
    return isinstance(first, tuple) or is_instance(source, "pandas", "MultiIndex")


def _inferred_records(columns: dict[str, TensorLike]) -> InferredKeys:
    tensors, key = {}, rules.key_spec(None)
    for name, column in columns.items():
        with records.errors_naming(field := key.field(name, None)):
            tensors[name] = rules.keys_in_own_dtype(column, field.name)
    batch = next((tensor.shape for tensor in tensors.values()), ())
    dtype = {name: tensor.dtype for name, tensor in tensors.items()}
    return InferredKeys(tensors, dtype, (), batch)
