"""One attempt at the job: its coordinator, how its ranks end, and from that the verdict."""

import signal
import socket
from collections.abc import Callable

from collectives._control.coordinator.server import Server
from collectives._control.coordinator.state_machine import Blame
from collectives._control.wording import fate, name_ranks

from .. import _messages as messages
from .._cli.options import Options
from .._loop import Loop, Timer
from . import verdicts
from .verdicts import Aborted, HostLost, JobFailure, RankFailed, Remark, TooFewLeft, Verdict

_SETTLE_SECONDS = 0.7  # after a failure, for the other ranks to catch their errors and end by themselves
_ABORT_SECONDS = 0.2  # for the ranks to flush their output and end by themselves
_GRACE_AFTER_FAILURE = 1.0
_GRACE_AFTER_CTRL_C = 3.0
_GRACE = 10.0


class Attempt:
    def __init__(
        self,
        loop: Loop,
        options: Options,
        listener: socket.socket,
        hosts: list[str],  # the host of each rank
        secret: str,
        *,
        order: Callable[[messages.Order], object],  # to every host
        show: Callable[[messages.Notice], object],  # on every launcher
        say: Callable[[str], object],
        on_change: Callable[[], object],
    ) -> None:
        self.interrupted = 0  # the signal that is stopping the job
        self.aborted = False  # a rank has ended the job on purpose, so it is not started again
        self._loop, self._options, self._hosts = loop, options, hosts
        self._order, self._show, self._on_change = order, show, on_change
        self._codes: dict[int, int] = {}
        self._unexplained: list[int] = []  # failed ranks, until the coordinator knows whom to blame
        self._raised: set[int] = set()  # ranks that have told the coordinator of an uncaught exception
        self._stopped: set[int] = set()  # ranks that we ended, because of a failure
        self._lost: dict[int, str] = {}  # what became of each rank that did not succeed
        self._remarks: list[Remark] = []  # such as errors that the ranks leave to us, to be printed once
        self._failure: JobFailure | None = None
        self._timer = Timer()
        self._server = Server(
            listener,
            len(hosts),
            secret,
            say=say,
            signal_ranks=lambda ranks, number: order(messages.Signal(number, ranks)),
            stall_warning=options.stall_warning or float("inf"),
            host_timeout=options.host_timeout,
            min_ranks=options.min_ranks or len(hosts),
        )
        for fd in self._server.descriptors:
            loop.on_readable(fd, self._serve)
        self._timer = loop.after(0, self._serve)

    @property
    def explained(self) -> bool:
        return not self._unexplained

    def exited(self, rank: int, code: int, stopped: bool) -> None:
        self._codes[rank] = code
        self._server.exited(rank, code)
        if code:
            self._unexplained.append(rank)
            if stopped and not self.interrupted:
                self._stopped.add(rank)
        self._serve()

    def host_lost(self, host: str, ranks: list[int], reason: str) -> None:
        if ranks := [rank for rank in ranks if rank not in self._codes and rank not in self._lost]:
            text = f"host {host}, with {name_ranks(ranks)}, was lost: {reason}"
            self._lost |= dict.fromkeys(ranks, text)
            self._server.host_lost(host, ranks)
            self._judge(ranks, text, HostLost(text))
        self._serve()

    def interrupt(self, number: int) -> None:
        if number == signal.SIGQUIT:
            self._server.report_stacks()
            self._serve()
        elif not self.interrupted:
            self.interrupted = number
            passed = signal.SIGTERM if number == signal.SIGPIPE else number
            self._stop(passed, 0, _GRACE_AFTER_CTRL_C if number == signal.SIGINT else _GRACE)
        elif number == signal.SIGINT:
            self.interrupted = number
            self._order(messages.Stop(signal.SIGKILL, delay=0, grace=0))

    def close(self) -> Verdict:
        """Call it once every rank has ended."""
        verdict = self._verdict()
        self._timer.cancel()
        for fd in self._server.descriptors:
            self._loop.on_readable(fd, None)
        self._server.close()
        return verdict

    def _verdict(self) -> Verdict:
        if verdict := verdicts.of_signal(self.interrupted):
            return verdict
        if self._failure:
            return verdicts.of_failure(self._failure, self._remarks)
        return verdicts.of_finish(self._server.unnoticed(), self._lost)

    def _serve(self) -> None:
        self._server.serve()
        if (abort := self._server.coordinator.abort) and not self._failure:
            self._failure, self.aborted = Aborted(abort.status), True
            self._stop(signal.SIGKILL, _ABORT_SECONDS, 0)
        if raised := {member.rank for member in self._server.coordinator.roster if member.crash} - self._raised:
            self._raised |= raised
            self._show(messages.Dying(sorted(raised)))
        for rank in list(self._unexplained):
            if blame := self._server.blame(rank):
                self._unexplained.remove(rank)
                self._explain(rank, blame)
                self._loop.post(self._on_change)
        self._timer.cancel()
        if (timeout := self._server.timeout()) is not None:
            self._timer = self._loop.after(timeout, self._serve)

    def _explain(self, rank: int, blame: Blame) -> None:
        self._lost[rank], cause = self._fate(rank), blame.rank
        says_all = self._died_of_job_error(cause) and not (self._failure or rank in self._stopped)
        failure: JobFailure
        if cause in self._codes:
            failure = RankFailed(cause, self._codes[cause], self._fate(cause), blame.report if says_all else "")
        else:
            failure, says_all = HostLost(self._lost[cause]), False
        if blame.report and not says_all:
            self._remarks.append(blame)
        if self._died_of_job_error(rank) and rank not in self._stopped:
            self._fail(failure)  # it died of an uncaught JobError, which is no loss that the others could survive
        elif rank not in self._stopped:
            self._judge([rank], self._lost[rank], failure)

    def _died_of_job_error(self, rank: int) -> bool:
        return self._server.coordinator.roster[rank].dying is not None

    def _fate(self, rank: int) -> str:
        where = f" on host {self._hosts[rank]}" if len(set(self._hosts)) > 1 else ""
        when = f" after the job got {signal.Signals(self.interrupted).name}" if self.interrupted else ""
        return f"rank {rank} {fate(self._codes[rank])}{where}{when}"

    def _judge(self, ranks: list[int], text: str, failure: JobFailure) -> None:
        """Go on without these ranks if enough are left; otherwise fail."""
        size = len(self._hosts)
        left, needed = size - len(self._lost), self._options.min_ranks or size
        if needed == size or self._failure or self.interrupted:
            self._fail(failure)
        elif left < needed:
            self._remarks.append(TooFewLeft(text, left, needed))
            self._fail(failure)
        else:
            self._show(messages.Lost(ranks, verdicts.going_on(text, left, size)))

    def _fail(self, failure: JobFailure) -> None:
        """The first failure stands."""
        if not self._failure:
            self._failure = failure
            if not self.interrupted:
                self._stop(signal.SIGTERM, _SETTLE_SECONDS, _GRACE_AFTER_FAILURE)

    def _stop(self, number: int, delay: float, default_grace: float) -> None:
        grace = default_grace if self._options.grace is None else self._options.grace
        self._order(messages.Stop(number, delay, grace))
