"""Where the program's own threads are, seen from the control thread."""

import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from .messages import Thread

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BLOCKING_MODULES = ("threading", "selectors", "queue", "socket", "zmq")  # what the library sleeps in
_DEEPEST_STACK = 50


def program_threads(stacks: bool) -> list[Thread]:
    frames = sys._current_frames()
    # A thread that is just starting has no frame yet, and one that C or `_thread` started has no name.
    names = dict.fromkeys(frames, "unnamed")
    for thread in threading.enumerate():
        if thread.ident in frames or not isinstance(thread, threading._DummyThread):
            names[thread.ident or 0] = thread.name
    return [
        _describe(ident, name, frames.get(ident), stacks)
        for ident, name in names.items()
        if not name.startswith("collectives-")
    ]


def _describe(ident: int, name: str, top: FrameType | None, with_stack: bool) -> Thread:
    frames = [frame for frame in _outwards(top) if _package(frame) not in _BLOCKING_MODULES]
    in_library = bool(frames) and frames[0].f_code.co_filename.startswith(_LIBRARY)
    sites = (f"{f.f_code.co_filename}:{f.f_lineno}" for f in frames if not f.f_code.co_filename.startswith(_LIBRARY))
    return Thread(ident, name, in_library, next(sites, ""), _stack(top) if with_stack and top else "")


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _stack(top: FrameType) -> str:
    """As a traceback shows it, down to the program's call of the library."""
    import traceback

    frames = traceback.extract_stack(top, _DEEPEST_STACK)
    ours = [index for index, frame in enumerate(frames) if frame.filename.startswith(_LIBRARY)]
    if ours and not any(map(_is_programs, list(_outwards(top))[: len(frames) - ours[0]])):
        del frames[ours[0] + 1 :]
    return "".join(frames.format())


def _is_programs(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARY) and _package(frame) not in _BLOCKING_MODULES
