"""The measurements as a table, as JSON and as a picture."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TextIO

from .calls import CALLS, show_bytes

_ERASE_LINE = "\r\x1b[K"
_HEADING = f"{'call':<16}{'size':>12}{'time (us)':>14}{'algbw (GB/s)':>14}{'busbw (GB/s)':>14}  result"


class Result(NamedTuple):
    """Of one call at one size. There is none unless the call's results were right."""

    call: str
    bytes: int
    latency_us: float
    algbw_gb_per_s: float
    busbw_gb_per_s: float

    @classmethod
    def of(cls, call: str, nbytes: int, seconds: float, ranks: int) -> "Result":
        algorithm = nbytes / seconds / 1e9
        return cls(call, nbytes, seconds * 1e6, algorithm, algorithm * CALLS[call].bus_factor(ranks))


class Table:
    """Printed row by row, with the progress. Only one rank's is `shown`."""

    def __init__(self, stream: TextIO, terminal: bool, shown: bool) -> None:
        self._stream, self._terminal, self._shown = stream, terminal, shown
        self._announced = ""

    def begin(self, job: Mapping[str, Any]) -> None:
        self._write(f"{title(job)}\n{_HEADING}\n", self._stream)

    def announce(self, number: int, count: int, call: str, nbytes: int) -> None:
        """A terminal gets a line that the next row replaces. A log gets one for each call, apart from the table."""
        if self._terminal:
            self._write(f"[{number}/{count}] {call} {show_bytes(nbytes)}", self._stream)
        elif call != self._announced:
            self._write(f"[{number}/{count}] {call}\n", sys.stderr)
        self._announced = call

    def add(self, result: Result) -> None:
        call, nbytes, latency, algorithm, bus = result
        row = f"{call:<16}{show_bytes(nbytes):>12}{latency:14,.2f}{algorithm:14.3f}{bus:14.3f}  correct\n"
        self._write(_ERASE_LINE * self._terminal + row, self._stream)

    def _write(self, text: str, stream: TextIO) -> None:
        if self._shown:
            print(text, end="", file=stream, flush=True)


def title(job: Mapping[str, Any]) -> str:
    ranks, hosts = (f"{job[word]} {word if job[word] > 1 else word[:-1]}" for word in ("ranks", "hosts"))
    return f"collectives {job['version']}: {ranks} on {hosts}, transport {job['transport']}, {job['dtype']}"


def as_json(job: Mapping[str, Any], results: Sequence[Result]) -> str:
    return json.dumps({**job, "results": [result._asdict() for result in results]}, indent=2)


def plot(job: Mapping[str, Any], results: Sequence[Result], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    latency, bandwidth = figure.subplots(1, 2, sharex=True)
    for call in dict.fromkeys(result.call for result in results):
        _, sizes, times, _, rates = zip(*(result for result in results if result.call == call), strict=True)
        if call == "barrier":
            latency.axhline(times[0], color="grey", linestyle=":", label=call)
        else:
            latency.plot(sizes, times, marker=".", label=call)
            bandwidth.plot(sizes, rates, marker=".")
    latency.set(yscale="log", xlabel="size", ylabel="time for a call (µs)")
    bandwidth.set(xlabel="size", ylabel="bus bandwidth (GB/s)", ylim=(0, None))
    latency.set_xscale("log", base=2)
    latency.xaxis.set_major_formatter(lambda size, _: show_bytes(math.ceil(size)))
    figure.legend(loc="outside right center", frameon=False)
    figure.suptitle(title(job))
    figure.savefig(path)
