"""The collectives as methods: on buffers, in all three variants, and on objects."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ...data.ops import SUM, Op
from ...data.pickling import from_block, pickle, serializer, to_block
from ...handles.base import PREDEFINED, Handle, unwrap
from ..state import Communicator
from . import data_movement, reductions
from .variants import all_variants

Fold = Callable[[Any, Any], Any]

_LARGEST_SHARED_PICKLE = 32768
"""Up to this size, every rank of an `allreduce` gets all inputs. Above it, only one rank does."""


class CollectiveCalls(Handle):
    Barrier, Ibarrier, Barrier_init = all_variants("Barrier", data_movement.barrier)
    Bcast, Ibcast, Bcast_init = all_variants("Bcast", data_movement.bcast)
    Gather, Igather, Gather_init = all_variants("Gather", data_movement.gather)
    Gatherv, Igatherv, Gatherv_init = all_variants("Gatherv", data_movement.gatherv)
    Scatter, Iscatter, Scatter_init = all_variants("Scatter", data_movement.scatter)
    Scatterv, Iscatterv, Scatterv_init = all_variants("Scatterv", data_movement.scatterv)
    Allgather, Iallgather, Allgather_init = all_variants("Allgather", data_movement.allgather)
    Allgatherv, Iallgatherv, Allgatherv_init = all_variants("Allgatherv", data_movement.allgatherv)
    Alltoall, Ialltoall, Alltoall_init = all_variants("Alltoall", data_movement.alltoall)
    Alltoallv, Ialltoallv, Alltoallv_init = all_variants("Alltoallv", data_movement.alltoallv)
    Alltoallw, Ialltoallw, Alltoallw_init = all_variants("Alltoallw", data_movement.alltoallw)
    Reduce, Ireduce, Reduce_init = all_variants("Reduce", reductions.reduce)
    Allreduce, Iallreduce, Allreduce_init = all_variants("Allreduce", reductions.allreduce)
    Reduce_scatter, Ireduce_scatter, Reduce_scatter_init = all_variants("Reduce_scatter", reductions.reduce_scatter)
    Reduce_scatter_block, Ireduce_scatter_block, Reduce_scatter_block_init = all_variants(
        "Reduce_scatter_block", reductions.reduce_scatter_block
    )

    barrier = Barrier

    def bcast(self, obj: Any, root: int = 0) -> Any:
        """Return a copy of rank `root`'s `obj` on every rank.

        >>> comm.bcast({"steps": 5} if comm.rank == 0 else None)
        {'steps': 5}
        """
        comm = self._state or self._live()
        if type(root) is int and 0 <= root < comm.size and not comm.inter:
            is_root = root == comm.rank
        else:
            root, is_root, _ = comm.roles(root)
        xs = [to_block(obj)] if is_root else None
        blocks = comm.context.run_byte_blocks("bcast", "broadcast", xs, None, root, False)
        return from_block(blocks[0]) if blocks else None

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        """Return the list of every rank's `sendobj` on rank `root`, and None on the others.

        >>> comm.bcast(comm.gather(comm.rank * 10))
        [0, 10]
        """
        return _gather(self._live(), "gather", sendobj, root)

    def scatter(self, sendobj: Iterable[Any] | None, root: int = 0) -> Any:
        """Return this rank's item of `sendobj`, which on rank `root` has one for each rank.

        >>> comm.scatter([0, 10]) == comm.rank * 10
        True
        """
        comm = self._live()
        root, is_root, _ = comm.roles(root)
        xs = [*map(to_block, objects_for_each(sendobj, comm.remote_size))] if is_root else None
        blocks = comm.context.run_byte_blocks("scatter", "scatter", xs, None, root, False)
        return from_block(blocks[0]) if blocks else None

    def allgather(self, sendobj: Any) -> list[Any]:
        """Return the list of every rank's `sendobj`.

        >>> comm.allgather(comm.rank * 10)
        [0, 10]
        """
        context, xs = (self._state or self._live()).context, [to_block(sendobj)]
        return [*map(from_block, context.run_byte_blocks("allgather", "all_gather", xs, None, 0, False))]

    def alltoall(self, sendobj: Iterable[Any] | None) -> list[Any]:
        """Send item i of `sendobj` to rank i, and return the list of the items that the ranks sent here.

        >>> comm.alltoall([comm.rank, comm.rank])
        [0, 1]
        """
        comm = self._live()
        xs = [*map(to_block, objects_for_each(sendobj, comm.remote_size))]
        return [*map(from_block, comm.context.run_byte_blocks("alltoall", "all_to_all", xs, None, 0, False))]

    def reduce(self, sendobj: Any, op: Op | Fold = SUM, root: int = 0) -> Any:
        """Return the fold of every rank's `sendobj` on rank `root`, and None on the others. `op` is an `Op` or a
        function of two objects.

        >>> comm.bcast(comm.reduce(comm.rank + 1))
        3
        """
        name, fold = _NAMED_FOLDS.get(("reduce", id(op))) or _named_fold("reduce", op)
        objects = _gather(self._live(), name, sendobj, root)
        return None if objects is None else functools.reduce(fold, objects)

    def allreduce(self, sendobj: Any, op: Op | Fold = SUM) -> Any:
        """Return the fold of every rank's `sendobj`. `op` is an `Op` or a function of two objects.

        >>> comm.allreduce(comm.rank + 1), comm.allreduce({comm.rank}, set.union)
        (3, {0, 1})
        """
        comm, data = self._state or self._live(), serializer.dumps(sendobj, serializer.protocol)
        name, fold = _NAMED_FOLDS.get(("allreduce", id(op))) or _named_fold("allreduce", op)
        shared = data if len(data) <= _LARGEST_SHARED_PICKLE or comm.inter else b""
        blocks = comm.context.run_byte_blocks(name, "all_gather", [shared], None, 0, False)
        if all(map(len, blocks)):
            return functools.reduce(fold, map(serializer.loads, blocks))
        blocks = comm.context.run_byte_blocks(name, "gather", [data], None, 0, False)
        xs = [pickle.dumps(functools.reduce(fold, map(serializer.loads, blocks)))] if comm.rank == 0 else None
        return serializer.loads(comm.context.run_byte_blocks(name, "broadcast", xs, None, 0, False)[0])


class IntraCollectiveCalls(CollectiveCalls):
    """Only an intracommunicator has these."""

    Scan, Iscan, Scan_init = all_variants("Scan", reductions.scan)
    Exscan, Iexscan, Exscan_init = all_variants("Exscan", reductions.exscan)

    def scan(self, sendobj: Any, op: Op | Fold = SUM) -> Any:
        """Return the fold by `op` of the `sendobj` of the ranks up to and including this one.

        >>> comm.allgather(comm.scan(5))
        [5, 10]
        """
        return _scan(self._live(), "scan", sendobj, op, self._state.rank + 1)

    def exscan(self, sendobj: Any, op: Op | Fold = SUM) -> Any:
        """Return the fold by `op` of the `sendobj` of the ranks before this one, or None on rank 0.

        >>> comm.allgather(comm.exscan(5))
        [None, 5]
        """
        return _scan(self._live(), "exscan", sendobj, op, self._state.rank)


def objects_for_each(objects: Iterable[Any] | None, count: int) -> list[Any]:
    listed = [None] * count if objects is None else list(objects)
    if len(listed) != count:
        raise ValueError(f"expected {count} items, one for each rank, not {len(listed)}")
    return listed


def _gather(comm: Communicator, name: str, obj: Any, root: int) -> list[Any] | None:
    root, is_root, is_member = comm.roles(root)
    blocks = comm.context.run_byte_blocks(name, "gather", [to_block(obj)] if is_member else None, None, root, False)
    return list(map(from_block, blocks)) if is_root else None


def _scan(comm: Communicator, call: str, obj: Any, op: Op | Fold, used: int) -> Any:
    name, fold = _named_fold(call, op)
    blocks = comm.context.run_byte_blocks(name, "all_gather", [pickle.dumps(obj)], None, 0, False)
    return functools.reduce(fold, map(serializer.loads, blocks[:used])) if used else None


_NAMED_FOLDS: dict[tuple[str, int], tuple[str, Fold]] = {}  # by the call and the id of a predefined op


def _named_fold(call: str, op: Op | Fold) -> tuple[str, Fold]:
    """Returns a name for the call and the op's function. The name includes the op, so that ranks must agree on it."""
    if not isinstance(op, Op):
        if not callable(op):
            raise TypeError(f"op must be an MPI.Op or a function of two objects, not {type(op).__name__}")
        return sys.intern(f"{call}[own]"), op
    operator = unwrap(op)
    named = sys.intern(f"{call}[{operator.name}]"), operator.on_objects
    if PREDEFINED.get(operator.name) is op:
        _NAMED_FOLDS[call, id(op)] = named
    return named
