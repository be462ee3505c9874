"""The primitives that every member of a group calls. Their ranks count within the group."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np

from ..basics.dtypes import Array, DType, Shape, Spec, kind
from ..basics.errors import axis_of, block_shape, flag, integer, integers, joined_shape
from ..basics.trees import leaves
from ..primitive import Primitive, Step, known, operand, operands, spec_of
from ..tensor import Tensor
from .groups import NamedGroup
from .transfer import TOKEN, Communication, Pending, expecting, group_rank, token


class ReduceOp:
    """The values of `op`, which are strings. `AVG` needs floats or complex numbers.

    >>> print(ops.AllReduce(ops.ReduceOp.MAX)(x))
    [3 4]
    """

    SUM = "sum"
    MAX = "max"
    MIN = "min"
    PROD = "prod"
    AVG = "avg"


GROUP_OPS = {"sum": "sum", "max": "max", "min": "min", "prod": "prod", "avg": "mean"}


def _checked_op(op: Any) -> str:
    if not isinstance(op, str):
        raise TypeError(f"op must be one of ReduceOp's strings, not {type(op).__name__}")
    if op not in GROUP_OPS:
        raise ValueError(f"op must be one of {', '.join(GROUP_OPS)}, not {op!r}")
    return op


def _group_op(op: str, dtype: DType) -> str:
    """Group's name for `op`. What Group would refuse is refused here, so that it shows at compile time."""
    if kind(dtype) in "bi" and op == "avg":
        raise TypeError(f"op 'avg' needs floats, not {dtype}: cast first")
    return GROUP_OPS[_checked_op(op)]


def _at_destination(x: Tensor, shape: Shape, is_destination: bool, start: Callable[..., Any]) -> Step:
    """The step of a call whose result is one zero on all ranks but the destination."""
    dtype = x.dtype
    finish = None if is_destination else lambda _: np.zeros(1, dtype)
    result = Spec(shape if is_destination else (1,), dtype)
    return Step([x], result, lambda a, async_op: Pending(start(a, async_op=async_op), finish))


def _counts(values: Any, name: str, length: int) -> tuple[int, ...]:
    return integers(known(values), name, least=0, length=length)


def row_counts(sizes: Any, name: str, shape: Shape, members: NamedGroup) -> tuple[int, ...]:
    """How many rows of a tensor belong to each member. Without sizes, they all have as many."""
    if sizes := known(sizes):
        return _counts(sizes, name, members.size)
    return block_shape(shape, 0, members.size)[:1] * members.size


def cutter(sizes: Sequence[int]) -> Callable[[Array], list[Array]]:
    """A function that cuts axis 0 into pieces of these sizes."""
    pieces = [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
    return lambda array: list(map(array.__getitem__, pieces))


class Barrier(Communication):
    """A call waits until every member has called, and returns a token for `Depend`.

    >>> token = ops.Barrier()()
    """

    def __init__(self, group: str | None = None) -> None:
        super().__init__(group)

    def rule_in(self, members: NamedGroup) -> Step:
        return Step([], TOKEN, lambda async_op: Pending(members.group.barrier(async_op=async_op), token))


class AllReduce(Communication):
    """Returns the members' `x`, reduced elementwise by `op`.

    In graph mode, those with the same non-zero `fusion` attribute may travel together.

    >>> print(ops.AllReduce()(x))
    [4 6]
    """

    def __init__(self, op: str = ReduceOp.SUM, group: str | None = None) -> None:
        super().__init__(group, op=_checked_op(op), fusion=0)

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        x = operand(x)
        op = _group_op(self.op, x.dtype)
        if not isinstance(self.fusion, int | np.integer):
            raise TypeError(f"the attribute fusion must be an integer, not {type(self.fusion).__name__}")
        return Step([x], spec_of(x), lambda a, async_op: Pending(members.group.all_reduce(a, op, async_op=async_op)))


class AllGather(Communication):
    """Returns the members' `x`, joined on axis 0.

    >>> print(ops.AllGather()(x))
    [1 2 3 4]
    """

    def __init__(self, group: str | None = None) -> None:
        super().__init__(group)

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        x = operand(x)
        result = Spec(joined_shape(x.shape, members.size), x.dtype)
        return Step([x], result, lambda a, async_op: Pending(members.group.all_gather(a, async_op=async_op)))


class ReduceScatter(Communication):
    """Reduces the members' `x` by `op`, cuts axis 0 into equal blocks, and returns block i on rank i.

    >>> print(ops.ReduceScatter()(x))  # on rank 1
    [6]
    """

    def __init__(self, op: str = ReduceOp.SUM, group: str | None = None) -> None:
        super().__init__(group, op=_checked_op(op))

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        x = operand(x)
        op, result = _group_op(self.op, x.dtype), Spec(block_shape(x.shape, 0, members.size), x.dtype)
        return Step([x], result, lambda a, async_op: Pending(members.group.reduce_scatter(a, op, async_op=async_op)))


class Broadcast(Communication):
    """Takes a tuple of tensors `xs`, and returns that of `root_rank`. Every member passes the same shapes and dtypes.

    >>> print(*ops.Broadcast(1)((x,)))
    [3 4]
    """

    def __init__(self, root_rank: int, group: str | None = None) -> None:
        super().__init__(group, root_rank=group_rank(root_rank, "root_rank"))

    def rule_in(self, members: NamedGroup, xs: Any) -> Step:
        xs, root = operands(xs), members.checked(self.root_rank, "root_rank")

        def start(*arrays: Array, async_op: bool) -> Pending:
            broadcast = members.group.broadcast
            return Pending([broadcast(a, root, out=np.empty(a.shape, a.dtype), async_op=async_op) for a in arrays])

        return Step(xs, [spec_of(x) for x in xs], start)


class Reduce(Communication):
    """Returns the members' `x`, reduced by `op`, on `dest_rank`, and one zero on the other ranks.

    >>> print(ops.Reduce(1)(x))  # on rank 1
    [4 6]
    """

    def __init__(self, dest_rank: int, op: str = ReduceOp.SUM, group: str | None = None) -> None:
        super().__init__(group, dest_rank=group_rank(dest_rank, "dest_rank"), op=_checked_op(op))

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        x, root = operand(x), members.checked(self.dest_rank, "dest_rank")
        op = _group_op(self.op, x.dtype)
        return _at_destination(
            x, x.shape, members.rank == root, lambda a, **how: members.group.reduce(a, op, root, **how)
        )


class CollectiveGather(Communication):
    """Returns the members' `x`, joined on axis 0, on `dest_rank`, and one zero on the other ranks.

    >>> print(ops.CollectiveGather(0)(x))  # on rank 0
    [1 2 3 4]
    """

    def __init__(self, dest_rank: int, group: str | None = None) -> None:
        super().__init__(group, dest_rank=group_rank(dest_rank, "dest_rank"))

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        x, root = operand(x), members.checked(self.dest_rank, "dest_rank")
        shape = joined_shape(x.shape, members.size)
        return _at_destination(x, shape, members.rank == root, lambda a, **how: members.group.gather(a, root, **how))


class CollectiveScatter(Communication):
    """Cuts axis 0 of `x` on `src_rank` into equal blocks, and returns block i on rank i. All pass a full-size `x`.

    >>> print(ops.CollectiveScatter(0)(x))  # on rank 1
    [2]
    """

    def __init__(self, src_rank: int = 0, group: str | None = None) -> None:
        super().__init__(group, src_rank=group_rank(src_rank, "src_rank"))

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        x, root = operand(x), members.checked(self.src_rank, "src_rank")
        block = Spec(block_shape(x.shape, 0, members.size), x.dtype)

        def start(a: Array, async_op: bool) -> Pending:
            return Pending(members.group.scatter(a, root, out=np.empty(*block), async_op=async_op))

        return Step([x], block, start)


class AlltoAll(Communication):
    """Sends block i of the axis `split_dim` of `x` to rank i, and returns what arrives, joined on `concat_dim`.

    `split_count`, the number of blocks, must be the group's size.

    >>> print(ops.AlltoAll(2, 0, 0)(x))  # on rank 0
    [1 3]
    """

    def __init__(self, split_count: int, split_dim: int, concat_dim: int, group: str | None = None) -> None:
        super().__init__(
            group,
            split_count=integer(split_count, "split_count", least=1),
            split_dim=integer(split_dim, "split_dim"),
            concat_dim=integer(concat_dim, "concat_dim"),
        )

    def rule_in(self, members: NamedGroup, x: Any) -> Step:
        x, count = operand(x), members.size
        if self.split_count != count:
            raise ValueError(f"split_count must be {count}, the size of {members}, not {self.split_count}")
        split, concat = axis_of(x.shape, self.split_dim, "split_dim"), axis_of(x.shape, self.concat_dim, "concat_dim")
        block = block_shape(x.shape, split, count)
        shape = (*block[:concat], count * block[concat], *block[concat + 1 :])

        def start(a: Array, async_op: bool) -> Pending:
            blocks = np.moveaxis(a.reshape(*block[:split], count, *block[split:]), split, 0)
            started = members.group.all_to_all(blocks, async_op=async_op)
            return Pending(started, lambda got: np.ascontiguousarray(np.moveaxis(got, 0, concat)).reshape(shape))

        return Step([x], Spec(shape, x.dtype), start)


def exchange_rows(
    primitive: Primitive, members: NamedGroup, x: Tensor, sent: Sequence[int], received: Sequence[int], row: Shape = ()
) -> Step:
    """Send `sent[i]` rows of `x` to rank i, and join `received[i]` rows of shape `row` from each."""
    if sum(sent) != len(x):
        raise ValueError(f"the counts to send add up to {sum(sent)}, but the tensor has shape {x.shape}")
    cut = cutter(sent)
    check = expecting(primitive, members, range(members.size), [Spec((n, *row), x.dtype) for n in received])

    def start(a: Array, async_op: bool) -> Pending:
        return Pending(members.group.all_to_all_v(cut(a), async_op=async_op), lambda got: np.concatenate(check(got)))

    return Step([x], Spec((sum(received), *row), x.dtype), start, {"sent": tuple(sent), "received": tuple(received)})


def _flat(x: Any) -> Tensor:
    tensor = operand(x)
    if tensor.ndim != 1:
        raise ValueError(f"needs a 1-D tensor, not shape {tensor.shape}")
    return tensor


class AlltoAllV(Communication):
    """Sends consecutive pieces of the 1-D `x` to the ranks, and returns the pieces that arrive, joined.

    `send_numel_list` and `recv_numel_list` hold their lengths for each rank, in blocks of `block_size` elements.

    >>> print(ops.AlltoAllV()(x, [0, 2], [2 * rank, 2 * rank]))  # on rank 1
    [1 2 3 4]
    """

    def __init__(self, group: str | None = None, block_size: int = 1) -> None:
        super().__init__(group, block_size=integer(block_size, "block_size", least=1))

    def rule_in(self, members: NamedGroup, x: Any, send_numel_list: Any, recv_numel_list: Any) -> Step:
        sent = [n * self.block_size for n in _counts(send_numel_list, "send_numel_list", members.size)]
        received = [n * self.block_size for n in _counts(recv_numel_list, "recv_numel_list", members.size)]
        return exchange_rows(self, members, _flat(x), sent, received)


class AlltoAllVC(Communication):
    """Like `AlltoAllV`, returns the pieces of the members' 1-D `x` that are meant for this rank, joined.

    Among N ranks, entry i*N+j of `send_count_matrix` counts the blocks of `block_size` elements from rank i to j, or
    from j to i with `transpose`.

    >>> print(ops.AlltoAllVC()(x, [[0, 2], [1, 1]]))  # on rank 1
    [1 2 4]
    """

    def __init__(self, group: str | None = None, block_size: int = 1, transpose: bool = False) -> None:
        block_size = integer(block_size, "block_size", least=1)
        super().__init__(group, block_size=block_size, transpose=flag(transpose, "transpose"))

    def rule_in(self, members: NamedGroup, x: Any, send_count_matrix: Any) -> Step:
        size, rank = members.size, members.rank
        counts = _counts(leaves(known(send_count_matrix)), "send_count_matrix", size * size)
        row = [n * self.block_size for n in counts[rank * size : (rank + 1) * size]]
        column = [n * self.block_size for n in counts[rank::size]]
        sent, received = (column, row) if self.transpose else (row, column)
        return exchange_rows(self, members, _flat(x), sent, received)


class AllGatherV(Communication):
    """Returns the members' `x`, flattened and joined. `output_split_sizes` holds each one's number of elements.

    >>> print(ops.AllGatherV()(x[: rank + 1], [1, 2]))
    [1 3 4]
    """

    def __init__(self, group: str | None = None) -> None:
        super().__init__(group)

    def rule_in(self, members: NamedGroup, x: Any, output_split_sizes: Any) -> Step:
        x, sizes = operand(x), _counts(output_split_sizes, "output_split_sizes", members.size)
        if sizes[members.rank] != x.size:
            raise ValueError(f"output_split_sizes has {sizes[members.rank]} for this rank, whose size is {x.size}")
        check = expecting(self, members, range(members.size), [Spec((n,), x.dtype) for n in sizes])

        def start(a: Array, async_op: bool) -> Pending:
            started = members.group.all_gather_v(a.reshape(-1), async_op=async_op)
            return Pending(started, lambda got: np.concatenate(check(got)))

        return Step([x], Spec((sum(sizes),), x.dtype), start, {"sizes": sizes})


class ReduceScatterV(Communication):
    """Reduces the members' flattened `x` by `op`, cuts it into `input_split_sizes`, and returns piece i on rank i.

    >>> print(ops.ReduceScatterV()(Tensor([1, 2, 3]), [1, 2]))  # on rank 1
    [4 6]
    """

    def __init__(self, op: str = ReduceOp.SUM, group: str | None = None) -> None:
        super().__init__(group, op=_checked_op(op))

    def rule_in(self, members: NamedGroup, x: Any, input_split_sizes: Any) -> Step:
        x, sizes = operand(x), _counts(input_split_sizes, "input_split_sizes", members.size)
        if sum(sizes) != x.size:
            raise ValueError(f"input_split_sizes add up to {sum(sizes)}, but the tensor has {x.size} elements")
        reduce, cut = piecewise_reduction(members, self.op, x.dtype), cutter(sizes)

        def start(a: Array, async_op: bool) -> Pending:
            return reduce(*cut(a.ravel()), async_op=async_op)

        return Step([x], Spec((sizes[members.rank],), x.dtype), start, {"sizes": sizes})


def piecewise_reduction(members: NamedGroup, op: str, dtype: DType) -> Callable[..., Pending]:
    """A kernel that reduces its array i, flattened, onto rank i."""
    op, mine = _group_op(op, dtype), itemgetter(members.rank)

    def start(*pieces: Array, async_op: bool) -> Pending:
        # One reduction for each piece moves no extra data, and has Group compare the members' sizes.
        reduce = members.group.reduce
        return Pending([reduce(piece.ravel(), op, root, async_op=True) for root, piece in enumerate(pieces)], mine)

    return start
