"""`--trace`: turns the ranks' events into a Chrome trace as they come. Only the calls in progress stay in memory."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from collectives._control.job import MAX_RANKS

from .._errors import LaunchError
from .summary import Site, Summary

_OPENING = b'{"displayTimeUnit": "ms", "traceEvents": [\n'
_CLOSING = b"\n]}\n"


class _Call(NamedTuple):
    began: int
    site: Site
    group: str
    nbytes: int
    request: str  # what a wait is for


class Timeline:
    """Times are nanoseconds on the clock of rank 0. The file is whole after every write, however the job ends."""

    def __init__(self, path: str, say: Callable[[str], object]) -> None:
        self.failed = False
        self._path, self._say = path, say
        self._summary = Summary()
        self._calls: dict[tuple[int, int], _Call] = {}  # by rank and thread
        self._tracks: dict[int, dict[int, int]] = {}  # by rank and thread
        self._unfinished: dict[int, bytes] = {}  # the start of a line, by rank
        self._unwritten: list[dict[str, Any]] = []
        self._origin: int | None = None
        self._lead = 0  # of rank 0's clock over ours
        self._end = len(_OPENING)
        try:
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            os.pwrite(self._file, _OPENING + _CLOSING, 0)
        except OSError as error:
            raise LaunchError(f"cannot write the trace to {path}: {error.strerror}") from None

    def take(self, rank: int, data: bytes) -> None:
        """Each line is a list of events, as `collectives._core.tracing` writes them."""
        *lines, self._unfinished[rank] = (self._unfinished.get(rank, b"") + data).split(b"\n")
        for line in lines:
            with suppress(ValueError, TypeError, LookupError, AttributeError):  # a program may misuse our pipe
                for kind, *fields in json.loads(line):
                    getattr(self, f"_on_{kind}")(rank, *fields)
        self._write()

    def conclude(self) -> None:
        """End an attempt, and print the summary."""
        now = time.monotonic_ns() + self._lead
        for (rank, thread), call in list(self._calls.items()):
            self._on_end(rank, thread, max(now, call.began), call.nbytes, "never returned")
        self._write()
        where = "" if self.failed else f"the timeline is in {self._path}. "
        self._say(f"collectives: {where}{self._summary.text()}")
        self._summary, self._unfinished = Summary(), {}

    def _on_clock(self, rank: int, origin: int, now: int, host: str) -> None:
        self._origin = origin if self._origin is None else self._origin
        self._lead = now - time.monotonic_ns()
        if rank not in self._tracks:
            self._tracks[rank] = {}
            self._describe("process_name", rank, rank, name=f"rank {rank} on {host}")
            self._describe("process_sort_index", rank, rank, sort_index=rank)

    def _on_begin(
        self, rank: int, thread: int, now: int, name: str, group: str, site: str, nbytes: int, request: str
    ) -> None:
        self._calls[rank, thread] = _Call(now, Site(site, name), group, nbytes, request)

    def _on_end(self, rank: int, thread: int, now: int, nbytes: int, failure: str) -> None:
        call = self._calls.pop((rank, thread))
        self._summary.count(call.site, now - call.began)
        details = {"bytes": nbytes, "group": call.group, "site": call.site.line}
        details |= {name: text for name, text in [("request", call.request), ("error", failure)] if text}
        self._unwritten.append(
            {
                "name": call.site.name,
                "ph": "X",
                "ts": (call.began - (self._origin or 0)) / 1000,
                "dur": (now - call.began) / 1000,
                "pid": rank,
                "tid": self._track(rank, thread),
                "args": details,
            }
        )

    def _on_arrive(self, rank: int, group: int, number: int, now: int) -> None:
        self._summary.arrive((group, number), rank, now)

    def _on_await_collective(self, rank: int, thread: int, began: int, ended: int, group: int, number: int) -> None:
        self._summary.await_collective((group, number), rank, self._calls[rank, thread].site, began, ended)

    def _on_await_peer(self, rank: int, thread: int, began: int, ended: int, peer: int) -> None:
        self._summary.blame(peer, rank, self._calls[rank, thread].site, ended - began)

    def _track(self, rank: int, thread: int) -> int:
        tracks = self._tracks[rank]
        if thread not in tracks:
            name = f"rank {rank}, thread {len(tracks) + 1}" if tracks else f"rank {rank}"
            tracks[thread] = rank + MAX_RANKS * len(tracks)
            self._describe("thread_name", rank, tracks[thread], name=name)
        return tracks[thread]

    def _describe(self, what: str, rank: int, track: int, **details: object) -> None:
        self._unwritten.append({"name": what, "ph": "M", "pid": rank, "tid": track, "args": details})

    def _write(self) -> None:
        events, self._unwritten = self._unwritten, []
        if self.failed or not events:
            return
        text = (",\n" * (self._end > len(_OPENING)) + ",\n".join(map(json.dumps, events))).encode()
        try:
            written = 0
            while written < len(text) + len(_CLOSING):
                written += os.pwrite(self._file, (text + _CLOSING)[written:], self._end + written)
            self._end += len(text)
        except OSError as error:
            self.failed = True
            self._say(f"collectives: cannot write {self._path}: {error.strerror}. The job goes on without its trace.")
            with suppress(OSError):
                os.pwrite(self._file, _CLOSING, self._end)
                os.ftruncate(self._file, self._end + len(_CLOSING))
