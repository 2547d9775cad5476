"""Finding a column for each field of a record, in whatever holds them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._arrays.packed_strings import PackedStrings
from .._arrays.tensor import RaggedMarker, Spec, Tensor
from .._errors import DTypeError, InvalidArgumentError
from .._util.arguments import MAX_RANK, shown
from .._util.imported import is_instance
from . import arrays, arrow, limits, precedence
from .levels import Level

Names: TypeAlias = list[str] | None
"""The fields that are wanted, or None for all that there are."""


def columns_of(source: Any, spec: Spec, *, is_exact: bool = False) -> list[Any]:
    """A column for each field of `spec`. Nested lists of records give lists nested alike.

    If `is_exact`, no dict may have other fields.
    """
    try:
        return _Splitter(spec, is_exact).split(source)
    except RecursionError:
        raise InvalidArgumentError("The list holds itself, or is nested too deep") from None


def named_in(source: Any) -> dict[str, Any] | Any:
    """The column of each field, if `source` names any. If not, what is to be read in its place."""
    first = source
    if is_instance(source, "pandas", "Series") and source.dtype == object:
        first = source.to_numpy()
    for _ in range(MAX_RANK):
        if not isinstance(first, list | np.ndarray) or getattr(first, "dtype", "O") != "O":
            break
        items = first.flat if isinstance(first, np.ndarray) else first
        first = next((item for item in items if _may_hold_any(item)), None)
    if first is source or not isinstance(first, Mapping):
        return _by_name(source, None, "Key")
    names = list(_by_name(first, None, "Key"))
    spec = Spec("Key", fields=tuple((name, "") for name in names))
    return dict(zip(names, columns_of(source, spec, is_exact=True), strict=True))


def _may_hold_any(item: Any) -> bool:
    is_empty = (isinstance(item, list) and not item) or getattr(item, "size", None) == 0
    return item is not None and not is_empty


def present_in(source: Any, names: list[str]) -> dict[str, Any] | Any:
    """Those columns of `names` that `source` has, or what to read if it names no columns."""
    return _by_name(source, names, "The", may_lack=True)


def _by_name(
    source: Any, names: Names, subject: str, *, may_lack: bool = False
) -> dict[str, Any] | Any:
    """As `named_in`, but it does not look inside lists."""

    def pick(present: Iterable[Any], column: Callable[[str], Any]) -> dict[str, Any]:
        present, wanted = list(present), names
        if may_lack:
            held = {name for name in present if isinstance(name, str)}
            wanted = [name for name in names or () if name in held]
        return {name: column(name) for name in _checked(present, wanted, subject)}

    if isinstance(source, Mapping):
        return pick(source, source.__getitem__)
    if is_instance(source, "pandas", "DataFrame") or is_instance(source, "polars", "DataFrame"):
        return pick(source.columns, source.__getitem__)
    if is_instance(source, "pyarrow", "Table", "RecordBatch"):
        return pick(source.schema.names, source.column)
    if is_instance(source, "pandas", "MultiIndex"):
        if all(name is None for name in source.names):
            return source
        return pick(source.names, lambda name: Level(source, source.names.index(name)))
    if isinstance(source, np.ndarray | np.void):
        return pick(source.dtype.names, source.__getitem__) if source.dtype.names else source
    if not _may_export_structs(held := _arrow_inside(source)):
        return source
    found = _core.ArrowColumn.fields_of(held, names)
    if not isinstance(found, list):
        return found
    return pick((name for name, _ in found), dict(found).__getitem__)


def _checked(present: list[Any], names: Names, subject: str) -> list[str]:
    if names is None:
        for name in present:
            if not isinstance(name, str):
                raise DTypeError(f"The name of a field must be a str, not {shown(name)}")
        limits.check_fields(len(present))
    present = [name for name in present if isinstance(name, str)]
    counts = dict.fromkeys(present, 1)
    if len(counts) < len(present):
        counts = Counter(present)
    for name in present if names is None else names:
        if (count := counts.get(name, 0)) != 1:
            fault = "stands twice in" if count else "is missing from"
            raise InvalidArgumentError(f"{subject} field {shown(name)} {fault} the input")
    return present if names is None else names


def _arrow_inside(source: Any) -> Any:
    is_column = is_instance(source, "pandas", "Series", "Index")
    column = source.array if is_column else source
    is_arrow = is_instance(column, "pandas.arrays", "ArrowExtensionArray")
    return column.__arrow_array__() if is_arrow else None if is_column else source


def _may_export_structs(source: Any) -> bool:
    if is_instance(source, "polars", "Series"):
        _core.ArrowColumn.check_library(source)
        return bool(source.dtype.is_nested())
    if isinstance(source, PackedStrings | RaggedMarker | type):
        return False
    return arrow.is_exporter(source) and arrow.is_arrow_only(source)


class _Splitter:
    def __init__(self, spec: Spec, is_exact: bool) -> None:
        self.is_exact = is_exact
        self.subject, self.names = spec.name, [name for name, _ in spec.fields or ()]
        self.position, self.is_inside_list = 0, False
        # A list may stand in many places. Each is kept, so that no other takes its id.
        self.done: dict[int, tuple[Any, list[Any], int]] = {}

    def split(self, source: Any) -> list[Any]:
        count = len(self.names)
        if isinstance(source, list) or (isinstance(source, tuple) and self._is_row(source)):
            start = self.position
            if id(source) not in self.done:
                self.done[id(source)] = source, self._split_rows(source), self.position - start
            _, columns, records = self.done[id(source)]
            self.position = start + records
            return columns
        if isinstance(source, tuple):
            if (places := self._places_in(type(source))) is None:
                self._require_count(len(source), "tuple")
            self.position += 1
            return [source[place] for place in places or range(count)]
        if self.is_exact and isinstance(source, Mapping) and len(source) > count:
            raise InvalidArgumentError(
                f"{self.subject} at position {self.position} has the fields "
                f"{shown(list(source))}, but the first has only {shown(self.names)}"
            )
        source = self._by_name(source)
        if isinstance(source, dict):
            self.position += 1
            return list(source.values())
        if is_instance(source, "pandas", "MultiIndex"):
            self._require_count(source.nlevels, "MultiIndex")
            return [Level(source, number) for number in range(count)]
        if isinstance(source, Tensor) and len(source.shape) == 2 and source.shape[1] == count:
            # It is what a `Ragged` has made of tuples.
            flat, starts = source.reshaped((source.size,)), np.arange(source.shape[0]) * count
            return [flat.take(starts + number) for number in range(count)]
        return self._split_other(source)

    def _by_name(self, source: Any) -> Any:
        try:
            return _by_name(source, self.names, self.subject)
        except InvalidArgumentError as error:
            if not self.is_inside_list:
                raise
            raise type(error)(f"{error} at position {self.position}") from None

    def _split_other(self, source: Any) -> list[Any]:
        if isinstance(source, _core.ArrowColumn) and (source.kind == "null" or not len(source)):
            return [source] * len(self.names)
        held: Any = source if isinstance(source, Tensor) else precedence.unwrap(source)
        if held is None or (isinstance(held, float) and held != held):
            self.position += 1
            return [None] * len(self.names)
        if isinstance(held, np.ndarray) and (held.dtype.kind == "O" or held.size == 0):
            limits.check_walk(held.shape)
            return self.split(held.tolist())
        if is_instance(held, "polars", "Series") and held.dtype.is_object():
            return self.split(held.to_list())
        if isinstance(held, list | Mapping):
            return self.split(held)
        if precedence.is_collection(held) and not arrays.has_protocol(held):
            return self.split(precedence.to_list(held))
        got = "a column with no fields" if isinstance(held, _core.ArrowColumn | Tensor) else None
        raise DTypeError(
            f"{self.subject} at position {self.position} must be a record of {shown(self.names)}, "
            f"such as a tuple or a dict, but got {got or type(source).__name__}; "
            "give many as a list of those, a dict of columns or a frame"
        )

    def _split_rows(self, rows: list[Any] | tuple[Any, ...]) -> list[Any]:
        kinds, count = set(map(type, rows)), len(self.names)
        labels: Iterable[Any] | None = None
        self.is_inside_list = True
        if kinds <= {tuple} and set(map(len, rows)) <= {count}:
            first = next((row for row in rows if any(item is not None for item in row)), None)
            labels = None if first and _holds_records(first) else range(count)
        elif kinds == {dict} and all(map(set(self.names).issubset, rows)):
            labels = None if self.is_exact and max(map(len, rows)) > count else self.names
        elif len(kinds) == 1:
            labels = self._places_in(kinds.pop())
        if labels is None:
            rows, labels = [self.split(row) for row in rows], range(count)
        else:
            self.position += len(rows)
        return [list(map(itemgetter(label), rows)) for label in labels]

    def _is_row(self, items: tuple[Any, ...]) -> bool:
        return self._places_in(type(items)) is None and _holds_records(items)

    def _places_in(self, kind: type) -> list[int] | None:
        """Where a named tuple has the fields, unless it has none of them."""
        own = list(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else []
        if set(own).isdisjoint(self.names):
            return None
        return list(map(own.index, _checked(own, self.names, self.subject)))

    def _require_count(self, count: int, kind: str) -> None:
        if count != len(self.names):
            raise InvalidArgumentError(
                f"{self.subject} at position {self.position} must have the {len(self.names)} "
                f"fields {shown(self.names)}, but its {kind} has {count}"
            )


def _holds_records(items: tuple[Any, ...]) -> bool:
    """Whether a tuple is a row of records, as a list is, and not a record itself."""
    first = next((item for item in items if item is not None), None)
    return not items or isinstance(first, tuple | Mapping | np.void)
