"""The state of a request that is more than one operation of the engine."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.entry.requests import Request as Operation
from ..errors import ERR_REQUEST, Error, call_back, not_implemented
from .status import Status, copy_status, set_status

Finish = Callable[[Any, Status | None], Any]
"""Takes the result of a call's last operation, fills in the status, and returns the call's object."""


class RequestState:
    """Operations of the engine, if any, and a step in Python that follows them."""

    persistent = False
    active = True

    def __init__(self, operations: Sequence[Operation] = (), finish: Finish | None = None, unpacks: bool = False):
        """With `unpacks`, the data reaches the program's buffer only in `finish`."""
        self._operations, self._finish, self._unpacks = operations, finish, unpacks
        self._status: Status | None = None
        self._value: Any = None
        self._cancelled = False

    def also_waiting_for(self, operation: Operation) -> "RequestState":
        self._operations = [operation, *self._operations]
        return self

    def awaited(self) -> list[Operation] | None:
        """The operations that are not done, or None if it waits for something else."""
        return [operation for operation in self._operations if not operation.done()]

    def done(self) -> bool:
        return all(operation.done() for operation in self._operations)

    def wait(self, status: Status | None) -> Any:
        """Wait, and return the call's object. It may be called again."""
        if self._status is None:
            result, own = None, Status()
            for operation in self._operations:
                result = operation.wait()
            own.cancelled = self._cancelled
            if self._finish and not self._cancelled:
                self._value = self._finish(result, own)
            self._status = own
        if status is not None:
            copy_status(self._status, status)
        return self._value

    def retire(self) -> None:
        """Runs once a wait or test has told the program that the request is complete."""

    def cancel(self) -> None:
        if self._operations and self._operations[-1].cancel():
            self._cancelled = True

    def free(self) -> None:
        if self.done():
            self.wait(None)
        elif self._unpacks:
            raise not_implemented("Request.Free for a pending receive that must be unpacked", "Wait for it instead")


def after(outcome: Any, finish: Callable[[Any], Any], async_op: bool) -> Any:
    """Pass the result of a call of the engine through `finish`: at once, or when its request ends."""
    if async_op:
        return RequestState([outcome], lambda result, status: finish(result), unpacks=True)
    return finish(outcome)


def as_state(started: RequestState | Operation) -> RequestState:
    return started if isinstance(started, RequestState) else RequestState([started])


class PersistentState(RequestState):
    """A call that the program starts again and again. It is inactive between a wait and the next start."""

    persistent = True

    def __init__(self, start: Callable[[], RequestState | Operation]) -> None:
        self._start, self._current, self.active = start, RequestState(), False

    def start(self) -> None:
        if self.active:
            raise Error(ERR_REQUEST, "this request has been started, and has not been waited for since")
        self._current, self.active = as_state(self._start()), True

    def awaited(self) -> list[Operation] | None:
        return self._current.awaited()

    def done(self) -> bool:
        return self._current.done()

    def wait(self, status: Status | None) -> Any:
        return self._current.wait(status)

    def retire(self) -> None:
        self._current, self.active = RequestState(), False

    def cancel(self) -> None:
        self._current.cancel()

    def free(self) -> None:
        self._current.free()


class GeneralizedState(RequestState):
    """A generalized request: the program does the work itself, and calls `Complete` at the end."""

    def __init__(self, callbacks: dict[str, Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._callbacks, self._args, self._kwargs = callbacks, args, kwargs
        self._completed, self._freed, self._value = threading.Event(), False, None

    def _call(self, which: str, *first: Any) -> None:
        if self._callbacks[which]:
            call_back(self._callbacks[which], *first, *self._args, **self._kwargs)

    def complete(self, value: Any) -> None:
        self._value = value
        self._completed.set()
        if self._freed:
            self.retire()

    def awaited(self) -> list[Operation] | None:
        return [] if self.done() else None

    def done(self) -> bool:
        return self._completed.is_set()

    def wait(self, status: Status | None) -> Any:
        self._completed.wait()
        status = Status() if status is None else status
        set_status(status)
        self._call("query", status)
        return self._value

    def retire(self) -> None:
        self._call("free")

    def cancel(self) -> None:
        self._call("cancel", self.done())

    def free(self) -> None:
        self._freed = True
        if self.done():
            self.retire()
