"""The zmq engine's thread, which alone touches the sockets and the state of groups.

Other threads only leave it commands. They hold no lock, so an interrupt or a finalizer can strike anywhere in them.
"""

import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import zmq

from ..._control.senders import own_thread
from ..._control.sleepers import Sleepers
from .groups import GroupState
from .operations import Receiving
from .wire import Frame, Kind, Wire

_Answer = TypeVar("_Answer")

_HASTY_EXIT_MILLISECONDS = 500
_STANDSTILL_SECONDS = 0.1


class _Waiter(NamedTuple):
    requests: Sequence[Any]
    polls: bool


class Engine:
    def __init__(self, rank: int, size: int, wire: Wire | None) -> None:
        """A world of one needs no `wire`."""
        self.rank = rank
        self._commands: deque[Callable[[], object]] = deque()
        self._sleepers = Sleepers()  # woken whenever the thread has done all that it can
        self._waiters: dict[int, _Waiter] = {}
        self.busy: set[GroupState] = set()
        self.ended: set[int] = set()
        self._peers = [peer for peer in range(size) if peer != rank]
        self._silent, self._ungreeted = set(self._peers), set(self._peers)
        self._wire = wire
        self._groups: dict[int, GroupState] = {}
        self._lost: set[int] = set()
        self._sent, self._taken = [0] * size, [0] * size
        self._moves = 0
        self._drained = self._stopping = self._stopped = False
        self._process = os.getpid()
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._thread = own_thread(self._serve_or_exit, "engine")
        self._thread.start()

    # What other threads call.

    def submit(self, command: Callable[[], object]) -> None:
        """Have the thread run it, after all that was submitted before."""
        self._commands.append(command)
        with suppress(OSError):  # it has been rung enough, or has stopped
            self._ringer.send(b"!")
        if self._stopped:
            self._run_commands()

    def ask(self, question: Callable[[], _Answer]) -> _Answer:
        """The same, once the thread has done all that it can. Waits for the answer."""
        if self._thread is threading.current_thread() or self._process != os.getpid():
            return question()  # a finalizer asks, or a forked child, which has no such thread
        answers: list[_Answer] = []

        def answer() -> None:
            self._work()
            answers.append(question())

        self.submit(answer)
        self._sleepers.sleep_until(lambda: bool(answers), float("inf"))
        return answers[0]

    def await_hellos(self, seconds: float) -> dict[int, tuple[int, int]]:
        """For each peer that is not yet connected both ways: which of us two has not reached the other."""
        self._sleepers.sleep_until(lambda: not self._silent and not self._ungreeted, seconds)
        silent, ungreeted = self.ask(lambda: (list(self._silent), list(self._ungreeted)))
        return {peer: (peer, self.rank) for peer in silent} | {peer: (self.rank, peer) for peer in ungreeted}

    def open(self, group: int, members: Sequence[int]) -> GroupState:
        return self.ask(lambda: self._group(group).opened(members))

    def wait(self, requests: Sequence[Any], seconds: float, fresh: bool) -> bool:
        def any_finished() -> bool:
            return any(request.finished for request in requests)

        waiter = _Waiter(requests, not seconds)
        try:
            self._waiters[id(waiter)] = waiter
            if seconds and self._sleepers.sleep_until(any_finished, seconds):
                return True
            self.ask(lambda: None)
            return any_finished()
        finally:
            self._waiters.pop(id(waiter), None)

    def snapshot(self) -> tuple[int, list[int], list[list[int]], list[list[int]]]:
        def look() -> tuple[int, list[int], list[list[int]], list[list[int]]]:
            needs = {rank for group in self.busy if group.collectives for rank in group.collectives[0].awaited}
            return self._moves, sorted(needs), [list(self._sent)], [list(self._taken)]

        return self.ask(look)

    def lose(self, rank: int) -> None:
        def note() -> None:
            self._lost.add(rank)
            self.count_move()

        self.submit(note)

    def drain(self, seconds: float) -> bool:
        """ZeroMQ does it as the sockets close. Without this call, `stop` waits only briefly."""
        self._drained = True
        return True

    def stop(self) -> None:
        self.submit(lambda: setattr(self, "_stopping", True))
        self._thread.join()
        self._bell.close()
        self._ringer.close()

    # The rest runs on the engine's thread.

    def count_move(self) -> None:
        self._moves += 1

    def poll(self, request: Any) -> None:
        """One round of work, as for a thread that asks whether the request is done."""
        self._waiters[id(request)] = _Waiter([request], polls=True)
        self._work()
        del self._waiters[id(request)]

    def transmit(self, peer: int, frame: Frame) -> bool:
        assert self._wire
        if peer in self.ended or self._stopped or not self._wire.send(peer, frame):
            return False
        self._sent[peer] += 1
        self._moves += 1
        return True

    def _group(self, group: int) -> GroupState:
        if group not in self._groups:
            self._groups[group] = GroupState(self, group)
        return self._groups[group]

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
            poller.register(self._wire.monitor, zmq.POLLIN)
            for push in self._wire.outgoing.values():
                poller.register(push, zmq.POLLOUT)
        while not self._stopping:
            if self._bell.fileno() in dict(poller.poll()):
                self._bell.recv(4096)
            self._greet(poller)
            self._run_commands()
            self._work()
            self._sleepers.wake()
        for peer in self._peers:
            self.transmit(peer, Frame(Kind.FAREWELL, self.rank))
        self._stopped = True
        for group in list(self._groups.values()):
            group.revoke()
        self._run_commands()
        self._sleepers.wake()
        if self._wire:
            patience = -1 if self._drained else _HASTY_EXIT_MILLISECONDS
            self._wire.close({peer: 0 if peer in self.ended else patience for peer in self._peers})

    def _run_commands(self) -> None:
        while self._commands:
            self._commands.popleft()()

    def _work(self) -> None:
        if not self._stopped:
            self._take_in()
            self._advance()

    def _greet(self, poller: zmq.Poller) -> None:
        for peer in list(self._ungreeted):
            if self._wire and self.transmit(peer, Frame(Kind.HELLO, self.rank)):
                self._ungreeted.remove(peer)
                poller.unregister(self._wire.outgoing[peer])

    def _take_in(self) -> None:
        self._lost.update(self._wire.disconnected_peers() if self._wire else ())
        for frame in self._wire.arrivals() if self._wire else ():
            self._taken[frame.source] += 1
            self._moves += 1
            if frame.kind == Kind.HELLO:
                self._silent.discard(frame.source)
            elif frame.kind == Kind.FAREWELL:
                self.ended.add(frame.source)
            elif frame.source not in self.ended:
                group = self._group(frame.group)
                group.deliver(frame)
                self.busy.add(group)
        self.ended |= self._lost

    def _advance(self) -> None:
        for group in list(self.busy):
            group.advance()
        awaited = {rank for group in self.busy for rank in group.awaited_ranks()}
        for group in list(self.busy):
            group.grant_credit(awaited | self._awaited_senders(group) if group.holds_back() else awaited)
            if group.is_idle():
                self.busy.remove(group)
            if group.is_forgettable():
                self._groups.pop(group.id, None)

    def _awaited_senders(self, holding: GroupState) -> set[int]:
        """The ranks whose messages a thread waits for. A poll counts only once the program has stopped catching up."""
        stands_still = monotonic() - holding.last_call >= _STANDSTILL_SECONDS
        waiters = [waiter for waiter in self._waiters.copy().values() if stands_still or not waiter.polls]
        operations = (request.operation for waiter in waiters for request in waiter.requests)
        return {rank for operation in operations if isinstance(operation, Receiving) for rank in operation.needs()}
