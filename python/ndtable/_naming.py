"""The names by which pickles and tracebacks know classes and functions."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import TypeVar

Named = TypeVar("Named", bound=Callable[..., object])


def public_in(module: str, private_name: str | None = None) -> Callable[[Named], Named]:
    """Make a function, or a class and its methods, name `module`, so that its file may move.

    What only pickles name is added to `module` as `private_name`, which must never change.
    """

    def rename(named: Named) -> Named:
        name = private_name or named.__qualname__
        for key, method in vars(named).items():
            if type(method) is FunctionType and method.__qualname__ == f"{named.__name__}.{key}":
                method.__module__, method.__qualname__ = module, f"{name}.{key}"
        named.__module__, named.__qualname__ = module, name
        if private_name:
            setattr(sys.modules[module], private_name, named)
        return named

    return rename


public = public_in("ndtable")
