"""The functions of `comm_func`, which call the communication primitives. Their ranks are world ranks."""

from collections.abc import Sequence
from typing import Any

from ..basics.dtypes import Array, Shape, Spec, as_dtype
from ..basics.errors import blamed, flag, integer, integers, sequence
from ..parameter import initializer
from ..primitive import Step, operand, operands
from ..tensor import Tensor
from .collective import (
    AllGather,
    AllReduce,
    Barrier,
    Broadcast,
    CollectiveGather,
    CollectiveScatter,
    Reduce,
    ReduceOp,
    ReduceScatter,
    exchange_rows,
    row_counts,
)
from .groups import NamedGroup, find
from .point_to_point import BatchISendIRecv, Receive, Send, checked_tag
from .transfer import Communication, Handle, Pending, call_with_handle, expecting, shared

Result = tuple[Any, Handle | None]


def _call(primitive: Communication, *args: Any, async_op: bool) -> Result:
    return call_with_handle(primitive, *args) if flag(async_op, "async_op") else (primitive(*args), None)


def _within(group: str | None, world_rank: int, name: str) -> int:
    return find(group).from_world_rank(world_rank, name)


@blamed
def all_reduce(tensor: Tensor, op: str = ReduceOp.SUM, group: str | None = None, async_op: bool = False) -> Result:
    """Return the members' `tensor`, reduced elementwise by `op`, and a handle or None.

    >>> total, handle = comm_func.all_reduce(x)
    >>> print(total, handle)
    [4 6] None
    """
    return _call(shared(AllReduce, op, group), tensor, async_op=async_op)


@blamed
def all_gather_into_tensor(tensor: Tensor, group: str | None = None, async_op: bool = False) -> Result:
    """Return the members' `tensor`, joined on axis 0, and a handle or None.

    >>> print(comm_func.all_gather_into_tensor(x)[0])
    [1 2 3 4]
    """
    return _call(shared(AllGather, group), tensor, async_op=async_op)


@blamed
def reduce_scatter_tensor(
    tensor: Tensor, op: str = ReduceOp.SUM, group: str | None = None, async_op: bool = False
) -> Result:
    """Return this rank's equal block of axis 0 of the members' `tensor`, reduced by `op`, and a handle or None.

    >>> print(comm_func.reduce_scatter_tensor(x)[0])  # on rank 1
    [6]
    """
    return _call(shared(ReduceScatter, op, group), tensor, async_op=async_op)


@blamed
def reduce(tensor: Tensor, dst: int, op: str = ReduceOp.SUM, group: str | None = None) -> Any:
    """Return the members' `tensor`, reduced by `op`, on `dst`, and one zero on the other ranks.

    >>> print(comm_func.reduce(x, 1))  # on rank 1
    [4 6]
    """
    return shared(Reduce, _within(group, dst, "dst"), op, group)(tensor)


@blamed
def broadcast(tensor: Tensor, src: int = 0, group: str | None = None) -> Any:
    """Return the `tensor` of `src`. Every member passes one of the same shape and dtype.

    >>> print(comm_func.broadcast(x, 1))
    [3 4]
    """
    return shared(Broadcast, _within(group, src, "src"), group)((tensor,))[0]


@blamed
def scatter_tensor(tensor: Tensor, src: int = 0, group: str | None = None) -> Any:
    """Return this rank's equal block of axis 0 of the `tensor` of `src`. Every member passes a full-size one.

    >>> print(comm_func.scatter_tensor(x, 0))  # on rank 1
    [2]
    """
    return shared(CollectiveScatter, _within(group, src, "src"), group)(tensor)


@blamed
def gather_into_tensor(tensor: Tensor, dst: int = 0, group: str | None = None) -> Any:
    """Return the members' `tensor`, joined on axis 0, on `dst`, and one zero on the other ranks.

    >>> print(comm_func.gather_into_tensor(x, 0))  # on rank 0
    [1 2 3 4]
    """
    return shared(CollectiveGather, _within(group, dst, "dst"), group)(tensor)


@blamed
def barrier(group: str | None = None) -> None:
    """Return once every member has called.

    >>> comm_func.barrier()
    """
    shared(Barrier, group)()


@blamed
def send(tensor: Tensor, dst: int = 0, group: str | None = None, tag: int = 0) -> None:
    """Send `tensor` to `dst`, for a receive with the same `tag`.

    >>> if rank == 0: comm_func.send(x, 1)
    >>> if rank == 1: print(comm_func.recv(x, 0))  # on rank 1
    [1 2]
    """
    shared(Send, tag, _within(group, dst, "dst"), group)(tensor)


@blamed
def isend(tensor: Tensor, dst: int = 0, group: str | None = None, tag: int = 0) -> Handle:
    """Start to send `tensor` to `dst`, for a receive with the same `tag`, and return a handle.

    >>> handle = comm_func.isend(x, peer)
    >>> print(comm_func.recv(x, peer))  # on rank 0
    [3 4]
    >>> handle.wait()
    """
    return call_with_handle(shared(Send, tag, _within(group, dst, "dst"), group), tensor)[1]


def _receive(like: Tensor, src: int, group: str | None, tag: int) -> Receive:
    like = operand(like)
    return shared(Receive, tag, _within(group, src, "src"), like.shape, like.dtype, group)


@blamed
def recv(tensor: Tensor, src: int = 0, group: str | None = None, tag: int = 0) -> Any:
    """Return what `src` sends with `tag`. It must have the shape and dtype of `tensor`, which stays as it is.

    >>> if rank == 0: comm_func.send(x, 1, tag=7)
    >>> if rank == 1: print(comm_func.recv(x, 0, tag=7), x)  # on rank 1
    [1 2] [3 4]
    """
    return _receive(tensor, src, group, tag)()


@blamed
def irecv(tensor: Tensor, src: int = 0, group: str | None = None, tag: int = 0) -> tuple[Tensor, Handle]:
    """Start to receive what `src` sends with `tag`, and return a new tensor like `tensor` for it, and a handle.

    >>> theirs, handle = comm_func.irecv(x, peer)
    >>> comm_func.send(x, peer)
    >>> print(theirs)  # on rank 0
    [3 4]
    """
    return call_with_handle(_receive(tensor, src, group, tag))


class P2POp:
    """One operation of a batch: `op`, "isend" or "irecv" or that function, with the rank `peer` and with `tag`.

    A send sends `tensor`. A receive takes its shape and dtype from it, or it is a shape, with `recv_dtype`.

    >>> receive = comm_func.P2POp("irecv", (2,), peer, recv_dtype=np.int64)
    >>> print(comm_func.batch_isend_irecv([receive, comm_func.P2POp("isend", x, peer)])[0])  # on rank 0
    [3 4]
    """

    @blamed
    def __init__(
        self, op: Any, tensor: Any, peer: int, group: str | None = None, tag: int = 0, *, recv_dtype: Any = None
    ) -> None:
        self.op = op.__name__ if op in (isend, irecv) else op
        if self.op not in ("isend", "irecv"):
            raise ValueError(f"op must be 'isend' or 'irecv', not {op!r}")
        if self.op == "irecv" and isinstance(tensor, tuple):
            if recv_dtype is None:
                raise ValueError("a receive that is given a shape needs recv_dtype")
            tensor = initializer("zeros", tensor, recv_dtype)
        elif recv_dtype is not None and as_dtype(recv_dtype) != operand(tensor).dtype:
            raise TypeError(f"recv_dtype is {as_dtype(recv_dtype)}, but the tensor has dtype {tensor.dtype}")
        self.tensor, self.peer = operand(tensor), integer(peer, "peer")
        self.group, self.tag = group, checked_tag(tag, "tag")


@blamed
def batch_isend_irecv(p2p_op_list: Sequence[P2POp], group: str | None = None) -> Any:
    """Run the `P2POp`s of `p2p_op_list` at once. They must be on one group, and `group` serves those that name none.

    Returns a tuple aligned with the list: what arrived for each receive, and a 0-d zero for each send.

    >>> print(*comm_func.batch_isend_irecv([comm_func.P2POp(op, x, peer) for op in ("isend", "irecv")]))  # on rank 0
    0 [3 4]
    """
    ops = sequence(p2p_op_list, "p2p_op_list")
    if not all(isinstance(op, P2POp) for op in ops):
        raise TypeError("each of p2p_op_list must be a P2POp")
    named = {find(group if op.group is None else op.group) for op in ops}
    if len(named) > 1:
        raise ValueError("all operations of a batch must be on one group")
    batch, sent = batch_of(ops, named.pop().name if named else group)
    return batch(sent)


def batch_of(ops: Sequence[P2POp], group: str | None) -> tuple[BatchISendIRecv, list[Tensor]]:
    """The primitive for these operations, and the tensors that it sends."""
    received = [op.tensor for op in ops if op.op == "irecv"]
    batch = BatchISendIRecv(
        [op.op for op in ops],
        [_within(group, op.peer, "peer") for op in ops],
        [tensor.shape for tensor in received],
        [tensor.dtype for tensor in received],
        group,
    )
    return batch.add_prim_attr("tags", tuple(op.tag for op in ops)), [op.tensor for op in ops if op.op == "isend"]


def _shape(value: Any, name: str) -> Shape:
    return value.shape if isinstance(value, Tensor) else integers(value, name, least=0)


class AlltoAllList(Communication):
    def rule_in(self, members: NamedGroup, shapes: Any, xs: Any) -> Step:
        xs = sequence(operands(xs), "input_tensor_list", members.size)
        shapes = sequence(shapes, "output_shape_list", members.size)
        if len({x.dtype for x in xs}) > 1:
            raise TypeError(f"input_tensor_list needs one dtype, not {', '.join(str(x.dtype) for x in xs)}")
        specs = [Spec(_shape(shape, "each shape in output_shape_list"), xs[0].dtype) for shape in shapes]
        check = expecting(self, members, range(members.size), specs)

        def start(*arrays: Array, async_op: bool) -> Pending:
            return Pending(members.group.all_to_all_v(list(arrays), async_op=async_op), check)

        return Step(xs, specs, start)


class AlltoAllSingle(Communication):
    def rule_in(self, members: NamedGroup, shape: Any, x: Any, received: Any, sent: Any) -> Step:
        x, shape = operand(x), _shape(shape, "output_shape")
        received = row_counts(received, "output_split_sizes", shape, members)
        if (sum(received),) != shape[:1]:
            raise ValueError(f"output_split_sizes add up to {sum(received)}, but output_shape is {shape}")
        sent = row_counts(sent, "input_split_sizes", x.shape, members)
        return exchange_rows(self, members, x, sent, received, shape[1:])


@blamed
def all_to_all_with_output_shape(
    output_shape_list: Sequence[Any],
    input_tensor_list: Sequence[Tensor],
    group: str | None = None,
    async_op: bool = False,
) -> Result:
    """Send tensor i of `input_tensor_list` to the group's rank i.

    Returns a tuple with a tensor from each member, of the shapes in `output_shape_list`, and a handle or None.

    >>> parts, _ = comm_func.all_to_all_with_output_shape([(1,), (1,)], [x[:1], x[1:]])
    >>> print(*parts)  # on rank 0
    [1] [3]
    """
    return _call(shared(AlltoAllList, group), output_shape_list, input_tensor_list, async_op=async_op)


@blamed
def all_to_all_single_with_output_shape(
    output_shape: Any,
    tensor: Tensor,
    output_split_sizes: Any = None,
    input_split_sizes: Any = None,
    group: str | None = None,
    async_op: bool = False,
) -> Result:
    """Exchange rows of `tensor`, and return those that arrive, joined into `output_shape`, and a handle or None.

    `input_split_sizes` and `output_split_sizes` count the rows to and from each member, by default equal shares.

    >>> print(comm_func.all_to_all_single_with_output_shape((2,), x)[0])  # on rank 0
    [1 3]
    """
    return _call(
        shared(AlltoAllSingle, group), output_shape, tensor, output_split_sizes, input_split_sizes, async_op=async_op
    )
