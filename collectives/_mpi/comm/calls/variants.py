"""Makes the blocking, nonblocking and persistent variants of a call, such as `Bcast`, `Ibcast` and `Bcast_init`.

Each call is written once, as a *preparer*. That is a function which takes a communicator's state, the call's name and
mpi4py's arguments, checks them, and returns a function `start(async_op)`. `start(False)` runs the call to its end.
`start(True)` only begins it, and returns the state of a request. A persistent request calls `start` many times.

A preparer's docstring is that of the blocking call: one paragraph and an example. The others are derived from it.
"""

import inspect
import re
import sys
from collections.abc import Callable
from inspect import Parameter
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ...handles.info import INFO_NULL, hints_of
from ...requests.request import Prequest, Request, request_for
from ...requests.state import PersistentState

T = TypeVar("T")
P = ParamSpec("P")
Start = Callable[[bool], Any]
Preparer = Callable[..., Start]

FILLS_STATUS = "It fills in `status`, if one is passed."
_BARE_CALL = re.compile(r"^>>> (\w+)\.\w+(\(.*\))$", re.MULTILINE)
_SELF = Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
_INFO = Parameter("info", Parameter.POSITIONAL_OR_KEYWORD, default=INFO_NULL)


def blocking(name: str, prepare: Callable[Concatenate[Any, str, P], Start]) -> Callable[Concatenate[Any, P], None]:
    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        prepare(self._live(), name, *args, **kwargs)(False)

    return _named(call, name, prepare, derived_doc(prepare.__doc__, name=name))


def nonblocking(
    name: str, prepare: Callable[Concatenate[Any, str, P], Start]
) -> Callable[Concatenate[Any, P], Request]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Request:
        return request_for(prepare(self._live(), name, *args, **kwargs)(True), self._state)

    return _named(call, name, prepare, nonblocking_doc(prepare.__doc__, name))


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

    sentence = "This variant returns a `Prequest`, which begins the call at each `Start`. `info` changes nothing."
    doc = derived_doc(prepare.__doc__, sentence, name, "request = {call}\n>>> request.Start(); request.Wait()\nTrue")
    return _named(call, name, prepare, doc, _INFO)


def all_variants(
    name: str, prepare: Callable[Concatenate[Any, str, P], Start], collective: bool = True
) -> tuple[Callable[Concatenate[Any, P], None], Callable[Concatenate[Any, P], Request], Callable[..., Prequest]]:
    immediate = f"i{name}" if name.islower() else f"I{name.lower()}"
    return blocking(name, prepare), nonblocking(immediate, prepare), persistent(f"{name}_init", prepare, collective)


def derived_doc(doc: str | None, sentence: str = "", name: str = "", example: str = "{call}") -> str:
    """`doc` with one more sentence. In its example, the first bare call is renamed to `name` and set into `example`."""
    if not doc:  # under python -OO
        return ""
    text, lines = inspect.cleandoc(doc).split("\n\n", 1)
    if name:
        lines = _BARE_CALL.sub(lambda old: ">>> " + example.format(call=f"{old[1]}.{name}{old[2]}"), lines, count=1)
    return f"{text}\n{sentence}".rstrip() + f"\n\n{lines}"


def nonblocking_doc(doc: str | None, name: str) -> str:
    return derived_doc(doc, "This variant only starts the call, and returns a `Request`.", name, "{call}.Wait()\nTrue")


def _named(call: Callable[..., T], name: str, prepare: Preparer, doc: str, *more: Parameter) -> Callable[..., T]:
    call.__name__ = call.__qualname__ = name
    call.__doc__ = doc
    arguments = list(inspect.signature(prepare).parameters.values())[2:]
    vars(call)["__signature__"] = inspect.Signature([_SELF, *arguments, *more])
    return call
