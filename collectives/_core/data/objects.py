"""Pickles and unpickles for the *_object calls. No other call of a group does.

Large arrays stay out of the pickle. They travel behind it, straight from their own memory, and arrive as views of one
buffer: a table of the lengths, the pickle, and then the arrays, each at an aligned place.
"""

import copy
import io
import pickle
import struct
from functools import cache, partial
from pickle import PickleBuffer, dumps, loads
from typing import Any

import numpy as np

from ..._engine.interface import Array

__all__ = ["LARGE_BYTES", "loads", "pack", "pieces_of", "stays_in_pickle", "unpack"]

LARGE_BYTES = 16 * 1024
_ALIGNMENT = 64
_PADDING = memoryview(bytes(_ALIGNMENT))
_REFUSALS = (pickle.PicklingError, AttributeError, TypeError)


def pack(value: Any) -> bytes | list[memoryview]:
    """A plain pickle, or else the pieces that `unpack` takes once they are joined."""
    large: list[memoryview] = []

    def stays_if_writable(buffer: PickleBuffer) -> bool:
        if buffer.raw().readonly:
            raise TypeError("the copy would be read-only too")
        return stays_in_pickle(large, buffer)

    try:
        data = dumps(value, 5, buffer_callback=stays_if_writable)
    except _REFUSALS:
        data, large = _pack_unusual(value)
    return pieces_of(data, large) if large else data


def stays_in_pickle(large: list[memoryview], buffer: PickleBuffer) -> bool:
    """For pickle's `buffer_callback`. A buffer that does not stay is added to `large`."""
    memory = buffer.raw()
    if memory.nbytes >= LARGE_BYTES:
        large.append(memory)
    return memory.nbytes < LARGE_BYTES


def pieces_of(data: bytes, large: list[memoryview]) -> list[memoryview]:
    """For a pickle and the buffers that were left out of it."""
    parts = [memoryview(data), *large]
    table = memoryview(struct.pack(f"<{len(parts) + 1}Q", len(parts), *(part.nbytes for part in parts)))
    pieces = (piece for part in [table, *parts] for piece in (part, _PADDING[: -part.nbytes % _ALIGNMENT]))
    return [piece for piece in pieces if piece.nbytes]


def unpack(data: Array) -> Any:
    memory = data.data
    (count,) = struct.unpack_from("<Q", memory)
    parts, end = [], 8 * (count + 1)
    for length in struct.unpack_from(f"<{count}Q", memory, 8):
        start = end + -end % _ALIGNMENT
        end = start + length
        parts.append(memory[start:end])
    return loads(parts[0], buffers=parts[1:])


def _pack_unusual(value: Any) -> tuple[bytes, list[memoryview]]:
    """For read-only arrays, and for what only cloudpickle takes, such as a lambda."""
    large: list[memoryview] = []
    for by_value in (False, True):
        stream = io.BytesIO()
        large.clear()
        try:
            _pickler(by_value)(stream, 5, buffer_callback=partial(stays_in_pickle, large)).dump(value)
            return stream.getvalue(), large
        except _REFUSALS as error:
            refusal = error
    raise TypeError(f"x cannot be pickled: {refusal}") from refusal


@cache
def _pickler(by_value: bool) -> Any:
    base: Any = pickle.Pickler
    if by_value:
        import cloudpickle

        base = cloudpickle.Pickler

    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if type(value) is np.ndarray and not value.flags.writeable:
                return copy.copy(value).__reduce_ex__(5)
            return super().reducer_override(value) if by_value else NotImplemented

    return Pickler
