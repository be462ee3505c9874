"""A rank's side of the control plane. No collective waits on it: it serves the start, the end, and failures."""

import faulthandler
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import TracebackType
from typing import Any

from ... import __version__
from .. import errors
from ..errors import JobError, exit_at_once, fatal_exception
from ..job import Job
from ..protocol import messages as m
from ..protocol.records import CallHistory, Cause, Failure, Observed, Wait
from ..sleepers import Sleepers
from . import abridge
from .connection import Connection
from .threads import program_threads

_STALL_SECONDS = 0.25  # a shorter wait is not worth a message
_ANSWER_SECONDS = 1.5  # after which we do without the coordinator
_GOODBYE_SECONDS = 10.0
_FOR_EVER = 1e9  # neither JSON nor a lock takes infinity
_UNASKED_RUNS = 16  # enough to show a mismatch between blocked ranks; an inquiry asks for the rest
_MAX_TEXT = 1 << 20


class Client:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._observed: Observed | None = None
        # The control thread writes the next five. No lock guards them, since finalizers and signal handlers come here.
        self._meeting: m.Welcome | m.Refused | m.Report | None = None
        self._answers: dict[int, m.Explained | m.Shrunk | m.Noted | None] = {}
        self._lost: set[int] = set()
        self._shrinking: dict[int, tuple[Wait, float]] = {}  # by ticket, with the time at which it began
        self._unraised: dict[int, JobError] = {}  # by group: errors from `fail_group` that the program has yet to see
        self._news = Sleepers()
        self._tickets = itertools.count(1)
        self._coordinator_host = ""
        self._query = 0
        self._reported: object = None  # the waits that we last reported, or None for none
        self._next_look = 0.0
        self._ended = False
        self._earlier_hooks: list[Callable[..., object]] = []
        self._connection = Connection(job, self._receive, self._tick)
        self._connection.start()

    def meet(self, card: dict[str, Any]) -> list[dict[str, Any]]:
        """Wait for all ranks, and return their cards in rank order."""
        job = self._job
        patience = min(job.rendezvous_timeout, _FOR_EVER)
        self._connection.send(m.Hello(__version__, job.rank, job.size, os.uname().nodename, patience, card))
        # A rank that holds the GIL cannot answer a query, but this handler still shows its stack.
        if signal.getsignal(signal.SIGURG) == signal.SIG_DFL:
            with suppress(OSError, RuntimeError, ValueError):
                faulthandler.register(signal.SIGURG, 2, chain=True)
        self._wait(lambda: self._meeting, patience + _ANSWER_SECONDS)
        match self._meeting:
            case m.Welcome(cards):
                return cards
            case m.Report() as report:
                raise self._error(report)
            case m.Refused(reason):
                error = JobError(reason, [job.rank])
            case _ if self._connection.broken:
                error = self._coordinator_lost()
            case _:
                text = f"the coordinator at {job.coordinator} did not answer rank {job.rank} within {patience:g} s."
                error = errors.JobTimeoutError(text, [job.rank])
        self._connection.close()
        raise error

    def lost(self) -> set[int]:
        return set(self._lost)

    def watch(self, observed: Observed) -> None:
        self._observed = observed
        for rank in self.lost():
            observed.lose_peer(rank)

    def notice(self, text: str) -> None:
        self._connection.send(m.Notice(text))

    def explain(self, failure: Failure) -> JobError:
        """The error for a failed call, with all that the coordinator can find out about it."""
        history = next(iter(abridge.histories(self._histories({failure.group}))), None)
        failure = failure._replace(text=abridge.text(failure.text), detail=abridge.text(failure.detail))
        seconds = 0 if failure.cause is Cause.LOCAL else _ANSWER_SECONDS
        answer = self._ask(lambda ticket: m.Failed(ticket, failure, history), seconds)
        if isinstance(answer, m.Explained):
            return self._error(answer.report)
        if self._connection.broken and failure.cause in (Cause.LOST, Cause.PEER_REVOKED):
            return self._coordinator_lost()
        from ..coordinator.reports import unaided

        report = unaided(self._job.rank, failure)
        silence = f"\nThe coordinator on host {self._coordinator_host}, which would know more, does not answer."
        return _to_error(report._replace(text=report.text + silence * bool(seconds)))

    def closed(self, history: CallHistory) -> None:
        if self._unraised:
            self._tell_raised()
            self._unraised.pop(history.group, None)
        self._connection.send_closed(*abridge.histories([history]))

    def shrink(
        self, group: int, members: tuple[int, ...], pause: Callable[[], object], patience: float | None = None
    ) -> tuple[int, tuple[int, ...]]:
        """The id and the members of the group that succeeds `group`."""
        ticket, members = next(self._tickets), tuple(members)
        wait = Wait(threading.get_ident(), group, members, m.SHRINKING, "shrink()", "", (), 0.0, False)
        self._answers[ticket], self._shrinking[ticket] = None, (wait, time.monotonic())
        try:
            self._connection.send(m.Shrink(ticket, group, members, patience and min(patience, _FOR_EVER)))
            while (answer := self._answers[ticket]) is None:
                if self._connection.broken:
                    raise self._coordinator_lost()
                pause()
        finally:
            del self._shrinking[ticket], self._answers[ticket]
        if isinstance(answer, m.Explained):
            raise self._error(answer.report)
        assert isinstance(answer, m.Shrunk)
        return answer.group, answer.members

    def leave(self, histories: Iterable[CallHistory], unraised: JobError | None = None) -> None:
        """Say goodbye, and wait for the answer: the coordinator must hear it before it hears of our exit.

        `unraised` is an error that came too late for the program to see, and that must fail the job.
        """
        if self._ended:
            return
        self._ended, self._observed = True, None
        self._tell_raised()
        for history in histories:
            self.closed(history)
        # Rank 0 may be kept for as long as the job needs a coordinator on its host.
        seconds = _FOR_EVER if self._job.rank == 0 else _GOODBYE_SECONDS
        report = _to_report(unraised) if unraised else None
        answer = self._ask(lambda ticket: m.Goodbye(ticket, _crash(), report), seconds)
        self._connection.close()
        must_fail = isinstance(answer, m.Noted) and answer.must_fail
        if report and not answer:  # no coordinator is left to print it
            print(f"{report.kind}: {report.text}", file=sys.stderr)
            must_fail = True
        if must_fail:
            exit_at_once(1)  # nothing else changes the status from inside `atexit`

    def abort(self, status: int, site: str) -> None:
        """Ends this process and all others of the job. Returns only if the coordinator does not answer."""
        self._connection.send(m.Abort(status, site))
        self._wait(lambda: None, _ANSWER_SECONDS)

    def forget(self) -> None:
        self._ended, self._observed = True, None
        self._connection.forget()

    def _wait(self, arrived: Callable[[], object], seconds: float) -> None:
        self._news.sleep_until(lambda: arrived() is not None or self._connection.broken, seconds)

    def _ask(self, question: Callable[[int], m.FromRank], seconds: float) -> object:
        ticket = next(self._tickets)
        self._answers[ticket] = None
        try:
            self._connection.send(question(ticket))
            self._wait(lambda: self._answers[ticket], seconds)
            return self._answers[ticket]
        finally:
            del self._answers[ticket]

    def _error(self, report: m.Report) -> JobError:
        """An error that the job prints once, if it ends this rank and others."""
        error = _to_error(report)
        vars(error)["_case"] = report.case
        if not self._earlier_hooks:
            self._earlier_hooks.append(sys.excepthook)
            sys.excepthook = self._die_quietly
        return error

    def _die_quietly(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        case = getattr(error, "_case", None)
        if isinstance(error, JobError) and case is not None and not (hasattr(sys, "ps1") or sys.flags.inspect):
            text = "\n".join([f"{kind.__name__}: {error}", *getattr(error, "__notes__", ())])[:_MAX_TEXT]
            if self._ask(lambda ticket: m.Dying(ticket, case, kind.__name__, text), _ANSWER_SECONDS):
                return
        self._earlier_hooks[0](kind, error, trace)

    def _coordinator_lost(self) -> JobError:
        from ..coordinator.reports import coordinator_lost

        return _to_error(coordinator_lost(self._job, self._coordinator_host))

    def _tell_raised(self) -> None:
        for group, error in self._unraised.copy().items():
            if error.__traceback__ and self._unraised.pop(group, None):
                self._connection.send(m.Raised(vars(error)["_case"]))

    def _histories(self, groups: set[int]) -> list[CallHistory]:
        observed = self._observed
        return list(filter(None, map(observed.history, groups))) if observed else []

    # The rest runs on the control thread.

    def _receive(self, message: m.ToRank) -> None:
        match message:
            case m.Admitted(host):
                self._coordinator_host = host
            case m.Welcome() | m.Refused():
                self._meeting = message
            case m.FailGroup(m.RENDEZVOUS, report):
                self._meeting = report
            case m.FailGroup(group, report):
                self._answers.update(
                    {t: m.Explained(t, report) for t, (w, _) in self._shrinking.copy().items() if w.group == group}
                )
            case m.Lost(rank):
                self._lost.add(rank)
            case m.Explained() | m.Shrunk() | m.Noted() if message.ticket in self._answers:
                self._answers[message.ticket] = message
        self._news.wake()
        observed = self._observed  # read only now, so that `watch` cannot miss a loss
        match message:
            case m.Abort(status):
                exit_at_once(status)
            case m.Query(number, groups, stacks):
                self._query = number
                self._report(set(groups), stacks, asked=True)
            case m.Lost(rank) if observed:
                observed.lose_peer(rank)
            case m.FailGroup(group, report) if observed:
                error = self._error(report)
                self._unraised.setdefault(group, error)
                observed.fail_group(group, error)
                self._reported = "nothing"  # after a deadlock the coordinator forgets our waits

    def _tick(self) -> None:
        observed, now = self._observed, time.monotonic()
        if self._connection.broken:
            self._news.wake()
            if observed:  # on every tick, to reach groups that are made later
                for group in observed.working_groups():
                    observed.fail_group(group, self._coordinator_lost())
        elif observed and now >= self._next_look:
            self._next_look = now + _STALL_SECONDS / 2
            if self._reported is not None or self._shrinking or observed.longest_wait() >= _STALL_SECONDS:
                self._report(set(), stacks=False, asked=False)

    def _report(self, groups: set[int], stacks: bool, asked: bool) -> None:
        # Threads first: one that sends and ends between the two looks must show in one of them.
        threads, observed = program_threads(stacks), self._observed
        snapshot = observed.snapshot() if observed else m.NO_WAITS
        sites = {thread.ident: thread.site for thread in threads}
        waits = abridge.waits(snapshot.waits) + [
            wait._replace(site=sites.get(wait.thread, ""), seconds=time.monotonic() - began)
            for wait, began in self._shrinking.copy().values()
        ]
        snapshot = snapshot._replace(waits=waits)
        gist = (
            snapshot._replace(waits=[wait._replace(seconds=0) for wait in waits]),
            [(thread.ident, thread.in_library, thread.idle, thread.waits_for_thread) for thread in threads],
        )
        if asked or gist != self._reported:
            histories = self._histories(groups | {wait.group for wait in waits})
            histories = abridge.histories(histories) if groups else abridge.histories(histories, _UNASKED_RUNS)
            exiting = not threading.main_thread().is_alive()
            self._connection.send(m.State(self._query, snapshot, threads, histories, exiting))
        self._reported = gist if waits else None


def _to_error(report: m.Report) -> JobError:
    error: JobError = getattr(errors, report.kind)(report.text, report.ranks)
    return error


def _to_report(error: JobError) -> m.Report:
    case = getattr(error, "_case", m.RENDEZVOUS)
    return m.Report(type(error).__name__, str(error)[:_MAX_TEXT], tuple(error.ranks), case)


def _crash() -> str:
    """The program's own uncaught exception, in a line."""
    error = fatal_exception()
    if error is None or isinstance(error, JobError):
        return ""
    import traceback

    # A SyntaxError begins with indented lines that show its place.
    summary = next(line for line in traceback.format_exception_only(error) if not line.startswith(" "))
    return summary.partition("\n")[0][:200]
