"""A region is the memory that one side of a call reads or writes: a count of items of a datatype, at an address."""

from typing import Any

import numpy as np

from .buffers import Bytes, address_of, memory_at, memory_of
from .typemaps import Typemap


class Region:
    __slots__ = ("contiguous", "count", "covered", "datatype", "memory", "nbytes", "origin", "typemap")

    def __init__(self, memory: Bytes | None, origin: int, count: int, datatype: Any) -> None:
        """The first item is `origin` bytes into `memory`. If `memory` is None, `origin` is an absolute address."""
        if count < 0:
            raise ValueError(f"the count is {count}, but it cannot be negative")
        typemap: Typemap = datatype.typemap
        self.memory, self.origin, self.count, self.datatype, self.typemap = memory, origin, count, datatype, typemap
        self.nbytes = count * typemap.size
        self.contiguous = not self.nbytes or (typemap.contiguous and (count == 1 or typemap.extent == typemap.size))
        self.covered = _cut(memory, *typemap.bounds(origin, count)) if self.nbytes else np.empty(0, np.uint8)

    def items(self, first: int, count: int) -> "Region":
        return Region(self.memory, self.origin + first * self.typemap.extent, count, self.datatype)

    def block(self, index: int, blocks: int) -> "Region":
        count = self.count // blocks
        return self.items(index * count, count)

    def pack(self) -> Bytes:
        """The data without gaps: the memory itself if it is contiguous, else a copy.

        To receive, fill this and pass it to `unpack`. What a short message does not reach then stays as it was.
        """
        if self.contiguous:
            return self.covered
        return np.ascontiguousarray(self._piece_view()[:, self.typemap.pieces[0]]).ravel().view(np.uint8)

    def unpack(self, data: Any) -> None:
        if not self.contiguous:
            starts, dtype = self.typemap.pieces
            self._piece_view()[:, starts] = np.frombuffer(data, dtype).reshape(self.count, -1)
        elif data is not self.covered:
            self.covered[:] = np.frombuffer(data, np.uint8)

    def _piece_view(self) -> Any:
        """A view whose element [i, j] is the piece that starts at byte j of item i. See `Typemap.pieces`."""
        typemap, dtype = self.typemap, self.typemap.pieces[1]
        shape = self.count, typemap.true_extent - dtype.itemsize + 1
        first = max(0, (1 - self.count) * typemap.extent)
        return np.ndarray(shape, dtype, self.covered, first, (typemap.extent, 1))

    def scratch(self, data: Bytes) -> "Region":
        """A region like this one in memory of its own, which holds `data`."""
        typemap = self.typemap
        origin = max(0, -typemap.true_lb)
        memory = np.zeros(origin + max(0, typemap.true_lb) + self.count * max(typemap.extent, typemap.true_extent), "B")
        made = Region(memory, origin, self.count, self.datatype)
        made.unpack(data)
        return made

    def from_origin(self) -> Bytes:
        """The items with their gaps, as a user-defined op expects them."""
        assert self.memory is not None
        return self.memory[self.origin : self.origin + self.count * self.typemap.extent]


def _cut(memory: Bytes | None, low: int, high: int) -> Bytes:
    if memory is None:
        if low <= 0:
            raise ValueError("the buffer is None or BOTTOM, but the count is not 0 and the datatype holds no addresses")
        return memory_at(low, high - low)
    if low >= 0 and high <= len(memory):
        return memory[low:high]
    # A program may pass a short slice as C passes a pointer, and a count or datatype that reaches past it.
    owner: Any = memory
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if owner.flags.forc:
        whole = memory_of(owner, False)[0]
        shift = address_of(memory) - address_of(whole)
        if low + shift >= 0 and high + shift <= len(whole):
            return whole[low + shift : high + shift]
    raise ValueError(f"the count and datatype reach the bytes {low} to {high}, but the buffer has {len(memory)}")
