"""The state of a window, and how an access reaches its target.

Where all ranks are on one host, a window that MPI allocates is shared memory, and an access is a copy. Any other access
to another rank waits for the next fence, at which the target carries it out.
"""

import pickle
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, NamedTuple

from .. import constants
from ..comm.state import Communicator
from ..data.buffers import Bytes
from ..data.datatypes import Datatype, typemap_of
from ..data.ops import NO_OP, REPLACE, Op
from ..data.regions import Region
from ..errors import ERR_RMA_RANGE
from ..handles.base import state_of
from ..handles.errhandlers import HandlesErrors
from .locks import Locks, among_threads

_ALIGNMENT = 64


class Access(NamedTuple):
    origin: int
    """In bytes, within the target's memory."""
    items: int
    datatype: Datatype
    op: Op
    data: Any
    expected: Any = None
    """If set, the target changes only if it holds these bytes."""
    fetches: bool = False

    def apply(self, memory: Bytes) -> Bytes | None:
        """Returns what the target held before, if that is wanted."""
        target = Region(memory, self.origin, self.items, state_of(self.datatype))
        before = target.pack().copy() if self.fetches else None
        if self.op == REPLACE:
            if self.expected is None or bytes(self.expected) == target.pack().tobytes():
                target.unpack(self.data)
        elif self.op != NO_OP:
            target.unpack(state_of(self.op).fold([target.pack(), self.data], target))
        return before


class Window(HandlesErrors):
    def __init__(self, comm: Communicator, flavor: int, memory: Bytes | int, disp_unit: int, hints: dict[str, str]):
        """`memory` is the program's own, or the number of bytes to allocate."""
        self.comm, self.flavor, self.hints, self.name = comm.derive("Win"), flavor, hints, ""
        self.attributes: dict[int, Any] = {}
        nbytes = memory if isinstance(memory, int) else len(memory)
        self.sizes, self.units = zip(*comm.allgather_values("Win", (nbytes, disp_unit)), strict=True)
        self.queued: list[list[tuple[Access, Region | None]]] = [[] for _ in range(comm.size)]
        self.locked: set[int] = set()
        self.in_epoch = False
        self._locks: Locks | None = None
        """None if no other process can reach the memory."""
        self.memories: dict[int, Bytes] = {}
        """By rank, the parts of the window that this process can read and write directly."""
        if not isinstance(memory, int):
            self.memories[comm.rank] = memory
        else:
            self._allocate()

    def _allocate(self) -> None:
        comm = self.comm
        with comm.group.split_by_host() as host:
            neighbours = [comm.members.index(member) for member in host.ranks]
            unit = 1 if self.flavor == constants.WIN_FLAVOR_SHARED else _ALIGNMENT  # MPI wants no gaps in those
            starts = [0, *accumulate(self.sizes[rank] + -self.sizes[rank] % unit for rank in neighbours)]
            whole = host.shared_array(max(1, starts[-1]), "uint8")
        reachable = {rank: whole[at : at + self.sizes[rank]] for rank, at in zip(neighbours, starts, strict=False)}
        self.memories = reachable if len(reachable) == comm.size else {comm.rank: reachable[comm.rank]}
        if self.is_shared and comm.size > 1:
            self._locks = Locks(comm)

    @property
    def is_shared(self) -> bool:
        return len(self.memories) == self.comm.size

    def lock(self, rank: int, exclusive: bool) -> None:
        self.locked.add(rank)  # at once, so that a second thread is refused while this one waits
        try:
            if self._locks:
                self._locks.acquire(rank, exclusive)
        except BaseException:
            self.locked.remove(rank)
            raise

    def unlock(self, rank: int) -> None:
        self.locked.remove(rank)
        if self._locks:
            self._locks.release(rank)

    def atomically(self, rank: int) -> AbstractContextManager[Any]:
        return self._locks.atomically(rank) if self._locks else among_threads

    def access(self, rank: int, access: Access, result: Region | None, atomic: bool) -> None:
        typemap = typemap_of(access.datatype)
        low, high = typemap.bounds(access.origin, access.items)
        if access.items * typemap.size and (low < 0 or high > self.sizes[rank]):
            raise self.error(ERR_RMA_RANGE, f"the bytes {low} to {high} are not among rank {rank}'s {self.sizes[rank]}")
        if rank not in self.memories:
            # Copy the data, since some programs change their buffers before the fence, which MPICH tolerates.
            data, expected = (None if each is None else each.copy() for each in (access.data, access.expected))
            self.queued[rank].append((access._replace(data=data, expected=expected), result))
            return
        if atomic:
            with self.atomically(rank):
                before = access.apply(self.memories[rank])
        else:
            before = access.apply(self.memories[rank])
        if result:
            result.unpack(before)

    def fence(self) -> None:
        if self.is_shared:
            self.comm.barrier("Win.Fence")
            return
        queued, self.queued = self.queued, [[] for _ in self.queued]
        asked = self._all_to_all([[access for access, _ in accesses] for accesses in queued])
        memory = self.memories[self.comm.rank]
        answers = self._all_to_all([[access.apply(memory) for access in accesses] for accesses in asked])
        for accesses, fetched in zip(queued, answers, strict=True):
            for (_, result), before in zip(accesses, fetched, strict=True):
                if result:
                    result.unpack(before)

    def _all_to_all(self, values: list[Any]) -> list[Any]:
        xs = [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in values]
        return list(map(pickle.loads, self.comm.context.run_byte_blocks("Win.Fence", "all_to_all", xs, None, 0, False)))

    def close(self) -> None:
        self.comm.barrier("Win.Free")
        if self._locks:
            self._locks.close()
        self.comm.free()
