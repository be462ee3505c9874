"""The one loop in which threads block. It returns to Python often, so signals and time limits need nothing special."""

import math
import threading
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING

from .._control.protocol.records import Wait
from .._control.rank.abridge import MOST_WAITS
from .._control.senders import others_are_idle
from .entry.request_state import RequestState

if TYPE_CHECKING:
    from .runtime import Runtime

_FIRST_SLICE = 0.02
_SLICE = 0.05
_LONELY_CHECKS = 5  # a pool's worker still looks idle for a moment after it has been given a task


class _Blocked:
    def __init__(self, requests: Sequence[RequestState], since: float, bounded: bool) -> None:
        self.thread, self.requests, self.since, self.bounded = threading.get_ident(), requests, since, bounded
        self.lonely_checks = 0  # checks in a row at which only this thread itself could have sent
        # The first few requests, and one of each further kind that can need other ranks. The rest tell no more.
        kinds = {(each.membership, each.number > 0 or each.address[:2]): each for each in requests[MOST_WAITS:]}
        self.samples = [*requests[:MOST_WAITS], *kinds.values()]


class Waiter:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._blocked: dict[int, _Blocked] = {}

    def wait(self, requests: Sequence[RequestState], timeout: float | None) -> bool:
        """Block until one of the requests is done, for at most `timeout` seconds, and say whether one is."""
        self._runtime.require_own_process()
        engine, requests = self._runtime.engine, list(requests)
        limit = math.inf if timeout is None else timeout
        if engine.wait(requests, min(limit, _FIRST_SLICE), True):
            return True

        blocked = _Blocked(requests, monotonic() - min(limit, _FIRST_SLICE), limit < math.inf)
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

    def poll_blocked(self) -> None:
        """Do for each blocked thread what it would do next, in case it is between two slices."""
        for blocked in list(self._blocked.values()):
            self._runtime.engine.wait(blocked.samples, 0, False)

    def waits(self) -> list[Wait]:
        waits = []
        for blocked in list(self._blocked.values()):
            if any(request.finished for request in blocked.requests):
                continue  # the thread is about to wake
            for request in blocked.samples:
                group, seconds = request.membership, monotonic() - blocked.since
                call = (request.number, request.text, request.site, tuple(request.needs()), seconds, blocked.bounded)
                wait = Wait(blocked.thread, group.id, group.members, *call)
                waits.append(wait._replace(from_any=request.from_any, for_lock=request.for_lock))
            if unlisted := len(blocked.requests) - len(blocked.samples):
                waits[-1] = waits[-1]._replace(unlisted=unlisted)
        return waits

    def _end_hopeless(self, blocked: _Blocked, waited: float) -> None:
        """Fail a request that has passed its group's time limit, or that only this thread itself could satisfy."""
        for request in blocked.samples:
            if request.membership.timeout is not None and waited >= request.membership.timeout:
                request.membership.time_out(request)
        if blocked.bounded:
            return  # afterwards the thread may send to itself
        alone = {self._runtime.rank}
        lonely = all(set(request.needs()) == alone for request in blocked.samples) and others_are_idle()
        blocked.lonely_checks = blocked.lonely_checks + 1 if lonely else 0
        if blocked.lonely_checks >= _LONELY_CHECKS:
            blocked.requests[0].membership.fail_without_senders(blocked.requests[0])
