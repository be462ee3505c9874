"""Collectives and messages in progress. Once one is posted, only the engine's thread touches it until it is done."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._schedules.plans import COPY, FOLD, LOCAL, SEND, Instruction, Operand, Plan
from ..._schedules.steps import CARRY, SECOND_CARRY, STAGING, WHOLE, Span
from ..interface import WILDCARD, Array, EngineFailure, Fault
from .folds import fold
from .wire import NO_BYTES, Frame, Kind

if TYPE_CHECKING:
    from .groups import GroupState


class Failed(Exception):
    """Its arguments are a `EngineFailure`."""


@dataclass
class Buffer:
    data: Array | None = None  # bytes; None until the engine allocates it
    type_header: bytes = b""  # to send, or that an arrival must start with; afterwards that of the arrival
    at_most: bool = False  # it takes less than its size too
    arrived: int = 0  # bytes


class Arithmetic(NamedTuple):
    """What a collective counts in, and how it folds."""

    dtype: np.dtype[Any] = np.dtype(np.uint8)
    op: str = ""
    partial_width: int = 1


class Operation:
    number = 0

    def __init__(self, group: "GroupState", buffers: Sequence[Buffer]) -> None:
        self.group, self.buffers = group, buffers
        self.done = False
        self.failure: EngineFailure | None = None
        self.envelope = (WILDCARD, WILDCARD)
        self.mismatched = 0  # the buffer that could not take what came for it

    def needs(self) -> list[int]:
        return []

    def end(self, failure: EngineFailure | None = None) -> None:
        if not self.done:
            self.failure, self.done = failure, True

    def accept(self, index: int, type_header: bytes, nbytes: int, source: int) -> Array:
        """The memory for what arrives in buffer `index`. Raises `Failed` if its type header or size does not fit."""
        buffer, self.mismatched = self.buffers[index], index
        expected, buffer.type_header, buffer.arrived = buffer.type_header, type_header, nbytes
        room = nbytes if buffer.data is None else len(buffer.data)
        if not type_header.startswith(expected) or room < nbytes or (room > nbytes and not buffer.at_most):
            raise Failed(Fault.BUFFER_MISMATCH, source, self.number)
        buffer.data = np.empty(nbytes, np.uint8) if buffer.data is None else buffer.data[:nbytes]
        return buffer.data


class Sending(Operation):
    def __init__(self, group: "GroupState", buffer: Buffer, dest: int, tag: int, receipt: int = 0) -> None:
        super().__init__(group, [buffer])
        self.envelope, self._receipt = (dest, tag), receipt

    def run(self) -> None:
        (buffer,), (dest, tag) = self.buffers, self.envelope
        assert buffer.data is not None
        self.group.send_frame(dest, Kind.MESSAGE, self._receipt, tag, len(buffer.data), buffer.type_header, buffer.data)
        self.end()


class Receiving(Operation):
    """Without `consumes`, a probe."""

    def __init__(self, group: "GroupState", buffer: Buffer, source: int, tag: int, consumes: bool = True) -> None:
        super().__init__(group, [buffer])
        self.source, self.tag = self.envelope = source, tag
        self.order = -1
        self._consumes = consumes

    def needs(self) -> list[int]:
        sources = self.group.members if self.source == WILDCARD else [self.source]
        return [] if self.done else [rank for rank in sources if not self.group.fault_of(rank)]

    def take(self, message: Frame) -> bool:
        """Ends this operation, and says whether that has used the message up."""
        (buffer,), self.envelope = self.buffers, (message.source, message.check)
        too_long = buffer.at_most and buffer.data is not None and len(buffer.data) < message.total
        try:
            if self._consumes and not too_long:
                self.accept(0, message.type_header, message.total, message.source)[...] = _data_of(message)
            buffer.type_header, buffer.arrived = message.type_header, message.total
        except Failed as failed:
            self.end(failed.args)
            return False
        except MemoryError:
            self.end((Fault.NO_MEMORY, message.source, 0))
        self.end()
        return self._consumes


class Collective(Operation):
    signature: Any  # these two are only for the group's history
    site: str

    def __init__(
        self, group: "GroupState", buffers: Sequence[Buffer], plan: Plan, check: int, count: int, arithmetic: Arithmetic
    ) -> None:
        super().__init__(group, buffers)
        self.check, self._plan, self._count, self._arithmetic = check, plan, count, arithmetic
        self.awaited: list[int] = []
        self._chunk = plan.chunk_bytes // arithmetic.partial_width
        carry = min(count, self._chunk) * arithmetic.partial_width * bool(plan.carries)
        sizes = {CARRY: carry, SECOND_CARRY: carry, STAGING: plan.staging.bounds(count)[1] * arithmetic.dtype.itemsize}
        self._scratch = {place: Buffer(np.empty(nbytes, np.uint8)) for place, nbytes in sizes.items()}
        self._run: Generator[list[int], None, None] | None = None

    def needs(self) -> list[int]:
        return self.group.collectives[0].awaited if self.group.collectives and not self.done else []

    def advance(self) -> None:
        self._run = self._run or self._ticks()
        self.awaited = next(self._run, [])
        if not self.awaited:
            self.end()

    def end(self, failure: EngineFailure | None = None) -> None:
        self._run, self._scratch = None, {}
        super().end(failure)

    def disagrees_with(self, frame: Frame) -> bool:
        return frame.number != self.number or frame.check != self.check

    def _ticks(self) -> Generator[list[int], None, None]:
        """Runs the plan, and yields the ranks that it waits for whenever it is stuck."""
        for phase in self._plan.phases:
            tick, more = 0, True
            while more:
                more = False
                for instruction in phase:
                    chunk = tick - instruction.delay
                    if chunk == 0 or 0 < chunk * self._chunk < self._length(instruction):
                        yield from self._execute(instruction, chunk)
                    more = more or chunk < 0 or (chunk + 1) * self._chunk < self._length(instruction)
                tick += 1

    def _execute(self, instruction: Instruction, chunk: int) -> Generator[list[int], None, None]:
        group, (first, *sources) = self.group, instruction.operands
        peers = [group.members[operand.peer] for operand in instruction.operands if operand.peer != LOCAL]
        if instruction.kind == SEND:
            while not group.has_credit(peers[0], self.number):
                yield peers
            type_header = b"" if chunk else self._buffer(first.span).type_header
            total, data = self._length(instruction) * self._width(first), self._locate(instruction, first, chunk)
            group.send_frame(peers[0], Kind.COLLECTIVE, self.number, self.check, total, type_header, data)
            return
        while missing := [peer for peer in peers if not group.has_frame(peer, self.number)]:
            yield missing
        opens_buffer = chunk == 0 and first.span.parts == WHOLE
        if instruction.kind == FOLD:
            inputs = [self._typed(source, self._take(instruction, source, chunk)) for source in sources]
            target = self._typed(first, self._locate(instruction, first, chunk))
            fold(self._arithmetic.op, target, inputs, instruction.contributors)
        elif instruction.kind == COPY:
            if opens_buffer:
                type_header = self._buffer(sources[0].span).type_header
                self.accept(first.span.buffer, type_header, self._length(instruction), group.engine.rank)
            self._locate(instruction, first, chunk)[...] = self._locate(instruction, sources[0], chunk)
        else:
            frame = group.take_frame(peers[0])
            if opens_buffer:
                self.accept(first.span.buffer, frame.type_header, frame.total, peers[0])
            self._locate(instruction, first, chunk)[...] = _data_of(frame)

    def _take(self, instruction: Instruction, source: Operand, chunk: int) -> Array:
        if source.peer == LOCAL:
            return self._locate(instruction, source, chunk)
        return _data_of(self.group.take_frame(self.group.members[source.peer]))

    def _buffer(self, span: Span) -> Buffer:
        return self._scratch[span.buffer] if span.buffer < 0 else self.buffers[span.buffer]

    def _memory(self, span: Span) -> Array:
        data = self._buffer(span).data
        return np.empty(0, np.uint8) if data is None else data

    def _width(self, operand: Operand) -> int:
        return self._arithmetic.partial_width if operand.span.partial else self._arithmetic.dtype.itemsize

    def _length(self, instruction: Instruction) -> int:
        if instruction.extent.parts == WHOLE:
            return len(self._memory(instruction.extent))
        start, end = instruction.extent.bounds(self._count)
        return end - start

    def _locate(self, instruction: Instruction, operand: Operand, chunk: int) -> Array:
        span, width = operand.span, self._width(operand)
        start = chunk * self._chunk + (0 if span.parts == WHOLE else span.bounds(self._count)[0])
        start *= span.buffer not in (CARRY, SECOND_CARRY)
        count = min(self._chunk, self._length(instruction) - chunk * self._chunk)
        return self._memory(span)[start * width : (start + count) * width]

    def _typed(self, operand: Operand, data: Array) -> Array:
        dtype = self._arithmetic.dtype
        return data.view(dtype if self._width(operand) == dtype.itemsize else np.float32)


def bytes_of(array: Array) -> Array:
    """The memory of a C-ordered array."""
    return array.reshape(-1).view(np.uint8) if array.nbytes else NO_BYTES


def _data_of(frame: Frame) -> Array:
    if frame.data is None:
        raise MemoryError
    return frame.data
