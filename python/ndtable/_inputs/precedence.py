"""The order in which an object's protocols are tried. docs/inputs.md lists it."""

import array
from collections import UserString
from collections.abc import Iterable, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np

from .._arrays.packed_strings import PackedStrings
from .._arrays.tensor import RaggedMarker, Reader, Spec, TableMarker, Tensor
from .._errors import InvalidArgumentError
from .._util.imported import is_instance
from . import arrays, arrow, columns, frameworks, limits, ranges
from .levels import Level

_PYTHON = (str, bytes, int, float, complex, list, tuple, range, type(None))
# `type` is here because a class has the protocol methods of its instances, but they need one.
_RESOLVED: tuple[type, ...] = (*_PYTHON, np.ndarray, Tensor, type)


def resolve(source: Any, spec: Spec, read: Reader) -> Any:
    """`source` as plain Python, a NumPy array or a `Tensor`. What is none of them stays as it is,
    to be refused by name."""
    # 1 and 2: Python's and NumPy's own types, and those of libraries that are known by name.
    source = unwrap(source)
    if isinstance(source, _RESOLVED):
        return ranges.resolve(source, spec) if isinstance(source, range) else source
    if isinstance(source, PackedStrings):
        return source._tensor
    if isinstance(source, Level):
        return source.read(spec, read)
    if isinstance(source, RaggedMarker):
        raise InvalidArgumentError(
            "Only pooling takes a Ragged; give pool, or its values, or use its map"
        )
    if (column := columns.resolve(source, spec, read)) is not None:
        return column
    # 3: an Arrow column, which keeps the nulls and the integers that an array may not.
    if (exported := arrow.column_of(source)) is not None:
        return arrow.read(exported, spec)
    # 4: an array, with its mask.
    if arrays.has_protocol(source):
        return unwrap(arrays.from_protocol(source))
    if isinstance(source, array.array):
        return np.asarray(source)
    if hasattr(source, "__dlpack__"):
        return arrays.from_dlpack(source)
    # 5: any other collection, as a list.
    return to_list(source) if is_collection(source) else source


def is_collection(source: Any) -> bool:
    """Whether `source` means the list of its items, though it is no list itself."""
    # A dict may mean its keys or its values. A `UserString` iterates to more `UserString`s.
    if isinstance(source, (*_RESOLVED, Mapping, UserString, TableMarker)):
        return False
    return isinstance(source, Sized) and isinstance(source, Iterable)


def to_list(collection: Any) -> list[Any]:
    return list(islice(collection, limits.length_of(collection)))


def unwrap(source: Any) -> Any:
    """What a wrapper holds, if that needs no conversion: plain Python, an array or a column."""
    if isinstance(source, np.generic) and not isinstance(source, str | bytes):
        return np.asarray(source)
    if arrays.is_masked_element(source):
        return None
    if isinstance(source, _RESOLVED):
        return source
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    if is_instance(source, "uuid", "UUID"):
        return source.bytes
    return frameworks.unwrap(columns.unwrap(source))
