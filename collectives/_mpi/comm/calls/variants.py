"""Makes the blocking, nonblocking and persistent variants of a call, such as `Bcast`, `Ibcast` and `Bcast_init`.

Each call is written once, as a *preparer*. That is a function which takes a communicator's state, the call's name and
mpi4py's arguments, checks them, and returns a function `start(async_op)`. `start(False)` runs the call to its end.
`start(True)` only begins it, and returns the state of a request. A persistent request calls `start` many times.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ...handles.info import INFO_NULL, hints_of
from ...requests.request import Prequest, Request, request_for
from ...requests.state import PersistentState

T = TypeVar("T")
Start = Callable[[bool], Any]
Preparer = Callable[..., Start]


def blocking(name: str, prepare: Preparer) -> Callable[..., None]:
    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        prepare(self._live(), name, *args, **kwargs)(False)

    return _named(call, name, prepare)


def nonblocking(name: str, prepare: Preparer) -> Callable[..., Request]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Request:
        return request_for(prepare(self._live(), name, *args, **kwargs)(True), self._state)

    return _named(call, name, prepare)


def persistent(name: str, prepare: Preparer, collective: bool = False) -> Callable[..., Prequest]:
    """The variant `*_init`. It takes `info` after the arguments of the other variants."""
    arguments = len(inspect.signature(prepare).parameters) - 2

    def call(self: Any, *args: Any, info: Any = INFO_NULL, **kwargs: Any) -> Prequest:
        if len(args) == arguments + 1:
            args, info = args[:-1], args[-1]
        hints_of(info)
        comm = self._live()
        if collective:
            duplicate, number = comm.for_next_persistent()
            start = prepare(duplicate, sys.intern(f"{name}[{number}]"), *args, **kwargs)
            comm.persistent_collectives += 1
        else:
            start = prepare(comm, name, *args, **kwargs)
        return cast(Prequest, request_for(PersistentState(lambda: start(True)), comm))

    return _named(call, name, prepare)


def all_variants(
    name: str, prepare: Preparer, collective: bool = True
) -> tuple[Callable[..., None], Callable[..., Request], Callable[..., Prequest]]:
    immediate = f"i{name}" if name.islower() else f"I{name.lower()}"
    return blocking(name, prepare), nonblocking(immediate, prepare), persistent(f"{name}_init", prepare, collective)


def _named(call: Callable[..., T], name: str, prepare: Preparer) -> Callable[..., T]:
    call.__name__ = call.__qualname__ = name
    call.__doc__ = prepare.__doc__
    return call
