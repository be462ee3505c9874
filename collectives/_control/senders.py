"""Which threads might still send. The library's own cannot, nor can some that we know by the code that they run."""

import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakSet

_own: WeakSet[threading.Thread] = WeakSet()


class _PoolThread(NamedTuple):
    """A thread of a pool. It runs the program's code only for a task that another thread has submitted."""

    rests_in: str
    has_work: Callable[[Any], bool]


def _has_queued(thread: Any) -> bool:
    return any(not argument.empty() for argument in thread._args if hasattr(argument, "empty"))


def _has_open_jobs(thread: Any) -> bool:
    return any(argument for argument in thread._args if isinstance(argument, dict))


# Both tables name a thread by its outermost function.
_NEVER_SENDING = {
    "tqdm._monitor.TMonitor.run",
    "rich.live._RefreshThread.run",
    "rich.progress._TrackThread.run",
    "multiprocessing.queues.Queue._feed",
    "multiprocessing.pool.Pool._handle_workers",
}
_POOL_THREADS = {
    "concurrent.futures.thread._worker": _PoolThread("_worker", _has_queued),
    "concurrent.futures.process._ExecutorManagerThread.run": _PoolThread(
        "wait_result_broken_or_wakeup", lambda thread: bool(thread.pending_work_items)
    ),
    "multiprocessing.pool.Pool._handle_tasks": _PoolThread("_handle_tasks", _has_open_jobs),
    "multiprocessing.pool.Pool._handle_results": _PoolThread("_handle_results", _has_open_jobs),
    "multiprocessing.pool.worker": _PoolThread("worker", lambda thread: False),  # the two above know of its jobs
}
_THREAD_WAITS = ("wait", "join", "_wait_for_tstate_lock")
_RESTING_MODULES = ("threading", "queue", "selectors", "multiprocessing.connection")


def own_thread(target: Callable[[], object], name: str) -> threading.Thread:
    """A thread of the library's, not yet started."""
    thread = threading.Thread(target=target, name=f"collectives-{name}", daemon=True)
    count_as_own(thread)
    return thread


def count_as_own(thread: threading.Thread, own: bool = True) -> None:
    (_own.add if own else _own.discard)(thread)


def is_own(thread: threading.Thread) -> bool:
    return thread in _own


def on_own_thread() -> bool:
    return is_own(threading.current_thread())


def is_idle(thread: Any, top: FrameType | None) -> bool:
    """Whether it cannot send until another thread gives it something to do. `top` is its innermost frame."""
    frames = [frame for frame in outwards(top) if frame.f_globals.get("__name__") not in _RESTING_MODULES]
    if not frames:
        return False
    runs = f"{frames[-1].f_globals.get('__name__')}.{frames[-1].f_code.co_qualname}"
    if not (pool_thread := _POOL_THREADS.get(runs)):
        return runs in _NEVER_SENDING
    try:
        return frames[0].f_code.co_name == pool_thread.rests_in and not pool_thread.has_work(thread)
    except AttributeError:  # it has just ended, or this Python's pool is built otherwise
        return False


def waits_for_thread(top: FrameType | None) -> bool:
    """Whether it waits without a limit for another thread: to join it, or for a future, a queue or an event."""
    if top is None or top.f_globals.get("__name__") != "threading":
        return False
    name = top.f_code.co_name
    return name == "_shutdown" or (name in _THREAD_WAITS and top.f_locals.get("timeout") in (None, -1))


def others_are_idle() -> bool:
    """Whether no thread of the program but this one could send now."""
    frames, me = sys._current_frames(), threading.current_thread()
    try:
        return all(t is me or is_own(t) or is_idle(t, frames.get(t.ident or 0)) for t in threading.enumerate())
    finally:
        frames.clear()  # it holds this very frame, and that cycle would keep the program's arrays alive


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
