"""Tensors from bytes, and bytes from tensors."""

from typing import Any, NamedTuple

import numpy as np

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.tensor import Array, DTypeLike, Spec, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import arrays, rules
from .._naming import public
from .._util import arguments
from .._util.guards import uses_numpy

_BUFFERS = bytes | bytearray | memoryview


class RawFormat(NamedTuple):
    dtype: str
    little_endian: bool
    fixed_length: int | None


@public
@uses_numpy
def decode_raw(
    data: TensorLike,
    dtype: DTypeLike,
    *,
    little_endian: bool = True,
    fixed_length: int | None = None,
) -> Array:
    """Read bytes as numbers, as `tf.io.decode_raw` does.

    `data` is one buffer or a tensor of byte strings, and the result has its shape and one more
    axis. The strings must be of one length, unless `fixed_length` cuts or pads them to so many
    bytes. An array of NumPy's `S` dtype keeps its trailing NULs here.

    >>> decode_raw([b"\\x01\\x00\\x02\\x00"], "int16")
    array([[1, 2]], dtype=int16)
    """
    dtype = dtypes.parse_timeless(dtype)
    if dtype in dtypes.STRINGS:
        raise DTypeError(f"decode_raw gives numbers, not {dtype}")
    if fixed_length is not None:
        fixed_length = arguments.size("fixed_length", fixed_length, 1)
    form = RawFormat(dtype, bool(little_endian), fixed_length)
    if isinstance(data, list) and (done := _core.decode_bytes_in_place(data, form)) is not None:
        return done
    records: Array | _core.Strings
    shape: arguments.Shape
    if not isinstance(data, _BUFFERS):
        data = _inputs.resolve(data, Spec("Record", "str"))
    if isinstance(data, _BUFFERS):
        records, shape = as_bytes(data), ()
    elif isinstance(data, np.ndarray) and data.dtype.kind == "S":
        records, shape = arrays.contiguous(data).view(np.uint8), data.shape
        if arrays.mask_of(data) is not None:
            rules.strings(data, "Record")  # which refuses a masked one
    else:
        tensor = rules.strings(data, "Record").decoded()
        records, shape = tensor.strings, tensor.shape
    return _core.decode_raw(records, shape, form)


@public
@uses_numpy
def parse_tensor(serialized: TensorLike, dtype: DTypeLike = None, *, max_bytes: int = 2**31) -> Any:
    """The tensor in a serialized `TensorProto`, in its own shape, with strings as bytes.

    It must be of `dtype`, if that is given. A result of more than `max_bytes` is refused before
    it is allocated.

    >>> parse_tensor(serialize_tensor([[1, 2]]), "int64")
    array([[1, 2]])
    """
    if not isinstance(serialized, _BUFFERS):
        tensor = rules.strings(serialized, "The serialized tensor")
        if tensor.shape:
            shape = arguments.shape_text(tensor.shape)
            raise InvalidArgumentError(f"parse_tensor expects one string, not {shape}")
        serialized = _core.string_parts(tensor.strings)[1]
    expected = None if dtype is None else dtypes.parse_timeless(dtype)
    limit = min(arguments.integer("max_bytes", max_bytes, 0, None), arguments.INT64_MAX)
    return _core.parse_tensor(as_bytes(serialized), expected, limit)


@public
@uses_numpy
def serialize_tensor(tensor: TensorLike) -> bytes:
    """A tensor of any shape as the `TensorProto` that `tf.io.serialize_tensor` writes.

    >>> serialize_tensor(True).hex()
    '080a1200220101'
    """
    tensor = rules.in_own_dtype(tensor, Spec("Element"))
    return _core.serialize_tensor(tensor.dtype, tensor.to_argument())


def as_bytes(buffer: bytes | bytearray | memoryview) -> Array:
    view = memoryview(buffer)
    return np.frombuffer(view if view.c_contiguous and view.nbytes else view.tobytes(), np.uint8)
