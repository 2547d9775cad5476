"""The dtype and shape rules for keys and values, and their messages."""

from dataclasses import replace

import numpy as np

from . import _dtypes, _inputs
from ._arguments import Shape, shape_text
from ._casts import cast, wrong_dtype
from ._errors import InvalidArgumentError, reports_memory
from ._tensor import Integers, Role, Tensor, TensorLike


def key_role(dtype: str | None, shape: Shape = (), name: str = "Key") -> Role:
    return Role(name, dtype, shape, takes_bools=False)


def batch_shape(keys: Tensor, role: Role) -> Shape:
    return keys.shape[: len(keys.shape) - len(role.shape)]


@reports_memory
def query_keys(source: TensorLike, role: Role) -> Tensor:
    """Keys to read or remove. Those that the table cannot hold count as null, and so miss."""
    keys = cast(_inputs.read(source, role), role)
    if not role.shape:
        return keys
    if keys.shape[-len(role.shape) :] == role.shape:
        return keys.decoded()
    if not _is_blank(keys):
        raise InvalidArgumentError(
            f"Input key shape {shape_text(keys.shape)} must end with "
            f"the table's key shape {shape_text(role.shape)}"
        )
    return _inputs.read(np.full(keys.shape + role.shape, None), role)


def keys_to_store(source: TensorLike, role: Role, *, allow_nulls: bool = False) -> Tensor:
    return whole(query_keys(source, role), role, allow_nulls=allow_nulls)


@reports_memory
def values(source: TensorLike, role: Role, batch: Shape, *, also: tuple[Shape, ...] = ()) -> Tensor:
    """A value for each key of `batch` or, if it has one of the shapes in `also`, one for all."""
    tensor = whole(cast(_inputs.read(source, role), role), role).decoded()
    expected = batch + role.shape
    if tensor.shape == expected:
        return tensor
    if tensor.size == 0 and tensor.from_lists and expected[: len(tensor.shape)] == tensor.shape:
        return tensor.reshaped(expected)
    if tensor.shape not in also:
        wanted = [role.shape, expected] if role.shape in also else [expected]
        raise InvalidArgumentError(
            f"Expected shape {' or '.join(map(shape_text, dict.fromkeys(wanted)))} "
            f"for {role.name.lower()}, got {shape_text(tensor.shape)}"
        )
    if tensor.shape != role.shape:
        tensor = tensor.reshaped((1,)).take(np.zeros(role.elements, np.int64))
    return tensor.reshaped(role.shape)


def strings(source: TensorLike, name: str, *, allow_nulls: bool = False) -> Tensor:
    """A tensor of strings, which keeps its own dtype: text or bytes."""
    role = Role(name, "str")
    tensor = _inputs.read(source, role)
    if tensor.dtype not in _dtypes.STRINGS:
        raise wrong_dtype(role, tensor.dtype)
    return whole(tensor, role, allow_nulls=allow_nulls)


@reports_memory
def ids(source: TensorLike) -> tuple[Integers, Shape]:
    """Ids as a vector, and their shape."""
    tensor = keys_to_store(source, key_role("int64", name="Id"))
    return tensor.decoded().numbers, tensor.shape


@reports_memory
def inferred(source: TensorLike, role: Role) -> Tensor:
    """A tensor in its own dtype, with no nulls and no codes."""
    tensor = whole(_inputs.read(source, role), role)
    _dtypes.supported(tensor.dtype)
    return tensor.decoded()


def whole(tensor: Tensor, role: Role, *, allow_nulls: bool = False) -> Tensor:
    """`tensor`, unless it has an element that does not fit its dtype, or a null."""
    if tensor.misfit is not None:
        element = tensor.misfit
        fault = f"does not fit {tensor.dtype}"
        if tensor.dtype in _dtypes.STRINGS:
            fault = "cannot be encoded as UTF-8: it holds a lone surrogate"
    elif allow_nulls or tensor.nulls is None:
        return tensor
    elif not tensor.nulls.any():
        return replace(tensor, nulls=None)
    else:
        element, fault = int(tensor.nulls.argmax()), "is null"
    position = element // max(role.elements, 1)
    raise InvalidArgumentError(f"{role.name} at position {position} {fault}")


def _is_blank(tensor: Tensor) -> bool:
    """Whether `tensor` is an empty list or all `None`, which says nothing of trailing axes."""
    is_all_null = tensor.nulls is not None and tensor.misfit is None and bool(tensor.nulls.all())
    return tensor.from_lists and (is_all_null or tensor.shape[-1:] == (0,))
