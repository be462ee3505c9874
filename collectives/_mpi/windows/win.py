"""The calls of `MPI.Win`."""

from typing import Any, Self

import numpy as np

from .. import constants
from ..comm.communicators import COMM_SELF, Comm
from ..comm.state import close_freed
from ..constants import BOTTOM, LOCK_EXCLUSIVE, LOCK_SHARED, PROC_NULL
from ..data.buffer_specs import region_of
from ..data.buffers import address_of, buffer, memory_of
from ..data.datatypes import Datatype, copy_of, typemap_of
from ..data.definitions import integer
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
    """Memory of each rank that the others read and write. `Win(win)` returns another handle to `win`, and `Win()` a
    null one.

    All ranks call a constructor, `Fence` and `Free`. An access must come between two fences or under a lock, and is
    done after the second fence, or under a lock at once. Its buffers are specified as for `Comm`. Its `target` is a
    displacement in the target's units, or `(displacement, count, datatype)`; by default it is the start of the memory,
    with the buffer's count and datatype. Its `op` must be predefined.

    >>> win.Fence(); win.Put(x[:1], peer, target=1); win.Fence()
    >>> np.frombuffer(win.tomemory(), int)
    array([10,  1])
    """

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
        """Return a window of the ranks of `comm` over the buffer `memory`, with the hints `info`. Displacements in it
        count `disp_unit` bytes. Other ranks reach it only between fences, and cannot lock it.

        >>> window = MPI.Win.Create(y, 8, comm=comm)
        >>> window.Fence(); window.Put(x, peer); window.Fence()
        >>> window.Free(); y
        array([1, 2])
        """
        own = np.empty(0, np.uint8) if memory is None or memory is BOTTOM else memory_of(memory, True)[0]
        return cls._make(comm, constants.WIN_FLAVOR_CREATE, own, disp_unit, info)

    @classmethod
    def Allocate(cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Comm = COMM_SELF) -> Self:
        """Return a window of the ranks of `comm` over `size` new bytes on this rank, with the hints `info`.
        Displacements in it count `disp_unit` bytes. If all ranks are on one host, it is shared memory and has locks.

        >>> window = MPI.Win.Allocate(80, 8, comm=comm)
        >>> window.Free()
        """
        return cls._make(comm, constants.WIN_FLAVOR_ALLOCATE, integer(size), disp_unit, info)

    @classmethod
    def Allocate_shared(cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Comm = COMM_SELF) -> Self:
        """Return a window as `Allocate` does for `size`, `disp_unit`, `info` and `comm`, but with no gaps between the
        ranks' memories. All ranks must be on one host.

        >>> window = MPI.Win.Allocate_shared(80 if comm.rank == 0 else 0, comm=comm)
        >>> len(window.Shared_query(0)[0])
        80
        >>> window.Free()
        """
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
        """Wait for all ranks, release the window, and make this handle null. No access may still be waiting for a
        fence.

        >>> win.Free()
        """
        super().Free()
        close_freed()

    def Shared_query(self, rank: int) -> tuple[buffer, int]:
        """Return the memory of `rank` and its displacement unit. The memory is empty if this process cannot reach it.
        `PROC_NULL` stands for the first rank that has any.

        >>> win.Shared_query(peer)
        (<MPI.buffer of 16 bytes>, 8)
        """
        window = self._live()
        if rank == PROC_NULL:
            rank = next((rank for rank, size in enumerate(window.sizes) if size), 0)
        return buffer(window.memories.get(self._rank(rank), b"")), window.units[rank]

    def tomemory(self) -> buffer:
        """Return this rank's memory as a `buffer`.

        >>> np.frombuffer(win.tomemory(), int)
        array([10, 11])
        """
        return self.Shared_query(self.group_rank)[0]

    def Get_group(self) -> Group:
        """Return the `Group` of the ranks that have the window.

        >>> win.Get_group().size
        2
        """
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
    group_size = property(lambda self: self._live().comm.size, doc="How many ranks have the window.")
    group_rank = property(lambda self: self._live().comm.rank, doc="This process's rank among them.")
    attrs = property(
        lambda self: tuple(self._builtin_attributes().values())[:3],
        doc="The address, size and displacement unit of this rank's memory.",
    )
    flavor = property(
        lambda self: self.Get_attr(constants.WIN_FLAVOR), doc="The `WIN_FLAVOR_` constant of its constructor."
    )
    model = property(lambda self: self.Get_attr(constants.WIN_MODEL), doc="The memory model, always `WIN_UNIFIED`.")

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
        """Copy `origin` to `target` in the memory of `target_rank`.

        >>> win.Fence(); win.Put(x, peer); win.Fence()
        >>> np.frombuffer(win.tomemory(), int)
        array([1, 2])
        """
        self._access(origin, ..., target_rank, target, REPLACE, atomic=False)

    def Get(self, origin: Any, target_rank: int, target: Any = None) -> None:
        """Copy `target` in the memory of `target_rank` into `origin`.

        >>> win.Fence(); win.Get(y, peer); win.Fence()
        >>> y
        array([10, 11])
        """
        self._access(None, origin, target_rank, target, NO_OP, atomic=False)

    def Accumulate(self, origin: Any, target_rank: int, target: Any = None, op: Op = SUM) -> None:
        """Combine `origin` by `op` into `target` in the memory of `target_rank`, atomically.

        >>> win.Fence(); win.Accumulate(x, peer); win.Fence()
        >>> np.frombuffer(win.tomemory(), int)
        array([11, 13])
        """
        self._access(origin, ..., target_rank, target, op)

    def Get_accumulate(self, origin: Any, result: Any, target_rank: int, target: Any = None, op: Op = SUM) -> None:
        """Copy `target` in the memory of `target_rank` into `result`, and combine `origin` into it by `op`, atomically.

        >>> win.Fence(); win.Get_accumulate(x, y, peer); win.Fence()
        >>> y
        array([10, 11])
        """
        self._access(origin, result, target_rank, target, op)

    def Fetch_and_op(self, origin: Any, result: Any, target_rank: int, target_disp: int = 0, op: Op = SUM) -> None:
        """Copy the item at `target_disp` of `target_rank` into `result`, and combine `origin` into it by `op`,
        atomically.

        >>> win.Lock(0); win.Fetch_and_op(x[:1], y[:1], 0); win.Unlock(0)
        >>> sorted(comm.allgather(int(y[0])))
        [10, 11]
        """
        self._access(origin, result, target_rank, target_disp, op)

    def Compare_and_swap(self, origin: Any, compare: Any, result: Any, target_rank: int, target_disp: int = 0) -> None:
        """Copy the item at `target_disp` of `target_rank` into `result`, and replace it by `origin` if it equals
        `compare`, atomically.

        >>> win.Fence(); win.Compare_and_swap(x[:1], np.array([10]), y[:1], peer); win.Fence()
        >>> np.frombuffer(win.tomemory(), int)
        array([ 1, 11])
        """
        self._access(origin, result, target_rank, target_disp, REPLACE, compare=compare)

    # Under a lock, every access is done when its call returns.

    def _done_request(self, rank: int) -> Request:
        self.Flush(rank)
        return request_for(RequestState())

    def Rput(self, origin: Any, target_rank: int, target: Any = None) -> Request:
        """`Put` `origin` to `target` of `target_rank`, which must be locked, and return a `Request` that is done.

        >>> win.Lock(peer); win.Rput(x, peer).Wait(); win.Unlock(peer)
        True
        """
        request = self._done_request(target_rank)
        self.Put(origin, target_rank, target)
        return request

    def Rget(self, origin: Any, target_rank: int, target: Any = None) -> Request:
        """`Get` `target` of `target_rank`, which must be locked, into `origin`, and return a `Request` that is done.

        >>> win.Lock(peer); win.Rget(y, peer).Wait(), y; win.Unlock(peer)
        (True, array([10, 11]))
        """
        request = self._done_request(target_rank)
        self.Get(origin, target_rank, target)
        return request

    def Raccumulate(self, origin: Any, target_rank: int, target: Any = None, op: Op = SUM) -> Request:
        """`Accumulate` `origin` by `op` into `target` of `target_rank`, which must be locked, and return a `Request`
        that is done.

        >>> win.Lock(peer); win.Raccumulate(x, peer).Wait(); win.Unlock(peer)
        True
        """
        request = self._done_request(target_rank)
        self.Accumulate(origin, target_rank, target, op)
        return request

    def Rget_accumulate(self, origin: Any, result: Any, target_rank: int, target: Any = None, op: Op = SUM) -> Request:
        """Call `Get_accumulate` with `origin`, `result`, `target` and `op` on `target_rank`, which must be locked, and
        return a `Request` that is done.

        >>> win.Lock(peer); win.Rget_accumulate(x, y, peer).Wait(), y; win.Unlock(peer)
        (True, array([10, 11]))
        """
        request = self._done_request(target_rank)
        self.Get_accumulate(origin, result, target_rank, target, op)
        return request

    # Synchronization. An assertion is only a promise by the program, so most can be ignored.

    def Fence(self, assertion: int = 0) -> None:
        """Wait for all ranks, and finish their accesses. More may follow, unless `assertion` has `MODE_NOSUCCEED`.

        >>> win.Fence(); win.Get(y, peer); win.Fence(MPI.MODE_NOSUCCEED)
        """
        self._live().fence()
        self._state.in_epoch = not assertion & constants.MODE_NOSUCCEED

    def Lock(self, rank: int, lock_type: int = LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        """Wait for a lock of `lock_type`, `LOCK_EXCLUSIVE` or `LOCK_SHARED`, on the memory of `rank`. `assertion` is
        ignored. Another rank's memory must be shared (see `Allocate`), or it raises NotImplementedError.

        >>> win.Lock(peer); win.Get(y, peer); win.Unlock(peer)
        >>> y
        array([10, 11])
        """
        window = self._live()
        if rank == PROC_NULL:
            return
        if self._rank(rank) not in window.memories:
            raise not_implemented("Win.Lock on a window in another process's own memory", _USE_FENCES)
        if lock_type not in (LOCK_EXCLUSIVE, LOCK_SHARED):
            raise window.error(ERR_LOCKTYPE, f"lock_type is {lock_type}")
        if rank in window.locked:
            raise window.error(ERR_RMA_SYNC, f"this rank has locked rank {rank} already")
        window.lock(integer(rank), lock_type == LOCK_EXCLUSIVE)

    def Unlock(self, rank: int) -> None:
        """Release this process's lock on the memory of `rank`.

        >>> win.Lock(peer); win.Put(x, peer); win.Unlock(peer)
        """
        self.Flush(rank)
        if rank != PROC_NULL:
            self._state.unlock(integer(rank))

    def Lock_all(self, assertion: int = 0) -> None:
        """Take a shared `Lock` on the memory of every rank. `assertion` is ignored.

        >>> win.Lock_all(); win.Accumulate(x, 0); win.Unlock_all()
        """
        for rank in range(self.group_size):
            self.Lock(rank, LOCK_SHARED)

    def Unlock_all(self) -> None:
        """Release the locks of `Lock_all`.

        >>> win.Lock_all(); win.Unlock_all()
        """
        for rank in range(self.group_size):
            self.Unlock(rank)

    def Flush(self, rank: int) -> None:
        """Call `Sync`, since the accesses to `rank`, which must be locked, are done already.

        >>> win.Lock(peer); win.Put(x, peer); win.Flush(peer); win.Unlock(peer)
        """
        if rank not in self._live().locked and rank != PROC_NULL:
            raise self._state.error(ERR_RMA_SYNC, f"this rank has not locked rank {rank}")
        self.Sync()

    def Flush_all(self) -> None:
        """Call `Sync`, since the accesses under a lock are done already. Some rank must be locked.

        >>> win.Lock_all(); win.Put(x, peer); win.Flush_all(); win.Unlock_all()
        """
        if not self._live().locked:
            raise self._state.error(ERR_RMA_SYNC, "this rank has locked no rank")
        self.Sync()

    Flush_local, Flush_local_all = Flush, Flush_all

    def Sync(self) -> None:
        """Order this process's reads and writes of the memory, as a memory barrier does. It takes and releases a lock.

        >>> win.Sync()
        """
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
