"""Recognizing the objects of other libraries, without importing those."""

import sys
from typing import Any


def attribute(module: str, name: str) -> Any:
    """That attribute of `module`, or `None` until its import, in whatever thread, has set it."""
    return getattr(sys.modules.get(module), name, None)


def is_instance(source: Any, module: str, *classes: str) -> bool:
    """Whether `source` is of one of those classes, if their module has been imported."""
    if (loaded := sys.modules.get(module)) is not None:
        for name in classes:
            if isinstance(cls := getattr(loaded, name, None), type) and isinstance(source, cls):
                return True
    return False
