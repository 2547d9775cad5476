"""The examples in the docstrings of `ndtable.distributed`, all on one cluster."""

import pytest

from support.docstrings import DOCTESTS, needs_ray, run_doctest

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.ray,
    # Ray leaves its log files and child processes to the garbage collector.
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.mark.parametrize("test", list(filter(needs_ray, DOCTESTS)), ids=lambda test: test.name)
def test_the_examples_of_a_docstring_hold(test, cluster, sandbox):
    run_doctest(test)
