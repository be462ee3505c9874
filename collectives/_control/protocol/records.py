"""What a rank tells the coordinator about itself.

All ranks here count over every process of the job. A group's id is a 64-bit number that all its members agree on.
"""

from enum import Enum
from typing import NamedTuple, Protocol

from ..errors import JobError


class Calls(NamedTuple):
    """A run of identical collectives: numbers `first` to `first + repeats - 1` on one group, counted from 1."""

    first: int
    repeats: int
    check: int  # a 64-bit hash of what all members must agree on
    text: str  # "all_reduce(float32[1000], sum)"
    site: str  # "/home/me/train.py:88"
    terms: dict[str, str]  # what the hash covers: "call", and where they apply "dtype", "shape", "op" and "root"
    shape: tuple[int, ...] = ()  # of the input
    axis: int = 0  # on which a gather joins the inputs


class CallHistory(NamedTuple):
    """The collectives that a rank has started on one group."""

    group: int
    members: tuple[int, ...]
    calls: int
    digest: int  # a running hash of the checks of all the calls
    recent: list[Calls]  # oldest first; only the latest runs are kept
    failed: bool  # this rank has revoked the group


class Wait(NamedTuple):
    """One unfinished call that a thread is blocked on. `wait_all` and `wait_any` make several for one thread."""

    thread: int  # as `threading.get_ident` returns it
    group: int
    members: tuple[int, ...]
    number: int  # the collective's number, or 0 for a point-to-point call
    text: str
    site: str
    on: tuple[int, ...]  # it can move only when one of these ranks acts
    seconds: float  # how long it has waited
    bounded: bool  # it ends by itself, as `wait(timeout)` does
    unlisted: int = 0  # further calls of this thread that a report leaves out
    from_any: bool = False  # it is a receive from ANY
    for_lock: bool = False  # it waits for another rank to release a window's lock


class Snapshot(NamedTuple):
    """A rank's state, taken after its engine has done all that it can."""

    waits: list[Wait]
    needs: tuple[int, ...]  # the ranks that could let any awaited call, or any unfinished collective, move
    moves: int  # grows whenever the engine starts a call or moves a frame
    # One list for each stream, with a count of frames for each rank. Nothing in flight from a to b can end a wait if,
    # in every stream, b's `taken[a]` equals a's `sent[b]` or is -1: b sees the next frame and is holding a back.
    sent: list[list[int]]
    taken: list[list[int]]


class Cause(Enum):
    MISMATCH = "mismatch"  # a frame from `peer` disagrees with our collective `number`, which may be an earlier one
    BUFFER_MISMATCH = "buffer mismatch"  # `out` does not fit what `peer` sent; `detail` says how, as a sentence
    LOST = "lost"  # our connection to `peer` ended
    PEER_REVOKED = "peer revoked"  # `peer` closed the group, is shrinking it, or reported a failure itself
    TIMEOUT = "timeout"  # the group's time limit passed while we waited for `peer`; `detail` is the limit
    LOCAL = "local"  # we revoked it for a reason of our own, which `detail` names: "KeyboardInterrupt", "MemoryError"


class Failure(NamedTuple):
    """Why a rank's call failed, as far as the rank itself can tell."""

    cause: Cause
    group: int
    members: tuple[int, ...]
    number: int  # the collective's number, or 0 for a point-to-point call
    peer: int  # -1 if there is none
    text: str
    site: str
    detail: str = ""


class Observed(Protocol):
    """The rank, as its control thread sees it. Every method may be called from any thread."""

    def longest_wait(self) -> float:
        """Seconds for which some thread has been blocked in one call, or 0. Cheap enough to poll."""

    def snapshot(self) -> Snapshot: ...

    def working_groups(self) -> list[int]:
        """Those that are neither closed nor revoked."""

    def history(self, group: int) -> CallHistory | None: ...

    def lose_peer(self, rank: int) -> None:
        """`rank` ended without a goodbye, or cannot be reached: deliver what is here already, and expect no more."""

    def fail_group(self, group: int, error: JobError) -> None:
        """Make every unfinished and later call on the group raise `error`."""
