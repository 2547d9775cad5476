"""The dtype and shape rules for keys and values, and their messages."""

from dataclasses import replace

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.casts import cast, wrong_dtype
from .._arrays.tensor import Flags, Integers, Records, Spec, Tensor, TensorLike, if_any
from .._errors import InvalidArgumentError
from .._util.arguments import Shape, shape_text
from .._util.guards import uses_numpy
from .._util.imported import is_instance
from . import arrow, missing, read


def key_spec(dtype: str | None, shape: Shape = (), name: str = "Key") -> Spec:
    return Spec(name, dtype, shape, is_key=True)


@uses_numpy
def query_keys(source: TensorLike, spec: Spec) -> Tensor:
    """Keys to read or remove. Those that the table cannot hold count as null, and so miss."""
    keys = cast(read(source, spec), spec).as_keys()
    if not spec.shape:
        return keys
    if keys.shape[-len(spec.shape) :] == spec.shape:
        return keys.decoded()
    if not _is_empty_or_null(keys):
        raise InvalidArgumentError(
            f"Input key shape {shape_text(keys.shape)} must end with "
            f"the table's key shape {shape_text(spec.shape)}"
        )
    return missing.nulls(keys.shape + spec.shape, spec)


@uses_numpy
def keys_in_own_dtype(source: TensorLike, name: str = "Key") -> Tensor:
    """The keys of a table that is yet to be made, and is to have their dtype."""
    keys = read(source, key_spec(None, name=name))
    if keys.dtype == "float64" and keys.shape[-1:] == (0,) and not _was_given_a_type(source):
        return missing.nulls(keys.shape, key_spec("int64"))  # `[]` and `np.array([])` have no dtype
    return keys


def _was_given_a_type(source: TensorLike) -> bool:
    """Arrow has a type of its own for a column that nobody gave one, so its float64 is meant.

    So is the nullable one of pandas, whose columns are not all exporters of Arrow.
    """
    dtype = getattr(source, "dtype", None)
    is_column = isinstance(source, _core.ArrowColumn) or arrow.is_exporter(source)
    is_nullable = is_instance(dtype, "pandas", "Float64Dtype", "ArrowDtype")
    return is_nullable or (is_column and not isinstance(dtype, np.dtype))


def keys_to_store(source: TensorLike, spec: Spec, *, allow_nulls: bool = False) -> Tensor:
    return whole(query_keys(source, spec), spec, allow_nulls=allow_nulls)


@uses_numpy
def values(source: TensorLike, spec: Spec, batch: Shape, *, also: tuple[Shape, ...] = ()) -> Tensor:
    """A value for each key of `batch` or, if it has one of the shapes in `also`, one for all."""
    tensor = whole(cast(read(source, spec), spec), spec).decoded()
    expected = batch + spec.shape
    if tensor.shape == expected:
        return tensor
    if tensor.size == 0 and tensor.from_lists and expected[: len(tensor.shape)] == tensor.shape:
        return tensor.reshaped(expected)
    if tensor.shape not in also:
        wanted = [spec.shape, expected] if spec.shape in also else [expected]
        raise InvalidArgumentError(
            f"Expected shape {' or '.join(map(shape_text, dict.fromkeys(wanted)))} "
            f"for {spec.name.lower()}, got {shape_text(tensor.shape)}"
        )
    return tensor


@uses_numpy
def excused(source: TensorLike, spec: Spec, batch: Shape, skipped: Flags) -> Tensor:
    """`source` in the dtype of `spec`, where the values for the `skipped` keys of `batch` may be
    anything: null, or out of range."""
    tensor = cast(read(source, spec), spec).decoded()
    if tensor.shape == batch and tensor.size and _is_empty_or_null(tensor):
        tensor = missing.nulls(batch + spec.shape, spec)
    if tensor.shape != batch + spec.shape:
        return tensor

    def kept(flags: Flags | None) -> Flags | None:
        return None if flags is None else if_any(flags & ~skipped.repeat(spec.elements))

    return replace(tensor, nulls=kept(tensor.nulls), out_of_range=kept(tensor.out_of_range))


def strings(source: TensorLike, name: str, *, allow_nulls: bool = False) -> Tensor:
    """A tensor of strings, which keeps its own dtype: text or bytes."""
    spec = Spec(name, "str")
    tensor = read(source, spec)
    if tensor.dtype not in dtypes.STRINGS:
        raise wrong_dtype(spec, tensor)
    return whole(tensor, spec, allow_nulls=allow_nulls)


@uses_numpy
def integers(source: TensorLike, name: str) -> tuple[Integers, Shape]:
    """Ids or offsets as a vector, and their shape."""
    tensor = keys_to_store(source, key_spec("int64", name=name))
    return tensor.decoded().numbers, tensor.shape


@uses_numpy
def in_own_dtype(source: TensorLike, spec: Spec) -> Tensor:
    """A tensor in its own dtype, with no nulls and no codes."""
    tensor = whole(read(source, spec), spec)
    dtypes.supported(tensor.dtype)
    return tensor.decoded()


def whole(tensor: Tensor, spec: Spec, *, allow_nulls: bool = False) -> Tensor:
    """`tensor`, unless it has an element that does not fit its dtype, or a null."""
    for field, column in tensor.columns if isinstance(tensor, Records) else ():
        whole(column, field, allow_nulls=allow_nulls)
    if tensor.out_of_range is not None:
        element = int(tensor.out_of_range.argmax())
        fault = f"does not fit {tensor.dtype}"
        if tensor.dtype in dtypes.STRINGS:
            fault = "cannot be encoded as UTF-8: it holds a lone surrogate"
    elif allow_nulls or tensor.nulls is None:
        return tensor
    elif not tensor.nulls.any():
        return replace(tensor, nulls=None)
    else:
        element, fault = int(tensor.nulls.argmax()), "is null"
    position = element // max(spec.elements, 1)
    raise InvalidArgumentError(f"{spec.name} at position {position} {fault}")


def check_storable(tensor: Tensor, spec: Spec, skipped: Flags | None = None) -> None:
    """Check strings as a table would, where none is to see them in these positions."""
    if isinstance(tensor.data, _core.Strings):
        tensor.data.check_storable(spec, skipped)


def _is_empty_or_null(tensor: Tensor) -> bool:
    """Whether `tensor` is an empty list or all `None`, which says nothing of trailing axes."""
    is_all_null = tensor.nulls is not None and tensor.out_of_range is None and tensor.nulls.all()
    return tensor.from_lists and (bool(is_all_null) or tensor.shape[-1:] == (0,))
