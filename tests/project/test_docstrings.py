"""The docstrings, from which the reference is made: they are complete, and their examples hold."""

import pytest

from support.docstrings import DOCTESTS, PACKAGE, SOURCES, needs_ray, needs_torch, run_doctest


@pytest.mark.parametrize(
    "test",
    [
        pytest.param(test, id=test.name, marks=[pytest.mark.heavy] * needs_torch(test))
        for test in DOCTESTS
        if not needs_ray(test)  # tests/sharding runs those
    ],
)
def test_the_examples_of_a_docstring_hold(test, sandbox):
    run_doctest(test)


def test_no_example_is_overlooked():
    sources = [(PACKAGE / path).read_text(encoding="utf-8") for path in SOURCES]
    assert sum(len(test.examples) for test in DOCTESTS) == "".join(sources).count(">>> ") > 0
