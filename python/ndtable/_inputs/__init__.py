"""The one way in: from anything that a caller may pass as an array to a `Tensor`."""

from typing import Any

import numpy as np

from .. import _arguments, _dtypes
from .._errors import reports_memory
from .._packed import PackedStrings
from .._tensor import Spec, Tensor, TensorLike
from . import arrays, columns, frameworks, objects

_PLAIN = (str, bytes, int, float, complex, list, tuple, type(None))


@reports_memory
def read(source: TensorLike, spec: Spec) -> Tensor:
    """`source` in its own dtype or, if it is made of Python objects, in that of `spec`."""
    if isinstance(source, Tensor):
        return source
    source = unwrap(columns.mask_missing(source, spec))
    return _read_typed(source, spec) or objects.read(source, spec, _simplify)


def unwrap(source: Any) -> Any:
    """`source` as plain Python, NumPy or a column, where it is some other library's."""
    if isinstance(source, np.generic) and not isinstance(source, str | bytes):
        return np.asarray(source)
    if arrays.is_masked_element(source):
        return None
    if isinstance(source, (*_PLAIN, np.ndarray)):
        return source
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    if isinstance(source, range):
        _arguments.size(
            "The length of a range", max(0, (source.stop - source.start) // source.step)
        )
        return list(source)
    return frameworks.unwrap(columns.unwrap(source))


def _read_typed(source: Any, spec: Spec) -> Tensor | None:
    """`source` if it is an array or a column, and not just Python objects."""
    if isinstance(source, np.ndarray):
        return None if source.dtype.kind == "O" else arrays.read(source)
    if isinstance(source, list | tuple):
        return arrays.read_rows(source)
    if isinstance(source, _PLAIN):
        return None
    if isinstance(source, PackedStrings):
        return source._tensor
    if column := columns.read(source, spec, read):
        return column
    is_array_like = hasattr(source, "__array__") or hasattr(source, "buffer_info")
    return read(np.asarray(source), spec) if is_array_like else None


def _simplify(item: Any) -> tuple[Any, str | None]:
    """An item of a list as plain Python, and its dtype. What is no tensor stays as it is."""
    unwrapped = unwrap(item)
    if isinstance(unwrapped, np.ndarray) and unwrapped.dtype.kind == "O":
        return unwrapped.tolist(), None
    tensor = _read_typed(unwrapped, Spec("Row"))
    if tensor is None:
        return unwrapped, None
    if tensor.dtype not in _dtypes.NUMBERS | _dtypes.STRINGS:
        return item, None
    array = tensor.to_array()
    if tensor.nulls is not None:
        array = np.where(tensor.nulls.reshape(tensor.shape), np.array(None), array.astype(object))
    return array.tolist(), tensor.dtype
