"""`numba.typed.Dict` as a peer: compiled loops over int64 keys, with lookups on every core."""

from typing import Any

import numba
import numpy as np
from numba.typed import Dict

INT64 = numba.int64


@numba.njit
def build(keys: Any, values: Any) -> Any:
    table = Dict.empty(INT64, INT64, n_keys=len(keys))
    for at in range(len(keys)):
        table[keys[at]] = values[at]
    return table


@numba.njit(parallel=True)
def lookup(table: Any, queries: Any) -> Any:
    values = np.empty(len(queries), np.int64)
    for at in numba.prange(len(queries)):
        values[at] = table.get(queries[at], -1)
    return values


@numba.njit
def factorize(keys: Any) -> Any:
    table, ids = Dict.empty(INT64, INT64), np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        ids[at] = table.setdefault(keys[at], len(table))
    return ids, table


@numba.njit
def count(keys: Any) -> Any:
    table = Dict.empty(INT64, INT64)
    for key in keys:
        table[key] = table.get(key, 0) + 1
    return np.array(list(table.values()))
