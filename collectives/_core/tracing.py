"""A rank's part in `collectives run --trace`.

`start` wraps the library's methods, so a job that is not traced pays nothing for it. Events go to the launcher
at once, through a pipe: a rank that is killed loses none, and one that outruns the launcher waits for it. Each is a
JSON list, for the method of `launcher._output.timeline.Timeline` that its first item names.
"""

import inspect
import json
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from time import monotonic_ns
from typing import Any

import numpy as np

from .data import objects
from .entry import hooks
from .entry.request_state import RequestState
from .group import Group
from .membership import Membership, membership_of
from .sites import call_site
from .waiting import Waiter

_SILENT = ("subgroup", "split_by_host", "close", "abort")  # these exchange nothing
_NO_DATA = ("barrier", "split", "shrink", "grid", "shared_array", "probe", "wait")
_RECEIVES = ("recv", "irecv")
_PINGS = 8
_LONGEST_TEXT = 200
_SHORTEST_WAIT_NS = 50_000  # less than this is the time that a message takes, and nobody's fault
_SHOWN_MEMBERS = 16
_EVENTS_IN_A_LINE = 16  # only a short write to a pipe is safe from those of other threads


def start(everyone: Group, pipe: str) -> None:
    """Every rank of the job calls this. `pipe` is the launcher's "descriptor:inode"."""
    origin, offset = _align_clock(everyone)
    descriptor, inode = map(int, pipe.split(":"))
    with suppress(OSError):
        if os.fstat(descriptor).st_ino == inode:
            os.set_inheritable(descriptor, False)
            return _Recorder(descriptor, origin, offset).install()
    problem = f"the program that started it closed descriptor {descriptor}"
    print(f"collectives: rank {everyone.rank} is missing from the trace: {problem}.", file=sys.stderr)


def _align_clock(everyone: Group) -> tuple[int, int]:
    """The time on rank 0's clock when tracing starts, and what to add to our clock to get that one."""
    origin, offset = monotonic_ns(), 0
    with everyone.subgroup(range(everyone.size), name="trace") as group:
        if group.rank == 0:
            for peer in range(1, group.size):
                for _ in range(_PINGS):
                    group.recv(peer)
                    group.send(monotonic_ns(), peer)
        else:
            round_trip, offset = min(_ping(group) for _ in range(_PINGS))
            if abs(offset) <= round_trip / 2:  # for all that we can tell, it is one clock
                offset = 0
        return int(group.all_gather(origin)[0]), offset


def _ping(group: Group) -> tuple[int, int]:
    sent = monotonic_ns()
    answered = int(group.sendrecv(0, 0, 0))
    received = monotonic_ns()
    return received - sent, answered - (sent + received) // 2


class _Span(threading.local):
    """The call that a thread is in. Calls that it makes in turn get no span of their own."""

    site = ""  # empty between calls
    began = 0
    pickled_bytes = 0
    events: list[tuple[Any, ...]]


class _Recorder:
    def __init__(self, descriptor: int, origin: int, offset: int) -> None:
        self._descriptor, self._offset, self._span = descriptor, offset, _Span()
        self._emit(("clock", origin, self._now(), os.uname().nodename))

    def install(self) -> None:
        for name, method in inspect.getmembers(Group):
            if callable(method) and not name.startswith("_") and name not in _SILENT:
                setattr(Group, name, self._traced(name, method))
        setattr(Waiter, "wait", self._traced_wait(Waiter.wait))  # noqa: B010
        loads, unpack = self._counting_input(objects.loads), self._counting_input(objects.unpack)
        hooks.install(on_start=self._note_arrival, pack=self._counting_pack, loads=loads, unpack=unpack)

    def _traced(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def traced(group: Group, *args: Any, **kwargs: Any) -> Any:
            if self._span.site:
                return method(group, *args, **kwargs)
            x = kwargs.get("out") if name in _RECEIVES else args[0] if args else kwargs.get("x", kwargs.get("xs"))
            nbytes = 0 if name in _NO_DATA or name.endswith("_object") else _count_bytes(x)
            return self._record(name, membership_of(group), nbytes, lambda: method(group, *args, **kwargs))

        return traced

    def _traced_wait(self, wait: Callable[..., bool]) -> Callable[..., Any]:
        def traced(waiter: Waiter, requests: Sequence[RequestState], timeout: float | None) -> Any:
            if timeout == 0:
                return wait(waiter, requests, timeout)
            if not self._span.site:
                call = partial(traced, waiter, requests, timeout)
                return self._record("wait", requests[0].membership, 0, call, requests[0].text[:_LONGEST_TEXT])
            needs, began = [request.needs() for request in requests], self._now()
            if (done := wait(waiter, requests, timeout)) and self._now() - began >= _SHORTEST_WAIT_NS:
                self._note_wait(requests, needs, began)
            return done

        return traced

    def _record(
        self, name: str, membership: Membership, nbytes: int, call: Callable[[], Any], request: str = ""
    ) -> Any:
        span, thread, failure = self._span, threading.get_ident(), ""
        try:
            span.site, span.began, span.pickled_bytes, span.events = call_site(), self._now(), 0, []
            self._emit(("begin", thread, span.began, name, _name_group(membership), span.site, nbytes, request))
            result = call()
            if name.endswith("_object"):
                nbytes = span.pickled_bytes
            elif not nbytes and name not in _NO_DATA:
                nbytes = _count_bytes(result[0] if name == "recv" and isinstance(result, tuple) else result)
            return result
        except BaseException as error:
            failure = type(error).__name__
            raise
        finally:
            span.site = ""
            self._emit(*span.events, ("end", thread, self._now(), nbytes, failure))

    def _note_arrival(self, request: RequestState) -> None:
        if self._span.site and (number := request.number):
            self._span.events.append(("arrive", request.membership.id, number, self._span.began))

    def _note_wait(self, requests: Sequence[RequestState], needs: list[list[int]], began: int) -> None:
        """Of a collective, only the launcher can tell who came last. Of a message, we know the peer."""
        request, peers = next(pair for pair in zip(requests, needs, strict=True) if pair[0].finished)
        wait = (threading.get_ident(), began, self._now())
        if request.number:
            self._span.events.append(("await_collective", *wait, request.membership.id, request.number))
        elif peers and not request.failure:
            self._span.events.append(("await_peer", *wait, peers[0] if len(peers) == 1 else request.envelope[0]))

    def _counting_pack(self, value: Any) -> bytes | list[memoryview]:
        packed = objects.pack(value)
        self._note_pickle(len(packed) if isinstance(packed, bytes) else sum(piece.nbytes for piece in packed))
        return packed

    def _counting_input(self, unpickle: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def counting(data: Any) -> Any:
            self._note_pickle(len(data))
            return unpickle(data)

        return counting

    def _note_pickle(self, nbytes: int) -> None:
        """As for arrays, a call's bytes are those that it was given, or else those of its result."""
        self._span.pickled_bytes = self._span.pickled_bytes or nbytes

    def _now(self) -> int:
        return monotonic_ns() + self._offset

    def _emit(self, *events: tuple[Any, ...]) -> None:
        with suppress(OSError):
            for first in range(0, len(events), _EVENTS_IN_A_LINE):
                os.write(self._descriptor, json.dumps(events[first : first + _EVENTS_IN_A_LINE]).encode() + b"\n")


def _name_group(membership: Membership) -> str:
    members = membership.members
    more = ", ..." * (len(members) > _SHOWN_MEMBERS)
    return f"ranks {', '.join(map(str, members[:_SHOWN_MEMBERS]))}{more}" if membership.id else "world"


def _count_bytes(x: Any) -> int:
    if isinstance(x, list | tuple | Mapping):
        return sum(map(_count_bytes, x.values() if isinstance(x, Mapping) else x))
    if isinstance(x, int | float | complex):
        return np.asarray(x).nbytes
    try:
        return int(x.nbytes)
    except Exception:  # it is for the call itself to say what is wrong with x
        return 0
