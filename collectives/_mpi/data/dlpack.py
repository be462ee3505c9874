"""Finds the memory of an object that supports DLPack or the CUDA array interface, such as a torch tensor.

`np.from_dlpack` would not do: it makes the memory of older exporters read-only, and refuses dtypes that it lacks.
"""

import ctypes
import math
import operator
import os
import warnings
from typing import Any, NamedTuple

import numpy as np

_CPU = 1
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_has_name = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Export(NamedTuple):
    address: int
    nbytes: int
    readonly: bool
    dtype: np.dtype[Any]
    owner: Any
    """Keeps the memory alive."""


def export(obj: Any) -> Export:
    if hasattr(obj, "__dlpack__"):
        device, _ = map(operator.index, obj.__dlpack_device__())
        found = _from_dlpack(obj, {} if device == _CPU else {"stream": -1})  # as in mpi4py, the program synchronizes
    elif hasattr(obj, "__cuda_array_interface__"):
        device, found = None, _from_cuda_interface(obj)
    else:
        raise TypeError(
            f"{type(obj).__name__} is not a buffer: pass an array, or use the lower-case calls, such as send"
        )
    if device != _CPU and found.nbytes and not _cpu_can_read(found.address):
        raise BufferError(f"this {type(obj).__name__} is in a GPU's own memory: copy it to the CPU first")
    return found


def _cpu_can_read(address: int) -> bool:
    """True for pinned or managed memory. The kernel tries the read, since it returns an error where we would crash."""
    reading, writing = os.pipe()
    try:
        return os.write(writing, (ctypes.c_char * 1).from_address(address)) == 1
    except OSError:
        return False
    finally:
        os.close(reading)
        os.close(writing)


def _from_cuda_interface(obj: Any) -> Export:
    interface = obj.__cuda_array_interface__
    (address, readonly), typestr, shape = interface["data"], interface["typestr"], tuple(interface["shape"])
    if interface.get("mask") is not None:
        raise BufferError("a masked array is not a buffer")
    if typestr[0] not in "<>|=":
        raise BufferError(f"{typestr!r} has no byte order")
    itemsize, strides = int(typestr[2:]), interface.get("strides")
    _require_contiguous(obj, shape, strides, itemsize)
    if len(interface.get("descr") or ()) > 1:
        warnings.warn("the fields of the array's items are taken as plain bytes", RuntimeWarning, stacklevel=2)
    return Export(address, math.prod(shape) * itemsize, readonly, np.dtype(typestr), obj)


def _from_dlpack(obj: Any, options: dict[str, int]) -> Export:
    try:
        capsule = obj.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = obj.__dlpack__(**options)
    if _has_name(capsule, b"dltensor_versioned"):
        versioned = _VersionedTensor.from_address(_pointer(capsule, b"dltensor_versioned"))
        if versioned.version[0] != 1:
            raise BufferError(f"DLPack {versioned.version[0]} is not supported")
        tensor, readonly = versioned.tensor, bool(versioned.flags & _READ_ONLY)
    elif _has_name(capsule, b"dltensor"):
        tensor, readonly = _Tensor.from_address(_pointer(capsule, b"dltensor")), False
    else:
        raise BufferError("__dlpack__ returned no unused DLPack capsule")

    if tensor.ndim < 0 or (tensor.ndim and not tensor.shape):
        raise BufferError("the DLPack tensor has no shape")
    shape = tensor.shape[: tensor.ndim]
    _require_contiguous(obj, shape, tensor.strides[: tensor.ndim] if tensor.strides else None, 1)
    itemsize = (tensor.bits * tensor.lanes + 7) // 8
    kind = _KINDS.get(tensor.code, "V") if tensor.lanes == 1 else "V"
    dtype = np.dtype(f"{kind}{itemsize}")
    return Export(tensor.data + tensor.byte_offset, math.prod(shape) * itemsize, readonly, dtype, (capsule, obj))


def _require_contiguous(obj: Any, shape: Any, strides: Any, unit: int) -> None:
    if min(shape, default=0) < 0:
        raise BufferError(f"the shape is {shape}")
    if strides is not None and 0 not in shape:
        axes = list(zip(shape, strides, strict=True))
        if not (_is_packed(axes, unit) or _is_packed(axes[::-1], unit)):
            raise BufferError(f"this {type(obj).__name__} is not contiguous")


def _is_packed(axes: list[tuple[int, int]], expected: int) -> bool:
    """Whether these lengths and strides, from the fastest axis on, leave no gaps."""
    for length, stride in axes:
        if length > 1 and stride != expected:
            return False
        expected *= length
    return True
