"""CPU torch tensors as numpy arrays and back, sharing their memory. torch is never imported here."""

import sys
from typing import Any

from .._engine.interface import Array

_IN_ML_DTYPES = ("bfloat16", "float8_")  # torch and ml_dtypes give these the same names


def loaded() -> bool:
    return "torch" in sys.modules


def is_tensor(value: Any) -> bool:
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_type is not None and isinstance(value, tensor_type)


def to_array(tensor: Any, name: str) -> Array:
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
    torch, kind = sys.modules["torch"], array.dtype.type.__name__
    if kind.startswith(_IN_ML_DTYPES):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, kind))
    return torch.from_numpy(array)
