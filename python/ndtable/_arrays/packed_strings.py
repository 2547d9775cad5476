"""`PackedStrings`: a string tensor with no Python object for each string."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from .. import _core
from .._errors import DataLossError, InvalidArgumentError
from .._naming import public
from .._util import imported, pickles
from .._util.arguments import Shape, clipped, shape_text
from .._util.guards import uses_numpy
from . import dtypes
from .tensor import Array, DTypeLike, Tensor


@public
class PackedStrings:
    """An immutable array of strings, stored as one block of bytes with offsets.

    A call with `packed=True` returns one, which saves building a NumPy array that you would only
    pass on. ndtable, pyarrow and polars all read it directly.

    It has a `len`, and iterates as the result of `tolist` does. `np.asarray` keeps its shape, and a
    vector of them can be a pandas column. Arrow sees it flattened, as large strings, unless pyarrow
    asks for another type, as in `pa.array(packed, pa.string())`.

    Raises
    ------
    TypeError
        If you call the class itself.

    Examples
    --------
    >>> crossed = nt.string_join([["a", "b"], "x"], "_", packed=True)
    >>> nt.Index("str").add(crossed)
    array([0, 1])
    """

    __slots__ = ("_tensor",)
    _tensor: Tensor

    def __init__(self) -> None:
        raise TypeError("PackedStrings are made by calls with packed=True, such as string_join")

    @classmethod
    def _wrap(cls, tensor: Tensor) -> Self:
        packed = cls.__new__(cls)
        packed._tensor = tensor
        return packed

    @property
    def shape(self) -> Shape:
        """The shape of the array."""
        return self._tensor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """`StringDType()` for text, and `np.dtype(bytes)` for bytes."""
        return dtypes.to_numpy(self._tensor.dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("PackedStrings of shape () have no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        # pandas takes whatever cannot be iterated for a scalar.
        if not self.shape:
            raise TypeError("PackedStrings of shape () cannot be iterated")
        rows: list[Any] = self.tolist()
        return iter(rows)

    @uses_numpy
    def tolist(self) -> Any:
        """Convert the strings to Python objects.

        Returns
        -------
        list
            The `str` or `bytes` objects, nested as in `numpy.ndarray.tolist`.

        Examples
        --------
        >>> nt.string_join([["a", "b"], "x"], packed=True).tolist()
        ['ax', 'bx']
        """
        return self._tensor.to_array().tolist()

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("PackedStrings cannot become an array without a copy")
        return np.asarray(self._tensor.to_array(), dtype)

    @uses_numpy
    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        """The strings, flattened, as Arrow's `large_string` or `large_binary`, with no copy.

        The protocol leaves a request that is not met to its maker, but pyarrow cannot cope with
        that. So where pyarrow is in use, it casts them here.
        """
        to_pyarrow = imported.attribute("pyarrow", "array")
        if requested_schema is None or to_pyarrow is None:
            return _core.strings_to_arrow(self._tensor.strings, self._tensor.dtype)
        try:
            schema, array = to_pyarrow(self).__arrow_c_array__(requested_schema)
        except (ValueError, TypeError, NotImplementedError) as error:
            cause = clipped(str(error), 160)
            raise InvalidArgumentError(f"The strings cannot have that type: {cause}") from None
        return schema, array

    def __getstate__(self) -> tuple[str, Shape, bytes, bytes]:
        return self._tensor.dtype, self.shape, *_core.string_parts(self._tensor.strings)

    def __setstate__(self, state: tuple[str, Shape, bytes, bytes]) -> None:
        dtype, shape, offsets, data = pickles.parts(state, str, tuple, bytes, bytes)
        strings = _core.Strings(offsets, data)
        if len(strings) != math.prod(shape):
            raise DataLossError("The stored strings are damaged: they do not fill their shape")
        self._tensor = Tensor(strings, dtype, shape)

    def __repr__(self) -> str:
        return f"<PackedStrings {self._tensor.dtype}{shape_text(self.shape)}>"


def wrap_strings(result: Any) -> Any:
    """The `result` of a call into Rust, with `PackedStrings` wherever that left strings packed."""
    if isinstance(result, _core.RawTensor):
        return PackedStrings._wrap(Tensor(result.data, result.dtype, tuple(result.shape)))
    if isinstance(result, dict):
        return {name: wrap_strings(column) for name, column in result.items()}
    return tuple(map(wrap_strings, result)) if isinstance(result, tuple) else result
