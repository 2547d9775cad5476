"""Python scalars, nested lists and object arrays. Rust reads them, never NumPy, which would take
`[1, 2**63 + 1]` through float and cut the NULs off strings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._arrays import dtypes
from .._arrays.casts import advice_on_floats, cast
from .._arrays.tensor import Spec, Tensor
from .._errors import DTypeError, Error
from . import arrays, zones

Simplify: TypeAlias = Callable[[Spec, Any], tuple[Any, str | None]]

_PYTHON_DTYPES = {
    str: "str",
    bytes: "bytes",
    bool: "bool",
    int: "int64",
    float: "float64",
    complex: "complex128",
}

_REMEDIES = {
    "DateOffset": "give a timedelta, whose length is fixed",
    "Decimal": "give its text, or an integer of its smallest unit",
    "Fraction": "give its text",
    "Interval": "give one of its ends, or make a record of both",
    "Period": "give its start, as to_timestamp() does",
    "relativedelta": "give a timedelta, whose length is fixed",
    "time": "give the timedelta since midnight",
}


def read(source: Any, spec: Spec, simplify: Simplify) -> Tensor:
    if not isinstance(source, np.ndarray):
        return _read_nested(source, spec, simplify, "float64")
    flat, mask = arrays.contiguous(source), arrays.mask_of(source)
    if mask is not None:
        flat = np.where(mask, np.array(None), flat)
    tensor = arrays.read_rows(flat) or _read_nested(flat, spec, simplify, "bytes")  # type: ignore[arg-type]
    if tensor.size == 0 and tensor.dtype == "str":
        tensor = replace(tensor, dtype="bytes")
    return tensor.reshaped(source.shape + tensor.shape[1:])


def _read_nested(source: Any, spec: Spec, simplify: Simplify, fallback_dtype: str) -> Tensor:
    if spec.dtype is not None:
        try:
            return _read_as(source, spec, spec.dtype, simplify)
        except DTypeError as error:
            raise DTypeError(f"{error}{_advice(source, spec, simplify, str(error))}") from None
    dtype = _infer(source, spec, simplify) or fallback_dtype
    tensor = _read_as(source, spec, dtype, simplify)
    if dtype == "int64" and tensor.out_of_range is not None:
        unsigned = _read_as(source, spec, "uint64", simplify)
        return tensor if unsigned.out_of_range is not None else unsigned
    return cast(tensor, spec._replace(dtype=dtype))


def _read_as(source: Any, spec: Spec, dtype: str, simplify: Simplify) -> Tensor:
    spec = spec._replace(dtype=dtype)
    read, zoned = _core.read_objects(source, spec, lambda item: simplify(spec, item)[0])
    shape, own = tuple(read.shape), zones.of(zoned)
    tensor = Tensor(
        read.data, read.dtype, shape, read.nulls, read.misfit, from_lists=True, zones=own
    )
    return tensor if dtype in dtypes.STRINGS else cast(tensor, spec._replace(rounds=True))


def _advice(source: Any, spec: Spec, simplify: Simplify, refusal: str) -> str:
    """Advice to add to the error message `refusal`."""
    with suppress(Error):
        for leaf in _core.leaf_types(source, lambda item: simplify(spec, item)[0]):
            is_refused = not isinstance(leaf, str) and leaf.__name__ in refusal
            if is_refused and (remedy := _remedy_for(leaf)):
                return remedy
        if spec.dtype in dtypes.INTEGERS:
            advice = advice_on_floats(
                _read_as(source, spec._replace(rounds=True), "float64", simplify)
            )
            return advice and f",{advice}"
    return ""


def _remedy_for(leaf: Any) -> str:
    if issubclass(leaf, Mapping):
        return "; give its keys() or values(), or both to Index.from_keys to keep its ids"
    if issubclass(leaf, Iterator):
        return "; make a list of it"
    return f"; {_REMEDIES[leaf.__name__]}" if leaf.__name__ in _REMEDIES else ""


def _infer(source: Any, spec: Spec, simplify: Simplify) -> str | None:
    """The dtype that NumPy would infer, except that integers stay integers."""
    found: set[str] = set()

    def note_dtype(item: Any) -> Any:
        plain, dtype = simplify(spec, item)
        if dtype is None:
            return plain
        found.add(dtype)
        return None

    found |= {_dtype_of(leaf, spec) for leaf in _core.leaf_types(source, note_dtype)}
    if not found or found & dtypes.STRINGS:
        return min(found & dtypes.STRINGS, default=None)  # bytes before text
    if times := sorted(found & dtypes.TIMES):  # the shortest unit, and whatever else is refused
        same_kind = [time for time in times if dtypes.time_kind(time) == dtypes.time_kind(times[0])]
        return min(same_kind, key=lambda time: dtypes.UNITS[::-1].index(np.datetime_data(time)[0]))
    if "bfloat16" in found and len(found) > 1:  # which NumPy cannot always promote
        found = found - {"bfloat16"} | {"float32"}
    dtype = dtypes.name_of(np.result_type(*map(dtypes.to_numpy, found)))
    return "int64" if dtype == "float64" and not found & dtypes.FLOATS else dtype


def _dtype_of(leaf: type | str, spec: Spec) -> str:
    if isinstance(leaf, str):
        return leaf
    if issubclass(leaf, np.number):
        return dtypes.supported(dtypes.name_of(np.dtype(leaf)))
    for base, dtype in _PYTHON_DTYPES.items():
        if issubclass(leaf, base):
            return dtype
    raise DTypeError(
        f"{spec.name} must hold numbers, strings or times, not {leaf.__name__}{_remedy_for(leaf)}"
    )
