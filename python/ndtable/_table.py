"""What `HashTable` and `Index` have in common.

Each batch method first offers its arguments to Rust untouched, since converting them here takes
longer than a whole small call. Only if Rust declines does it convert, or raise, and call again.
"""

import copy
from typing import Any, NoReturn, Self

import numpy as np

from . import _arguments, _atomic, _core, _dtypes, _rules
from ._arguments import PathLike, Shape, shape_text
from ._errors import InvalidArgumentError
from ._tensor import Flags, TensorLike


class Table:
    _origin: tuple[str, str] | None
    """The path and the checksum of the file that this table maps."""

    def _adopt(self, core: _core.Table) -> None:
        dtype, shape = core.key_spec
        self._core, self._origin = core, None
        self._keys = _rules.key_role(dtype, tuple(shape))

    @classmethod
    def _wrap(cls, core: _core.Table) -> Self:
        table = cls.__new__(cls)
        table._adopt(core)
        return table

    @property
    def key_dtype(self) -> np.dtype[Any]:
        """The dtype of the keys: `StringDType()` for text and `np.dtype(bytes)` for bytes."""
        return _dtypes.to_numpy(self._core.key_spec[0])

    @property
    def key_shape(self) -> Shape:
        """The shape of one key, such as `(3,)` for a voxel."""
        return self._keys.shape

    @property
    def nbytes(self) -> int:
        """The bytes that the table holds or maps, spare room included."""
        return self._core.nbytes

    @property
    def read_only(self) -> bool:
        """Whether the table is mapped from a file."""
        return self._core.read_only

    def __len__(self) -> int:
        return len(self._core)

    def contains(self, keys: TensorLike) -> Flags:
        """Whether each key is present: `batch + key_shape` to `batch`.

        >>> HashTable.from_arrays([1, 2], [10, 20]).contains([2, 3])
        array([ True, False])
        """
        found = self._core.contains(keys)
        return found if found is not NotImplemented else self._core.contains(self._query(keys))

    def __contains__(self, key: TensorLike) -> bool:
        found = self.contains(key)
        if found.ndim:
            raise InvalidArgumentError(
                f"`in` takes one key, not a batch of {shape_text(found.shape)}; use contains()"
            )
        return bool(found)

    def remove(self, keys: TensorLike) -> int:
        """Remove those of the keys, `batch + key_shape`, that are present, and count them.

        >>> HashTable.from_arrays([1, 2], [10, 20]).remove([2, 2, 3])
        1
        """
        count = self._core.remove(keys)
        return count if count is not NotImplemented else self._core.remove(self._query(keys))

    def reserve(self, n: int) -> None:
        """Make room for `n` entries in all.

        >>> Index("int64").reserve(1_000)
        """
        self._core.reserve(_arguments.size("The number of entries", n))

    def clear(self) -> None:
        """Remove every entry, and free the memory.

        >>> Index("int64").clear()
        """
        self._core.clear()

    def copy(self) -> Self:
        """A writable table with the same entries. A mapped table's data is verified first.

        >>> len(HashTable.from_arrays([1, 2], [10, 20]).copy())
        2
        """
        table = self._wrap(self._core.copy())
        vars(table).update(self._extras())
        return table

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, atomically and durably. `ndtable.load` reads it.

        >>> Index("str").save("vocab.safetensors")
        """
        self._save(path, None)

    def _save(self, path: PathLike, lookup_note: str | None) -> None:
        with _atomic.replacing(_arguments.path(path)) as temporary:
            self._core.save(temporary, lookup_note)

    def __getstate__(self) -> tuple[bytes, dict[str, Any]]:
        return self._core.to_bytes(), self._extras()

    def __setstate__(self, state: tuple[bytes, dict[str, Any]]) -> None:
        self._adopt(_core.from_bytes(state[0]))
        vars(self).update(state[1])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        table = memo[id(self)] = self.copy()
        vars(table).update(copy.deepcopy(self._extras(), memo))
        return table

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{type(self).__name__} is not iterable; use export()")

    __reversed__ = __iter__

    def _extras(self) -> dict[str, Any]:
        """The attributes that a subclass or a user has added."""
        own = ("_core", "_origin", "_keys", "_values")
        return {name: value for name, value in vars(self).items() if name not in own}

    def _query(self, keys: TensorLike) -> _core.Batch:
        return _rules.query_keys(keys, self._keys).to_batch(self._keys.elements)

    def _describe(self, *specs: tuple[str, list[int]]) -> str:
        types = " -> ".join(
            dtype + (shape_text(tuple(dims)) if dims else "") for dtype, dims in specs
        )
        access = ", read-only" if self.read_only else ""
        return f"<{type(self).__name__} {types}, {len(self)} entries{access}>"
