"""The native engine serves a repeated blocking call on plain arrays without entering Python at all.

Its shortcuts decide nothing. They remember what `prepare` and `describe` answered, leave every other call to the
method as it is written, and hand a call that is slow or fails to `resume`.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._control import PACKAGE
from .._engine.startup import native
from .arguments import ANY
from .collective_calls import CollectiveCalls
from .descriptions import ARRAY, describe, parse
from .membership import Membership
from .messages import MessageCalls
from .sites import call_site

_Method = TypeVar("_Method", bound=Callable[..., Any])

# In the order of `enum argument` in binding.h, with the values for a method that lacks them.
_ARGUMENTS = {"x": None, "op": "", "root": 0, "dest": None, "source": None, "tag": 0, "out": None}


def with_shortcut(method: _Method) -> _Method:
    """Try the group's `_shortcuts` first, unless a parameter that they do not know differs from its default."""
    if native is None:
        return method
    _, *parameters = inspect.signature(method).parameters.values()
    own = {parameter.name: parameter.default for parameter in parameters}
    names, defaults = zip(*(_ARGUMENTS | own).items(), strict=True)
    keywords = tuple(name if name in own else None for name in names)
    positional = bytes(names.index(each.name) for each in parameters if each.kind is not each.KEYWORD_ONLY)
    required = sum(1 << names.index(each.name) for each in parameters if each.default is each.empty)
    return cast(_Method, native.Method(method, method.__name__, "_shortcuts", keywords, defaults, positional, required))


def shortcuts_for(membership: Membership, collectives: CollectiveCalls, messages: MessageCalls) -> object:
    if membership.runtime.transport == "zmq":
        return None
    # In the order of `enum helper` in shortcuts.c.
    functions = (collectives.prepare, collectives.resume, messages.resume, describe, parse, call_site)
    return native.Shortcuts(membership.port, (*functions, PACKAGE, ANY, ARRAY))
