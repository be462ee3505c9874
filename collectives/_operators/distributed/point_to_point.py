"""Sends and receives of tensors."""

from collections.abc import Sequence
from typing import Any

from ..basics.errors import blamed, integer
from ..communication import functional
from ..communication.groups import NamedGroup
from ..communication.point_to_point import Receive, Send, checked_tag
from ..communication.transfer import Handle, call_async, shared
from ..ir import recording
from ..tensor import Tensor, state_of
from .arguments import checked_list, checked_tensor, members_of
from .delivery import Transfer, deliver_later, delivered


def destination(members: NamedGroup, dst: int) -> int:
    if (rank := members.from_world_rank(dst, "dst")) == members.rank:
        raise ValueError(f"dst is {dst}, which is this rank")
    return rank


def _sending(tensor: Tensor, dst: int, group: str | None, tag: int, async_op: bool) -> Transfer:
    tensor, members = checked_tensor(tensor, "tensor"), members_of(group)
    return Transfer([], Send(checked_tag(tag, "tag"), destination(members, dst), members.name), (tensor,), async_op)


def receiver(tensor: Tensor, src: int, group: str | None, tag: int) -> Receive:
    tensor, members = checked_tensor(tensor, "tensor"), members_of(group)
    source = members.from_world_rank(src, "src")
    return shared(Receive, checked_tag(tag, "tag"), source, tensor.shape, tensor.dtype, members.name)


@delivered
def send(tensor: Tensor, dst: int = 0, group: str | None = None, tag: int = 0) -> Transfer:
    """Send `tensor` to `dst`, another rank, for a receive with the same `tag`.

    >>> status = dist.send(x, 1) if rank == 0 else dist.recv(x, 0)
    >>> print(x)
    [1 2]
    """
    return _sending(tensor, dst, group, tag, async_op=False)


@delivered
def isend(tensor: Tensor, dst: int = 0, group: str | None = None, tag: int = 0) -> Transfer:
    """Start to send `tensor` to `dst`, another rank, for a receive with the same `tag`, and return a handle.

    >>> handle = dist.isend(x, 1) if rank == 0 else dist.irecv(x, 0)
    >>> handle.wait()
    >>> print(x)
    [1 2]
    """
    return _sending(tensor, dst, group, tag, async_op=True)


@delivered
def _recv(tensor: Tensor, src: int, group: str | None, tag: int) -> Transfer:
    return Transfer([tensor], receiver(tensor, src, group, tag), (), async_op=False)


def recv(tensor: Tensor, src: int = 0, group: str | None = None, tag: int = 0) -> int:
    """Fill `tensor` with what `src` sends with `tag`, which must have its shape and dtype, and return 0.

    >>> status = dist.recv(x, 1, tag=7) if rank == 0 else dist.send(x, 0, tag=7)
    >>> print(x)
    [3 4]
    """
    _recv(tensor, src, group, tag)
    return 0


@delivered
def irecv(tensor: Tensor, src: int = 0, group: str | None = None, tag: int = 0) -> Transfer:
    """Start to fill `tensor` with what `src` sends with `tag`, and return a handle.

    >>> handle = dist.irecv(x, 1) if rank == 0 else dist.isend(x, 0)
    >>> handle.wait()
    >>> print(x)
    [3 4]
    """
    return Transfer([tensor], receiver(tensor, src, group, tag), (), async_op=True)


class P2POp:
    """One operation of a batch: `op`, `isend` or `irecv` or its name, of `tensor` with the rank `peer` and with `tag`.

    >>> dist.batch_isend_irecv([dist.P2POp(dist.irecv if rank else dist.isend, x, peer)])[0].wait()
    >>> print(x)
    [1 2]
    """

    @blamed
    def __init__(self, op: Any, tensor: Tensor, peer: int, group: str | None = None, tag: int = 0) -> None:
        if getattr(op, "__name__", op) not in ("isend", "irecv"):
            raise TypeError(f"op must be isend or irecv, or the name of one, not {op!r}")
        self.op, self.tensor, self.peer = op, checked_tensor(tensor, "tensor"), integer(peer, "peer")
        self.group, self.tag = group, checked_tag(tag, "tag")


@blamed
def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Handle]:
    """Start the `P2POp`s of `p2p_op_list`, which are on one group, and return a list of one handle for them all.

    >>> theirs = mint.zeros_like(x)
    >>> dist.batch_isend_irecv([dist.P2POp("isend", x, peer), dist.P2POp("irecv", theirs, peer)])[0].wait()
    >>> print(theirs)  # on rank 0
    [3 4]
    """
    ops = checked_list(list(p2p_op_list) if isinstance(p2p_op_list, tuple) else p2p_op_list, "p2p_op_list")
    if not all(isinstance(op, P2POp) for op in ops):
        raise TypeError("each of p2p_op_list must be a P2POp")
    if len({members_of(op.group) for op in ops}) > 1:
        raise TypeError("all operations of a batch must be on one group")
    named = [functional.P2POp(getattr(op.op, "__name__", op.op), op.tensor, op.peer, tag=op.tag) for op in ops]
    batch, sent = functional.batch_of(named, ops[0].group)
    results, pending = call_async(batch, sent)
    for op, result in zip(named, results, strict=True):
        if op.op == "irecv" and recording.current():
            state_of(op.tensor).write(state_of(result).data)
        elif op.op == "irecv":
            deliver_later([state_of(op.tensor)], state_of(result).read, pending)
    return [Handle(pending)]
