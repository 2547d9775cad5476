"""The names by which pickles and tracebacks know the public classes."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public_in(module: str) -> Callable[[Class], Class]:
    """Make a class name `module` as its home, so that its private file is free to move."""

    def rename(cls: Class) -> Class:
        cls.__module__ = module
        return cls

    return rename


public = public_in("ndtable")
