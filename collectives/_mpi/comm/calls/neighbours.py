"""The neighbourhood collectives of a communicator with a topology."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from ...constants import CART, PROC_NULL
from ...data.buffer_specs import region_of, regions_of, typed_regions_of
from ...data.pickling import pickle
from ...data.regions import Region
from ...handles.base import Handle
from ...requests.state import RequestState
from ..state import Communicator
from .collectives import objects_for_each
from .variants import Start, all_variants


def _exchange(comm: Communicator, name: str, xs: Sequence[Any], outs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Start a message along each edge. Returns the receives, with None for PROC_NULL, and all operations."""
    if "neighbours" not in comm.cache:
        comm.cache["neighbours"] = comm.derive_hidden("neighbours")
    context, topology = comm.cache["neighbours"].context, comm.topology
    # The tag keeps different calls apart. In a grid it also has the direction, since on a short periodic axis both
    # neighbours are the same rank.
    call, directed = zlib.crc32(name.encode()) >> 9 << 8, topology.kind == CART
    receives = [
        None if rank == PROC_NULL else context.recv_bytes(name, out, rank, call + directed * (edge ^ 1), True)
        for edge, (rank, out) in enumerate(zip(topology.sources, outs, strict=True))
    ]
    sends = [
        context.send_bytes(name, x, rank, call + directed * edge, False, True)
        for edge, (rank, x) in enumerate(zip(topology.destinations, xs, strict=True))
        if rank != PROC_NULL
    ]
    return receives, [receive for receive in receives if receive is not None] + sends


def _between(comm: Communicator, name: str, sources: Sequence[Region], targets: Sequence[Region]) -> Start:
    def start(async_op: bool) -> Any:
        outs = [target.pack() for target in targets]
        receives, operations = _exchange(comm, name, [source.pack() for source in sources], outs)

        def finish(*_: Any) -> None:
            for receive, target, out in zip(receives, targets, outs, strict=True):
                if receive is not None:  # the block of PROC_NULL stays untouched, since the program may write it
                    target.unpack(out)
                    comm.complete_receive(receive.wait(), len(out), None)

        state = RequestState(operations, finish, unpacks=True)
        return state if async_op else state.wait(None)

    return start


def _degrees(comm: Communicator) -> tuple[int, int]:
    return len(comm.topology.sources), len(comm.topology.destinations)


def _equal_blocks(spec: Any, writable: bool, blocks: int) -> list[Region]:
    whole = region_of(spec, writable, blocks)
    return [whole.block(index, blocks) for index in range(blocks)]


def _allgather(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Send `sendbuf` to each neighbour, and take an equal block from each into `recvbuf`.

    >>> graph.Neighbor_allgather(x, y)
    >>> y
    array([1, 2])
    """
    ins, outs = _degrees(comm)
    return _between(comm, name, [region_of(sendbuf, False)] * outs, _equal_blocks(recvbuf, True, ins))


def _allgatherv(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Send `sendbuf` to each neighbour, and take a block from each into `recvbuf`, which has a count for each.

    >>> graph.Neighbor_allgatherv(x, [z, [2], [1], MPI.LONG])
    >>> z
    array([0, 1, 2, 0])
    """
    ins, outs = _degrees(comm)
    return _between(comm, name, [region_of(sendbuf, False)] * outs, regions_of(recvbuf, True, ins))


def _alltoall(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Send each neighbour its equal block of `sendbuf`, and take one from each into `recvbuf`.

    >>> graph.Neighbor_alltoall(x, y)
    >>> y
    array([1, 2])
    """
    ins, outs = _degrees(comm)
    return _between(comm, name, _equal_blocks(sendbuf, False, outs), _equal_blocks(recvbuf, True, ins))


def _alltoallv(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Send each neighbour its block of `sendbuf`, and take one from each into `recvbuf`. Both have a count for each.

    >>> graph.Neighbor_alltoallv([x, [1]], [y, [1]])
    >>> y
    array([1, 0])
    """
    ins, outs = _degrees(comm)
    return _between(comm, name, regions_of(sendbuf, False, outs), regions_of(recvbuf, True, ins))


def _alltoallw(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    """Send each neighbour its block of `sendbuf`, and take one from each into `recvbuf`. Both have a datatype for each,
    and displacements in bytes.

    >>> graph.Neighbor_alltoallw([x, [1], [0], [MPI.LONG]], [y, [1], [8], [MPI.LONG]])
    >>> y
    array([0, 1])
    """
    ins, outs = _degrees(comm)
    return _between(comm, name, typed_regions_of(sendbuf, False, outs), typed_regions_of(recvbuf, True, ins))


def _exchange_objects(comm: Communicator, name: str, xs: Sequence[bytes]) -> list[Any]:
    receives, operations = _exchange(comm, name, xs, [None] * _degrees(comm)[0])
    RequestState(operations).wait(None)
    return [None if receive is None else pickle.loads(receive.wait().data) for receive in receives]


class NeighbourCalls(Handle):
    Neighbor_allgather, Ineighbor_allgather, Neighbor_allgather_init = all_variants("Neighbor_allgather", _allgather)
    Neighbor_allgatherv, Ineighbor_allgatherv, Neighbor_allgatherv_init = all_variants(
        "Neighbor_allgatherv", _allgatherv
    )
    Neighbor_alltoall, Ineighbor_alltoall, Neighbor_alltoall_init = all_variants("Neighbor_alltoall", _alltoall)
    Neighbor_alltoallv, Ineighbor_alltoallv, Neighbor_alltoallv_init = all_variants("Neighbor_alltoallv", _alltoallv)
    Neighbor_alltoallw, Ineighbor_alltoallw, Neighbor_alltoallw_init = all_variants("Neighbor_alltoallw", _alltoallw)

    def neighbor_allgather(self, sendobj: Any) -> list[Any]:
        """Send `sendobj` to each neighbour, and return the list of their objects, with None for `PROC_NULL`.

        >>> graph.neighbor_allgather("hello")
        ['hello']
        """
        return _exchange_objects(
            self._live(), "neighbor_allgather", [pickle.dumps(sendobj)] * _degrees(self._live())[1]
        )

    def neighbor_alltoall(self, sendobj: Iterable[Any] | None) -> list[Any]:
        """Send each neighbour its item of `sendobj`, and return the list of theirs, with None for `PROC_NULL`.

        >>> graph.neighbor_alltoall([comm.rank]) == [peer]
        True
        """
        pickles = [*map(pickle.dumps, objects_for_each(sendobj, _degrees(self._live())[1]))]
        return _exchange_objects(self._live(), "neighbor_alltoall", pickles)
