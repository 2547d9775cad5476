"""What a table holds, and the rules by which a call's arguments become its keys and values.

Local tables, the lookup classes and sharded tables all check their arguments here.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.tensor import DTypeLike, Spec, Tensor, TensorLike, zero_scalar
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import records, rules
from .._naming import public_in
from .._util import arguments
from .._util.arguments import Shape, ShapeLike, shape_text
from .._util.guards import uses_numpy


class Schema:
    """The keys of a table."""

    def __init__(self, core: _core.Schema) -> None:
        dtype, shape = core.key
        self.core, self.key = core, rules.key_spec(dtype, tuple(shape))
        if (fields := core.fields) is not None:
            self.key = self.key._replace(fields=tuple(fields))

    @classmethod
    def of_keys(cls, dtype: DTypeLike, shape: ShapeLike) -> Self:
        return cls(_core.Schema.index(_parse_key(dtype, shape)))

    def __str__(self) -> str:
        return _type_text(self.key)

    @property
    def key_dtype(self) -> Any:
        if self.key.fields is None:
            return self.key.numpy_dtype
        return {name: dtypes.to_numpy(dtype) for name, dtype in self.key.fields}

    def batch_of(self, keys: Tensor) -> Shape:
        return keys.shape[: len(keys.shape) - len(self.key.shape)]

    def query(self, keys: TensorLike) -> Tensor:
        return rules.query_keys(keys, self.key)

    def keys_to_store(self, keys: TensorLike, *, allow_nulls: bool = False) -> Tensor:
        return rules.keys_to_store(keys, self.key, allow_nulls=allow_nulls)

    def key_argument(self, keys: Tensor) -> _core.Argument:
        return keys.to_argument(self.key.elements)

    def query_argument(self, keys: TensorLike) -> _core.Argument:
        return self.key_argument(self.query(keys))


class ValueSchema(Schema):
    """The keys of a table, its values and their default."""

    def __init__(self, core: _core.Schema) -> None:
        super().__init__(core)
        dtype, shape = core.value
        self.value = Spec("Value", dtype, tuple(shape))

    @classmethod
    def of_entries(
        cls,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        *,
        key_shape: ShapeLike = (),
        value_shape: ShapeLike | None = None,
        default: TensorLike = None,
    ) -> Self:
        """The schema that the arguments of `HashTable` describe."""
        key, dtype = _parse_key(key_dtype, key_shape), dtypes.parse(value_dtype)
        spec = Spec("Default value", dtype)
        fill = zero_scalar(dtype) if default is None else _inputs.read(default, spec)
        shape = fill.shape if value_shape is None else arguments.shape("value_shape", value_shape)
        fill = rules.values(fill, spec._replace(shape=fill.shape and shape), ())
        return cls(_core.Schema.hash_table(key, Spec("Value", dtype, shape), fill.to_argument()))

    def __reduce__(self) -> tuple[Any, ...]:
        # As the file of an empty table, which leaves out no column.
        return _restore_schema, (_core.empty_table(self.core).to_bytes(),)

    def __str__(self) -> str:
        return f"{super().__str__()} -> {_type_text(self.value)}"

    @property
    def default_spec(self) -> Spec:
        return self.value._replace(name="Default value")

    def entries(
        self, keys: TensorLike, values: TensorLike, *, allow_scalar: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Keys to write, and a value for each or, with `allow_scalar`, perhaps one for all."""
        keys, also = self.keys_to_store(keys), ((),) if allow_scalar else ()
        return keys, rules.values(values, self.value, self.batch_of(keys), also=also)

    def entries_to_set(
        self, keys: TensorLike, values: TensorLike, skip_nulls: bool
    ) -> tuple[Tensor, Tensor]:
        """The entries of `insert` or `accumulate`, whose values may be one scalar."""
        if skip_nulls:
            return self._entries_without_nulls(keys, values)
        return self.entries(keys, values, allow_scalar=True)

    @uses_numpy
    def _entries_without_nulls(self, keys: TensorLike, values: TensorLike) -> tuple[Tensor, Tensor]:
        """An error still gives a position in the whole batch."""
        keys = self.keys_to_store(keys, allow_nulls=True)
        batch, nulls = self.batch_of(keys), keys.item_nulls(self.key.elements)
        if nulls is None or not nulls.any():
            return self.entries(keys, values, allow_scalar=True)
        values = rules.excused(values, self.value, batch, nulls)
        values, rows = rules.values(values, self.value, batch, also=((),)), np.flatnonzero(~nulls)

        def kept(tensor: Tensor, spec: Spec) -> Tensor:
            rules.check_storable(tensor, spec, nulls)
            zones = tensor.zones if rows.size else ()
            flat = Tensor(tensor.data, tensor.dtype, (nulls.size, *spec.shape), zones=zones)
            return flat.take(rows)

        is_per_key = values.shape == batch + self.value.shape
        return kept(keys.decoded(), self.key), kept(values, self.value) if is_per_key else values

    def lookup_arguments(
        self, keys: TensorLike, default: TensorLike, out: Any
    ) -> tuple[Tensor, Tensor | None]:
        """The keys and the default of `lookup`, after checking `out`."""
        query = self.query(keys)
        batch, inputs = self.batch_of(query), [default, query.data]
        if self.key.fields is None:  # records have been copied
            inputs.append(keys)
        if default is not None:
            default = rules.values(default, self.default_spec, batch, also=((), self.value.shape))
            inputs.append(default.data)
        if out is not None:
            self._check_out(out, batch, inputs)
        return query, default

    @uses_numpy
    def _check_out(self, out: Any, batch: Shape, inputs: list[Any]) -> None:
        """Refuse an `out` that `lookup` cannot fill while it reads `inputs`."""
        dtype, shape = self.value.numpy_dtype, batch + self.value.shape
        if self.value.dtype in dtypes.STRINGS:
            raise DTypeError(f"out is only for numeric values, not {self.value.dtype}")
        if not isinstance(out, np.ndarray) or out.dtype != dtype:
            got = out.dtype if isinstance(out, np.ndarray) else type(out).__name__
            raise DTypeError(
                f"out must be a NumPy array of type {dtype} but got {arguments.clipped(str(got))}"
            )
        if out.shape != shape:
            raise InvalidArgumentError(
                f"Expected shape {shape_text(shape)} for out, got {shape_text(out.shape)}"
            )
        if not (out.flags.c_contiguous and out.flags.writeable):
            raise InvalidArgumentError("out must be C-contiguous and writable")
        arrays = [array for array in map(_inputs.unwrap, inputs) if isinstance(array, np.ndarray)]
        if any(np.may_share_memory(out, array) for array in arrays):
            raise InvalidArgumentError("out must not overlap the keys or the default")


def _of_names(key_dtype: str, value_dtype: str | None = None) -> Schema:
    """That of scalar keys and, with `value_dtype`, of scalar values with no default."""
    if value_dtype is None:
        return Schema.of_keys(key_dtype, ())
    return ValueSchema.of_entries(key_dtype, value_dtype)


# Making a schema takes longer than a small call, and most are asked for again and again.
of_names: Callable[..., Schema] = functools.lru_cache(_of_names)


def _parse_key(dtype: DTypeLike, shape: ShapeLike) -> Spec:
    shape = arguments.shape("key_shape", shape)
    if not isinstance(dtype, Mapping):
        return rules.key_spec(dtypes.parse(dtype), shape)
    if shape:
        raise InvalidArgumentError("A record has no key_shape; make a field of each element")
    key = rules.key_spec(dtypes.RECORD)
    return key._replace(fields=tuple(_parse_field(key, *field) for field in dtype.items()))


def _parse_field(key: Spec, name: object, dtype: DTypeLike) -> tuple[str, str]:
    if not isinstance(name, str):
        raise DTypeError(f"The name of a field must be a str, not {arguments.shown(name)}")
    with records.errors_naming(key.field(name, None)):
        rules.strings(name, "Its name")
        return name, dtypes.parse(dtype)


def _type_text(spec: Spec) -> str:
    if spec.fields is not None:
        fields = (f"{arguments.shown_name(name)}: {dtype}" for name, dtype in spec.fields)
        return f"{{{', '.join(fields)}}}"
    return f"{spec.dtype}{shape_text(spec.shape) if spec.shape else ''}"


@public_in("ndtable", "_restore_schema")
def _restore_schema(file: bytes) -> ValueSchema:
    return ValueSchema(_core.from_bytes(file).table.schema)
