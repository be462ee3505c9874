"""Brings whatever the user passes into the one form that engines take, and results back out of it."""

import sys
from typing import Any, Self

import numpy as np

from .._engine.interface import Array, Operation
from . import tensors
from .descriptions import Dtype, Shape, describe, parse, show

_USE_OBJECTS = "use the *_object calls, such as send_object or broadcast_object"


def as_input(x: Any, name: str = "x") -> Array:
    """`x` as a C-ordered array in native byte order. It is copied only if it is not one already."""
    array = x if type(x) is np.ndarray else _convert(x, name)
    if array.dtype.hasobject:
        what = "None" if x is None else f"of dtype {array.dtype}, which holds Python objects"
        raise TypeError(f"{name} is {what}; pass an array of plain data, or {_USE_OBJECTS}")
    return np.asarray(array, _native(array.dtype), order="C")


def as_output(out: Any, name: str = "out") -> Array:
    """An array on the memory of `out`, which is fit to be written."""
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


def arrived(operation: Operation, index: int) -> Array:
    """The array for which the engine allocated buffer `index`."""
    description, data = operation.arrival(index)
    if data is None:
        raise RuntimeError("what arrived was lost, as an earlier wait was interrupted just when it took it")
    dtype, shape, nbytes = parse(description)
    if nbytes != data.nbytes:
        raise ValueError(f"a peer sent {data.nbytes} bytes as {show(dtype, shape)}")
    return np.ndarray(shape, dtype, data) if nbytes else np.empty(shape, dtype)


def apart_from(source: Array, target: Array | None, may_be_same: bool = False) -> Array:
    """`source`, or a copy if writing `target` could change it. Every collective may run exactly in place."""
    if target is None or not np.may_share_memory(source, target):
        return source
    same = source.nbytes == target.nbytes and source.ctypes.data == target.ctypes.data
    return source if same and may_be_same else source.copy()


class Out:
    """The user's `out`, and a buffer that an engine can fill for it."""

    def __init__(self, out: Any) -> None:
        array = as_output(out)
        self._given, self._array = out, array
        direct = array.flags.c_contiguous and array.dtype == _native(array.dtype) and not _skips_fields(array)
        self.buffer = array if direct else np.empty(array.shape, _native(array.dtype))

    def fits(self, dtype: Dtype, shape: Shape) -> bool:
        return self.buffer.dtype == dtype and self.buffer.shape == shape

    def require(self, dtype: Dtype, shape: Shape) -> Self:
        if not self.fits(dtype, shape):
            raise ValueError(f"out is {self}, but the result has dtype {dtype} and shape {shape}")
        return self

    def description(self) -> bytes:
        return describe(self.buffer.dtype, self.buffer.shape)

    def fill(self, result: Array) -> Any:
        self._array[...] = result
        return self._given

    def deliver(self) -> Any:
        if self.buffer is not self._array:
            self._array[...] = self.buffer
        return self._given

    def __str__(self) -> str:
        return show(self.buffer.dtype, self.buffer.shape)


def _convert(x: Any, name: str) -> Array:
    if tensors.is_tensor(x):
        return tensors.to_array(x, name)
    if _is_masked(x):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; {_USE_OBJECTS}")
    if hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] != 1 and not isinstance(x, np.ndarray):
        raise TypeError(f"{name} is on another device; only arrays on the CPU travel")
    try:
        return np.from_dlpack(x) if hasattr(x, "__dlpack__") and not hasattr(x, "__array__") else np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read as an array: {error}") from error


def _skips_fields(array: Array) -> bool:
    """In a view such as `records[["a", "c"]]`, what looks like padding is the other fields' data."""
    dtype = array.dtype
    return (
        bool(dtype.names)
        and array.base is not None
        and sum(dtype[name].itemsize for name in dtype.names or ()) < dtype.itemsize
    )


def _is_masked(x: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray)


def _native(dtype: Dtype) -> Dtype:
    # A record's own byte order says nothing of the arrays within its fields.
    return dtype if dtype.isnative and dtype.names is None else dtype.newbyteorder("=")
