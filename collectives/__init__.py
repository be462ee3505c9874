"""Collective communication for numpy arrays. Start with `init()`.

Each part is loaded on first use, so that a job pays only for what it needs and the launcher never loads numpy.

PYTEST_DONT_REWRITE: pytest would warn if it found the package of one of its plugins imported already.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from . import common as common
    from . import communication as communication
    from . import context as context
    from . import graph as graph
    from . import mint as mint
    from . import nn as nn
    from . import ops as ops
    from ._control.errors import DeadlockError as DeadlockError
    from ._control.errors import JobError as JobError
    from ._control.errors import JobTimeoutError as JobTimeoutError
    from ._control.errors import MismatchError as MismatchError
    from ._control.errors import PeerLostError as PeerLostError
    from ._core.arguments import ANY as ANY
    from ._core.conveniences import Grid as Grid
    from ._core.entry.requests import Request as Request
    from ._core.entry.requests import Status as Status
    from ._core.entry.requests import wait_all as wait_all
    from ._core.entry.requests import wait_any as wait_any
    from ._core.group import Group as Group
    from ._core.world import init as init
    from ._functions.local import run as run
    from .common import Parameter as Parameter
    from .common import Tensor as Tensor
    from .common import dtype as dtype
    from .common.api import jit as jit
    from .common.dtype import *  # noqa: F403
    from .common.dtype import bfloat16 as bfloat16
    from .common.tensor import tensor as tensor
    from .context import *  # noqa: F403

_NAMES_BY_MODULE = {
    "._control.errors": ("DeadlockError", "JobError", "JobTimeoutError", "MismatchError", "PeerLostError"),
    "._core.arguments": ("ANY",),
    "._core.conveniences": ("Grid",),
    "._core.group": ("Group",),
    "._core.entry.requests": ("Request", "Status", "wait_all", "wait_any"),
    "._core.world": ("init",),
    "._functions.local": ("run",),
    ".common": ("Parameter", "Tensor", "dtype"),
    ".common.api": ("jit",),
    ".common.tensor": ("tensor",),
    ".common.dtype": (
        *("bool_", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    ),
    ".context": (
        *("GRAPH_MODE", "PYNATIVE_MODE", "ParallelMode"),
        *("get_context", "set_context", "set_device", "set_auto_parallel_context", "set_ps_context"),
    ),
}
_SUBMODULES = ("common", "communication", "context", "graph", "mint", "nn", "ops")
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted({*_MODULE_OF, *_SUBMODULES} - {"bfloat16"})  # that one needs an extra


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        value = globals()[name] = getattr(import_module(_MODULE_OF[name], __name__), name)
    except AttributeError as error:
        # `hasattr` needs this error, but `from collectives import bfloat16` would drop its text, which names the extra.
        if sys._getframe(1).f_globals.get("__name__", "").endswith("importlib._bootstrap"):
            raise ImportError(str(error), name=__name__) from error
        raise
    return value


if not TYPE_CHECKING:  # or type checkers would accept any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
