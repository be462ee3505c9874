"""The start of a job: every rank gets all the ranks' cards, or the reason why it never will."""

from ..protocol.messages import RENDEZVOUS, FailGroup, Report, Welcome
from . import reports
from .roster import Member, Roster


class Rendezvous:
    """Its clocks start with the first arrival: a job need not call `init()` at all."""

    def __init__(self, roster: Roster, warn_after: float) -> None:
        self.failure: Report | None = None
        self._roster, self._warn_after = roster, warn_after
        self._missing = set(range(len(roster)))
        self._limit: tuple[float, float] | None = None  # the earliest deadline, and the patience that led to it
        self._warn_at: float | None = None

    def arrived(self, rank: int, patience: float, now: float) -> None:
        if self.failure:
            self._fail([rank], self.failure)
            return
        if self._limit is None and self._warn_after > 0:
            self._warn_at = now + self._warn_after
        self._limit = min(filter(None, (self._limit, (now + patience, patience))))
        self._missing.remove(rank)
        if not self._missing:
            self._limit = self._warn_at = None
            self._roster.send(range(len(self._roster)), Welcome([member.card for member in self._roster]))

    def went(self, member: Member) -> None:
        if self._missing and not self.failure:
            self._fail(list(range(len(self._roster))), reports.lost_before_meeting(member))

    def deadline(self) -> float | None:
        return self._limit and min(self._limit[0], self._warn_at or self._limit[0])

    def advance(self, now: float) -> None:
        if self._limit and now >= self._limit[0]:
            self._fail(list(range(len(self._roster))), reports.never_arrived(self._missing, self._limit[1]))
        if self._warn_at is not None and now >= self._warn_at:
            self._warn_at = None
            self._roster.say(reports.slow_to_arrive(self._missing, self._warn_after))

    def _fail(self, ranks: list[int], report: Report) -> None:
        self.failure, self._limit, self._warn_at = report, None, None
        for rank in ranks:
            self._roster[rank].culprit = report.culprit
        self._roster.send(ranks, FailGroup(RENDEZVOUS, report))
