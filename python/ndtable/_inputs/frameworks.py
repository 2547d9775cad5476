"""Tensors of PyTorch, JAX and TensorFlow, as NumPy arrays over the same memory.

No framework is imported here: a caller who holds one of its tensors has done that already.
"""

import sys
from contextvars import ContextVar
from typing import Any

import numpy as np

from .._arrays import dtypes
from .._errors import DTypeError, InvalidArgumentError
from .._util.imported import is_instance

_DLPACK_HOST_DEVICES = (1, 3, 11)  # the CPU, and memory pinned for CUDA or ROCm
_NOT_DENSE = "A sparse, ragged or nested tensor must be made dense first"
_SYMBOLIC_CLASSES = (("jax.core", "Tracer"), ("torch.fx", "Proxy"), ("keras", "KerasTensor"))

COPIES_FROM_DEVICES = ContextVar("copies_from_devices", default=False)
"""Whether a torch tensor on another device is copied to main memory, instead of being refused."""


def unwrap(source: Any) -> Any:
    """`source` as an array if it is a framework's tensor, or else as it is."""
    if is_instance(source, "torch", "Tensor"):
        return _from_torch(source)
    if any(is_instance(source, *symbolic) for symbolic in _SYMBOLIC_CLASSES):
        raise _symbolic()
    if is_instance(source, "tensorflow", "RaggedTensor"):
        raise InvalidArgumentError(f"{_NOT_DENSE}, or go through ndtable.Ragged")
    if is_instance(source, "tensorflow", "SparseTensor"):
        raise InvalidArgumentError(_NOT_DENSE)
    if is_instance(source, "jax", "Array"):
        for device in source.devices():
            _require_cpu(device.platform == "cpu", device, "jax.device_get(tensor)")
        return np.asarray(source)
    if is_instance(source, "tensorflow", "Tensor", "Variable"):
        return _from_tensorflow(source)
    if hasattr(source, "__dlpack_device__") and not hasattr(source, "__arrow_c_array__"):
        device = source.__dlpack_device__()[0]
        _require_cpu(device in _DLPACK_HOST_DEVICES, f"DLPack device type {device}", "its library")
    return source


def _from_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if COPIES_FROM_DEVICES.get():
        tensor = tensor.cpu()
    _require_cpu(tensor.device.type == "cpu", tensor.device, "tensor.cpu()")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise InvalidArgumentError(_NOT_DENSE)
    if is_instance(tensor, "torch.masked", "MaskedTensor"):
        return np.ma.MaskedArray(_from_torch(tensor.get_data()), ~_from_torch(tensor.get_mask()))
    if not _has_memory(tensor):
        if type(tensor) is torch.Tensor:
            raise _symbolic()
        raise InvalidArgumentError(
            f"A {type(tensor).__name__} has no values of its own; "
            "call ndtable eagerly, with a plain tensor, or export a model after "
            "ndtable.torch.to_static"
        )
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if not _has_memory(tensor):
        raise InvalidArgumentError(
            "No tensor can be read inside a transform such as grad or export; "
            "call ndtable eagerly, or make the tensor a NumPy array beforehand"
        )
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(dtypes.to_numpy("bfloat16"))
    try:
        return tensor.numpy()
    except TypeError:
        raise DTypeError(f"Unsupported dtype {tensor.dtype}") from None


def _has_memory(tensor: Any) -> bool:
    """False for what stands in for a tensor under `vmap`, `grad`, `functionalize` or `export`."""
    try:
        # The tensor's own pointer adds its offset, even to no memory.
        return bool(tensor.untyped_storage().data_ptr() or not tensor.numel())
    except RuntimeError:
        return False


def _from_tensorflow(tensor: Any) -> Any:
    tensorflow = sys.modules["tensorflow"]
    is_traced = isinstance(tensor, tensorflow.Variable) and not tensorflow.executing_eagerly()
    if is_traced or not hasattr(tensor, "numpy"):
        raise _symbolic()
    _require_cpu("CPU" in tensor.device or not tensor.device, tensor.device, "tensor.numpy()")
    if tensor.dtype.name == "string":
        return tensor.numpy()
    array = np.asarray(tensor)
    return array.view(dtypes.parse(tensor.dtype)) if tensor.dtype.is_quantized else array


def _require_cpu(is_on_cpu: bool, device: object, remedy: str) -> None:
    if not is_on_cpu:
        raise InvalidArgumentError(f"The tensor is on {device}; move it to the CPU with {remedy}")


def _symbolic() -> InvalidArgumentError:
    error = InvalidArgumentError("A symbolic tensor has no values; call ndtable eagerly")
    vars(error)["ag_pass_through"] = True  # or AutoGraph raises an error of its own instead
    return error
