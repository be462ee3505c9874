"""The collectives that reduce buffers. Each is a preparer (see `variants.py`)."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...constants import IN_PLACE
from ...data.buffer_specs import one_each, region_of, require_alike
from ...data.ops import SUM, Op, Operator
from ...data.regions import Region
from ...errors import ERR_BUFFER, ERR_OP, Error
from ...handles.base import unwrap
from ...requests.state import after
from ..state import Communicator
from .data_movement import in_place
from .variants import Start


def reduce(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, op: Op = SUM, root: int = 0) -> Start:
    """Fold every rank's `sendbuf` by `op`, item by item, into rank `root`'s `recvbuf`.

    >>> comm.Reduce(x, y)
    >>> comm.bcast(y)
    array([2, 4])
    """
    root, is_root, is_member = comm.roles(root)
    if is_root and is_member:
        return _reduction(comm, name, "reduce", *_source_and_target(comm, sendbuf, recvbuf), op, root)
    if is_member and sendbuf is IN_PLACE:
        raise comm.error(ERR_BUFFER, "only the root can pass IN_PLACE")
    source = region_of(sendbuf, False) if is_member else None
    return _reduction(comm, name, "reduce", source, region_of(recvbuf, True) if is_root else None, op, root)


def allreduce(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Start:
    """Fold every rank's `sendbuf` by `op`, item by item, into every rank's `recvbuf`.

    >>> comm.Allreduce(x, y)
    >>> y
    array([2, 4])
    """
    return _reduction(comm, name, "all_reduce", *_source_and_target(comm, sendbuf, recvbuf), op)


def scan(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Start:
    """Fold by `op` the `sendbuf` of the ranks up to and including this one into `recvbuf`.

    >>> comm.Scan(x, y)
    >>> comm.allgather(y)
    [array([1, 2]), array([2, 4])]
    """
    return _reduction(comm, name, "scan", *_source_and_target(comm, sendbuf, recvbuf), op)


def exscan(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Start:
    """Fold by `op` the `sendbuf` of the ranks before this one into `recvbuf`. Rank 0's stays as it is.

    >>> comm.Exscan(x, y)
    >>> comm.allgather(y)
    [array([0, 0]), array([1, 2])]
    """
    if comm.rank == 0 and not in_place(comm, sendbuf):  # in MPI, its `recvbuf` means nothing
        return _reduction(comm, name, "exclusive scan", region_of(sendbuf, False), None, op)
    source, target = _source_and_target(comm, sendbuf, recvbuf)
    return _reduction(comm, name, "exclusive scan", source, target if comm.rank else None, op)


def reduce_scatter_block(comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Start:
    """Fold every rank's `sendbuf` by `op`, and put the i-th of the result's equal blocks into rank i's `recvbuf`.

    >>> comm.Reduce_scatter_block(np.arange(4), y)
    >>> comm.allgather(y)
    [array([0, 2]), array([4, 6])]
    """
    if in_place(comm, sendbuf):
        source = region_of(recvbuf, True, comm.size)
        target = source.block(0, comm.size)
    else:
        source, target = region_of(sendbuf, False, comm.size), region_of(recvbuf, True)
        require_alike(source, target, comm.size)
    return _reduction(comm, name, "reduce_scatter", source, target, op, first=comm.rank * target.count)


def reduce_scatter(
    comm: Communicator, name: str, sendbuf: Any, recvbuf: Any, recvcounts: Sequence[int] | None = None, op: Op = SUM
) -> Start:
    """Fold every rank's `sendbuf` by `op`, and deal the result out to the ranks' `recvbuf`. `recvcounts` says how many
    items each takes, by default as many as its buffer has.

    >>> comm.Reduce_scatter(np.array([1, 2, 3]), y[: comm.rank + 1], [1, 2])
    >>> comm.allgather(y)
    [array([2, 0]), array([4, 6])]
    """
    target = region_of(recvbuf, True)
    source = target if in_place(comm, sendbuf) else region_of(sendbuf, False)
    counts = (
        _gather_counts(comm, name, target.count) if recvcounts is None else one_each(recvcounts, "counts", comm.size)
    )
    if source is target:
        target = source.items(0, min(counts[comm.rank], source.count))
    if source.count != sum(counts) or target.count != counts[comm.rank]:
        raise ValueError(f"recvcounts is {counts}, but the buffers have {source.count} and {target.count} items")
    require_alike(source.items(0, target.count), target)
    kind = "reduce_scatter" if len(set(counts)) == 1 else "all_reduce"
    return _reduction(comm, name, kind, source, target, op, first=sum(counts[: comm.rank]))


def _gather_counts(comm: Communicator, name: str, count: int) -> list[int]:
    counts = np.empty(comm.group.size, np.int64)
    comm.group_context.run_bytes(name, "all_gather", np.array(count, np.int64), counts, None, "", 0, False)
    return [int(counts[rank]) for rank in comm.local or range(comm.size)]


def _source_and_target(comm: Communicator, sendbuf: Any, recvbuf: Any) -> tuple[Region, Region]:
    target = region_of(recvbuf, True)
    if in_place(comm, sendbuf):
        return target, target
    source = region_of(sendbuf, False)
    require_alike(source, target)
    return source, target


def _reduction(
    comm: Communicator,
    name: str,
    kind: str,
    source: Region | None,
    target: Region | None,
    op: Op,
    root: int = 0,
    first: int = 0,
) -> Start:
    """`target` takes the result's items from `first` on."""
    operator: Operator = unwrap(op, Op)
    like = source or target
    try:
        dtype = operator.dtype_for(like) if like else None
    except Error as error:
        raise comm.error(ERR_OP, error.detail) from None
    if comm.inter or not operator.engine_name:
        return _gather_and_fold(comm, name, kind, source, target, operator, dtype, root, first)
    assert source
    keeps_a_slice = target is not None and kind == "all_reduce" and target.count < source.count

    def start(async_op: bool) -> Any:
        out = np.empty(source.nbytes, np.uint8) if keeps_a_slice else target.pack() if target else None
        outcome = comm.context.run_bytes(name, kind, source.pack(), out, dtype, operator.engine_name, root, async_op)
        if target is None or (target.contiguous and not keeps_a_slice):
            return outcome
        return after(outcome, lambda _: _store(out, target, first if keeps_a_slice else 0), async_op)

    return start


def _gather_and_fold(
    comm: Communicator,
    name: str,
    kind: str,
    source: Region | None,
    target: Region | None,
    operator: Operator,
    dtype: Any,
    root: int,
    first: int,
) -> Start:
    """A reduction that the engine cannot do. The ranks that need a result gather all inputs, and fold them here."""
    if not comm.inter:  # in a gather, the engine compares only the name and the length
        name = sys.intern(f"{name}[{operator.name}{'' if dtype is None else f', {dtype}'}]")
    like = source or target
    used = {"scan": comm.rank + 1, "exclusive scan": comm.rank}.get(kind, comm.remote_size)
    gather = "gather" if kind == "reduce" else "all_gather"

    def start(async_op: bool) -> Any:
        inputs = (
            np.empty(comm.remote_size * like.nbytes, np.uint8) if like and (target or gather == "all_gather") else None
        )
        outcome = comm.context.run_bytes(name, gather, source and source.pack(), inputs, None, "", root, async_op)
        if like is None or target is None or inputs is None:
            return outcome
        blocks = np.split(inputs, comm.remote_size)[:used]
        return after(outcome, lambda _: _store(operator.fold(blocks, like), target, first), async_op)

    return start


def _store(result: Any, target: Region, first: int) -> None:
    start = first * target.typemap.size
    target.unpack(result[start : start + target.nbytes])
