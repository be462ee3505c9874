"""The plain entry's inputs and outputs: from what the user passed to a buffer of the zmq engine, and back."""

from pickle import PickleBuffer
from typing import Any

import numpy as np

from ..._engine.interface import Array
from ..._engine.portable.operations import Buffer, bytes_of
from ..data.arrays import Out, as_input, like
from ..data.type_headers import ARRAY, OBJECT, OBJECT_WITH_ARRAYS, read_type_header, show, write_type_header
from . import hooks
from .routes import Content


class Slot:
    """A buffer, and what becomes of it."""

    def __init__(self, content: Content, buffer: Buffer, array: Array | None = None, out: Out | None = None) -> None:
        self.content, self.buffer, self.array, self.out = content, buffer, array, out

    def result(self, model: Any = None) -> Any:
        if self.out:
            return self.out.deliver()
        data, type_header = self.buffer.data, self.buffer.type_header
        assert data is not None
        if self.content is Content.BYTES:
            return data
        if self.content is Content.OBJECTS:
            return hooks.loads(data.data) if type_header == OBJECT else hooks.unpack(data)
        if self.array is None:
            dtype, shape, nbytes = read_type_header(type_header)
            if nbytes != len(data):
                raise ValueError(f"a peer sent {len(data)} bytes as {show(dtype, shape)}")
            self.array = np.ndarray(shape, dtype, data) if nbytes else np.empty(shape, dtype)
        return like(model, self.array)

    def keep_apart_from(self, outputs: "list[Slot]", may_be_same: bool = False) -> None:
        """Gives this input memory of its own, if writing the outputs could change it."""
        data = self.buffer.data
        for target in (output.buffer.data for output in outputs):
            if data is None or target is None or not np.may_share_memory(data, target):
                continue
            if not (may_be_same and len(data) == len(target) and data.ctypes.data == target.ctypes.data):
                self.buffer.data = data = data.copy()


def unused() -> Slot:
    return Slot(Content.BYTES, Buffer())


def holding(array: Array, type_header: bytes = b"", out: Out | None = None) -> Slot:
    return Slot(Content.ARRAYS, Buffer(bytes_of(array), type_header), array, out)


def input_slot(content: Content, x: Any, name: str = "x") -> Slot:
    if content is Content.ARRAYS:
        array = as_input(x, name)
        return holding(array, write_type_header(array.dtype, array.shape))
    if content is Content.BYTES:
        return Slot(content, Buffer(_memory_of(b"".join(x) if type(x) is list else x, writable=False)))
    packed = hooks.pack(x)
    if isinstance(packed, bytes):
        return Slot(content, Buffer(np.frombuffer(packed, np.uint8), OBJECT))
    return Slot(content, Buffer(np.frombuffer(b"".join(packed), np.uint8), OBJECT_WITH_ARRAYS))


def output_slot(content: Content, out: Any, name: str = "out") -> Slot:
    if out is None:
        return Slot(content, Buffer(None, {Content.ARRAYS: ARRAY, Content.OBJECTS: OBJECT}.get(content, b"")))
    if content is Content.BYTES:
        memory = _memory_of(out, writable=True)
        return Slot(content, Buffer(memory, at_most=True), memory)
    target = Out(out, name)
    return holding(
        target.buffer, write_type_header(target.buffer.dtype, target.buffer.shape, identity_only=True), target
    )


def _memory_of(data: Any, writable: bool) -> Array:
    if isinstance(data, np.ndarray):
        if not data.flags.forc:
            raise ValueError("ndarray is not contiguous")
        if data.dtype.hasobject:
            raise TypeError("an array of Python objects is no buffer of data")
        if writable and not data.flags.writeable:
            raise ValueError("buffer source array is read-only")
        return bytes_of(np.asarray(data if data.flags.c_contiguous else data.T))
    memory = PickleBuffer(data).raw()  # raises BufferError unless it is contiguous
    if writable and memory.readonly:
        raise BufferError("the buffer is read-only")
    return np.frombuffer(memory, np.uint8)
