"""A group within the zmq engine: its unfinished operations, and the frames that wait for them.

All of this runs on the engine's thread.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from ..interface import HISTORY, Array, EngineFailure, Fault
from .matching import Matching
from .operations import Collective, Failed, Operation, Receiving, Sending
from .wire import NO_BYTES, Frame, Kind

if TYPE_CHECKING:
    from .engine import Engine

_WINDOW = 64  # the frames of collectives that a rank may send a peer before that one has used them


class GroupState:
    def __init__(self, engine: "Engine", group: int) -> None:
        self.engine, self.id = engine, group
        self.members: Sequence[int] = ()  # empty while only the peers have opened the group
        self.failure: EngineFailure | None = None
        self.collectives: deque[Collective] = deque()
        self._matching = Matching(self._send_receipt)
        self._frames: defaultdict[int, deque[Frame]] = defaultdict(deque)
        self._uncredited_out: Counter[int] = Counter()
        self._uncredited_in: Counter[int] = Counter()
        self._aborted: set[int] = set()
        self._told_members = self._closed = False
        self._calls = self._digest = 0
        self.last_call = 0.0  # when its latest collective started
        self._runs: deque[tuple[int, int, int, Any, str, int]] = deque(maxlen=HISTORY)

    # What the entry asks for.

    def opened(self, members: Sequence[int]) -> Self:
        self.members = members
        return self

    def post(self, operation: Operation) -> None:
        self.engine.count_move()
        self.engine.busy.add(self)
        if isinstance(operation, Collective):
            self._record(operation)
        try:
            if self.failure:
                operation.end(self.failure)
            elif isinstance(operation, Collective):
                self.collectives.append(operation)
            elif isinstance(operation, Sending):
                operation.run()
            elif isinstance(operation, Receiving):
                self._matching.post(operation)
        except (Failed, MemoryError) as error:
            operation.end(_failure_of(error))

    def cancel(self, operation: Operation) -> bool:
        """Says whether it was still unfinished."""
        if operation.done:
            return False
        self.engine.count_move()
        if isinstance(operation, Receiving):
            self._matching.unpost(operation)
        elif operation.number:
            self.revoke()
        operation.end((Fault.REVOKED, -1, 0))
        return True

    def history(self) -> tuple[int, int, list[Any]]:
        return self._calls, self._digest, list(self._runs)

    def revoke(self) -> None:
        self.engine.count_move()
        self._fail((Fault.REVOKED, -1, 0))

    def close(self) -> None:
        self._closed = True
        self.revoke()

    # What the engine calls.

    def deliver(self, frame: Frame) -> None:
        if frame.kind == Kind.ABORT:
            self._aborted.add(frame.source)
        elif frame.kind == Kind.CREDIT:
            self._uncredited_out[frame.source] -= frame.total
        elif not self.failure and frame.kind == Kind.MESSAGE:
            self._matching.deliver(frame)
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
        for source in self._matching.named_sources():
            if fault := self.fault_of(source):
                self._matching.fail_receives((fault, source, 0), source)
        if self.failure and not self._told_members:
            self._told_members = True
            for peer in set(self.members) - {self.engine.rank}:
                self.engine.transmit(peer, Frame(Kind.ABORT, self.engine.rank, self.id))

    def awaited_ranks(self) -> set[int]:
        """The ranks from which a frame is wanted that may lie behind their collectives on any group."""
        return {rank for rank in self.collectives[0].awaited if not self._frames[rank]} if self.collectives else set()

    def holds_back(self) -> bool:
        return any(owed >= _WINDOW for owed in self._uncredited_in.values())

    def grant_credit(self, awaited: set[int]) -> None:
        for peer, owed in self._uncredited_in.items():
            free = owed if peer in awaited else owed - len(self._frames[peer])
            if free >= _WINDOW // 4 or (free > 0 and owed >= _WINDOW):
                self._uncredited_in[peer] -= free
                self.engine.transmit(peer, Frame(Kind.CREDIT, self.engine.rank, self.id, total=free))

    def is_idle(self) -> bool:
        return not (
            self.collectives
            or self._matching.has_wildcards()
            or self._matching.named_sources()
            or any(self._frames.values())
        )

    def is_forgettable(self) -> bool:
        """Whether no frame of this group can come any more."""
        return self._closed and all(self.fault_of(rank) or rank == self.engine.rank for rank in self.members)

    # What operations call.

    def fault_of(self, peer: int) -> Fault | None:
        if peer in self._aborted:
            return Fault.PEER_REVOKED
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
        self, peer: int, kind: Kind, number: int, check: int, total: int, type_header: bytes, data: Array
    ) -> None:
        self.require(peer, number)
        frame = Frame(kind, self.engine.rank, self.id, number, check, total, type_header, data)
        if peer == self.engine.rank:
            self._matching.deliver(frame._replace(data=data.copy()))
        elif not self.engine.transmit(peer, frame):
            raise Failed(Fault.LOST, peer, number)
        self._uncredited_out[peer] += kind == Kind.COLLECTIVE

    def _send_receipt(self, message: Frame) -> None:
        if not self.fault_of(message.source):
            receipt = Frame(Kind.MESSAGE, self.engine.rank, self.id, check=message.number, data=NO_BYTES)
            if message.source == self.engine.rank:
                self._matching.deliver(receipt)
            else:
                self.engine.transmit(message.source, receipt)

    def _record(self, collective: Collective) -> None:
        self._calls = collective.number = self._calls + 1
        self.last_call = monotonic()
        self._digest = hash((self._digest, collective.check)) % 2**64
        call = (collective.check, collective.signature, collective.site, 0)
        if self._runs and self._runs[-1][2:] == call:
            self._runs[-1] = (self._runs[-1][0], self._runs[-1][1] + 1, *call)
        else:
            self._runs.append((self._calls, 1, *call))

    def _check_frames(self) -> None:
        """A frame that our own call will never ask for shows a mismatch too."""
        current = self.collectives[0] if self.collectives else None
        number = current.number if current else self._calls + 1
        for peer, frames in self._frames.items():
            if frames and frames[0].number < number:
                raise Failed(Fault.MISMATCH, peer, frames[0].number)
            if frames and current and frames[0].number == number and current.disagrees_with(frames[0]):
                raise Failed(Fault.MISMATCH, peer, number)

    def _fail(self, failure: EngineFailure) -> None:
        self.failure = self.failure or failure
        for operation in self.collectives:
            operation.end(self.failure)
        self._matching.clear(self.failure)
        for queue in (self.collectives, self._frames, self._uncredited_in):
            queue.clear()
        self.engine.busy.add(self)


def _failure_of(error: Exception) -> EngineFailure:
    fault, peer, number = error.args if isinstance(error, Failed) else (Fault.NO_MEMORY, -1, 0)
    return fault, peer, number
