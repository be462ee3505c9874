"""Brings whatever the user passes into the plain arrays that engines take, and turns results back."""

import sys
from typing import Any, Self

import numpy as np

from ..._engine.interface import Array
from . import tensors
from .type_headers import Dtype, Shape, show

_USE_OBJECTS = "use the *_object calls, such as send_object or broadcast_object"


def as_input(x: Any, name: str = "x") -> Array:
    """`x` as a C-ordered array in native byte order. It is copied only if it is not one already."""
    array = x if type(x) is np.ndarray else _convert(x, name)
    if array.dtype.hasobject:
        what = "None" if x is None else f"of dtype {array.dtype}, which holds Python objects"
        raise TypeError(f"{name} is {what}; pass an array of plain data, or {_USE_OBJECTS}")
    return np.asarray(array, native_of(array.dtype), "C")


def as_output(out: Any, name: str = "out") -> Array:
    """An array on the memory of `out`, checked to be writable."""
    if type(out) is np.ndarray:
        array = out
    elif tensors.is_tensor(out):
        if out.is_conj() or out.is_neg():
            raise ValueError(f"{name} is a conjugated or negated view, which cannot be written through")
        array = tensors.to_array(out, name)
    elif isinstance(out, np.ndarray) and not _is_masked(out):
        array = np.asarray(out)
    else:
        raise TypeError(f"{name} must be a numpy array or a torch tensor, not a {type(out).__name__}")
    if array.dtype.hasobject:
        raise TypeError(f"{name} has the dtype {array.dtype}, which holds Python objects; {_USE_OBJECTS}")
    flags = array.flags
    if not flags.writeable:
        raise ValueError(f"{name} is read-only")
    if not flags.c_contiguous and array.itemsize and 0 in np.squeeze(array).strides:
        raise ValueError(f"{name} is an expanded or broadcast view, whose elements share memory")
    return array


def like(x: Any, result: Array) -> Any:
    """The result in the kind of container that the user passed."""
    return tensors.from_array(result) if tensors.is_tensor(x) else result


class Out:
    """The user's `out`, and a buffer that an engine can fill for it."""

    def __init__(self, out: Any, name: str = "out") -> None:
        array = as_output(out, name)
        self._given, self._array = out, array
        self.is_direct = direct = (
            array.flags.c_contiguous
            and array.dtype == native_of(array.dtype)
            and not (is_padded(array.dtype) and array.base is not None)
        )
        self.buffer = array if direct else np.empty(array.shape, native_of(array.dtype))

    def fits(self, dtype: Dtype, shape: Shape) -> bool:
        return self.buffer.dtype == dtype and self.buffer.shape == shape

    def require(self, dtype: Dtype, shape: Shape) -> Self:
        if not self.fits(dtype, shape):
            refuse_out(self.buffer, dtype, shape)
        return self

    def fill(self, result: Array) -> Any:
        self._array[...] = result
        return self._given

    def deliver(self) -> Any:
        if self.buffer is not self._array:
            self._array[...] = self.buffer
        return self._given

    def __str__(self) -> str:
        return show(self.buffer.dtype, self.buffer.shape)


def refuse_out(out: Array, dtype: Dtype, shape: Shape) -> None:
    raise ValueError(f"out is {show(out.dtype, out.shape)}, but the result has dtype {dtype} and shape {shape}")


def _convert(x: Any, name: str) -> Array:
    if isinstance(x, np.ndarray) and not _is_masked(x):
        return np.asarray(x)
    if tensors.is_tensor(x):
        return tensors.to_array(x, name)
    if _is_masked(x):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; {_USE_OBJECTS}")
    if hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] != 1:
        raise TypeError(f"{name} is on another device; only arrays on the CPU travel")
    try:
        return np.from_dlpack(x) if hasattr(x, "__dlpack__") and not hasattr(x, "__array__") else np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read as an array: {error}") from error


def is_padded(dtype: Dtype) -> bool:
    """In a view such as `records[["a", "c"]]`, what looks like padding is the other fields' data."""
    return bool(dtype.names) and sum(dtype[name].itemsize for name in dtype.names or ()) < dtype.itemsize


def _is_masked(x: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray)


def native_of(dtype: Dtype) -> Dtype:
    # A record's own byte order says nothing of the arrays within its fields.
    return dtype if dtype.isnative and dtype.names is None else dtype.newbyteorder("=")
