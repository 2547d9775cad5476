"""The settings of an embedding table, local or sharded."""

from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from .._arrays.tensor import TensorLike
from .._errors import InvalidArgumentError
from .._inputs.tuples import check_subscript
from .._naming import public_in
from .._tables.keyed import HasVectors
from .._util.arguments import integer, real, shown

# As unions, since stubtest takes an alias of one `Literal` with several values for a mismatch.
Init: TypeAlias = Literal["uniform"] | Literal["normal"]
Evict: TypeAlias = Literal["least_recent"] | Literal["least_frequent"]
_Choice = TypeVar("_Choice", bound=str)

MUTABLE_SETTINGS = ("min_count", "max_rows", "evict", "ttl")
"""The settings that may change, and that a table keeps when it loads another's rows."""


@public_in("ndtable", "_Settings")
class Settings(NamedTuple):
    """Rust's `Settings`. Only the fields that a pickle of 0.1.0 lacks have defaults."""

    init_scale: float
    seed: int
    min_count: int
    max_rows: int | None
    ttl: int | None
    init: Init = "uniform"
    evict: Evict = "least_recent"

    def checked(self) -> "Settings":
        """These settings as plain numbers, if each is in its range."""
        return Settings(
            real("init_scale", self.init_scale),
            integer("seed", self.seed, 0, 2**64 - 1),
            integer("min_count", self.min_count, 1, 2**32 - 1),
            None if self.max_rows is None else integer("max_rows", self.max_rows, 1),
            None if self.ttl is None else integer("ttl", self.ttl, 0),
            _one_of("init", self.init, ("uniform", "normal")),
            _one_of("evict", self.evict, ("least_recent", "least_frequent")),
        )


def _one_of(name: str, given: object, choices: tuple[_Choice, ...]) -> _Choice:
    if not isinstance(given, str) or given not in choices:
        allowed = " or ".join(map(repr, choices))
        raise InvalidArgumentError(f"{name} must be {allowed}, not {shown(given)}")
    return choices[choices.index(given)]


@public_in("ndtable", "_HasSettings")
class HasSettings(HasVectors):
    """What local and sharded embedding tables share: their settings, as attributes."""

    @property
    def init(self) -> Init:
        """The distribution of the numbers in an initial vector: "uniform" or "normal"."""
        return self._get_settings().init

    @property
    def init_scale(self) -> float:
        """The bound of the numbers in an initial vector, or their standard deviation if normal."""
        return self._get_settings().init_scale

    @property
    def seed(self) -> int:
        """The seed of the initial vectors."""
        return self._get_settings().seed

    @property
    def min_count(self) -> int:
        """The number of updates that must contain a key before it gets a row.

        On a local table it can be set, and applies from the next write.
        """
        return self._get_settings().min_count

    @min_count.setter
    def min_count(self, count: int) -> None:
        self._change_settings(min_count=count)

    @property
    def max_rows(self) -> int | None:
        """The most rows that the table keeps, or `None` for no limit.

        On a local table it can be set, and applies from the next write.
        """
        return self._get_settings().max_rows

    @max_rows.setter
    def max_rows(self, rows: int | None) -> None:
        self._change_settings(max_rows=rows)

    @property
    def evict(self) -> Evict:
        """Which rows are evicted first: the "least_recent" or the "least_frequent".

        On a local table it can be set, and applies from the next write.
        """
        return self._get_settings().evict

    @evict.setter
    def evict(self, policy: Evict) -> None:
        self._change_settings(evict=policy)

    @property
    def ttl(self) -> int | None:
        """The number of updates for which a row is kept after its last write, or `None` for ever.

        On a local table it can be set, and applies from the next write.
        """
        return self._get_settings().ttl

    @ttl.setter
    def ttl(self, steps: int | None) -> None:
        self._change_settings(ttl=steps)

    def insert(self, keys: TensorLike, vectors: TensorLike) -> None:
        raise NotImplementedError

    def __setitem__(self, keys: TensorLike, vectors: TensorLike) -> None:
        check_subscript(keys, self._table_schema.key)
        self.insert(keys, vectors)

    def _get_settings(self) -> Settings:
        raise NotImplementedError

    def _change_settings(self, **changes: Any) -> None:
        raise AttributeError(f"The settings of a {type(self).__name__} cannot be changed")
