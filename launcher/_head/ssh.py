"""Starts an agent on each other host through ssh, and speaks to it over ssh's standard input and output.

The remote shell sees only the path of Python. The program, its folder, the variables and the secret all go over the
link, so no shell can change them and no process list shows them.
"""

import os
import shlex
import signal
import sys
from collections.abc import Callable
from functools import partial

from collectives._control.wording import fate

from .._agent.agent import PREAMBLE
from .._agent.pipes import OutputPipe
from .._agent.processes import spawn
from .._link import Link
from .._output.console import STDERR
from .head import Head, Host

_PARTING_SECONDS = 2.0


class Connections:
    """A context manager: no ssh is left when it ends."""

    def __init__(self, head: Head, hosts: list[Host]) -> None:
        self._head, self._loop = head, head.station.loop
        self._running: dict[int, tuple[Link, OutputPipe]] = {}
        self._loop.on_signal(signal.SIGCHLD, self._reap)
        for host in hosts:
            host.reconnect = partial(self._connect, host)
            self._connect(host)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        """The links are closed by now, and at that an agent kills what is left and ends."""
        for pid, (link, _pipe) in self._running.items():
            if not link.heard:
                os.kill(pid, signal.SIGKILL)
        self._loop.run_until(lambda: not self._running, _PARTING_SECONDS)
        for pid in self._running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def _connect(self, host: Host) -> None:
        station = self._head.station
        remote = shlex.join(["exec", sys.executable, "-P", "-m", "launcher._agent"])
        command = [*(station.options.ssh or ["ssh"]), host.name, remote]
        (stdin, writing), (reading, stdout), (complaints, stderr) = os.pipe(), os.pipe(), os.pipe()
        pid = spawn(command, os.environ, [stdin, stdout, stderr], own_session=False)
        for fd in stdin, stdout, stderr:
            os.close(fd)
        link = Link(self._loop, reading, writing, PREAMBLE)
        link.keep_alive(station.options.host_timeout)  # which counts from the agent's first word
        pipe = OutputPipe(self._loop, complaints, partial(station.console.write, STDERR, writer=host))
        self._running[pid] = link, pipe
        self._head.attach(host, link)
        link.on_end = partial(self._ended, pid, link.on_end)

    def _ended(self, pid: int, report: Callable[[str], object], reason: str) -> None:
        """What ssh has to say about it comes first. An ssh that has lost its network would linger."""
        if pid in self._running:
            self._running[pid][1].drain()
            os.kill(pid, signal.SIGKILL)
        report(reason)

    def _reap(self, _: int) -> None:
        for pid in list(self._running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                link, pipe = self._running.pop(pid)
                pipe.drain()
                pipe.close()
                while link.read():
                    pass
                link.end(f"ssh {fate(os.waitstatus_to_exitcode(status))}")
