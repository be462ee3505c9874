"""The arithmetic of process topologies. Nothing here communicates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..constants import CART, DIST_GRAPH, GRAPH, PROC_NULL, UNWEIGHTED, WEIGHTS_EMPTY
from ..data.buffer_specs import one_each
from ..data.definitions import integers
from ..errors import ERR_ARG, ERR_DIMS, ERR_RANK, Error


@dataclass(frozen=True)
class Cartesian:
    """Ranks in row-major order."""

    kind = CART
    dims: list[int]
    periods: list[int]
    rank: int

    def coords_of(self, rank: int) -> list[int]:
        if not 0 <= rank < math.prod(self.dims):
            raise Error(ERR_RANK, f"a grid of {self.dims} has no rank {rank}")
        return [rank // math.prod(self.dims[axis + 1 :]) % length for axis, length in enumerate(self.dims)]

    def rank_at(self, coords: Sequence[int]) -> int:
        """The rank at these coordinates, or PROC_NULL if they lie outside the grid."""
        rank = 0
        for coord, length, periodic in zip(coords, self.dims, self.periods, strict=True):
            if not (periodic or 0 <= coord < length):
                return PROC_NULL
            rank = rank * length + coord % length
        return rank

    def shifted(self, axis: int, distance: int) -> int:
        if not 0 <= axis < len(self.dims):
            raise Error(ERR_ARG, f"direction is {axis}, but the grid has {len(self.dims)} dimensions")
        coords = self.coords_of(self.rank)
        coords[axis] += distance
        return self.rank_at(coords)

    @cached_property
    def sources(self) -> list[int]:
        return [self.shifted(axis, step) for axis in range(len(self.dims)) for step in (-1, 1)]

    @property
    def destinations(self) -> list[int]:
        return self.sources


@dataclass(frozen=True)
class Graph:
    """`index` has, for each rank, where its neighbours end in `edges`."""

    kind = GRAPH
    index: list[int]
    edges: list[int]
    rank: int

    def neighbours_of(self, rank: int) -> list[int]:
        if not 0 <= rank < len(self.index):
            raise Error(ERR_RANK, f"a graph of {len(self.index)} nodes has no rank {rank}")
        return self.edges[self.index[rank - 1] if rank else 0 : self.index[rank]]

    @property
    def sources(self) -> list[int]:
        return self.neighbours_of(self.rank)

    destinations = sources


@dataclass(frozen=True)
class DistributedGraph:
    kind = DIST_GRAPH
    sources: list[int]
    destinations: list[int]
    weights: tuple[list[int], list[int]] | None


def graph_index(index: Sequence[int], edges: Sequence[int]) -> list[int]:
    """mpi4py also takes an index that opens with 0."""
    listed = integers(index)
    return listed[1:] if listed[:1] == [0] and listed[-1] == len(edges) else listed


def edge_weights(weights: Any, edges: int) -> list[int] | None:
    """None for an unweighted graph."""
    if weights is None or (isinstance(weights, int) and weights == UNWEIGHTED):
        return None
    return one_each(() if isinstance(weights, int) and weights == WEIGHTS_EMPTY else weights, "weights", edges)


def Compute_dims(nnodes: int, dims: Any) -> list[int]:
    """Return `dims` with its zeros filled in to make a grid of `nnodes` ranks, as evenly as can be and in falling
    order. A number stands for that many zeros.

    >>> MPI.Compute_dims(12, 2), MPI.Compute_dims(12, [2, 0])
    ([4, 3], [2, 6])
    """
    lengths = integers(dims) if hasattr(dims, "__len__") else [0] * dims
    left, rest = divmod(nnodes, math.prod(filter(None, lengths)))
    choices = [] if rest or min(lengths, default=0) < 0 else list(_factorizations(left, lengths.count(0), left))
    if not choices:
        raise Error(ERR_DIMS, f"{nnodes} ranks do not fill a grid of {lengths}")
    best = iter(min(choices, key=lambda factors: (max(factors, default=0) - min(factors, default=0), factors)))
    return [length or next(best) for length in lengths]


def _factorizations(number: int, count: int, largest: int) -> Iterator[tuple[int, ...]]:
    if count == 0 or number == 1:
        yield from [(1,) * count] if number == 1 else []
        return
    for factor in range(2, min(number, largest) + 1):
        if number % factor == 0:
            yield from ((factor, *rest) for rest in _factorizations(number // factor, count - 1, factor))
