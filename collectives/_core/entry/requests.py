"""Calls that have started, and may not have finished."""

from collections.abc import Callable, Iterable
from threading import RLock
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from ..._engine.interface import Array, Failure
from ..._engine.startup import native
from ..arguments import check_timeout
from ..descriptions import Dtype, Shape
from ..sites import site_of
from .labels import Signature, label_of_collective, text_of_message

if TYPE_CHECKING:
    import typing_extensions

    from ..membership import Membership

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
    data: Array | None


class Misfit(Exception):
    """A `then` has found that the user's `out` does not fit. That fails the group, as it would have in the engine."""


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

    # Each entry has a subclass that provides these. The native one also answers `wait` and `done` where that is quick.
    if TYPE_CHECKING:
        _membership: Membership
        _signature: Signature
        _place: tuple[Any, int]  # see `site_of`
        _address: tuple[bool, int | None, int]  # of a message: whether it is a send, and the peer and tag as given
        _then: Callable[[Any], Any] | None
        _owes_out: bool  # its `out` is filled only as it is settled
        _settled: bool  # it has its `_value` or its `_error`
        _value: Any
        _error: Exception | None

        @property
        def _finished(self) -> bool:
            """Whether the engine is done with it."""

        @property
        def _failure(self) -> Failure | None: ...

        @property
        def _number(self) -> int:
            """A collective's number on its group, from 1. Otherwise 0."""

        @property
        def _envelope(self) -> tuple[int, int]:
            """The rank in the job and the tag that a receive has matched, and until then those that it asks for."""

        def _result(self) -> Any:
            """Of a request that has succeeded, before `_then`. It is made once."""

        def _mismatched_buffer(self) -> tuple[bytes, int, Any]:
            """The description and the size of what could not be taken, and the buffer that it was due in."""

        def _needs(self) -> list[int]:
            """The ranks of the job, still in the group, of which one must act before this can move."""

        def _withdraw(self) -> bool:
            """Cancel a receive that has not matched."""

        def _cancel(self) -> None:
            """Let go of the user's memory at once. A message stays whole; a collective takes its group with it."""

        def _release(self) -> None:
            """The group need not retain it any more."""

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
        if not self._settled and not self._membership.runtime.waiter.wait([self], check_timeout(timeout)):
            raise TimeoutError(f"{self._text} is not done after {timeout} s")
        self._settle()
        if self._error:
            self._release()
            raise self._error
        result: _Result = self._value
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
        if not self._settled and not self._membership.runtime.waiter.wait([self], 0):
            return False
        if not self._failure:  # a failure is left to `wait`, `close` or the exit, which raise it
            self._settle()
        return True

    def cancel(self) -> bool:
        """Cancel a receive that no message has matched. Its `wait` then returns None.

        Returns:
            Whether it was cancelled. Sends and collectives never are.

        On each of 2 ranks:
            >>> world.irecv(tag=99).cancel()
            True
        """
        self._membership.runtime.require_own_process()
        with self._lock():
            cancelled = not self._settled and self._withdraw()
            if cancelled:
                self._settled = True  # type: ignore[misc]
                self._release()
            return cancelled

    def __repr__(self) -> str:
        return f"<Request {self._text} at {self._site}: {'done' if self._finished else 'pending'}>"

    @property
    def _text(self) -> str:
        signature = self._signature
        if isinstance(signature[0], str):
            return text_of_message(signature, *self._address)
        return label_of_collective(signature).text

    @property
    def _site(self) -> str:
        return site_of(*self._place)

    def _lock(self) -> RLock:
        lock: RLock = vars(self).setdefault("_settling", RLock())
        return lock

    def _settle(self) -> None:
        with self._lock():
            if self._settled:
                return
            try:
                if self._failure:
                    dropped = self._membership.may_drop(self)
                    self._value, self._error = None, None if dropped else self._membership.error_of(self)  # type: ignore[misc]
                else:
                    self._value = self._then(self._result()) if self._then else self._result()
            except Misfit as misfit:
                self._error = self._membership.misfit(self, str(misfit))  # type: ignore[misc]
            except Exception as error:
                self._error = error  # type: ignore[misc]
            self._settled = True  # type: ignore[misc]
            if not self._error:
                self._release()

    def _retire(self) -> None:
        """It is finished, and nobody has waited. If it cannot fill its `out`, it is kept for `close` to raise that."""
        if self._owes_out and not self._failure:
            self._settle()
        if not self._error:
            self._release()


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
    listed, limit, start = _checked(requests), check_timeout(timeout), monotonic()
    for index, request in enumerate(listed):
        # While they finish briskly, a look at all the others after each would take quadratic time.
        if not request._settled and (limit is None or monotonic() - start < limit):
            request._membership.runtime.waiter.wait([request], _BRISK_SECONDS)
        while not request._finished:
            # Watch the later ones too, for a failure must not hide behind a request that it keeps from finishing.
            for later in listed[index:]:
                if later._failure:
                    later.wait()
            unfinished = [request, *(later for later in listed[index + 1 :] if not later._finished)]
            left = None if limit is None else max(0.0, limit - (monotonic() - start))
            if not request._membership.runtime.waiter.wait(unfinished, left):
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
    listed = _checked(requests)
    if not listed:
        raise ValueError("requests is empty, so none can finish")
    if not listed[0]._membership.runtime.waiter.wait(listed, check_timeout(timeout)):
        raise TimeoutError(f"none of {len(listed)} requests is done after {timeout} s")
    return next(index for index, request in enumerate(listed) if request._finished and request.done())


def _checked(requests: Iterable[Request]) -> list[Request]:
    listed = list(requests) if isinstance(requests, Iterable) else None
    if listed is None or not all(isinstance(request, Request) for request in listed):
        raise TypeError("requests must be a list of Request objects, as isend, irecv and async_op=True give")
    return listed
