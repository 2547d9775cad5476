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
    """The dtype and shape of a kind of constant. `tag` tells apart kinds that share both.

    With `batch_input`, its ids stand for rows of a batch that is given later.

    >>> TypeShape("float32", [3], "position").shape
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
    """Stores constants of some distinct `TypeShape`s, and numbers them from 0 in call order.

    Wherever a call takes `ts`, that is a `TypeShape` or its position in `type_shapes`.

    >>> pair = TypeShape("int32", [2])
    >>> pool = ConstantPool([pair])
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
        """The pool's `TypeShape`s, in the order given."""
        return self._type_shapes

    def make_constant_serialized(
        self, ts: TypeShape | int, data: bytes | bytearray | memoryview
    ) -> int:
        """Store a tensor of shape `ts.shape` from its little-endian bytes, and give its id.

        >>> ConstantPool([TypeShape("int16", [2])]).make_constant_serialized(0, b"\\1\\0\\2\\0")
        0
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
        """Store `value`, of shape `ts.shape` and cast as table values are, and give its id.

        >>> ConstantPool([TypeShape("str", [])]).make_constant(0, "word")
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
        """An id that stands for `row` of the batch, `[n] + ts.shape`, that `gather` will be given.

        >>> pool = ConstantPool([TypeShape("int64", [], batch_input=True)])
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
        """The tensors of `ids`, which must be of one TypeShape: `ids.shape + ts.shape`.

        Batch-mode ids read `batch`, and others ignore it.

        >>> pool = ConstantPool([TypeShape("int64", [2])])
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
        """All the constants of `ts`, `[n] + ts.shape`, in order of creation.

        >>> ConstantPool([TypeShape("int64", [2])]).stack(0).shape
        (0, 2)
        """
        return self._core.stack(self._position_of(ts))

    def clear(self) -> None:
        """Forget every constant. Ids count from 0 again.

        >>> ConstantPool([]).clear()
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
