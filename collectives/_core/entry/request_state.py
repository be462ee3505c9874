"""The library's side of a request. The user holds only the `Request`, which shows none of this."""

from collections.abc import Callable
from threading import RLock
from typing import TYPE_CHECKING, Any

from ..._engine.interface import WILDCARD, EngineFailure
from ..arguments import check_timeout
from ..sites import site_of
from .labels import AWAITS_LOCK, Signature, label_of_collective, text_of_message

if TYPE_CHECKING:
    from ..membership import Membership


class OutMismatch(Exception):
    """A `then` has found that the user's `out` does not fit. That fails the group, as it would have in the engine."""


class RequestState:
    """A request is *finished* once the engine is done with it, and *settled* once it has its value or its error."""

    if not TYPE_CHECKING:
        __slots__ = ()  # the native subclass stores nothing in the view itself

    # Each entry has a subclass that provides these.
    if TYPE_CHECKING:
        membership: Membership
        signature: Signature
        place: tuple[Any, int]  # see `site_of`
        address: tuple[bool, int | None, int]  # of a message: whether it is a send, and the peer and tag as given
        then: Callable[[Any], Any] | None
        owes_out: bool  # its `out` is filled only as it is settled
        settled: bool
        value: Any
        error: Exception | None

        @property
        def finished(self) -> bool: ...

        @property
        def failure(self) -> EngineFailure | None: ...

        @property
        def number(self) -> int:
            """A collective's number on its group, from 1. Otherwise 0."""

        @property
        def envelope(self) -> tuple[int, int]:
            """The rank in the job and the tag that a receive has matched, and until then those that it asks for."""

        def result(self) -> Any:
            """The result of a request that has succeeded, before `then`. It is made once."""

        def mismatched_buffer(self) -> tuple[bytes, int, Any]:
            """The type header and the size of the data that did not fit, and the array that was to receive it."""

        def needs(self) -> list[int]:
            """The ranks of the job, still in the group, of which one must act before this can move."""

        def withdraw(self) -> bool:
            """Cancel a receive that has not matched, and say whether it was one."""

        def detach(self) -> None:
            """Let go of the user's memory at once. A message stays whole, and a collective revokes its group."""

        def release(self) -> None:
            """The group need not retain it any more."""

    @property
    def text(self) -> str:
        signature = self.signature
        if isinstance(signature[0], str):
            return text_of_message(signature, *self.address)
        return label_of_collective(signature).text

    @property
    def from_any(self) -> bool:
        return isinstance(self.signature[0], str) and self.address[1] == WILDCARD

    @property
    def for_lock(self) -> bool:
        return bool(self.signature[0] == AWAITS_LOCK)

    @property
    def site(self) -> str:
        return site_of(*self.place)

    def wait(self, timeout: float | None = None) -> Any:
        if not self.settled and not self.membership.runtime.waiter.wait([self], check_timeout(timeout)):
            raise TimeoutError(f"{self.text} is not done after {timeout} s")
        self._settle()
        if self.error:
            self.release()
            raise self.error
        return self.value

    def poll(self) -> bool:
        if not self.settled and not self.membership.runtime.waiter.wait([self], 0):
            return False
        if not self.failure:  # a failure is left to `wait`, `close` or the exit, which raise it
            self._settle()
        return True

    def cancel(self) -> bool:
        self.membership.runtime.require_own_process()
        with self._lock():
            cancelled = not self.settled and self.withdraw()
            if cancelled:
                self.settled = True
                self.release()
            return cancelled

    def retire(self) -> None:
        """Fill the `out` of a finished request that nobody waited for. If that fails, `close` raises the error."""
        if self.owes_out and not self.failure:
            self._settle()
        if not self.error:
            self.release()

    def _lock(self) -> RLock:
        lock: RLock = vars(self).setdefault("_settling", RLock())
        return lock

    def _settle(self) -> None:
        with self._lock():
            if self.settled:
                return
            try:
                if self.failure:
                    dropped = self.membership.may_drop(self)
                    self.value, self.error = None, None if dropped else self.membership.error_of(self)
                else:
                    self.value = self.then(self.result()) if self.then else self.result()
            except OutMismatch as mismatch:
                self.error = self.membership.report_out_mismatch(self, str(mismatch))
            except Exception as error:
                self.error = error
            self.settled = True
            if not self.error:
                self.release()
