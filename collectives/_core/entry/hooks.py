"""The rules that the native entry comes back to Python for. It reads them from this module, by name."""

import sys
from collections.abc import Callable

from ..._engine.interface import Array
from ..._engine.startup import native
from ..arguments import ANY, check_one_each, check_rank, check_tag
from ..data.arrays import as_input, as_output, like, refuse_out
from ..data.objects import loads, pack, unpack
from ..data.type_headers import Shape, dtype_of, show
from ..sites import attributed_site, is_users
from .elements import element_of, names_within
from .functions import by_function
from .request_state import RequestState
from .requests import Received, Request, Status
from .routes import Route, refuse_shape

__all__ = [
    "ANY",
    "Received",
    "Request",
    "RequestState",
    "Status",
    "as_input",
    "as_output",
    "attributed_site",
    "by_function",
    "check_one_each",
    "check_rank",
    "check_tag",
    "dtype_of",
    "element_of",
    "is_users",
    "like",
    "loads",
    "names_within",
    "on_start",
    "pack",
    "refuse_count",
    "refuse_out",
    "refuse_pieces",
    "refuse_shape",
    "unpack",
]

on_start: Callable[[RequestState], None] | None = None  # if it is set, all waiting is left to Python too


def refuse_pieces(request: RequestState, out: Array, shape: Shape) -> None:
    detail = f"out is {show(out.dtype, out.shape)}, but the pieces make {show(out.dtype, shape)}."
    raise request.membership.report_out_mismatch(request, detail)


def refuse_count(route: Route, given: int, unit: int, room: int, needed: int) -> None:
    if given % unit:
        raise ValueError(f"{route.name} needs a send buffer of a multiple of {unit} bytes, but it has {given}")
    raise ValueError(f"{route.name} needs a receive buffer of {needed} bytes, but it has {room}")


def install(**replaced: object) -> None:
    globals().update(replaced)
    if native:
        native.install(sys.modules[__name__])
