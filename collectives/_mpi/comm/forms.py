"""Makes the blocking, nonblocking and persistent form of a call from one description of it.

A preparer takes a communicator's state, the call's name and mpi4py's arguments. It checks them, and returns a function
that starts the call, as often as asked: with True in the background, returning what a request holds, and with False
to its end.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..objects.activities import Persistent
from ..objects.info import INFO_NULL, hints_of
from ..objects.requests import Prequest, Request, request_for

T = TypeVar("T")
Start = Callable[[bool], Any]
Preparer = Callable[..., Start]


def blocking(name: str, prepare: Preparer) -> Callable[..., None]:
    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        prepare(self._live(), name, *args, **kwargs)(False)

    return _describe(call, name, prepare)


def nonblocking(name: str, prepare: Preparer) -> Callable[..., Request]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Request:
        return request_for(prepare(self._live(), name, *args, **kwargs)(True), self._state)

    return _describe(call, name, prepare)


def persistent(name: str, prepare: Preparer, collective: bool = False) -> Callable[..., Prequest]:
    """A collective's hints come after the arguments of its other forms."""
    arguments = len(inspect.signature(prepare).parameters) - 2

    def call(self: Any, *args: Any, info: Any = INFO_NULL, **kwargs: Any) -> Prequest:
        if len(args) == arguments + 1:
            args, info = args[:-1], args[-1]
        hints_of(info)
        comm = self._live()
        if collective:
            lane, number = comm.next_lane()
            start = prepare(lane, sys.intern(f"{name}[{number}]"), *args, **kwargs)
            comm.persistent_collectives += 1
        else:
            start = prepare(comm, name, *args, **kwargs)
        return cast(Prequest, request_for(Persistent(lambda: start(True)), comm))

    return _describe(call, name, prepare)


def all_forms(
    name: str, prepare: Preparer, collective: bool = True
) -> tuple[Callable[..., None], Callable[..., Request], Callable[..., Prequest]]:
    immediate = f"i{name}" if name.islower() else f"I{name.lower()}"
    return blocking(name, prepare), nonblocking(immediate, prepare), persistent(f"{name}_init", prepare, collective)


def _describe(call: Callable[..., T], name: str, prepare: Preparer) -> Callable[..., T]:
    call.__name__ = call.__qualname__ = name
    call.__doc__ = prepare.__doc__
    return call
