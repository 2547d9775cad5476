"""The levels of a pandas `MultiIndex`, read with no tuple for each row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.casts import cast
from .._arrays.tensor import Reader, Spec, Tensor, if_any
from .._util.imported import is_instance
from . import dictionaries, zones


@dataclass
class Level:
    """One of them, as a column."""

    index: Any
    number: int

    def read(self, spec: Spec, read: Reader) -> Tensor:
        """Its codes need not be in order of first use, so a table must not be given them."""
        codes, level = self.index.codes[self.number], self.index.levels[self.number]
        nulls = codes < 0 if codes.min(initial=0) < 0 else None
        if 0 < len(level) <= len(codes) and level.dtype != object:  # no entry can be refused alone
            entries = read(level, spec).decoded()
            if entries.nulls is None and len(entries.shape) == 1:
                return replace(
                    entries, shape=codes.shape, nulls=nulls, codes=codes.astype("uint32")
                )
        wide = codes.astype(np.int64)
        return dictionaries.read(
            wide, nulls, len(level), lambda rows: read(level.take(wide[rows]), spec), spec
        )


def stacked(source: Any, spec: Spec, read: Reader) -> Tensor | None:
    """`source` as a matrix, if it is a `MultiIndex` and this gives what its tuples would."""
    if not is_instance(source, "pandas", "MultiIndex") or len(source) == 0:
        return None
    if spec.dtype is None and all(level.dtype == np.int64 for level in source.levels):
        spec = spec._replace(dtype="int64")
    holds_nan = spec.dtype in dtypes.FLOATS | dtypes.COMPLEX and not spec.is_exact
    if spec.dtype is None or holds_nan:  # which has no code
        return None
    one = spec._replace(shape=())
    given = [Level(source, number).read(one, read) for number in range(source.nlevels)]
    columns = [cast(column, one) for column in given]
    dtype = min(column.dtype for column in given) if spec.dtype in dtypes.STRINGS else spec.dtype
    data = _core.stack_columns([column.to_typed() for column in columns])

    def joined(flags: list[Any]) -> Any:
        if all(own is None for own in flags):
            return None
        none = np.zeros(len(source), bool)
        return if_any(np.stack([none if own is None else own for own in flags], axis=1).ravel())

    nulls = joined([one.nulls for one in columns])
    out_of_range = joined([one.out_of_range for one in columns])
    shape, own = (len(source), source.nlevels), zones.shared(columns, "The levels of a MultiIndex")
    return Tensor(data, dtype, shape, nulls, out_of_range, from_lists=True, zones=own)
