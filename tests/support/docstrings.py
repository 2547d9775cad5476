"""The examples in the package's docstrings."""

import ast
import doctest
from pathlib import Path

import numpy as np

import ndtable as nt

PACKAGE = Path(nt.__file__).parent
SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def doctests_in(path):
    """Read from the source, since doctest's own finder passes over classes that are renamed."""
    for node in ast.walk(ast.parse((PACKAGE / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            docstring = ast.get_docstring(node, clean=False) or ""
            if ">>>" in docstring:
                name = f"{path.as_posix()}:{getattr(node, 'name', '')}"
                place = str(PACKAGE / path), node.body[0].lineno - 1
                yield doctest.DocTestParser().get_doctest(docstring, {}, name, *place)


DOCTESTS = [test for path in SOURCES for test in doctests_in(path)]


def needs_torch(test):
    return test.name.startswith("torch/")


def needs_ray(test):
    return test.name.startswith("distributed/")


def run_doctest(test):
    """Runs it with only the imports that the reference says an example assumes."""
    test.globs.update(np=np, nt=nt)
    if needs_torch(test):
        exec("import torch, ndtable.torch as ntt", test.globs)
    if needs_ray(test):
        exec("from ndtable.distributed import ShardedEmbeddingTable, ShardedTable", test.globs)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert runner.run(test, out=report.append).failed == 0, "".join(report)
