"""This rank's part in one group: whether the group still works, and what to raise when it does not."""

import copy
import threading
import weakref
from typing import TYPE_CHECKING

from .._control.errors import DeadlockError, JobError
from .._control.protocol.records import CallHistory, Calls, Cause, Failure
from .._control.senders import on_own_thread
from .._engine.interface import WILDCARD, Fault
from .._engine.startup import native
from .descriptions import OBJECT, show, show_arrival
from .entry.context import Context
from .entry.labels import label_of_collective
from .entry.requests import Request
from .sites import call_site, site_of

if TYPE_CHECKING:
    from .runtime import Runtime

_CAUSES = {
    Fault.MISMATCH: Cause.MISMATCH,
    Fault.BUFFER_MISMATCH: Cause.BUFFER_MISMATCH,
    Fault.LOST: Cause.LOST,
    Fault.PEER_REVOKED: Cause.PEER_REVOKED,
}


class Membership:
    droppable_sends: frozenset[str] = frozenset()  # see `allow_dropping`

    def __init__(
        self, runtime: "Runtime", group: int, members: tuple[int, ...], timeout: float | None, holder: object
    ) -> None:
        """Once `holder` is gone, the program can start no more calls."""
        self.runtime, self.id, self.members, self.timeout = runtime, group, members, timeout
        self.placement = runtime.placement_of(members)
        self.rank = self.placement.rank
        self.closed = self._close_is_due = False
        self._holder = weakref.ref(holder)
        self._error: JobError | None = None
        self._explaining = threading.RLock()
        self.context = self._open_context()

    def _open_context(self) -> Context:
        engine, planner = self.runtime.engine, self.placement.planner
        if planner.native:
            context: Context = native.Context(engine, self.id, self.members, self, planner)
            return context
        from .entry.plain import PlainContext

        return PlainContext(engine, self, planner)

    def ranks_on_this_host(self) -> list[int]:
        hosts = self.context.planner.layout.hosts
        return [rank for rank, host in enumerate(hosts) if host == hosts[self.rank]]

    def require_open(self) -> None:
        self.runtime.require_own_process()
        if self.closed:
            raise ValueError("this group is closed")

    def require_usable(self, name: str) -> None:
        self.require_open()
        if self._error:
            raise _fresh(self._error)
        if failure := self.context.failure:
            raise self._explain(*failure, f"{name}()", call_site())

    def interrupted(self, request: Request, kind: type[BaseException]) -> None:
        """An exception has left a blocking collective. A retry would meet the peers' next call."""
        self._revoke(kind.__name__, request._number, request._text, request._site)

    def interrupted_between(self, text: str, kind: type[BaseException]) -> None:
        """An exception has left a call that is made of several transfers."""
        self.context.revoke()
        if not self.closed:
            self._revoke(kind.__name__, 0, text, call_site())

    def may_drop(self, request: Request) -> bool:
        assert request._failure
        peer_left = request._failure[0] in (Fault.LOST, Fault.PEER_REVOKED) and not self.context.failure
        return peer_left and not request._number and request._signature[0] in self.droppable_sends

    def error_of(self, request: Request) -> Exception:
        assert request._failure
        fault, peer, number = request._failure
        if not request._number and fault == Fault.BUFFER_MISMATCH and not self.context.failure:
            return ValueError(self._why_message_stays(request))
        if fault == Fault.NO_MEMORY:
            if number or request._number:
                self._revoke("MemoryError", number, request._text, request._site)
            return MemoryError(f"not enough memory for what arrives in {request._text}")
        if self.closed and not self._error:
            return ValueError(f"the group was closed before {request._text} was done")
        detail = (
            self._why_buffer_mismatch(request, peer)
            if fault == Fault.BUFFER_MISMATCH and number == request._number
            else ""
        )
        return self._explain(fault, peer, number, request._text, request._site, detail)

    def misfit(self, request: Request, detail: str) -> JobError:
        return self._report(Cause.BUFFER_MISMATCH, request._number, -1, request._text, request._site, detail)

    def time_out(self, request: Request) -> None:
        peer = next((rank for rank in request._needs() if rank != self.runtime.rank), -1)
        self._report(Cause.TIMEOUT, request._number, peer, request._text, request._site, f"{self.timeout:g}")

    def strand(self, request: Request) -> None:
        """Nobody is left who could send what the request waits for."""
        departures = [(self.context.departure(rank), rank) for rank in self.members if rank != self.runtime.rank]
        if request._envelope[0] == WILDCARD and departures and all(fault for fault, _ in departures):
            fault, peer = min(departures)
            self._explain(fault, peer, 0, request._text, request._site)
        elif not self.runtime.client:
            text = f"rank 0 waits for itself, and no other thread could send.\n  {request._site}  {request._text}"
            self.fail(DeadlockError(text, [0]))

    def fail(self, error: JobError) -> None:
        self._error = self._error or error
        self.runtime.has_had_trouble = True
        self.context.revoke()

    def history(self) -> CallHistory:
        calls, digest, runs = self.context.history()
        recent = []
        for first, repeats, check, signature, where, instruction in runs:
            label = label_of_collective(signature)
            recent.append(Calls(first, repeats, check, label.text, site_of(where, instruction), label.terms))
        return CallHistory(self.id, self.members, calls, digest, recent, self.context.failure is not None)

    def finish_requests(self) -> Exception | None:
        """Withdraw unmatched receives, and wait for the other requests, since peers count on them.

        Gives the error of a call that nobody waited for, but no `JobError` if the program knows of trouble.
        """
        if not self.context.retained() and not self.context.failure:
            return None
        knew = self.runtime.has_had_trouble
        for request in self._unfinished():
            request._withdraw()
        for request in self._unfinished():
            if not request._finished:
                self.runtime.waiter.wait([request], None)
        for request in self.context.retained():
            request._retire()
        failure = self.context.failure
        if knew or not failure or (failure[0] == Fault.REVOKED and not self._error):
            return next((request._error for request in self.context.retained() if request._error), None)
        calls = (run for run in self.history().recent if run.first <= failure[2] < run.first + run.repeats)
        return self._explain(*failure, *next(((run.text, run.site) for run in calls), ("close()", call_site())))

    def stop_waiting(self, error: BaseException | None = None) -> None:
        """Let unfinished requests go, so that an exception on its way out is not held up by them.

        A `JobError` from any group stops the members at different calls, which must not count as a mismatch at exit.
        """
        if (self._unfinished() or isinstance(error, JobError)) and not (self.closed or self.runtime.forked):
            self.context.revoke()

    def close(self) -> None:
        if self.closed or self.runtime.forked:
            return
        if self.runtime.stopped:
            self.closed = True
        elif on_own_thread():  # in a finalizer, on a thread that all others need and that must not wait
            self._close_is_due = True
        else:
            error = self.finish_requests()
            self._free()
            if error:
                raise error

    def close_if_dropped(self) -> None:
        """Never waits, and leaves a group open whose error the exit has yet to report."""
        if self._close_is_due:
            for request in self._unfinished():
                request._withdraw()
        elif self._holder() is not None:
            return
        if self._unfinished() or (self.context.failure and not self._error):
            return
        for request in self.context.retained():
            request._retire()
        if not self.context.retained():
            self._free()

    def _free(self) -> None:
        history = self.history()
        if not self.closed:  # a signal's handler or a finalizer may have done it meanwhile
            self.closed = True
            self.context.close()
            self.runtime.forget(history)

    def _unfinished(self) -> list[Request]:
        return [request for request in self.context.retained() if not request._finished]

    def _why_buffer_mismatch(self, request: Request, peer: int) -> str:
        description, nbytes, out = request._mismatched_buffer()
        route = request._signature[0]
        sender = "the root" if route.from_root else f"rank {self.members.index(peer)}"
        held = show(out.dtype, out.shape) if description else f"{memoryview(out).nbytes} bytes"
        return f"out is {held}, but {sender} sent {show_arrival(description, nbytes)}."

    def _why_message_stays(self, request: Request) -> str:
        (description, nbytes, out), (sender, tag) = request._mismatched_buffer(), request._envelope
        if description.startswith(OBJECT):
            remedy = "only recv_object takes it"
        else:
            remedy = "only recv takes it" if out is None else f"out is {show(out.dtype, out.shape)}"
        sent = f"rank {self.members.index(sender)} sent {show_arrival(description, nbytes)} with tag {tag}"
        return f"{sent}, but {remedy}; the message stays"

    def _explain(self, fault: int, peer: int, number: int, text: str, site: str, detail: str = "") -> JobError:
        self.runtime.end_leftover_thread()
        if fault in _CAUSES:
            error = self._report(_CAUSES[Fault(fault)], number, peer, text, site, detail)
            self.runtime.end_leftover_thread()  # the program may have ended while we asked
            return error
        with self._explaining:
            reason = "MemoryError" if fault == Fault.NO_MEMORY else "an interruption"
            self._revoke(reason, number, text, site)
            assert self._error
            return _fresh(self._error)

    def _revoke(self, reason: str, number: int, text: str, site: str) -> None:
        with self._explaining:
            if not self._error:
                advice = "Only shrink() and close() work on it now."
                self.fail(
                    JobError(
                        f"this group was revoked after {reason} in {text} at {site}. {advice}", [self.runtime.rank]
                    )
                )
                self.runtime.explain(Failure(Cause.LOCAL, self.id, self.members, number, -1, text, site, reason))

    def _report(self, cause: Cause, number: int, peer: int, text: str, site: str, detail: str = "") -> JobError:
        with self._explaining:
            if self._error:
                return _fresh(self._error)
            self.context.revoke()
            error = self.runtime.explain(Failure(cause, self.id, self.members, number, peer, text, site, detail))
            self._error = self._error or error
            return self._error


def _fresh(error: JobError) -> JobError:
    """The error itself until it has been raised, which is how the client knows that the program saw it."""
    return copy.copy(error) if error.__traceback__ else error
