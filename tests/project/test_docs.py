"""The manual and the docstrings: their code runs, their links lead somewhere, none is missing."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path
from urllib.parse import unquote

import pytest

import ndtable as nt
from support.manual import FENCED, code_of, run_page
from support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PACKAGE = Path(nt.__file__).parent

HEAVY_IMPORT = re.compile(
    r"^\s*(import|from) .*\b(torch|jax|tensorflow|matplotlib|lightning|transformers|distributed)\b",
    re.MULTILINE,
)


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Examples write files where they run, and resize the thread pool."""
    monkeypatch.chdir(tmp_path)
    threads = nt.get_num_threads()
    yield
    nt.set_num_threads(threads)


def runnable_pages():
    for page in PAGES:
        if (code := "".join(code_of(page))) and page.name != "sharding.md":  # which needs Ray
            marks = [pytest.mark.heavy] if HEAVY_IMPORT.search(code) else []
            yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(runnable_pages()))
def test_the_code_of_a_page_runs(page):
    run_page(page)


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (target.suffix != ".md" or anchor in {"", *anchors_of(target)})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`]*`", "", prose_of(page)))
    assert [link for link in links if not resolves(link, page)] == []


def source_files():
    """The package's modules, but for those whose examples need Ray."""
    paths = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
    return [path for path in paths if path.parts[0].removesuffix(".py") != "distributed"]


def doctests_in(path):
    """Read from the source, since doctest's own finder passes over classes that are renamed."""
    for node in ast.walk(ast.parse((PACKAGE / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            docstring = ast.get_docstring(node, clean=False) or ""
            if ">>>" in docstring:
                name = f"{path.as_posix()}:{getattr(node, 'name', '')}"
                names = {"Path": Path} | {public: getattr(nt, public) for public in nt.__all__}
                place = str(PACKAGE / path), node.body[0].lineno - 1
                yield doctest.DocTestParser().get_doctest(docstring, names, name, *place)


DOCTESTS = [test for path in source_files() for test in doctests_in(path)]


def needs_torch(test):
    return test.name.startswith("torch/")


@pytest.mark.parametrize(
    "test",
    [
        pytest.param(test, id=test.name, marks=[pytest.mark.heavy] * needs_torch(test))
        for test in DOCTESTS
    ],
)
def test_the_examples_of_a_docstring_hold(test):
    if needs_torch(test):
        exec("import torch, ndtable.torch as ntt", test.globs)
    report = []
    results = doctest.DocTestRunner(verbose=False).run(test, out=report.append, clear_globs=False)
    assert results.failed == 0, "".join(report)


def test_no_docstring_example_is_overlooked():
    sources = [(PACKAGE / path).read_text(encoding="utf-8") for path in source_files()]
    assert sum(len(test.examples) for test in DOCTESTS) == "".join(sources).count(">>> ") > 0


def public_objects(module):
    yield module.__name__, module
    for name in module.__all__:
        yield name, (item := getattr(module, name))
        if inspect.isclass(item) and not issubclass(item, Exception):
            for member, value in inspect.getmembers(item):
                is_code = inspect.isroutine(value) or isinstance(value, property)
                if is_code and not member.startswith("_"):
                    yield f"{name}.{member}", value


@pytest.mark.parametrize(
    "module",
    [
        "ndtable",
        "ndtable.optim",
        "ndtable.lookup",
        "ndtable.lookup.experimental",
        "ndtable.distributed",
    ],
)
def test_every_public_name_has_a_docstring(module):
    objects = public_objects(importlib.import_module(module))
    assert [name for name, item in objects if not item.__doc__] == []
