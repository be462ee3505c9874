"""`MPI.Comm` and its subclasses: how they are made and freed. They inherit the other calls.

The classes share a module because each makes instances of the others.
"""

from collections.abc import Sequence
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from .. import constants
from ..constants import CART, CONGRUENT, DIST_GRAPH, GRAPH, IDENT, UNDEFINED
from ..data.buffer_specs import one_each
from ..errors import ERR_ARG, ERR_COMM, ERR_GROUP, last_used_code, unsupported
from ..handles.attributes import Attributed, copy_attributes, delete_attributes
from ..handles.base import predefine, state_of, unwrap, wrap
from ..handles.errhandlers import Errhandler, WithErrhandler
from ..handles.groups import Group, compare, group_of, members_of
from ..handles.info import INFO_NULL, Info, WithHints, hints_of
from ..joining import world
from ..requests.request import Request, request_for
from .calls.bsend_buffer import BsendBufferCalls
from .calls.collectives import CollectiveCalls
from .calls.inquiries import DistributedGraphInquiries, GraphInquiries, GridInquiries, Inquiries, TopologyInquiries
from .calls.matched_probes import MatchedProbes
from .calls.neighbours import NeighbourCalls
from .calls.point_to_point import PointToPointCalls
from .calls.short_paths import ShortPaths
from .calls.topology_constructors import TopologyConstructors
from .state import LARGEST_TAG, Communicator, Unjoined, close_freed
from .topologies import Cartesian

C = TypeVar("C", bound="Comm")

_NO_SPAWNING = "Start all ranks at once; for a pool, use `collectives run -n N --as mpi4py -m mpi4py.futures PROGRAM`"


class Comm(
    Inquiries,
    PointToPointCalls,
    BsendBufferCalls,
    MatchedProbes,
    CollectiveCalls,
    Attributed,
    WithErrhandler,
    WithHints,
    null_error=ERR_COMM,
):
    """Ranks that send each other messages and call collectives together. `Comm(comm)` returns another handle to `comm`,
    and `Comm()` a null one.

    Calls in lower case pickle any object. Those with a capital take a buffer specification: a contiguous array or other
    buffer, alone or as `[buffer, datatype]`, `[buffer, count]` or `[buffer, count, datatype]`. Where a buffer has a
    block for each rank, the count is that of one block. A call that ends in v takes `[buffer, counts]` or `[buffer,
    counts, displacements, datatype]`, and one in w a list of datatypes in the last place.

    All ranks must call the collectives, and the calls that make a communicator, in the same order. Reductions fold in
    rank order. A rank that both sends and receives in a collective may pass `IN_PLACE` for `sendbuf`, or in a scatter
    for `recvbuf`, if the other buffer holds its own data.

    A receive or probe takes `ANY_SOURCE` and `ANY_TAG` by default, and its `status` is optional. A message to or from
    `PROC_NULL` does nothing.

    >>> comm.Allreduce(MPI.IN_PLACE, [x, 2, MPI.LONG])
    >>> x, comm.allgather(comm.rank)
    (array([2, 4]), [0, 1])
    """

    def Compare(self, comm: "Comm") -> int:
        """Return `IDENT` if `comm` is this communicator, `CONGRUENT` if it has the same ranks in the same order,
        `SIMILAR` if in another order, and else `UNEQUAL`.

        >>> comm.Compare(comm.Dup()) == MPI.CONGRUENT
        True
        """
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
        """Return a handle to the communicator whose `toint` is `arg`. On `Comm`, it has the most specific class.

        >>> MPI.Comm.fromint(comm.toint()) == comm
        True
        """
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
        """Return a communicator with the same ranks and topology, whose messages are apart from this one's. It has the
        hints `info`, and the attributes whose keys copy them.

        >>> comm.Dup().size
        2
        """
        return self._duplicate("Dup", info, False)[0]

    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        """Start a `Dup` with the hints `info`, and return the new communicator and a `Request` to wait for.

        >>> duplicate, request = comm.Idup()
        >>> request.Wait(), duplicate.size
        (True, 2)
        """
        made, started = self._duplicate("Idup", info, True)
        return made, request_for(started, self._state)

    Clone, Dup_with_info, Idup_with_info = Dup, Dup, Idup

    def Split(self, color: int = 0, key: int = 0) -> Any:
        """Return a communicator of the ranks that pass the same `color`, ordered by `key`, or a null one for
        `UNDEFINED`.

        >>> comm.Split(0, key=-comm.rank).allgather(comm.rank)
        [1, 0]
        """
        if color < 0 and color != UNDEFINED:
            raise self._live().error(ERR_ARG, f"color is {color}, but it must be UNDEFINED or at least 0")
        return self._plain(self._live().split("Split", color, key))

    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Any:
        """Return a communicator of the ranks on this host, ordered by `key`, if `split_type` is `COMM_TYPE_SHARED`.

        A host's memory is the only resource that we know. So the guided types need "mpi_shared_memory" as the
        "mpi_hw_resource_type" of `info`, and the unguided one needs several hosts. Otherwise, and for `UNDEFINED`, the
        result is null.

        >>> comm.Split_type(MPI.COMM_TYPE_SHARED).size
        2
        """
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
        """Return a communicator of the processes in `group`, or a null one if this process is not among them.

        >>> comm.allgather(bool(comm.Create(comm.group.Incl([1]))))
        [False, True]
        """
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
        """Delete the attributes, and make this handle null. It does not wait, and pending calls still finish.

        >>> duplicate = comm.Dup()
        >>> duplicate.Free()
        >>> duplicate == MPI.COMM_NULL
        True
        """
        super().Free()
        close_freed()

    def Disconnect(self) -> None:
        """Wait until every rank has made this call, and then `Free` the communicator.

        >>> comm.Dup().Disconnect()
        """
        self._live().barrier("Disconnect")
        Comm.Free(self)

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """End the whole job, and never return. Its status is `errorcode` modulo 256, or 1 if that is 0.

        >>> if np.isnan(x).any():
        ...     comm.Abort(3)
        """
        world().abort(errorcode % 256 or 1)

    @classmethod
    def Get_parent(cls) -> "Intercomm":
        """Return a null `Intercomm`, since no process is ever spawned.

        >>> MPI.Comm.Get_parent() == MPI.COMM_NULL
        True
        """
        return wrap(Intercomm, None)

    Join, Revoke, Is_revoked = unsupported("Comm.Join"), unsupported("Comm.Revoke"), unsupported("Comm.Is_revoked")
    Get_failed, Ack_failed = unsupported("Comm.Get_failed"), unsupported("Comm.Ack_failed")
    Agree, Iagree = unsupported("Comm.Agree"), unsupported("Comm.Iagree")
    Shrink, Ishrink = unsupported("Comm.Shrink"), unsupported("Comm.Ishrink")


class Intracomm(Comm, ShortPaths, TopologyConstructors):
    """A `Comm` within one group of ranks, such as `COMM_WORLD`. `Intracomm(comm)` returns another handle to `comm`, and
    `Intracomm()` a null one.

    >>> MPI.Intracomm(comm) == comm
    True
    """

    @classmethod
    def _accepts(cls, state: Any) -> bool:
        return not state.inter

    def Create_group(self, group: Group, tag: int = 0) -> "Intracomm":
        """Return a communicator of `group`, or a null one outside it. Only its members need call, with the same `tag`.

        >>> comm.Create_group(comm.group.Incl([comm.rank])).size
        1
        """
        comm, members = self._live(), self._members_within(group)
        if group.rank == UNDEFINED:
            return wrap(Intracomm, None)
        return wrap(Intracomm, comm.derive(f"Create_group {tag}", list(map(comm.members.index, members))))

    @classmethod
    def Create_from_group(
        cls, group: Group, stringtag: str = "org.mpi4py", info: Info = INFO_NULL, errhandler: Errhandler | None = None
    ) -> Self:
        """Return a communicator of `group` with the hints `info` and with `errhandler`, or a null one outside it. Only
        its members need call, with the same `stringtag`.

        >>> MPI.Intracomm.Create_from_group(comm.group).size
        2
        """
        if group.rank == UNDEFINED:
            return wrap(cls, None)
        made = _world_state().derive(f"from {stringtag}", members_of(group))
        return _configured(wrap(cls, made), info, errhandler)

    def Create_intercomm(self, local_leader: int, peer_comm: "Comm", remote_leader: int, tag: int = 0) -> "Intercomm":
        """Return an `Intercomm` between these ranks and others that make the same call. Rank `local_leader` talks to
        their leader, which is rank `remote_leader` of `peer_comm`, with `tag`.

        >>> MPI.COMM_SELF.Create_intercomm(0, comm, peer).remote_size
        1
        """
        comm, name, xs = self._live(), "Create_intercomm", None
        local_leader, leads, _ = comm.roles(local_leader)
        if leads:
            peer, ours = unwrap(peer_comm, Comm), np.array(comm.members, np.int64)
            other = peer.envelope(remote_leader, tag, receiving=False)
            xs = [peer.context.sendrecv_bytes(name, ours, *other, None, *other).data]
        (theirs,) = comm.context.run_byte_blocks(name, "broadcast", xs, None, local_leader, False)
        remote = tuple(np.frombuffer(theirs, np.int64).tolist())
        return wrap(Intercomm, _world_state().intercomm_between(name, comm.members, remote))

    def _with_topology(self, name: str, topology: Any, size: int, common: Any = None) -> Comm:
        """The first `size` ranks get a new communicator. All must pass the same `common`."""
        comm = self._state
        if disagreement := comm.disagreement(name, common):
            raise comm.error(ERR_ARG, disagreement)
        made = comm.derive(name, range(size)) if comm.rank < size else None
        if made:
            made.topology = topology
        return wrap(_CLASSES[topology.kind], made)

    Spawn, Spawn_multiple = unsupported("Comm.Spawn", _NO_SPAWNING), unsupported("Comm.Spawn_multiple", _NO_SPAWNING)
    Accept, Connect = unsupported("Comm.Accept"), unsupported("Comm.Connect")


class Intercomm(Comm):
    """A `Comm` between two groups, in which a rank that is passed to a call is one of the other side.

    A collective carries data from each side to the other. If it has a root, that passes `ROOT`, and the rest of its
    side `PROC_NULL`. `IN_PLACE` is refused. `Intercomm(comm)` returns another handle to `comm`, and `Intercomm()` a
    null one.

    >>> MPI.COMM_SELF.Create_intercomm(0, comm, peer).allgather(comm.rank) == [peer]
    True
    """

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
        """Return an `Intercomm` between `local_group` and `remote_group`, with the hints `info` and with `errhandler`.
        Both sides pass the same `stringtag`. `local_leader` and `remote_leader` are ignored.

        >>> ours, theirs = comm.group.Incl([comm.rank]), comm.group.Incl([peer])
        >>> MPI.Intercomm.Create_from_groups(ours, 0, theirs, 0).remote_size
        1
        """
        made = _world_state().intercomm_between(
            f"between {stringtag}", members_of(local_group), members_of(remote_group)
        )
        return _configured(wrap(cls, made), info, errhandler)

    def Get_remote_group(self) -> Group:
        """Return the `Group` of the other side.

        >>> MPI.COMM_SELF.Create_intercomm(0, comm, peer).Get_remote_group().size
        1
        """
        return group_of(self._live().remote, Group)

    def Get_remote_size(self) -> int:
        """Return the number of ranks on the other side.

        >>> MPI.COMM_SELF.Create_intercomm(0, comm, peer).Get_remote_size()
        1
        """
        return int(self._live().remote_size)

    remote_group, remote_size = property(Get_remote_group), property(Get_remote_size)

    def Merge(self, high: bool = False) -> Intracomm:
        """Return an `Intracomm` of both sides, in which the side that passes a true `high` comes last.

        >>> MPI.COMM_SELF.Create_intercomm(0, comm, peer).Merge(comm.rank == 0).allgather(comm.rank)
        [1, 0]
        """
        flags = self._live().allgather_values("Merge", bool(high))
        return wrap(Intracomm, self._state.derive("Merge", sorted(range(len(flags)), key=flags.__getitem__)))


class Topocomm(Intracomm, NeighbourCalls, TopologyInquiries):
    """An `Intracomm` whose ranks have neighbours. `Topocomm(comm)` returns another handle to `comm`, and `Topocomm()` a
    null one.

    All ranks call a neighbour collective, which takes no `IN_PLACE`. Its blocks are sent in the order of `outedges`,
    and arrive in that of `inedges`.

    >>> MPI.Topocomm(graph).degrees
    (1, 1)
    """

    _kinds: tuple[int, ...] = (CART, GRAPH, DIST_GRAPH)

    @classmethod
    def _accepts(cls, state: Any) -> bool:
        return state.topology is not None and state.topology.kind in cls._kinds


class Cartcomm(Topocomm, GridInquiries):
    """A `Topocomm` whose ranks fill a grid in row-major order. On each axis in turn, a rank's neighbours are the one
    before it and the one after it. `Cartcomm(comm)` returns another handle to `comm`, and `Cartcomm()` a null one.

    >>> comm.Create_cart([2], [True]).inedges == [peer, peer]
    True
    """

    _kinds = (CART,)

    def Sub(self, remain_dims: Sequence[Any]) -> "Cartcomm":
        """Return the `Cartcomm` through this rank that has only the axes for which `remain_dims` is true.

        >>> comm.Create_cart([2, 1]).Sub([False, True]).dims
        [1]
        """
        grid, coords = self._topology, self.Get_topo()[2]
        stays = one_each((1 if flag else 0 for flag in remain_dims), "flags", len(coords))
        corner = grid.rank_at([0 if kept else coord for coord, kept in zip(coords, stays, strict=True)])
        made = self._state.split("Sub", corner, 0)
        assert made
        axes = [axis for axis, kept in enumerate(stays) if kept]
        made.topology = Cartesian([grid.dims[axis] for axis in axes], [grid.periods[axis] for axis in axes], made.rank)
        return wrap(Cartcomm, made)


class Graphcomm(Topocomm, GraphInquiries):
    """A `Topocomm` in which every rank knows the whole graph. `Graphcomm(comm)` returns another handle to `comm`, and
    `Graphcomm()` a null one.

    >>> comm.Create_graph([1, 2], [1, 0]).edges
    [1, 0]
    """

    _kinds = (GRAPH,)


class Distgraphcomm(Topocomm, DistributedGraphInquiries):
    """A `Topocomm` in which a rank knows only its own edges, which are directed. `Distgraphcomm(comm)` returns another
    handle to `comm`, and `Distgraphcomm()` a null one.

    >>> comm.Create_dist_graph_adjacent([peer], [peer]).outedges == [peer]
    True
    """

    _kinds = (DIST_GRAPH,)


_CLASSES: dict[int, type[Intracomm]] = {CART: Cartcomm, GRAPH: Graphcomm, DIST_GRAPH: Distgraphcomm}


def handle_for(comm: Communicator) -> Comm:
    """A handle of the most specific class."""
    if comm.inter:
        return wrap(Intercomm, comm)
    kind = UNDEFINED if comm.topology is None else comm.topology.kind
    return wrap(_CLASSES.get(kind, Intracomm), comm)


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
