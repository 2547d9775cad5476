"""`Tensor`, to which Python converts every input that Rust does not read directly."""

import copyreg
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any, NamedTuple, Protocol, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._naming import public_in
from .._util.arguments import INT64_MIN, Shape, shown
from .._util.guards import uses_numpy
from . import dtypes

Array: TypeAlias = NDArray[Any]
Flags: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]

DTypeLike: TypeAlias = Any
"""A dtype's name, a dtype of any library whose arrays ndtable reads, or for records a dict."""
KeysOut: TypeAlias = Any
"""An array of keys or, for records, a dict with an array for each field."""
Zones: TypeAlias = tuple[bool | None, ...]
"""Whether datetimes came with a time zone: one flag, or one for each field of a record. Where that
is unknown, the tuple is empty or has None."""


class Spec(NamedTuple):
    """The dtype and shape of one key, value or constant: what an input is read as."""

    name: str
    """What messages call it."""
    dtype: str | None = None
    """The dtype that is wanted, or None to infer one."""
    shape: Shape = ()
    """The shape of one key or value."""
    is_key: bool = False
    """If so, True is not 1, NaN and `NaT` are null, and only a Python float is rounded."""
    fields: tuple[tuple[str, str], ...] | None = None
    """The name and the dtype of each, for a record."""
    rounds: bool = False
    """If so, any key is rounded to a float dtype, as a value is."""

    @property
    def is_exact(self) -> bool:
        """Whether these are float keys, which compare by exact value."""
        return self.is_key and not self.rounds and self.dtype in dtypes.FLOATS

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        assert self.dtype is not None
        return dtypes.to_numpy(self.dtype)

    def field(self, name: str, dtype: str | None) -> "Spec":
        return Spec(f"{self.name} field {shown(name)}", dtype, is_key=self.is_key)


@public_in("ndtable", "_Tensor")
@dataclass(slots=True)
class Tensor:
    """Flat elements with a shape. Tensors share memory with their inputs, and are never changed.

    Pickles of `KeyValueTensorInitializer` name the fields.
    """

    data: Array | _core.Strings
    dtype: str
    shape: Shape
    nulls: Flags | None = None
    """The elements that are null, or that the dtype cannot hold."""
    out_of_range: Flags | None = None
    """The elements that the dtype cannot hold, if there is one."""
    codes: NDArray[np.uint32] | None = None
    """If given, the tensor is dictionary-encoded: element `i` is `data[codes[i]]`."""
    from_lists: bool = False
    zones: Zones = ()

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        # The pickles of 0.1.0 have no zones, and another name for `out_of_range`.
        for name, value in ({"zones": ()} | (state[0] or {}) | state[1]).items():
            setattr(self, "out_of_range" if name == "misfit" else name, value)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def numbers(self) -> Array:
        assert isinstance(self.data, np.ndarray)
        return self.data

    @property
    def strings(self) -> _core.Strings:
        assert isinstance(self.data, _core.Strings)
        return self.data

    def reshaped(self, shape: Shape) -> "Tensor":
        return replace(self, shape=shape)

    def with_nulls(self, rows: Flags | None) -> "Tensor":
        """This tensor with `rows` null too. Each flag stands for an equal share of the elements."""
        if rows is None or not rows.any():
            return self
        nulls = np.repeat(rows, self.size // rows.size)
        return replace(self, nulls=nulls if self.nulls is None else nulls | self.nulls)

    def take(self, rows: Integers, skipped: Flags | None = None) -> "Tensor":
        """The `rows` of the first axis, with nulls where `skipped`. There must be no codes."""
        if skipped is not None:
            rows = np.where(skipped, 0, rows)
        count = math.prod(self.shape[1:])

        def pick(flat: Array) -> Array:
            return flat.reshape(self.shape[0], count).take(rows, axis=0).reshape(-1)

        data = pick(self.data) if isinstance(self.data, np.ndarray) else self.data.take(rows, count)
        nulls = None if self.nulls is None else pick(self.nulls)
        out_of_range = None if self.out_of_range is None else pick(self.out_of_range)
        if out_of_range is not None and skipped is not None:
            out_of_range &= ~np.repeat(skipped, count)
        shape = (len(rows), *self.shape[1:])
        taken = Tensor(data, self.dtype, shape, nulls, if_any(out_of_range), zones=self.zones)
        return taken.with_nulls(skipped)

    def decoded(self) -> "Tensor":
        """This tensor without codes."""
        if self.codes is None:
            return self
        entries = Tensor(self.data, self.dtype, (len(self.data),), zones=self.zones)
        return entries.take(self.codes.astype(np.int64), self.nulls).reshaped(self.shape)

    def transposed(self, axes: tuple[int, ...]) -> "Tensor":
        """As `np.transpose`. There must be no codes and nothing out of range."""
        if list(axes) == sorted(axes):
            return self

        def move(flat: Array) -> Array:
            return flat.reshape(self.shape).transpose(axes).ravel()

        data = self.data
        data = (
            move(data) if isinstance(data, np.ndarray) else data.take(move(np.arange(self.size)), 1)
        )
        nulls = None if self.nulls is None else move(self.nulls)
        return replace(self, data=data, shape=tuple(self.shape[axis] for axis in axes), nulls=nulls)

    def with_nat_as_null(self) -> "Tensor":
        """This tensor with every `NaT` null. If it holds no time, its zones are unknown."""
        if self.dtype not in dtypes.TIMES:
            return self
        times = self
        if self.numbers.view(np.int64).min(initial=0) == INT64_MIN:
            times = self.decoded()
            times = times.with_nulls(np.isnat(times.numbers))
        has_no_times = times.size == 0 or ((own := times.given_nulls(1)) is not None and own.all())
        return replace(times, zones=()) if has_no_times else times

    def as_keys(self) -> "Tensor":
        """This tensor with every NaN and `NaT` null."""
        if self.dtype not in dtypes.FLOATS:
            return self.with_nat_as_null()
        if not np.isnan(self.numbers).any():
            return self
        return replace(self.decoded(), nulls=self.nan_or_null())

    def nan_or_null(self) -> Flags:
        """Which of these floats are null or NaN."""
        is_nan: Flags = np.isnan(self.decoded().numbers)
        return is_nan if self.nulls is None else is_nan | self.nulls

    def tolist(self) -> Any:
        """The elements as Python objects, with None for the nulls. Times stay NumPy's."""
        array = self.to_array()
        if dtypes.time_kind(self.dtype):  # NumPy would make integers of nanoseconds
            array = np.fromiter(array.flat, object, array.size).reshape(self.shape)
        if self.nulls is not None:
            array = np.where(self.nulls.reshape(self.shape), np.array(None), array.astype(object))
        return array.tolist()

    def to_array(self) -> Array:
        """The elements. Nulls have arbitrary values."""
        data = self.decoded().data
        flat = data if isinstance(data, np.ndarray) else _core.string_array(data, self.dtype)
        return flat.reshape(self.shape)

    def item_nulls(self, count: int) -> Flags | None:
        """Which of the items, of `count` elements each, hold a null."""
        if self.nulls is None or count == 1:
            return self.nulls
        return np.asarray(self.nulls.reshape(-1, count).any(axis=1))

    def given_nulls(self, count: int) -> Flags | None:
        """As `item_nulls`, but without the elements that are null only for being out of range."""
        if self.out_of_range is None or self.nulls is None:
            return self.item_nulls(count)
        return replace(self, nulls=self.nulls & ~self.out_of_range).item_nulls(count)

    def to_argument(self, count: int = 1) -> _core.Argument:
        """This tensor for Rust, as items of `count` elements each."""
        data, shape = self.data, self.shape
        if self.dtype == dtypes.RECORD and isinstance(data, np.ndarray):
            data, shape = data.view(np.uint8), (*shape, data.itemsize)
        return _core.Argument(data, shape, self.item_nulls(count), self.codes, self.zones)

    def to_typed(self) -> tuple[str, _core.Argument]:
        """This tensor for Rust, where nothing else says its dtype."""
        return self.dtype, self.to_argument()


class RaggedMarker:
    """The base by which the readers of inputs know a `Ragged`, which is built on them."""

    __slots__ = ()


class TableMarker:
    """The base by which they know a table, which has `__len__` and `__iter__` but is no input."""


class _Collection(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[object]: ...


class _HasArray(Protocol):
    def __array__(self) -> object: ...


class _HasArrayInterface(Protocol):
    @property
    def __array_interface__(self) -> object: ...


class _HasDLPack(Protocol):
    def __dlpack__(self) -> object: ...


class _HasArrowArray(Protocol):
    def __arrow_c_array__(self) -> object: ...


class _HasArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


class _ArrowScalar(Protocol):
    def as_py(self) -> object: ...


_Scalar: TypeAlias = int | float | complex | np.generic | date | timedelta | UUID | _ArrowScalar
_Exporter: TypeAlias = (
    _HasArray | _HasArrayInterface | _HasDLPack | _HasArrowArray | _HasArrowStream
)
TensorLike: TypeAlias = _Scalar | _Collection | _Exporter | RaggedMarker | Tensor | None
"""A scalar or a string, a collection, an array, a CPU tensor, a column, a frame or a `Ragged`."""


@dataclass
class Records(Tensor):
    """Keys that Rust has encoded, with the columns that they were made from."""

    columns: tuple[tuple[Spec, Tensor], ...] = ()


def of_encoded(flat: Array | _core.Strings, key: Spec, batch: Shape) -> Tensor:
    """Keys as Rust holds them. A record of numbers alone becomes one opaque element."""
    assert key.dtype is not None
    if key.fields and isinstance(flat, np.ndarray):
        flat = flat.view(f"V{_core.record_width(key)}")
    return Tensor(flat, key.dtype, batch + key.shape)


Reader: TypeAlias = Callable[[Any, Spec], Tensor]


@public_in("ndtable", "_restore_strings")
def _restore_strings(offsets: bytes, data: bytes) -> _core.Strings:
    return _core.Strings(offsets, data)


copyreg.pickle(_core.Strings, lambda strings: (_restore_strings, _core.string_parts(strings)))


@uses_numpy
def zero_scalar(dtype: str) -> Tensor:
    """A scalar zero, or an empty string."""
    if dtype in dtypes.STRINGS:
        return Tensor(_core.Strings(bytes(16), b""), dtype, ())
    return Tensor(np.zeros(1, dtypes.to_numpy(dtype)), dtype, ())


def if_any(flags: Flags | None) -> Flags | None:
    return flags if flags is not None and flags.any() else None
