"""The sources of a static table's entries."""

import abc
from collections.abc import Callable
from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.tensor import DTypeLike, Spec, Tensor, TensorLike
from .._errors import DTypeError, InvalidArgumentError
from .._inputs import missing, rules
from .._util import arguments
from .._util.arguments import PathLike, shown
from .._util.guards import uses_numpy
from ._policy import check_key_dtype, public, read_exact

_RECIPE = 'see "Blank or repeated lines" in the manual, docs/recipes.md'


class Entries(NamedTuple):
    keys: Tensor
    values: Tensor
    locate: Callable[[int], str]
    """Says where the entry at a position came from."""
    advice: str = ""
    """Ends the refusal of a key that has two values."""


class TextField(NamedTuple):
    """What a key or a value takes from each line of a file."""

    dtype: str
    column: int
    offset: int = 0


class TextFormat(NamedTuple):
    """How a file's lines become entries. Rust's `text_file::Format` explains each field."""

    key: TextField
    value: TextField
    delimiter: int
    size: int | None
    skip_lines: int
    quoted: bool | None
    ragged: bool
    advice: str


class Initializer(abc.ABC):
    _key_dtype: str
    _value_dtype: str

    @abc.abstractmethod
    def _entries(self) -> Entries: ...


@public
class KeyValueTensorInitializer(Initializer):
    """The entries of a static table, given as two arrays.

    Parameters
    ----------
    keys : array_like
        Scalar keys, in an array of any shape.
    values : array_like
        Values of shape `keys.shape + value_shape`.
    key_dtype, value_dtype : dtype, optional
        The dtypes of the table. By default they are :ref:`inferred <inferred dtypes>`.
    name : str, optional
        Ignored.

    Raises
    ------
    DTypeError
        If an array does not have the dtype that is given for it.

    Examples
    --------
    >>> init = nt.lookup.KeyValueTensorInitializer([1, 2], [0.5, 1.5], value_dtype="float32")
    >>> nt.lookup.StaticHashTable(init, 0).lookup([2])
    array([1.5], dtype=float32)
    """

    def __init__(
        self,
        keys: TensorLike,
        values: TensorLike,
        key_dtype: DTypeLike = None,
        value_dtype: DTypeLike = None,
        name: str | None = None,
    ) -> None:
        key_dtype = None if key_dtype is None else dtypes.parse(key_dtype)
        value_dtype = None if value_dtype is None else dtypes.parse(value_dtype)
        spec = rules.key_spec(key_dtype)
        keys = read_exact(keys, spec) if key_dtype else _inferred(keys)
        self._keys = _snapshot(keys)
        self._values = _snapshot(read_exact(values, Spec("Value", value_dtype)))
        self._key_dtype = key_dtype or self._keys.dtype
        self._value_dtype = value_dtype or self._values.dtype

    def _entries(self) -> Entries:
        return Entries(self._keys, self._values, lambda position: f"position {position}")


@public
class TextFileIndex:
    """The parts of a line that a `TextFileInitializer` can take in place of a column.

    Attributes
    ----------
    WHOLE_LINE : int
        The whole line, read as a string or an integer.
    LINE_NUMBER : int
        The number of the line, counted from 0, as int64.

    Examples
    --------
    >>> nt.lookup.TextFileIndex.WHOLE_LINE, nt.lookup.TextFileIndex.LINE_NUMBER
    (-2, -1)
    """

    WHOLE_LINE: Final = -2
    LINE_NUMBER: Final = -1


@public
class TextFileInitializer(Initializer):
    r"""The entries of a static table, read from a text file with one entry on each line.

    The file is read when a table is made.

    Parameters
    ----------
    filename : str or os.PathLike
        A local file.
    key_dtype, value_dtype : dtype
        A column may hold integers, real floats or strings. A column of `str` must be UTF-8.
    key_index, value_index : int
        The column to take, counted from 0, or one of the constants of `TextFileIndex`.
    vocab_size : int, optional
        The number of entries to read. The file must have at least that many.
    delimiter : str, optional
        The ASCII character between columns, which is a tab by default.
    name : str, optional
        Ignored.
    value_index_offset : int, default 0
        A number that is added to every integer value.
    skip_lines : int, default 0
        The number of title or header lines to skip. `LINE_NUMBER` and `vocab_size` count from the
        line after them.
    quoted : bool, optional
        `True` reads columns as CSV does: quotes protect delimiters and line breaks, `""` is one
        quote, and spaces around the quotes are dropped. `LINE_NUMBER` then counts records. `False`
        keeps quotes as text, as TensorFlow does. By default, quotes that could change a key or a
        value are an error. `WHOLE_LINE` always keeps them.
    ragged : bool, default False
        Whether lines may have different numbers of columns. By default that is an error, since it
        can mean that a key holds the delimiter. With `True`, each line is split at every delimiter,
        so column 1 of `4 red maple` is `red`.

    Raises
    ------
    DTypeError
        If a dtype does not suit its index.
    InvalidArgumentError
        If `delimiter` is not one ASCII character, or is a quote while `quoted` is true.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("vocab.txt").write_text("oak\nelm\n")
    >>> line, number = nt.lookup.TextFileIndex.WHOLE_LINE, nt.lookup.TextFileIndex.LINE_NUMBER
    >>> init = nt.lookup.TextFileInitializer("vocab.txt", "str", line, "int64", number)
    >>> nt.lookup.StaticHashTable(init, -1).lookup(["elm", "ash"])
    array([ 1, -1])
    """

    # Pickles from 0.1.0 lack these.
    _skip_lines = 0
    _quoted: bool | None = None
    _ragged = False

    def __init__(
        self,
        filename: PathLike,
        key_dtype: DTypeLike,
        key_index: int,
        value_dtype: DTypeLike,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
        *,
        skip_lines: int = 0,
        quoted: bool | None = None,
        ragged: bool = False,
    ) -> None:
        self._path = arguments.path(filename)
        self._key_dtype, self._key_index = _field("key", key_dtype, key_index)
        self._value_dtype, self._value_index = _field("value", value_dtype, value_index)
        self._size = None if vocab_size is None else arguments.integer("vocab_size", vocab_size, 1)
        self._offset = arguments.integer("value_index_offset", value_index_offset)
        if not (isinstance(delimiter, str | bytes) and len(delimiter) == 1 and delimiter.isascii()):
            raise InvalidArgumentError(
                f"delimiter must be one ASCII character, not {shown(delimiter)}"
            )
        self._delimiter = ord(delimiter)
        self._skip_lines = arguments.integer("skip_lines", skip_lines, 0)
        self._quoted = None if quoted is None else _flag("quoted", quoted)
        self._ragged = _flag("ragged", ragged)
        if self._quoted and self._delimiter == ord('"'):
            raise InvalidArgumentError("With quoted=True, the delimiter cannot be a quote")

    def _entries(self) -> Entries:
        key = TextField(self._key_dtype, self._key_index)
        value = TextField(self._value_dtype, self._value_index, self._offset)
        layout = self._delimiter, self._size, self._skip_lines, self._quoted, self._ragged
        read = _core.read_text_file(self._path, TextFormat(key, value, *layout, _RECIPE))
        lines = read.lines
        is_numbered = TextFileIndex.LINE_NUMBER in (self._key_index, self._value_index)
        return Entries(
            Tensor(read.keys, self._key_dtype, lines.shape),
            Tensor(read.values, self._value_dtype, lines.shape),
            lambda position: f"{self._path}, line {lines[position]}",
            f"; {_RECIPE}" if is_numbered else "",
        )


@uses_numpy
def _snapshot(tensor: Tensor) -> Tensor:
    """`tensor`, safe from later changes to the array that it was read from."""
    tensor = tensor.decoded()
    return tensor if tensor.dtype in dtypes.STRINGS else replace(tensor, data=tensor.numbers.copy())


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise DTypeError(f"{name} must be True or False, not {shown(value)}")
    return bool(value)


def _field(side: str, dtype: DTypeLike, index: int) -> tuple[str, int]:
    name = dtypes.parse(dtype)
    index = arguments.integer(f"{side}_index", index, TextFileIndex.WHOLE_LINE)
    allowed, wanted = dtypes.INTEGERS | dtypes.STRINGS, "an integer or a string"
    if index == TextFileIndex.LINE_NUMBER:
        allowed, wanted = frozenset({"int64"}), "int64"
    elif index != TextFileIndex.WHOLE_LINE:
        allowed, wanted = allowed | dtypes.FLOATS, "an integer, a float or a string"
    if name not in allowed:
        raise DTypeError(f"{side}_dtype must be {wanted} for {side}_index {index}, not {name}")
    return name, index


def _inferred(source: TensorLike) -> Tensor:
    keys = rules.keys_in_own_dtype(source)
    if keys.dtype not in dtypes.FLOATS:
        return keys
    if keys.size:
        check_key_dtype(keys.dtype, keys)
    return missing.nulls(keys.shape, rules.key_spec("int64"))  # `np.array([])` suits any dtype
