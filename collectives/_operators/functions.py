"""The few functions that scripts use to make and compare tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .basics.dtypes import as_dtype, float32, int64
from .basics.errors import blamed, integers
from .computing import for_operator
from .primitive import known, operand
from .shaping import Concat
from .tensor import Tensor, state_of


@blamed
def tensor(input_data: Any, dtype: Any = None) -> Tensor:
    return Tensor(input_data, dtype)


@blamed
def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    size = known(size)
    shape = integers(size if isinstance(size, list) else [size], "size", least=0)
    return Tensor(np.full(shape, np.asarray(Tensor(fill_value, dtype))))


@blamed
def zeros(size: Any, dtype: Any = None) -> Tensor:
    return full(size, 0, dtype=float32 if dtype is None else dtype)


@blamed
def ones(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 1, dtype=float32 if dtype is None else dtype)


@blamed
def empty(*size: Any, dtype: Any = None) -> Tensor:
    return zeros(size[0] if len(size) == 1 else size, dtype)


@blamed
def zeros_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return zeros(operand(input).shape, input.dtype if dtype is None else dtype)


@blamed
def ones_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return ones(operand(input).shape, input.dtype if dtype is None else dtype)


@blamed
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    """The default dtype is int64, or float32 if any argument is a float."""
    start, end, step = known([start, end, step])
    if step == 0:
        raise ValueError("step must not be 0")
    values = np.arange(start, end, step)
    return Tensor(values, (float32 if values.dtype.kind == "f" else int64) if dtype is None else as_dtype(dtype))


@blamed
def cat(tensors: Sequence[Tensor], axis: int = 0) -> Any:
    return Concat(axis)(tensors)


@blamed
def equal(input: Tensor, other: Any) -> Any:
    """Compares elementwise."""
    return for_operator(np.equal)(input, other)


@blamed
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    a, b = (state_of(operand(x)).read() for x in (input, other))
    return bool(np.allclose(a, b, rtol, atol, equal_nan))


# In `mint`, the functions below have another signature or meaning than in `ops`.


def mint_ones(size: Any, *, dtype: Any = None) -> Tensor:
    return ones(size, dtype)


def mint_cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    return cat(tensors, dim)


def mint_equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all elements are equal."""
    same = equal(input, other) if np.shape(input) == np.shape(other) else False
    return bool(np.all(same))
