"""`distributed`, and a few functions that make and compare tensors."""

from .._operators.functions import allclose, arange, empty, full, ones_like, zeros, zeros_like
from .._operators.functions import mint_cat as cat
from .._operators.functions import mint_equal as equal
from .._operators.functions import mint_ones as ones
from . import distributed

__all__ = [
    "allclose",
    "arange",
    "cat",
    "distributed",
    "empty",
    "equal",
    "full",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]
