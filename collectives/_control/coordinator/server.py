"""Runs a coordinator on a ROUTER socket, inside somebody else's event loop."""

import os
import signal
import socket
import time
from collections.abc import Callable, Iterable

import zmq

from ..addresses import join_address
from ..protocol.keys import guard_server
from ..protocol.messages import FROM_RANK, TO_RANK, Hello
from ..protocol.sockets import PURPOSE, next_event, open_socket, readable
from .roster import DumpStacks, Say, Tell
from .state_machine import Blame, Coordinator

_MESSAGES_PER_TURN = 1000  # so that the loop's other work goes on


def endpoint_of(listener: socket.socket) -> str:
    return f"tcp://{join_address(*listener.getsockname()[:2])}"


class Server:
    """Poll `descriptors` for at most `timeout()`, and call `serve()` after every wake-up.

    It takes over `listener`, which is listening already, so ranks can be started before this module is imported.
    `say` prints a text for the user. `supervised` says that the caller reports each exit, and asks whom to `blame`.
    """

    def __init__(
        self,
        listener: socket.socket,
        size: int,
        secret: str,
        *,
        say: Callable[[str], object],
        signal_ranks: Callable[[list[int], int], object] = lambda ranks, number: None,
        stall_warning: float = 60.0,
        host_timeout: float = 30.0,
        supervised: bool = True,
        min_ranks: int = 1,
    ) -> None:
        self.coordinator = Coordinator(size, os.uname().nodename, stall_warning, supervised, min_ranks)
        self.endpoint = endpoint_of(listener)
        self._say, self._signal_ranks = say, signal_ranks
        self._peers: dict[int, bytes] = {}  # by descriptor
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._socket = open_socket(self._context, zmq.ROUTER, self.endpoint, host_timeout)
        guard_server(self._socket, secret, PURPOSE)
        self._socket.set(zmq.ROUTER_MANDATORY, 1)
        self._monitor = self._context.socket(zmq.PAIR)
        self._monitor.set(zmq.RCVHWM, 0)  # a full monitor would block ZeroMQ's thread
        self._socket.monitor("inproc://monitor", zmq.EVENT_DISCONNECTED)
        self._monitor.connect("inproc://monitor")
        listener.setblocking(False)
        self._socket.set(zmq.USE_FD, listener.detach())
        self._socket.bind(self.endpoint)
        self.descriptors = (self._socket.fileno(), self._monitor.fileno())

    def timeout(self) -> float | None:
        # ZeroMQ's descriptors signal only changes, so what is here already has to be asked for.
        if readable(self._socket) or readable(self._monitor):
            return 0.0
        deadline = self.coordinator.deadline()
        return None if deadline is None else min(max(0.0, deadline - time.monotonic()), 3600.0)

    def serve(self) -> None:
        self._note_disconnections()
        for _ in range(_MESSAGES_PER_TURN):
            if not readable(self._socket):
                break
            self._read()
        self._act()

    def exited(self, rank: int, returncode: int) -> None:
        self.serve()  # first handle the messages that it sent before
        self.coordinator.exited(rank, returncode, time.monotonic())
        self._act()

    def host_lost(self, host: str, ranks: Iterable[int]) -> None:
        self.coordinator.host_lost(host, ranks, time.monotonic())
        self._act()

    def report_stacks(self) -> None:
        self.coordinator.report_stacks(time.monotonic())
        self._act()

    def blame(self, rank: int) -> Blame | None:
        return self.coordinator.blame(rank, time.monotonic())

    def unnoticed(self) -> str:
        return self.coordinator.unnoticed()

    def close(self) -> None:
        if not self._context.closed:
            self._socket.disable_monitor()
            self._monitor.close(0)
            self._socket.close(100)  # for the last answers
            self._context.term()

    def _note_disconnections(self) -> None:
        while readable(self._monitor):
            if peer := self._peers.pop(next_event(self._monitor)[1], None):
                self.coordinator.disconnected(peer, time.monotonic())

    def _read(self) -> None:
        sender, *frames = self._socket.recv_multipart(copy=False)
        try:
            (frame,) = frames
            message = FROM_RANK.decode(frame.bytes)
        except ValueError:
            return
        if isinstance(message, Hello):
            self._note_disconnections()  # an earlier connection may have had the same descriptor
            self._peers[int(frame.get(zmq.SRCFD))] = sender.bytes
        self.coordinator.receive(sender.bytes, message, time.monotonic())

    def _act(self) -> None:
        for action in self.coordinator.advance(time.monotonic()):
            match action:
                case Tell(peers, message):
                    self._send(peers, TO_RANK.encode(message))
                case Say(text):
                    self._say(text)
                case DumpStacks(ranks):
                    self._signal_ranks(ranks, signal.SIGURG)

    def _send(self, peers: list[bytes], data: bytes) -> None:
        for peer in peers:
            try:
                self._socket.send_multipart([peer, data], zmq.DONTWAIT)
            except zmq.ZMQError:
                self.coordinator.disconnected(peer, time.monotonic())
