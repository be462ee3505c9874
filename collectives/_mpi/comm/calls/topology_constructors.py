"""The calls that lay ranks out as a grid or a graph. Ranks keep their order, since `reorder` is only a permission."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...constants import UNDEFINED
from ...data.buffer_specs import one_each
from ...data.definitions import integers
from ...errors import ERR_ARG, ERR_DIMS, ERR_RANK
from ...handles.base import Handle
from ...handles.info import INFO_NULL, Info
from ..topologies import Cartesian, DistributedGraph, Graph, edge_weights, graph_index


class TopologyConstructors(Handle):
    _with_topology: Callable[..., Any]  # `Intracomm` has it, since it knows the classes of the results

    def Cart_map(self, dims: Sequence[int], periods: Any = None) -> int:
        """Return this process's rank in a grid of `dims`: the same, or `UNDEFINED` if it is left out. `periods` is
        ignored.

        >>> comm.Cart_map([2, 1]) == comm.rank
        True
        """
        comm = self._live()
        if min(dims, default=1) < 1 or math.prod(dims) > comm.size:
            raise comm.error(ERR_DIMS, f"{comm.size} ranks do not fill a grid of {list(dims)}")
        return int(comm.rank) if comm.rank < math.prod(dims) else UNDEFINED

    def Create_cart(self, dims: Sequence[int], periods: Any = None, reorder: bool = False) -> Any:
        """Return a `Cartcomm` whose axes have the lengths `dims` and wrap around where `periods` is true. Ranks that
        are left over get a null one. `reorder` is ignored.

        >>> comm.Create_cart([2, 1], [True, False]).dims
        [2, 1]
        """
        lengths = integers(dims if hasattr(dims, "__len__") else [dims])
        flags = periods if hasattr(periods, "__len__") else [periods] * len(lengths)
        wraps = one_each((1 if flag else 0 for flag in flags), "periods", len(lengths))
        grid = Cartesian(lengths, wraps, TopologyConstructors.Cart_map(self, lengths))
        return self._with_topology("Create_cart", grid, math.prod(lengths), (lengths, grid.periods))

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        """Return this process's rank in the graph of `index` and `edges`: the same, or `UNDEFINED` if it is left out.

        >>> comm.Graph_map([1, 2], [1, 0]) == comm.rank
        True
        """
        comm, nodes = self._live(), len(graph_index(index, edges))
        if nodes > comm.size or not all(0 <= rank < nodes for rank in edges):
            raise comm.error(ERR_ARG, f"{comm.size} ranks do not make a graph of {nodes} nodes with these edges")
        return int(comm.rank) if comm.rank < nodes else UNDEFINED

    def Create_graph(self, index: Sequence[int], edges: Sequence[int], reorder: bool = False) -> Any:
        """Return a `Graphcomm`. `edges` lists the neighbours of all ranks, and `index` has where each rank's end. Ranks
        that are left over get a null one. `reorder` is ignored.

        >>> comm.Create_graph([1, 2], [1, 0]).neighbors == [peer]
        True
        """
        graph = Graph(graph_index(index, edges), integers(edges), TopologyConstructors.Graph_map(self, index, edges))
        return self._with_topology("Create_graph", graph, len(graph.index), (graph.index, graph.edges))

    def Create_dist_graph_adjacent(
        self,
        sources: Sequence[int] | None,
        destinations: Sequence[int] | None,
        sourceweights: Any = None,
        destweights: Any = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Any:
        """Return a `Distgraphcomm` with the hints `info`, in which this rank has edges from `sources` and to
        `destinations`, weighted by `sourceweights` and `destweights`. `reorder` is ignored.

        >>> comm.Create_dist_graph_adjacent([peer], [peer]).degrees
        (1, 1)
        """
        ins, outs = self._ranks(sources), self._ranks(destinations)
        in_weights, out_weights = edge_weights(sourceweights, len(ins)), edge_weights(destweights, len(outs))
        weights = None if in_weights is None and out_weights is None else (in_weights or [], out_weights or [])
        graph = DistributedGraph(ins, outs, weights)
        made = self._with_topology("Create_dist_graph_adjacent", graph, self._state.size)
        made.Set_info(info)
        return made

    def Create_dist_graph(
        self,
        sources: Sequence[int],
        degrees: Sequence[int],
        destinations: Sequence[int],
        weights: Any = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Any:
        """Return a `Distgraphcomm` with the hints `info`, of the edges that all ranks name together. From each of
        `sources`, as many edges as `degrees` says lead to the next of `destinations`, with the next of `weights`.
        `reorder` is ignored.

        >>> comm.Create_dist_graph([comm.rank], [1], [peer]).inedges == [peer]
        True
        """
        comm, name = self._live(), "Create_dist_graph"
        starts = [rank for rank, degree in zip(self._ranks(sources), degrees, strict=True) for _ in range(degree)]
        listed = edge_weights(weights, len(starts))
        ours = list(zip(starts, self._ranks(destinations), listed or [0] * len(starts), strict=True))
        edges = [edge for theirs in comm.allgather_values(name, ours) for edge in theirs]
        ins = [(source, weight) for source, dest, weight in edges if dest == comm.rank]
        outs = [(dest, weight) for source, dest, weight in edges if source == comm.rank]
        both = None if listed is None else ([weight for _, weight in ins], [weight for _, weight in outs])
        graph = DistributedGraph([rank for rank, _ in ins], [rank for rank, _ in outs], both)
        made = self._with_topology(name, graph, comm.size)
        made.Set_info(info)
        return made

    def _ranks(self, ranks: Sequence[int] | None) -> list[int]:
        comm, listed = self._live(), integers(() if ranks is None else ranks)
        if not all(0 <= rank < comm.size for rank in listed):
            raise comm.error(ERR_RANK, f"the ranks are 0 to {comm.size - 1}, not {listed}")
        return listed
