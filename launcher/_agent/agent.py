"""The part of the launcher on each host. It starts ranks, reports on them, and stops them, all on the head's orders.

It runs as the child of a keeper that only waits for it. Both adopt orphans, so whichever of launcher, keeper and agent
is killed, one is left to kill every rank and every child of one.
"""

import itertools
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import NoReturn

from collectives._control.cores import physical_cores

from .. import _messages as messages
from .._connection import Connection
from .._errors import LaunchError, refusal
from .._loop import Loop, Timer
from . import processes
from .debuggers import Debuggers
from .pipes import InputPipe, OutputPipe, open_output
from .ranks import check_program, find_address, variables_by_rank

PREAMBLE = b"\0collectives agent\0"


class Agent:
    def __init__(self, loop: Loop, connection: Connection) -> None:
        self._loop, self._connection = loop, connection
        self._keeper = os.getppid()
        self._running: dict[int, int] = {}  # the rank of each process id
        self._outputs: dict[int, list[OutputPipe]] = {}
        self._input: InputPipe | None = None
        self._debuggers: Debuggers | None = None
        self._timers: list[Timer] = []
        self._pauses: set[str] = set()  # the readers of our output that are full
        self._signalled = False
        connection.on_message, connection.on_congestion = self._obey, self._regulate
        loop.on_signal(signal.SIGCHLD, self._reap)
        processes.signal_on_parents_death(signal.SIGCHLD)
        for number in processes.RELAYED_SIGNALS:
            loop.on_signal(number, self._interrupted)

    def kill_all(self) -> None:
        self._signal_groups(signal.SIGKILL)
        processes.kill_descendants()

    def _obey(self, order: messages.Message) -> None:
        try:
            match order:
                case messages.Setup():
                    self._set_up(order)
                case messages.Start():
                    self._start(order)
                case messages.Stop(number, delay, grace):
                    self._stop(number, delay, grace)
                case messages.Signal(number, ranks):
                    self._signal(number, ranks)
                case messages.Pause(paused, by):
                    (self._pauses.add if paused else self._pauses.discard)(by)
                    self._regulate()
                case messages.Resize(terminals):
                    self._resize(terminals)
                case messages.Input(data) if self._input:
                    self._input.feed(data)
                case messages.GrantPrompt(stop) if self._debuggers:
                    self._debuggers.grant(stop)
                case messages.Line(stop, data) if self._debuggers:
                    self._debuggers.feed(stop, data)
        except (LaunchError, OSError, ValueError) as error:
            self._connection.send(messages.Refused(str(refusal(error)), refusal(error).status))

    def _set_up(self, setup: messages.Setup) -> None:
        self._setup = setup
        if setup.is_remote:
            self._connection.keep_alive(setup.host_timeout)
        if setup.directory:
            try:
                os.chdir(setup.directory)
            except OSError as error:
                raise LaunchError(f"cannot enter the working directory {setup.directory}: {error.strerror}") from None
            os.environ["PWD"] = setup.directory
        os.environ.update(setup.variables)
        check_program(setup)
        if sys.platform == "linux":
            self._debuggers = Debuggers(self._loop, self._connection, setup.is_remote, self._drain)
        self._where = find_address(setup)
        self._report_ready()

    def _report_ready(self) -> None:
        with socket.socket() as probe:
            probe.bind(("", 0))
            free_port = probe.getsockname()[1]
        self._connection.send(messages.Ready(free_port, *self._where))

    def _start(self, start: messages.Start) -> None:
        self._signalled = False
        try:
            processes.allow_descriptors(start.size, start.transport, start.traced)
            cores = itertools.cycle(physical_cores(os.sched_getaffinity(0)) if self._setup.binds else [[]])
            for rank, variables in variables_by_rank(self._setup, start):
                self._start_rank(rank, variables, start.traced, next(cores))
        finally:
            self._regulate()
            if not self._running:
                self._loop.post(self._report_ready)

    def _start_rank(self, rank: int, variables: dict[str, str], traced: bool, core: list[int]) -> None:
        if rank > 0:
            stdin = os.open(os.devnull, os.O_RDONLY)
        elif self._setup.is_remote:
            stdin, feeding = os.pipe()
            self._input = InputPipe(self._loop, feeding, partial(self._connection.send, messages.InputWanted()))
        else:
            stdin = os.dup(0)  # the launcher's own, so that a terminal stays a terminal
        reports = [partial(self._report, messages.Output(rank, stream, b"")) for stream in (1, 2)]
        reports += [partial(self._report, messages.Trace(rank, b""))] * traced
        pipes = [open_output(size) for size in [*self._setup.terminals, *[None] * traced]]
        variables |= self._debuggers.variables(rank) if self._debuggers else {}
        variables.pop("COLLECTIVES_TRACE_PIPE", None)
        if traced:
            variables["COLLECTIVES_TRACE_PIPE"] = f"{len(pipes)}:{os.fstat(pipes[-1][1]).st_ino}"
        streams = [stdin, *(writing for _, writing in pipes)]
        try:
            self._running[processes.spawn(self._setup.command, variables, streams, own_session=True, affinity=core)] = (
                rank
            )
        finally:
            for fd in streams:
                os.close(fd)
        self._outputs[rank] = [
            OutputPipe(self._loop, reading, report) for (reading, _), report in zip(pipes, reports, strict=True)
        ]

    def _report(self, blank: messages.Output | messages.Trace, data: bytes) -> None:
        self._connection.send(blank._replace(data=data))

    def _stop(self, number: int, delay: float, grace: float) -> None:
        def strike(number: int) -> None:
            self._reap()  # a rank that has ended by itself must not count as stopped by us
            self._signalled = True
            self._signal_groups(number)
            self._signal_groups(signal.SIGCONT)

        if self._running:
            self._timers.append(self._loop.after(delay, lambda: strike(number)))
            self._timers.append(self._loop.after(delay + grace, lambda: strike(signal.SIGKILL)))

    def _signal(self, number: int, ranks: list[int] | None) -> None:
        for pid, rank in self._running.items():
            if number in processes.USER_SIGNALS:  # these would kill a rank's helpers, which have no handler for them
                os.kill(pid, number)
            elif ranks is None or rank in ranks:
                processes.signal_group(pid, number)

    def _regulate(self) -> None:
        """Make the ranks wait in their writes while the reader of their output, or the connection to it, is slow."""
        for pipe in self._pipes():
            pipe.set_paused(bool(self._pauses) or self._connection.congested)

    def _resize(self, terminals: list[tuple[int, int] | None]) -> None:
        self._setup = self._setup._replace(terminals=terminals)
        for pipes in self._outputs.values():
            for pipe, size in zip(pipes, terminals, strict=False):
                pipe.resize(size)
        self._signal_groups(signal.SIGWINCH)

    def _drain(self, rank: int) -> None:
        for pipe in self._outputs.get(rank, ()):
            pipe.drain()

    def _interrupted(self, number: int) -> None:
        if number in processes.STOPPING_SIGNALS:
            self._connection.send(messages.Interrupted(number))

    def _reap(self, _: int = 0) -> None:
        if os.getppid() != self._keeper:
            return self._connection.close()
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._running:
                    self._ended(ended[0], os.waitstatus_to_exitcode(ended[1]))

    def _ended(self, pid: int, code: int) -> None:
        rank = self._running.pop(pid)
        if code or sys.platform != "linux":  # on Linux, the children of a rank that succeeded may last until the end
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        self._drain(rank)
        self._connection.send(messages.Exited(rank, code, self._signalled))
        if not self._running:
            self._clear_attempt()

    def _clear_attempt(self) -> None:
        processes.kill_descendants()
        for pipe in self._pipes():
            pipe.drain()
            pipe.close()
        for timer in self._timers:
            timer.cancel()
        if self._input:
            self._input.close()
        self._outputs, self._timers, self._input = {}, [], None
        self._report_ready()

    def _pipes(self) -> list[OutputPipe]:
        return [pipe for pipes in self._outputs.values() for pipe in pipes]

    def _signal_groups(self, number: int) -> None:
        for pid in self._running:
            processes.signal_group(pid, number)


def serve(reading: int, writing: int) -> NoReturn:
    """Become the keeper of an agent whose connection to the head is on these descriptors."""
    status = 1
    try:
        for number in processes.RELAYED_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        processes.adopt_orphans()
        if pid := os.fork():
            os.waitpid(pid, 0)
            processes.kill_descendants()
        else:
            os.setsid()
            processes.adopt_orphans()
            loop = Loop()
            connection = Connection(loop, reading, writing)
            agent = Agent(loop, connection)
            loop.run_until(lambda: connection.closed)
            agent.kill_all()
        status = 0
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(status)


def fork_agents(count: int) -> dict[int, int]:
    """Start agents on this host, before any thread. Returns our end of each connection, by its keeper's process id."""
    connections: dict[int, int] = {}
    for _ in range(count):
        ours, theirs = (end.detach() for end in socket.socketpair())
        if not (pid := os.fork()):
            for fd in ours, *connections.values():
                os.close(fd)
            os.setsid()
            serve(theirs, theirs)
        os.close(theirs)
        connections[pid] = ours
    return connections
