"""One launcher on each host. Node 0 is the head; each other node connects to it, and stands between it and an agent."""

import errno
import itertools
import os
import signal
import socket
from contextlib import suppress
from functools import partial

from collectives import __version__
from collectives._control import addresses
from collectives._control.listening import listen
from collectives._control.wording import name_ranks

from .. import _messages as messages
from .._cli.options import Options
from .._connection import Connection
from .._errors import LaunchError
from .._loop import Timer
from .authenticated import AuthenticatedConnection
from .head import Head
from .supervisor import Supervisor

_DEFAULT_PORT = 29500
_MOST_UNAUTHENTICATED = 32  # connections that have yet to prove the token; the oldest makes room
_RETRY_SECONDS = 0.1
_CONNECT_SECONDS = 5.0
_LAST_SECONDS = 1.0  # once the head is lost, for the ranks to notice by themselves, and again before SIGKILL


def _master(options: Options) -> tuple[str, list[str], int]:
    """Its name, its addresses and its port."""
    name = options.master_addr[0] if options.master_addr else addresses.LOOPBACK
    try:
        return name, addresses.resolve(name), options.master_port or _DEFAULT_PORT
    except ValueError as error:
        raise LaunchError(f"--master-addr: {error}") from None


def listen_as_head(options: Options) -> socket.socket | None:
    """None if another node is the head. Without node ranks, that is the first to listen at the master's address."""
    if options.node_rank:
        return None
    name, found, port = _master(options)
    if options.node_rank is None and not addresses.is_local(name):
        return None
    try:
        # A name may stand for loopback here and for a real address elsewhere, so it cannot tell us where to listen.
        return listen(found[0] if addresses.is_loopback(name) else "", (port, port))
    except OSError as error:
        if options.node_rank is None and error.errno == errno.EADDRINUSE:
            return None
        raise


class Reception:
    """Lets the other nodes join the head."""

    def __init__(self, head: Head, listener: socket.socket) -> None:
        self._head, self._supervisor = head, head.supervisor
        self._unauthenticated: list[Connection] = []
        self._listener = listener
        self._listener.setblocking(False)
        self._supervisor.loop.on_readable(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        with suppress(OSError):
            sock, _ = self._listener.accept()
            if self._supervisor.finished:  # it belongs to the next job on this port, and will try again
                return sock.close()
            connection = AuthenticatedConnection(self._supervisor.loop, sock, self._supervisor.token, is_head=True)
            connection.on_message = partial(self._hear, connection)
            self._unauthenticated = [*(other for other in self._unauthenticated if not other.closed), connection]
            if len(self._unauthenticated) > _MOST_UNAUTHENTICATED + len(self._head.hosts):
                self._unauthenticated.pop(0).close()

    def _hear(self, connection: Connection, join: messages.Message) -> None:
        if not isinstance(join, messages.Join):
            return
        vacant = [index for index, host in enumerate(self._head.hosts) if not host.connection]
        if problem := self._problem(join, vacant):
            connection.send(messages.Finish(1, f"collectives: node 0 refused this node: {problem}."))
            return
        self._unauthenticated.remove(connection)
        node = join.node or vacant[0]
        host = self._head.hosts[node]
        host.name, host.count = f"{join.host} (node {node})", join.ranks
        limit = self._supervisor.options.host_timeout
        connection.send(messages.Welcome(self._head.identity, socket.gethostname(), limit))
        connection.keep_alive(limit)
        self._head.attach(host, connection)

    def _problem(self, join: messages.Join, vacant: list[int]) -> str:
        hosts = self._head.hosts
        if join.version != __version__:
            return f"it has collectives {__version__}, and this node has {join.version}"
        if join.nodes != len(hosts):
            return f"it has --nnodes {len(hosts)}, and this node has --nnodes {join.nodes}"
        if join.name != (name := self._supervisor.options.rdzv_id):
            return f"it has --rdzv-id {name}, and this node has --rdzv-id {join.name}"
        if join.node and join.node not in vacant:
            return f"--node-rank {join.node} is taken, by {hosts[join.node].name}"
        return "" if vacant else f"the job already has its {len(hosts)} nodes"


class Follower:
    """A node other than 0."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._loop, self._agent = supervisor, supervisor.loop, supervisor.local_agents[0]
        self._name, found, self._port = _master(supervisor.options)
        self._count = supervisor.spec.hosts[0].ranks
        self._addresses = itertools.cycle(found)
        self._where = addresses.join_address(self._name, self._port)
        self._head: Connection | None = None
        self._running = False  # the job, which may go on after our own ranks have ended
        self._busy = False  # our own ranks
        self._last_words = ""  # set once the head is lost
        self._waiting = ""
        self._deadline = Timer()
        supervisor.on_interrupt = self._interrupt
        self._agent.on_end = lambda reason: supervisor.finish(1, f"collectives: this node's agent was lost: {reason}.")
        self._await_start()
        self._connect()

    def _await_start(self) -> None:
        limit = self._supervisor.options.rendezvous_timeout
        self._deadline.cancel()
        self._deadline = self._loop.after(
            limit, lambda: self._supervisor.finish(1, f"JobTimeoutError: after {limit:g} s, {self._waiting}")
        )

    def _connect(self) -> None:
        address = next(self._addresses)
        try:
            sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        except OSError as error:
            return self._retry(os.strerror(error.errno or 0))
        sock.setblocking(False)
        failure = sock.connect_ex((address, self._port))

        def check() -> None:
            timer.cancel()
            self._loop.on_writable(sock.fileno(), None)
            with sock:
                with suppress(OSError):
                    if sock.getpeername() != sock.getsockname():  # on loopback, a socket can meet itself
                        return self._join(sock, address)
                code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or failure
                self._retry("no answer" if code == errno.EINPROGRESS else os.strerror(code))

        timer = self._loop.after(_CONNECT_SECONDS, check)
        self._loop.on_writable(sock.fileno(), check)

    def _retry(self, reason: str) -> None:
        self._wait_for_head(reason)
        self._loop.after(_RETRY_SECONDS, self._connect)

    def _wait_for_head(self, reason: str) -> None:
        ranks = name_ranks(range(self._count))
        self._waiting = f"the job still waits for node 0 ({ranks}, if it has as many as we) at {self._where}: {reason}."

    def _join(self, sock: socket.socket, address: str) -> None:
        self._wait_for_head("something listens there, but does not answer")
        connection = AuthenticatedConnection(self._loop, sock, self._supervisor.token, is_head=False)
        connection.on_message = partial(self._obey, connection, address)
        connection.on_end = partial(self._lose_head, connection)
        self._supervisor.connections.append(connection)

    def _obey(self, head: Connection, address: str, message: messages.Message) -> None:
        options = self._supervisor.options
        match message:
            case messages.Greeting():
                place = options.node_rank, options.nnodes, self._count
                head.send(messages.Join(__version__, socket.gethostname(), options.rdzv_id, *place))
            case messages.Welcome(identity, host, host_timeout):
                self._head, self._name = head, host
                self._waiting = "the job has not taken this node in: it runs without it, or waits for others."
                head.keep_alive(host_timeout)
                head.on_congestion = lambda: self._agent.send(messages.Pause(head.congested, by="head"))
                self._supervisor.set_up(self._agent, partial(self._report, head, address), identity, [address])
            case messages.Waiting(text):
                self._waiting = text
                if self._running:  # for a restart
                    self._running = False
                    self._await_start()
            case messages.Start():
                self._running = self._busy = True
                self._deadline.cancel()
                self._supervisor.transcript.started(message.ranks)
                self._agent.send(message)
            case messages.Finish():
                self._supervisor.show(message)
                head.close()
            case _ if isinstance(message, messages.Notice):
                self._supervisor.show(message)
            case _:
                self._agent.send(message)

    def _report(self, head: Connection, address: str, report: messages.Message) -> None:
        if not isinstance(report, messages.Ready):
            return head.send(report)
        self._busy = False
        head.send(report._replace(head_address=report.address and address))
        if self._last_words:
            self._supervisor.finish(1, self._last_words)

    def _lose_head(self, connection: Connection, reason: str) -> None:
        if not connection.heard:
            self._supervisor.connections.remove(connection)
            return self._retry("what listens there is no launcher")
        if not self._head:
            text = f"{self._where} turned this node away. Is it node 0 of this job, with the same COLLECTIVES_TOKEN?"
            return self._supervisor.finish(1, f"collectives: {text}")
        self._last_words = f"PeerLostError: host {self._name} (node 0), which has the coordinator, was lost: {reason}."
        self._agent.send(messages.Stop(signal.SIGTERM, delay=_LAST_SECONDS, grace=_LAST_SECONDS))
        if not self._busy:
            self._supervisor.finish(1, self._last_words)

    def _interrupt(self, number: int) -> None:
        if number == signal.SIGQUIT:
            news = "node 0 prints the report." if self._running else self._waiting
            self._supervisor.console.say(f"collectives: {news}")
        if self._head and self._running:
            self._head.send(messages.Interrupted(number))
        elif number != signal.SIGQUIT:
            self._supervisor.finish(128 + number)


def follow(supervisor: Supervisor) -> int:
    Follower(supervisor)
    return supervisor.run()
