"""This rank's part in one group: whether the group still works, and what to raise when it does not."""

import copy
import threading
from typing import TYPE_CHECKING

from .._control.errors import DeadlockError, JobError
from .._control.records import Calls, Cause, Failure, Ledger
from .._engine.interface import WILDCARD, Fault
from .requests import Request
from .sites import call_site, site_of

if TYPE_CHECKING:
    from .runtime import Runtime

_CAUSES = {
    Fault.MISMATCH: Cause.MISMATCH,
    Fault.UNFIT: Cause.UNFIT,
    Fault.LOST: Cause.LOST,
    Fault.ABANDONED: Cause.ABANDONED,
}


class Membership:
    def __init__(self, runtime: "Runtime", group: int, members: tuple[int, ...], timeout: float | None) -> None:
        self.runtime, self.id, self.members, self.timeout = runtime, group, members, timeout
        self.rank = members.index(runtime.rank)
        self.port = runtime.engine.open(group, members)
        self.closed = False
        self._error: JobError | None = None
        self._explaining = threading.RLock()
        self._background: dict[Request, None] = {}  # in the order in which they started
        self._prune_at = 0

    def require_open(self) -> None:
        self.runtime.require_own_process()
        if self.closed:
            raise ValueError("this group is closed")

    def require_usable(self, name: str) -> None:
        self.require_open()
        if self._error:
            raise _fresh(self._error)
        if failure := self.port.failure:
            raise self._explain(*failure, f"{name}()", call_site())

    def adopt(self, request: Request) -> None:
        """Keep a request going, even if the user drops it."""
        done = request._operation.done
        if done and not request._owes_out:
            return
        earlier = list(self._background) if len(self._background) >= self._prune_at else []
        self._background[request] = None
        if not done:
            self.runtime.engine.keep_going()
        if earlier:
            self._retire(earlier)
            self._prune_at = 2 * len(self._background)

    def release(self, request: Request) -> None:
        """The user has the result, and its memory must go when they drop it."""
        self._background.pop(request, None)

    def abandon(self, request: Request, interruption: BaseException) -> None:
        """A blocking call ends with an exception, perhaps before its operation has."""
        operation = request._operation
        if operation.done or self.runtime.forked:
            return
        operation.abandon()
        if operation.number:
            self._give_up(type(interruption).__name__, operation.number, request._text, request._site)

    def error_of(self, request: Request) -> Exception:
        assert request._operation.failure
        fault, peer, number = request._operation.failure
        if not request._operation.number and fault == Fault.UNFIT and not self.port.failure:
            return ValueError(request._unfit())
        if fault == Fault.NO_MEMORY:
            if number or request._operation.number:
                self._give_up("MemoryError", number, request._text, request._site)
            return MemoryError(f"not enough memory for what arrives in {request._text}")
        if self.closed and not self._error:
            return ValueError(f"the group was closed before {request._text} was done")
        detail = request._unfit() if fault == Fault.UNFIT and number == request._operation.number else ""
        return self._explain(fault, peer, number, request._text, request._site, detail)

    def misfit(self, request: Request, detail: str) -> JobError:
        return self._report(Cause.UNFIT, request._operation.number, -1, request._text, request._site, detail)

    def time_out(self, request: Request) -> None:
        operation = request._operation
        peer = next((rank for rank in operation.needs() if rank != self.runtime.rank), -1)
        self._report(Cause.TIMEOUT, operation.number, peer, request._text, request._site, f"{self.timeout:g}")

    def strand(self, request: Request) -> None:
        """Nobody is left who could send what the request waits for."""
        departures = [(self.port.departure(rank), rank) for rank in self.members if rank != self.runtime.rank]
        if request._operation.envelope[0] == WILDCARD and departures and all(fault for fault, _ in departures):
            fault, peer = min(departures)
            self._explain(fault, peer, 0, request._text, request._site)
        elif not self.runtime.client:
            text = f"rank 0 waits for itself, and no other thread could send.\n  {request._site}  {request._text}"
            self.fail(DeadlockError(text, [0]))

    def fail(self, error: JobError) -> None:
        self._error = self._error or error
        self.runtime.has_had_trouble = True
        self.port.give_up()

    def ledger(self) -> Ledger:
        calls, digest, runs = self.port.history()
        recent = [
            Calls(first, repeats, label.check, label.text, site_of(where, instruction), label.terms)
            for first, repeats, label, where, instruction in runs
        ]
        return Ledger(self.id, self.members, calls, digest, recent, self.port.failure is not None)

    def finish_requests(self) -> Exception | None:
        """Withdraw unmatched receives, and wait for the other requests, since peers count on them.

        Gives the error of a call that nobody waited for, but no `JobError` if the program knows of trouble.
        """
        knew = self.runtime.has_had_trouble
        for request in self._unfinished():
            request._operation.cancel()
        for request in self._unfinished():
            self.runtime.waiter.wait([request], None)
        self._retire(list(self._background))
        failure = self.port.failure
        if knew or not failure or (failure[0] == Fault.GIVEN_UP and not self._error):
            return next((request._error for request in self._background if request._error), None)
        calls = (run for run in self.ledger().recent if run.first <= failure[2] < run.first + run.repeats)
        return self._explain(*failure, *next(((run.text, run.site) for run in calls), ("close()", call_site())))

    def stop_waiting(self, error: BaseException | None = None) -> None:
        """Let unfinished requests go, so that an exception on its way out is not held up by them.

        A `JobError` from any group stops the members at different calls, which must not count as a mismatch at exit.
        """
        if (self._unfinished() or isinstance(error, JobError)) and not (self.closed or self.runtime.forked):
            self.port.give_up()

    def close(self) -> None:
        error, ledger = self.finish_requests(), self.ledger()
        self.closed = True
        self.port.close()
        self.runtime.forget(ledger)
        if error:
            raise error

    def _retire(self, requests: list[Request]) -> None:
        """Let go of those that are done, once they have filled their `out`. One that could not is kept."""
        for request in requests:
            if request._operation.done:
                if request._owes_out and not request._operation.failure:
                    request._settle()
                if not request._error:
                    self.release(request)

    def _unfinished(self) -> list[Request]:
        return [request for request in list(self._background) if not request._operation.done]

    def _explain(self, fault: int, peer: int, number: int, text: str, site: str, detail: str = "") -> JobError:
        if fault in _CAUSES:
            return self._report(_CAUSES[Fault(fault)], number, peer, text, site, detail)
        with self._explaining:
            reason = "MemoryError" if fault == Fault.NO_MEMORY else "an interruption"
            self._give_up(reason, number, text, site)
            assert self._error
            return _fresh(self._error)

    def _give_up(self, reason: str, number: int, text: str, site: str) -> None:
        with self._explaining:
            if not self._error:
                advice = "Only shrink() and close() work on it now."
                self.fail(
                    JobError(
                        f"this group was given up after {reason} in {text} at {site}. {advice}", [self.runtime.rank]
                    )
                )
                self.runtime.explain(Failure(Cause.LOCAL, self.id, self.members, number, -1, text, site, reason))

    def _report(self, cause: Cause, number: int, peer: int, text: str, site: str, detail: str = "") -> JobError:
        with self._explaining:
            if self._error:
                return _fresh(self._error)
            self.port.give_up()
            error = self.runtime.explain(Failure(cause, self.id, self.members, number, peer, text, site, detail))
            self._error = self._error or error
            return self._error


def _fresh(error: JobError) -> JobError:
    """The error itself until it has been raised, which is how the client knows that the program saw it."""
    return copy.copy(error) if error.__traceback__ else error
