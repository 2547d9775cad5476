"""Stands in for polars where that has no wheel. A test that calls it is skipped."""

import pytest

__version__ = "2.0.0"


class _Absent:
    """A class, since DuckDB passes what it finds here to `isinstance`."""

    def __new__(cls, *_, **__):
        pytest.skip("polars is not installed", allow_module_level=True)


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _Absent
