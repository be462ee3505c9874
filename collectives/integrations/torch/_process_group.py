"""torch's ProcessGroup, on a Group. torch fixes the methods' names."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch.distributed

from ... import ANY, Group, JobError, MismatchError
from ._arguments import (
    Array,
    form,
    joined_shape,
    one_each,
    only,
    op_of,
    readable,
    require_joined,
    require_like,
    root_of,
    split,
    writable,
)
from ._internals import abort, call_site, check_op, leave_job, revoke
from ._work import Backlog, Work

Tensors = Sequence[Any]
_KEPT_COUNTS = 64


class _Call(NamedTuple):
    """A collective whose arguments have been checked."""

    start: Callable[..., Any]
    deliver: Callable[[Any], None] | None = None  # copies the result to where the Group could not write it


class ProcessGroup(torch.distributed.ProcessGroup):  # type: ignore[misc]
    def __init__(self, group: Group, timeout: float, owns_job: bool = False) -> None:
        """With `owns_job`, this process joined a job for the sake of this group, and leaves it with the group."""
        super().__init__(group.rank, group.size)
        self._group, self._size, self._owns_job = group, group.size, owns_job
        self._backlog = Backlog()
        # DDP's join() counts the ranks, hands the Work to C++ and drops it, which would leave C++ without our methods.
        self._counts: deque[Work] = deque(maxlen=_KEPT_COUNTS)
        self._name = self._description = ""
        group.timeout = timeout

    # Collectives.

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        work = self.allreduce_coalesced([only(tensors)], opts)
        if work._requests and work._tensors[0].numel() == 1:
            self._counts.append(work)
        return work

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        op, calls = op_of(opts), []
        for tensor in tensors:
            x = writable(tensor, "the tensor")
            if len(tensors) > 1:
                check_op(op, x.dtype)  # refuse all or none
            calls.append(_Call(partial(self._group.all_reduce, x, op, out=x)))
        return self._run(opts, tensors, calls)

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor, root = only(tensors), root_of(opts)
        x = readable(tensor) if root == self._group.rank else writable(tensor, "the tensor")
        out = x if x.flags.c_contiguous or root != self._group.rank else None
        return self._run(opts, [tensor], [_Call(partial(self._group.broadcast, x, root, out=out))])

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        x = writable(only(tensors), "the tensor")
        return self._run(opts, tensors, [_Call(partial(self._group.reduce, x, op_of(opts), root_of(opts), out=x))])

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self._run(opts, only(outputs), [self._all_gather(only(outputs), only(inputs))])

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        """`outputs` has a list for each rank, with a tensor for each input."""
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            raise ValueError(f"each list in output_tensor_lists needs {len(inputs)} tensors, one for each input")
        calls = [self._all_gather([of_rank[index] for of_rank in outputs], x) for index, x in enumerate(inputs)]
        return self._run(opts, [tensor for of_rank in outputs for tensor in of_rank], calls)

    def all_gather_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        calls = []
        for out, x in zip(map(writable, outputs), map(readable, inputs), strict=True):
            require_joined(out, x, self._size, ("the output", "the input"))
            calls.append(_filling(out, joined_shape(x, self._size), partial(self._group.all_gather, x)))
        return self._run(opts, outputs, calls)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        x, root = readable(only(inputs)), root_of(opts)
        start = partial(self._group.gather, x, root)
        if root != self._group.rank:
            return self._run(opts, [], [_Call(start)])
        targets = [writable(tensor) for tensor in one_each(only(outputs), "gather_list", self._size)]
        require_like(x, targets, "gather_list")
        return self._run(opts, only(outputs), [_Call(start, partial(_deal_out, targets))])

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        out, root, joined = writable(only(outputs)), root_of(opts), None
        if root == self._group.rank:
            blocks = [readable(tensor) for tensor in one_each(only(inputs), "scatter_list", self._size)]
            require_like(out, blocks, "scatter_list")
            joined = _join(blocks)
        return self._run(opts, outputs, [_Call(partial(self._group.scatter, joined, root, out=np.atleast_1d(out)))])

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        out, op = writable(only(outputs)), op_of(opts)
        blocks = [readable(tensor) for tensor in one_each(only(inputs), "input_list", self._size)]
        require_like(out, [blocks[self._group.rank]], "input_list")
        if _all_alike(blocks):
            calls = [_Call(partial(self._group.reduce_scatter, _join(blocks), op, out=np.atleast_1d(out)))]
        else:
            calls = [_Call(partial(self._group.reduce, x, op, root, out=out)) for root, x in enumerate(blocks)]
        return self._run(opts, outputs, calls)

    def reduce_scatter_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        op, calls = op_of(opts), []
        for out, x in zip(map(writable, outputs), map(readable, inputs), strict=True):
            require_joined(x, out, self._size, ("the input", "the output"))
            check_op(op, x.dtype)
            joined = x.reshape(joined_shape(out, self._size))
            calls.append(_Call(partial(self._group.reduce_scatter, joined, op, out=np.atleast_1d(out))))
        return self._run(opts, outputs, calls)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        targets = [writable(tensor) for tensor in one_each(outputs, "output_tensor_list", self._size)]
        blocks = [readable(tensor) for tensor in one_each(inputs, "input_tensor_list", self._size)]
        deliver = partial(self._deliver_blocks, "all_to_all", call_site(), targets)
        return self._run(opts, outputs, [_Call(partial(self._group.all_to_all_v, blocks), deliver)])

    def all_to_all_single(
        self, output: Any, input: Any, output_splits: Sequence[int], input_splits: Sequence[int], opts: Any = None
    ) -> Work:
        """Always on blocks of any form, since a rank with equal splits cannot know that the others have them too."""
        targets = split(writable(output), output_splits, "output_split_sizes", self._size)
        blocks = split(readable(input), input_splits, "input_split_sizes", self._size)
        deliver = partial(self._deliver_blocks, "all_to_all_single", call_site(), targets, any_shape=True)
        return self._run(opts, [output], [_Call(partial(self._group.all_to_all_v, blocks), deliver)])

    def barrier(self, opts: Any = None) -> Work:
        """As in gloo, the collectives that were started before it have filled their tensors once it is done."""
        limit = opts.timeout.total_seconds() if opts is not None and opts.timeout > timedelta(0) else None
        if limit is None:
            work = self._run(opts, [], [_Call(self._group.barrier)])
        else:
            work = Work([], [self._group.barrier(async_op=True)], self._backlog, (self._group, limit))
            self._backlog.add(work)
        self._backlog.settle()
        return work

    # Messages. torch does not tell whether the caller will wait at once.

    def send(self, tensors: Tensors, dest: int, tag: int = 0) -> Work:
        return Work(tensors, [self._group.isend(readable(only(tensors)), dest, tag)])

    def recv(self, tensors: Tensors, source: Any, tag: int = 0) -> Work:
        return Work(
            tensors,
            [self._group.irecv(source, tag, out=writable(only(tensors), "the tensor"), status=True)],
            deliveries=[_require_message],
        )

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, ANY, tag)

    # The group itself.

    def shutdown(self) -> None:
        self._group.__exit__(*sys.exc_info())  # an exception on its way out does not wait for unfinished calls
        self._backlog.settle()
        if self._owns_job:
            leave_job(self._group)

    def abort(self) -> None:
        abort(self._group, JobError("this process group was aborted", [self._group.ranks[self._group.rank]]))
        self.shutdown()

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.timeout = timeout.total_seconds()

    def getBackendName(self) -> str:
        return "collectives"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _start_coalescing(self, device: Any) -> NoReturn:
        raise ValueError("the collectives backend does not support the device argument of _coalescing_manager")

    def _run(self, opts: Any, tensors: Tensors, calls: Sequence[_Call]) -> Work:
        if not getattr(opts, "asyncOp", True):  # a blocking call costs far less than a request
            for start, deliver in calls:
                result = start()
                if deliver:
                    deliver(result)
            return Work(tensors)
        requests = [call.start(async_op=True) for call in calls]
        work = Work(tensors, requests, self._backlog, deliveries=[call.deliver for call in calls])
        self._backlog.add(work)
        return work

    def _all_gather(self, outputs: Tensors, input: Any) -> _Call:
        x, targets = readable(input), [writable(tensor) for tensor in one_each(outputs, "tensor_list", self._size)]
        require_like(x, [targets[self._group.rank]], "tensor_list")
        if _all_alike(targets):
            return _Call(partial(self._group.all_gather, x), partial(_deal_out, targets))
        deliver = partial(self._deliver_blocks, "all_gather", call_site(), targets)
        return _Call(partial(self._group.all_gather_v, x), deliver)

    def _deliver_blocks(
        self, name: str, site: str, targets: Sequence[Array], blocks: Sequence[Array], any_shape: bool = False
    ) -> None:
        """The Group took blocks of any form, so we check here that they are what the caller expects."""
        ranks, me = self._group.ranks, self._group.ranks[self._group.rank]
        for sender, target, block in zip(ranks, targets, blocks, strict=True):
            if block.dtype != target.dtype or (block.size != target.size if any_shape else block.shape != target.shape):
                error = MismatchError(
                    f"rank {me} expects {form(target)} from rank {sender}, which sent {form(block)}.\n"
                    f"  rank {me}  {site}  {name}\n"
                    "Each output must have the size and dtype of what its rank sends. Exchange the sizes first.",
                    {me, sender},
                )
                revoke(self._group, "MismatchError", name, site)
                raise error
            target[...] = block.reshape(target.shape)


def _require_message(received: Any) -> None:
    if received is None:
        raise ValueError("the group was closed before irecv was done")


def _all_alike(arrays: Sequence[Array]) -> bool:
    return len({(array.dtype, array.shape) for array in arrays}) == 1


def _join(blocks: Sequence[Array]) -> Array:
    return np.concatenate([np.atleast_1d(block) for block in blocks])


def _deal_out(targets: Sequence[Array], joined: Array) -> None:
    for target, block in zip(targets, joined.reshape(len(targets), *targets[0].shape), strict=True):
        target[...] = block


def _filling(out: Array, shape: tuple[int, ...], start: Callable[..., Any]) -> _Call:
    """For a result of `shape`, whose elements go to `out` in order."""
    if out.flags.c_contiguous:
        return _Call(partial(start, out=out.reshape(shape)))
    return _Call(start, lambda result: np.copyto(out, result.reshape(out.shape)))
