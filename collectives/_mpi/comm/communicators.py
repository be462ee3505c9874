"""`MPI.Comm` and its subclasses: their properties and constructors. They inherit the calls that communicate.

The classes share a module because each makes instances of the others.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from .. import constants
from ..constants import CART, CONGRUENT, DIST_GRAPH, GRAPH, IDENT, PROC_NULL, UNDEFINED
from ..data.buffer_specs import one_each
from ..data.datatypes import integer, integers
from ..errors import ERR_ARG, ERR_COMM, ERR_DIMS, ERR_GROUP, ERR_RANK, last_used_code, unsupported
from ..handles.attributes import Attributed, copy_attributes, delete_attributes
from ..handles.base import predefine, state_of, unwrap, wrap
from ..handles.errhandlers import Errhandler, WithErrhandler
from ..handles.groups import Group, compare, group_of, members_of
from ..handles.info import INFO_NULL, Info, WithHints, hints_of
from ..joining import world
from ..requests.request import Request, request_for
from .calls.bsend_buffer import BsendBuffer
from .calls.collectives import CollectiveCalls
from .calls.matched_probes import MatchedProbes
from .calls.neighbours import NeighbourCalls
from .calls.point_to_point import PointToPointCalls
from .calls.short_paths import ShortPaths
from .state import LARGEST_TAG, Communicator, Unjoined, close_freed
from .topologies import Cartesian, DistributedGraph, Graph, edge_weights, graph_index

C = TypeVar("C", bound="Comm")

_NO_SPAWNING = "Start all ranks at once; for a pool, use `collectives run -n N --as mpi4py -m mpi4py.futures PROGRAM`"


class Comm(
    PointToPointCalls, MatchedProbes, CollectiveCalls, Attributed, WithErrhandler, WithHints, null_error=ERR_COMM
):
    def Get_size(self) -> int:
        return (self._state or self._live()).size  # type: ignore[no-any-return]

    def Get_rank(self) -> int:
        return (self._state or self._live()).rank  # type: ignore[no-any-return]

    def Get_group(self) -> Group:
        return group_of(self._live().members, Group)

    def Is_inter(self) -> bool:
        return bool(self._live().inter)

    def Is_intra(self) -> bool:
        return not self._live().inter

    def Get_topology(self) -> int:
        return UNDEFINED if self._live().topology is None else int(self._state.topology.kind)

    size, rank, group = property(Get_size), property(Get_rank), property(Get_group)
    is_inter, is_intra, topology = property(Is_inter), property(Is_intra), property(Get_topology)
    is_topo = property(lambda self: self._live().topology is not None)

    def Compare(self, comm: "Comm") -> int:
        ours, theirs = self._live(), unwrap(comm, Comm)
        if ours is theirs:
            return IDENT
        return max(CONGRUENT, compare(ours.members, theirs.members), compare(ours.remote, theirs.remote))

    def _builtin_attributes(self) -> dict[int, Any]:
        return {
            constants.TAG_UB: LARGEST_TAG,
            constants.IO: constants.ANY_SOURCE,
            constants.WTIME_IS_GLOBAL: 0,
            constants.UNIVERSE_SIZE: None,
            constants.APPNUM: 0,
            constants.LASTUSEDCODE: last_used_code(),
        }

    @classmethod
    def fromint(cls, arg: int) -> Any:
        handle = super().fromint(arg)
        return handle_for(unwrap(handle)) if handle and cls is Comm else handle

    @classmethod
    def _handle_for(cls, state: Any) -> "Comm":
        return handle_for(state)

    # New communicators.

    def _duplicate(self, name: str, info: Info | None, async_op: bool) -> tuple[Self, Any]:
        comm = self._live()
        made = comm.derive("Dup")
        made.topology, made.hints = comm.topology, hints_of(info)
        copy_attributes(self, made)
        return wrap(type(self), made), comm.barrier(name, async_op)

    def Dup(self, info: Info | None = None) -> Self:
        return self._duplicate("Dup", info, False)[0]

    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        made, started = self._duplicate("Idup", info, True)
        return made, request_for(started, self._state)

    Clone, Dup_with_info, Idup_with_info = Dup, Dup, Idup

    def Split(self, color: int = 0, key: int = 0) -> Any:
        if color < 0 and color != UNDEFINED:
            raise self._live().error(ERR_ARG, f"color is {color}, but it must be UNDEFINED or at least 0")
        return self._plain(self._live().split("Split", color, key))

    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Any:
        """The only resource that ranks are known to share is a host's memory."""
        comm = self._live()
        with comm.group.split_by_host() as host:
            color = host.ranks[0]
            finer = host.size < comm.group.size
        if split_type == constants.COMM_TYPE_HW_UNGUIDED:
            wanted = finer
            if wanted and info:
                info["mpi_hw_resource_type"] = "mpi_shared_memory"
        elif split_type in (constants.COMM_TYPE_HW_GUIDED, constants.COMM_TYPE_RESOURCE_GUIDED):
            wanted = hints_of(info).get("mpi_hw_resource_type") == "mpi_shared_memory"
        elif not (wanted := split_type == constants.COMM_TYPE_SHARED) and split_type != UNDEFINED:
            raise comm.error(ERR_ARG, f"{split_type} is not a split type")
        return self._plain(comm.split("Split_type", color if wanted else UNDEFINED, key))

    def Create(self, group: Group) -> Any:
        comm, members = self._live(), self._members_within(group)
        if group.rank == UNDEFINED:
            return self._plain(comm.split("Create", UNDEFINED, 0))
        return self._plain(comm.split("Create", 0 if comm.inter else members[0], group.rank))

    def _members_within(self, group: Group) -> tuple[int, ...]:
        members = members_of(group)
        if not set(members) <= set(self._state.members):
            raise self._state.error(ERR_GROUP, "the group has a process that the communicator does not")
        return members

    def _plain(self, made: Communicator | None) -> "Comm":
        return wrap(Intercomm if self._state.inter else Intracomm, made)

    # Freeing a communicator, and aborting the job.

    def _release(self) -> None:
        delete_attributes(self)
        self._state.free()

    def Free(self) -> None:
        super().Free()
        close_freed()

    def Disconnect(self) -> None:
        self._live().barrier("Disconnect")
        Comm.Free(self)

    def Abort(self, errorcode: int = 0) -> NoReturn:
        world().abort(errorcode % 256 or 1)

    @classmethod
    def Get_parent(cls) -> "Intercomm":
        return wrap(Intercomm, None)

    # Buffered sends.

    def _send_buffer(self) -> BsendBuffer:
        return self._live().cache.setdefault("send buffer", BsendBuffer())  # type: ignore[no-any-return]

    def Attach_buffer(self, buf: Any) -> None:
        self._send_buffer().attach(buf)

    def Detach_buffer(self) -> Any:
        return self._send_buffer().detach()

    def Flush_buffer(self) -> None:
        self._send_buffer().flush()

    def Iflush_buffer(self) -> Request:
        return self._send_buffer().start_flush()

    Join, Revoke, Is_revoked = unsupported("Comm.Join"), unsupported("Comm.Revoke"), unsupported("Comm.Is_revoked")
    Get_failed, Ack_failed = unsupported("Comm.Get_failed"), unsupported("Comm.Ack_failed")
    Agree, Iagree = unsupported("Comm.Agree"), unsupported("Comm.Iagree")
    Shrink, Ishrink = unsupported("Comm.Shrink"), unsupported("Comm.Ishrink")


class Intracomm(Comm, ShortPaths):
    @classmethod
    def _accepts(cls, state: Any) -> bool:
        return not state.inter

    def Create_group(self, group: Group, tag: int = 0) -> "Intracomm":
        comm, members = self._live(), self._members_within(group)
        if group.rank == UNDEFINED:
            return wrap(Intracomm, None)
        return wrap(Intracomm, comm.derive(f"Create_group {tag}", list(map(comm.members.index, members))))

    @classmethod
    def Create_from_group(
        cls, group: Group, stringtag: str = "org.mpi4py", info: Info = INFO_NULL, errhandler: Errhandler | None = None
    ) -> Self:
        if group.rank == UNDEFINED:
            return wrap(cls, None)
        made = _world_state().derive(f"from {stringtag}", members_of(group))
        return _configured(wrap(cls, made), info, errhandler)

    def Create_intercomm(self, local_leader: int, peer_comm: "Comm", remote_leader: int, tag: int = 0) -> "Intercomm":
        comm, name, xs = self._live(), "Create_intercomm", None
        local_leader, leads, _ = comm.roles(local_leader)
        if leads:
            peer, ours = unwrap(peer_comm, Comm), np.array(comm.members, np.int64)
            other = peer.envelope(remote_leader, tag, receiving=False)
            xs = [peer.context.sendrecv_bytes(name, ours, *other, None, *other).data]
        (theirs,) = comm.context.run_byte_blocks(name, "broadcast", xs, None, local_leader, False)
        remote = tuple(np.frombuffer(theirs, np.int64).tolist())
        return wrap(Intercomm, _world_state().intercomm_between(name, comm.members, remote))

    # Topologies. Ranks always keep their order, since `reorder` is only a permission.

    def Cart_map(self, dims: Sequence[int], periods: Any = None) -> int:
        comm = self._live()
        if min(dims, default=1) < 1 or math.prod(dims) > comm.size:
            raise comm.error(ERR_DIMS, f"{comm.size} ranks do not fill a grid of {list(dims)}")
        return int(comm.rank) if comm.rank < math.prod(dims) else UNDEFINED

    def Create_cart(self, dims: Sequence[int], periods: Any = None, reorder: bool = False) -> Any:
        lengths = integers(dims if hasattr(dims, "__len__") else [dims])
        flags = periods if hasattr(periods, "__len__") else [periods] * len(lengths)
        wraps = one_each((1 if flag else 0 for flag in flags), "periods", len(lengths))
        grid = Cartesian(lengths, wraps, Intracomm.Cart_map(self, lengths))
        return self._with_topology("Create_cart", grid, math.prod(lengths), Cartcomm, (lengths, grid.periods))

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        comm, nodes = self._live(), len(graph_index(index, edges))
        if nodes > comm.size or not all(0 <= rank < nodes for rank in edges):
            raise comm.error(ERR_ARG, f"{comm.size} ranks do not make a graph of {nodes} nodes with these edges")
        return int(comm.rank) if comm.rank < nodes else UNDEFINED

    def Create_graph(self, index: Sequence[int], edges: Sequence[int], reorder: bool = False) -> Any:
        graph = Graph(graph_index(index, edges), integers(edges), Intracomm.Graph_map(self, index, edges))
        return self._with_topology("Create_graph", graph, len(graph.index), Graphcomm, (graph.index, graph.edges))

    def Create_dist_graph_adjacent(
        self,
        sources: Sequence[int] | None,
        destinations: Sequence[int] | None,
        sourceweights: Any = None,
        destweights: Any = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Any:
        ins, outs = self._ranks(sources), self._ranks(destinations)
        in_weights, out_weights = edge_weights(sourceweights, len(ins)), edge_weights(destweights, len(outs))
        weights = None if in_weights is None and out_weights is None else (in_weights or [], out_weights or [])
        graph = DistributedGraph(ins, outs, weights)
        return _configured(self._with_topology("Create_dist_graph_adjacent", graph, self.size, Distgraphcomm), info)

    def Create_dist_graph(
        self,
        sources: Sequence[int],
        degrees: Sequence[int],
        destinations: Sequence[int],
        weights: Any = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Any:
        comm, name = self._live(), "Create_dist_graph"
        starts = [rank for rank, degree in zip(self._ranks(sources), degrees, strict=True) for _ in range(degree)]
        listed = edge_weights(weights, len(starts))
        ours = list(zip(starts, self._ranks(destinations), listed or [0] * len(starts), strict=True))
        edges = [edge for theirs in comm.allgather_values(name, ours) for edge in theirs]
        ins = [(source, weight) for source, dest, weight in edges if dest == comm.rank]
        outs = [(dest, weight) for source, dest, weight in edges if source == comm.rank]
        both = None if listed is None else ([weight for _, weight in ins], [weight for _, weight in outs])
        graph = DistributedGraph([rank for rank, _ in ins], [rank for rank, _ in outs], both)
        return _configured(self._with_topology(name, graph, comm.size, Distgraphcomm), info)

    def _ranks(self, ranks: Sequence[int] | None) -> list[int]:
        comm, listed = self._live(), integers(() if ranks is None else ranks)
        if not all(0 <= rank < comm.size for rank in listed):
            raise comm.error(ERR_RANK, f"the ranks are 0 to {comm.size - 1}, not {listed}")
        return listed

    def _with_topology(self, name: str, topology: Any, size: int, cls: type[C], common: Any = None) -> C:
        """The first `size` ranks get a new communicator. All must pass the same `common`."""
        comm = self._state
        if disagreement := comm.disagreement(name, common):
            raise comm.error(ERR_ARG, disagreement)
        made = comm.derive(name, range(size)) if comm.rank < size else None
        if made:
            made.topology = topology
        return wrap(cls, made)

    Spawn, Spawn_multiple = unsupported("Comm.Spawn", _NO_SPAWNING), unsupported("Comm.Spawn_multiple", _NO_SPAWNING)
    Accept, Connect = unsupported("Comm.Accept"), unsupported("Comm.Connect")


class Intercomm(Comm):
    @classmethod
    def _accepts(cls, state: Any) -> bool:
        return bool(state.inter)

    @classmethod
    def Create_from_groups(
        cls,
        local_group: Group,
        local_leader: int,
        remote_group: Group,
        remote_leader: int,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        """Every rank knows both groups, so the leaders have nothing to do."""
        made = _world_state().intercomm_between(
            f"between {stringtag}", members_of(local_group), members_of(remote_group)
        )
        return _configured(wrap(cls, made), info, errhandler)

    def Get_remote_group(self) -> Group:
        return group_of(self._live().remote, Group)

    def Get_remote_size(self) -> int:
        return int(self._live().remote_size)

    remote_group, remote_size = property(Get_remote_group), property(Get_remote_size)

    def Merge(self, high: bool = False) -> Intracomm:
        flags = self._live().allgather_values("Merge", bool(high))
        return wrap(Intracomm, self._state.derive("Merge", sorted(range(len(flags)), key=flags.__getitem__)))


class Topocomm(Intracomm, NeighbourCalls):
    _kinds: tuple[int, ...] = (CART, GRAPH, DIST_GRAPH)

    @classmethod
    def _accepts(cls, state: Any) -> bool:
        return state.topology is not None and state.topology.kind in cls._kinds

    @property
    def _topology(self) -> Any:
        return self._live().topology

    degrees = property(lambda self: (self.indegree, self.outdegree))
    indegree = property(lambda self: len(self._topology.sources))
    outdegree = property(lambda self: len(self._topology.destinations))
    inedges = property(lambda self: list(self._topology.sources))
    outedges = property(lambda self: list(self._topology.destinations))
    inoutedges = property(lambda self: (self.inedges, self.outedges))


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
        made = self._state.split("Sub", corner, 0)
        assert made
        axes = [axis for axis, kept in enumerate(stays) if kept]
        made.topology = Cartesian([grid.dims[axis] for axis in axes], [grid.periods[axis] for axis in axes], made.rank)
        return wrap(Cartcomm, made)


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


def handle_for(comm: Communicator) -> Comm:
    """A handle of the most specific class."""
    if comm.inter:
        return wrap(Intercomm, comm)
    kind = UNDEFINED if comm.topology is None else comm.topology.kind
    return wrap({CART: Cartcomm, GRAPH: Graphcomm, DIST_GRAPH: Distgraphcomm}.get(kind, Intracomm), comm)


def _configured(comm: C, info: Info, errhandler: Errhandler | None = None) -> C:
    comm.Set_info(info)
    if errhandler is not None:
        comm.Set_errhandler(errhandler)
    return comm


def _world_state() -> Communicator:
    state: Communicator = state_of(COMM_WORLD)
    return state


COMM_NULL = predefine("COMM_NULL", Comm)
COMM_SELF = predefine("COMM_SELF", Intracomm, Unjoined("MPI_COMM_SELF", alone=True))
COMM_WORLD = predefine("COMM_WORLD", Intracomm, Unjoined("MPI_COMM_WORLD", alone=False))
