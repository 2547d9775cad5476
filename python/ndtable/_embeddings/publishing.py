"""Writing the next full file or delta of an `EmbeddingTable` or an `EmbeddingCollection`."""

import contextlib
import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakSet

from .. import _core, _inputs
from .._arrays import dtypes
from .._arrays.tensor import Array, DTypeLike, Spec, TensorLike
from .._errors import DataLossError, DTypeError, FailedPreconditionError
from .._inputs import records, rules
from .._util import arguments, atomic
from .._util.arguments import PathLike, Shape, shown
from .._util.guards import uses_numpy
from .._util.imported import is_instance

_DTYPES = ("float32", "float16", "int8")


class NamedArray(NamedTuple):
    name: str
    dtype: str
    shape: Shape
    elements: Array


class _Publisher:
    """Its files form a chain, so only one thread publishes at a time."""

    def __init__(self) -> None:
        self.core = _core.Publisher()
        self.chain: str | None = None
        self.dtype: str | None = None
        self.needs_full_file = False
        # The last ones that were given, which every full file holds, and whether they await a file.
        self.arrays: list[NamedArray] = []
        self.has_new_arrays = False
        self.reset_lock()
        _PUBLISHERS.add(self)

    def reset_lock(self) -> None:
        self.lock = threading.RLock()
        self.is_busy = False

    def publish(
        self,
        model: _core.Model,
        path: str,
        arrays: list[NamedArray] | None,
        dtype: str,
        *,
        full: bool,
    ) -> int:
        with self.lock:
            if self.is_busy:
                raise FailedPreconditionError(
                    "publish was called inside another publish, as by a signal handler"
                )
            try:
                self.is_busy = True
                if arrays is not None:
                    self.has_new_arrays, self.arrays = True, arrays
                full = full or self.needs_full_file or dtype != self.dtype
                return self._write(model, path, dtype, full=full)
            finally:
                self.is_busy = False

    def _write(self, model: _core.Model, path: str, dtype: str, *, full: bool) -> int:
        needed_full_file, new_chain = self.needs_full_file, os.urandom(16).hex()

        def on_discard() -> None:
            self.needs_full_file = needed_full_file

        try:
            with atomic.replacing(path, if_discarded=on_discard) as temporary:
                full = full or not self._may_write_delta(path)
                version = self.core.write(
                    model,
                    temporary,
                    new_chain,
                    self.arrays,
                    dtype=dtype,
                    has_new_arrays=self.has_new_arrays,
                    full=full,
                )
                # After a failure from here on, servers may or may not get the file. Only a full
                # one can follow in both cases.
                self.needs_full_file = True
            self.core.commit(model)
        except BaseException:
            self.core.abort(model)
            raise
        if version == 0:
            self.chain, self.dtype = new_chain, dtype
        self.needs_full_file = self.has_new_arrays = False
        return version

    def _may_write_delta(self, path: str) -> bool:
        """A delta may replace no whole table, and no delta that a server must apply before it."""
        try:
            return not os.path.getsize(path) or _core.chain_of_delta(path) not in (None, self.chain)
        except FileNotFoundError:
            return True
        except (OSError, DataLossError):  # so it could be either
            return False


_PUBLISHERS: WeakSet[_Publisher] = WeakSet()


def _reset_locks() -> None:
    for publisher in _PUBLISHERS:
        publisher.reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)


def publish(
    owner: object,
    model: _core.Model,
    path: PathLike,
    *,
    full: bool,
    dtype: DTypeLike,
    arrays: Mapping[str, TensorLike] | None,
) -> int:
    """Write the next file in the chain of `owner`, which keeps that in its `_publisher`."""
    path, dtype = arguments.path(path), parse_dtype(dtype)
    copies = None if arrays is None else _copies_of(arrays)
    attributes = vars(owner)
    publisher: _Publisher = attributes.get("_publisher") or attributes.setdefault(
        "_publisher", _Publisher()
    )
    return publisher.publish(model, path, copies, dtype, full=bool(full))


def parse_dtype(dtype: DTypeLike) -> str:
    """The name of a dtype in which vectors can be published."""
    with contextlib.suppress(DTypeError):
        if (name := dtypes.parse(dtype)) in _DTYPES:
            return name
    raise DTypeError(f"dtype must be 'float32', 'float16' or 'int8', not {shown(dtype)}")


def _copies_of(arrays: object) -> list[NamedArray]:
    """It leaves out a torch model's entries for its tables, which would put all their rows and
    training state in every delta."""
    if not isinstance(arrays, Mapping):
        raise DTypeError(f"arrays must map names to arrays, but is a {type(arrays).__name__}")
    return [
        _copy_of(name, array)
        for name, array in arrays.items()
        if not hasattr(type(array), "_stands_for_table")
    ]


@uses_numpy
def _copy_of(name: object, array: Any) -> NamedArray:
    """Training goes on to change a weight in place, and a later full file must hold it as it is."""
    if not isinstance(name, str):
        raise DTypeError(f"The name of an array must be a str, not {shown(name)}")
    rules.strings(name, "The name of an array")
    if is_instance(array, "torch", "Tensor") and not array.is_meta:
        array = array.detach().cpu()
    spec = Spec(f"Array {shown(name)}")
    with records.errors_naming(spec):
        tensor = _inputs.read(array, spec)
    if tensor.dtype not in dtypes.NUMBERS | dtypes.TIMES:
        raise DTypeError(f"{spec.name} must hold numbers, not {tensor.dtype}")
    elements = rules.whole(tensor, spec._replace(dtype=tensor.dtype)).decoded().numbers
    return NamedArray(name, tensor.dtype, tensor.shape, elements.copy())
