"""The settings of an embedding table, local or sharded."""

from typing import NamedTuple

from .._naming import public_in


@public_in("ndtable", "_Settings")
class Settings(NamedTuple):
    """Pickles hold the fields in order, so a new one goes last, with a default."""

    init_scale: float
    seed: int
    min_count: int
    max_rows: int | None
    ttl: int | None
