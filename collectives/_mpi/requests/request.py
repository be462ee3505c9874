"""`MPI.Request` and `MPI.Prequest`, with every way to wait and test."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..._core.entry.forwarding import end_mpi_requests
from ..._core.entry.requests import Request as Operation
from ..._core.entry.requests import wait_any
from ..constants import UNDEFINED
from ..errors import ERR_IN_STATUS, ERR_REQUEST, Error, unsupported
from ..handles.base import Handle, predefine, state_of, unwrap, wrap
from .state import PersistentState, RequestState
from .status import Status, set_status

_POLL_SECONDS = 0.001
_NOT_A_RECEIVE = -1

Requests = Sequence["Request"]
Statuses = list[Status] | None


class Request(Handle, null_error=ERR_REQUEST):
    """A call that has been started. `Request(request)` returns another handle to `request`, and `Request()` a null one.

    A wait or test that finds it done ends it: it fills in the optional `status`, and the request becomes null, or
    inactive if it is persistent. The calls in lower case also return the received object, or None. A list of `statuses`
    is lengthened as needed. The calls for any or some skip null and inactive requests, and the others count them as
    done. A receive from `PROC_NULL` is done at once.

    >>> MPI.Request.Waitall([comm.Irecv(y, peer), comm.Isend(x, peer)]), y
    (True, array([1, 2]))
    """

    # Its state is a `RequestState` or, for the common calls, just the engine's operation.

    _comm: Any
    """The communicator's state, which stays open while a request refers to it."""
    _capacity: int
    """If the state is a receive of the engine, the length of its buffer in bytes. Else `_NOT_A_RECEIVE`."""

    def _bind(self, state: Any) -> None:
        self._state, self._comm, self._capacity = state, None, _NOT_A_RECEIVE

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

    # One request.

    def Wait(self, status: Status | None = None) -> bool:
        """Wait until the call is done, fill in `status`, and return True.

        >>> comm.Ibarrier().Wait()
        True
        """
        if status is not None or not end_mpi_requests((self,)):
            self._end(status)
        return True

    def wait(self, status: Status | None = None) -> Any:
        """Wait until the call is done, fill in `status`, and return its object.

        >>> comm.bsend("hello", peer)
        >>> comm.irecv().wait()
        'hello'
        """
        return self._end(status)

    def Test(self, status: Status | None = None) -> bool:
        """Return whether the call is done. If so, end the request and fill in `status`.

        >>> comm.Irecv(y, MPI.PROC_NULL).Test()
        True
        """
        return self._is_done() and Request.Wait(self, status)

    def test(self, status: Status | None = None) -> tuple[bool, Any]:
        """Return whether the call is done, and its object or None. If so, end the request and fill in `status`.

        >>> comm.irecv(source=MPI.PROC_NULL).test()
        (True, None)
        """
        return (True, self._end(status)) if self._is_done() else (False, None)

    def Get_status(self, status: Status | None = None) -> bool:
        """Return whether the call is done, and if so fill in `status`. The request does not end.

        >>> request = comm.Irecv(y, MPI.PROC_NULL)
        >>> request.Get_status(), bool(request)
        (True, True)
        """
        if done := self._is_done():
            self._outcome(status)
        return done

    def Cancel(self) -> None:
        """Cancel a receive that no message has matched. A send or collective goes on. A wait must still follow.

        >>> (request := comm.Irecv(y)).Cancel()
        >>> request.Wait(status := MPI.Status()), status.Is_cancelled()
        (True, True)
        """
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
        """As `Waitany` on `requests` and `status`, but return the index and the object.

        >>> MPI.Request.waitany([comm.Ibarrier()])
        (0, None)
        """
        index, _, value = _any(requests, status, Request._end, block=True)
        return index, value

    @classmethod
    def testany(cls, requests: Requests, status: Status | None = None) -> tuple[int, bool, Any]:
        """As `Testany` on `requests` and `status`, but return the index, the flag and the object.

        >>> MPI.Request.testany([comm.irecv(source=MPI.PROC_NULL)])
        (0, True, None)
        """
        return _any(requests, status, Request._end)

    @classmethod
    def Waitany(cls, requests: Requests, status: Status | None = None) -> int:
        """Wait for one of `requests`, fill in `status`, and return its index, or `UNDEFINED` if none is active.

        >>> MPI.Request.Waitany([MPI.REQUEST_NULL, comm.Ibarrier()])
        1
        """
        if operations := _operations_of(requests):
            index = [*operations][wait_any([*operations.values()])]
            Request.Wait(requests[index], status)
            return index
        return _any(requests, status, Request._end, block=True)[0]

    @classmethod
    def Testany(cls, requests: Requests, status: Status | None = None) -> tuple[int, bool]:
        """End one of `requests` that is done, fill in `status`, and return its index and True. Otherwise return
        `UNDEFINED` and whether none is active.

        >>> MPI.Request.Testany([comm.Irecv(y, MPI.PROC_NULL)])
        (0, True)
        """
        if operations := _operations_of(requests):
            for index, operation in operations.items():
                if operation.done():
                    Request.Wait(requests[index], status)
                    return index, True
            return UNDEFINED, False
        return _any(requests, status, Request._end)[:2]

    @classmethod
    def Get_status_any(cls, requests: Requests, status: Status | None = None) -> tuple[int, bool]:
        """Return what `Testany` would for `requests` and `status`, but end no request.

        >>> MPI.Request.Get_status_any([comm.Irecv(y, MPI.PROC_NULL)])
        (0, True)
        """
        return _any(requests, status, Request._outcome)[:2]

    # All of several.

    @classmethod
    def Waitall(cls, requests: Requests, statuses: Statuses = None) -> bool:
        """Wait for all `requests`, fill in `statuses`, and return True.

        >>> MPI.Request.Waitall([comm.Irecv(y, peer), comm.Isend(x, peer)])
        True
        """
        if statuses is not None or not end_mpi_requests(requests):
            _each(requests, statuses, Request._end)
        return True

    @classmethod
    def waitall(cls, requests: Requests, statuses: Statuses = None) -> list[Any]:
        """Wait for all `requests`, fill in `statuses`, and return the list of their objects.

        >>> MPI.Request.waitall([comm.irecv(), comm.isend("hello", peer)])
        ['hello', None]
        """
        return _each(requests, statuses, Request._end)

    @classmethod
    def testall(cls, requests: Requests, statuses: Statuses = None) -> tuple[bool, list[Any] | None]:
        """As `Testall` on `requests` and `statuses`, but return the flag, and the list of objects or None.

        >>> MPI.Request.testall([comm.irecv(source=MPI.PROC_NULL)])
        (True, [None])
        """
        return (
            (True, _each(requests, statuses, Request._end)) if all(map(Request._is_done, requests)) else (False, None)
        )

    @classmethod
    def Testall(cls, requests: Requests, statuses: Statuses = None) -> bool:
        """Return whether all `requests` are done. Only then, end them and fill in `statuses`.

        >>> MPI.Request.Testall([comm.Irecv(y, MPI.PROC_NULL)])
        True
        """
        return Request.testall(requests, statuses)[0]

    @classmethod
    def Get_status_all(cls, requests: Requests, statuses: Statuses = None) -> bool:
        """Return what `Testall` would for `requests` and `statuses`, but end no request.

        >>> MPI.Request.Get_status_all([comm.Irecv(y, MPI.PROC_NULL)])
        True
        """
        if done := all(map(Request._is_done, requests)):
            _each(requests, statuses, Request._outcome)
        return done

    # Those of several that are done.

    @classmethod
    def waitsome(cls, requests: Requests, statuses: Statuses = None) -> tuple[list[int] | None, list[Any] | None]:
        """As `Waitsome` on `requests` and `statuses`, but return the indices and the objects, or None twice.

        >>> MPI.Request.waitsome([comm.Ibarrier()])
        ([0], [None])
        """
        return _some(requests, statuses, Request._end, block=True)

    @classmethod
    def testsome(cls, requests: Requests, statuses: Statuses = None) -> tuple[list[int] | None, list[Any] | None]:
        """As `Testsome` on `requests` and `statuses`, but return the indices and the objects, or None twice.

        >>> MPI.Request.testsome([comm.irecv(source=MPI.PROC_NULL)])
        ([0], [None])
        """
        return _some(requests, statuses, Request._end)

    @classmethod
    def Waitsome(cls, requests: Requests, statuses: Statuses = None) -> list[int] | None:
        """Wait until one of `requests` is done, and then do and return what `Testsome` does with `statuses`.

        >>> MPI.Request.Waitsome([MPI.REQUEST_NULL, comm.Ibarrier()])
        [1]
        """
        return _some(requests, statuses, Request._end, block=True)[0]

    @classmethod
    def Testsome(cls, requests: Requests, statuses: Statuses = None) -> list[int] | None:
        """End those `requests` that are done, fill in `statuses`, and return their indices, or None if none is active.

        >>> MPI.Request.Testsome([comm.Irecv(y, MPI.PROC_NULL)])
        [0]
        """
        return _some(requests, statuses, Request._end)[0]

    @classmethod
    def Get_status_some(cls, requests: Requests, statuses: Statuses = None) -> list[int] | None:
        """Return what `Testsome` would for `requests` and `statuses`, but end no request.

        >>> MPI.Request.Get_status_some([comm.Irecv(y, MPI.PROC_NULL)])
        [0]
        """
        return _some(requests, statuses, Request._outcome)[0]

    get_status_any, get_status_all, get_status_some = Get_status_any, Get_status_all, Get_status_some


class Prequest(Request):
    """A `Request` from a call that ends in `_init`, which can be started again after each wait. `Prequest(request)`
    returns another handle to `request`, and `Prequest()` a null one.

    >>> request = comm.Allreduce_init(MPI.IN_PLACE, x)
    >>> request.Start(); request.Wait(), x
    (True, array([2, 4]))
    """

    @classmethod
    def _accepts(cls, state: Any) -> bool:
        return isinstance(state, PersistentState)

    def Start(self) -> None:
        """Begin the call, with what its buffers hold now. The request must be inactive.

        >>> (request := comm.Barrier_init()).Start()
        >>> request.Wait()
        True
        """
        self._live().start()

    @classmethod
    def Startall(cls, requests: Iterable["Prequest"]) -> None:
        """Start each of `requests`, in order.

        >>> MPI.Prequest.Startall(requests := [comm.Recv_init(y, peer), comm.Send_init(x, peer)])
        >>> MPI.Request.Waitall(requests), y
        (True, array([1, 2]))
        """
        for request in requests:
            unwrap(request, Request).start()

    Pready, Pready_range = unsupported("Prequest.Pready"), unsupported("Prequest.Pready_range")
    Pready_list, Parrived = unsupported("Prequest.Pready_list"), unsupported("Prequest.Parrived")


REQUEST_NULL = predefine("REQUEST_NULL", Request)

Take = Callable[[Request, Status | None], Any]
"""`Request._end` for a wait or test, and `Request._outcome` for `Get_status`."""


def request_for(state: RequestState | Operation, comm: Any = None) -> Request:
    """A `Request` for what a call has started, or a `Prequest` for a persistent call."""
    request = wrap(Prequest if isinstance(state, RequestState) and state.persistent else Request, state)
    request._comm = comm  # noqa: SLF001
    return request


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
