"""Collectives and messages in progress. Only the engine's thread advances them, and always under its lock."""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._schedules.plans import COPY, FOLD, LOCAL, SEND, Instruction, Operand, Plan
from ..._schedules.steps import WHOLE
from ..interface import WILDCARD, Array, Fault
from .folds import fold
from .wire import NO_BYTES, Frame, Kind

if TYPE_CHECKING:
    from .port import Port


class Failed(Exception):
    """Its arguments are those of `Operation.failure`."""


class LoadedPlan(NamedTuple):
    plan: Plan
    check: int
    label: Any


class Operation:
    number = 0

    def __init__(self, port: "Port", buffers: Sequence[Array | None], descriptions: Sequence[bytes]) -> None:
        self.port = port
        self.done = False
        self.failure: tuple[int, int, int] | None = None
        self.envelope = (WILDCARD, WILDCARD)
        self.buffers = [None if buffer is None else _bytes_of(buffer) for buffer in buffers]
        self.descriptions = list(descriptions)
        self._allocated: dict[int, Array] = {}

    def arrival(self, index: int) -> tuple[bytes, Array | None]:
        return self.descriptions[index], self._allocated.pop(index, None)

    def needs(self) -> list[int]:
        return []

    def cancel(self) -> bool:
        return False

    def abandon(self) -> None:
        with self.port.engine.lock:
            self.port.engine.ring()
            self.end((Fault.GIVEN_UP, -1, 0))

    def end(self, failure: tuple[int, int, int] | None = None) -> None:
        if not self.done:
            self.buffers, self.failure, self.done = [], failure, True

    def accept(self, index: int, description: bytes, nbytes: int, source: int) -> Array:
        """The buffer for described data."""
        expected, self.descriptions[index] = self.descriptions[index], description
        buffer = self.buffers[index]
        if not description.startswith(expected) or (buffer is not None and len(buffer) != nbytes):
            raise Failed(Fault.UNFIT, source, self.number)
        if buffer is None:
            buffer = self.buffers[index] = self._allocated[index] = np.empty(nbytes, np.uint8)
        return buffer


class Sending(Operation):
    def __init__(self, port: "Port", data: Array, description: bytes, dest: int, tag: int) -> None:
        super().__init__(port, [data], [description])
        self._dest, self._tag = dest, tag

    def advance(self) -> None:
        (data,) = self.buffers
        assert data is not None
        self.port.send_frame(self._dest, Kind.MESSAGE, 0, self._tag, len(data), self.descriptions[0], data)
        self.end()


class Receiving(Operation):
    def __init__(self, port: "Port", out: Array | None, expected: bytes, source: int, tag: int, consumes: bool) -> None:
        super().__init__(port, [out], [expected])
        self.source, self.tag = self.envelope = source, tag
        self._consumes = consumes

    def needs(self) -> list[int]:
        sources = self.port.members if self.source == WILDCARD else [self.source]
        return [rank for rank in sources if not self.port.fault_of(rank)]

    def cancel(self) -> bool:
        with self.port.engine.lock:
            self.port.engine.settle()
            unmatched = not self.done
            self.abandon()
        return unmatched

    def advance(self) -> None:
        for index, frame in enumerate(self.port.messages):
            if self.source in (WILDCARD, frame.source) and self.tag in (WILDCARD, frame.check):
                self.envelope = frame.source, frame.check
                if self._consumes:
                    self.accept(0, frame.description, frame.total, frame.source)[...] = _data_of(frame)
                    del self.port.messages[index]
                self.descriptions[0] = frame.description
                self.end()
                return
        if self.source != WILDCARD:
            self.port.require(self.source, 0)


class Collective(Operation):
    def __init__(
        self, port: "Port", loaded: LoadedPlan, buffers: Sequence[Array | None], descriptions: Sequence[bytes]
    ) -> None:
        super().__init__(port, buffers, descriptions)
        self.plan, self.check = loaded.plan, loaded.check
        self.awaited: list[int] = []
        self._scratch = np.empty(self.plan.scratch, np.uint8)
        self._run = self._ticks()

    def needs(self) -> list[int]:
        with self.port.engine.lock:
            return self.port.collectives[0].awaited if self.port.collectives else []

    def abandon(self) -> None:
        if not self.done:
            self.port.give_up()

    def advance(self) -> None:
        self.awaited = next(self._run, [])
        if not self.awaited:
            self.end()

    def _ticks(self) -> Generator[list[int], None, None]:
        """Runs the plan, and yields the ranks that it waits for whenever it is stuck."""
        tick, more = 0, True
        while more:
            more = False
            for instruction in self.plan.instructions:
                chunk = tick - instruction.delay
                if chunk == 0 or 0 < chunk * self.plan.chunk < self._length(instruction):
                    yield from self._execute(instruction, chunk)
                more = more or chunk < 0 or (chunk + 1) * self.plan.chunk < self._length(instruction)
            tick += 1

    def _execute(self, instruction: Instruction, chunk: int) -> Generator[list[int], None, None]:
        port, (first, *sources) = self.port, instruction.operands
        if instruction.kind == SEND:
            while not port.has_credit(first.peer, self.number):
                yield [first.peer]
            description = b"" if chunk else self._description(first)
            total, data = self._length(instruction) * first.width, self._chunk(instruction, first, chunk)
            port.send_frame(first.peer, Kind.COLLECTIVE, self.number, self.check, total, description, data)
            return

        peers = [operand.peer for operand in instruction.operands if operand.peer != LOCAL]
        while missing := [peer for peer in peers if not port.has_frame(peer, self.number)]:
            yield missing
        if instruction.kind == FOLD:
            arrays = [self._typed(source, self._take(instruction, source, chunk)) for source in sources]
            target = self._typed(first, self._chunk(instruction, first, chunk))
            fold(self.plan.op, target, arrays, instruction.contributors)
        elif instruction.kind == COPY:
            if self._unallocated(first):
                self.accept(first.buffer - 1, self._description(sources[0]), self._length(instruction), -1)
            self._chunk(instruction, first, chunk)[...] = self._chunk(instruction, sources[0], chunk)
        else:
            frame = port.take_frame(first.peer)
            if chunk == 0 and instruction.length == WHOLE:
                self.accept(first.buffer - 1, frame.description, frame.total, first.peer)
            self._chunk(instruction, first, chunk)[...] = _data_of(frame)

    def _unallocated(self, operand: Operand) -> bool:
        return operand.buffer > 0 and self.buffers[operand.buffer - 1] is None

    def _take(self, instruction: Instruction, source: Operand, chunk: int) -> Array:
        if source.peer == LOCAL:
            return self._chunk(instruction, source, chunk)
        return _data_of(self.port.take_frame(source.peer))

    def _buffer(self, operand: Operand) -> Array:
        buffer = self.buffers[operand.buffer - 1] if operand.buffer else self._scratch
        return NO_BYTES if buffer is None else buffer

    def _description(self, operand: Operand) -> bytes:
        return self.descriptions[operand.buffer - 1] if operand.buffer else b""

    def _length(self, instruction: Instruction) -> int:
        return len(self._buffer(instruction.operands[-1])) if instruction.length == WHOLE else instruction.length

    def _chunk(self, instruction: Instruction, operand: Operand, chunk: int) -> Array:
        start = operand.offset + chunk * operand.stride
        count = min(self.plan.chunk, self._length(instruction) - chunk * self.plan.chunk)
        return self._buffer(operand)[start : start + count * operand.width]

    def _typed(self, operand: Operand, data: Array) -> Array:
        dtype = np.dtype(self.plan.dtype)
        return data.view(dtype if operand.width == dtype.itemsize else np.float32)

    def disagrees_with(self, frame: Frame) -> bool:
        return frame.number != self.number or frame.check != self.check


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8) if array.nbytes else NO_BYTES


def _data_of(frame: Frame) -> Array:
    if frame.data is None:
        raise MemoryError
    return frame.data
