"""What the library asks of an engine.

Ranks count over the whole job. Buffers are C-ordered arrays, which an operation holds until it is done. A description
is bytes that travel with data and mean nothing to the engine.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from .._schedules.plans import Plan

Array = NDArray[Any]

WILDCARD = -1  # as a source or a tag
HALF_FLOATS = ("float16", "bfloat16")  # these fold in float32
LONGEST_DESCRIPTION = 8192
HISTORY = 1024  # how many runs of identical calls a group remembers


class Fault(IntEnum):
    """Why an operation failed. `enum fault` in native/engine.h has the same numbers."""

    MISMATCH = 1  # a frame disagrees with our call
    UNFIT = 2  # the arriving description is not the one expected
    LOST = 3
    ABANDONED = 4  # the peer gave the group up
    NO_MEMORY = 5
    GIVEN_UP = 6  # we gave the group up, or withdrew the operation


class Run(NamedTuple):
    """Consecutive collectives with the same plan and site."""

    first: int
    repeats: int
    label: Any
    where: Any  # a site as text, or a code object
    instruction: int  # the offset within a code object


class Operation(Protocol):
    @property
    def done(self) -> bool: ...

    @property
    def failure(self) -> tuple[int, int, int] | None:
        """The fault, the peer at fault or -1, and the number of the collective at fault or 0."""

    @property
    def number(self) -> int:
        """A collective's number on its group, from 1. Otherwise 0."""

    @property
    def envelope(self) -> tuple[int, int]:
        """The source and tag of the message that a receive or probe matched, and until then those it asks for."""

    def arrival(self, index: int) -> tuple[bytes, Array | None]:
        """The description that came for buffer `index`, and the bytes if the engine allocated them. Ask once."""

    def needs(self) -> list[int]:
        """The ranks, still in the group, of which one must act before this can move."""

    def cancel(self) -> bool:
        """Withdraw a receive or probe that has not matched."""

    def abandon(self) -> None:
        """Let go of the caller's buffers at once. A message stays whole; a collective takes its group with it."""


class Port(Protocol):
    """A group, within an engine."""

    @property
    def failure(self) -> tuple[int, int, int] | None: ...

    def start(self, plan: Any, buffers: Sequence[Array | None], descriptions: Sequence[bytes], site: str) -> Operation:
        """Start the next collective. A buffer that is None is allocated when its description arrives."""

    def send(self, data: Array, description: bytes, dest: int, tag: int) -> Operation: ...

    def recv(self, out: Array | None, expected: bytes, source: int, tag: int) -> Operation:
        """Fails as UNFIT, and leaves the message, unless its description starts with `expected`."""

    def probe(self, source: int, tag: int) -> Operation: ...

    def departure(self, rank: int) -> int:
        """The fault that keeps any more messages from coming from `rank`, or 0."""

    def history(self) -> tuple[int, int, list[tuple[int, int, Any, Any, int]]]:
        """How many collectives were started, a running hash of their checks, and the latest as `Run`s."""

    def give_up(self) -> None:
        """Fail what is unfinished, drop what comes, and tell the members, behind all that we sent them."""

    def close(self) -> None: ...


class Engine(Protocol):
    def open(self, group: int, members: Sequence[int]) -> Port: ...

    def load(self, plan: Plan, check: int, label: Any) -> Any:
        """A plan in the form that `start` takes. Its frames carry `check`; `history` gives `label` back."""

    def wait(self, operations: Sequence[Operation], seconds: float, fresh: bool) -> bool:
        """Make progress until one of them is done, and say whether one is. Only a `fresh` wait starts by spinning."""

    def keep_going(self) -> None:
        """Make progress in the background, for as long as any operation is unfinished."""

    def snapshot(self) -> tuple[int, list[int], list[list[int]], list[list[int]]]:
        """`moves`, the ranks that unfinished collectives need, `sent` and `taken`: see `records.Snapshot`."""

    def lose(self, rank: int) -> None: ...

    def drain(self, seconds: float) -> bool:
        """Take no more part in anything, and say whether all that we sent is safely on its way."""

    def stop(self) -> None: ...
