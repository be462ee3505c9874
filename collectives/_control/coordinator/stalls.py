"""Ranks that stay blocked: the proof of a deadlock, and the reports on waits that may yet end.

A set of ranks is deadlocked if every thread of each is idle or waits in the library without a limit, only on ranks of
the set, and nothing is in flight among them. The ranks' states are taken at different moments, so that must hold twice,
with nothing moved, and with the second round asked for after all of the first was in: then it held for all at once.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..protocol.messages import SHRINKING, State, Thread
from ..protocol.records import Snapshot, Wait
from . import reports
from .inquiries import Inquiries
from .roster import DumpStacks, Member, Roster

_SETTLING_SECONDS = 0.15  # between the two rounds of a proof
_SURVEY_SECONDS = 0.7
_NEAR_DEADLOCK_SECONDS = 8.0  # after which we name the threads that alone keep a deadlock from being proved


class Proof(NamedTuple):
    moves: dict[int, int]  # of each suspect, in the first round
    interventions: int
    due: float  # when to ask again
    query: int = 0


class Survey(NamedTuple):
    query: int
    deadline: float
    stacks: bool


class Stalls:
    def __init__(self, roster: Roster, inquiries: Inquiries, warn_after: float) -> None:
        self._roster, self._inquiries, self._warn_after = roster, inquiries, warn_after
        self._look_at: float | None = None
        self._proof: Proof | None = None
        self._survey: Survey | None = None
        self._warn_at: float | None = None
        self._warned = float("-inf")  # waits that began before this have been reported

    def changed(self, now: float) -> None:
        if self._look_at is None:
            self._look_at = now + _SETTLING_SECONDS / 3  # states come in bursts

    def report_stacks(self, now: float) -> None:
        self._begin_survey(now, stacks=True)

    def deadline(self) -> float | None:
        asking = self._proof.due if self._proof and not self._proof.query else None
        times = (self._look_at, asking, self._survey.deadline if self._survey else self._warn_at)
        return min((time for time in times if time is not None), default=None)

    def advance(self, now: float) -> None:
        if self._proof and not self._proof.query and now >= self._proof.due:
            groups = {wait.group for rank in self._proof.moves for wait in self._roster[rank].waits}
            self._proof = self._proof._replace(query=self._roster.query(self._proof.moves, sorted(groups)))
            self.changed(now)
        if self._look_at is not None and now >= self._look_at:
            self._look_at = None
            self._prove(now)
            self._plan_warning()
        if self._survey:
            self._finish_survey(self._survey, now)
        elif self._warn_at is not None and now >= self._warn_at:
            self._begin_survey(now, stacks=False)

    def _waits(self, member: Member) -> list[Wait]:
        """Its waits. Only the coordinator knows whom a rank in `shrink()` waits for."""
        awaited = self._inquiries.awaited_in_shrink
        return [w._replace(on=awaited(member.rank, w.group)) if w.number == SHRINKING else w for w in member.waits]

    def _suspects(self, among: Callable[[Member], bool], nearly: bool = False) -> dict[int, Snapshot]:
        blocked = {}
        for member in self._roster:
            if member.state and among(member) and _is_blocked(member.state, waits := self._waits(member), nearly):
                needs = {*member.state.snapshot.needs, *(rank for wait in waits for rank in wait.on)}
                blocked[member.rank] = member.state.snapshot._replace(waits=waits, needs=tuple(needs))
        return waiting_on_themselves(blocked)

    def _prove(self, now: float) -> None:
        proof = self._proof
        if proof and proof.query:
            # Those that have answered are enough if they wait on each other alone.
            stuck = self._suspects(lambda member: member.rank in proof.moves and member.answered(proof.query))
            unmoved = waiting_on_themselves({r: s for r, s in stuck.items() if s.moves == proof.moves[r]})
            if now < proof.due + _SURVEY_SECONDS and not all(
                self._roster[r].answered(proof.query) for r in proof.moves
            ):
                self._look_at = now + _SETTLING_SECONDS / 3
                return
            self._proof = None
            groups = {wait.group for snapshot in unmoved.values() for wait in snapshot.waits}
            # A mismatch that is being looked into explains more than the deadlock that follows from it.
            undisturbed = proof.interventions == self._roster.interventions
            if unmoved and undisturbed and not any(map(self._inquiries.busy_with, groups)):
                return self._declare({rank: snapshot.waits for rank, snapshot in unmoved.items()})
        if not self._proof and (suspects := self._suspects(lambda member: member.answered(member.asked))):
            moves = {rank: snapshot.moves for rank, snapshot in suspects.items()}
            self._proof = Proof(moves, self._roster.interventions, now + _SETTLING_SECONDS)

    def _declare(self, waits: dict[int, list[Wait]]) -> None:
        report = reports.deadlock(waits, self._roster, self._inquiries.logs)
        # Ranks in shrink() are recovering already. Fail only the others, so that they call it too.
        others = {rank: its for rank, its in waits.items() if any(wait.number != SHRINKING for wait in its)}
        for rank, its_waits in (others or waits).items():
            self._roster[rank].state = None
            for group, members in {wait.group: wait.members for wait in its_waits}.items():
                self._inquiries.deadlocked(rank, group, members, report)

    def _plan_warning(self) -> None:
        starts = (member.heard - wait.seconds for member in self._roster for wait in member.waits)
        oldest = min((start for start in starts if start > self._warned), default=None)
        self._warn_at = oldest + self._warn_after if oldest is not None and self._warn_after > 0 else None
        if self._warn_at is not None and (near := self._near_deadlock()):
            began = max(member.heard - min(wait.seconds for wait in member.waits) for member in near)
            if began > self._warned:
                self._warn_at = min(self._warn_at, began + _NEAR_DEADLOCK_SECONDS)

    def _near_deadlock(self) -> list[Member]:
        """The ranks that would be deadlocked, were it not for threads beside the main one, or one that awaits those."""
        if not any(member.state and member.waits and _free_threads(member.state) for member in self._roster):
            return []
        near = [self._roster[rank] for rank in self._suspects(lambda member: True, nearly=True)]
        return near if any(member.state and _free_threads(member.state) for member in near) else []

    def _begin_survey(self, now: float, stacks: bool) -> None:
        self._survey = Survey(
            self._roster.query(range(len(self._roster)), stacks=stacks), now + _SURVEY_SECONDS, stacks
        )

    def _finish_survey(self, survey: Survey, now: float) -> None:
        silent = [member.rank for member in self._roster if not member.answered(survey.query)]
        if silent and now < survey.deadline:
            return
        self._survey = None
        waits = {member.rank: self._waits(member) for member in self._roster if member.rank not in silent}
        if survey.stacks:
            self._roster.say(reports.stacks(waits, self._roster))
            if silent:
                self._roster.actions.append(DumpStacks(silent))
            return
        for rank in silent:
            self._roster[rank].state = None  # too old to warn about; its answer will bring a new one
        self._plan_warning()
        if self._warn_at is not None and now >= self._warn_at - 0.05:  # unless the wait has ended meanwhile
            rescuers = {m.rank: [t.name for t in _free_threads(m.state)] for m in self._near_deadlock() if m.state}
            self._roster.say(reports.stall(waits, self._roster, rescuers))
            self._warned, self._warn_at = now, None


def _is_blocked(state: State, waits: list[Wait], nearly: bool) -> bool:
    failed = {history.group for history in state.histories if history.failed}
    ending = any(w.bounded or (not w.on if w.number == SHRINKING else w.group in failed) for w in waits)
    free = _free_threads(state)
    if nearly:
        free = [thread for thread in free if thread.main and not (thread.waits_for_thread and len(free) == 1)]
    return bool(waits) and not ending and not free


def _free_threads(state: State) -> list[Thread]:
    """Those that might send."""
    waiting = {wait.thread for wait in state.snapshot.waits}
    return [thread for thread in state.threads if not (thread.idle or (thread.in_library and thread.ident in waiting))]


def waiting_on_themselves(blocked: dict[int, Snapshot]) -> dict[int, Snapshot]:
    """The largest set of the blocked ranks that need only each other, with nothing on its way to any of them."""
    needed_by: dict[int, list[int]] = {}
    for rank, snapshot in blocked.items():
        for needed in snapshot.needs:
            needed_by.setdefault(needed, []).append(rank)
    stuck = dict(blocked)

    def release(free: list[int]) -> None:
        while free:
            rank = free.pop()
            stuck.pop(rank, None)
            free += needed_by.pop(rank, ())

    release([rank for rank in needed_by if rank not in blocked])
    release([b for b in stuck if any(a != b and _in_flight(a, stuck[a], b, stuck[b]) for a in stuck)])
    return stuck


def _in_flight(a: int, sender: Snapshot, b: int, receiver: Snapshot) -> bool:
    return any(taken[a] not in (sent[b], -1) for sent, taken in zip(sender.sent, receiver.taken, strict=False))
