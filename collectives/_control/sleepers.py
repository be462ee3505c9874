"""Waiting for another thread without a shared lock, which an interrupt could leave held or a finalizer could need."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

_LONGEST_NAP = 1.0


class Sleepers:
    def __init__(self) -> None:
        self._alarms: set[threading.Lock] = set()

    def sleep_until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Says whether it came true in time. It is tested after each `wake`."""
        alarm, deadline = threading.Lock(), monotonic() + seconds
        try:
            self._alarms.add(alarm)
            while not condition():
                if (left := deadline - monotonic()) <= 0:
                    return False
                alarm.acquire(timeout=min(left, _LONGEST_NAP))
            return True
        finally:
            self._alarms.discard(alarm)

    def wake(self) -> None:
        for alarm in self._alarms.copy():
            with suppress(RuntimeError):  # it has yet to go back to sleep
                alarm.release()
