"""The calls of `MPI.Win`."""

import fcntl
from typing import Any, Self

import numpy as np

from .. import constants
from ..comm.communicators import COMM_SELF, Comm
from ..comm.state import close_freed
from ..constants import BOTTOM, LOCK_EXCLUSIVE, LOCK_SHARED, PROC_NULL
from ..data.buffer_specs import region_of
from ..data.buffers import address_of, buffer, memory_of
from ..data.datatypes import Datatype, copy_of, integer, typemap_of
from ..data.ops import NO_OP, REPLACE, SUM, Op
from ..errors import (
    ERR_ARG,
    ERR_COMM,
    ERR_LOCKTYPE,
    ERR_OP,
    ERR_RANK,
    ERR_RMA_SHARED,
    ERR_RMA_SYNC,
    ERR_TYPE,
    ERR_WIN,
    not_implemented,
    unsupported,
)
from ..handles.attributes import Attributed, delete_attributes
from ..handles.base import predefine, state_of, unwrap, wrap
from ..handles.errhandlers import WithErrhandler
from ..handles.groups import Group, group_of
from ..handles.info import INFO_NULL, Info, WithHints, hints_of
from ..requests.request import Request, request_for
from ..requests.state import RequestState
from .state import Access, Window

_USE_FENCES = "Use Fence, or Win.Allocate on ranks of one host"


class Win(Attributed, WithErrhandler, WithHints, null_error=ERR_WIN):
    @classmethod
    def _make(cls, comm: Comm, flavor: int, memory: Any, disp_unit: int, info: Info) -> Self:
        state = unwrap(comm, Comm)
        if state.inter:
            raise state.error(ERR_COMM, "an intercommunicator cannot have a window")
        if disp_unit <= 0 or (isinstance(memory, int) and memory < 0):
            raise state.error(ERR_ARG, "a window's size cannot be negative, and its disp_unit must be positive")
        return wrap(cls, Window(state, flavor, memory, integer(disp_unit), hints_of(info)))

    @classmethod
    def Create(cls, memory: Any, disp_unit: int = 1, info: Info = INFO_NULL, comm: Comm = COMM_SELF) -> Self:
        own = np.empty(0, np.uint8) if memory is None or memory is BOTTOM else memory_of(memory, True)[0]
        return cls._make(comm, constants.WIN_FLAVOR_CREATE, own, disp_unit, info)

    @classmethod
    def Allocate(cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Comm = COMM_SELF) -> Self:
        return cls._make(comm, constants.WIN_FLAVOR_ALLOCATE, integer(size), disp_unit, info)

    @classmethod
    def Allocate_shared(cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Comm = COMM_SELF) -> Self:
        win = cls._make(comm, constants.WIN_FLAVOR_SHARED, integer(size), disp_unit, info)
        if not state_of(win).is_shared:
            Win.Free(win)
            advice = "use the communicator that Split_type(MPI.COMM_TYPE_SHARED) returns"
            raise state_of(comm).error(ERR_RMA_SHARED, f"these ranks are not all on one host: {advice}")
        return win

    def _release(self) -> None:
        if any(self._state.queued):
            raise self._state.error(ERR_RMA_SYNC, "some accesses are still waiting for a Fence")
        delete_attributes(self)
        self._state.close()

    def Free(self) -> None:
        super().Free()
        close_freed()

    def Shared_query(self, rank: int) -> tuple[buffer, int]:
        """The memory of a rank that this process cannot reach is empty."""
        window = self._live()
        if rank == PROC_NULL:
            rank = next((rank for rank, size in enumerate(window.sizes) if size), 0)
        return buffer(window.memories.get(self._rank(rank), b"")), window.units[rank]

    def tomemory(self) -> buffer:
        return self.Shared_query(self.group_rank)[0]

    def Get_group(self) -> Group:
        return group_of(self._live().comm.members, Group)

    def _builtin_attributes(self) -> dict[int, Any]:
        window = self._live()
        memory = window.memories[window.comm.rank]
        return {
            constants.WIN_BASE: address_of(memory) if len(memory) else 0,
            constants.WIN_SIZE: len(memory),
            constants.WIN_DISP_UNIT: window.units[window.comm.rank],
            constants.WIN_FLAVOR: window.flavor,
            constants.WIN_MODEL: constants.WIN_UNIFIED,
        }

    group = property(Get_group)
    group_size = property(lambda self: self._live().comm.size)
    group_rank = property(lambda self: self._live().comm.rank)
    attrs = property(lambda self: tuple(self._builtin_attributes().values())[:3])
    flavor = property(lambda self: self.Get_attr(constants.WIN_FLAVOR))
    model = property(lambda self: self.Get_attr(constants.WIN_MODEL))

    def _rank(self, rank: int) -> int:
        if not 0 <= rank < self.group_size:
            raise self._state.error(ERR_RANK, f"the rank is {rank}, but the ranks are 0 to {self.group_size - 1}")
        return integer(rank)

    # Accesses.

    def _access(
        self, origin: Any, result: Any, rank: int, target: Any, op: Op, atomic: bool = True, compare: Any = None
    ) -> None:
        """Change the target by `op` and `origin`, and unless `result` is `...`, fetch what it held before."""
        window = self._live()
        if rank == PROC_NULL:
            return
        source = None if op == NO_OP else region_of(origin, False)
        fetched = None if result is ... else region_of(result, True)
        like = source or fetched
        if like is None:
            return
        displacement, items, datatype = _target_of(target, like.count, copy_of(like.datatype))
        for region in filter(None, (source, fetched)):
            if region.nbytes != items * typemap_of(datatype).size:
                raise window.error(
                    ERR_TYPE, f"the buffer has {region.nbytes} bytes, the target {items * datatype.size}"
                )
        if op not in (REPLACE, NO_OP):
            operator = unwrap(op, Op)
            if operator.function:
                raise window.error(ERR_OP, "a window takes only predefined ops")
            operator.dtype_for(like)
        if not window.in_epoch and self._rank(rank) not in window.locked:
            raise window.error(ERR_RMA_SYNC, "an access must come between two calls of Fence, or under a Lock")
        expected = None if compare is None else region_of(compare, False).pack()
        start = displacement * window.units[self._rank(rank)]
        access = Access(start, items, datatype, op, source and source.pack(), expected, fetched is not None)
        window.access(rank, access, fetched, atomic)

    def Put(self, origin: Any, target_rank: int, target: Any = None) -> None:
        self._access(origin, ..., target_rank, target, REPLACE, atomic=False)

    def Get(self, origin: Any, target_rank: int, target: Any = None) -> None:
        self._access(None, origin, target_rank, target, NO_OP, atomic=False)

    def Accumulate(self, origin: Any, target_rank: int, target: Any = None, op: Op = SUM) -> None:
        self._access(origin, ..., target_rank, target, op)

    def Get_accumulate(self, origin: Any, result: Any, target_rank: int, target: Any = None, op: Op = SUM) -> None:
        self._access(origin, result, target_rank, target, op)

    def Fetch_and_op(self, origin: Any, result: Any, target_rank: int, target_disp: int = 0, op: Op = SUM) -> None:
        self._access(origin, result, target_rank, target_disp, op)

    def Compare_and_swap(self, origin: Any, compare: Any, result: Any, target_rank: int, target_disp: int = 0) -> None:
        self._access(origin, result, target_rank, target_disp, REPLACE, compare=compare)

    # Under a lock, every access is done when its call returns.

    def _done_request(self, rank: int) -> Request:
        self.Flush(rank)
        return request_for(RequestState())

    def Rput(self, origin: Any, target_rank: int, target: Any = None) -> Request:
        request = self._done_request(target_rank)
        self.Put(origin, target_rank, target)
        return request

    def Rget(self, origin: Any, target_rank: int, target: Any = None) -> Request:
        request = self._done_request(target_rank)
        self.Get(origin, target_rank, target)
        return request

    def Raccumulate(self, origin: Any, target_rank: int, target: Any = None, op: Op = SUM) -> Request:
        request = self._done_request(target_rank)
        self.Accumulate(origin, target_rank, target, op)
        return request

    def Rget_accumulate(self, origin: Any, result: Any, target_rank: int, target: Any = None, op: Op = SUM) -> Request:
        request = self._done_request(target_rank)
        self.Get_accumulate(origin, result, target_rank, target, op)
        return request

    # Synchronization. An assertion is only a promise by the program, so most can be ignored.

    def Fence(self, assertion: int = 0) -> None:
        self._live().fence()
        self._state.in_epoch = not assertion & constants.MODE_NOSUCCEED

    def Lock(self, rank: int, lock_type: int = LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        window = self._live()
        if rank == PROC_NULL:
            return
        if self._rank(rank) not in window.memories:
            raise not_implemented("Win.Lock on a window in another process's own memory", _USE_FENCES)
        if lock_type not in (LOCK_EXCLUSIVE, LOCK_SHARED):
            raise window.error(ERR_LOCKTYPE, f"lock_type is {lock_type}")
        if rank in window.locked:
            raise window.error(ERR_RMA_SYNC, f"this rank has locked rank {rank} already")
        window.lock(rank, fcntl.LOCK_EX if lock_type == LOCK_EXCLUSIVE else fcntl.LOCK_SH)
        window.locked.add(rank)

    def Unlock(self, rank: int) -> None:
        self.Flush(rank)
        if rank != PROC_NULL:
            self._state.locked.remove(rank)
            self._state.lock(rank, fcntl.LOCK_UN)

    def Lock_all(self, assertion: int = 0) -> None:
        for rank in range(self.group_size):
            self.Lock(rank, LOCK_SHARED)

    def Unlock_all(self) -> None:
        for rank in range(self.group_size):
            self.Unlock(rank)

    def Flush(self, rank: int) -> None:
        if rank not in self._live().locked and rank != PROC_NULL:
            raise self._state.error(ERR_RMA_SYNC, f"this rank has not locked rank {rank}")
        self.Sync()

    def Flush_all(self) -> None:
        if not self._live().locked:
            raise self._state.error(ERR_RMA_SYNC, "this rank has locked no rank")
        self.Sync()

    Flush_local, Flush_local_all = Flush, Flush_all

    def Sync(self) -> None:
        """A memory barrier. Taking and releasing a lock has that effect."""
        with self._live().atomically(self.group_rank):
            pass

    Create_dynamic, Attach, Detach = (
        unsupported("Win.Create_dynamic"),
        unsupported("Win.Attach"),
        unsupported("Win.Detach"),
    )
    Start, Complete = unsupported("Win.Start", _USE_FENCES), unsupported("Win.Complete", _USE_FENCES)
    Post, Wait, Test = unsupported("Win.Post", _USE_FENCES), unsupported("Win.Wait"), unsupported("Win.Test")


def _target_of(target: Any, items: int, datatype: Datatype) -> tuple[int, int, Datatype]:
    """The displacement, count and datatype, of which those that are left out are the buffer's."""
    given = [] if target is None else list(target) if isinstance(target, list | tuple) else [target]
    if len(given) > 3 or any(hasattr(field, "__len__") for field in given[:2] if not isinstance(field, np.ndarray)):
        raise ValueError("target must be a displacement, or a displacement, a count and a datatype")
    displacement, items, datatype = given + [0, items, datatype][len(given) :]
    return integer(displacement), integer(items), copy_of(unwrap(datatype, Datatype))


WIN_NULL = predefine("WIN_NULL", Win)
