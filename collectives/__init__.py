"""Collective communication for numpy arrays. Start with `init()`.

Each part is loaded on first use, so that a job pays only for what it needs and the launcher never loads numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ._control.errors import DeadlockError as DeadlockError
    from ._control.errors import JobError as JobError
    from ._control.errors import JobTimeoutError as JobTimeoutError
    from ._control.errors import MismatchError as MismatchError
    from ._control.errors import PeerLostError as PeerLostError
    from ._core.arguments import ANY as ANY
    from ._core.group import Group as Group
    from ._core.messages import Status as Status
    from ._core.requests import Request as Request
    from ._core.requests import wait_all as wait_all
    from ._core.requests import wait_any as wait_any
    from ._core.world import init as init

_NAMES_BY_MODULE = {
    "._control.errors": ("DeadlockError", "JobError", "JobTimeoutError", "MismatchError", "PeerLostError"),
    "._core.arguments": ("ANY",),
    "._core.group": ("Group",),
    "._core.messages": ("Status",),
    "._core.requests": ("Request", "wait_all", "wait_any"),
    "._core.world": ("init",),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_MODULE_OF[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
