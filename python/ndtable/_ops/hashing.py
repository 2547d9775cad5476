"""The hashed features of TensorFlow and Keras."""

from collections.abc import Sequence

import numpy as np

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.casts import advice_on_floats
from .._arrays.tensor import Integers, Tensor, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import limits, rules
from .._naming import public
from .._util import arguments
from .._util.arguments import shape_text
from .._util.guards import uses_numpy

_HASH_KEY = 0xDECAFCAFFE


@public
@uses_numpy
def hash_bucket(strings: TensorLike, num_buckets: int) -> Integers:
    """Hash each string into a bucket, like `tf.strings.to_hash_bucket_fast`.

    The hash is FarmHash's `Fingerprint64`. The results equal TensorFlow's, in every process.

    Parameters
    ----------
    strings : array_like
        Strings or integers. An integer is hashed as its decimal text, as in Keras's `Hashing`.
    num_buckets : int
        The number of buckets, at least 1.

    Returns
    -------
    numpy.ndarray
        An int64 below `num_buckets` for each string, in the shape of `strings`.

    Raises
    ------
    DTypeError
        If the input holds neither strings nor integers.
    InvalidArgumentError
        If an element is null, or `num_buckets` is below 1.

    Examples
    --------
    >>> nt.hash_bucket(["Hello", "TensorFlow", "2.x"], 3)
    array([0, 2, 2])
    """
    num_buckets = arguments.integer("num_buckets", num_buckets, 1)
    tensor = _hashable(strings, "Input")
    buckets = buckets_of(tensor, num_buckets)
    return buckets.reshape(tensor.shape) if tensor.shape else buckets[0]


@public
@uses_numpy
def hash_cross(
    columns: Sequence[TensorLike], num_buckets: int, *, hash_key: int = _HASH_KEY
) -> Integers:
    """Hash each row of several columns into a bucket, like Keras's `HashedCrossing`.

    Parameters
    ----------
    columns : list of array_like
        Columns of strings or integers, all of one shape. Their order affects the result.
    num_buckets : int
        The number of buckets, at least 1.
    hash_key : int, default 0xDECAFCAFFE
        The seed of the hash. As in TensorFlow, 0 means the default.

    Returns
    -------
    numpy.ndarray
        An int64 below `num_buckets` for each row, in the shape of a column.

    Raises
    ------
    DTypeError
        If `columns` is not a list, or a column holds neither strings nor integers.
    InvalidArgumentError
        If there is no column, their shapes differ, or an element is null.

    Examples
    --------
    >>> nt.hash_cross([["a", "b"], [1, 2]], 1000)
    array([485, 357])
    """
    if not isinstance(columns, list | tuple | np.ndarray) or getattr(columns, "ndim", 1) == 0:
        raise DTypeError(f"columns must be a list of columns, not {type(columns).__name__}")
    num_buckets = arguments.integer("num_buckets", num_buckets, 1)
    hash_key = arguments.integer("hash_key", hash_key, 0, 2**64 - 1) or _HASH_KEY
    if isinstance(columns, np.ndarray):
        limits.check_walk(columns.shape)
    tensors = [_hashable(column, f"Column {number}") for number, column in enumerate(columns)]
    if not tensors:
        raise InvalidArgumentError("hash_cross needs at least one column")
    for number, tensor in enumerate(tensors):
        if tensor.shape != tensors[0].shape:
            raise InvalidArgumentError(
                f"The columns must be of one shape, but column {number} has "
                f"{shape_text(tensor.shape)} and column 0 has {shape_text(tensors[0].shape)}"
            )
    typed = [tensor.to_typed() for tensor in tensors]
    return _core.hash_cross(typed, tensors[0].shape, num_buckets, hash_key)


def buckets_of(tensor: Tensor, count: int) -> Integers:
    """The bucket of each string or integer, as a vector. Nulls have no text, and get the first."""
    entries = Tensor(tensor.data, tensor.dtype, (len(tensor.data),))
    buckets = _core.hash_bucket(entries.to_typed(), entries.shape, count)
    if tensor.codes is not None:
        buckets = buckets.take(tensor.codes, mode="clip")
    if tensor.nulls is not None:
        buckets[tensor.nulls] = 0
    return buckets


def _hashable(source: TensorLike, name: str) -> Tensor:
    spec = rules.key_spec("str", name=name)
    source = _inputs.resolve(source, spec)
    try:
        tensor = _inputs.read(source, spec)
    except DTypeError:  # they are Python objects, and no strings
        tensor = _inputs.read(source, spec._replace(dtype=None))
    if tensor.dtype not in dtypes.STRINGS | dtypes.INTEGERS:
        raise DTypeError(
            f"{name} must be strings or integers, not {tensor.dtype}{advice_on_floats(tensor)}"
        )
    return rules.whole(tensor, spec)
