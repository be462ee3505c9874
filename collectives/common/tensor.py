"""Tensors."""

from .._operators.functions import tensor
from .._operators.tensor import Tensor

__all__ = ["Tensor", "tensor"]
