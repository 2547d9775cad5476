"""The first entries of a table, as text and as HTML."""

import html
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import _core
from .._arrays import dtypes
from .._arrays.tensor import Array, Spec
from .._util.arguments import Shape, shown_name
from .._util.guards import uses_numpy

_ENTRIES_IN_TEXT, _ENTRIES_IN_HTML = 5, 10
_ELEMENTS, _FIELDS, _CHARACTERS = 6, 12, 40
_MORE = "..."


class Preview(NamedTuple):
    length: int
    """The entries of the whole table."""
    rows: list[list[str]]
    """For each entry that is shown, the text of its key or of each field, and then of its value."""


def as_text(core: _core.Table, key: Spec, value: Spec) -> tuple[int, str]:
    """The number of entries, and the first of them as a dict would show them."""
    length, rows = _preview(core, key, value, _ENTRIES_IN_TEXT)
    form = "({}): {}" if key.fields else "{}: {}"
    entries = [form.format(", ".join(row[:-1]), row[-1]) for row in rows]
    return length, "{" + ", ".join(entries + [_MORE] * (length > len(rows))) + "}"


def as_html(core: _core.Table, key: Spec, value: Spec, names: list[str]) -> tuple[int, str]:
    """The number of entries, and the rows of an HTML table of the first of them."""
    length, rows = _preview(core, key, value, _ENTRIES_IN_HTML)
    names = _cut_fields([shown_name(name) for name in names])
    rows += [[_MORE] * len(names)] * (length > len(rows))

    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{as_code(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "\n".join(row("td", cells) for cells in rows)
    return length, f"<thead>{row('th', names)}</thead>\n<tbody>\n{body}\n</tbody>"


def as_code(text: str) -> str:
    """HTML that shows `text` as it is. MathJax leaves a `code` element alone, dollar signs too."""
    return f'<code style="white-space: pre">{html.escape(text)}</code>'


@uses_numpy
def _preview(core: _core.Table, key: Spec, value: Spec, count: int) -> Preview:
    # A character takes up to four bytes, and one more shows that a string goes on.
    length, excerpts = _core.preview_table(
        core, entries=count, elements=_ELEMENTS, bytes=4 * (_CHARACTERS + 1)
    )
    specs = [key.field(*field) for field in key.fields] if key.fields else [key]
    columns = [_texts(*pair) for pair in zip(excerpts, [*specs, value], strict=True)]
    return Preview(length, [_cut_fields(list(row)) for row in zip(*columns, strict=True)])


def _cut_fields(cells: list[str]) -> list[str]:
    return cells if len(cells) <= _FIELDS + 1 else [*cells[:_FIELDS], _MORE, cells[-1]]


def _texts(excerpt: Array, spec: Spec) -> list[str]:
    if spec.shape and not spec.elements:
        return ["[]"] * len(excerpt)
    return [_nested([_element(one, spec) for one in item][::-1], spec.shape) for item in excerpt]


def _nested(unused: list[str], shape: Shape) -> str:
    """A tensor of `shape`, for as far as the texts of its elements last. It pops those."""
    if not shape:
        return unused.pop()

    def items() -> Iterator[str]:
        for _ in range(shape[0]):
            if not unused:
                yield _MORE
                return
            yield _nested(unused, shape[1:])

    return f"[{', '.join(items())}]"


def _element(element: Any, spec: Spec) -> str:
    if spec.dtype not in dtypes.STRINGS:
        return str(element)
    # `repr` escapes what is not printable, as control characters and bidi overrides are.
    string = element.decode(errors="replace") if spec.dtype == "str" else element
    return repr(string[:_CHARACTERS]) + _MORE * (len(string) > _CHARACTERS)
