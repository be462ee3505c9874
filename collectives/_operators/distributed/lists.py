"""The primitives that send or receive lists of tensors. The tensors travel flat, so only their sizes must agree."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from ..basics.dtypes import Array, Spec
from ..communication.collective import CollectiveScatter, piecewise_reduction
from ..communication.groups import NamedGroup
from ..communication.transfer import Communication, Pending, expecting
from ..primitive import Step
from ..tensor import Tensor


def _shaping(primitive: Communication, members: NamedGroup, specs: list[Spec]) -> Callable[[Any], Sequence[Array]]:
    """A function that checks the flat array from each member, and reshapes it."""
    check = expecting(primitive, members, range(members.size), [Spec((prod(shape),), dtype) for shape, dtype in specs])
    shapes = [spec.shape for spec in specs]
    return lambda arrays: list(map(np.ndarray.reshape, check(arrays), shapes))


class AllGatherList(Communication):
    def rule_in(self, members: NamedGroup, x: Tensor, specs: list[Spec]) -> Step:
        finish = _shaping(self, members, specs)

        def start(a: Array, async_op: bool) -> Pending:
            return Pending(members.group.all_gather_v(a.ravel(), async_op=async_op), finish)

        return Step([x], specs, start)


class AlltoAllFlat(Communication):
    def rule_in(self, members: NamedGroup, parts: Sequence[Tensor], specs: list[Spec]) -> Step:
        finish = _shaping(self, members, specs)

        def start(*arrays: Array, async_op: bool) -> Pending:
            return Pending(members.group.all_to_all_v(list(map(np.ndarray.ravel, arrays)), async_op=async_op), finish)

        return Step(parts, specs, start)


class ReduceScatterList(Communication):
    def rule_in(self, members: NamedGroup, parts: Sequence[Tensor]) -> Step:
        mine = parts[members.rank]
        return Step(parts, Spec((mine.size,), mine.dtype), piecewise_reduction(members, self.op, mine.dtype))


class ScatterList(CollectiveScatter):
    """Returns the elements of one block. Only the source has `parts`, which hold the elements of all blocks."""

    def rule_in(self, members: NamedGroup, block_and_parts: tuple[Tensor, Sequence[Tensor] | None]) -> Step:
        block, parts = block_and_parts
        result, root = Spec((block.size,), block.dtype), self.src_rank

        def start(*arrays: Array, async_op: bool) -> Pending:
            whole = np.concatenate(arrays, axis=None) if arrays else None
            return Pending(members.group.scatter(whole, root, out=np.empty(*result), async_op=async_op))

        return Step(parts or [], result, start)
