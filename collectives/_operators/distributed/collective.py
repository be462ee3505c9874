"""The collectives on tensors. Each returns None, or a handle with `async_op=True`."""

from collections.abc import Sequence
from math import prod
from typing import Any

from ..basics.errors import integers, warn
from ..communication.collective import (
    AllGather,
    AllGatherV,
    AllReduce,
    Barrier,
    Broadcast,
    CollectiveGather,
    Reduce,
    ReduceOp,
    ReduceScatter,
    ReduceScatterV,
)
from ..communication.functional import AlltoAllSingle
from ..primitive import known, spec_of
from ..tensor import Tensor
from .arguments import (
    checked_op,
    checked_tensor,
    members_of,
    one_for_each,
    require_blocks,
    require_dtype,
    require_like,
    require_shape,
    split_sizes,
)
from .delivery import Transfer, delivered
from .lists import AllGatherList, AlltoAllFlat, ReduceScatterList, ScatterList

SUM = ReduceOp.SUM


@delivered
def barrier(group: str | None = None, async_op: bool = False, device_ids: Any = None) -> Transfer:
    """Wait until every member has called. `device_ids` only causes a warning.

    >>> dist.barrier()
    """
    if device_ids is not None:
        warn("barrier has no use for device_ids: we compute on the host CPU")
    return Transfer([], Barrier(members_of(group).name), (), async_op)


@delivered
def broadcast(tensor: Tensor, src: int, group: str | None = None, async_op: bool = False) -> Transfer:
    """Overwrite each member's `tensor` with that of `src`.

    >>> dist.broadcast(x, 1)
    >>> print(x)
    [3 4]
    """
    tensor, members = checked_tensor(tensor, "tensor"), members_of(group)
    root = members.from_world_rank(src, "src")
    targets = [] if members.rank == root else [tensor]
    return Transfer(targets, Broadcast(root, members.name), ((tensor,),), async_op)


@delivered
def all_reduce(tensor: Tensor, op: str = SUM, group: str | None = None, async_op: bool = False) -> Transfer:
    """Overwrite `tensor` with the members' tensors, reduced elementwise by `op`.

    >>> dist.all_reduce(x)
    >>> print(x)
    [4 6]
    """
    checked_tensor(tensor, "tensor")
    return Transfer([tensor], AllReduce(checked_op(op), members_of(group).name), (tensor,), async_op)


@delivered
def reduce(tensor: Tensor, dst: int, op: str = SUM, group: str | None = None, async_op: bool = False) -> Transfer:
    """Overwrite `tensor` on `dst` alone with the members' tensors, reduced elementwise by `op`.

    >>> dist.reduce(x, 1)
    >>> print(x)  # on rank 1
    [4 6]
    """
    tensor, op, members = checked_tensor(tensor, "tensor"), checked_op(op), members_of(group)
    root = members.from_world_rank(dst, "dst")
    targets = [tensor] if members.rank == root else []
    return Transfer(targets, Reduce(root, op, members.name), (tensor,), async_op)


@delivered
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: str | None = None, async_op: bool = False
) -> Transfer:
    """Fill `output_tensor` with the members' `input_tensor`, joined on axis 0 or stacked, as its shape says.

    >>> dist.all_gather_into_tensor(out := mint.full(4, 0), x)
    >>> print(out)
    [1 2 3 4]
    """
    require_dtype(output_tensor, "output_tensor", checked_tensor(input_tensor, "input_tensor"))
    members = members_of(group)
    require_blocks(output_tensor, "output_tensor", input_tensor, members.size)
    return Transfer([output_tensor], AllGather(members.name), (input_tensor,), async_op)


@delivered
def all_gather_into_tensor_uneven(
    output: Tensor, input: Tensor, output_split_sizes: Any = None, group: str | None = None, async_op: bool = False
) -> Transfer:
    """Fill `output` with the members' `input`, joined on axis 0.

    `output_split_sizes` counts the rows of each member, by default equal shares.

    >>> dist.all_gather_into_tensor_uneven(out := mint.full(3, 0), x[: rank + 1], [1, 2])
    >>> print(out)
    [1 3 4]
    """
    require_dtype(output, "output", checked_tensor(input, "input"))
    members, row = members_of(group), output.shape[1:]
    rows = split_sizes(output_split_sizes, "output_split_sizes", output, members)
    require_shape(input, "input", (rows[members.rank], *row))
    sizes = [count * prod(row) for count in rows]
    return Transfer([output], AllGatherV(members.name), (input, sizes), async_op)


@delivered
def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: str | None = None, async_op: bool = False
) -> Transfer:
    """Fill tensor i of `tensor_list` with the `tensor` of member i. The members' tensors may differ in shape.

    >>> dist.all_gather(parts := [mint.zeros_like(x), mint.zeros_like(x)], x)
    >>> print(*parts)
    [1 2] [3 4]
    """
    tensor, members = checked_tensor(tensor, "tensor"), members_of(group)
    targets = one_for_each(tensor_list, "tensor_list", members)
    require_like(tensor, [targets[members.rank]], "tensor_list")
    specs = [spec_of(target) for target in targets]
    return Transfer(targets, AllGatherList(members.name), (tensor, specs), async_op)


@delivered
def gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, dst: int = 0, group: str | None = None, async_op: bool = False
) -> Transfer:
    """Fill `output_tensor` on `dst` alone with the members' `input_tensor`, joined on axis 0 or stacked.

    >>> dist.gather_into_tensor(out := mint.full(4, 0), x, 0)
    >>> print(out)  # on rank 0
    [1 2 3 4]
    """
    require_dtype(output_tensor, "output_tensor", checked_tensor(input_tensor, "input_tensor"))
    members, targets = members_of(group), []
    if members.rank == (root := members.from_world_rank(dst, "dst")):
        require_blocks(output_tensor, "output_tensor", input_tensor, members.size)
        targets = [output_tensor]
    return Transfer(targets, CollectiveGather(root, members.name), (input_tensor,), async_op)


@delivered
def gather(
    tensor: Tensor, gather_list: Sequence[Tensor] | None, dst: int = 0, group: str | None = None, async_op: bool = False
) -> Transfer:
    """Fill tensor i of `gather_list` on `dst` with the `tensor` of member i. The other ranks' lists are ignored.

    >>> dist.gather(x, parts := [mint.zeros_like(x), mint.zeros_like(x)], 0)
    >>> print(*parts)  # on rank 0
    [1 2] [3 4]
    """
    tensor, members, targets = checked_tensor(tensor, "tensor"), members_of(group), []
    if members.rank == (root := members.from_world_rank(dst, "dst")):
        targets = one_for_each(gather_list, "gather_list", members)
        require_like(tensor, targets, "gather_list")
    return Transfer(targets, CollectiveGather(root, members.name), (tensor,), async_op)


@delivered
def scatter_tensor(
    output_tensor: Tensor, input_tensor: Tensor, src: int = 0, group: str | None = None, async_op: bool = False
) -> Transfer:
    """Fill `output_tensor` on member i with block i of the `input_tensor` of `src`, which is joined or stacked.

    >>> dist.scatter_tensor(x, Tensor([5, 6, 7, 8]), 0)
    >>> print(x)  # on rank 1
    [7 8]
    """
    require_dtype(output_tensor, "output_tensor", checked_tensor(input_tensor, "input_tensor"))
    members, parts = members_of(group), None
    if members.rank == (root := members.from_world_rank(src, "src")):
        require_blocks(input_tensor, "input_tensor", output_tensor, members.size)
        parts = [input_tensor]
    return Transfer([output_tensor], ScatterList(root, members.name), ((output_tensor, parts),), async_op)


@delivered
def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None,
    src: int = 0,
    group: str | None = None,
    async_op: bool = False,
) -> Transfer:
    """Fill `tensor` on member i with tensor i of the `scatter_list` of `src`. The other ranks' lists are ignored.

    >>> dist.scatter(x, [Tensor([5, 6]), Tensor([7, 8])], 0)
    >>> print(x)  # on rank 1
    [7 8]
    """
    tensor, members, parts = checked_tensor(tensor, "tensor"), members_of(group), None
    if members.rank == (root := members.from_world_rank(src, "src")):
        parts = one_for_each(scatter_list, "scatter_list", members)
        require_like(tensor, parts, "scatter_list")
    return Transfer([tensor], ScatterList(root, members.name), ((tensor, parts),), async_op)


@delivered
def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: str = SUM, group: str | None = None, async_op: bool = False
) -> Transfer:
    """Fill `output` on member i with block i of the members' `input`, reduced by `op`. Blocks are joined or stacked.

    >>> dist.reduce_scatter_tensor(out := Tensor([0]), x)
    >>> print(out)  # on rank 1
    [6]
    """
    require_dtype(output, "output", checked_tensor(input, "input"))
    op, members = checked_op(op), members_of(group)
    require_blocks(input, "input", output, members.size)
    return Transfer([output], ReduceScatter(op, members.name), (input,), async_op)


@delivered
def reduce_scatter_tensor_uneven(
    output: Tensor,
    input: Tensor,
    input_split_sizes: Any = None,
    op: str = SUM,
    group: str | None = None,
    async_op: bool = False,
) -> Transfer:
    """Fill `output` on member i with piece i of the members' `input`, reduced by `op`.

    `input_split_sizes` counts the rows of each piece, by default equal shares.

    >>> dist.reduce_scatter_tensor_uneven(out := mint.full(rank + 1, 0), Tensor([1, 2, 3]), [1, 2])
    >>> print(out)  # on rank 1
    [4 6]
    """
    require_dtype(output, "output", checked_tensor(input, "input"))
    op, members, row = checked_op(op), members_of(group), input.shape[1:]
    rows = split_sizes(input_split_sizes, "input_split_sizes", input, members)
    require_shape(output, "output", (rows[members.rank], *row))
    sizes = [count * prod(row) for count in rows]
    return Transfer([output], ReduceScatterV(op, members.name), (input, sizes), async_op)


@delivered
def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: str = SUM, group: str | None = None, async_op: bool = False
) -> Transfer:
    """Fill `output` on member i with tensor i of the members' `input_list`, reduced by `op`.

    The tensors of the list may differ in shape.

    >>> dist.reduce_scatter(out := mint.zeros_like(x), [x, x * 10])
    >>> print(out)  # on rank 1
    [40 60]
    """
    output, op, members = checked_tensor(output, "output"), checked_op(op), members_of(group)
    parts = one_for_each(input_list, "input_list", members)
    require_like(output, [parts[members.rank]], "input_list")
    return Transfer([output], ReduceScatterList(members.name, op=op), (parts,), async_op)


@delivered
def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: str | None = None,
    async_op: bool = False,
) -> Transfer:
    """Send tensor i of `input_tensor_list` to member i, and fill tensor i of `output_tensor_list` from member i.

    A tensor that is sent and the one that receives it need the same number of elements.

    >>> dist.all_to_all(parts := [Tensor(0), Tensor(0)], [x[0], x[1]])
    >>> print(*parts)  # on rank 0
    1 3
    """
    members = members_of(group)
    targets = one_for_each(output_tensor_list, "output_tensor_list", members)
    parts = one_for_each(input_tensor_list, "input_tensor_list", members)
    require_dtype(targets[0], "output_tensor_list", parts[0])
    specs = [spec_of(target) for target in targets]
    return Transfer(targets, AlltoAllFlat(members.name), (parts, specs), async_op)


@delivered
def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Any = None,
    input_split_sizes: Any = None,
    group: str | None = None,
    async_op: bool = False,
) -> Transfer:
    """Send consecutive rows of `input` to each member, and fill `output` with those that arrive.

    `input_split_sizes` and `output_split_sizes` count the rows to and from each member, by default equal shares.

    >>> dist.all_to_all_single(out := mint.zeros_like(x), x)
    >>> print(out)  # on rank 0
    [1 3]
    """
    return _exchange_rows(output, input, output_split_sizes, input_split_sizes, group, async_op)


def _exchange_rows(
    output: Tensor, input: Tensor, received: Any, sent: Any, group: str | None, async_op: bool
) -> Transfer:
    require_dtype(output, "output", checked_tensor(input, "input"))
    return Transfer([output], AlltoAllSingle(members_of(group).name), (output, input, received, sent), async_op)


@delivered
def all_to_all_v_c(
    output: Tensor, input: Tensor, send_count_matrix: Sequence[int], group: str | None = None, async_op: bool = False
) -> Transfer:
    """Send consecutive rows of `input` to each member, and fill `output` with those that arrive.

    Among N members, entry i*N+j of the flat `send_count_matrix` counts the rows from member i to member j. Returns
    None, or a handle with `async_op`.

    >>> ops.communication.all_to_all_v_c(out := mint.zeros_like(x), x, [0, 2, 2, 0])
    >>> print(out)  # on rank 0
    [3 4]
    """
    members = members_of(group)
    size, rank = members.size, members.rank
    counts = integers(known(send_count_matrix), "send_count_matrix", least=0)
    if len(counts) != size * size:
        raise TypeError(f"send_count_matrix must have {size * size} entries, not {len(counts)}")
    return _exchange_rows(output, input, counts[rank::size], counts[rank * size :][:size], group, async_op)
