"""Set difference that keeps order and duplicates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.casts import cast, wrong_dtype
from .._arrays.tensor import Array, DTypeLike, Spec, Tensor, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import missing, rules, zones
from .._naming import public
from .._util.arguments import shape_text
from .._util.guards import uses_numpy

_ALL_NAN = "x is all NaN, as pandas reads a column with no values, so drop its missing rows"


@public
@uses_numpy
def list_diff(
    x: TensorLike, y: TensorLike, out_idx: DTypeLike = "int64"
) -> tuple[Array, NDArray[np.signedinteger[Any]]]:
    """Drop the elements of one vector that occur in another, keeping the order and the repeats.

    Elements are integers, strings, times, bools or real floats, and are compared by value. As with
    `==`, a NaN matches nothing, and 0.0 matches -0.0.

    Parameters
    ----------
    x : array_like
        A vector with no nulls.
    y : array_like
        A vector of the elements to drop. Its nulls drop nothing.
    out_idx : {"int64", "int32"}, default "int64"
        The dtype of the positions.

    Returns
    -------
    out : numpy.ndarray
        The elements of `x` that are left.
    idx : numpy.ndarray
        Their positions in `x`.

    Raises
    ------
    DTypeError
        If the two vectors cannot be compared, or `out_idx` is another dtype.
    InvalidArgumentError
        If an argument is not a vector, `x` has a null, or a position is too large for `out_idx`.

    Examples
    --------
    >>> nt.list_diff([9, 2, 9, 4], [2, 8])
    (array([9, 9, 4]), array([0, 2, 3]))
    """
    out_idx = dtypes.parse(out_idx)
    if out_idx not in ("int32", "int64"):
        raise DTypeError(f"out_idx must be int32 or int64, not {out_idx}")
    is_list = isinstance(x, list | tuple)
    spec = _spec(None, "x")
    x = _vector(rules.whole(rules.in_own_dtype(x, spec).with_nat_as_null(), spec), "x")
    if x.size == 0 and x.dtype in dtypes.FLOATS:  # `[]` and `np.array([])` suit any dtype
        y = _inputs.read(y, _spec(None, "y"))
        if is_list or not _suits_floats(y):
            x = missing.nulls(x.shape, Spec("x", dtypes.supported(y.dtype)))
        y = missing.nulls(y.shape, Spec("y", x.dtype))  # only its shape matters now
    if x.dtype in dtypes.COMPLEX:
        raise DTypeError(f"ListDiff does not support {x.dtype}")
    spec = _spec(x.dtype, "y")
    try:
        y = _comparable(_vector(_inputs.read(y, spec), "y"), spec)
    except DTypeError as error:
        if x.dtype in dtypes.FLOATS and x.nan_or_null().all():
            raise DTypeError(f"{error}; {_ALL_NAN}") from None
        raise
    zones.shared((x, y), "x and y")
    return _core.list_diff(x.dtype, x.to_argument(), y.to_argument(), out_idx)


def _spec(dtype: str | None, name: str) -> Spec:
    return Spec(name, dtype, is_key=True, rounds=True)


def _vector(tensor: Tensor, name: str) -> Tensor:
    if len(tensor.shape) != 1:
        raise InvalidArgumentError(
            f"ListDiff expects {name} as a vector, not {shape_text(tensor.shape)}"
        )
    return tensor


def _suits_floats(y: Tensor) -> bool:
    has_values = y.size > 0 and (y.nulls is None or not y.nulls.all())
    is_python_integers = y.from_lists and y.dtype in dtypes.INTEGERS
    return not has_values or is_python_integers or y.dtype in dtypes.FLOATS


def _comparable(y: Tensor, spec: Spec) -> Tensor:
    """`y` in the dtype of `x`, with nulls for the elements that no element of `x` can equal."""
    if spec.dtype not in dtypes.FLOATS:
        return cast(y, spec).with_nat_as_null()
    if y.dtype not in dtypes.FLOATS:
        raise wrong_dtype(spec, y)
    y = y.decoded()
    rounded = cast(y, spec)
    if rounded is y:
        return y
    return rounded.with_nulls(rounded.numbers.astype(np.float64) != y.numbers.astype(np.float64))
