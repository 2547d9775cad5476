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
    r"""Read bytes as numbers, like `tf.io.decode_raw`.

    Parameters
    ----------
    data : bytes, bytearray, memoryview or array_like
        One buffer, or an array of byte strings. This is the only call that reads the trailing NULs
        of a NumPy `S` array as data.
    dtype : dtype
        Any dtype of numbers. For `bool`, every byte but zero is true.
    little_endian : bool, default True
        Whether the least significant byte of a number comes first.
    fixed_length : int, optional
        The number of bytes to which each string is cut or padded with zeros.

    Returns
    -------
    numpy.ndarray
        A vector for one buffer. An array of strings gains a last axis.

    Raises
    ------
    DTypeError
        If `dtype` is not of numbers, or `data` is not bytes.
    InvalidArgumentError
        If the strings differ in length without `fixed_length`, or their length is not a multiple of
        the dtype's size.

    Examples
    --------
    >>> nt.decode_raw([b"\x01\x00\x02\x00"], "int16")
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
    """Read a serialized `TensorProto`, like `tf.io.parse_tensor`.

    Parameters
    ----------
    serialized : bytes, bytearray or memoryview
        One message.
    dtype : dtype, optional
        The dtype that the message must hold.
    max_bytes : int, default 2**31
        The largest result to allow. A message of a few bytes can describe a huge tensor, so lower
        this for data that you do not trust.

    Returns
    -------
    numpy.ndarray
        The tensor. The format has no text, so strings come back as bytes.

    Raises
    ------
    DTypeError
        If the message holds another dtype than `dtype`.
    InvalidArgumentError
        If the message is malformed. For example, it has over 64 axes, more elements than an int64
        can count, or a bool byte above 1.
    ResourceExhaustedError
        If the result would pass `max_bytes`. Nothing is allocated.

    Examples
    --------
    >>> nt.parse_tensor(nt.serialize_tensor([[1, 2]]), "int64")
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
    """Write a `TensorProto`, byte for byte as `tf.io.serialize_tensor` does.

    Parameters
    ----------
    tensor : array_like
        Numbers or strings, of any shape.

    Returns
    -------
    bytes
        The message, which `parse_tensor` reads.

    Raises
    ------
    DTypeError
        If the format has no such dtype.
    InvalidArgumentError
        If an element is null.

    Examples
    --------
    >>> nt.serialize_tensor(True).hex()
    '080a1200220101'
    """
    tensor = rules.in_own_dtype(tensor, Spec("Element"))
    return _core.serialize_tensor(tensor.dtype, tensor.to_argument())


def as_bytes(buffer: bytes | bytearray | memoryview) -> Array:
    view = memoryview(buffer)
    return np.frombuffer(view if view.c_contiguous and view.nbytes else view.tobytes(), np.uint8)
