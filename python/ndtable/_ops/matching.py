"""Finding the keys of one array in another: `isin`, `index_of` and `join`."""

from typing import Any, Literal

import numpy as np

from .. import _core
from .._arrays.tensor import Array, Flags, Integers, TensorLike
from .._errors import InvalidArgumentError
from .._naming import public
from .._util import arguments
from .._util.guards import uses_numpy
from . import numpy_fallback, operands
from .operands import Operand, Typed

_MAX_FEW = 256


@public
def isin(
    element: TensorLike,
    test_elements: TensorLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    key_ndim: int = 0,
) -> Flags:
    """Whether each element is among `test_elements`, as `np.isin` gives it.

    The two compare by exact value, whatever their dtypes. A null, a NaN and a `NaT` are in nothing.
    Arrays that no table takes, such as those of complex numbers, are handed to NumPy.

    Parameters
    ----------
    element : array_like
        Any input, of any shape. A frame or a dict of columns holds records.
    test_elements : array_like
        The keys to look for, in any shape. A set will do too. The fields of records are these.
    assume_unique : bool, default False
        It is there for NumPy's callers, and changes nothing.
    invert : bool, default False
        Whether to return the opposite.
    key_ndim : int, default 0
        How many of the last axes make one key.

    Returns
    -------
    numpy.ndarray of bool
        One for each key of `element`, in the shape of its batch.

    Raises
    ------
    InvalidArgumentError
        If the keys of the two differ in shape, or `element` lacks a field.
    DTypeError
        If records or rows cannot be compared, or if only one side has a time zone.

    Examples
    --------
    >>> nt.isin([4, 7, 9], {9, 4})
    array([ True, False,  True])
    >>> nt.isin([[0, 1], [1, 0]], [[1, 0], [2, 2]], key_ndim=1)
    array([False,  True])
    """
    if type(key_ndim) is int and 0 <= key_ndim <= 2:
        found = _core.isin(element, test_elements, key_ndim, bool(invert))
        if found is NotImplemented and not key_ndim and _is_fortran(element):
            found = _core.isin(element.T, test_elements, 0, bool(invert))  # type: ignore[union-attr]
            found = found if found is NotImplemented else found.T
        if found is not NotImplemented:
            return found
    return _isin(element, test_elements, bool(invert), key_ndim)


@public
def index_of(
    keys: TensorLike, haystack: TensorLike, *, default: int = -1, key_ndim: int = 0
) -> Integers:
    """For each key, its first position in `haystack`.

    The two compare by exact value, whatever their dtypes. A null, a NaN and a `NaT` match nothing.

    Parameters
    ----------
    keys : array_like
        Any input, of any shape. A frame or a dict of columns holds records.
    haystack : array_like
        A vector of keys, in any order. The fields of records are these.
    default : int, default -1
        The result for a key that is not there.
    key_ndim : int, default 0
        How many of the last axes make one key.

    Returns
    -------
    numpy.ndarray of int64
        A position for each key, in the shape of their batch. One key gives a scalar.

    Raises
    ------
    DTypeError
        If the two cannot be compared, as strings and numbers cannot.
    InvalidArgumentError
        If `haystack` is no vector, or the keys of the two differ in shape.

    Examples
    --------
    >>> nt.index_of(["elm", "ash"], ["oak", "elm", "elm"])
    array([ 1, -1])
    """
    default = arguments.integer("default", default)
    if type(key_ndim) is int and 0 <= key_ndim <= 2:
        found = _core.index_of(keys, haystack, key_ndim, default)
        if found is not NotImplemented:
            return found
    return _core.index_of(*_converted(("keys", "haystack"), keys, haystack, key_ndim, 1), default)


@public
def join(
    left: TensorLike,
    right: TensorLike,
    *,
    how: Literal["inner", "left"] = "inner",
    key_ndim: int = 0,
) -> tuple[Integers, Integers]:
    """The positions of every pair of equal keys, ordered by left and then right position.

    The two compare by exact value, whatever their dtypes. A null, a NaN and a `NaT` match nothing.

    Parameters
    ----------
    left, right : array_like
        Vectors of keys, which may repeat on both sides. A frame or a dict of columns holds records,
        whose fields are those of `right`.
    how : {"inner", "left"}, default "inner"
        With "left", a left key that has no match is paired with -1.
    key_ndim : int, default 0
        How many of the last axes make one key.

    Returns
    -------
    left_positions, right_positions : numpy.ndarray of int64
        One element for each pair.

    Raises
    ------
    DTypeError
        If the two cannot be compared, as strings and numbers cannot.
    InvalidArgumentError
        If a side is no vector, or the keys of the two differ in shape.
    ResourceExhaustedError
        If the result is larger than the memory. The pairs are counted before any is written.

    Examples
    --------
    >>> nt.join([7, 8, 7], [7, 9, 7], how="left")
    (array([0, 0, 1, 2, 2]), array([ 0,  2, -1,  0,  2]))
    """
    if not isinstance(how, str) or how not in ("inner", "left"):
        raise InvalidArgumentError(f"how must be 'inner' or 'left', not {arguments.shown(how)}")
    if type(key_ndim) is int and 0 <= key_ndim <= 2:
        found = _core.join(left, right, key_ndim, how == "left")
        if found is not NotImplemented:
            return found
    return _core.join(*_converted(("left", "right"), left, right, key_ndim, 2), how == "left")


def _is_fortran(source: Any) -> bool:
    return type(source) is np.ndarray and source.flags.fnc


@uses_numpy
def _isin(element: Any, test_elements: Any, invert: bool, key_ndim: int) -> Flags:
    sides = element, test_elements
    may_fall_back = arguments.integer("key_ndim", key_ndim) == 0
    if may_fall_back and (values := _few_numbers_like(element, test_elements)) is not None:
        found = _core.isin(element, values, 0, invert)
        if found is not NotImplemented:
            return found
    if may_fall_back:
        first, second = map(numpy_fallback.plain, sides)
        sides = numpy_fallback.beside(first, second), numpy_fallback.beside(second, first)
        may_fall_back = all(map(numpy_fallback.can_take, sides))
    if may_fall_back and any(map(numpy_fallback.must_take, sides)):
        return numpy_fallback.isin(*sides, invert)
    try:
        one, other = operands.read_pair(("element", "test_elements"), *sides, key_ndim)
    except InvalidArgumentError:
        if not may_fall_back:
            raise
        return numpy_fallback.isin(*sides, invert)
    if may_fall_back and any(map(numpy_fallback.differs_on, sides, (one, other))):
        return numpy_fallback.isin(*sides, invert)
    return _core.isin(*_typed(one, other), invert)


def _few_numbers_like(array: Any, numbers: Any) -> Array | None:
    """Those of a few Python `numbers` that the dtype of `array` holds exactly. Reading them as any
    other input would take ten times as long as a small call."""
    is_array = type(array) is np.ndarray and array.dtype.kind in "iuf" and array.itemsize <= 8
    if not is_array or type(numbers) not in (list, tuple, set, frozenset):
        return None
    if len(numbers) > _MAX_FEW or not set(map(type, items := list(numbers))) <= {int, float}:
        return None
    try:
        with np.errstate(over="ignore"):
            rounded = np.array(items, array.dtype).tolist()
    except (OverflowError, ValueError):
        return None
    return np.array([a for a, b in zip(rounded, items, strict=True) if a == b], array.dtype)


@uses_numpy
def _converted(
    names: tuple[str, str], first: Any, second: Any, key_ndim: int, vectors: int
) -> tuple[Typed, Typed, int]:
    """Both sides for Rust. The last `vectors` of them must have one axis of keys."""
    one, other = operands.read_pair(names, first, second, key_ndim)
    for side in (one, other)[-vectors:]:
        if len(side.batch) != 1:
            raise InvalidArgumentError(
                f"{side.name} must be a vector of keys, but they have the shape "
                f"{arguments.shape_text(side.batch)}; for rows, give key_ndim"
            )
    return _typed(one, other)


def _typed(one: Operand, other: Operand) -> tuple[Typed, Typed, int]:
    operands.require_same_zones(one, other)
    (first, key_ndim), (second, _) = one.to_typed(), other.to_typed()
    return first, second, key_ndim
