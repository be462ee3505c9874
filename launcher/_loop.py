"""A small event loop of descriptors, timers and signals. Importing asyncio would double the launcher's start-up."""

import heapq
import itertools
import math
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

Callback = Callable[[], object]

_LONGEST_POLL = 3600.0  # poll takes no more milliseconds than fit an int


class Timer:
    def __init__(self, callback: Callback | None = None) -> None:
        self.callback = callback  # None once it has run or was cancelled

    def cancel(self) -> None:
        self.callback = None


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._posted: deque[Callback] = deque()
        wakeups, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        self.on_readable(wakeups, lambda: os.read(wakeups, 4096))

    def on_readable(self, fd: int, callback: Callback | None) -> None:
        """Call back whenever `fd` has data or has ended. None stops that."""
        self._watch(self._readers, fd, callback)

    def on_writable(self, fd: int, callback: Callback | None) -> None:
        self._watch(self._writers, fd, callback)

    def on_signal(self, number: int, callback: Callable[[int], object]) -> None:
        signal.signal(number, lambda *_: self.post(lambda: callback(number)))

    def after(self, seconds: float, callback: Callback) -> Timer:
        timer = Timer(callback)
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), timer))
        return timer

    def post(self, callback: Callback) -> None:
        """Call back soon. This is the one method that other threads may use."""
        self._posted.append(callback)
        with suppress(BlockingIOError):
            os.write(self._wake, b"\0")

    def run_until(self, done: Callable[[], object], at_most: float = math.inf) -> None:
        limit = self.after(at_most, lambda: None)
        while not done() and limit.callback:
            wait = self._timers[0][0] - time.monotonic()
            for fd, events in self._poll.poll(1000 * min(max(wait, 0), _LONGEST_POLL)):
                if events & ~select.POLLOUT and fd in self._readers:
                    self._readers[fd]()
                if events & ~select.POLLIN and fd in self._writers:
                    self._writers[fd]()
            while self._posted:
                self._posted.popleft()()
            self._run_timers()

    def _run_timers(self) -> None:
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            timer = heapq.heappop(self._timers)[2]
            callback, timer.callback = timer.callback, None
            if callback:
                callback()

    def _watch(self, callbacks: dict[int, Callback], fd: int, callback: Callback | None) -> None:
        if callback:
            callbacks[fd] = callback
        elif not callbacks.pop(fd, None):
            return
        if events := select.POLLIN * (fd in self._readers) | select.POLLOUT * (fd in self._writers):
            self._poll.register(fd, events)
        else:
            self._poll.unregister(fd)
