"""Where the program's own threads are, seen from the control thread."""

import sys
import threading
from types import FrameType

from .. import PACKAGE
from ..protocol.messages import Thread
from ..senders import is_idle, is_own, outwards, waits_for_thread

_BLOCKING_MODULES = ("threading", "selectors", "queue", "socket", "zmq")  # what the library sleeps in
_DEEPEST_STACK = 50


def program_threads(stacks: bool) -> list[Thread]:
    frames = sys._current_frames()
    # A thread that is just starting has no frame yet, and one that C or `_thread` started has no object.
    threads: dict[int, threading.Thread | None] = dict.fromkeys(frames)
    for thread in threading.enumerate():
        if thread.ident in frames or not isinstance(thread, threading._DummyThread):
            threads[thread.ident or 0] = thread
    try:
        return [
            _describe(ident, thread, frames.get(ident), stacks)
            for ident, thread in threads.items()
            if not (thread and is_own(thread))
        ]
    finally:
        frames.clear()  # it holds this very frame, and that cycle would keep the program's arrays alive


def _describe(ident: int, thread: threading.Thread | None, top: FrameType | None, with_stack: bool) -> Thread:
    frames = list(outwards(top))
    # How many of the innermost frames are the library's, or belong to what it sleeps in.
    depth = next(
        (n for n, f in enumerate(frames) if not _is_ours(f) and _package(f) not in _BLOCKING_MODULES), len(frames)
    )
    entry = max((index for index in range(depth) if _is_ours(frames[index])), default=None)
    users = (f for f in frames[depth:] if not _is_ours(f) and _package(f) not in (*_BLOCKING_MODULES, "torch"))
    site = next((f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in users), "")
    name, stack = thread.name if thread else "unnamed", _stack(frames[entry or 0]) if with_stack and frames else ""
    main = thread is threading.main_thread()
    return Thread(
        ident, name, entry is not None, site, stack, is_idle(thread, top), main, main and waits_for_thread(top)
    )


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _stack(innermost: FrameType) -> str:
    import traceback

    return "".join(traceback.format_stack(innermost, _DEEPEST_STACK))
