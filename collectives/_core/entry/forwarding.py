"""Spares a method of `Group` its Python frame, if all that its body does is to call the group's context.

The body stays the one statement of what the method does. It is run once on placeholders, to learn which of the
context's methods it calls, and with what.
"""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from ..._engine.startup import native

_Method = TypeVar("_Method", bound=Callable[..., Any])


class _Placeholder(int):
    """Stands for the parameter at this place, counted from 1."""


class _Recorder:
    def __getattr__(self, entry: str) -> Callable[..., None]:
        return lambda *arguments: vars(self).update(call=(entry, arguments))


def forwarded(*tested: str) -> Callable[[_Method], _Method]:
    """The body does more when a `tested` parameter differs from its default. Then it runs as it is written."""

    def replace(method: _Method) -> _Method:
        if native is None:
            return method
        _, *parameters = inspect.signature(method).parameters.values()
        given = {each.name: _Placeholder(place) for place, each in enumerate(parameters, 1) if each.name not in tested}
        recorder: Any = _Recorder()
        method(SimpleNamespace(_context=recorder), **given)
        entry, arguments = recorder.call
        stand_in = native.Method(
            method,
            tuple(each.name for each in parameters),
            tuple(each.default for each in parameters),
            sum(each.kind is not each.KEYWORD_ONLY for each in parameters),
            sum(1 << place for place, each in enumerate(parameters) if each.default is each.empty),
            "_context",
            entry,
            arguments,
            bytes(each if isinstance(each, _Placeholder) else 0 for each in arguments),
        )
        return cast(_Method, stand_in)

    return replace
