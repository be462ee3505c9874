"""`MPI.Request` and its kinds, with every way to wait and test."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from ..._core.entry.requests import Request as Operation
from ..._core.entry.requests import wait_any
from ..constants import UNDEFINED
from ..errors import ERR_IN_STATUS, ERR_REQUEST, Error, unsupported
from ..handles.base import Handle, predefine, state_of, unwrap, wrap
from .state import GeneralizedState, PersistentState, RequestState
from .status import Status, set_status

_POLL_SECONDS = 0.001
_NOT_A_RECEIVE, _NOT_AN_OPERATION = -1, -2
_new = object.__new__

Requests = Sequence["Request"]
Statuses = list[Status] | None


class Request(Handle, null_error=ERR_REQUEST):
    """Its state is a `RequestState` or, for the common calls, just the engine's operation."""

    _comm: Any
    """The communicator's state, which stays open while a request refers to it."""
    _capacity: int
    """If the state is a receive of the engine, the length of its buffer in bytes. Else one of the two constants."""

    def _bind(self, state: Any) -> None:
        self._state, self._comm, self._capacity = state, None, _NOT_AN_OPERATION

    def _is_done(self) -> bool:
        return self._state is None or bool(self._state.done())

    def _outcome(self, status: Status | None) -> Any:
        """Wait, and return the call's object. The request stays as it is."""
        state = self._state
        if isinstance(state, RequestState):
            return state.wait(status)
        result = None if state is None else state.wait()
        if state is not None and self._capacity >= 0 and result is not None:
            self._comm.complete_receive(result, self._capacity, status)
        elif status is not None:
            set_status(status, cancelled=state is not None and self._capacity >= 0)
        return None

    def _end(self, status: Status | None) -> Any:
        """Wait, and return the call's object. The request becomes null, or inactive if it is persistent."""
        state = self._state
        try:
            return self._outcome(status)
        finally:
            if self._is_done():  # after Ctrl-C, it is still pending
                if not (isinstance(state, RequestState) and state.persistent):
                    self._state = self._comm = None
                if isinstance(state, RequestState):
                    state.retire()

    def _end_operation(self, status: Status | None) -> None:
        """A quicker `_end`, for a state that is an operation of the engine and is done."""
        try:
            Request.Wait(self, status)
        finally:
            self._state = self._comm = None

    # One request.

    def Wait(self, status: Status | None = None) -> bool:
        state, capacity = self._state, self._capacity
        if capacity != _NOT_AN_OPERATION and state is not None and status is None:
            result = state.wait()
            if capacity < 0 or result is None or result[2] <= capacity:
                self._state = self._comm = None
                return True
        self._end(status)
        return True

    def wait(self, status: Status | None = None) -> Any:
        return self._end(status)

    def Test(self, status: Status | None = None) -> bool:
        return self._is_done() and Request.Wait(self, status)

    def test(self, status: Status | None = None) -> tuple[bool, Any]:
        return (True, self._end(status)) if self._is_done() else (False, None)

    def Get_status(self, status: Status | None = None) -> bool:
        if done := self._is_done():
            self._outcome(status)
        return done

    def Cancel(self) -> None:
        """Only a receive that no message has matched is cancelled. `Status.Is_cancelled` tells."""
        self._live().cancel()

    def _release(self) -> None:
        if isinstance(self._state, RequestState):
            self._state.free()
        if self._comm is not None and not self._state.done():
            self._comm.stay_open_for(self._state)
        self._comm = None

    get_status, cancel = Get_status, Cancel

    # Any one of several.

    @classmethod
    def waitany(cls, requests: Requests, status: Status | None = None) -> tuple[int, Any]:
        index, _, value = _any(requests, status, Request._end, block=True)
        return index, value

    @classmethod
    def testany(cls, requests: Requests, status: Status | None = None) -> tuple[int, bool, Any]:
        return _any(requests, status, Request._end)

    @classmethod
    def Waitany(cls, requests: Requests, status: Status | None = None) -> int:
        if operations := _operations_of(requests):
            index = [*operations][wait_any([*operations.values()])]
            Request._end_operation(requests[index], status)
            return index
        return _any(requests, status, Request._end, block=True)[0]

    @classmethod
    def Testany(cls, requests: Requests, status: Status | None = None) -> tuple[int, bool]:
        if operations := _operations_of(requests):
            for index, operation in operations.items():
                if operation.done():
                    Request._end_operation(requests[index], status)
                    return index, True
            return UNDEFINED, False
        return _any(requests, status, Request._end)[:2]

    @classmethod
    def Get_status_any(cls, requests: Requests, status: Status | None = None) -> tuple[int, bool]:
        return _any(requests, status, Request._outcome)[:2]

    # All of several.

    @classmethod
    def Waitall(cls, requests: Requests, statuses: Statuses = None) -> bool:
        if statuses is None:
            for request in requests:
                state, capacity = request._state, request._capacity  # noqa: SLF001
                if capacity == _NOT_AN_OPERATION or state is None:
                    break
                result = state.wait()
                if capacity >= 0 and result is not None and result[2] > capacity:
                    break
                request._state = None  # noqa: SLF001
            else:
                return True
        _each(requests, statuses, Request._end)
        return True

    @classmethod
    def waitall(cls, requests: Requests, statuses: Statuses = None) -> list[Any]:
        return _each(requests, statuses, Request._end)

    @classmethod
    def testall(cls, requests: Requests, statuses: Statuses = None) -> tuple[bool, list[Any] | None]:
        return (
            (True, _each(requests, statuses, Request._end)) if all(map(Request._is_done, requests)) else (False, None)
        )

    @classmethod
    def Testall(cls, requests: Requests, statuses: Statuses = None) -> bool:
        return Request.testall(requests, statuses)[0]

    @classmethod
    def Get_status_all(cls, requests: Requests, statuses: Statuses = None) -> bool:
        if done := all(map(Request._is_done, requests)):
            _each(requests, statuses, Request._outcome)
        return done

    # Those of several that are done.

    @classmethod
    def waitsome(cls, requests: Requests, statuses: Statuses = None) -> tuple[list[int] | None, list[Any] | None]:
        return _some(requests, statuses, Request._end, block=True)

    @classmethod
    def testsome(cls, requests: Requests, statuses: Statuses = None) -> tuple[list[int] | None, list[Any] | None]:
        return _some(requests, statuses, Request._end)

    @classmethod
    def Waitsome(cls, requests: Requests, statuses: Statuses = None) -> list[int] | None:
        return _some(requests, statuses, Request._end, block=True)[0]

    @classmethod
    def Testsome(cls, requests: Requests, statuses: Statuses = None) -> list[int] | None:
        return _some(requests, statuses, Request._end)[0]

    @classmethod
    def Get_status_some(cls, requests: Requests, statuses: Statuses = None) -> list[int] | None:
        return _some(requests, statuses, Request._outcome)[0]

    get_status_any, get_status_all, get_status_some = Get_status_any, Get_status_all, Get_status_some


class Prequest(Request):
    @classmethod
    def _accepts(cls, state: Any) -> bool:
        return isinstance(state, PersistentState)

    def Start(self) -> None:
        self._live().start()

    @classmethod
    def Startall(cls, requests: Iterable["Prequest"]) -> None:
        for request in requests:
            unwrap(request, Request).start()

    Pready, Pready_range = unsupported("Prequest.Pready"), unsupported("Prequest.Pready_range")
    Pready_list, Parrived = unsupported("Prequest.Pready_list"), unsupported("Prequest.Parrived")


class Grequest(Request):
    def _bind(self, state: Any) -> None:
        super()._bind(state)
        self._work = state  # `Complete` needs it even after `Free`

    @classmethod
    def _accepts(cls, state: Any) -> bool:
        return isinstance(state, GeneralizedState)

    @classmethod
    def Start(
        cls, query_fn: Any = None, free_fn: Any = None, cancel_fn: Any = None, args: Any = None, kwargs: Any = None
    ) -> Self:
        callbacks = {"query": query_fn, "free": free_fn, "cancel": cancel_fn}
        return wrap(cls, GeneralizedState(callbacks, args or (), kwargs or {}))

    def complete(self, obj: Any = None) -> None:
        (self._work or self._live()).complete(obj)

    def Complete(self) -> None:
        Grequest.complete(self)


REQUEST_NULL = predefine("REQUEST_NULL", Request)

Take = Callable[[Request, Status | None], Any]
"""`Request._end` for a wait or test, and `Request._outcome` for `Get_status`."""


def new_request(state: Any, comm: Any, capacity: int = _NOT_A_RECEIVE, cls: type[Request] = Request) -> Request:
    """By default, a request for one operation of the engine. It takes a single frame, since the short paths call it."""
    request = _new(cls)
    request._state, request._comm, request._capacity = state, comm, capacity  # noqa: SLF001
    return request


def request_for(state: RequestState | Operation, comm: Any = None) -> Request:
    """A `Request` for what a call has started, or a `Prequest` for a persistent call."""
    if isinstance(state, RequestState):
        return new_request(state, comm, _NOT_AN_OPERATION, Prequest if state.persistent else Request)
    return new_request(state, comm)


def _operations_of(requests: Requests) -> dict[int, Operation] | None:
    """By index, the states of the requests that are not null. None unless all of those are operations of the engine."""
    operations = {}
    for index, request in enumerate(requests):
        if (state := request._state) is not None:  # noqa: SLF001
            if isinstance(state, RequestState):
                return None
            operations[index] = state
    return operations


def _is_active(state: RequestState | Operation | None) -> bool:
    return state.active if isinstance(state, RequestState) else state is not None


def _done_among(requests: Requests, block: bool) -> list[int] | None:
    """The indices of the active requests that are done, or None if none is active."""
    states = {index: state for index, state in enumerate(map(state_of, requests)) if _is_active(state)}
    while states:
        done = [index for index, state in states.items() if state.done()]
        if done or not block:
            return done
        awaited = [state.awaited() if isinstance(state, RequestState) else [state] for state in states.values()]
        if None in awaited:
            time.sleep(_POLL_SECONDS)  # the engine cannot wait for a generalized request
        elif all(awaited):
            wait_any([operation for operations in awaited for operation in operations or ()])
    return None


def _any(requests: Requests, status: Status | None, take: Take, block: bool = False) -> tuple[int, bool, Any]:
    if done := _done_among(requests, block):
        return done[0], True, take(requests[done[0]], status)
    if done is None and status is not None:
        set_status(status)
    return UNDEFINED, done is None, None


def _some(
    requests: Requests, statuses: Statuses, take: Take, block: bool = False
) -> tuple[list[int] | None, list[Any] | None]:
    done = _done_among(requests, block)
    return (None, None) if done is None else (done, _each([requests[index] for index in done], statuses, take))


def _each(requests: Requests, statuses: Statuses, take: Take) -> list[Any]:
    """Complete every request, even after one has failed."""
    if isinstance(statuses, list):
        statuses += [Status() for _ in range(len(requests) - len(statuses))]
    values, failure = [], None
    for index, request in enumerate(requests):
        status = statuses[index] if statuses is not None and index < len(statuses) else None
        try:
            values.append(take(request, status))
        except Error as error:
            failure = failure or Error(ERR_IN_STATUS, f"request {index} failed with {error}")
            if status is not None:
                status.error = error.error_code
    if failure:
        raise failure
    return values
