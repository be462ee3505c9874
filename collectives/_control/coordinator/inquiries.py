"""Turns what single ranks saw into one account of what happened to their group.

A log is opened when a rank first mentions its group, and is thrown away once every member has closed the group or is
gone. An inquiry asks the members for their histories, and never waits longer than `PATIENCE` for them.
"""

from ..protocol.messages import Explained, FailGroup, Report, Shrink, Shrunk
from ..protocol.records import CallHistory, Cause, Failure
from . import reports
from .group_logs import GroupLog
from .roster import Roster

PATIENCE = 0.7
_MAX_UNUSED_LOGS = 4096


class Inquiries:
    def __init__(self, roster: Roster, min_ranks: int, supervised: bool) -> None:
        self.logs: dict[int, GroupLog] = {}
        self._roster, self._min_ranks, self._supervised = roster, min_ranks, supervised
        self._due: dict[int, GroupLog] = {}  # with news, or with an inquiry that is going on
        self._unused: dict[int, None] = {}  # groups that some members closed without a call, and others may never make
        self._shrink_limits: dict[tuple[int, Shrink], float] = {}  # deadlines by rank and call
        self._unnoticed: list[Report] = []
        self._unfinished: list[Report] = []  # members that ended after different numbers of collectives

    def log(self, group: int, members: tuple[int, ...]) -> GroupLog:
        if group not in self.logs:
            self.logs[group] = GroupLog(group, members)
        self._unused.pop(group, None)
        return self._due.setdefault(group, self.logs[group])

    def enter(self, rank: int, history: CallHistory, closed: bool = False) -> None:
        log = self.log(history.group, history.members)
        log.enter(rank, history)
        if closed:
            log.closed.add(rank)

    def failed(self, rank: int, ticket: int, failure: Failure, now: float) -> None:
        log = self.log(failure.group, failure.members)
        log.noticed = True
        log.failures.setdefault(rank, failure)
        if failure.cause is not Cause.LOCAL:
            log.questions[rank, ticket] = failure, now + PATIENCE

    def deadlocked(self, rank: int, group: int, members: tuple[int, ...], report: Report) -> None:
        log = self.logs.setdefault(group, GroupLog(group, members))
        log.deadlock, log.noticed = report, True
        log.shrinking.pop(rank, None)
        self._roster.send([rank], FailGroup(group, report))

    def shrink(self, rank: int, call: Shrink, now: float) -> None:
        self.log(call.group, call.members).shrinking[rank] = call.ticket
        if call.patience is not None:
            self._shrink_limits[rank, call] = now + call.patience

    def raised(self, group: int) -> None:
        if group in self.logs:
            self.logs[group].noticed = True

    def went(self, rank: int) -> None:
        self._due.update({group: log for group, log in self.logs.items() if rank in log.members})

    def busy_with(self, group: int) -> bool:
        return group in self._due

    def awaited_in_shrink(self, rank: int, group: int) -> tuple[int, ...]:
        log = self.logs.get(group)
        return self._undecided(log) if log and rank in log.shrinking else ()

    def unnoticed(self) -> list[Report]:
        """Mismatches that no rank raised. After a rank has failed, the others may well stop at different points."""
        return self._unnoticed + ([] if any(member.failed for member in self._roster) else self._unfinished)

    def deadline(self) -> float | None:
        times = [min((t for _, t in log.questions.values()), default=log.deadline) for log in self._due.values()]
        return min([*times, *self._shrink_limits.values()], default=None)

    def advance(self, now: float) -> None:
        for group, log in list(self._due.items()):
            self._shrink(log)
            if self._inquire(log, now):
                del self._due[group]
                self._settle(log)
        self._time_out_shrinks(now)

    def _time_out_shrinks(self, now: float) -> None:
        """Their limits are kept here, so that no rank times out on a group that the others get."""
        for (rank, call), deadline in list(self._shrink_limits.items()):
            log = self.logs.get(call.group)
            if not log or log.shrinking.get(rank) != call.ticket:
                del self._shrink_limits[rank, call]
            elif now >= deadline:
                self._explain(rank, call.ticket, reports.slow_to_shrink(rank, call, self._undecided(log)))
                del self._shrink_limits[rank, call], log.shrinking[rank]

    def _undecided(self, log: GroupLog) -> tuple[int, ...]:
        return tuple(r for r in log.members if not (r in log.shrinking or r in log.closed or self._roster[r].gone))

    def _shrink(self, log: GroupLog) -> None:
        if not log.shrinking or self._undecided(log):
            return
        members = tuple(rank for rank in log.members if rank in log.shrinking and not self._roster[rank].gone)
        tickets, log.shrinking = log.shrinking, {}
        failed = [member for member in self._roster if member.gone and member.failed]
        if failed and len(self._roster) - len(failed) < self._min_ranks:
            # The launcher is ending the job. Ranks that went on meanwhile could spoil what a restart needs.
            for rank in members:
                self._explain(rank, tickets[rank], reports.too_few(log.group, failed, self._min_ranks))
            return
        group = self._roster.new_group()
        for rank in members:
            self._roster[rank].culprit = -1  # it has recovered, so its next failure is its own
            self._roster.send([rank], Shrunk(tickets[rank], group, members))

    def _explain(self, rank: int, ticket: int, report: Report) -> None:
        self._roster[rank].culprit = report.culprit
        self._roster.send([rank], Explained(ticket, report))

    def _inquire(self, log: GroupLog, now: float) -> bool:
        """Answer what can be answered, and say whether that was all."""
        if not log.questions and log.difference is None:
            return True
        if not log.query:
            log.query, log.deadline = self._roster.query(log.members, [log.group]), now + PATIENCE
        complete = now >= log.deadline or all(self._has_answered(log, rank) for rank in log.members)
        for (rank, ticket), (failure, deadline) in list(log.questions.items()):
            if now >= deadline or log.deadlock or (complete and self._is_understood(log, rank, failure)):
                self._explain(rank, ticket, self._report(log, rank, failure))
                del log.questions[rank, ticket]
        if complete and log.difference is not None:
            self._fail_those_past(log, log.difference)
        return not log.questions and (complete or log.difference is None)

    def _has_answered(self, log: GroupLog, rank: int) -> bool:
        member = self._roster[rank]
        if member.gone or rank in log.closed or rank in log.failures:
            return True
        # Wait for all answers, so that the report on a mismatch shows every rank's call.
        return member.answered(log.query) and log.calls_of(rank) >= (log.difference or 0)

    def _is_understood(self, log: GroupLog, rank: int, failure: Failure) -> bool:
        if log.difference is not None:
            return True
        _, origin = log.origin(rank, failure)
        if origin.cause in (Cause.LOST, Cause.PEER_REVOKED) and origin.peer >= 0:
            peer = self._roster[origin.peer]
            if peer.gone:  # a goodbye does not say whether it succeeded, but its exit status soon will
                return peer.failed or peer.returncode is not None or not self._supervised
            return origin.cause is Cause.PEER_REVOKED and (peer.rank in log.closed or peer.rank in log.shrinking)
        return origin.cause is not Cause.MISMATCH

    def _report(self, log: GroupLog, rank: int, failure: Failure) -> Report:
        if log.deadlock:
            return log.deadlock
        if log.difference is not None:
            return reports.mismatch(log, log.difference, self._roster)
        return reports.failure(log, *log.origin(rank, failure), self._roster)

    def _fail_those_past(self, log: GroupLog, number: int) -> None:
        """Fail the ranks that have reached the mismatch, as no frame may tell them. Earlier calls finish first."""
        ranks = [
            rank
            for rank in sorted(log.histories.keys() - log.told - log.closed - log.failures.keys())
            if log.calls_of(rank) >= number
            and not any(wait.group == log.group and 0 < wait.number < number for wait in self._roster[rank].waits)
        ]
        if ranks:
            log.told.update(ranks)
            report = log.deadlock or reports.mismatch(log, number, self._roster)
            self._roster.send(ranks, FailGroup(log.group, report))

    def _settle(self, log: GroupLog) -> None:
        """Once every member is done with the group, compare where they ended, and forget it."""
        roster = self._roster
        if not all(rank in log.closed or roster[rank].gone for rank in log.members):
            if log.closed and not log.shrinking and not any(map(log.calls_of, log.histories)):
                self._retire(log)
            return
        del self.logs[log.group]
        self._unused.pop(log.group, None)
        if log.noticed:
            return
        if log.difference is not None:
            self._unnoticed.append(reports.mismatch(log, log.difference, roster))
        elif log.closed >= log.histories.keys() and not any(history.failed for history in log.histories.values()):
            # A rank that said goodbye and sent no history never made the group.
            counts = {log.calls_of(rank) for rank in log.members if rank in log.closed or roster[rank].said_goodbye}
            if len(counts) > 1:
                self._unfinished.append(reports.mismatch(log, min(counts) + 1, roster))

    def _retire(self, log: GroupLog) -> None:
        self._unused[log.group] = None
        if len(self._unused) > _MAX_UNUSED_LOGS:
            oldest = next(iter(self._unused))
            del self._unused[oldest]
            if oldest not in self._due:
                del self.logs[oldest]
