"""The one loop in which threads block. It returns to Python often, so signals and time limits need nothing special."""

import math
import threading
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from .._control.records import Wait
from .requests import Request

if TYPE_CHECKING:
    from .runtime import Runtime

_FIRST_SLICE = 0.02
_SLICE = 0.05


class _Blocked(NamedTuple):
    thread: int
    requests: Sequence[Request]
    since: float
    bounded: bool


class Waiter:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._blocked: dict[int, _Blocked] = {}

    def wait(self, requests: Sequence[Request], timeout: float | None) -> bool:
        """Block until one of the requests is done, for at most `timeout` seconds, and say whether one is."""
        self._runtime.require_own_process()
        engine, requests = self._runtime.engine, list(requests)
        limit = math.inf if timeout is None else timeout
        if engine.wait(requests, min(limit, _FIRST_SLICE), True):
            return True

        blocked = _Blocked(threading.get_ident(), requests, monotonic() - min(limit, _FIRST_SLICE), limit < math.inf)
        try:
            self._blocked[id(blocked)] = blocked
            while True:
                waited = monotonic() - blocked.since
                self._runtime.drop_silent_peers()
                self._end_hopeless(blocked, waited)
                if engine.wait(requests, max(0.0, min(limit - waited, _SLICE)), False):
                    return True
                if monotonic() - blocked.since >= limit:
                    return False
        finally:
            self._blocked.pop(id(blocked), None)

    def longest_wait(self) -> float:
        now = monotonic()
        return max((now - blocked.since for blocked in list(self._blocked.values())), default=0.0)

    def waits(self) -> list[Wait]:
        waits = []
        for thread, requests, since, bounded in list(self._blocked.values()):
            if any(request._finished for request in requests):
                continue  # the thread is about to wake
            for request in requests:
                group = request._membership
                call = (request._number, request._text, request._site, tuple(request._needs()))
                waits.append(Wait(thread, group.id, group.members, *call, monotonic() - since, bounded))
        return waits

    def _end_hopeless(self, blocked: _Blocked, waited: float) -> None:
        """Fail a request that has passed its group's time limit, or that only this thread itself could satisfy."""
        for request in blocked.requests:
            if request._membership.timeout is not None and waited >= request._membership.timeout:
                request._membership.time_out(request)
        if blocked.bounded:
            return  # afterwards the thread may send to itself
        alone = {self._runtime.rank}
        if all(set(request._needs()) == alone for request in blocked.requests) and not _others_may_send():
            blocked.requests[0]._membership.strand(blocked.requests[0])


def _others_may_send() -> bool:
    me = threading.current_thread()
    return any(thread is not me and not thread.name.startswith("collectives-") for thread in threading.enumerate())
