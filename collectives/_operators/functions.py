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
    """Return `Tensor(input_data, dtype)`, a copy of `input_data` in `dtype`.

    >>> collectives.tensor([1, 2], np.float32)
    Tensor(shape=(2,), dtype=float32, value=[1. 2.])
    """
    return Tensor(input_data, dtype)


@blamed
def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    """Return a tensor of shape `size` that holds `fill_value` throughout, in `dtype` or else as `Tensor` chooses.

    >>> print(ops.full((1, 2), 7))
    [[7 7]]
    """
    size = known(size)
    shape = integers(size if isinstance(size, list) else [size], "size", least=0)
    return Tensor(np.full(shape, np.asarray(Tensor(fill_value, dtype))))


@blamed
def zeros(size: Any, dtype: Any = None) -> Tensor:
    """Return a tensor of zeros, of shape `size` and of `dtype`, by default float32.

    >>> print(ops.zeros(2))
    [0. 0.]
    """
    return full(size, 0, dtype=float32 if dtype is None else dtype)


@blamed
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """Return a tensor of ones, of `shape` and `dtype`, by default float32.

    >>> print(ops.ones((1, 2)))
    [[1. 1.]]
    """
    return full(shape, 1, dtype=float32 if dtype is None else dtype)


@blamed
def empty(*size: Any, dtype: Any = None) -> Tensor:
    """Return a tensor to be filled, of shape `size`, as a tuple or as integers, and of `dtype`, by default float32.

    >>> mint.empty(2, 3).shape
    (2, 3)
    """
    return zeros(size[0] if len(size) == 1 else size, dtype)


@blamed
def zeros_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    """Return zeros in the shape of `input`, and in its dtype unless `dtype` is given.

    >>> print(ops.zeros_like(x))
    [0 0]
    """
    return zeros(operand(input).shape, input.dtype if dtype is None else dtype)


@blamed
def ones_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    """Return ones in the shape of `input`, and in its dtype unless `dtype` is given.

    >>> print(ops.ones_like(x))
    [1 1]
    """
    return ones(operand(input).shape, input.dtype if dtype is None else dtype)


@blamed
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    """Return the numbers from `start` to before `end`, `step` apart. Without `end`, they go from 0 to before `start`.

    The default `dtype` is int64, or float32 if any argument is a float.

    >>> print(ops.arange(1, 7, 2))
    [1 3 5]
    """
    start, end, step = known([start, end, step])
    if step == 0:
        raise ValueError("step must not be 0")
    values = np.arange(start, end, step)
    return Tensor(values, (float32 if values.dtype.kind == "f" else int64) if dtype is None else as_dtype(dtype))


@blamed
def cat(tensors: Sequence[Tensor], axis: int = 0) -> Any:
    """Return `tensors`, which have one dtype, joined on `axis`.

    >>> print(ops.cat([Tensor([1]), Tensor([2, 3])]))
    [1 2 3]
    """
    return Concat(axis)(tensors)


@blamed
def equal(input: Tensor, other: Any) -> Any:
    """Return a tensor of bools that says where `input` equals `other`, with broadcasting.

    >>> print(ops.equal(Tensor([1, 2]), 2))
    [False  True]
    """
    return for_operator(np.equal)(input, other)


@blamed
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    """Return whether `input` is everywhere within `atol` plus `rtol` times the magnitude of `other` from `other`.

    Two NaNs count as close only with `equal_nan`.

    >>> mint.allclose(Tensor([1.0]), Tensor([1.01]), atol=0.1)
    True
    """
    a, b = (state_of(operand(x)).read() for x in (input, other))
    return bool(np.allclose(a, b, rtol, atol, equal_nan))


# In `mint`, the functions below have another signature or meaning than in `ops`.


def mint_ones(size: Any, *, dtype: Any = None) -> Tensor:
    """Return a tensor of ones, of shape `size` and of `dtype`, by default float32.

    >>> print(mint.ones(2))
    [1. 1.]
    """
    return ones(size, dtype)


def mint_cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    """Return `tensors`, which have one dtype, joined on the axis `dim`.

    >>> print(mint.cat([Tensor([[1]]), Tensor([[2]])], dim=1))
    [[1 2]]
    """
    return cat(tensors, dim)


def mint_equal(input: Tensor, other: Tensor) -> bool:
    """Return whether `input` and `other` have the same shape and equal elements.

    >>> mint.equal(x, x + 1)
    False
    """
    same = equal(input, other) if np.shape(input) == np.shape(other) else False
    return bool(np.all(same))
