"""What a kind of collective does on this rank: what it reads, what it yields, and which plans it runs."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any

from ..._engine.framing import Framing
from ..._engine.startup import native
from ..._schedules import choice
from ..._schedules.plans import compile_plan
from ..._schedules.steps import Layout
from ..data.type_headers import Shape
from ..hashing import hash64

REDUCTIONS = frozenset({"reduce", "all_reduce", "reduce_scatter", "scan", "exclusive scan"})
FROM_ROOT = frozenset({"broadcast", "scatter"})  # only the root knows the dtype and shape
ROOTED = FROM_ROOT | {"gather", "reduce"}
UNEVEN = {"uneven gather": "gather", "uneven all_gather": "all_gather"}  # on axis 0

_MOST_CHOICES = 3  # as in native/python/binding.h
_CACHED_ROUTES = 256
_CACHED_LAYOUTS = 64


class Content(IntEnum):
    """What travels. `enum content` in native/python/binding.h has the same numbers, as has `enum yield` below."""

    ARRAYS = 0
    OBJECTS = 1
    BYTES = 2


class Yield(IntEnum):
    NOTHING = 0
    SAME = 1  # an array of the input's shape
    STACKED = 2  # all inputs, joined on axis 0
    SLICE = 3  # one block of axis 0
    ARRIVAL = 4  # one block, whose dtype and shape come with it
    ARRIVALS = 5  # such a block from every rank
    JOINED = 6  # those, joined on axis 0


@dataclass(frozen=True, eq=False)
class Route:
    name: str
    kind: str
    content: Content
    on_blocks: bool  # each block has a buffer and a size of its own
    root: int
    size: int
    check: int
    yields: Yield
    reads: bool
    folds: bool
    cuts: bool  # the input has a block for each rank
    from_root: bool
    inputs: int
    outputs: int
    choices: tuple[tuple[int, Any], ...]  # plans, each for inputs of up to so many bytes

    def plan_for(self, nbytes: int) -> Any:
        return next(plan for up_to, plan in self.choices if nbytes <= up_to)

    def result_shape(self, shape: Shape) -> Shape:
        if self.cuts and (not shape or shape[0] % self.size):
            refuse_shape(self, shape)
        if self.yields is Yield.SLICE:
            return (shape[0] // self.size, *shape[1:])
        if self.yields is Yield.STACKED:
            return (self.size * shape[0], *shape[1:]) if shape else (self.size,)
        return shape


def refuse_shape(route: Route, shape: Shape) -> None:
    raise ValueError(f"{route.name} cuts axis 0 of x into {route.size} equal blocks, but x has the shape {shape}")


class Planner:
    """Groups with the same layout share one."""

    def __init__(self, layout: Layout, framing: Framing) -> None:
        self.layout, self.native, self._framing = layout, framing.native, framing
        self.route = lru_cache(_CACHED_ROUTES)(self._route)
        self._choices = lru_cache(_CACHED_ROUTES)(self._compile)

    def _route(self, name: str, kind: str, content: int, on_blocks: int, root: int) -> Route:
        rank, size, uneven = self.layout.rank, self.layout.size, kind in UNEVEN
        check = hash64(name, int(content), root)
        if uneven:
            name = kind = UNEVEN[kind]
        on_blocks = bool(on_blocks) or uneven
        cuts = kind in ("scatter", "reduce_scatter", "all_to_all")
        reads = kind != "barrier" and (kind not in FROM_ROOT or rank == root)

        if (
            kind == "barrier"
            or (kind in ("gather", "reduce") and rank != root)
            or (kind, rank) == ("exclusive scan", 0)
        ):
            yields = Yield.NOTHING
        elif on_blocks:
            yields = Yield.JOINED if uneven else Yield.ARRIVAL if kind in FROM_ROOT else Yield.ARRIVALS
        elif not reads:
            yields = Yield.ARRIVAL
        elif kind in ("gather", "all_gather"):
            yields = Yield.STACKED
        else:
            yields = Yield.SLICE if kind in ("scatter", "reduce_scatter") else Yield.SAME

        return Route(
            *(name, kind, Content(content), on_blocks, root, size, check, yields, reads),
            folds=kind in REDUCTIONS,
            cuts=cuts,
            from_root=kind in FROM_ROOT,
            inputs=size if on_blocks and cuts else 1,
            outputs=size if on_blocks and kind not in FROM_ROOT else 1,
            choices=self._choices(kind, on_blocks, root),
        )

    def _compile(self, kind: str, on_blocks: bool, root: int) -> tuple[tuple[int, Any], ...]:
        table = (choice.for_blocks if on_blocks else choice.for_arrays)(self.layout, kind, root)
        if len(table) > _MOST_CHOICES or table[-1].up_to != choice.ANY_SIZE:
            raise ValueError(f"the table for {kind} must have at most {_MOST_CHOICES} rows, and end with ANY_SIZE")
        choices = []
        for up_to, schedule, dense in table:
            plan = compile_plan(schedule, self._framing.chunk_bytes(self.layout, dense))
            choices.append((up_to, native.Plan(plan, self.layout.size) if self.native else plan))
        return tuple(choices)


@lru_cache(_CACHED_LAYOUTS)
def planner_for(rank: int, hosts: tuple[int, ...], framing: Framing) -> Planner:
    return Planner(Layout(rank, hosts, framing.shared_memory), framing)
