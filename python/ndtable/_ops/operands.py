"""The inputs of the functions on arrays, each in its own dtype or two in a common one."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.casts import cast
from .._arrays.tensor import Array, Integers, KeysOut, Spec, Tensor, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import fields, inference, missing, precedence, rules, zones
from .._util.arguments import Shape, shape_text
from .._util.imported import is_instance

Typed: TypeAlias = tuple[str, _core.Argument]


@dataclass(slots=True)
class Operand:
    """Keys that have been read. NaN and `NaT` are not yet null."""

    name: str
    """What messages call it."""
    columns: dict[str | None, Tensor]
    """A tensor for each field of a record, or else one with no name."""
    batch: Shape
    shape: Shape = ()
    """That of one key."""

    @property
    def is_record(self) -> bool:
        return None not in self.columns

    @property
    def size(self) -> int:
        return math.prod(self.batch)

    def to_typed(self) -> tuple[Typed, int]:
        """The keys for Rust, and the number of axes of one."""
        if not self.is_record:
            tensor, count = self.columns[None], math.prod(self.shape)
            if count > 1 or tensor.dtype not in dtypes.STRINGS:
                tensor = tensor.decoded()
            return (tensor.dtype, tensor.to_argument(count)), len(self.shape)
        encoded = _inputs.read(self.columns, _record_spec(self))
        if not isinstance(encoded.data, np.ndarray):
            return ("bytes", encoded.to_argument()), 0
        # As the widest integers, which may well pack into one.
        width = encoded.data.itemsize
        words = encoded.data.view(f"u{math.gcd(width, 8)}")
        shape = (*self.batch, width // words.itemsize)
        return (words.dtype.name, _core.Argument(words, shape, encoded.nulls, None)), 1

    def take(self, positions: Integers) -> KeysOut:
        """The keys at `positions` of the flattened batch, as a table would export them."""
        taken = {name: self._take(column, positions) for name, column in self.columns.items()}
        return taken.get(None, taken)

    def _take(self, column: Tensor, positions: Integers) -> Array:
        rows = replace(column, shape=(self.size, *self.shape), nulls=None)
        if column.codes is not None and not self.shape:
            rows = Tensor(column.data, column.dtype, (len(column.data),))
            positions = column.codes[positions].astype(np.int64)
        elif column.codes is not None:
            rows = column.decoded().reshaped(rows.shape)
        return rows.take(positions).to_array()


def read(name: str, source: TensorLike, key_ndim: int) -> Operand:
    """`source` in its own dtype, as `from_arrays` reads its keys."""
    keys, _, shape, batch = inference.infer_keys(source, key_ndim)
    columns: Any = keys if isinstance(keys, dict) else {None: keys}
    for column in columns.values():
        if dtypes.supported(column.dtype) in dtypes.COMPLEX:
            raise DTypeError(f"{name} must be real numbers, strings or times, not {column.dtype}")
    for field, column in columns.items():
        if column.size == 0 and column.from_lists and column.dtype == "int64":
            # It was float64, which a table takes for no dtype at all.
            columns[field] = missing.nulls(column.shape, rules.key_spec("float64"))
    operand = Operand(name, columns, batch, shape)
    if operand.is_record and len({column.shape for column in columns.values()}) != 1:
        operand.to_typed()  # which names the columns that differ, or says that there is none
    return operand


def require_elements(operand: Operand) -> None:
    if 0 in operand.shape:
        raise InvalidArgumentError(
            f"A key must have at least one element, but those of {operand.name} have the shape "
            f"{shape_text(operand.shape)}"
        )


def require_fit(operand: Operand) -> None:
    """Refuse keys that no one dtype holds, such as integers of over 64 bits."""
    for name, column in operand.columns.items():
        rules.whole(column, _spec(operand, name, column.dtype), allow_nulls=True)


def require_same_zones(one: Operand, other: Operand) -> None:
    for name, column in one.columns.items():
        zones.shared((column, other.columns[name]), f"{one.name} and {other.name}")


def _spec(operand: Operand, field: str | None, dtype: str | None) -> Spec:
    spec = rules.key_spec(dtype, operand.shape, operand.name)
    return spec if field is None else spec.field(field, dtype)


def _record_spec(operand: Operand) -> Spec:
    own = tuple((str(name), column.dtype) for name, column in operand.columns.items())
    return rules.key_spec(dtypes.RECORD, name=operand.name)._replace(fields=own)


def read_pair(
    names: tuple[str, str], first: TensorLike, second: TensorLike, key_ndim: int
) -> tuple[Operand, Operand]:
    """Two inputs in one dtype. A key that this cannot hold has no match, and becomes null.

    The fields of records are those that `second` names, as if it were a table, or else `first`.
    """
    sources = [_with_named_columns(source, key_ndim) for source in (first, second)]
    leader = 0 if _names_fields(sources[0]) and not _names_fields(sources[1]) else 1
    model = read(names[leader], sources[leader], key_ndim)
    follower = _read_like(model, names[1 - leader], sources[1 - leader], key_ndim)
    one, other = (follower, model) if leader else (model, follower)
    one = _fitted(one, other, sources[0])
    other = _fitted(other, one, sources[1])
    if one.shape != other.shape:
        raise InvalidArgumentError(
            f"The keys of {one.name} have the shape {shape_text(one.shape)}, but those of "
            f"{other.name} have {shape_text(other.shape)}"
        )
    require_elements(one)
    pairs = {name: _comparable(one, other, name) for name in one.columns}
    return (
        replace(one, columns={name: pair[0] for name, pair in pairs.items()}),
        replace(other, columns={name: pair[1] for name, pair in pairs.items()}),
    )


def _with_named_columns(source: Any, key_ndim: int) -> Any:
    """`source` as a dict of columns if it names any. A stream can be looked into only once."""
    return source if key_ndim or is_frame(source) else fields.named_in(source)


def is_frame(source: Any) -> bool:
    return (
        isinstance(source, dict)
        or is_instance(source, "pandas", "DataFrame")
        or is_instance(source, "polars", "DataFrame")
        or is_instance(source, "pyarrow", "Table", "RecordBatch")
    )


def _names_fields(source: Any) -> bool:
    return is_frame(source) or bool(inference.names_of_tuples(source))


def _read_like(model: Operand, name: str, source: Any, key_ndim: int) -> Operand:
    if model.is_record:
        spec = _record_spec(replace(model, name=name))
        source = dict(zip(model.columns, fields.columns_of(source, spec), strict=True))
    return read(name, source, key_ndim)


def _fitted(operand: Operand, other: Operand, source: Any) -> Operand:
    """`operand`, with what Python's lists leave open taken from `other`."""
    if operand.is_record:
        return operand
    tensor, wanted = operand.columns[None], other.columns[None].dtype
    if tensor.from_lists and tensor.shape == (0,) and operand.shape != other.shape != (0,):
        empty = missing.nulls((0, *other.shape), rules.key_spec(wanted))
        return Operand(operand.name, {None: empty}, (0,), other.shape)
    if not tensor.from_lists or tensor.out_of_range is None:
        return operand
    if tensor.dtype == "float64" and wanted in dtypes.INTEGERS:  # no float holds some integer
        items = list(source) if precedence.is_collection(source) else source
        source = np.frompyfunc(_integer_or_none, 1, 1)(np.array(items, object))
    elif tensor.dtype != "int64" or not (wanted == "uint64" or wanted in dtypes.FLOATS):
        return operand
    spec = rules.key_spec("float64" if wanted in dtypes.FLOATS else wanted, name=operand.name)
    return replace(operand, columns={None: _inputs.read(source, spec)})


def _integer_or_none(item: Any) -> Any:
    if isinstance(item, float | np.floating):
        return int(item) if item.is_integer() else None
    return item


def _comparable(one: Operand, other: Operand, field: str | None) -> tuple[Tensor, Tensor]:
    pair = one.columns[field], other.columns[field]
    if all(tensor.out_of_range is not None for tensor in pair):  # they might be equal
        require_fit(one)
    if pair[0].dtype == pair[1].dtype:
        return pair
    if dtypes.kind_of(pair[0].dtype) != dtypes.kind_of(pair[1].dtype) or not one.size * other.size:
        if (retyped := _without_values(*pair)) is not None:
            return retyped
        first, second = (_spec(side, field, None).name for side in (one, other))
        raise DTypeError(
            f"{first} of type {pair[0].dtype} cannot be compared with {second} of type "
            f"{pair[1].dtype}"
        )
    tensors = [_as_integers(tensor) if tensor.dtype == "bool" else tensor for tensor in pair]
    # Integers become floats, and otherwise the shorter side is converted.
    kept = max(tensors, key=lambda tensor: (tensor.dtype in dtypes.FLOATS, tensor.size))
    spec = _spec(one, field, kept.dtype)
    return cast(tensors[0], spec), cast(tensors[1], spec)


def _as_integers(bools: Tensor) -> Tensor:
    return replace(bools, data=bools.numbers.astype(np.uint8), dtype="uint8")


def _without_values(one: Tensor, other: Tensor) -> tuple[Tensor, Tensor] | None:
    """Both in one dtype, if either holds nothing but nulls, whose dtype is arbitrary."""

    def is_valueless(tensor: Tensor) -> bool:
        nulls = tensor.as_keys().given_nulls(1)
        return tensor.size == 0 or (nulls is not None and bool(nulls.all()))

    if is_valueless(other):
        return one, missing.nulls(other.shape, rules.key_spec(one.dtype))
    if is_valueless(one):
        return missing.nulls(one.shape, rules.key_spec(other.dtype)), other
    return None
