"""Everything that ranks and their coordinator say to each other."""

from typing import Any, NamedTuple

from .codec import Codec
from .records import CallHistory, Failure, Snapshot

MAX_MESSAGE_BYTES = 8 << 20
MAX_CARD_BYTES = 4096  # so that a Welcome for the largest job fits a message

RENDEZVOUS = -1  # stands for a group in reports about `init()`
SHRINKING = -1  # stands for a collective's number in the Wait of a thread in `shrink()`
NO_WAITS = Snapshot([], (), 0, [], [])


class Thread(NamedTuple):
    """One of the program's own threads."""

    ident: int
    name: str
    in_library: bool  # False also while it runs a signal handler, or a debugger, in the middle of a call
    site: str
    stack: str  # empty unless asked for
    idle: bool = False  # it cannot send until another thread gives it something to do
    main: bool = False
    waits_for_thread: bool = False  # without a limit


class Report(NamedTuple):
    """What a JobError is made from."""

    kind: str  # the name of the error's class
    text: str
    ranks: tuple[int, ...]
    case: int  # the group that it is about; reports with the same case tell of the same failure
    culprit: int = -1  # the rank whose own failure may lie behind it


# From a rank. A message with a ticket is answered by one with the same ticket.


class Hello(NamedTuple):
    """Every version must keep this message and `Refused` as they are, to be able to refuse the others."""

    version: str
    rank: int
    size: int
    host: str
    patience: float  # seconds that it will wait for the others
    card: dict[str, Any]


class State(NamedTuple):
    """Sent when a rank has been blocked for a while, when that changes, and in answer to a Query."""

    query: int  # the latest Query that the rank has seen
    snapshot: Snapshot
    threads: list[Thread]
    histories: list[CallHistory]  # of the groups that it waits on or was asked about
    exiting: bool = False  # its program has ended, and it is delivering what it sent


class Failed(NamedTuple):
    ticket: int
    failure: Failure
    history: CallHistory | None


class Closed(NamedTuple):
    histories: list[CallHistory]


class Raised(NamedTuple):
    """The program has seen the error of a FailGroup."""

    case: int


class Shrink(NamedTuple):
    ticket: int
    group: int
    members: tuple[int, ...]
    patience: float | None = None


class Notice(NamedTuple):
    text: str


class Dying(NamedTuple):
    """Nothing caught this error. Once answered, the rank leaves it to the job to print it."""

    ticket: int
    case: int
    kind: str  # the name of its class
    text: str  # all that Python would print after the traceback


class Goodbye(NamedTuple):
    ticket: int
    crash: str  # the uncaught exception, if it is one of the program's own
    unraised: Report | None = None  # the error of a collective that nobody waited for


class Abort(NamedTuple):
    """The whole job is to end. The coordinator passes it on to every rank."""

    status: int
    site: str


# From the coordinator.


class Welcome(NamedTuple):
    cards: list[dict[str, Any]]


class Admitted(NamedTuple):
    host: str  # the coordinator's


class Refused(NamedTuple):
    reason: str


class Query(NamedTuple):
    number: int
    groups: tuple[int, ...]
    stacks: bool


class Lost(NamedTuple):
    rank: int


class FailGroup(NamedTuple):
    group: int
    report: Report


class Explained(NamedTuple):
    ticket: int
    report: Report


class Shrunk(NamedTuple):
    ticket: int
    group: int
    members: tuple[int, ...]


class Noted(NamedTuple):
    ticket: int
    must_fail: bool = False  # no launcher of ours can fail the job, so this rank's exit status has to


FromRank = Hello | State | Failed | Closed | Raised | Shrink | Notice | Dying | Goodbye | Abort
ToRank = Welcome | Admitted | Refused | Query | Lost | FailGroup | Explained | Shrunk | Noted | Abort

FROM_RANK = Codec(*FromRank.__args__)
TO_RANK = Codec(*ToRank.__args__)


def fits(message: FromRank, size: int) -> bool:
    """Whether a well-formed message also makes sense in a job of `size` ranks."""
    lists: list[tuple[int, ...]] = []
    match message:
        case State(_, snapshot, _, histories):
            if any(len(counts) != size for counts in snapshot.sent + snapshot.taken):
                return False
            lists = [snapshot.needs, *(w.members + w.on for w in snapshot.waits), *(each.members for each in histories)]
        case Failed(_, failure, history):
            lists = [failure.members, () if failure.peer == -1 else (failure.peer,), history.members if history else ()]
        case Closed(histories):
            lists = [each.members for each in histories]
        case Shrink(members=members):
            lists = [members]
    return all(min(ranks) >= 0 and max(ranks) < size for ranks in lists if ranks)
