"""Tensors."""

from .._operators.tensor import Tensor

__all__ = ["Tensor"]
