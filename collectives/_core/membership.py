"""This rank's part in one group: whether the group still works, and what to raise when it does not."""

import copy
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from .._control.errors import DeadlockError, JobError
from .._control.protocol.records import CallHistory, Calls, Cause, Failure
from .._control.senders import on_own_thread
from .._engine.interface import WILDCARD, Fault
from .._engine.startup import native
from .data.type_headers import OBJECT, show, show_arrival
from .entry.context import Context
from .entry.labels import label_of_collective
from .entry.request_state import RequestState
from .sites import call_site, site_of

if TYPE_CHECKING:
    from .runtime import Runtime

_Result = TypeVar("_Result")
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

    def interrupted(self, request: RequestState, kind: type[BaseException]) -> None:
        """An exception has left a blocking collective. A retry would meet the peers' next call."""
        self.revoke(kind.__name__, request.number, request.text, request.site)

    def interrupted_between(self, text: str, kind: type[BaseException]) -> None:
        """An exception has left a call that is made of several transfers."""
        self.context.revoke()
        if not self.closed:
            self.revoke(kind.__name__, 0, text, call_site())

    def as_one_call(self, text: str, transfers: Callable[[], _Result]) -> _Result:
        """Run the transfers of one call. After an exception between them, a retry would meet the peers' next one."""
        self.require_usable(text.partition("(")[0])
        try:
            return transfers()
        except BaseException as error:
            self.interrupted_between(text, type(error))
            raise

    def revoke(self, reason: str, number: int, text: str, site: str) -> None:
        """Fail the group on every member, with a report that names `reason` and the call `text` at `site`."""
        with self._explaining:
            if not self._error:
                news = f"this group was revoked after {reason} in {text} at {site}."
                self.fail(JobError(f"{news} Only shrink() and close() work on it now.", [self.runtime.rank]))
                self.runtime.explain(Failure(Cause.LOCAL, self.id, self.members, number, -1, text, site, reason))

    def may_drop(self, request: RequestState) -> bool:
        assert request.failure
        peer_left = request.failure[0] in (Fault.LOST, Fault.PEER_REVOKED) and not self.context.failure
        return peer_left and not request.number and request.signature[0] in self.droppable_sends

    def error_of(self, request: RequestState) -> Exception:
        assert request.failure
        fault, peer, number = request.failure
        if not request.number and fault == Fault.BUFFER_MISMATCH and not self.context.failure:
            return ValueError(self._why_message_stays(request))
        if fault == Fault.NO_MEMORY:
            if number or request.number:
                self.revoke("MemoryError", number, request.text, request.site)
            return MemoryError(f"not enough memory for what arrives in {request.text}")
        if self.closed and not self._error:
            return ValueError(f"the group was closed before {request.text} was done")
        detail = (
            self._why_buffer_mismatch(request, peer)
            if fault == Fault.BUFFER_MISMATCH and number == request.number
            else ""
        )
        return self._explain(fault, peer, number, request.text, request.site, detail)

    def report_out_mismatch(self, request: RequestState, detail: str) -> JobError:
        return self._report(Cause.BUFFER_MISMATCH, request.number, -1, request.text, request.site, detail)

    def time_out(self, request: RequestState) -> None:
        peer = next((rank for rank in request.needs() if rank != self.runtime.rank), -1)
        self._report(Cause.TIMEOUT, request.number, peer, request.text, request.site, f"{self.timeout:g}")

    def fail_without_senders(self, request: RequestState) -> None:
        """Fail the group, as no rank is left that could send what the request waits for."""
        departures = [(self.context.departure(rank), rank) for rank in self.members if rank != self.runtime.rank]
        if request.envelope[0] == WILDCARD and departures and all(fault for fault, _ in departures):
            fault, peer = min(departures)
            self._explain(fault, peer, 0, request.text, request.site)
        elif not self.runtime.client:
            text = f"rank 0 waits for itself, and no other thread could send.\n  {request.site}  {request.text}"
            self.fail(DeadlockError(text, [0]))

    def fail(self, error: JobError) -> None:
        self._error = self._error or error
        self.runtime.has_seen_failure = True
        self.context.revoke()

    def history(self) -> CallHistory:
        calls, digest, runs = self.context.history()
        recent = []
        for first, repeats, check, signature, where, instruction in runs:
            label = label_of_collective(signature)
            site = site_of(where, instruction)
            recent.append(Calls(first, repeats, check, label.text, site, label.terms, label.shape, label.axis))
        return CallHistory(self.id, self.members, calls, digest, recent, self.context.failure is not None)

    def finish_requests(self) -> Exception | None:
        """Withdraw unmatched receives, and wait for the other requests, since peers count on them.

        Returns the error of a call that nobody waited for, but no `JobError` if the program has already seen one.
        """
        if not self.context.retained() and not self.context.failure:
            return None
        knew = self.runtime.has_seen_failure
        for request in self._unfinished():
            request.withdraw()
        for request in self._unfinished():
            if not request.finished:
                self.runtime.waiter.wait([request], None)
        for request in self.context.retained():
            request.retire()
        failure = self.context.failure
        if knew or not failure or (failure[0] == Fault.REVOKED and not self._error):
            return next((request.error for request in self.context.retained() if request.error), None)
        calls = (run for run in self.history().recent if run.first <= failure[2] < run.first + run.repeats)
        return self._explain(*failure, *next(((run.text, run.site) for run in calls), ("close()", call_site())))

    def stop_waiting(self, error: BaseException | None = None) -> None:
        """Cancel unfinished requests, so that they do not hold up an exception that is being raised.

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
                request.withdraw()
        elif self._holder() is not None:
            return
        if self._unfinished() or (self.context.failure and not self._error):
            return
        for request in self.context.retained():
            request.retire()
        if not self.context.retained():
            self._free()

    def _free(self) -> None:
        history = self.history()
        if not self.closed:  # a signal's handler or a finalizer may have done it meanwhile
            self.closed = True
            self.context.close()
            self.runtime.forget(history)

    def _unfinished(self) -> list[RequestState]:
        return [request for request in self.context.retained() if not request.finished]

    def _why_buffer_mismatch(self, request: RequestState, peer: int) -> str:
        type_header, nbytes, out = request.mismatched_buffer()
        route = request.signature[0]
        sender = "the root" if route.from_root else f"rank {self.members.index(peer)}"
        held = show(out.dtype, out.shape) if type_header else f"{memoryview(out).nbytes} bytes"
        return f"out is {held}, but {sender} sent {show_arrival(type_header, nbytes)}."

    def _why_message_stays(self, request: RequestState) -> str:
        (type_header, nbytes, out), (sender, tag) = request.mismatched_buffer(), request.envelope
        if type_header.startswith(OBJECT):
            remedy = "only recv_object takes it"
        else:
            remedy = "only recv takes it" if out is None else f"out is {show(out.dtype, out.shape)}"
        sent = f"rank {self.members.index(sender)} sent {show_arrival(type_header, nbytes)} with tag {tag}"
        return f"{sent}, but {remedy}; the message stays"

    def _explain(self, fault: int, peer: int, number: int, text: str, site: str, detail: str = "") -> JobError:
        self.runtime.end_leftover_thread()
        if fault in _CAUSES:
            error = self._report(_CAUSES[Fault(fault)], number, peer, text, site, detail)
            self.runtime.end_leftover_thread()  # the program may have ended while we asked
            return error
        with self._explaining:
            reason = "MemoryError" if fault == Fault.NO_MEMORY else "an interruption"
            self.revoke(reason, number, text, site)
            assert self._error
            return _fresh(self._error)

    def _report(self, cause: Cause, number: int, peer: int, text: str, site: str, detail: str = "") -> JobError:
        with self._explaining:
            if self._error:
                return _fresh(self._error)
            self.context.revoke()
            error = self.runtime.explain(Failure(cause, self.id, self.members, number, peer, text, site, detail))
            self._error = self._error or error
            return self._error


class GroupBase:
    """What every part of `Group` stands on."""

    _membership: Membership
    _context: Context  # the membership's, one lookup nearer


def membership_of(group: GroupBase) -> Membership:
    """What lies behind a group, for the layers of this package."""
    return group._membership  # noqa: SLF001


def _fresh(error: JobError) -> JobError:
    """The error itself until it has been raised, which is how the client knows that the program saw it."""
    return copy.copy(error) if error.__traceback__ else error
