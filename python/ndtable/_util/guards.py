"""The decorator for functions that compute with NumPy."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .._errors import Error, ResourceExhaustedError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def uses_numpy(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Give `function` the real NumPy, and make its failures to allocate an ndtable error.

    `torch.compile` would otherwise run it with an imitation of NumPy that lacks dtypes.
    """
    untraced: Callable[Parameters, Result] | None = None

    @functools.wraps(function)
    def guarded(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        nonlocal untraced
        if untraced is None and "torch._dynamo" in sys.modules:
            untraced = sys.modules["torch"].compiler.disable(function)
        try:
            return (untraced or function)(*args, **kwargs)
        except Error:
            raise
        except MemoryError as error:
            raise ResourceExhaustedError(f"Out of memory: {error}") from None

    return guarded
