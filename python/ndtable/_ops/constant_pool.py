"""The typed constant store of TensorFlow Fold's Weaver."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.tensor import Array, DTypeLike, Spec, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import rules
from .._naming import public
from .._util import arguments, pickles
from .._util.arguments import Shape, ShapeLike
from .decoding import decode_raw


@public
@dataclass(frozen=True, init=False)
class TypeShape:
    """A kind of tensor that a `ConstantPool` holds.

    It is immutable, and can be pickled or used as a `dict` key. Each argument is also an attribute.

    Parameters
    ----------
    dtype : dtype
        A dtype of numbers or strings.
    shape : int or tuple of int
        The shape of one tensor.
    tag : str, default ""
        A name that separates kinds of the same dtype and shape.
    batch_input : bool, default False
        Whether the ids of this kind stand for rows of a batch that is given later, and not for
        constants.

    Raises
    ------
    DTypeError
        If the dtype is not supported, or `tag` is not text.
    InvalidArgumentError
        If the length of an axis is negative.

    Examples
    --------
    >>> nt.TypeShape("float32", [3], "position").shape
    (3,)
    """

    dtype: np.dtype[Any]
    shape: Shape
    tag: str
    batch_input: bool

    def __init__(
        self, dtype: DTypeLike, shape: ShapeLike, tag: str = "", *, batch_input: bool = False
    ) -> None:
        if not isinstance(tag, str):
            raise DTypeError(f"tag must be a str, not {type(tag).__name__}")
        vars(self).update(
            dtype=dtypes.to_numpy(dtypes.parse_timeless(dtype)),
            shape=arguments.shape("shape", shape),
            tag=tag,
            batch_input=bool(batch_input),
        )

    def __getstate__(self) -> tuple[str, Shape, str, bool]:
        return dtypes.name_of(self.dtype), self.shape, self.tag, self.batch_input

    def __setstate__(self, state: tuple[str, Shape, str, bool]) -> None:
        dtype, shape, tag, batch_input = pickles.parts(state, str, tuple, str, bool)
        TypeShape.__init__(self, dtype, shape, tag, batch_input=batch_input)


@public
class ConstantPool:
    """A store that numbers small tensors one by one, and later returns many of them as one batch.

    All kinds share one series of ids, which starts at 0. A call that raises uses up no id.
    `len(pool)` is the number of ids, and a pool can be pickled.

    Parameters
    ----------
    type_shapes : iterable of TypeShape
        The kinds of tensor that the pool will hold.

    Raises
    ------
    DTypeError
        If an item is not a `TypeShape`.
    InvalidArgumentError
        If two of them are equal.

    Examples
    --------
    >>> pair = nt.TypeShape("int32", [2])
    >>> pool = nt.ConstantPool([pair])
    >>> pool.gather([pool.make_constant(pair, [1, 2])] * 2)
    array([[1, 2],
           [1, 2]], dtype=int32)
    """

    def __init__(self, type_shapes: Iterable[TypeShape]) -> None:
        if not isinstance(type_shapes, Iterable):
            raise DTypeError(f"Expected a list of TypeShapes, not {type(type_shapes).__name__}")
        self._type_shapes = tuple(type_shapes)
        self._positions: dict[TypeShape, int] = {}
        for position, ts in enumerate(self._type_shapes):
            if not isinstance(ts, TypeShape):
                raise DTypeError(f"Expected a TypeShape, not {type(ts).__name__}")
            if self._positions.setdefault(ts, position) != position:
                raise InvalidArgumentError(
                    f"TypeShapes must be distinct, but {_shown(ts)} stands twice"
                )
        self._specs = [
            Spec("Value", dtypes.name_of(ts.dtype), ts.shape) for ts in self._type_shapes
        ]
        self._core = _core.ConstantPool(self._specs)

    @property
    def type_shapes(self) -> tuple[TypeShape, ...]:
        """The kinds of tensor that the pool holds, in the order in which they were given."""
        return self._type_shapes

    def make_constant_serialized(
        self, ts: TypeShape | int, data: bytes | bytearray | memoryview
    ) -> int:
        r"""Store a numeric tensor that is given as raw bytes.

        Parameters
        ----------
        ts : TypeShape or int
            The kind, or its position in `type_shapes`.
        data : bytes, bytearray or memoryview
            Exactly the little-endian bytes of one tensor.

        Returns
        -------
        int
            The id of the constant.

        Raises
        ------
        DTypeError
            If the kind holds strings, or `data` is not bytes.
        InvalidArgumentError
            If `data` has the wrong length, or `make_constant` would refuse the kind.

        Examples
        --------
        >>> pool = nt.ConstantPool([nt.TypeShape("int16", [2])])
        >>> pool.gather(pool.make_constant_serialized(0, b"\x01\x00\x02\x00"))
        array([1, 2], dtype=int16)
        """
        position = self._position_of(ts)
        ts = self._type_shapes[position]
        if self._specs[position].dtype in dtypes.STRINGS:
            raise DTypeError(f"TypeShape {position} holds strings, which have no raw form")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise DTypeError(f"data must be bytes, not {type(data).__name__}")
        size, expected = memoryview(data).nbytes, math.prod(ts.shape) * ts.dtype.itemsize
        if size != expected:
            raise InvalidArgumentError(
                f"Invalid serialized tensor passed in; has {size} bytes, expected: {expected}"
            )
        return self.make_constant(position, decode_raw(data, ts.dtype).reshape(ts.shape))

    def make_constant(self, ts: TypeShape | int, value: TensorLike) -> int:
        """Store a tensor.

        Parameters
        ----------
        ts : TypeShape or int
            The kind, or its position in `type_shapes`.
        value : array_like
            A tensor of the kind's shape. It is :ref:`cast <values>` to the kind's dtype.

        Returns
        -------
        int
            The id of the constant.

        Raises
        ------
        DTypeError
            If the value cannot be cast.
        InvalidArgumentError
            If the value has the wrong shape, or the kind is not in the pool or has `batch_input`.

        Examples
        --------
        >>> nt.ConstantPool([nt.TypeShape("str", [])]).make_constant(0, "word")
        0
        """
        position = self._position_of(ts)
        if self._type_shapes[position].batch_input:
            raise InvalidArgumentError(
                f"Cannot create a constant for a TypeShape {position} which is in batch mode."
            )
        tensor = rules.values(value, self._specs[position], ())
        return self._core.add_constant(position, tensor.to_argument())

    def batch_input(self, ts: TypeShape | int, row: int) -> int:
        """Make an id that stands for one row of the batch that `gather` will be given.

        Parameters
        ----------
        ts : TypeShape or int
            A kind with `batch_input=True`, or its position in `type_shapes`.
        row : int
            The number of the row.

        Returns
        -------
        int
            The id, which can be gathered from one batch after another.

        Raises
        ------
        InvalidArgumentError
            If `row` is negative, or the kind is not in the pool or lacks `batch_input`.

        Examples
        --------
        >>> pool = nt.ConstantPool([nt.TypeShape("int64", [], batch_input=True)])
        >>> pool.gather([pool.batch_input(0, 2)], batch=[10, 20, 30])
        array([30])
        """
        position = self._position_of(ts)
        if not self._type_shapes[position].batch_input:
            raise InvalidArgumentError(
                f"TypeShape {position} is not in batch mode, so it has no batch inputs"
            )
        return self._core.add_batch_input(position, arguments.integer("row", row, 0))

    def gather(self, ids: TensorLike, batch: TensorLike = None) -> Array:
        """Return the tensors of some ids as one array.

        Parameters
        ----------
        ids : array_like of int
            Ids that are all of one kind. If there are none, the kind is the pool's first.
        batch : array_like, optional
            The rows that ids from `batch_input` stand for. Other ids ignore it.

        Returns
        -------
        numpy.ndarray
            An array of shape `ids.shape + ts.shape`, where `ts` is the kind.

        Raises
        ------
        InvalidArgumentError
            If an id is unknown or of another kind than the first, or its row is not in `batch`.

        Examples
        --------
        >>> pool = nt.ConstantPool([nt.TypeShape("int64", [2])])
        >>> pool.gather(pool.make_constant(0, [1, 2]))
        array([1, 2])
        """
        flat, shape = rules.integers(ids, "Id")
        position = self._core.type_of_first(flat)
        if position is None:
            if not self._type_shapes:
                raise InvalidArgumentError("A pool with no TypeShapes has nothing to gather")
            return self._core.gather(0, flat, shape, None)  # with no ids, any TypeShape would do
        rows = self._rows(position, batch) if self._type_shapes[position].batch_input else None
        return self._core.gather(position, flat, shape, rows)

    def stack(self, ts: TypeShape | int) -> Array:
        """Return every constant of one kind, oldest first.

        Parameters
        ----------
        ts : TypeShape or int
            The kind, or its position in `type_shapes`.

        Returns
        -------
        numpy.ndarray
            An array of shape `(n,) + ts.shape`.

        Raises
        ------
        InvalidArgumentError
            If the kind is not in the pool.

        Examples
        --------
        >>> pool = nt.ConstantPool([nt.TypeShape("int64", [])])
        >>> ids = [pool.make_constant(0, value) for value in (7, 9)]
        >>> pool.stack(0)
        array([7, 9])
        """
        return self._core.stack(self._position_of(ts))

    def clear(self) -> None:
        """Forget every constant, and count ids from 0 again.

        Examples
        --------
        >>> pool = nt.ConstantPool([nt.TypeShape("int64", [])])
        >>> first = pool.make_constant(0, 7)
        >>> pool.clear()
        >>> len(pool)
        0
        """
        self._core.clear()

    def __len__(self) -> int:
        return len(self._core)

    def __repr__(self) -> str:
        return f"<ConstantPool of {len(self._type_shapes)} TypeShapes, {len(self)} ids>"

    def __getstate__(self) -> tuple[tuple[TypeShape, ...], Array, list[Array]]:
        return self._type_shapes, *self._core.state()

    def __setstate__(self, state: tuple[tuple[TypeShape, ...], Array, list[Array]]) -> None:
        type_shapes, entries, stacks = pickles.parts(state, tuple, np.ndarray, list)
        ConstantPool.__init__(self, type_shapes)
        rows = [self._rows(position, stack) for position, stack in enumerate(stacks)]
        self._core.restore(rules.integers(entries, "Id")[0], rows)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # The state is a copy already, and early NumPy 2 crashes on a deep copy of text.
        return copy.copy(self)

    def _position_of(self, ts: TypeShape | int) -> int:
        if isinstance(ts, TypeShape):
            if ts not in self._positions:
                raise InvalidArgumentError(f"Invalid TypeShape: {_shown(ts)} is not in the pool")
            return self._positions[ts]
        position = arguments.integer("A TypeShape ID", ts)
        if not 0 <= position < len(self._type_shapes):
            raise InvalidArgumentError(f"Invalid TypeShape ID: {position}")
        return position

    def _rows(self, position: int, batch: TensorLike) -> _core.Argument:
        if batch is None:
            raise InvalidArgumentError(f"TypeShape {position} is in batch mode; give a batch")
        spec = self._specs[position]._replace(name="Batch")
        tensor = _inputs.read(batch, spec)
        return rules.values(tensor, spec, tensor.shape[:1] or (1,)).to_argument()


def _shown(ts: TypeShape) -> str:
    return arguments.clipped(repr(ts), 160)
