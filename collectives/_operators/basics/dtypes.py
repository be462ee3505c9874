"""Our dtypes are numpy's own. This module has the rules for mixing them."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

bool_ = np.dtype("bool")
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
complex64, complex128 = (np.dtype(f"complex{bits}") for bits in (64, 128))

PYTHON_NUMBERS: dict[type, DType] = {bool: bool_, int: int64, float: float32, complex: complex64}


class Spec(NamedTuple):
    """All that is known of a tensor at compile time."""

    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def __getattr__(name: str) -> DType:
    """`bfloat16`, which needs an extra."""
    if name != "bfloat16":
        raise AttributeError(f"there is no dtype named {name!r}")
    try:
        import ml_dtypes
    except ImportError:
        raise AttributeError("bfloat16 needs the package ml_dtypes") from None
    return as_dtype(ml_dtypes.bfloat16)


def as_dtype(value: Any) -> DType:
    if value is None:
        raise TypeError("None is not a dtype")
    dtype: DType = np.dtype(value)
    if dtype.hasobject:
        raise TypeError(f"a tensor cannot hold Python objects, as dtype {dtype} does")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def kind(dtype: DType) -> str:
    """One of b (bool), i (any integer), f (any float) and c (complex). Other dtypes are refused."""
    if dtype.kind in "bifc":
        return dtype.kind
    if dtype.kind == "u":
        return "i"
    if dtype.name == "bfloat16":
        return "f"
    raise TypeError(f"needs numbers, not dtype {dtype}")


@lru_cache(maxsize=64)
def kind_rank(dtype: DType) -> int:
    """Orders the kinds so that each can hold the values of those before it."""
    return "bifc".index(kind(dtype))


def widened(dtype: DType) -> DType:
    """The dtype in which to add up many values."""
    return float32 if kind(dtype) == "f" and dtype.itemsize == 2 else dtype


def promote(a: Any, b: Any, axes_outweigh: bool = True) -> DType:
    """The dtype of a + b, for tensors and Python numbers.

    With `axes_outweigh`, a 0-d float does not widen a float that has axes. `**`, `//` and `%` do without that rule.
    """
    (a_weight, a_dtype), (b_weight, b_dtype) = _weigh(a), _weigh(b)
    if a_dtype == b_dtype:
        return a_dtype
    if "c" in (a_dtype.kind, b_dtype.kind) and not (a_dtype.kind == b_dtype.kind and a_weight != b_weight):
        raise TypeError(f"complex goes only with the same complex dtype, not {a_dtype} with {b_dtype}: cast one first")
    if a_weight != b_weight:
        return a_dtype if a_weight > b_weight else b_dtype
    if kind(a_dtype) == "i":
        common = np.promote_types(a_dtype, b_dtype)
        return common if common.kind != "f" else int64  # numpy promotes uint64 with a signed integer to a float
    if axes_outweigh and bool(a.shape) != bool(b.shape):
        return a_dtype if a.shape else b_dtype
    if a_dtype.itemsize == b_dtype.itemsize == 2:  # neither of float16 and bfloat16 holds the other
        return float32
    return a_dtype if a_dtype.itemsize > b_dtype.itemsize else b_dtype


def _weigh(value: Any) -> tuple[tuple[int, bool], DType]:
    """Floats outweigh integers, which outweigh bools; within a kind, a tensor outweighs a Python number."""
    is_tensor = type(value) not in PYTHON_NUMBERS
    dtype = value.dtype if is_tensor else PYTHON_NUMBERS[type(value)]
    return (kind_rank(dtype), is_tensor), dtype
