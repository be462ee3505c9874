"""Spares a method its Python frame: one of `Group` whose body only calls the group's context, or one of MPI's.

For the former, the body stays the one statement of what the method does. It is run once on placeholders, to learn which
of the context's methods it calls, and with what.
"""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar, cast

from ..._engine.startup import native

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Argument(NamedTuple):
    """Stands for what a call passes for the parameter of this name."""

    name: str


def arguments_of(method: Callable[..., Any]) -> dict[str, Argument]:
    _, *names = inspect.signature(method).parameters
    return {name: Argument(name) for name in names}


class _Recorder:
    def __getattr__(self, entry: str) -> Callable[..., None]:
        return lambda *arguments: vars(self).update(call=(entry, arguments))


def forwarded(*tested: str) -> Callable[[_Method], _Method]:
    """The body does more when a `tested` parameter differs from its default. Then it runs as it is written."""

    def replace(method: _Method) -> _Method:
        if native is None:
            return method
        recorder: Any = _Recorder()
        given = {name: each for name, each in arguments_of(method).items() if name not in tested}
        method(SimpleNamespace(_context=recorder), **given)
        return stand_in(method, "_context", *recorder.call)

    return replace


def stand_in(method: _Method, attribute: str, entry: str, arguments: tuple[Any, ...]) -> _Method:
    """Calls the native `entry` on that attribute of `self`, and `method` itself for each call that the entry leaves."""
    if native is None:
        return method
    _, *parameters = inspect.signature(method).parameters.values()
    names = tuple(each.name for each in parameters)
    replacement = native.Method(
        method,
        names,
        tuple(each.default for each in parameters),
        sum(each.kind is not each.KEYWORD_ONLY for each in parameters),
        sum(1 << place for place, each in enumerate(parameters) if each.default is each.empty),
        attribute,
        entry,
        arguments,
        bytes(1 + names.index(each.name) if isinstance(each, Argument) else 0 for each in arguments),
    )
    return cast(_Method, replacement)


def install_mpi(*rules: Any) -> None:
    """Give the short paths what they need of the MPI layer. _engine/native/python/mpi_calls.c lists it."""
    if native is not None:
        native.install_mpi(*rules)


end_mpi_requests: Callable[[Any], bool] = (lambda requests: False) if native is None else native.end_mpi_requests
"""Wait briefly for the plainest of a list of `MPI.Request`, and end them. Return whether all are null now."""
