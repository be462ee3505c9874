"""CPU torch tensors as numpy arrays and back, sharing their memory. torch is never imported here."""

import sys
from functools import cache
from typing import Any

import numpy as np

from ..._engine.interface import Array
from ..._engine.startup import native

_IN_ML_DTYPES = ("bfloat16", "float8_")  # torch and ml_dtypes give these the same names
_IN_NUMPY = ("float64", "float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")


def loaded() -> bool:
    return "torch" in sys.modules


def is_tensor(value: Any) -> bool:
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_type is not None and isinstance(value, tensor_type)


def plain_view(tensor: Any) -> Array | None:
    """A writable, C-ordered view, or None if the tensor needs the slower checks of `to_array`."""
    types, dtypes, to_dlpack = _plain_kinds()
    if type(tensor) not in types or (dtype := dtypes.get(tensor.dtype)) is None or tensor.is_neg():
        return None
    try:
        # `Tensor.numpy` would make the storage unresizable for ever.
        view: Array | None = native.view_of_dlpack(to_dlpack(tensor), dtype, tensor.storage_offset())
    except (RuntimeError, BufferError):  # it is not dense, or has no memory, which `to_array` explains
        return None
    return view


def to_array(tensor: Any, name: str) -> Array:
    if (view := plain_view(tensor)) is not None:
        return view
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise TypeError(f"{name} is a tensor on the device {tensor.device}; only CPU tensors travel")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is a tensor with the layout {tensor.layout}; only dense tensors travel")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    kind = str(tensor.dtype).removeprefix("torch.")
    foreign = kind.startswith(_IN_ML_DTYPES)
    try:
        if foreign:
            tensor = tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))
        if type(tensor) is torch.Tensor:
            if tensor.numel() and not _has_memory(tensor):
                raise BufferError("it has no memory, as when its storage has been freed")
            # numpy() makes the storage unresizable for ever, so it is called on one that borrows the memory.
            tensor = torch.from_dlpack(torch.to_dlpack(tensor))
        array: Array = tensor.numpy()
    except (TypeError, RuntimeError, BufferError) as error:
        raise TypeError(f"{name} is a tensor of {kind} that numpy cannot hold: {error}") from None
    if not foreign:
        return array
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"{name} is a {kind} tensor, which needs the package ml_dtypes") from None
    foreign_array: Array = array.view(getattr(ml_dtypes, kind))
    return foreign_array


def from_array(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.isbuiltin != 1 and (kind := array.dtype.type.__name__).startswith(_IN_ML_DTYPES):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, kind))
    return torch.from_numpy(array)


def _has_memory(tensor: Any) -> bool:
    """Given a null address, numpy would quietly allocate memory of its own."""
    return bool(tensor.data_ptr() > tensor.storage_offset() * tensor.itemsize)


@cache
def _plain_kinds() -> tuple[set[type], dict[Any, np.dtype[Any]], Any]:
    """The types of tensor that `plain_view` serves, numpy's dtype for each of torch's, and torch's exporter."""
    torch = sys.modules["torch"]
    types = {torch.Tensor, torch.nn.Parameter} if native else set()
    return types, {getattr(torch, name): np.dtype(name) for name in _IN_NUMPY}, torch.to_dlpack
