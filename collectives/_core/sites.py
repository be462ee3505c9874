"""Where in the user's program a call was made."""

import sys
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType

_NOT_THE_USERS = frozenset({"collectives", "mpi4py", "numpy", "torch", "contextlib", "typing_extensions", "warnings"})
attributed_site: ContextVar[str] = ContextVar("site", default="")


def is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS


def call_site() -> str:
    """The file and line of the innermost frame that is the user's."""
    if site := attributed_site.get():
        return site
    frame = sys._getframe()
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class attributed_to:
    """Calls that this package makes within the block count as made at `site`."""

    __slots__ = ("_site", "_token")

    def __init__(self, site: str) -> None:
        self._site = site

    def __enter__(self) -> None:
        self._token = attributed_site.set(self._site)

    def __exit__(self, *exception: object) -> None:
        attributed_site.reset(self._token)


def site_of(where: CodeType | str | None, instruction: int) -> str:
    """The native entry notes only a code object and an offset, since finding the line takes longer than a call."""
    if where is None:
        return "<no Python caller>"  # C made the call, as `atexit` does
    return where if isinstance(where, str) else f"{where.co_filename}:{_line_of(where, instruction)}"


@lru_cache(maxsize=256)
def _line_of(code: CodeType, instruction: int) -> int:
    """A history's many runs come from a loop's few lines, so each is looked for once."""
    line = next((line for start, end, line in code.co_lines() if start <= instruction < end), None)
    return line or code.co_firstlineno
