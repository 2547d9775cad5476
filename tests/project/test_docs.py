"""The pages of the manual: their code runs, and their links lead somewhere."""

import re
from urllib.parse import unquote

import pytest

from support.manual import FENCED, assert_printed, code_of, run_page
from support.paths import ROOT
from support.systems import replaces_a_mapped_file

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# tests/sharding and tests/torch_modules run these, which start Ray and a process group.
ON_LOOPBACK = {ROOT / "docs" / "sharding.md", ROOT / "docs" / "ranks.md"}

HEAVY_IMPORT = re.compile(
    r"^\s*(import|from) .*\b(torch|jax|tensorflow|matplotlib|lightning|transformers|distributed)\b",
    re.MULTILINE,
)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def runnable_pages():
    for page in PAGES:
        if (code := "".join(code_of(page))) and page not in ON_LOOPBACK:
            marks = [pytest.mark.heavy] if HEAVY_IMPORT.search(code) else []
            marks += [replaces_a_mapped_file] if name_of(page) == "docs/files.md" else []
            yield pytest.param(page, id=name_of(page), marks=marks)


@pytest.mark.parametrize("page", list(runnable_pages()))
def test_the_code_of_a_page_runs(page, sandbox, capsys):
    run_page(page)
    assert_printed(page, capsys.readouterr().out)


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (target.suffix != ".md" or anchor in {"", *anchors_of(target)})


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`]*`", "", prose_of(page)))
    assert [link for link in links if not resolves(link, page)] == []
