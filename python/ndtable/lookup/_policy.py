"""The rules by which these classes are stricter than `HashTable`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import _inputs
from .._arrays import dtypes
from .._arrays.casts import advice_on_floats, wrong_dtype
from .._arrays.tensor import Array, Flags, Spec, Tensor, TensorLike
from .._errors import DTypeError, FailedPreconditionError
from .._naming import public_in
from .._tables.hash_table import HashTable
from .._tables.index import Index
from .._util.arguments import shown
from .._util.guards import uses_numpy

public = public_in("ndtable.lookup")


def check_key_dtype(dtype: str, given: Tensor | None = None) -> str:
    """`dtype`, unless it is one that these classes refuse as TensorFlow does, such as a float's."""
    if dtype in dtypes.NUMBERS - dtypes.INTEGERS:
        advice = "" if given is None else advice_on_floats(given)
        raise DTypeError(f"Keys must be integers, strings or times, not {dtype}{advice}")
    return dtype


def read_exact(source: TensorLike, spec: Spec) -> Tensor:
    """`source`, which if it is an array must be of the dtype of `spec`, as in TensorFlow."""
    tensor = _inputs.read(source, spec)
    if spec.dtype not in (None, tensor.dtype) and not {spec.dtype, tensor.dtype} <= dtypes.STRINGS:
        raise wrong_dtype(spec, tensor)
    return tensor


@uses_numpy
def import_consistent(
    table: HashTable, keys: Tensor, values: Tensor, locate: Callable[[int], str], advice: str = ""
) -> None:
    """Replace the contents of `table`, unless a key has two values. Of equal ones the first stays.

    `locate` says where the entry at a position came from, and `advice` ends the refusal.
    """
    schema = table._table_schema
    keys, values = schema.entries(keys, values)
    count = keys.size // schema.key.elements
    keys = keys.decoded().reshaped((count, *table.key_shape))
    values = values.reshaped((count, *table.value_shape))
    index = Index(table.key_dtype, key_shape=table.key_shape)
    ids, is_first = index.add(keys, return_new=True)
    if len(index) < count:
        firsts, repeats = np.flatnonzero(is_first), np.flatnonzero(~is_first)
        earlier = firsts[ids[repeats]]
        agree = _agree(values.take(earlier), values.take(repeats))
        if not agree.all():
            both = np.array([earlier[agree.argmin()], repeats[agree.argmin()]])
            key = keys.take(both).to_array().tolist()[0]
            old, new = values.take(both).to_array().tolist()
            raise FailedPreconditionError(
                f"The key {shown(key)} has two values: {shown(old)} at {locate(both[0])} "
                f"and {shown(new)} at {locate(both[1])}{advice}"
            )
        keys, values = keys.take(firsts), values.take(firsts)
    table.import_values(keys, values)


def _agree(first: Tensor, second: Tensor) -> Flags:
    """Which rows are alike: in each element equal, or of the same bits."""
    a, b = _elements(first), _elements(second)
    alike = a == b
    if first.dtype not in dtypes.STRINGS:
        bits = np.dtype((np.void, a.itemsize))
        alike |= a.view(bits) == b.view(bits)
    return np.asarray(alike.all(axis=tuple(range(1, alike.ndim))))


def _elements(tensor: Tensor) -> Array:
    # NumPy compares text only up to a NUL, but bytes whole.
    return (replace(tensor, dtype="bytes") if tensor.dtype == "str" else tensor).to_array()
