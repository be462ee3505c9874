"""Calls that have started, and may not have finished."""

from collections.abc import Callable, Iterable
from threading import RLock
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._engine.interface import Operation
from .arguments import check_timeout

if TYPE_CHECKING:
    from .membership import Membership

_BRISK_SECONDS = 0.002


class Request:
    """A call that goes on in the background. Leave its arrays alone until it is done."""

    __module__ = "collectives"

    def __init__(
        self,
        membership: "Membership",
        operation: Operation,
        text: str,
        site: str,
        finish: Callable[[], Any] = lambda: None,
        unfit: Callable[[], str] = str,
    ) -> None:
        """`finish` makes the result of a finished operation. `unfit` says why what arrived could not be taken."""
        self._membership, self._operation, self._text, self._site = membership, operation, text, site
        self._finish: Callable[[], Any] | None = finish
        self._unfit = unfit
        self._result: Any = None
        self._error: Exception | None = None
        self._settling = RLock()
        self._owes_out = False

    def wait(self, timeout: float | None = None) -> Any:
        """The result, as often as asked. After `timeout` seconds a TimeoutError, which leaves the request going."""
        if self._finish and not self._membership.runtime.waiter.wait([self], check_timeout(timeout)):
            raise TimeoutError(f"{self._text} is not done after {timeout} s")
        self._settle()
        if self._error:
            self._membership.release(self)
            raise self._error
        return self._result

    def done(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        if self._finish and not self._membership.runtime.waiter.wait([self], 0):
            return False
        if not self._operation.failure:  # a failure is left to `wait`, `close` or the exit, which raise it
            self._settle()
        return True

    def cancel(self) -> bool:
        """Withdraw an `irecv` that no message has matched, and say whether that happened. `wait` then gives None."""
        self._membership.runtime.require_own_process()
        with self._settling:
            cancelled = self._finish is not None and self._operation.cancel()
            if cancelled:
                self._finish = None
            return cancelled

    def __repr__(self) -> str:
        return f"<Request {self._text} at {self._site}: {'done' if self._operation.done else 'pending'}>"

    def _then(self, change: Callable[[Any], Any]) -> "Request":
        """Pass the result through `change`. For a request that nobody has waited for yet."""
        finish = self._finish
        assert finish
        made: list[Any] = []

        def both() -> Any:
            if not made:  # after Ctrl-C in `change`, the next `wait` comes here again
                made.append(finish())
            return change(made[0])

        self._finish = both
        return self

    def _misfit(self, detail: str) -> Exception:
        """Fail the group, as the engine would have if it had known `out`."""
        return self._membership.misfit(self, detail)

    def _give(self, async_op: bool, out: Any = None) -> Any:
        return self._in_background(out) if async_op else self._in_foreground()

    def _in_background(self, out: Any = None) -> "Request":
        """`finish` may have to fill `out`, so with one it is run even if nobody waits."""
        self._owes_out = out is not None
        self._membership.adopt(self)
        return self

    def _in_foreground(self) -> Any:
        try:
            return self.wait()
        except BaseException as interruption:
            self._membership.abandon(self, interruption)
            raise

    def _settle(self) -> None:
        with self._settling:
            if self._finish is None:
                return
            if self._operation.failure:
                self._error = self._membership.error_of(self)
            else:
                try:
                    self._result = self._finish()
                except Exception as error:
                    self._error = error
            self._finish, self._unfit = None, str
            if not self._error:
                self._membership.release(self)


def wait_all(requests: Iterable[Request], timeout: float | None = None) -> list[Any]:
    """The results, in order. Raises the first error that shows, or TimeoutError after `timeout` seconds."""
    listed, limit, start = _checked(requests), check_timeout(timeout), monotonic()
    for index, request in enumerate(listed):
        # While they finish briskly, a look at all the others after each would take quadratic time.
        if request._finish and (limit is None or monotonic() - start < limit):
            request._membership.runtime.waiter.wait([request], _BRISK_SECONDS)
        while request._finish and not request._operation.done:
            # Watch the later ones too, for a failure must not hide behind a request that it keeps from finishing.
            for later in listed[index:]:
                if later._operation.failure:
                    later.wait()
            unfinished = [request, *(later for later in listed[index + 1 :] if not later._operation.done)]
            left = None if limit is None else max(0.0, limit - (monotonic() - start))
            if not request._membership.runtime.waiter.wait(unfinished, left):
                raise TimeoutError(f"{len(unfinished)} of {len(listed)} requests are not done after {timeout} s")
        request.wait()
    return [request.wait() for request in listed]


def wait_any(requests: Iterable[Request], timeout: float | None = None) -> int:
    """The index of a finished request, or TimeoutError after `timeout` seconds."""
    listed = _checked(requests)
    if not listed:
        raise ValueError("requests is empty, so none can finish")
    if not listed[0]._membership.runtime.waiter.wait(listed, check_timeout(timeout)):
        raise TimeoutError(f"none of {len(listed)} requests is done after {timeout} s")
    return next(index for index, request in enumerate(listed) if request._operation.done and request.done())


def _checked(requests: Iterable[Request]) -> list[Request]:
    listed = list(requests) if isinstance(requests, Iterable) else None
    if listed is None or not all(isinstance(request, Request) for request in listed):
        raise TypeError("requests must be a list of Request objects, as isend, irecv and async_op=True give")
    return listed
