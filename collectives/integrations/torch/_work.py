"""torch's handle on a call, and the threads that complete its future while nobody waits."""

import atexit
import copy
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from time import monotonic
from types import TracebackType
from typing import Any, Self

import torch
import torch.distributed

from ... import Group, JobError, Request, wait_all
from ..._control.senders import count_as_own, on_own_thread, own_thread
from ._calls import Call
from ._compiling import never_compiled
from ._profiling import Event

_EXIT_SECONDS = 1.0  # for callbacks that still run when the program ends
_exiting = threading.Event()
_CALLING_BACK = "torch future callbacks"
_NO_CALLERS = TracebackType(None, (_ for _ in ()).gi_frame, 0, 0)  # type: ignore[attr-defined]


class WorkTimeoutError(TimeoutError, RuntimeError):
    """`Work.wait(timeout)` expired, and the call goes on. torch's users expect a RuntimeError."""


@never_compiled
class Work(torch.distributed.Work):  # type: ignore[misc]
    """Calls that fill `tensors`. Until `start`, it stands for blocking ones, which are done already."""

    limit: tuple[Group, float] | None = None  # seconds that take the place of this group's time limit
    requests: Sequence[Request] = ()
    backlog: "Backlog | None" = None
    settled = True
    _error: Exception | None = None
    _future: Any = None

    def __init__(self, tensors: Sequence[Any]) -> None:
        super().__init__()
        self._tensors = list(tensors)

    def start(self, calls: Sequence[Call], event: Event | None) -> Self:
        try:
            self.requests = [start() for start, _ in calls]
        except JobError as error:
            raise take_over(error) from None
        self._deliveries, self._event = [deliver for _, deliver in calls], event
        self._settling = threading.RLock()
        self.settled = False
        return self

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.settled:
            if timeout and timeout.total_seconds() > 0 and not self._done_within(timeout.total_seconds()):
                raise WorkTimeoutError(f"{self.requests[-1]} is not done after {timeout.total_seconds():g} s")
            self.settle()
        if self.backlog:
            self.backlog.settle()
        if self._future is not None:
            self.keep_promise()
        if self._error:
            raise copy.copy(self._error)
        if self._future is not None:
            self._future.wait()  # another thread may be just about to complete it
        return True

    def is_completed(self) -> bool:
        if not self.settled and all(request.done() for request in self.requests):
            self.settle()
        return self.settled

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._error if self.is_completed() else None

    def result(self) -> list[Any]:
        self.wait()
        return self._tensors

    def _source_rank(self) -> int:
        self.wait()
        source: int = self.requests[0].wait()[1].source
        return source

    source_rank = _source_rank

    def get_future(self) -> Any:
        if self._future is None:
            promise = torch.futures.Future()
            # `set_exception` only stores a value, which C++ would take for a result. An error in `then` is a real one.
            self._promises = [promise]  # for whichever thread pops it
            self._future = promise.then(torch.futures.Future.value)
            asker = _asker_in_backward()
            if self.is_completed():
                self.keep_promise()
            elif not _is_ddp_between_layers(asker):
                (self.backlog or Backlog(self)).watch(self)
            if asker.startswith("torch."):
                # DDP would wait for the future in C++, where Ctrl-C does not reach, no deadlock can be proved, and an
                # error loses its type. It does so when the backward pass ends, so we wait there first.
                torch.autograd.Variable._execution_engine.queue_callback(self.wait)
        return self._future

    def _done_within(self, seconds: float) -> bool:
        with suppress(Exception):  # `settle` finds an error again
            wait_all(self.requests, seconds)
        return all(request.done() for request in self.requests)

    def settle(self) -> None:
        """Block until the tensors are filled or the call has failed."""
        try:
            results = self._results()
            with self._settling:
                for deliver, result in zip(self._deliveries, results, strict=False):
                    if deliver:
                        deliver(result)
                self._deliveries = []
        except Exception as error:
            if not all(request.done() for request in self.requests) and not on_own_thread():
                raise  # from a signal's handler; the call goes on
            self._error = self._error or take_over(error)
        with self._settling:
            event, self._event = self._event, None
            if event:
                event.end()
        self.settled = True

    def _results(self) -> list[Any]:
        if self.limit is None:
            return [request.wait() for request in self.requests]
        group, seconds = self.limit
        usual, group.timeout = group.timeout, seconds
        try:
            return [request.wait() for request in self.requests]
        finally:
            group.timeout = usual

    def keep_promise(self) -> None:
        """Complete the future, and so run its callbacks, unless another thread has."""
        try:
            promise = self._promises.pop()
        except IndexError:
            return
        if self._error:
            promise.set_exception(error := copy.copy(self._error))
            error.__traceback__ = error.__context__ = None  # the future has raised it, and keeps it: see `take_over`
        else:
            promise.set_result(self._tensors)


class Backlog:
    """Works that finish in order, as the collectives of one group do.

    While one of them has an open future, one thread waits for the oldest. It starts a successor before it runs any
    callback, so that a callback may wait for another future.
    """

    def __init__(self, *works: Work) -> None:
        self._works = deque(works)
        self._watched: list[Work] = []
        self._lock = threading.RLock()

    def add(self, work: Work) -> None:
        with self._lock:
            self.settle()
            self._works.append(work)
            work.backlog = self

    def settle(self) -> None:
        """Let finished calls deliver into their tensors, even if nobody waits for them."""
        with self._lock:
            while self._works and self._works[0].is_completed():
                self._works.popleft()

    def watch(self, work: Work) -> None:
        with self._lock:
            self._watched.append(work)
            if len(self._watched) == 1:
                self._start_thread()

    def _start_thread(self) -> None:
        own_thread(self._complete_one, "futures").start()

    def _complete_one(self) -> None:
        while True:
            _stop_at_exit()
            with self._lock:
                self.settle()
                if done := next((work for work in self._watched if work.settled), None):
                    self._watched.remove(done)
                    if self._watched:
                        self._start_thread()
                    break
                oldest = self._works[0]
            oldest.settle()
        # Callbacks are the program's code and may send, so no deadlock may be proved while they run.
        threading.current_thread().name = _CALLING_BACK
        count_as_own(threading.current_thread(), False)
        _stop_at_exit()
        done.keep_promise()


def take_over(error: Exception) -> Exception:
    """A copy to raise in place of an error that a Group or Request keeps, which lets go of the frames it came through.

    Those hold the DDP wrapper, whose C++ part holds our objects in turn. The collector cannot see that cycle, so the
    wrapper would live for ever. Some traceback must stay, which tells the job that the program has seen the error.
    """
    error.__traceback__, error.__context__ = _NO_CALLERS, None
    return copy.copy(error)


def _asker_in_backward() -> str:
    """The module that called our caller, if a backward pass is under way."""
    asker = sys._getframe(1).f_back
    return asker.f_globals.get("__name__", "") if asker and torch._C._current_graph_task_id() != -1 else ""


def _is_ddp_between_layers(asker: str) -> bool:
    """Such a future needs no thread: the engine moves the data, and DDP looks only after our own wait for it.

    DDP's reducer is C++, so the nearest Python frame is the one that began the pass. With a static graph it also asks
    once the pass has ended, and then waits at once.
    """
    return asker == "torch.autograd.graph" and torch._C._current_autograd_node() is not None


def _stop_at_exit() -> None:
    """Python aborts if it has to end a thread that is inside torch, so none may enter it now."""
    if _exiting.is_set():
        threading.current_thread().name = "collectives-stopped"
        count_as_own(threading.current_thread())
        threading.Event().wait()


@atexit.register
def _let_callbacks_finish() -> None:
    _exiting.set()
    deadline = monotonic() + _EXIT_SECONDS
    for thread in threading.enumerate():
        if thread.name == _CALLING_BACK:
            thread.join(max(0.0, deadline - monotonic()))
