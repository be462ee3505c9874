"""`MPI.Comm` and its two kinds: what they know, and how new ones are made."""

import math
import pickle
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from .. import constants
from ..constants import CONGRUENT, IDENT, UNDEFINED, UNWEIGHTED, WEIGHTS_EMPTY
from ..data.datatypes import integer, integers
from ..data.specs import one_each
from ..errors import ERR_ARG, ERR_COMM, ERR_DIMS, ERR_GROUP, ERR_RANK, lacking, last_used_code
from ..joining import world
from ..objects.attributes import Attributed
from ..objects.errhandlers import Errhandler, WithErrhandler
from ..objects.groups import Group, compare, members_of
from ..objects.handles import predefine
from ..objects.info import INFO_NULL, Info, WithHints, hints_of
from ..objects.requests import Request
from .buffering import SendBuffer
from .collectives import CollectiveCalls, Scans
from .matched import MatchedProbes
from .messages import MessageCalls
from .short_paths import ShortPaths
from .state import LARGEST_TAG, Communicator, Unjoined, close_freed
from .topologies import Cartesian, DistributedGraph, Graph

_NO_SPAWNING = "Start all ranks at once; for a pool, use `collectives run -n N --as mpi4py -m mpi4py.futures PROGRAM`"


class Comm(MessageCalls, MatchedProbes, CollectiveCalls, Attributed, WithErrhandler, WithHints, null_error=ERR_COMM):
    def Get_size(self) -> int:
        return (self._state or self._live()).size  # type: ignore[no-any-return]

    def Get_rank(self) -> int:
        return (self._state or self._live()).rank  # type: ignore[no-any-return]

    def Get_group(self) -> Group:
        return Group._with(self._live().members)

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
        ours, theirs = self._live(), self._state_of(comm)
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
        return handle._state.make_handle() if handle and cls is Comm else handle

    # New communicators.

    def _duplicate(self, name: str, info: Info | None, async_op: bool) -> tuple[Self, Any]:
        comm = self._live()
        made = comm.derive("Dup")
        made.topology, made.hints = comm.topology, hints_of(info)
        self._copy_attributes(made)
        return self._of(made), comm.synchronize(name, async_op)

    def Dup(self, info: Info | None = None) -> Self:
        return self._duplicate("Dup", info, False)[0]

    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        made, started = self._duplicate("Idup", info, True)
        return made, Request._started(started, self._state)

    Clone, Dup_with_info, Idup_with_info = Dup, Dup, Idup

    def Split(self, color: int = 0, key: int = 0) -> Any:
        if color < 0 and color != UNDEFINED:
            raise self._live().error(ERR_ARG, f"color is {color}, but it must be UNDEFINED or at least 0")
        return self._plain(split(self._live(), "Split", color, key))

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
            raise comm.error(ERR_ARG, f"{split_type} is no split type")
        return self._plain(split(comm, "Split_type", color if wanted else UNDEFINED, key))

    def Create(self, group: Group) -> Any:
        comm, members = self._live(), members_of(group)
        if not set(members) <= set(comm.members):
            raise comm.error(ERR_GROUP, "the group has a process that the communicator does not")
        if group.rank == UNDEFINED:
            return self._plain(split(comm, "Create", UNDEFINED, 0))
        return self._plain(split(comm, "Create", 0 if comm.inter else members[0], group.rank))

    def _configured(self, info: Info, errhandler: Errhandler | None = None) -> Self:
        self.Set_info(info)
        if errhandler is not None:
            self.Set_errhandler(errhandler)
        return self

    def _plain(self, made: Communicator | None) -> "Comm":
        return (Intercomm if self._state.inter else Intracomm)._of(made)

    # The end of one, and of the job.

    def _release(self) -> None:
        self._delete_attributes()
        self._state.free()

    def Free(self) -> None:
        super().Free()
        close_freed()

    def Disconnect(self) -> None:
        self._live().synchronize("Disconnect")
        Comm.Free(self)

    def Abort(self, errorcode: int = 0) -> NoReturn:
        world().abort(errorcode % 256 or 1)

    @classmethod
    def Get_parent(cls) -> "Intercomm":
        return Intercomm._of(None)

    # Buffered sends.

    def _send_buffer(self) -> SendBuffer:
        return self._live().private.setdefault("send buffer", SendBuffer())  # type: ignore[no-any-return]

    def Attach_buffer(self, buf: Any) -> None:
        self._send_buffer().attach(buf)

    def Detach_buffer(self) -> Any:
        return self._send_buffer().detach()

    def Flush_buffer(self) -> None:
        self._send_buffer().flush()

    def Iflush_buffer(self) -> Request:
        return self._send_buffer().start_flush()

    Join, Revoke, Is_revoked = lacking("Comm.Join"), lacking("Comm.Revoke"), lacking("Comm.Is_revoked")
    Get_failed, Ack_failed = lacking("Comm.Get_failed"), lacking("Comm.Ack_failed")
    Agree, Iagree = lacking("Comm.Agree"), lacking("Comm.Iagree")
    Shrink, Ishrink = lacking("Comm.Shrink"), lacking("Comm.Ishrink")


class Intracomm(Comm, ShortPaths, Scans):
    @classmethod
    def _fits(cls, state: Any) -> bool:
        return not state.inter

    def Create_group(self, group: Group, tag: int = 0) -> "Intracomm":
        comm = self._live()
        if not set(members_of(group)) <= set(comm.members):
            raise comm.error(ERR_GROUP, "the group has a process that the communicator does not")
        if group.rank == UNDEFINED:
            return Intracomm._of(None)
        return Intracomm._of(comm.derive(f"Create_group {tag}", list(map(comm.members.index, members_of(group)))))

    @classmethod
    def Create_from_group(
        cls, group: Group, stringtag: str = "org.mpi4py", info: Info = INFO_NULL, errhandler: Errhandler | None = None
    ) -> Self:
        if group.rank == UNDEFINED:
            return cls._of(None)
        return cls._of(COMM_WORLD._state.derive(f"from {stringtag}", members_of(group)))._configured(info, errhandler)

    def Create_intercomm(self, local_leader: int, peer_comm: "Comm", remote_leader: int, tag: int = 0) -> "Intercomm":
        comm, name, xs = self._live(), "Create_intercomm", None
        local_leader, leads, _ = comm.roles(local_leader)
        if leads:
            peer, ours = self._state_of(peer_comm), np.array(comm.members, np.int64)
            other = peer.address(remote_leader, tag, receiving=False)
            xs = [peer.context.sendrecv_bytes(name, ours, *other, None, *other).data]
        (theirs,) = comm.context.run_byte_blocks(name, "broadcast", xs, None, local_leader, False)
        return Intercomm._of(_joined(name, comm.members, tuple(np.frombuffer(theirs, np.int64).tolist())))

    # Topologies. Ranks keep their order, which `reorder` allows.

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
        return self._with_topology("Create_cart", grid, math.prod(lengths), "Cartcomm", (lengths, grid.periods))

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        comm, nodes = self._live(), len(_without_leading_zero(index, edges))
        if nodes > comm.size or not all(0 <= rank < nodes for rank in edges):
            raise comm.error(ERR_ARG, f"{comm.size} ranks do not make a graph of {nodes} nodes with these edges")
        return int(comm.rank) if comm.rank < nodes else UNDEFINED

    def Create_graph(self, index: Sequence[int], edges: Sequence[int], reorder: bool = False) -> Any:
        graph = Graph(_without_leading_zero(index, edges), integers(edges), Intracomm.Graph_map(self, index, edges))
        return self._with_topology("Create_graph", graph, len(graph.index), "Graphcomm", (graph.index, graph.edges))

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
        in_weights, out_weights = _weights(sourceweights, len(ins)), _weights(destweights, len(outs))
        weights = None if in_weights is None and out_weights is None else (in_weights or [], out_weights or [])
        graph = DistributedGraph(ins, outs, weights)
        return self._with_topology("Create_dist_graph_adjacent", graph, self._state.size, "Distgraphcomm")._configured(
            info
        )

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
        listed = _weights(weights, len(starts))
        ours = list(zip(starts, self._ranks(destinations), listed or [0] * len(starts), strict=True))
        edges = [edge for theirs in share(comm, name, ours) for edge in theirs]
        ins = [(source, weight) for source, dest, weight in edges if dest == comm.rank]
        outs = [(dest, weight) for source, dest, weight in edges if source == comm.rank]
        both = None if listed is None else ([weight for _, weight in ins], [weight for _, weight in outs])
        graph = DistributedGraph([rank for rank, _ in ins], [rank for rank, _ in outs], both)
        return self._with_topology(name, graph, comm.size, "Distgraphcomm")._configured(info)

    def _ranks(self, ranks: Sequence[int] | None) -> list[int]:
        comm, listed = self._live(), integers(() if ranks is None else ranks)
        if not all(0 <= rank < comm.size for rank in listed):
            raise comm.error(ERR_RANK, f"the ranks are 0 to {comm.size - 1}, not {listed}")
        return listed

    def _with_topology(self, name: str, topology: Any, size: int, kind: str, common: Any = None) -> Any:
        """The first `size` ranks get a new communicator. All must pass the same `common`."""
        from . import neighbours

        comm = self._state
        for rank, theirs in enumerate(share(comm, name, common)):
            if theirs != common:
                raise comm.error(ERR_ARG, f"rank {rank} calls {name} with {theirs}, but rank {comm.rank} with {common}")
        made = comm.derive(name, range(size)) if comm.rank < size else None
        if made:
            made.topology = topology
        return getattr(neighbours, kind)._of(made)

    Spawn, Spawn_multiple = lacking("Comm.Spawn", _NO_SPAWNING), lacking("Comm.Spawn_multiple", _NO_SPAWNING)
    Accept, Connect = lacking("Comm.Accept"), lacking("Comm.Connect")


class Intercomm(Comm):
    @classmethod
    def _fits(cls, state: Any) -> bool:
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
        made = _joined(f"between {stringtag}", members_of(local_group), members_of(remote_group))
        return cls._of(made)._configured(info, errhandler)

    def Get_remote_group(self) -> Group:
        return Group._with(self._live().remote)

    def Get_remote_size(self) -> int:
        return int(self._live().peers)

    remote_group, remote_size = property(Get_remote_group), property(Get_remote_size)

    def Merge(self, high: bool = False) -> Intracomm:
        flags = share(self._live(), "Merge", bool(high))
        return Intracomm._of(self._state.derive("Merge", sorted(range(len(flags)), key=flags.__getitem__)))


def share(comm: Communicator, name: str, value: Any) -> list[Any]:
    """Every rank's value, also from both sides of an intercommunicator. It does not use the program's pickler."""
    return list(
        map(pickle.loads, comm.whole.run_byte_blocks(name, "all_gather", [pickle.dumps(value)], None, 0, False))
    )


def split(comm: Communicator, name: str, color: int, key: int) -> Communicator | None:
    color, key = integer(color), integer(key)
    choices = np.empty((comm.group.size, 2), np.int64)
    comm.whole.run_bytes(name, "all_gather", np.array((color, key), np.int64), choices, None, "", 0, False)
    if color == UNDEFINED:
        return None
    keyed = sorted((key, rank) for rank, (theirs, key) in enumerate(choices.tolist()) if theirs == color)
    ranks = [rank for _, rank in keyed]
    if comm.local is None:
        return comm.derive(name, ranks)
    ours, theirs = [rank for rank in ranks if rank in comm.local], [rank for rank in ranks if rank not in comm.local]
    return comm.derive(name, *_side_by_side(ours, theirs)) if theirs else None


def _side_by_side(ours: Sequence[int], theirs: Sequence[int]) -> tuple[list[int], range]:
    """Two sides in an order on which both agree, and the place of ours."""
    if ours[0] < theirs[0]:
        return [*ours, *theirs], range(len(ours))
    return [*theirs, *ours], range(len(theirs), len(theirs) + len(ours))


def _joined(name: str, ours: Sequence[int], theirs: Sequence[int]) -> Communicator:
    """An intercommunicator between two sets of world ranks."""
    everyone: Communicator = COMM_WORLD._state
    if not theirs or set(ours) & set(theirs):
        raise everyone.error(ERR_GROUP, f"the two sides must be apart, but are the world ranks {ours} and {theirs}")
    return everyone.derive(name, *_side_by_side(ours, theirs))


def _without_leading_zero(index: Sequence[int], edges: Sequence[int]) -> list[int]:
    """mpi4py also takes an index that opens with 0."""
    listed = integers(index)
    return listed[1:] if listed[:1] == [0] and listed[-1] == len(edges) else listed


def _weights(weights: Any, edges: int) -> list[int] | None:
    if weights is None or (isinstance(weights, int) and weights == UNWEIGHTED):
        return None
    return one_each(() if isinstance(weights, int) and weights == WEIGHTS_EMPTY else weights, "weights", edges)


COMM_NULL = predefine("COMM_NULL", Comm)
COMM_SELF = predefine("COMM_SELF", Intracomm, Unjoined("MPI_COMM_SELF", alone=True))
COMM_WORLD = predefine("COMM_WORLD", Intracomm, Unjoined("MPI_COMM_WORLD", alone=False))
