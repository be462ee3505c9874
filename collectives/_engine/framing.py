"""How large the frames are, and how a host's shared memory is divided. Neither shrinks much as a job grows."""

from typing import NamedTuple

from .._schedules.steps import Layout
from .interface import LONGEST_TYPE_HEADER

SOCKET_FRAME_BYTES = 512 * 1024
MEMORY_FRAME_BYTES = 128 * 1024
ZMQ_FRAME_BYTES = 256 * 1024

_POOL_BLOCKS = 26  # each holds a frame and its type header: 3.5 MiB
_RINGS_OF_A_RANK = 4352 * 1024  # so that with the pool, a rank's share stays below 8 MiB
_LARGEST_RING, _SMALLEST_RING, _RING_ALIGNMENT = 724 * 1024, 4096, 128
_SMALLEST_DENSE_CHUNK = 8 * 1024


class Framing(NamedTuple):
    """How the job's data travels."""

    native: bool
    shared_memory: bool

    def chunk_bytes(self, layout: Layout, dense: bool = False) -> int:
        """The most data in one frame of a collective. It is the same on all ranks of the group."""
        if not self.native:
            return ZMQ_FRAME_BYTES
        if not self.shared_memory or len(set(layout.hosts)) == layout.size:
            return SOCKET_FRAME_BYTES
        # A dense plan has two chunks on their way to each neighbour, and all of them should fit the pool.
        neighbours = max(map(layout.hosts.count, set(layout.hosts))) if dense else 1
        chunk, pool = MEMORY_FRAME_BYTES, _POOL_BLOCKS * (MEMORY_FRAME_BYTES + LONGEST_TYPE_HEADER)
        while chunk > _SMALLEST_DENSE_CHUNK and 2 * neighbours * chunk > pool:
            chunk //= 2
        return chunk


class Geometry(NamedTuple):
    """As `struct geometry` in native/transport/segment.h."""

    frame_bytes: int
    ring_bytes: int
    pool_blocks: int


def geometry_for(ranks: int) -> Geometry:
    """Among a few ranks the rings hold whole frames. Among many they are small, and the data goes through the pools."""
    ring_bytes = _RINGS_OF_A_RANK // (2 * (ranks - 1)) // _RING_ALIGNMENT * _RING_ALIGNMENT
    return Geometry(MEMORY_FRAME_BYTES, min(max(ring_bytes, _SMALLEST_RING), _LARGEST_RING), _POOL_BLOCKS)
