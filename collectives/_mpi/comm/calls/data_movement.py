"""The collectives on buffers that move data and do not reduce it. Each is a preparer (see `variants.py`)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...constants import IN_PLACE
from ...data.buffer_specs import region_of, regions_of, typed_regions_of
from ...data.regions import Region
from ...errors import ERR_BUFFER, ERR_TRUNCATE
from ...requests.state import after
from ..state import Communicator
from .variants import Start


def barrier(comm: Communicator, name: str) -> Start:
    """Wait until every rank has made this call.

    >>> comm.Barrier()
    """
    return lambda async_op: comm.barrier(name, async_op)


def bcast(comm: Communicator, name: str, buf: Any, root: int = 0) -> Start:
    """Copy rank `root`'s `buf` into that of every other rank. All must have the same length.

    >>> data = x if comm.rank == 0 else y
    >>> comm.Bcast(data)
    >>> data
    array([1, 2])
    """
    root, is_root, is_member = comm.roles(root)
    if is_root:
        return _regular(comm, name, "broadcast", region_of(buf, False), None, root)
    return _regular(comm, name, "broadcast", None, region_of(buf, True) if is_member else None, root)


def gather(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, root: int = 0) -> Start:
    """Put every rank's `sendbuf` into rank `root`'s `recvbuf`, in rank order.

    >>> comm.Gather(x, z)
    >>> comm.bcast(z)
    array([1, 2, 1, 2])
    """
    root, is_root, is_member = comm.roles(root)
    target = region_of(recvbuf, True, comm.remote_size) if is_root else None
    return _regular(comm, name, "gather", _own_block(comm, sendbuf, target) if is_member else None, target, root)


def allgather(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Put every rank's `sendbuf` into every rank's `recvbuf`, in rank order.

    >>> comm.Allgather(x * comm.rank, z)
    >>> z
    array([0, 0, 1, 2])
    """
    target = region_of(recvbuf, True, comm.remote_size)
    return _regular(comm, name, "all_gather", _own_block(comm, sendbuf, target), target, 0)


def scatter(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, root: int = 0) -> Start:
    """Cut rank `root`'s `sendbuf` into equal blocks, and put block i into rank i's `recvbuf`, which has its length.

    >>> comm.Scatter(np.arange(4), y)
    >>> comm.allgather(y)
    [array([0, 1]), array([2, 3])]
    """
    root, is_root, is_member = comm.roles(root)
    source = region_of(sendbuf, False, comm.remote_size) if is_root else None
    if source and is_member and in_place(comm, recvbuf):
        return _regular(comm, name, "scatter", source, _scratch(source.nbytes // comm.size), root)
    return _regular(comm, name, "scatter", source, region_of(recvbuf, True) if is_member else None, root)


def alltoall(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Cut `sendbuf` into equal blocks, and send block i to rank i. `recvbuf` takes a block from each rank.

    >>> comm.Alltoall(np.full(2, comm.rank), y)
    >>> y
    array([0, 1])
    """
    target = region_of(recvbuf, True, comm.remote_size)
    source = target if in_place(comm, sendbuf) else region_of(sendbuf, False, comm.remote_size)
    return _regular(comm, name, "all_to_all", source, target, 0)


def gatherv(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, root: int = 0) -> Start:
    """Put every rank's `sendbuf` into rank `root`'s `recvbuf`, which has a count for each rank.

    >>> comm.Gatherv(x[: comm.rank + 1], [z, [1, 2]])
    >>> comm.bcast(z)
    array([1, 1, 2, 0])
    """
    root, is_root, is_member = comm.roles(root)
    targets = regions_of(recvbuf, True, comm.remote_size) if is_root else []
    if is_root and is_member and in_place(comm, sendbuf):
        return _irregular(comm, name, "gather", [_scratch(0)], targets, root)
    return _irregular(comm, name, "gather", [_own_block(comm, sendbuf, None)] if is_member else [], targets, root)


def allgatherv(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Put every rank's `sendbuf` into every rank's `recvbuf`, which has a count for each rank.

    >>> comm.Allgatherv(x[: comm.rank + 1], [z, [1, 2]])
    >>> z
    array([1, 1, 2, 0])
    """
    targets = regions_of(recvbuf, True, comm.remote_size)
    source = targets[comm.rank] if in_place(comm, sendbuf) else region_of(sendbuf, False)
    return _irregular(comm, name, "all_gather", [source], targets, 0)


def scatterv(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, root: int = 0) -> Start:
    """Put block i of rank `root`'s `sendbuf`, which has a count for each rank, into rank i's `recvbuf`.

    >>> comm.Scatterv([np.array([7, 8, 9]), [1, 2]], y)
    >>> comm.allgather(y)
    [array([7, 0]), array([8, 9])]
    """
    root, is_root, is_member = comm.roles(root)
    sources = regions_of(sendbuf, False, comm.remote_size) if is_root else []
    if is_root and is_member and in_place(comm, recvbuf):
        sources[root] = _scratch(0)
        return _irregular(comm, name, "scatter", sources, [sources[root]], root)
    return _irregular(comm, name, "scatter", sources, [region_of(recvbuf, True)] if is_member else [], root)


def alltoallv(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Send block i of `sendbuf` to rank i, and take one from each into `recvbuf`. Both have a count for each rank.

    >>> comm.Alltoallv([x, [1, 1], [1, 1], MPI.LONG], [z, [1, 1], [0, 3], MPI.LONG])
    >>> z
    array([2, 0, 0, 2])
    """
    targets = regions_of(recvbuf, True, comm.remote_size)
    sources = targets if in_place(comm, sendbuf) else regions_of(sendbuf, False, comm.remote_size)
    return _irregular(comm, name, "all_to_all", sources, targets, 0)


def alltoallw(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Send block i of `sendbuf` to rank i, and take one from each into `recvbuf`. Both have a datatype for each rank,
    and displacements in bytes.

    >>> comm.Alltoallw([x, [1, 1], [8, 8], [MPI.LONG] * 2], [z, [1, 1], [0, 24], [MPI.LONG] * 2])
    >>> z
    array([2, 0, 0, 2])
    """
    targets = typed_regions_of(recvbuf, True, comm.remote_size)
    sources = targets if in_place(comm, sendbuf) else typed_regions_of(sendbuf, False, comm.remote_size)
    return _irregular(comm, name, "all_to_all", sources, targets, 0)


def in_place(comm: Communicator, buf: Any) -> bool:
    """As in mpi4py, None means the same as IN_PLACE."""
    if buf is IN_PLACE and comm.inter:
        raise comm.error(ERR_BUFFER, "an intercommunicator does not take IN_PLACE")
    return buf is IN_PLACE or (buf is None and not comm.inter)


def _own_block(comm: Communicator, sendbuf: Any, target: Region | None) -> Region:
    """What this rank contributes to a gather. With IN_PLACE, that is its block of the receive buffer."""
    if target and in_place(comm, sendbuf):
        return target.block(comm.rank, comm.size)
    if sendbuf is IN_PLACE:
        raise comm.error(ERR_BUFFER, "only the root can pass IN_PLACE")
    return region_of(sendbuf, False)


def _scratch(nbytes: int) -> Region:
    return region_of(np.empty(nbytes, np.uint8), True)


def _regular(
    comm: Communicator, name: str, kind: str, source: Region | None, target: Region | None, root: int
) -> Start:
    """A collective in which all blocks have the same length, which the engine checks."""
    slots = 1 if kind in ("broadcast", "scatter") else comm.remote_size
    block = capacity = 0
    if source and target and not comm.inter:
        block = source.nbytes // (comm.remote_size if kind in ("scatter", "all_to_all") else 1)
        capacity = target.nbytes // slots
    if capacity < block:
        raise comm.error(ERR_TRUNCATE, f"a block has {block} bytes, but the receive buffer takes {capacity} for each")

    def start(async_op: bool) -> Any:
        packed = target.pack() if target else None
        out = packed if capacity == block else np.empty(slots * block, np.uint8)
        outcome = comm.context.run_bytes(name, kind, source and source.pack(), out, None, "", root, async_op)
        if target is None or (target.contiguous and capacity == block):
            return outcome

        def finish(_: Any) -> None:
            assert packed is not None and out is not None
            if capacity > block:  # the blocks arrived side by side, but each belongs at the start of its slot
                packed.reshape(slots, capacity)[:, :block] = out.reshape(slots, block)
            target.unpack(packed)

        return after(outcome, finish, async_op)

    return start


def _irregular(
    comm: Communicator, name: str, kind: str, sources: Sequence[Region], targets: Sequence[Region], root: int
) -> Start:
    """A v- or w-collective, in which each block has its own length."""

    def start(async_op: bool) -> Any:
        xs, outs = [source.pack() for source in sources], [target.pack() for target in targets]
        outcome = comm.context.run_byte_blocks(name, kind, xs or None, outs, root, async_op)
        if all(target.contiguous for target in targets):
            return outcome
        return after(outcome, lambda _: _unpack_each(targets, outs), async_op)

    return start


def _unpack_each(targets: Sequence[Region], packed_blocks: Sequence[Any]) -> None:
    for target, packed in zip(targets, packed_blocks, strict=True):
        target.unpack(packed)
