"""Communicators with a topology, and the collectives between neighbours."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from ..constants import CART, DIST_GRAPH, GRAPH, PROC_NULL, UNDEFINED
from ..data.datatypes import integer, integers
from ..data.regions import Region
from ..data.specs import one_each, region_of, regions_of, typed_regions_of
from ..errors import ERR_ARG
from ..objects.activities import Activity
from ..objects.pickling import pickle
from .collectives import objects_for_each
from .communicators import Comm, Intercomm, Intracomm, split
from .forms import Start, all_forms
from .state import Communicator
from .topologies import Cartesian


def _exchange(comm: Communicator, name: str, xs: Sequence[Any], outs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Start a message along each edge. Returns the receives, with None for PROC_NULL, and all operations."""
    if "neighbours" not in comm.private:
        comm.private["neighbours"] = comm.helper("neighbours")
    context, topology = comm.private["neighbours"].context, comm.topology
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
                if receive is not None:  # past an edge, the program may have set the block meanwhile
                    target.unpack(out)
                    comm.received(receive.wait(), len(out), None)

        activity = Activity(operations, finish, unpacks=True)
        return activity if async_op else activity.wait(None)

    return start


def _degrees(comm: Communicator) -> tuple[int, int]:
    return len(comm.topology.sources), len(comm.topology.destinations)


def _equal_blocks(spec: Any, writable: bool, blocks: int) -> list[Region]:
    whole = region_of(spec, writable, blocks)
    return [whole.block(index, blocks) for index in range(blocks)]


def _allgather(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    ins, outs = _degrees(comm)
    return _between(comm, name, [region_of(sendbuf, False)] * outs, _equal_blocks(recvbuf, True, ins))


def _allgatherv(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    ins, outs = _degrees(comm)
    return _between(comm, name, [region_of(sendbuf, False)] * outs, regions_of(recvbuf, True, ins))


def _alltoall(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    ins, outs = _degrees(comm)
    return _between(comm, name, _equal_blocks(sendbuf, False, outs), _equal_blocks(recvbuf, True, ins))


def _alltoallv(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    ins, outs = _degrees(comm)
    return _between(comm, name, regions_of(sendbuf, False, outs), regions_of(recvbuf, True, ins))


def _alltoallw(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any) -> Start:
    ins, outs = _degrees(comm)
    return _between(comm, name, typed_regions_of(sendbuf, False, outs), typed_regions_of(recvbuf, True, ins))


def _exchange_objects(comm: Communicator, name: str, xs: Sequence[bytes]) -> list[Any]:
    receives, operations = _exchange(comm, name, xs, [None] * _degrees(comm)[0])
    Activity(operations).wait(None)
    return [None if receive is None else pickle.loads(receive.wait().data) for receive in receives]


class Topocomm(Intracomm):
    _kinds: tuple[int, ...] = (CART, GRAPH, DIST_GRAPH)

    @classmethod
    def _fits(cls, state: Any) -> bool:
        return state.topology is not None and state.topology.kind in cls._kinds

    @property
    def _topology(self) -> Any:
        return self._live().topology

    degrees = property(lambda self: _degrees(self._live()))
    indegree = property(lambda self: len(self._topology.sources))
    outdegree = property(lambda self: len(self._topology.destinations))
    inedges = property(lambda self: list(self._topology.sources))
    outedges = property(lambda self: list(self._topology.destinations))
    inoutedges = property(lambda self: (self.inedges, self.outedges))

    Neighbor_allgather, Ineighbor_allgather, Neighbor_allgather_init = all_forms("Neighbor_allgather", _allgather)
    Neighbor_allgatherv, Ineighbor_allgatherv, Neighbor_allgatherv_init = all_forms("Neighbor_allgatherv", _allgatherv)
    Neighbor_alltoall, Ineighbor_alltoall, Neighbor_alltoall_init = all_forms("Neighbor_alltoall", _alltoall)
    Neighbor_alltoallv, Ineighbor_alltoallv, Neighbor_alltoallv_init = all_forms("Neighbor_alltoallv", _alltoallv)
    Neighbor_alltoallw, Ineighbor_alltoallw, Neighbor_alltoallw_init = all_forms("Neighbor_alltoallw", _alltoallw)

    def neighbor_allgather(self, sendobj: Any) -> list[Any]:
        return _exchange_objects(self._live(), "neighbor_allgather", [pickle.dumps(sendobj)] * self.outdegree)

    def neighbor_alltoall(self, sendobj: Iterable[Any] | None) -> list[Any]:
        pickles = [*map(pickle.dumps, objects_for_each(sendobj, self.outdegree))]
        return _exchange_objects(self._live(), "neighbor_alltoall", pickles)


class Cartcomm(Topocomm):
    _kinds = (CART,)

    def Get_dim(self) -> int:
        return len(self._topology.dims)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        grid = self._topology
        return list(grid.dims), list(grid.periods), grid.coords_of(grid.rank)

    dim = ndim = property(Get_dim)
    topo = property(Get_topo)
    dims = property(lambda self: self.Get_topo()[0])
    periods = property(lambda self: self.Get_topo()[1])
    coords = property(lambda self: self.Get_topo()[2])

    def Get_coords(self, rank: int) -> list[int]:
        return integers(self._topology.coords_of(integer(rank)))

    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        rank: int = self._topology.rank_at(one_each(coords, "coordinates", self.Get_dim()))
        if rank == PROC_NULL:
            raise self._state.error(ERR_ARG, f"{list(coords)} lies outside the grid of {self.dims}")
        return rank

    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        direction, disp = integer(direction), integer(disp)
        return self._topology.shifted(direction, -disp), self._topology.shifted(direction, disp)

    def Sub(self, remain_dims: Sequence[Any]) -> "Cartcomm":
        grid, coords = self._topology, self.Get_topo()[2]
        stays = one_each((1 if flag else 0 for flag in remain_dims), "flags", len(coords))
        corner = grid.rank_at([0 if kept else coord for coord, kept in zip(coords, stays, strict=True)])
        made = split(self._state, "Sub", corner, 0)
        assert made
        axes = [axis for axis, kept in enumerate(stays) if kept]
        made.topology = Cartesian([grid.dims[axis] for axis in axes], [grid.periods[axis] for axis in axes], made.rank)
        return Cartcomm._of(made)


class Graphcomm(Topocomm):
    _kinds = (GRAPH,)

    def Get_dims(self) -> tuple[int, int]:
        return len(self._topology.index), len(self._topology.edges)

    def Get_topo(self) -> tuple[list[int], list[int]]:
        return list(self._topology.index), list(self._topology.edges)

    def Get_neighbors(self, rank: int) -> list[int]:
        return list(self._topology.neighbours_of(rank))

    def Get_neighbors_count(self, rank: int) -> int:
        return len(self.Get_neighbors(rank))

    dims, topo = property(Get_dims), property(Get_topo)
    nnodes = property(lambda self: self.Get_dims()[0])
    nedges = property(lambda self: self.Get_dims()[1])
    index = property(lambda self: self.Get_topo()[0])
    edges = property(lambda self: self.Get_topo()[1])
    neighbors, nneighbors = Topocomm.inedges, Topocomm.indegree


class Distgraphcomm(Topocomm):
    _kinds = (DIST_GRAPH,)

    def Get_dist_neighbors_count(self) -> tuple[int, int, bool]:
        return self.indegree, self.outdegree, self._topology.weights is not None

    def Get_dist_neighbors(self) -> tuple[list[int], list[int], tuple[list[int], ...] | None]:
        weights = self._topology.weights
        return self.inedges, self.outedges, weights and tuple(map(list, weights))


def class_for(comm: Communicator) -> type[Comm]:
    if comm.inter:
        return Intercomm
    kind = UNDEFINED if comm.topology is None else comm.topology.kind
    return {CART: Cartcomm, GRAPH: Graphcomm, DIST_GRAPH: Distgraphcomm}.get(kind, Intracomm)
