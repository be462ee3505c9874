"""What the coordinator knows of each rank, and what it has to say."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

from ..protocol.messages import Dying, FailGroup, Lost, Query, Report, Shrunk, State, Thread, ToRank
from ..protocol.records import Wait


class Tell(NamedTuple):
    peers: list[bytes]
    message: ToRank


class Say(NamedTuple):
    text: str


class DumpStacks(NamedTuple):
    ranks: list[int]


Action = Tell | Say | DumpStacks


class Standing(Enum):
    EXPECTED = auto()
    CONNECTED = auto()
    LEFT = auto()
    DROPPED = auto()
    UNREACHABLE = auto()
    EXITED = auto()


class Event(Enum):
    HELLO = auto()
    GOODBYE = auto()
    HANG_UP = auto()  # its connection has ended, and no launcher has said why
    HOST_LOSS = auto()
    EXIT = auto()


# No transition leads back, and an event that is not listed changes nothing. A rank that is gone may still exit.
_ENDS = {Event.HOST_LOSS: Standing.UNREACHABLE, Event.EXIT: Standing.EXITED}
_TRANSITIONS: dict[Standing, dict[Event, Standing]] = {
    Standing.EXPECTED: {Event.HELLO: Standing.CONNECTED, Event.HANG_UP: Standing.DROPPED, **_ENDS},
    Standing.CONNECTED: {Event.GOODBYE: Standing.LEFT, Event.HANG_UP: Standing.DROPPED, **_ENDS},
    Standing.LEFT: _ENDS,
    Standing.DROPPED: _ENDS,
    Standing.UNREACHABLE: {},
    Standing.EXITED: {},
}


class Member:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.standing = Standing.EXPECTED
        self.peer: bytes | None = None  # its connection, from its Hello on
        self.host = ""
        self.card: dict[str, Any] = {}
        self.state: State | None = None
        self.heard = 0.0  # when `state` came
        self.stacks: list[Thread] = []  # from the latest state that had any
        self.asked = 0  # the latest query that it was sent
        self.culprit = -1  # named by the last error that it was given
        self.dying: Dying | None = None
        self.dying_since = 0.0
        self.crash = ""  # its program's own uncaught exception
        self.unraised: Report | None = None  # an error that its program never saw
        self.said_goodbye = False
        self.returncode: int | None = None
        self.ended = 0.0  # when it exited, or its host was lost

    def undergo(self, event: Event) -> bool:
        """Says whether that changed its standing."""
        before, self.standing = self.standing, _TRANSITIONS[self.standing].get(event, self.standing)
        return self.standing is not before

    @property
    def gone(self) -> bool:
        return self.standing not in (Standing.EXPECTED, Standing.CONNECTED)

    @property
    def going(self) -> bool:
        return self.gone or bool(self.state and self.state.exiting)

    @property
    def connected(self) -> bool:
        return self.standing is Standing.CONNECTED

    @property
    def failed(self) -> bool:
        if self.returncode is not None:
            return self.returncode != 0
        return bool(self.crash or self.dying) or self.standing in (Standing.DROPPED, Standing.UNREACHABLE)

    @property
    def waits(self) -> list[Wait]:
        return self.state.snapshot.waits if self.state and not self.gone else []

    def answered(self, query: int) -> bool:
        return not self.connected or (self.state is not None and self.state.query >= query)


class Roster(list[Member]):
    """The members in rank order, with the actions that are due."""

    def __init__(self, size: int) -> None:
        super().__init__(map(Member, range(size)))
        self.actions: list[Action] = []
        self.interventions = 0  # messages sent that may end a rank's wait
        self._queries = 0
        self._groups = 0

    def send(self, ranks: Iterable[int], message: ToRank) -> None:
        self.interventions += isinstance(message, FailGroup | Lost | Shrunk)
        if peers := [peer for rank in ranks if (peer := self[rank].peer) and not self[rank].gone]:
            self.actions.append(Tell(peers, message))

    def query(self, ranks: Iterable[int], groups: Iterable[int] = (), stacks: bool = False) -> int:
        """Ask `ranks` for their state. Returns the number to pass to `Member.answered`."""
        self._queries += 1
        ranks = list(ranks)
        for rank in ranks:
            self[rank].asked = self._queries
        self.send(ranks, Query(self._queries, tuple(groups), stacks))
        return self._queries

    def new_group(self) -> int:
        """An id for a shrunk group. The world's is 0 and all others are hashes, which are hardly ever small."""
        self._groups += 1
        return self._groups

    def say(self, text: str) -> None:
        self.actions.append(Say(text))
