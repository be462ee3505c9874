"""What every launcher does for its own agents, be it the head or not: their output, their input, and signals."""

import errno
import os
import signal
import time
from collections.abc import Callable
from functools import partial

from collectives import __version__

from .. import _messages as messages
from .._agent.agent import fork_agents
from .._agent.processes import STOPPING_SIGNALS, USER_SIGNALS
from .._cli.job_spec import JobSpec
from .._cli.options import Options
from .._connection import Connection
from .._loop import Loop
from .._output.console import STDOUT, Console, terminal_sizes
from .._output.transcript import Transcript
from .caller import adopt_caller
from .keyboard import Keyboard

Handler = Callable[[messages.Message], object]

_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR")
_ECHO_SECONDS = 0.5  # `timeout` and schedulers send one signal by two routes
_STUCK_SECONDS = 2.0  # after a signal, the time for which the reader of our output may take nothing


class Supervisor:
    def __init__(self, options: Options, spec: JobSpec, token: str) -> None:
        self.options, self.spec, self.token = options, spec, token
        self.verdict_file = adopt_caller()
        self._keepers = fork_agents(sum(not host.by_ssh for host in spec.hosts))
        self.loop = Loop()
        self.local_agents = [Connection(self.loop, fd, fd) for fd in self._keepers.values()]
        self.console = Console(self.loop, self._hold_back, self._output_failed)
        self.transcript = Transcript(self.loop, self.console, options.tag_output, options.log_dir)
        self.on_interrupt: Callable[[int], object] = lambda number: None  # a signal that concerns the whole job
        self.connections: list[Connection] = []  # all of ours, to agents and to other launchers
        self.nodes: list[Connection] = []  # those to the launchers that follow us
        self._agents: list[Connection] = []
        self._keyboard = Keyboard(self.loop, self._announce_prompt)
        self._status: int | None = None
        self._output_status = 0
        self._interrupted_at: float | None = None
        for number in (*STOPPING_SIGNALS, signal.SIGQUIT):
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
                self.loop.on_signal(number, self.interrupt)
        for number in USER_SIGNALS:
            self.loop.on_signal(number, lambda number: self._tell_agents(messages.Signal(number)))
        self.loop.on_signal(signal.SIGTSTP, self._suspend)
        if any(terminal_sizes()):
            self.loop.on_signal(signal.SIGWINCH, self._resize)

    @property
    def finished(self) -> bool:
        return self._status is not None

    def set_up(self, agent: Connection, handler: Handler, head: str, peers: list[str]) -> None:
        """Tell an agent what to run. Its reports go to `handler`, but for those on its streams."""
        options, is_remote = self.options, agent not in self.local_agents
        terminals = terminal_sizes()
        looks = {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ and any(terminals)}
        setup = messages.Setup(
            version=__version__,
            command=self.spec.command,
            script=self.spec.script,
            aliases=self.spec.aliases,
            binds=options.bind_to == "core",
            token=self.token,
            variables=looks | dict(options.env),
            terminals=terminals,
            is_remote=is_remote,
            directory=options.wdir or (os.getcwd() if is_remote else None),
            host_timeout=options.host_timeout,
            interface=options.interface,
            ports=options.port_range,
            head=head,
            peers=peers,
        )
        agent.on_message = partial(self._hear, agent, handler)
        agent.send(setup)
        self._agents.append(agent)
        self.connections.append(agent)

    def show(self, notice: messages.Notice) -> None:
        if self.finished:
            return
        match notice:
            case messages.Dying(ranks):
                self.transcript.dying(ranks)
            case messages.Lost(ranks, text):
                self.transcript.lost(ranks, text)
            case messages.Conclude(text, cause, crashed):
                self.transcript.conclude(text, cause, crashed)
            case messages.Finish(status, text):
                self.finish(status, text)

    def finish(self, status: int, text: str = "") -> None:
        if not self.finished:
            self.transcript.conclude(text)
            self._status = status

    def interrupt(self, number: int) -> None:
        now = time.monotonic()
        if number != signal.SIGQUIT:
            if self._interrupted_at is not None and now - self._interrupted_at < _ECHO_SECONDS:
                return
            self._interrupted_at = now
        if not self.finished:
            self.on_interrupt(number)

    def run(self) -> int:
        """Serve until the job is finished, our agents are gone and all output is written. Returns the exit status."""
        self.loop.run_until(lambda: self.finished)
        # Other nodes hang up once they have the verdict. If we did so first, TCP might drop it.
        self.loop.run_until(lambda: all(connection.closed for connection in self.nodes), _STUCK_SECONDS)
        for connection in self.connections + self.local_agents:
            connection.close()
        for keeper in self._keepers:
            os.waitpid(keeper, 0)
        self.console.restore()
        self._flush()
        logs = self.transcript.logs
        return self._output_status or self._status or int(bool(logs and logs.failed))

    def _flush(self) -> None:
        while backlog := self.console.backlog:
            self.loop.run_until(lambda: not self.console.backlog, _STUCK_SECONDS)
            if self._interrupted_at is not None and self.console.backlog == backlog:
                return

    def _hear(self, agent: Connection, handler: Handler, report: messages.Message) -> None:
        match report:
            case messages.Output(rank, stream, data):
                self.transcript.write(rank, stream, data)
            case messages.Interrupted(number):
                self.interrupt(number)
            case messages.Exited(rank, code):
                self.transcript.exited(rank, code)
                handler(report)
            case _ if isinstance(report, messages.InputRequest):
                self._keyboard.hear(agent, report)
            case _:
                handler(report)

    def _announce_prompt(self, rank: int) -> None:
        self.console.write(STDOUT, b"collectives: rank %d has the prompt.\n" % rank)

    def _resize(self, _: int) -> None:
        self._tell_agents(messages.Resize(terminal_sizes()))

    def _hold_back(self, full: bool) -> None:
        self._tell_agents(messages.Pause(full))

    def _output_failed(self, stream: int, error: OSError) -> None:
        """End like any program whose output has nowhere to go."""
        if error.errno == errno.EPIPE:
            self._output_status = 128 + signal.SIGPIPE
        else:
            self._output_status = 1
            self.console.say(f"collectives: cannot write to {'stdout' if stream == STDOUT else 'stderr'}: {error}")
        self.interrupt(signal.SIGPIPE)

    def _suspend(self, _: int) -> None:
        """Ctrl-Z stops the ranks with us, and `fg` continues them."""
        self._tell_agents(messages.Signal(signal.SIGSTOP))
        for connection in self.connections:
            connection.send(messages.Suspending())
        os.kill(os.getpid(), signal.SIGSTOP)
        self._tell_agents(messages.Signal(signal.SIGCONT))

    def _tell_agents(self, order: messages.Order) -> None:
        for agent in self._agents:
            agent.send(order)
