"""Where in the user's program a call was made."""

import sys
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType

_NOT_THE_USERS = frozenset({"collectives", "numpy", "torch", "contextlib", "typing_extensions", "warnings"})
_attributed: ContextVar[str] = ContextVar("site", default="")


def call_site() -> str:
    """The file and line of the innermost frame that is the user's."""
    if site := _attributed.get():
        return site
    frame = sys._getframe().f_back
    if frame is None:
        return "<no Python caller>"  # C has called a shortcut, as `atexit` does
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class attributed_to:
    """Calls that this package makes within the block count as made at `site`."""

    __slots__ = ("_site", "_token")

    def __init__(self, site: str) -> None:
        self._site = site

    def __enter__(self) -> None:
        self._token = _attributed.set(self._site)

    def __exit__(self, *exception: object) -> None:
        _attributed.reset(self._token)


def site_of(where: CodeType | str, instruction: int) -> str:
    """The native engine notes only a code object and an offset, since finding the line takes longer than a call."""
    return where if isinstance(where, str) else f"{where.co_filename}:{_line_of(where, instruction)}"


@lru_cache(maxsize=256)
def _line_of(code: CodeType, instruction: int) -> int:
    """A ledger's many runs come from a loop's few lines, so each is looked for once."""
    line = next((line for start, end, line in code.co_lines() if start <= instruction < end), None)
    return line or code.co_firstlineno
