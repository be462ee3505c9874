"""A group within the zmq engine: its unfinished operations, and the frames that wait for them."""

import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ..interface import HISTORY, Array, Fault, Run
from .operations import Collective, Failed, LoadedPlan, Operation, Receiving, Sending
from .wire import Frame, Kind

if TYPE_CHECKING:
    from .engine import Engine

_WINDOW = 64  # the frames of collectives that a rank may send a peer before that one has used them
_Posted = TypeVar("_Posted", bound=Operation)


class Port:
    def __init__(self, engine: "Engine", group: int) -> None:
        self.engine, self.group = engine, group
        self.members: Sequence[int] = ()  # empty while only the peers have opened the group
        self.failure: tuple[int, int, int] | None = None
        self.collectives: deque[Collective] = deque()
        self.messages: deque[Frame] = deque()
        self._sends: list[Sending] = []
        # Dropping a receive withdraws it, or one that Ctrl-C cut short just as it was posted would swallow a message.
        self._receives: list[weakref.ref[Receiving]] = []
        self._frames: defaultdict[int, deque[Frame]] = defaultdict(deque)
        self._uncredited_out: Counter[int] = Counter()
        self._uncredited_in: Counter[int] = Counter()
        self._aborted: set[int] = set()
        self._told_members = self._closed = False
        self._calls = self._digest = 0
        self._runs: deque[Run] = deque(maxlen=HISTORY)

    # What the library calls.

    def start(
        self, plan: LoadedPlan, buffers: Sequence[Array | None], descriptions: Sequence[bytes], site: str
    ) -> Operation:
        collective = Collective(self, plan, buffers, descriptions)
        with self.engine.lock:
            self._calls = collective.number = self._calls + 1
            self._digest = hash((self._digest, plan.check)) % 2**64
            if self._runs and self._runs[-1].label is plan.label and self._runs[-1].where == site:
                self._runs[-1] = self._runs[-1]._replace(repeats=self._runs[-1].repeats + 1)
            else:
                self._runs.append(Run(self._calls, 1, plan.label, site, 0))
            return self._post(collective, self.collectives.append)

    def send(self, data: Array, description: bytes, dest: int, tag: int) -> Operation:
        return self._post(Sending(self, data, description, dest, tag), self._sends.append)

    def recv(self, out: Array | None, expected: bytes, source: int, tag: int) -> Operation:
        return self._post(Receiving(self, out, expected, source, tag, consumes=True), self._add_receive)

    def probe(self, source: int, tag: int) -> Operation:
        return self._post(Receiving(self, None, b"", source, tag, consumes=False), self._add_receive)

    def departure(self, rank: int) -> int:
        return self.fault_of(rank) or 0

    def history(self) -> tuple[int, int, list[tuple[int, int, Any, Any, int]]]:
        with self.engine.lock:
            return self._calls, self._digest, list(self._runs)

    def give_up(self) -> None:
        with self.engine.lock:
            self.engine.ring()
            self._fail((Fault.GIVEN_UP, -1, 0))

    def close(self) -> None:
        self._closed = True
        self.give_up()

    # What the engine's thread calls.

    def deliver(self, frame: Frame) -> None:
        if frame.kind == Kind.ABORT:
            self._aborted.add(frame.source)
        elif frame.kind == Kind.CREDIT:
            self._uncredited_out[frame.source] -= frame.total
        elif not self.failure and frame.kind == Kind.MESSAGE:
            self.messages.append(frame)
        elif not self.failure:
            self._frames[frame.source].append(frame)
            self._uncredited_in[frame.source] += 1

    def advance(self) -> None:
        try:
            self._check_frames()
            while self.collectives:
                self.collectives[0].advance()
                if not self.collectives[0].done:
                    break
                self.collectives.popleft()
                self._check_frames()
        except (Failed, MemoryError) as error:
            self._fail(_failure_of(error))
        for transfer in self._transfers():
            try:
                transfer.advance()
            except (Failed, MemoryError) as error:
                transfer.end(_failure_of(error))
        self._sends.clear()
        self._receives[:] = map(weakref.ref, self._open_receives())
        if self.failure and not self._told_members:
            self._told_members = True
            for peer in set(self.members) - {self.engine.rank}:
                self.engine.transmit(peer, Frame(Kind.ABORT, self.engine.rank, self.group))

    def awaited_ranks(self) -> set[int]:
        """The ranks from which something is wanted that may lie behind their collectives on any group."""
        ranks = {rank for receive in self._open_receives() for rank in receive.needs()}
        if self.collectives:
            ranks.update(rank for rank in self.collectives[0].awaited if not self._frames[rank])
        return ranks

    def grant_credit(self, awaited: set[int]) -> None:
        for peer, owed in self._uncredited_in.items():
            free = owed if peer in awaited else owed - len(self._frames[peer])
            if free >= _WINDOW // 4 or (free > 0 and owed >= _WINDOW):
                self._uncredited_in[peer] -= free
                self.engine.transmit(peer, Frame(Kind.CREDIT, self.engine.rank, self.group, total=free))

    def is_idle(self) -> bool:
        return not (self.collectives or self._sends or self._receives or any(self._frames.values()))

    def is_forgettable(self) -> bool:
        """Whether no frame of this group can come any more."""
        return self._closed and all(self.fault_of(rank) or rank == self.engine.rank for rank in self.members)

    # What operations call.

    def fault_of(self, peer: int) -> Fault | None:
        if peer in self._aborted:
            return Fault.ABANDONED
        return Fault.LOST if peer in self.engine.ended else None

    def require(self, peer: int, number: int) -> None:
        if fault := self.fault_of(peer):
            raise Failed(fault, peer, number)

    def has_credit(self, peer: int, number: int) -> bool:
        self.require(peer, number)
        return self._uncredited_out[peer] < _WINDOW

    def has_frame(self, peer: int, number: int) -> bool:
        if not self._frames[peer]:
            self.require(peer, number)
        return bool(self._frames[peer])

    def take_frame(self, peer: int) -> Frame:
        frame = self._frames[peer].popleft()
        if self.collectives[0].disagrees_with(frame):
            raise Failed(Fault.MISMATCH, peer, min(frame.number, self.collectives[0].number))
        return frame

    def send_frame(
        self, peer: int, kind: Kind, number: int, check: int, total: int, description: bytes, data: Array
    ) -> None:
        self.require(peer, number)
        frame = Frame(kind, self.engine.rank, self.group, number, check, total, description, data)
        if peer == self.engine.rank:
            self.messages.append(frame._replace(data=data.copy()))
        elif not self.engine.transmit(peer, frame):
            raise Failed(Fault.LOST, peer, number)
        self._uncredited_out[peer] += kind == Kind.COLLECTIVE

    def _post(self, operation: _Posted, enqueue: Callable[[_Posted], None]) -> _Posted:
        with self.engine.lock:
            self.engine.ring()
            if self.failure:
                operation.end(self.failure)
            else:
                self.engine.busy.add(self)
                enqueue(operation)
        return operation

    def _add_receive(self, receive: Receiving) -> None:
        self._receives.append(weakref.ref(receive))

    def _open_receives(self) -> list[Receiving]:
        return [receive for held in self._receives if (receive := held()) and not receive.done]

    def _transfers(self) -> list[Sending | Receiving]:
        """Sends go first, so that a receive from this rank itself finds its message."""
        return [*(send for send in self._sends if not send.done), *self._open_receives()]

    def _check_frames(self) -> None:
        """A frame that our own call will never ask for shows a mismatch too."""
        current = self.collectives[0] if self.collectives else None
        number = current.number if current else self._calls + 1
        for peer, frames in self._frames.items():
            if frames and frames[0].number < number:
                raise Failed(Fault.MISMATCH, peer, frames[0].number)
            if frames and current and frames[0].number == number and current.disagrees_with(frames[0]):
                raise Failed(Fault.MISMATCH, peer, number)

    def _fail(self, failure: tuple[int, int, int]) -> None:
        self.failure = self.failure or failure
        for operation in (*self.collectives, *self._transfers()):
            operation.end(self.failure)
        for queue in (self.collectives, self._sends, self._receives, self.messages, self._frames, self._uncredited_in):
            queue.clear()
        self.engine.busy.add(self)


def _failure_of(error: Exception) -> tuple[int, int, int]:
    fault, peer, number = error.args if isinstance(error, Failed) else (Fault.NO_MEMORY, -1, 0)
    return fault, peer, number
