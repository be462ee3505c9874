"""The head of a job: it waits until every host is ready, starts an attempt, and then ends the job or tries again."""

import os
import signal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from collectives._control import addresses
from collectives._control.listening import listen
from collectives._control.wording import name_ranks

from .. import _messages as messages
from .._agent.ranks import attempt_secret
from .._cli.job_spec import check_size
from .._cli.placement import deal
from .._connection import Connection
from .._errors import LaunchError, refusal
from .._loop import Timer
from .caller import hand_over
from .supervisor import Supervisor

if TYPE_CHECKING:
    from .._output.timeline import Timeline
    from .attempt import Attempt


class Host:
    """A place that runs ranks: one of our own agents, or another node's launcher, which stands in for its agent."""

    def __init__(self, name: str, count: int, is_node: bool = False) -> None:
        self.name, self.count, self.is_node = name, count, is_node
        self.ranks: list[int] = []
        self.connection: Connection | None = None
        self.ready: messages.Ready | None = None  # its agent's report, while no process of ours runs there
        self.reconnect: Callable[[], object] | None = None


class Head:
    def __init__(self, supervisor: Supervisor, hosts: list[Host]) -> None:
        self.supervisor, self.hosts = supervisor, hosts
        self.identity = addresses.host_identity()
        self._options = supervisor.options
        self._attempt: Attempt | None = None
        self._attempts = 0
        self._deadline = Timer()
        self._timeline: Timeline | None = None
        if self._options.trace is not None:
            from .._output import timeline

            self._timeline = timeline.Timeline(self._options.trace, supervisor.console.say)
        supervisor.on_interrupt = self._interrupt
        self._gather()

    def attach(self, host: Host, connection: Connection) -> None:
        host.connection, host.ranks = connection, []
        connection.on_end = partial(self._lose, host)
        if host.is_node:
            connection.on_message = partial(self._hear, host)
            self.supervisor.connections.append(connection)
            self.supervisor.nodes.append(connection)
        else:
            peers = [other.name.split()[0].rpartition("@")[2] for other in self.hosts[:3] if other is not host]
            self.supervisor.set_up(connection, partial(self._hear, host), self.identity, peers)

    def _gather(self) -> None:
        limit = self._options.rendezvous_timeout
        self._deadline = self.supervisor.loop.after(
            limit, lambda: self._finish(1, f"JobTimeoutError: after {limit:g} s, {self._missing()}")
        )
        for host in self.hosts:
            if not host.connection and host.reconnect:
                host.reconnect()

    def _missing(self) -> str:
        """Until a node has arrived, its number of ranks is a guess."""
        names: list[str] = []
        ranks: list[int] = []
        for host, own in zip(self.hosts, self._dealt(), strict=True):
            if not host.ready:
                names.append(host.name)
                ranks += own
        guess = f", if each has {self.hosts[0].count} like node 0" if self._options.nnodes > 1 else ""
        more = f" and {len(names) - 8} more" if len(names) > 8 else ""
        return f"the job still waits for {', '.join(names[:8])}{more} ({name_ranks(ranks)}{guess})."

    def _dealt(self) -> list[list[int]]:
        return deal([host.count for host in self.hosts], self._options)

    def _hear(self, host: Host, report: messages.Message) -> None:
        match report:
            case messages.Ready():
                host.ready = report
                self._advance()
            case messages.Exited(rank, code, stopped) if self._attempt:
                self._attempt.exited(rank, code, stopped)
            case messages.Trace(rank, data) if self._timeline:
                self._timeline.take(rank, data)
            case messages.Interrupted(number):
                self.supervisor.interrupt(number)
            case messages.Refused(text, status):
                where = f"{host.name}: " if len(self.hosts) > 1 or host.reconnect else ""
                self._finish(status, f"collectives: {where}{text}")

    def _lose(self, host: Host, reason: str) -> None:
        host.connection = host.ready = None
        if self._attempt:
            self._attempt.host_lost(host.name, host.ranks, reason)
            self._advance()
        elif not host.is_node:
            self._finish(1, f"PeerLostError: cannot start ranks on host {host.name}: {reason}.")

    def _interrupt(self, number: int) -> None:
        if self._attempt:
            self._attempt.interrupt(number)
        elif number == signal.SIGQUIT:
            self.supervisor.console.say(f"collectives: {self._missing()}")
        else:
            self._finish(128 + number, f"collectives: stopped by {signal.Signals(number).name} while {self._missing()}")

    def _advance(self) -> None:
        if self.supervisor.finished:
            return
        if self._attempt:
            if self._attempt.explained and all(
                host.ready or not host.ranks or not host.connection for host in self.hosts
            ):
                self._conclude(self._attempt)
        elif all(host.ready for host in self.hosts):
            self._deadline.cancel()
            try:
                self._start()
            except (LaunchError, OSError, ValueError) as error:
                self._finish(refusal(error).status, f"collectives: {refusal(error)}")
        else:
            self._tell_nodes(messages.Waiting(self._missing()))

    def _start(self) -> None:
        options, supervisor = self._options, self.supervisor
        size = sum(host.count for host in self.hosts)
        check_size(options, size)
        reports = [host.ready for host in self.hosts if host.ready]
        home = self._own_address(reports)
        # With several nodes, the master port is where their launchers meet.
        chosen = options.master_port if options.nnodes == 1 else None
        listener = listen(home, (chosen, chosen) if chosen else options.port_range)
        start = messages.Start(
            attempt=self._attempts,
            salt=os.urandom(16).hex(),
            node=0,
            ranks=[],
            size=size,
            roles=options.role,
            transport=options.transport,
            coordinator=f"tcp://{addresses.join_address(home, listener.getsockname()[1])}",
            address=home,
            master=(reports[0].address or home, reports[0].free_port),
            rendezvous_timeout=options.rendezvous_timeout,
            host_timeout=options.host_timeout,
            traced=self._timeline is not None,
        )
        for node, (host, report, ranks) in enumerate(zip(self.hosts, reports, self._dealt(), strict=True)):
            host.ranks, host.ready = ranks, None
            assert host.connection
            own = start._replace(node=node, ranks=host.ranks, address=report.address or home)
            host.connection.send(own)
        supervisor.transcript.started([rank for host in self.hosts if not host.is_node for rank in host.ranks])

        from .attempt import Attempt  # ZeroMQ loads while the ranks start

        self._attempts += 1
        self._attempt = Attempt(
            supervisor.loop,
            options,
            listener,
            [name for _, name in sorted((rank, host.name) for host in self.hosts for rank in host.ranks)],
            attempt_secret(supervisor.token, start.salt),
            order=self._order,
            show=self._show,
            say=supervisor.console.say,
            on_change=self._advance,
        )

    def _own_address(self, reports: list[messages.Ready]) -> str:
        """Where the coordinator and this host's ranks listen: on loopback, unless another host takes part."""
        options = self._options
        master = options.master_addr[0] if options.master_addr else None
        if not any(report.address for report in reports):
            return addresses.resolve(master)[0] if master and addresses.is_loopback(master) else addresses.LOOPBACK
        if not options.interface:
            seen = [report.head_address for report in reports if report.head_address]
            for address in [*(addresses.resolve(master) if master and options.nnodes == 1 else ()), *seen]:
                if not addresses.is_loopback(address) and "%" not in address and addresses.is_local(address):
                    return str(address)
        others = [report.address for report in reports if report.address]
        return addresses.reachable_address(others, options.interface)

    def _conclude(self, attempt: "Attempt") -> None:
        self._attempt = None
        status, text, cause, crashed = attempt.close()
        if self._timeline:
            self._timeline.conclude()
        if self.supervisor.verdict_file:
            hand_over(self.supervisor.verdict_file, text, cause)
            text, cause = "", None
        self._show(messages.Conclude(text, cause, crashed))
        restarts = self._options.max_restarts
        complete = all(host.connection or host.reconnect or host.is_node for host in self.hosts)
        if status and complete and self._attempts <= restarts and not (attempt.interrupted or attempt.aborted):
            self._show(
                messages.Conclude(f"collectives: starting the job again (restart {self._attempts} of {restarts}).")
            )
            if any(host.is_node and not host.connection for host in self.hosts):
                self._show(messages.Conclude(f"collectives: {self._missing()}"))
            self._gather()
            self._advance()
        else:
            self._finish(status or int(bool(self._timeline and self._timeline.failed)))

    def _finish(self, status: int, text: str = "") -> None:
        self._show(messages.Finish(status, text))

    def _order(self, order: messages.Order) -> None:
        for host in self.hosts:
            if host.connection:
                host.connection.send(order)

    def _show(self, notice: messages.Notice) -> None:
        self._tell_nodes(notice)
        self.supervisor.show(notice)

    def _tell_nodes(self, message: messages.Message) -> None:
        for host in self.hosts:
            if host.connection and host.is_node:
                host.connection.send(message)
