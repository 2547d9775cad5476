"""Keys of several fields: each is read as a column, and Rust encodes the rows."""

import contextlib
import functools
from collections.abc import Iterable, Iterator

from .. import _core
from .._arrays import dtypes
from .._arrays.casts import cast
from .._arrays.tensor import Flags, Reader, Records, Spec, Tensor, TensorLike, if_any, of_encoded
from .._errors import InvalidArgumentError
from .._util.arguments import shape_text
from . import fields


def read(source: TensorLike, spec: Spec, read: Reader) -> Tensor:
    if isinstance(source, Tensor) and source.dtype == dtypes.RECORD:
        return source
    columns, given = [], fields.columns_of(source, spec)
    for (name, dtype), column in zip(spec.fields or (), given, strict=True):
        with errors_naming(field := spec.field(name, dtype)):
            tensor = cast(read(column, field), field)
        columns.append((field, tensor.as_keys() if spec.is_key else tensor))
    return _encoded(columns, spec)


@contextlib.contextmanager
def errors_naming(field: Spec) -> Iterator[None]:
    """Put the name of `field` in any error that is raised inside."""
    try:
        yield
    except InvalidArgumentError as error:
        if str(error).startswith(field.name):
            raise
        raise type(error)(f"{field.name}: {error}") from None


def _encoded(columns: list[tuple[Spec, Tensor]], spec: Spec) -> Records:
    (first, leading), tensors = columns[0], [tensor for _, tensor in columns]
    for field, tensor in columns:
        if tensor.shape != leading.shape:
            raise InvalidArgumentError(
                f"The columns of a record must be of one shape, but {field.name} has "
                f"{shape_text(tensor.shape)} and {first.name} has {shape_text(leading.shape)}"
            )
    flat = _core.encode_records(spec, [tensor.to_typed() for tensor in tensors])
    keys = of_encoded(flat, spec, leading.shape)
    nulls = _union(one.nulls for one in tensors)
    out_of_range = _union(one.out_of_range for one in tensors)
    given = None if out_of_range is None else _union(one.given_nulls(1) for one in tensors)
    if out_of_range is not None and given is not None:  # a key with any null field is null
        out_of_range = if_any(out_of_range & ~given)
    zones = tuple(one.zones[0] if one.zones else None for one in tensors)
    zones = () if set(zones) == {None} else zones
    return Records(
        keys.data, keys.dtype, keys.shape, nulls, out_of_range, zones=zones, columns=tuple(columns)
    )


def _union(flags: Iterable[Flags | None]) -> Flags | None:
    present = [own for own in flags if own is not None]
    return functools.reduce(lambda a, b: a | b, present) if present else None
