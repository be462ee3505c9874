"""The native engine serves a repeated blocking call on plain arrays without coming back to Python.

Its shortcuts decide nothing. They remember what `prepare` and `describe` answered, hand every other call to the plain
functions, and hand a call that is slow or fails to `resume`.
"""

from collections.abc import Callable
from typing import Any

from .._control import PACKAGE
from .arguments import ANY
from .collective_calls import CollectiveCalls
from .descriptions import ARRAY, describe, parse
from .membership import Membership
from .messages import MessageCalls
from .sites import call_site

Calls = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any], Callable[..., Any]]


def plain_calls(collectives: CollectiveCalls, messages: MessageCalls) -> Calls:
    return collectives.run, messages.send, messages.recv, messages.sendrecv


def quickest_calls(membership: Membership, collectives: CollectiveCalls, messages: MessageCalls) -> Calls:
    if membership.runtime.transport == "zmq":
        return plain_calls(collectives, messages)
    from .._engine._native import Shortcuts

    # In the order of `enum helper` in shortcuts.c.
    functions = (collectives.prepare, collectives.resume, messages.resume, describe, parse, call_site)
    shortcuts = Shortcuts(membership.port, (*plain_calls(collectives, messages), *functions, PACKAGE, ANY, ARRAY))
    return shortcuts.run, shortcuts.send, shortcuts.recv, shortcuts.sendrecv
