"""Tensors, parameters and dtypes."""

from . import api, dtype, initializer, parameter, tensor
from .parameter import Parameter
from .tensor import Tensor

__all__ = ["Parameter", "Tensor", "api", "dtype", "initializer", "parameter", "tensor"]
