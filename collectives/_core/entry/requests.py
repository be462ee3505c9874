"""Calls that have started, and may not have finished."""

from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from ..._engine.interface import Array
from ..._engine.startup import native
from ..arguments import check_timeout
from ..data.type_headers import Dtype, Shape
from .request_state import RequestState

if TYPE_CHECKING:
    import typing_extensions

    _Result = typing_extensions.TypeVar("_Result", covariant=True, default=Any)
else:
    _Result = TypeVar("_Result", covariant=True)  # it takes a default only from Python 3.13 on

_BRISK_SECONDS = 0.002


class Status(NamedTuple):
    """What `probe`, and a receive with `status=True`, tell about a message.

    Attributes:
        source: The sender, as a rank of the group.
        tag: The message's tag.
        shape: The array's shape, or None for an object.
        dtype: The array's dtype, or None for an object.

    On rank 0 of 2:
        >>> world.send([1.0, 2.0], dest=1 - world.rank, tag=7)
        >>> world.recv(status=True)[1]
        Status(source=1, tag=7, shape=(2,), dtype=dtype('float64'))
    """

    source: int
    tag: int
    shape: Shape | None
    dtype: Dtype | None


Status.__module__ = "collectives"


class Received(NamedTuple):
    """A message of bytes. `data` holds them if the receive had no buffer of its own."""

    source: int
    tag: int
    nbytes: int
    data: Array | bytes | None


class Request(Generic[_Result]):
    """A call that goes on in the background. Leave its arrays alone until it is done.

    `isend`, `irecv` and calls with `async_op=True` return one. In annotations, `Request[T]` has a result of type `T`.

    On each of 2 ranks:
        >>> request = world.all_reduce([1, 2], async_op=True)
        >>> request.wait()
        array([2, 4])
    """

    __module__ = "collectives"
    __slots__ = ()

    # Each entry's subclass provides `_state`. The native one also answers `wait` and `done` where that is quick.
    _state: RequestState

    def wait(self, timeout: float | None = None) -> _Result:
        """Wait until the call is done, and raise its error if it failed.

        Args:
            timeout: Seconds after which TimeoutError is raised. The request goes on.

        Returns:
            What the blocking call would return. It may be asked for again.

        On each of 2 ranks:
            >>> world.all_gather(world.rank, async_op=True).wait(timeout=60)
            array([0, 1])
        """
        result: _Result = self._state.wait(timeout)
        return result

    def done(self) -> bool:
        """Look whether the call is done, without waiting.

        Returns:
            Whether `wait` would return, or raise, at once.

        On each of 2 ranks:
            >>> request = world.barrier(async_op=True)
            >>> while not request.done():
            ...     pass  # other work
        """
        return self._state.poll()

    def cancel(self) -> bool:
        """Cancel a receive that no message has matched. Its `wait` then returns None.

        Returns:
            Whether it was cancelled. Sends and collectives never are.

        On each of 2 ranks:
            >>> world.irecv(tag=99).cancel()
            True
        """
        return self._state.cancel()

    def __repr__(self) -> str:
        state = self._state
        return f"<Request {state.text} at {state.site}: {'done' if state.finished else 'pending'}>"


def state_of(request: Request) -> RequestState:
    return request._state  # noqa: SLF001


def wait_all(requests: Iterable[Request[_Result]], timeout: float | None = None) -> list[_Result]:
    """Wait until all requests are done, and raise the first error that shows.

    Args:
        requests: The requests, which may belong to different groups.
        timeout: Seconds after which TimeoutError is raised. The requests go on.

    Returns:
        Their results, in order.

    On each of 2 ranks:
        >>> collectives.wait_all([world.all_reduce([n], async_op=True) for n in (1, 2)])
        [array([2]), array([4])]
    """
    results: list[Any] | None = native.wait_briefly_for_all(requests) if native and timeout is None else None
    if results is not None:
        return results
    listed, limit, start = _states_of(requests), check_timeout(timeout), monotonic()
    for index, request in enumerate(listed):
        # While they finish briskly, a look at all the others after each would take quadratic time.
        if not request.settled and (limit is None or monotonic() - start < limit):
            request.membership.runtime.waiter.wait([request], _BRISK_SECONDS)
        while not request.finished:
            # Watch the later ones too, for a failure must not hide behind a request that it keeps from finishing.
            for later in listed[index:]:
                if later.failure:
                    later.wait()
            unfinished = [request, *(later for later in listed[index + 1 :] if not later.finished)]
            left = None if limit is None else max(0.0, limit - (monotonic() - start))
            if not request.membership.runtime.waiter.wait(unfinished, left):
                raise TimeoutError(f"{len(unfinished)} of {len(listed)} requests are not done after {timeout} s")
        request.wait()
    return [request.wait() for request in listed]


def wait_any(requests: Iterable[Request], timeout: float | None = None) -> int:
    """Wait until one of the requests is done.

    Args:
        requests: The requests, which may belong to different groups.
        timeout: Seconds after which TimeoutError is raised. The requests go on.

    Returns:
        Its index. Call its `wait` for the result.

    On each of 2 ranks:
        >>> requests = [world.irecv(tag=99), world.barrier(async_op=True)]
        >>> collectives.wait_any(requests)
        1
        >>> requests[0].cancel()
        True
    """
    index: int | None = native.wait_briefly_for_any(requests) if native and timeout is None else None
    if index is not None:
        return index
    listed = _states_of(requests)
    if not listed:
        raise ValueError("requests is empty, so none can finish")
    if not listed[0].membership.runtime.waiter.wait(listed, check_timeout(timeout)):
        raise TimeoutError(f"none of {len(listed)} requests is done after {timeout} s")
    return next(index for index, request in enumerate(listed) if request.finished and request.poll())


def _states_of(requests: Iterable[Request]) -> list[RequestState]:
    listed = list(requests) if isinstance(requests, Iterable) else None
    if listed is None or not all(isinstance(request, Request) for request in listed):
        raise TypeError("requests must be a list of Request objects, as isend, irecv and async_op=True return")
    return list(map(state_of, listed))
