"""The primitives that send lists of tensors. Each joins its list into the flat tensor that its base class takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..communication.collective import AlltoAllV, CollectiveScatter, ReduceScatterV
from ..communication.groups import NamedGroup
from ..communication.transfer import Pending
from ..dtypes import Array, Spec
from ..primitive import Step
from ..tensor import Absent, Tensor, wrap


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return wrap(Absent((sum(part.size for part in parts),), parts[0].dtype))


def _joining(step: Step, parts: Sequence[Tensor]) -> Step:
    kernel = step.kernel

    def start(*arrays: Array, async_op: bool) -> Any:
        return kernel(np.concatenate(arrays, axis=None), async_op=async_op)

    return step._replace(inputs=parts, kernel=start)


class ReduceScatterList(ReduceScatterV):
    def rule_in(self, members: NamedGroup, parts: Sequence[Tensor], sizes: Any) -> Step:
        return _joining(super().rule_in(members, _joined(parts), sizes), parts)


class AlltoAllFlat(AlltoAllV):
    def rule_in(self, members: NamedGroup, parts: Sequence[Tensor], sent: Any, received: Any) -> Step:
        return _joining(super().rule_in(members, _joined(parts), sent, received), parts)


class ScatterList(CollectiveScatter):
    """Gives the elements of one block. Only the source has `parts`, which hold those of all."""

    def rule_in(self, members: NamedGroup, block_and_parts: tuple[Tensor, Sequence[Tensor] | None]) -> Step:
        block, parts = block_and_parts
        if parts:
            return _joining(super().rule_in(members, _joined(parts)), parts)
        result, root = Spec((block.size,), block.dtype), self.src_rank

        def start(async_op: bool) -> Pending:
            return Pending(members.group.scatter(None, root, out=np.empty(*result), async_op=async_op))

        return Step([], result, start)
