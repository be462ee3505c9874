"""The zmq engine's thread, which alone touches the sockets, so that an interrupt never cuts a frame in two."""

import os
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import zmq

from ..._schedules.plans import Plan
from ..interface import Operation
from .operations import LoadedPlan
from .port import Port
from .wire import Frame, Kind, Wire

FRAME_BYTES = 256 * 1024
_HASTY_EXIT_MILLISECONDS = 500


class Engine:
    def __init__(self, rank: int, size: int, wire: Wire | None) -> None:
        """A world of one needs no `wire`."""
        self.rank = rank
        # Entered directly: Ctrl-C in a context manager written in Python, such as Condition, could leave it held.
        self.lock = threading.RLock()
        self._acted = threading.Condition(self.lock)
        self.busy: set[Port] = set()
        self.ended: set[int] = set()
        self._peers = [peer for peer in range(size) if peer != rank]
        self._silent, self._ungreeted = set(self._peers), set(self._peers)
        self._wire = wire
        self._ports: dict[int, Port] = {}
        self._lost: set[int] = set()
        self._sent, self._taken = [0] * size, [0] * size
        self._moves = 0
        self._changed = False  # since the thread last did all that it could
        self._drained = self._stopping = False
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._thread = threading.Thread(target=self._serve_or_exit, name="collectives-engine", daemon=True)
        self._thread.start()

    def await_hellos(self, seconds: float) -> dict[int, tuple[int, int]]:
        """For each peer that is not yet connected both ways: which of us two has not reached the other."""
        with self.lock:
            self._acted.wait_for(lambda: not self._silent and not self._ungreeted, seconds)
            unheard = {peer: (peer, self.rank) for peer in self._silent}
            return unheard | {peer: (self.rank, peer) for peer in self._ungreeted}

    def open(self, group: int, members: Sequence[int]) -> Port:
        with self.lock:
            port = self._port(group)
            port.members = members
            return port

    def load(self, plan: Plan, check: int, label: Any) -> LoadedPlan:
        return LoadedPlan(plan, check, label)

    def wait(self, operations: Sequence[Operation], seconds: float, fresh: bool) -> bool:
        def any_done() -> bool:
            return any(operation.done for operation in operations)

        with self.lock:
            self.settle()
            return self._acted.wait_for(any_done, seconds)

    def keep_going(self) -> None:
        """The thread always does."""

    def snapshot(self) -> tuple[int, list[int], list[list[int]], list[list[int]]]:
        with self.lock:
            self.settle()
            needs = {rank for port in self.busy if port.collectives for rank in port.collectives[0].awaited}
            return self._moves, sorted(needs), [list(self._sent)], [list(self._taken)]

    def lose(self, rank: int) -> None:
        with self.lock:
            self.ring()
            self._lost.add(rank)

    def drain(self, seconds: float) -> bool:
        """ZeroMQ does it as the sockets close. Without this call, `stop` waits only briefly."""
        self._drained = True
        return True

    def stop(self) -> None:
        with self.lock:
            self.ring()
            self._stopping = True
        self._thread.join()
        self._bell.close()
        self._ringer.close()

    def ring(self) -> None:
        """Under the lock, before a change that the thread must act on."""
        with suppress(OSError):  # it has been rung enough, or has stopped
            self._ringer.send(b"!")
        self._changed = True
        self._moves += 1

    def transmit(self, peer: int, frame: Frame) -> bool:
        assert self._wire
        if peer in self.ended or not self._wire.send(peer, frame):
            return False
        self._sent[peer] += 1
        self._moves += 1
        return True

    def settle(self) -> None:
        """Under the lock: wait until the thread has acted on every change."""
        self._acted.wait_for(lambda: not self._changed or self._stopping)

    def _port(self, group: int) -> Port:
        if group not in self._ports:
            self._ports[group] = Port(self, group)
        return self._ports[group]

    def _serve_or_exit(self) -> None:
        """Without this thread every call would hang, here and on the peers."""
        try:
            self._serve()
        except BaseException:
            try:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(1)

    def _serve(self) -> None:
        poller = zmq.Poller()
        poller.register(self._bell.fileno(), zmq.POLLIN)
        if self._wire:
            poller.register(self._wire.incoming, zmq.POLLIN)
            for push in self._wire.outgoing.values():
                poller.register(push, zmq.POLLOUT)
        while not self._stopping:
            if self._bell.fileno() in dict(poller.poll()):
                self._bell.recv(4096)
            with self.lock:
                self._greet(poller)
                self._take_in()
                self._advance()
                self._changed = False
                self._acted.notify_all()
        with self.lock:
            for peer in self._peers:
                self.transmit(peer, Frame(Kind.FAREWELL, self.rank))
        if self._wire:
            patience = -1 if self._drained else _HASTY_EXIT_MILLISECONDS
            self._wire.close({peer: 0 if peer in self.ended else patience for peer in self._peers})

    def _greet(self, poller: zmq.Poller) -> None:
        for peer in list(self._ungreeted):
            if self._wire and self.transmit(peer, Frame(Kind.HELLO, self.rank)):
                self._ungreeted.remove(peer)
                poller.unregister(self._wire.outgoing[peer])

    def _take_in(self) -> None:
        for frame in self._wire.arrivals() if self._wire else ():
            self._taken[frame.source] += 1
            self._moves += 1
            if frame.kind == Kind.HELLO:
                self._silent.discard(frame.source)
            elif frame.kind == Kind.FAREWELL:
                self.ended.add(frame.source)
            elif frame.source not in self.ended:
                port = self._port(frame.group)
                port.deliver(frame)
                self.busy.add(port)
        self.ended |= self._lost

    def _advance(self) -> None:
        for port in list(self.busy):
            port.advance()
        awaited = {rank for port in self.busy for rank in port.awaited_ranks()}
        for port in list(self.busy):
            port.grant_credit(awaited)
            if port.is_idle():
                self.busy.remove(port)
            if port.is_forgettable():
                self._ports.pop(port.group, None)
