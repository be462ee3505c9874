"""From a collective's name and arguments to its plan, the form of its result, and what the ranks must agree on."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .._engine.interface import HALF_FLOATS, Engine
from .._schedules import choice, moves, reductions
from .._schedules.plans import BYTE, Element, compile_plan
from .._schedules.steps import INPUT, OUTPUT, WHOLE, Layout, Schedule, Span, blocks
from .descriptions import Dtype, Shape, describe, show

REDUCTIONS = frozenset({"reduce", "all_reduce", "reduce_scatter", "scan", "exclusive scan"})
FROM_ROOT = frozenset({"broadcast", "scatter"})  # only the root knows the dtype and shape
ROOTED = FROM_ROOT | {"gather", "reduce"}
_CACHED_PLANS = 128


class Label(NamedTuple):
    """A call, as reports show it."""

    text: str
    terms: dict[str, str]

    @property
    def check(self) -> int:
        return hash64(*self.terms.values())

    def extended(self, arguments: str, **terms: str) -> "Label":
        return Label(f"{self.text[:-1]}, {arguments})", self.terms | terms)

    def __hash__(self) -> int:
        return hash(self.text)


class Call(NamedTuple):
    """A collective, ready to start. The native shortcuts read the first five fields."""

    plan: Any
    dtype: Dtype | None  # of the result; None if there is none, or if its form arrives with it
    shape: Shape
    arrives: bool
    description: bytes  # travels with the input
    label: Label


class Planner:
    def __init__(self, engine: Engine, layout: Layout, members: Sequence[int], frame_bytes: int) -> None:
        self._engine, self._layout, self._members, self._frame_bytes = engine, layout, members, frame_bytes
        self.array_call = lru_cache(_CACHED_PLANS)(self._array_call)
        self.function_call = lru_cache(_CACHED_PLANS)(self._function_call)
        self.block_call = lru_cache(_CACHED_PLANS)(self._block_call)

    def clear(self) -> None:
        for cache in (self.array_call, self.function_call, self.block_call):
            cache.cache_clear()

    def _array_call(
        self, name: str, dtype: Dtype | None, shape: Shape, op: str, root: int, label: Label | None
    ) -> Call:
        """`dtype` is None in a barrier, and on a rank that learns it from the root."""
        label = label or label_of(name, dtype, shape, op, root)
        if dtype is None:
            schedule = moves.barrier(self._layout) if name == "barrier" else self._move(name, 0, root)
            return Call(self._load(schedule, label), None, (), name in FROM_ROOT, b"", label)

        result = self.result_shape(name, shape, root)
        count = math.prod(shape)
        if name in REDUCTIONS:
            partial_width = 4 if dtype.name in HALF_FLOATS else dtype.itemsize
            element = Element(dtype.name, op, dtype.itemsize, partial_width)
            plan = self._load(self._reduction(name, count, dtype.itemsize, root), label, element)
        else:
            plan = self._load(self._move(name, count * dtype.itemsize, root), label)
        if result is None:
            return Call(plan, None, (), False, b"", label)
        return Call(plan, dtype, result, False, describe(dtype, result) if name in FROM_ROOT else b"", label)

    def _function_call(self, name: str, dtype: Dtype, shape: Shape, root: int, label: Label) -> Call:
        """A reduction by the user's function: the inputs are only collected, stacked on a new first axis."""
        schedule = self._move("gather" if name == "reduce" else "all_gather", math.prod(shape) * dtype.itemsize, root)
        collects = name != "reduce" or self._layout.rank == root
        stack = (self._layout.size, *shape)
        return Call(self._load(schedule, label), dtype if collects else None, stack, False, b"", label)

    def _block_call(self, name: str, pattern: str, root: int, label: Label | None) -> Call:
        """A call on blocks of any form. Buffers 0 to N-1 are for what arrives, and the inputs follow them."""
        layout, size = self._layout, self._layout.size
        targets = [Span(buffer, 0, WHOLE) for buffer in range(size)]
        sources = [Span(size + buffer, 0, WHOLE) for buffer in range(size)]
        schedules: dict[str, Callable[[], Schedule]] = {
            "broadcast": lambda: moves.broadcast(layout, root, sources[0], targets[0]),
            "scatter": lambda: moves.scatter(layout, root, sources, targets[0]),
            "gather": lambda: moves.gather(layout, root, sources[0], targets),
            "all_gather": lambda: moves.exchange(layout, sources[:1] * size, targets),
            "all_to_all": lambda: moves.exchange(layout, sources, targets),
        }
        terms = {"call": name, **({"root": str(root)} if pattern in ROOTED else {})}
        label = label or Label(f"{name}(root {root})" if pattern in ROOTED else f"{name}()", terms)
        return Call(self._load(schedules[pattern](), label), None, (), True, b"", label)

    def result_shape(self, name: str, shape: Shape, root: int) -> Shape | None:
        rank, size = self._layout.rank, self._layout.size
        if (name in ("gather", "reduce") and rank != root) or (name == "exclusive scan" and rank == 0):
            return None
        if name in ("gather", "all_gather"):
            return (size * shape[0], *shape[1:]) if shape else (size,)
        if name in ("scatter", "reduce_scatter", "all_to_all"):
            if not shape or shape[0] % size:
                raise ValueError(f"{name} cuts axis 0 of x into {size} equal blocks, but x has the shape {shape}")
            return shape if name == "all_to_all" else (shape[0] // size, *shape[1:])
        return shape

    def _move(self, name: str, nbytes: int, root: int) -> Schedule:
        layout, size = self._layout, self._layout.size
        if name == "broadcast":
            return moves.broadcast(layout, root, Span(INPUT, 0, WHOLE), Span(OUTPUT, 0, WHOLE))
        if name == "scatter":
            return moves.scatter(layout, root, blocks(INPUT, nbytes, size), Span(OUTPUT, 0, WHOLE))
        if name == "all_to_all":
            return moves.exchange(layout, blocks(INPUT, nbytes, size), blocks(OUTPUT, nbytes, size))
        mine, targets = Span(INPUT, 0, nbytes), blocks(OUTPUT, nbytes * size, size)
        if name == "gather":
            return moves.gather(layout, root, mine, targets)
        return moves.exchange(layout, [mine] * size, targets)

    def _reduction(self, name: str, count: int, itemsize: int, root: int) -> Schedule:
        if name == "all_reduce":
            return choice.all_reduce(self._layout, count, itemsize)
        if name == "reduce":
            return choice.reduce(self._layout, count, itemsize, root)
        if name == "reduce_scatter":
            return reductions.reduce_scatter(self._layout, count)
        return reductions.scan(self._layout, count, exclusive=name != "scan")

    def _load(self, schedule: Schedule, label: Label, element: Element = BYTE) -> Any:
        return self._engine.load(compile_plan(schedule, self._members, self._frame_bytes, element), label.check, label)


def hash64(*parts: object) -> int:
    """The same in every process, unlike `hash`."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def name_of_op(op: object) -> str:
    return f"function {getattr(op, '__name__', type(op).__name__)}" if callable(op) else str(op)


def label_of(name: str, dtype: Dtype | None, shape: Shape, op: object, root: int) -> Label:
    terms, shown = {"call": name}, []
    if dtype is not None:
        shown.append(show(dtype, shape))
        if name not in FROM_ROOT:
            terms |= {"dtype": str(dtype), "shape": str(shape)}
    if name in REDUCTIONS:
        terms["op"] = name_of_op(op)
        shown.append(terms["op"])
    if name in ROOTED:
        terms["root"] = str(root)
        shown.append(f"root {root}")
    return Label(f"{name}({', '.join(shown)})", terms)
