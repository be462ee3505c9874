"""What a communicator tells about itself and its topology. Nothing here communicates."""

from collections.abc import Sequence
from typing import Any

from ...constants import PROC_NULL, UNDEFINED
from ...data.buffer_specs import one_each
from ...data.definitions import integer, integers
from ...errors import ERR_ARG
from ...handles.base import Handle
from ...handles.groups import Group, group_of


class Inquiries(Handle):
    def Get_size(self) -> int:
        """Return the number of ranks, which on an intercommunicator are those of this side.

        >>> comm.Get_size()
        2
        """
        return (self._state or self._live()).size  # type: ignore[no-any-return]

    def Get_rank(self) -> int:
        """Return this process's rank, from 0.

        >>> comm.allgather(comm.Get_rank())
        [0, 1]
        """
        return (self._state or self._live()).rank  # type: ignore[no-any-return]

    def Get_group(self) -> Group:
        """Return the `Group` of the ranks, which on an intercommunicator are those of this side.

        >>> comm.Get_group().size
        2
        """
        return group_of(self._live().members, Group)

    def Is_inter(self) -> bool:
        """Return whether this is an intercommunicator.

        >>> comm.Is_inter()
        False
        """
        return bool(self._live().inter)

    def Is_intra(self) -> bool:
        """Return whether this is an intracommunicator.

        >>> comm.Is_intra()
        True
        """
        return not self._live().inter

    def Get_topology(self) -> int:
        """Return `CART`, `GRAPH` or `DIST_GRAPH`, or `UNDEFINED` if there is no topology.

        >>> graph.Get_topology() == MPI.GRAPH
        True
        """
        return UNDEFINED if self._live().topology is None else int(self._state.topology.kind)

    size, rank, group = property(Get_size), property(Get_rank), property(Get_group)
    is_inter, is_intra, topology = property(Is_inter), property(Is_intra), property(Get_topology)
    is_topo = property(lambda self: self._live().topology is not None, doc="Whether it has a topology.")


class TopologyInquiries(Handle):
    @property
    def _topology(self) -> Any:
        return self._live().topology

    degrees = property(lambda self: (self.indegree, self.outdegree), doc="`indegree` and `outdegree`.")
    indegree = property(lambda self: len(self._topology.sources), doc="How many neighbours send to this rank.")
    outdegree = property(lambda self: len(self._topology.destinations), doc="How many this rank sends to.")
    inedges = property(lambda self: list(self._topology.sources), doc="The neighbours that send to this rank.")
    outedges = property(lambda self: list(self._topology.destinations), doc="The neighbours that this rank sends to.")
    inoutedges = property(lambda self: (self.inedges, self.outedges), doc="`inedges` and `outedges`.")


class GridInquiries(TopologyInquiries):
    def Get_dim(self) -> int:
        """Return the number of axes.

        >>> comm.Create_cart([2, 1]).Get_dim()
        2
        """
        return len(self._topology.dims)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        """Return the length of each axis, whether each wraps around, and this rank's coordinates.

        >>> comm.Create_cart([2], [True]).Get_topo() == ([2], [1], [comm.rank])
        True
        """
        grid = self._topology
        return list(grid.dims), list(grid.periods), grid.coords_of(grid.rank)

    dim = ndim = property(Get_dim)
    topo = property(Get_topo)
    dims = property(lambda self: self.Get_topo()[0], doc="The length of each axis.")
    periods = property(lambda self: self.Get_topo()[1], doc="For each axis, 1 if it wraps around, else 0.")
    coords = property(lambda self: self.Get_topo()[2], doc="This rank's coordinates.")

    def Get_coords(self, rank: int) -> list[int]:
        """Return the coordinates of `rank`.

        >>> comm.Create_cart([2, 1]).Get_coords(1)
        [1, 0]
        """
        return integers(self._topology.coords_of(integer(rank)))

    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        """Return the rank at `coords`, which may lie outside the grid only on an axis that wraps around.

        >>> comm.Create_cart([2], [True]).Get_cart_rank([-1])
        1
        """
        rank: int = self._topology.rank_at(one_each(coords, "coordinates", self.Get_dim()))
        if rank == PROC_NULL:
            raise self._state.error(ERR_ARG, f"{list(coords)} lies outside the grid of {self.dims}")
        return rank

    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        """Return the ranks `disp` steps before and after this one on the axis `direction`, or `PROC_NULL` past an edge.

        >>> comm.Create_cart([2], [True]).Shift(0, 1) == (peer, peer)
        True
        """
        direction, disp = integer(direction), integer(disp)
        return self._topology.shifted(direction, -disp), self._topology.shifted(direction, disp)


class GraphInquiries(TopologyInquiries):
    def Get_dims(self) -> tuple[int, int]:
        """Return the numbers of nodes and of edges.

        >>> graph.Get_dims()
        (2, 2)
        """
        return len(self._topology.index), len(self._topology.edges)

    def Get_topo(self) -> tuple[list[int], list[int]]:
        """Return the index and the edges, as `Create_graph` takes them.

        >>> graph.Get_topo()
        ([1, 2], [1, 0])
        """
        return list(self._topology.index), list(self._topology.edges)

    def Get_neighbors(self, rank: int) -> list[int]:
        """Return the neighbours of `rank`.

        >>> graph.Get_neighbors(0)
        [1]
        """
        return list(self._topology.neighbours_of(rank))

    def Get_neighbors_count(self, rank: int) -> int:
        """Return how many neighbours `rank` has.

        >>> graph.Get_neighbors_count(0)
        1
        """
        return len(self.Get_neighbors(rank))

    dims, topo = property(Get_dims), property(Get_topo)
    nnodes = property(lambda self: self.Get_dims()[0], doc="The number of nodes.")
    nedges = property(lambda self: self.Get_dims()[1], doc="The number of edges.")
    index = property(lambda self: self.Get_topo()[0], doc="For each rank, where its neighbours end in `edges`.")
    edges = property(lambda self: self.Get_topo()[1], doc="The neighbours of all ranks, in rank order.")
    neighbors, nneighbors = TopologyInquiries.inedges, TopologyInquiries.indegree


class DistributedGraphInquiries(TopologyInquiries):
    def Get_dist_neighbors_count(self) -> tuple[int, int, bool]:
        """Return the numbers of this rank's sources and destinations, and whether the edges have weights.

        >>> comm.Create_dist_graph_adjacent([peer], [peer]).Get_dist_neighbors_count()
        (1, 1, False)
        """
        return self.indegree, self.outdegree, self._topology.weights is not None

    def Get_dist_neighbors(self) -> tuple[list[int], list[int], tuple[list[int], ...] | None]:
        """Return this rank's sources, its destinations, and the pair of their weights or None.

        >>> comm.Create_dist_graph_adjacent([peer], [peer]).Get_dist_neighbors() == ([peer], [peer], None)
        True
        """
        weights = self._topology.weights
        return self.inedges, self.outedges, weights and tuple(map(list, weights))
