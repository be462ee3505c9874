"""The language in which algorithms are written.

A schedule is one rank's list of rounds. What is sent in one round is received in the next, and the steps of a round
run in order. No schedule knows a size: its spans are fractions of the call's count, which is the number of elements in
one rank's input. An engine cuts every span into chunks and overlaps the rounds, so no algorithm mentions pipelining.
"""

from itertools import groupby
from typing import NamedTuple

# The caller's buffers count from 0, inputs first. The v-calls have one for each block.
INPUT = 0
OUTPUT = 1
# Scratch space. A carry holds one chunk at a time, so it lives within a round. Staging holds whole spans.
CARRY = -1
SECOND_CARRY = -2
STAGING = -3

WHOLE = 0  # as `parts`: all of a buffer, whose size a receiver learns from the type header that comes with it


class Layout(NamedTuple):
    rank: int
    hosts: tuple[int, ...]  # the host of each rank
    shared_memory: bool = False  # ranks on one host talk through it

    @property
    def size(self) -> int:
        return len(self.hosts)

    def others(self) -> list[int]:
        """The other ranks, starting after this one, so that they do not all turn to rank 0 first."""
        return [*range(self.rank + 1, self.size), *range(self.rank)]

    def runs(self) -> list[list[int]]:
        """The ranks in order, cut wherever the host changes."""
        return [list(run) for _, run in groupby(range(self.size), self.hosts.__getitem__)]


class Span(NamedTuple):
    """The elements of a buffer from `count * first // parts` up to `count * last // parts`.

    A `partial` span holds an unfinished fold, which is wider for half floats.
    """

    buffer: int
    first: int = 0
    last: int = 1
    parts: int = 1
    partial: bool = False

    def bounds(self, count: int) -> tuple[int, int]:
        return count * self.first // self.parts, count * self.last // self.parts


class Arrival(NamedTuple):
    """The next data from `peer`, folded straight from where it arrives."""

    peer: int
    partial: bool = False


class Send(NamedTuple):
    """A span that is complete from the start may be `offered`: a peer on this host can then read it all at once."""

    peer: int
    span: Span
    offered: bool = False


class Recv(NamedTuple):
    peer: int
    span: Span


class Copy(NamedTuple):
    target: Span
    source: Span


class Fold(NamedTuple):
    """The left fold of `sources`. Unless the target is partial, that finishes a fold of `contributors` inputs."""

    target: Span
    sources: list[Span | Arrival]
    contributors: int


class Finish(NamedTuple):
    """All steps so far are complete before the next begins. Needed where a step regroups what earlier ones wrote."""


Step = Send | Recv | Copy | Fold | Finish
Round = list[Step]
Schedule = list[Round]


def then(first: Schedule, second: Schedule) -> Schedule:
    """`second` starts within the last round of `first`, which must have equally many rounds on every rank."""
    return [*first[:-1], first[-1] + second[0], *second[1:]]


def idle(rounds: int) -> Schedule:
    return [[] for _ in range(rounds)]


def whole(buffer: int) -> Span:
    return Span(buffer, parts=WHOLE)


def blocks(buffer: int, parts: int) -> list[Span]:
    """One input's worth of elements, cut into nearly equal parts."""
    return [Span(buffer, part, part + 1, parts) for part in range(parts)]


def stack(buffer: int, inputs: int) -> list[Span]:
    """Places for that many whole inputs, one after another."""
    return [Span(buffer, place, place + 1) for place in range(inputs)]
