"""torch's Backend, on a Group. torch fixes the methods' names."""

import sys
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed
from torch._C import _distributed_c10d as c10d

from ... import ANY, Group, JobError
from ._arguments import NO_TIME, is_blocking, only, op_of, root_of
from ._calls import Call, Calls
from ._compiling import never_compiled
from ._internals import abort, call_site, leave_job, plain_view, revoke
from ._profiling import Event, is_profiling
from ._sparse import sparse_all_reduce
from ._work import Backlog, Work, take_over

Tensors = Sequence[Any]
TORCH_CALLS_PYTHON_BACKENDS = torch.__version__ >= (2, 14)
_KEPT_COUNTS = 64
# As with NCCL, torch's own functions need no Work for a blocking call, and making one takes a fifth of a small call.
_TAKES_NONE_FOR_DONE = vars(torch.distributed.distributed_c10d)


class _BackendOfOlderTorch:
    """What torch's Python code asks of its Backend class, from which Python cannot derive before 2.14."""

    def __init__(self, rank: int, size: int) -> None:
        self._place = rank, size

    def rank(self) -> int:
        return self._place[0]

    def size(self) -> int:
        return self._place[1]

    def supports_tensor_alloc(self, device: Any) -> bool:
        return False


_Base: Any = c10d.Backend if TORCH_CALLS_PYTHON_BACKENDS else _BackendOfOlderTorch


@never_compiled
class Backend(_Base):  # type: ignore[misc]
    supports_coalescing = supports_splitting = supports_shrinking = supports_time_estimate = False
    supports_reconfigure = supports_window = False

    def __init__(self, name: str, group: Group, owns_job: bool) -> None:
        """Under the name "gloo", ranks need not agree on shapes. With `owns_job`, `shutdown` also leaves the job."""
        super().__init__(group.rank, group.size)
        self.group, self.owns_job, self._name = group, owns_job, name
        self._calls, self.backlog = Calls(group, any_shape=name == "gloo"), Backlog()
        # DDP's join() counts the ranks, hands the Work to C++ and drops it, which would leave C++ without our methods.
        self._counts: deque[Work] = deque(maxlen=_KEPT_COUNTS)

    # Collectives. Every argument is checked before the first of them starts.

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work | None:
        tensor, op = only(tensors), op_of(opts)
        # Losses and counters are small and frequent. For them, making a Call would take as long as all the rest.
        if is_blocking(opts) and op != "mean" and not is_profiling() and (x := plain_view(tensor)) is not None:
            x = self._calls.as_sent(x)
            try:
                self.group.all_reduce(x, op, out=x)
            except JobError as error:
                raise take_over(error) from None
            return None if sys._getframe(1).f_globals is _TAKES_NONE_FOR_DONE else Work([tensor])
        tensors = [tensor]
        if tensor.is_sparse:
            return self._run("sparse_all_reduce", opts, tensors, tensors, sparse_all_reduce(self.group, tensor, op))
        work = self._run("all_reduce", opts, tensors, tensors, [self._calls.all_reduce(tensor, op)])
        if work.requests and tensor.numel() == 1:
            self._counts.append(work)
        return work

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._run("all_reduce", opts, tensors, tensors, self._calls.all_reduce_each(tensors, op_of(opts)))

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        tensors = [only(tensors)]
        return self._run("broadcast", opts, tensors, tensors, [self._calls.broadcast(tensors[0], root_of(opts))])

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        tensors = [only(tensors)]
        return self._run("reduce", opts, tensors, tensors, [self._calls.reduce(tensors[0], op_of(opts), root_of(opts))])

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        targets, input = _only_list(outputs), only(inputs)
        return self._run("all_gather", opts, [input], targets, [self._calls.all_gather(targets, input)])

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        """`outputs` has a list for each rank, with a tensor for each input."""
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            raise ValueError(f"each list in output_tensor_lists needs {len(inputs)} tensors, one for each input")
        calls = [self._calls.all_gather([of_rank[index] for of_rank in outputs], x) for index, x in enumerate(inputs)]
        return self._run("all_gather", opts, inputs, [tensor for of_rank in outputs for tensor in of_rank], calls)

    def all_gather_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        calls = [self._calls.all_gather_single(*pair) for pair in zip(outputs, inputs, strict=True)]
        return self._run("all_gather", opts, inputs, outputs, calls)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        input, root = only(inputs), root_of(opts)
        targets = _only_list(outputs) if root == self.group.rank else []
        return self._run("gather", opts, [input], targets, [self._calls.gather(targets, input, root)])

    def gather_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        return self._run("gather", opts, [input], [output], [self._calls.gather_single(output, input, root_of(opts))])

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        output, root = only(outputs), root_of(opts)
        blocks = _only_list(inputs) if root == self.group.rank else []
        return self._run("scatter", opts, blocks, [output], [self._calls.scatter(output, blocks, root)])

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        output, blocks = only(outputs), _only_list(inputs)
        calls = self._calls.reduce_scatter(output, blocks, op_of(opts))
        return self._run("reduce_scatter", opts, blocks, [output], calls)

    def reduce_scatter_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        calls = [self._calls.reduce_scatter_single(*pair, op_of(opts)) for pair in zip(outputs, inputs, strict=True)]
        return self._run("reduce_scatter", opts, inputs, outputs, calls)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._run("all_to_all", opts, inputs, outputs, [self._calls.all_to_all(outputs, inputs)])

    def all_to_all_single(
        self, output: Any, input: Any, output_splits: Sequence[int], input_splits: Sequence[int], opts: Any = None
    ) -> Work:
        call = self._calls.all_to_all_single(output, input, output_splits, input_splits)
        return self._run("all_to_all", opts, [input], [output], [call])

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Work:
        """As in gloo, the collectives that were started before it have filled their tensors once it is done."""
        if limit := opts if isinstance(opts, timedelta) else timeout:
            opts = c10d.BarrierOptions()
            opts.timeout = limit
        work = self._run("barrier", opts, [], [], [(self.group.barrier, None)])
        self.backlog.settle()
        return work

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """The report of a `JobTimeoutError` always names all late ranks. From C++, `timeout` is within options."""
        limit = getattr(timeout, "timeout", timeout)
        # To torch's other calls, a limit of zero means none.
        self.barrier(timeout=timedelta(milliseconds=1) if limit == NO_TIME else limit).wait()

    # Messages. torch does not tell whether the caller will wait at once.

    def send(self, tensors: Tensors, dest: int, tag: int = 0) -> Work:
        return self._post("send", tensors, self._calls.isend(only(tensors), dest, tag))

    def recv(self, tensors: Tensors, source: int, tag: int = 0) -> Work:
        return self._post("recv", tensors, self._calls.irecv(only(tensors), source, tag))

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self._post("recvAnySource", tensors, self._calls.irecv(only(tensors), ANY, tag))

    # The backend itself.

    def shutdown(self) -> None:
        self.group.__exit__(*sys.exc_info())  # an exception on its way out does not wait for unfinished calls
        self.backlog.settle()
        if self.owns_job:
            leave_job(self.group)

    def abort(self) -> None:
        abort(self.group, JobError("this process group was aborted", [self.group.ranks[self.group.rank]]))
        self.shutdown()

    def set_timeout(self, timeout: timedelta) -> None:
        self.group.timeout = timeout.total_seconds()

    @property
    def options(self) -> Any:
        return c10d.Backend.Options(self._name, timedelta(seconds=self.group.timeout or 0))

    def name(self) -> str:
        return self._name

    _get_backend_name = name

    def getBackendName(self) -> str:
        """What C++ sees. DDP's logger would cast a backend that is named gloo to gloo's class."""
        return "collectives"

    def _run(self, title: str, opts: Any, inputs: Tensors, outputs: Tensors, calls: Sequence[Call]) -> Work:
        """`title` and `inputs` are for torch's profiler. `opts` may also be a bare op or root, or None."""
        event = Event(f"{self._name}:{title}", inputs) if is_profiling() else None
        blocks = is_blocking(opts)
        try:
            if blocks:
                for start, deliver in calls:
                    result = start()
                    if deliver:
                        deliver(result)
                return Work(outputs)
            work = Work(outputs).start([(partial(start, async_op=True), deliver) for start, deliver in calls], event)
        except JobError as error:
            raise take_over(error) from None
        except BaseException as error:
            if len(calls) > 1:  # peers may have a part of this call, and would take the next one for the rest
                revoke(self.group, type(error).__name__, title, call_site())
            raise
        finally:
            if blocks and event:
                event.end()
        if (limit := getattr(opts, "timeout", NO_TIME)) > NO_TIME:
            work.limit = self.group, limit.total_seconds()
        self.backlog.add(work)
        return work

    def _post(self, title: str, tensors: Tensors, call: Call) -> Work:
        return Work(tensors).start([call], Event(f"{self._name}:{title}", tensors) if is_profiling() else None)


def _only_list(lists: Sequence[Any]) -> Tensors:
    """ProcessGroup's own methods take a list of tensors as it is, or within a list."""
    return lists if lists and isinstance(lists[0], torch.Tensor) else list(only(lists))
