"""The names by which pickles and tracebacks know the public classes and functions."""

from collections.abc import Callable
from typing import TypeVar

Named = TypeVar("Named", bound=Callable[..., object])


def public_in(module: str) -> Callable[[Named], Named]:
    """Make a class or function name `module` as its home, so that its private file may move."""

    def rename(named: Named) -> Named:
        named.__module__ = module
        return named

    return rename


public = public_in("ndtable")
