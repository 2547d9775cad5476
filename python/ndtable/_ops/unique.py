"""The distinct keys of an array: `unique` and `factorize`."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.tensor import Array, Integers, KeysOut, Tensor, TensorLike
from .._errors import InvalidArgumentError
from .._naming import public
from .._util.guards import uses_numpy
from .._util.imported import is_instance
from . import numpy_fallback, operands
from .operands import Operand

_Wanted: TypeAlias = tuple[bool, bool, bool, bool]
"""Whether the values, the index, the inverse and the counts are."""
_VALUES_AND_INVERSE = (True, False, True, False)


@public
def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements of an array, as `np.unique` gives them.

    Nulls are left out, and their inverse is -1. NaN and `NaT` are kept, as in NumPy, except in
    the rows of a frame, which they make null. An array that no table takes, such as one of complex
    numbers, is handed to NumPy.

    Parameters
    ----------
    ar : array_like
        Any input. A frame or a dict of columns holds records.
    return_index : bool, default False
        Whether to also return where each value first stands in the flattened input.
    return_inverse : bool, default False
        Whether to also return, for each element, the place of its value in the result.
    return_counts : bool, default False
        Whether to also return how often each value occurs.
    axis : int, optional
        With it, the slices along this axis are compared as wholes, so 0 gives the distinct rows.
    equal_nan : bool, default True
        Whether all NaNs are one value. As in NumPy, rows and structured elements that hold one
        always differ.
    sorted : bool, default True
        If false, the values are in order of first appearance.

    Returns
    -------
    values : numpy.ndarray
        Of the input's dtype. For records it is a dict with an array for each field.
    index, inverse, counts : numpy.ndarray of int64
        Those that were asked for, in a tuple after `values`.

    Raises
    ------
    numpy.exceptions.AxisError
        If the input has no such axis.
    InvalidArgumentError
        If neither ndtable nor NumPy reads the input, as for a frame with a column of decimals.

    Examples
    --------
    >>> nt.unique([30, 10, 30, 20], return_counts=True)
    (array([10, 20, 30]), array([1, 1, 2]))
    >>> nt.unique([[5, 1], [0, 2], [5, 1]], axis=0, sorted=False)
    array([[5, 1],
           [0, 2]])
    """
    wanted = (True, bool(return_index), bool(return_inverse), bool(return_counts))
    found: tuple[Any, ...] = NotImplemented
    if axis is None and equal_nan:
        found = _fast_path(ar, wanted, bool(sorted), False)
    elif type(axis) is int and axis == 0 and type(ar) is np.ndarray and ar.dtype.kind in "iu":
        found = _core.unique(ar, ar.ndim - 1 if ar.ndim else 1, wanted, bool(sorted), False, False)
    if found is NotImplemented:
        found = _unique(ar, axis, _Request(wanted, bool(sorted), False, bool(equal_nan)))
    return found if len(found) > 1 else found[0]


@public
def factorize(keys: TensorLike, *, key_ndim: int = 0) -> tuple[Integers, KeysOut]:
    """Number the distinct keys in order of first appearance, as `pd.factorize` does.

    Parameters
    ----------
    keys : array_like
        Any input, of any shape. A frame or a dict of columns holds records.
    key_ndim : int, default 0
        How many of the last axes make one key.

    Returns
    -------
    ids : numpy.ndarray of int64
        The id of each key, in the shape of the batch. A null, a NaN or a `NaT` gets -1.
    uniques : numpy.ndarray
        The key of each id. For records it is a dict with an array for each field.

    Raises
    ------
    DTypeError
        If the keys are not real numbers, bools, strings or times.
    InvalidArgumentError
        If there are fewer than `key_ndim` axes, or no one dtype holds all the keys.

    Examples
    --------
    >>> nt.factorize([7.5, 2.0, float("nan"), 7.5])
    (array([ 0,  1, -1,  0]), array([7.5, 2. ]))
    """
    found: tuple[Any, ...] = NotImplemented
    if type(key_ndim) is int and key_ndim == 0:
        found = _fast_path(keys, _VALUES_AND_INVERSE, False, True)
    elif type(key_ndim) is int and key_ndim == 1:
        found = _core.unique(keys, 1, _VALUES_AND_INVERSE, False, True, False)
    if found is NotImplemented:
        found = _factorize(keys, key_ndim)
    return found[1], found[0]


class _Request(NamedTuple):
    wanted: _Wanted
    sorted: bool
    nan_is_null: bool
    equal_nan: bool = True


_FACTORIZE = _Request(_VALUES_AND_INVERSE, False, True)


def _fast_path(keys: Any, wanted: _Wanted, sorted: bool, nan_is_null: bool) -> tuple[Any, ...]:
    """The results for single keys that Rust reads as they lie, or `NotImplemented`."""
    if type(keys) is not np.ndarray or keys.ndim < 2 or not keys.flags.fnc:
        return _core.unique(keys, 0, wanted, sorted, nan_is_null, False)
    found = _core.unique(keys.T, 0, wanted, sorted, nan_is_null, True)
    return tuple([own.T for own in found]) if wanted[2] and found is not NotImplemented else found


@uses_numpy
def _factorize(keys: Any, key_ndim: int) -> tuple[Any, ...]:
    operand = operands.read("keys", keys, key_ndim)
    operands.require_elements(operand)
    operands.require_fit(operand)
    return _distinct(operand, _FACTORIZE, _values_in(keys, operand))


@uses_numpy
def _unique(source: Any, axis: int | None, request: _Request) -> tuple[Any, ...]:
    source = numpy_fallback.plain(source)
    return _unique_by_tables(source, axis, request) or numpy_fallback.unique(
        source, request.wanted[1:], axis, equal_nan=request.equal_nan, sorted=request.sorted
    )


def _read(source: Any) -> Operand | None:
    """`source` as single elements, unless only NumPy takes it."""
    try:
        operand = operands.read("ar", source, 0)
        operands.require_fit(operand)
    except InvalidArgumentError:
        if not numpy_fallback.can_take(source):
            raise
        return None
    return operand


def _unique_by_tables(source: Any, axis: int | None, request: _Request) -> tuple[Any, ...] | None:
    """The results, unless they are for NumPy to give."""
    if isinstance(source, np.ndarray):
        return _unique_of_array(source, axis, request)
    if (operand := _read(source)) is None:
        return None
    tensor = operand.columns.get(None)
    if tensor is not None and tensor.nulls is None:
        # NumPy infers the dtype, but must not take integers through floats.
        is_python = tensor.from_lists and (tensor.dtype not in dtypes.INTEGERS or not tensor.size)
        if is_python and numpy_fallback.can_take(source):
            return _unique_of_array(np.asarray(numpy_fallback.listed(source)), axis, request)
    found = _along(operand, axis, request, None)
    if found and tensor is not None and tensor.dtype == "str" and _is_from_pandas(source):
        return found[0].astype(object), *found[1:]
    return found


def _is_from_pandas(source: Any) -> bool:
    is_array = is_instance(source, "pandas.api.extensions", "ExtensionArray")
    return is_array or is_instance(source, "pandas", "Series", "Index")


def _unique_of_array(array: Array, axis: int | None, request: _Request) -> tuple[Any, ...] | None:
    is_masked = numpy_fallback.is_masked(array)
    if not (is_masked or type(array) is np.ndarray) or not array.size:
        return None
    has_rows = axis is not None and array.ndim > 1
    if numpy_fallback.must_take(array) or (has_rows and numpy_fallback.must_take_rows(array)):
        return None
    if axis is None and request.equal_nan:  # it may have been a mapped array
        found = _fast_path(array, request.wanted, request.sorted, False)
        if found is not NotImplemented:
            return found
    keys = array
    if array.dtype.kind in "mM":  # of any unit
        keys = array.view(np.dtype("m8[ns]").newbyteorder(array.dtype.byteorder))
    if (operand := _read(keys)) is None:
        return None
    if numpy_fallback.differs_on(array, operand) or (operand.is_record and has_rows):
        return None
    if operand.is_record and any(
        own.as_keys().nulls is not None for own in operand.columns.values()
    ):
        return None
    if array.dtype.kind == "T" and getattr(array.dtype, "na_object", None) is not None:
        return None
    results = _along(operand, axis, request, _values_in(array, operand))
    return (np.ma.MaskedArray(results[0]), *results[1:]) if results and is_masked else results


def _values_in(source: Any, operand: Operand) -> Array | None:
    """`source`, if the values must come from there to have its dtype."""
    if not isinstance(source, np.ndarray) or source.shape != operand.batch + operand.shape:
        return None
    # NumPy's `take` widens strings of no width, and leaves the new characters unwritten.
    if source.itemsize == 0 and source.dtype.kind in "SU":
        return np.zeros(source.shape, f"{source.dtype.kind}1")
    tensor = operand.columns.get(None)
    if tensor is None:
        return np.asarray(source) if source.dtype.names else None
    is_same = isinstance(tensor.data, np.ndarray) and tensor.data.dtype == source.dtype
    return None if is_same else np.asarray(source)


def _along(
    operand: Operand, axis: int | None, request: _Request, source: Array | None
) -> tuple[Any, ...] | None:
    """As `_distinct`, for the slices along `axis` of an operand of single elements."""
    ndim = len(operand.batch)
    if axis is not None:
        axis = np.lib.array_utils.normalize_axis_index(axis, ndim)
    if axis is None or ndim == 1:
        return _distinct(operand, request, source)
    if operand.is_record:
        raise InvalidArgumentError("axis must be None for records that have several axes")
    tensor = operand.columns[None].decoded()
    tensor = tensor.transposed((axis, *range(axis), *range(axis + 1, ndim)))
    if 0 in tensor.shape[1:]:
        return None
    rows = Operand(operand.name, {None: tensor}, tensor.shape[:1], tensor.shape[1:])
    moved = None if source is None else np.moveaxis(source, axis, 0)
    values, *others = _distinct(rows, request._replace(equal_nan=False), moved)
    return np.moveaxis(values, 0, axis), *others


def _distinct(operand: Operand, request: _Request, source: Array | None) -> tuple[Any, ...]:
    """The results that are wanted. The values are taken from `source`, if there is one."""
    _, with_index, *others = request.wanted
    keys = _as_ranks(operand, request) if _needs_ranks(operand, request) else operand
    settings = request.sorted, request.nan_is_null, False
    if keys is operand and source is None and not operand.is_record:
        return _core.unique(*keys.to_typed(), request.wanted, *settings)
    index, *found = _core.unique(*keys.to_typed(), (False, True, others[0], others[1]), *settings)
    if source is None:
        values = operand.take(index)
    else:
        values = source.reshape(operand.size, *operand.shape).take(index, axis=0)
    return (values, index, *found) if with_index else (values, *found)


def _needs_ranks(operand: Operand, request: _Request) -> bool:
    """Whether Rust cannot order or compare these keys as they are."""
    if operand.is_record:
        return request.sorted
    tensor = operand.columns[None]
    if tensor.dtype in dtypes.STRINGS:
        return request.sorted and math.prod(operand.shape) > 1
    has_nan = tensor.dtype in dtypes.FLOATS or tensor.dtype in dtypes.TIMES
    return has_nan and not request.equal_nan and bool(np.isnan(tensor.numbers).any())


def _as_ranks(operand: Operand, request: _Request) -> Operand:
    """Rows of integers that are ordered and equal as the keys are: the rank of each element."""
    parts = []
    for tensor in operand.columns.values():
        tensor = tensor.as_keys() if operand.is_record else tensor
        elements = Operand(operand.name, {None: tensor}, tensor.shape).to_typed()
        [ranks] = _core.unique(*elements, (False, False, True, False), True, False, False)
        parts.append(ranks.reshape(operand.size, math.prod(operand.shape)))
    if not operand.is_record and tensor.dtype not in dtypes.STRINGS:
        # A key with a NaN equals no other, so it ends with its position.
        has_nan = np.isnan(tensor.decoded().numbers).reshape(parts[0].shape).any(axis=1)
        parts.append(np.where(has_nan, np.arange(operand.size), 0)[:, None])
    rows = np.hstack(parts)
    ranked = Tensor(rows.ravel(), "int64", (*operand.batch, rows.shape[1]))
    ranked = ranked.with_nulls(np.asarray((rows < 0).any(axis=1)))
    return replace(operand, columns={None: ranked}, shape=rows.shape[1:])
