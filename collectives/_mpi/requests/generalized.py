"""`MPI.Grequest`: a request for work that the program does itself."""

from typing import Any, Self

from ..handles.base import wrap
from .request import Request
from .state import GeneralizedState


class Grequest(Request):
    """A `Request` for work that the program does itself, as in a thread. `Grequest(request)` returns another handle to
    `request`, and `Grequest()` a null one.

    >>> MPI.Grequest.Start().Test()
    False
    """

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
        """Return a new `Grequest`. Once it is complete, a wait or test calls `query_fn` with a status to fill in, and
        then `free_fn`. `Cancel` calls `cancel_fn` with whether it is complete. All three also get `args` and `kwargs`.

        >>> request = MPI.Grequest.Start(free_fn=print, args=["freed"])
        >>> request.Complete(); request.wait()
        freed
        """
        callbacks = {"query": query_fn, "free": free_fn, "cancel": cancel_fn}
        return wrap(cls, GeneralizedState(callbacks, args or (), kwargs or {}))

    def complete(self, obj: Any = None) -> None:
        """Mark the work as done, so that `wait` returns `obj`.

        >>> (request := MPI.Grequest.Start()).complete(42)
        >>> request.wait()
        42
        """
        (self._work or self._live()).complete(obj)

    def Complete(self) -> None:
        """Mark the work as done.

        >>> (request := MPI.Grequest.Start()).Complete()
        >>> request.Test()
        True
        """
        Grequest.complete(self)
