"""The coordinator's state machine. It does no I/O: events and the time go in, and `advance` returns what to do.

Invariants:
- A rank belongs to the first connection that claims it. What any other connection says is refused or ignored.
- Every end without a goodbye is announced to the others. After a goodbye only a kill or a lost host is.
- Every failure is explained within `inquiries.PATIENCE`, whoever else is slow to answer.
- The report on a case is handed over for printing once.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

from ... import __version__
from ..protocol import messages as m
from ..wording import aborted
from . import reports
from .inquiries import Inquiries
from .rendezvous import Rendezvous
from .roster import Action, Event, Member, Roster, Standing, Tell
from .stalls import Stalls

_EXIT_NEWS_SECONDS = 0.5  # a launcher's word on an exit says more than the dropped connection, and may come later
_LAST_WORDS_SECONDS = 0.05
_EXITING_SECONDS = 1.0  # for a rank that others have lost to exit, and so to show whether it failed
_CRASHING_SECONDS = 5.0  # the same, once it has told us of an uncaught exception
_UNPRINTED_SECONDS = 5.0  # for a dying rank to exit; one with other threads may never
_MAX_NOTICES = 256


class Blame(NamedTuple):
    rank: int  # the one that caused the failure
    report: str  # the error that ranks died of without printing it
    kind: str  # of that error


class Coordinator:
    """`supervised` says that a launcher tells of each exit, and prints the reports that `blame` returns."""

    def __init__(
        self, size: int, host: str, stall_warning: float = 60.0, supervised: bool = True, min_ranks: int = 1
    ) -> None:
        self.roster = Roster(size)
        self.inquiries = Inquiries(self.roster, min_ranks, supervised)
        self.abort: m.Abort | None = None  # the first that any rank sent
        self._rendezvous = Rendezvous(self.roster, stall_warning)
        self._stalls = Stalls(self.roster, self.inquiries, stall_warning)
        self._host, self._supervised = host, supervised
        self._members: dict[bytes, Member] = {}
        self._dropping: dict[int, float] = {}  # deadlines by rank
        self._unprinted: dict[int, float] = {}  # the same
        self._blame_due: float | None = None
        self._goodbyes: dict[int, int] = {}  # unanswered tickets by rank
        self._announced: set[int] = set()
        self._printed: set[tuple[str, int]] = set()
        self._notices: set[str] = set()
        self._audited = False

    def receive(self, peer: bytes, message: m.FromRank, now: float) -> None:
        member = self._members.get(peer)
        if member is None and isinstance(message, m.Hello):
            self._admit(peer, message, now)
        elif member and not member.gone and m.fits(message, len(self.roster)):
            self._handle(member, message, now)

    def disconnected(self, peer: bytes, now: float) -> None:
        if (member := self._members.get(peer)) and not member.gone:
            self._dropping.setdefault(
                member.rank, now + (_EXIT_NEWS_SECONDS if self._supervised else _LAST_WORDS_SECONDS)
            )

    def exited(self, rank: int, returncode: int, now: float) -> None:
        member = self.roster[rank]
        member.undergo(Event.EXIT)
        member.returncode, member.ended = returncode, now
        self._went(member, now, announce=returncode < 0 or not member.said_goodbye)

    def host_lost(self, host: str, ranks: Iterable[int], now: float) -> None:
        members = [self.roster[rank] for rank in ranks if self.roster[rank].undergo(Event.HOST_LOSS)]
        for member in members:
            member.host, member.ended = host, now
        for member in members:
            self._went(member, now, announce=True)

    def starter_ended(self, now: float) -> None:
        """Without a launcher: rank 0, which started us, is gone, even if a child of it still holds its connection."""
        if not self.roster[0].gone:
            self._dropping.setdefault(0, now + _LAST_WORDS_SECONDS)

    def report_stacks(self, now: float) -> None:
        self._stalls.report_stacks(now)

    def blame(self, rank: int, now: float) -> Blame | None:
        """Who caused the failure of `rank`, which has ended. None while that depends on a rank that may be exiting."""
        chain = [self.roster[rank]]
        while (next_rank := chain[-1].culprit) >= 0 and not chain[-1].crash and self.roster[next_rank] not in chain:
            suspect = self.roster[next_rank]
            if suspect.standing not in (Standing.EXITED, Standing.UNREACHABLE):
                if now < (due := chain[0].ended + (_CRASHING_SECONDS if suspect.crash else _EXITING_SECONDS)):
                    self._blame_due = min(due, self._blame_due or due)
                    return None
                break
            if suspect.returncode == 0:
                break
            if suspect.culprit == chain[-1].rank and suspect.dying_since > chain[-1].dying_since:
                break  # they blame each other, and the suspect's error only followed
            chain.append(suspect)
        # The report of the rank nearest to the cause tells it best, unless the cause has printed a traceback.
        dying = [(self._take_report(member), member.dying.kind) for member in reversed(chain) if member.dying]
        report, kind = dying[0] if dying and dying[0][0] and not chain[-1].crash else ("", "")
        return Blame(chain[-1].rank, report, kind)

    def unnoticed(self) -> str:
        """What must fail a job whose ranks have all succeeded."""
        unraised = [member.unraised for member in self.roster if member.unraised]
        news = [report for report in unraised if ("case", report.case) not in self._printed]
        return reports.unnoticed(self.inquiries.unnoticed() + news)

    def finished(self) -> bool:
        """No rank is left to serve, or to wait for."""
        over = self._rendezvous.failure is not None or any(member.gone for member in self.roster)
        return over and not any(member.connected for member in self.roster) and not self._goodbyes

    def deadline(self) -> float | None:
        """When `advance` is next due, if no event comes first."""
        parts = (self._rendezvous.deadline(), self.inquiries.deadline(), self._stalls.deadline(), self._blame_due)
        times = (*parts, *self._dropping.values(), *self._unprinted.values())
        return min((time for time in times if time is not None), default=None)

    def advance(self, now: float) -> list[Action]:
        for member in self._expired(self._dropping, now):
            if member.undergo(Event.HANG_UP):
                self._went(member, now, announce=True)
        if self._blame_due is not None and now >= self._blame_due:
            self._blame_due = None
        self._rendezvous.advance(now)
        self.inquiries.advance(now)
        self._stalls.advance(now)
        for member in self._expired(self._unprinted, now):
            if text := self._take_report(member):
                self.roster.say(text)
        self._answer_goodbyes()
        actions, self.roster.actions = self.roster.actions, []
        return actions

    def _expired(self, deadlines: dict[int, float], now: float) -> list[Member]:
        ranks = [rank for rank, deadline in deadlines.items() if now >= deadline]
        for rank in ranks:
            del deadlines[rank]
        return [self.roster[rank] for rank in ranks]

    def _admit(self, peer: bytes, hello: m.Hello, now: float) -> None:
        if reason := self._objection(hello):
            self.roster.actions.append(Tell([peer], m.Refused(reason)))
            return
        member = self._members[peer] = self.roster[hello.rank]
        member.undergo(Event.HELLO)
        member.peer, member.host, member.card = peer, hello.host, hello.card
        self.roster.send([hello.rank], m.Admitted(self._host))
        self._rendezvous.arrived(hello.rank, hello.patience, now)

    def _objection(self, hello: m.Hello) -> str:
        size = len(self.roster)
        if hello.version != __version__:
            return (
                f"rank {hello.rank} on host {hello.host} runs collectives {hello.version}, but its coordinator on host "
                f"{self._host} runs {__version__}.\nInstall the same version on every host."
            )
        if hello.size != size or not 0 <= hello.rank < size:
            return f"this process claims to be rank {hello.rank} of {hello.size}, but the job has {size} ranks."
        if self.roster[hello.rank].gone or hello.rank in self._dropping:
            return (
                f"rank {hello.rank} of this job has already run a program, which has ended.\nA rank joins its job only "
                "once: start each program with a `collectives run` of its own."
            )
        if self.roster[hello.rank].peer is not None:
            return (
                f"rank {hello.rank} of this job is already taken.\nA process that a rank starts inherits its "
                "variables, but is no rank itself: call init() only in the rank."
            )
        if len(json.dumps(hello.card)) > m.MAX_CARD_BYTES:
            return f"the addresses of rank {hello.rank} take more than {m.MAX_CARD_BYTES} bytes."
        return ""

    def _handle(self, member: Member, message: m.FromRank, now: float) -> None:
        rank = member.rank
        match message:
            case m.State():
                member.state, member.heard = message, now
                member.stacks = [thread for thread in message.threads if thread.stack] or member.stacks
                for history in message.histories:
                    self.inquiries.enter(rank, history)
            case m.Failed(ticket, failure, known):
                member.state = member.state and member.state._replace(snapshot=m.NO_WAITS)
                if known:
                    self.inquiries.enter(rank, known)
                self.inquiries.failed(rank, ticket, failure, now)
            case m.Closed(histories):
                for history in histories:
                    self.inquiries.enter(rank, history, closed=True)
            case m.Raised(case):
                self.inquiries.raised(case)
            case m.Shrink():
                self.inquiries.shrink(rank, message, now)
            case m.Notice(text) if text not in self._notices and len(self._notices) < _MAX_NOTICES:
                self._notices.add(text)
                self.roster.say(f"collectives: {text}")
            case m.Dying(ticket):
                self._note_dying(member, message, now)
                self.roster.send([rank], m.Noted(ticket))
            case m.Abort(status, site) if self.abort is None:
                self.abort = message
                self.roster.say(aborted(rank, status, site))
                self.roster.send(range(len(self.roster)), message)
            case m.Goodbye(ticket, crash, unraised):
                member.undergo(Event.GOODBYE)
                member.said_goodbye, member.crash, member.unraised = True, crash, unraised
                self._goodbyes[rank] = ticket
                self._went(member, now, announce=False)
        if isinstance(message, m.State | m.Shrink):
            self._stalls.changed(now)

    def _note_dying(self, member: Member, dying: m.Dying, now: float) -> None:
        member.dying, member.dying_since = dying, now
        if self._supervised:
            self._unprinted[member.rank] = now + _UNPRINTED_SECONDS
            return
        # The other launcher may kill us as soon as this rank exits, so print before it is answered.
        culprit = self.roster[member.culprit] if member.culprit >= 0 else None
        if not (culprit and (culprit.crash or culprit.dying)) and (text := self._take_report(member)):
            self.roster.say(text)

    def _take_report(self, member: Member) -> str:
        if member.dying is None:
            return ""
        # One lost rank may break many groups, and that is one piece of news.
        subjects = {("case", member.dying.case), *([("rank", member.culprit)] if member.culprit >= 0 else [])}
        known = subjects & self._printed
        self._printed |= subjects
        return "" if known else member.dying.text

    def _went(self, member: Member, now: float, announce: bool) -> None:
        if announce and member.rank not in self._announced:
            self._announced.add(member.rank)
            self.roster.send(range(len(self.roster)), m.Lost(member.rank))
        self._rendezvous.went(member)
        self.inquiries.went(member.rank)
        self._stalls.changed(now)

    def _answer_goodbyes(self) -> None:
        must_fail = False
        if not self._supervised and not self._audited and all(member.gone for member in self.roster):
            self._audited = True
            if must_fail := bool(text := self.unnoticed()):
                self.roster.say(text)
        for rank in list(self._goodbyes):
            if not self._must_stay_for_us(member := self.roster[rank]) and member.peer:
                self.roster.actions.append(Tell([member.peer], m.Noted(self._goodbyes.pop(rank), must_fail)))

    def _must_stay_for_us(self, member: Member) -> bool:
        """Other launchers clear a host once its ranks have exited, while ranks on other hosts may still need us."""
        if self._supervised or member.rank != 0 or member.failed:
            return False
        return any(other.connected and other.host != member.host for other in self.roster)
