"""CPU torch tensors as numpy arrays and back, sharing their memory. torch is never imported here."""

import sys
from typing import Any

import numpy as np

from .._engine.interface import Array


def is_tensor(value: Any) -> bool:
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_type is not None and isinstance(value, tensor_type)


def to_array(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise TypeError(f"{name} is a tensor on the device {tensor.device}; only CPU tensors travel")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is a tensor with the layout {tensor.layout}; only dense tensors travel")
    if name == "out" and (tensor.is_conj() or tensor.is_neg()):
        raise ValueError("out is a conjugated or negated view, which cannot be written through")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    try:
        array: Array = (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{name} is a tensor of {tensor.dtype} that numpy cannot hold: {error}") from None
    if tensor.dtype != torch.bfloat16:
        return array
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"{name} is a bfloat16 tensor, which needs the package ml_dtypes") from None
    return array.view(ml_dtypes.bfloat16)


def from_array(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.type.__name__ == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
