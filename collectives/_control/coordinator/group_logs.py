"""A group's log: its members' histories side by side, and the failures that they reported."""

from collections.abc import Collection

from ..protocol.messages import Report
from ..protocol.records import CallHistory, Calls, Cause, Failure

FORGOTTEN = 0  # stands for the number of a collective that has left the histories' recent calls


class GroupLog:
    def __init__(self, group: int, members: tuple[int, ...]) -> None:
        self.group = group
        self.members = members
        self.histories: dict[int, CallHistory] = {}  # the latest of each rank
        self.closed: set[int] = set()
        self.difference: int | None = None  # the first collective on which histories disagree
        self.failures: dict[int, Failure] = {}
        self.deadlock: Report | None = None
        self.noticed = False  # some rank has raised an error on this group
        self.told: set[int] = set()  # ranks that were sent a FailGroup
        self.shrinking: dict[int, int] = {}  # tickets by rank
        self.questions: dict[tuple[int, int], tuple[Failure, float]] = {}  # by rank and ticket, with their deadlines
        self.query = 0  # the one with which the inquiry began
        self.deadline = 0.0  # for answers to that query

    def enter(self, rank: int, history: CallHistory) -> None:
        if rank in self.closed:
            return
        if (known := self.histories.get(rank)) and known.calls == history.calls:
            history = history._replace(recent=max(known.recent, history.recent, key=len))  # either may be abridged
        familiar = self.difference is None and any(
            (history.calls, history.digest) == (seen.calls, seen.digest) for seen in self.histories.values()
        )
        self.histories[rank] = history
        if not familiar and (number := first_difference(self.histories.values())) is not None:
            self.difference = min(filter(None, (number, self.difference)), default=FORGOTTEN)

    def calls_of(self, rank: int) -> int:
        return self.histories[rank].calls if rank in self.histories else 0

    def call(self, rank: int, number: int) -> Calls | None:
        recent = self.histories[rank].recent if rank in self.histories else []
        return next((run for run in recent if run.first <= number < run.first + run.repeats), None)

    def origin(self, rank: int, failure: Failure) -> tuple[int, Failure]:
        """The first failure, and its rank. A rank that revokes a group makes the calls that need it fail too."""
        seen = {rank}
        while failure.cause in (Cause.LOST, Cause.PEER_REVOKED) and failure.peer in self.failures.keys() - seen:
            rank, failure = failure.peer, self.failures[failure.peer]
            seen.add(rank)
        return rank, failure


def first_difference(histories: Collection[CallHistory]) -> int | None:
    """The number of the first collective that two ranks both started, with different calls or arguments."""
    check, end = None, 0  # so far the runs agree, so only one check can reach beyond the start of the next run
    for run in sorted((run for history in histories for run in history.recent), key=lambda run: run.first):
        if run.first < end and run.check != check:
            return run.first
        check, end = run.check, max(end, run.first + run.repeats)
    digests: dict[int, int] = {}
    if any(digests.setdefault(history.calls, history.digest) != history.digest for history in histories):
        return FORGOTTEN
    return None
