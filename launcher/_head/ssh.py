"""Starts an agent on each other host through ssh, and speaks to it over ssh's standard input and output.

The remote shell sees only the path of Python and the variables that select it, which the agent needs in order to start.
The program, its folder, other variables and the secret all go over the connection, so no process list shows them.
"""

import os
import re
import shlex
import signal
import sys
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

from collectives._control.wording import fate

from .._agent.agent import PREAMBLE
from .._agent.pipes import OutputPipe
from .._agent.processes import spawn
from .._cli.job_spec import HostSpec
from .._cli.options import Options
from .._connection import Connection
from .._messages import Message
from .._output.console import STDERR
from .head import Head, Host

_PARTING_SECONDS = 2.0
# From 10 logins in progress on, sshd drops new ones at random (MaxStartups), and all may pass through one bastion.
_LOGINS_AT_ONCE = 8
_DROPPED = rb"(kex|ssh)_exchange_identification|MaxStartups"
_RETRY_SECONDS = (0.2, 0.5, 1.0, 2.0, 4.0)

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")  # ours come before those of the remote login
_PYTHON_CHOICES = (
    *("PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONSAFEPATH"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION"),
)


def _ssh_command(options: Options, host: HostSpec) -> list[str]:
    ssh, remote = options.ssh or ["ssh"], _agent_command(options.wdir or os.getcwd())
    port = ["-p", str(host.port)] if host.port else []
    if os.path.basename(ssh[0]) == "ssh":  # another program may not know these, which overrule the user's ssh_config
        return [ssh[0], "-T", "-oRemoteCommand=none", *port, *ssh[1:], host.name, remote]
    return [*ssh, *port, host.name, remote]


def _agent_command(directory: str) -> str:
    """It goes through sh, as the login shell may be of any kind."""
    steps = [f"export {name}={shlex.quote(os.environ[name])}" for name in _PYTHON_CHOICES if os.environ.get(name)]
    for name in filter(os.environ.get, _SEARCH_PATHS):
        folders = ":".join(os.path.join(directory, folder) for folder in os.environ[name].split(":"))
        steps.append(f'export {name}={shlex.quote(folders)}"${{{name}:+:${name}}}"')
    script = "; ".join([*steps, 'exec "$@"'])
    return shlex.join(["exec", "sh", "-c", script, "sh", sys.executable, "-P", "-m", "launcher._agent"])


class RemoteAgents:
    """The ssh processes of a job. As a context manager, it leaves none of them running."""

    def __init__(self, head: Head, hosts: dict[Host, HostSpec]) -> None:
        self._head, self._loop = head, head.supervisor.loop
        self._running: dict[int, tuple[Connection, OutputPipe]] = {}
        self._specs = hosts
        self._queued: deque[Host] = deque()
        self._logging_in: set[Host] = set()
        self._drops: Counter[Host] = Counter()
        self._loop.on_signal(signal.SIGCHLD, self._reap)
        for host in hosts:
            host.reconnect = partial(self._enqueue, host)
            self._enqueue(host)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        """The connections are closed by now, which makes each agent kill its ranks and end."""
        for pid, (connection, _pipe) in self._running.items():
            if not connection.heard:
                os.kill(pid, signal.SIGKILL)
        self._loop.run_until(lambda: not self._running, _PARTING_SECONDS)
        for pid in self._running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def _enqueue(self, host: Host) -> None:
        self._queued.append(host)
        self._connect_queued()

    def _connect_queued(self) -> None:
        while self._queued and len(self._logging_in) < _LOGINS_AT_ONCE and not self._head.supervisor.finished:
            self._connect(self._queued.popleft())

    def _connect(self, host: Host) -> None:
        supervisor = self._head.supervisor
        command = _ssh_command(supervisor.options, self._specs[host])
        self._logging_in.add(host)
        (stdin, writing), (reading, stdout), (complaints, stderr) = os.pipe(), os.pipe(), os.pipe()
        pid = spawn(command, os.environ, [stdin, stdout, stderr], own_session=False)
        for fd in stdin, stdout, stderr:
            os.close(fd)
        connection = Connection(self._loop, reading, writing, PREAMBLE)
        connection.keep_alive(supervisor.options.host_timeout)  # which counts from the agent's first word
        said = bytearray()  # by ssh, while it logs in

        def complain(text: bytes) -> None:
            said.extend(b"" if connection.heard else text)
            supervisor.console.write(STDERR, text, writer=host)

        self._running[pid] = connection, OutputPipe(self._loop, complaints, complain)
        self._head.attach(host, connection)
        connection.on_message = partial(self._first_heard, host, connection, connection.on_message)
        connection.on_end = partial(self._ended, host, pid, said, connection.on_end)

    def _first_heard(
        self, host: Host, connection: Connection, hear: Callable[[Message], object], message: Message
    ) -> None:
        connection.on_message = hear
        self._logging_in.discard(host)
        del self._drops[host]
        hear(message)
        self._connect_queued()

    def _ended(self, host: Host, pid: int, said: bytearray, report: Callable[[str], object], reason: str) -> None:
        """Show ssh's own message first, and then kill it: an ssh that has lost its network would linger."""
        if pid in self._running:
            self._running[pid][1].drain()
            os.kill(pid, signal.SIGKILL)
        if host in self._logging_in and re.search(_DROPPED, said) and self._drops[host] < len(_RETRY_SECONDS):
            self._head.supervisor.console.say(f"collectives: the login to {host.name} was dropped. Trying again.")
            self._loop.after(_RETRY_SECONDS[self._drops[host]], partial(self._enqueue, host))
            self._drops[host] += 1
        else:
            report(reason)
        self._logging_in.discard(host)
        self._connect_queued()

    def _reap(self, _: int) -> None:
        for pid in list(self._running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                connection, pipe = self._running.pop(pid)
                pipe.drain()
                pipe.close()
                while connection.read():
                    pass
                connection.end(f"ssh {fate(os.waitstatus_to_exitcode(status))}")
