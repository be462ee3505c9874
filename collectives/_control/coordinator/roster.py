"""What the coordinator knows of each rank, and what it has to say."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..protocol.messages import Dying, FailGroup, Lost, Query, Report, Shrunk, State, Thread, ToRank
from ..protocol.records import Wait


class Send(NamedTuple):
    peers: list[bytes]
    message: ToRank


class Say(NamedTuple):
    text: str


class DumpStacks(NamedTuple):
    ranks: list[int]


Action = Send | Say | DumpStacks


class Member:
    def __init__(self, rank: int) -> None:
        self.rank = rank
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
        # The ways of going. One may follow another: a goodbye, and then an exit.
        self.left = False
        self.returncode: int | None = None
        self.dropped = False
        self.host_lost = False
        self.ended = 0.0  # when it exited, or its host was lost

    @property
    def gone(self) -> bool:
        return self.left or self.returncode is not None or self.dropped or self.host_lost

    @property
    def going(self) -> bool:
        return self.gone or bool(self.state and self.state.exiting)

    @property
    def connected(self) -> bool:
        return self.peer is not None and not self.gone

    @property
    def failed(self) -> bool:
        if self.returncode is not None:
            return self.returncode != 0
        return bool(self.crash or self.dying or self.dropped or self.host_lost)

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
            self.actions.append(Send(peers, message))

    def query(self, ranks: Iterable[int], groups: Iterable[int] = (), stacks: bool = False) -> int:
        """Ask `ranks` for their state. Gives the number to pass to `Member.answered`."""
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
