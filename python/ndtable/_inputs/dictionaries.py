"""Dictionary-encoded columns. Only the entries that are in use are read."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import _core
from .._arrays.tensor import Flags, Integers, Spec, Tensor, if_any
from . import missing


def read(
    codes: Integers, nulls: Flags | None, size: int, take: Callable[[Integers], Tensor], spec: Spec
) -> Tensor:
    """The column whose `codes` number `size` entries. `take` gives the entries of some rows."""
    nulls = if_any(nulls)
    firsts, ranks = _core.first_uses(codes, nulls, size)
    entries = take(firsts).decoded()
    if len(firsts) == 0 and len(codes) > 0:
        return missing.nulls((len(codes), *entries.shape[1:]), spec)
    if len(entries.shape) > 1 or entries.out_of_range is not None:
        return entries.take(ranks.astype(np.int64), nulls)
    if entries.nulls is None or not entries.nulls.any():
        return replace(entries, shape=(len(codes),), nulls=nulls, codes=ranks)
    # No code may stand for a null entry, so their rows become null and the rest are renumbered.
    ranks64, null_rows = ranks.astype(np.int64), entries.nulls.take(ranks, mode="clip")
    nulls = null_rows if nulls is None else nulls | null_rows
    return read(ranks64, nulls, len(firsts), lambda rows: entries.take(ranks64[rows]), spec)
