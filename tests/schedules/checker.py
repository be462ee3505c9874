"""Runs every rank's compiled plan on symbols, with no process and no numpy.

An element of an input is the pair (rank, index). A fold gives a `Folded`, which lists its terms in order. The plans run
as `plans.py` tells an engine to run them, but with a tiny chunk, so that a few elements make a deep pipeline.
"""

from collections import Counter, defaultdict, deque
from typing import NamedTuple

from collectives._schedules.plans import COPY, FOLD, LOCAL, RECV, SEND, compile_plan
from collectives._schedules.steps import CARRY, INPUT, OUTPUT, SECOND_CARRY, STAGING, WHOLE, Layout


class Element(NamedTuple):
    width: int
    partial_width: int


CHUNK = 2
BYTE = Element(1, 1)
HALF = Element(2, 4)  # partial folds are wider, so no width can pass for another


class Broken(AssertionError):
    pass


class Folded(NamedTuple):
    terms: tuple[tuple[int, int], ...]
    contributors: int  # what a mean is divided by; 0 while the fold is unfinished


def folded(ranks, index):
    return Folded(tuple((rank, index) for rank in range(ranks)), ranks)


class Outcome(NamedTuple):
    outputs: list[list]
    sent: Counter  # bytes, by sender and receiver
    latency: int  # the frames in the longest chain, each of which waited for the one before


def run(algorithm, hosts, count, element=HALF, *, in_place=False, slots=4, chunk=CHUNK, shared_memory=False):
    """Run `algorithm(layout)` on inputs of `count` elements, with channels that hold `slots` frames.

    `in_place` tells whether the output is the very memory of the input.
    """
    size = len(hosts)
    channels = defaultdict(deque)
    ranks = []
    for rank in range(size):
        plan = compile_plan(algorithm(Layout(rank, hosts, shared_memory)), chunk * element.partial_width)
        ranks.append(_Rank(rank, plan, count, element, channels, slots, in_place))

    running, blocked = deque((rank.number, rank.run()) for rank in ranks), {}
    while running:
        number, steps = running.popleft()
        for peer, moved in steps:
            if not moved:
                blocked[number] = peer, steps
                break
            if blocked.get(peer, (None,))[0] == number:
                running.append((peer, blocked.pop(peer)[1]))
    if blocked:
        raise Broken(f"these ranks wait for ever: { ({rank: peer for rank, (peer, _) in blocked.items()}) }")
    if unreceived := [pair for pair, frames in channels.items() if frames]:
        raise Broken(f"sends without a receive: {unreceived}")
    sent = Counter({(rank.number, peer): nbytes for rank in ranks for peer, nbytes in rank.sent.items()})
    return Outcome([rank.output() for rank in ranks], sent, max(rank.latency for rank in ranks))


class _Rank:
    def __init__(self, number, plan, count, element, channels, slots, in_place):
        self.number, self._plan, self._channels, self._slots = number, plan, channels, slots
        self.sent, self.latency = Counter(), 0
        self._count, self._element, self._width = count, element, element.width
        self._chunk = plan.chunk_bytes // element.partial_width
        # A buffer maps an offset in bytes to the width and the symbol of the element there.
        mine = {index * element.width: (element.width, (number, index)) for index in range(count)}
        self._buffers = {CARRY: {}, SECOND_CARRY: {}, STAGING: {}, INPUT: mine, OUTPUT: mine if in_place else {}}

    def output(self):
        cells = sorted(self._buffers[OUTPUT].items())
        if [(at, width) for at, (width, _) in cells] != [(i * self._width, self._width) for i in range(len(cells))]:
            raise Broken(f"the output of rank {self.number} has holes")
        return [symbol for _, (_, symbol) in cells]

    def run(self):
        """Yields a peer and whether a frame moved, after each try."""
        work, multicast = [], None
        instructions = [(phase, each) for phase, its in enumerate(self._plan.phases) for each in its]
        written = {each.operands[0].span.buffer for _, each in instructions if each.kind != SEND}
        for order, (phase, instruction) in enumerate(instructions):
            if instruction.offered and instruction.extent.buffer in written:
                raise Broken(f"rank {self.number} offers a buffer that it writes to")
            first, last = self._bounds(instruction.extent)
            for index, start in enumerate(range(0, max(last - first, 1), self._chunk)):
                length = min(self._chunk, last - first - start)
                work.append((phase, instruction.delay + index, order, instruction, index, length))
        for *_, instruction, index, length in sorted(work):
            first, *sources = instruction.operands
            if instruction.kind == SEND:
                if not instruction.multicast or (instruction.multicast, index) != multicast:
                    multicast, symbols = (instruction.multicast, index), self._read(first, index, length)
                yield from self._send(first, symbols)  # as in shared memory, a multicast repeats what it first read
            elif instruction.kind == RECV:
                self._write(first, index, (yield from self._receive(first, length)))
            elif instruction.kind == COPY:
                self._write(first, index, self._read(sources[0], index, length))
            elif instruction.kind == FOLD:
                rows = []
                for source in sources:
                    local = source.peer == LOCAL
                    rows.append(
                        self._read(source, index, length) if local else (yield from self._receive(source, length))
                    )
                self._write(
                    first, index, [_fold(column, instruction.contributors) for column in zip(*rows, strict=True)]
                )

    def _send(self, operand, symbols):
        channel = self._channels[self.number, operand.peer]
        while len(channel) >= self._slots:
            yield operand.peer, False
        channel.append((self._width_of(operand), symbols, self.latency + 1))
        self.sent[operand.peer] += self._width_of(operand) * len(symbols)
        yield operand.peer, True

    def _receive(self, operand, length):
        channel = self._channels[operand.peer, self.number]
        while not channel:
            yield operand.peer, False
        width, symbols, latency = channel.popleft()
        if (width, len(symbols)) != (self._width_of(operand), length):
            raise Broken(f"rank {self.number} expects {length} elements, and gets {symbols} of {width} bytes")
        self.latency = max(self.latency, latency)
        yield operand.peer, True
        return symbols

    def _bounds(self, span):
        return (0, self._count) if span.parts == WHOLE else span.bounds(self._count)

    def _width_of(self, operand):
        return self._element.partial_width if operand.span.partial else self._element.width

    def _offsets(self, operand, index, length):
        span, width = operand.span, self._width_of(operand)
        start = 0 if span.buffer in (CARRY, SECOND_CARRY) else self._bounds(span)[0] + index * self._chunk
        past_staging = span.buffer == STAGING and length and start + length > self._bounds(self._plan.staging)[1]
        if past_staging or (span.buffer in (CARRY, SECOND_CARRY) and -span.buffer > self._plan.carries):
            raise Broken(f"rank {self.number} goes past its scratch space")
        return range(start * width, (start + length) * width, width)

    def _read(self, operand, index, length):
        cells = [self._buffers[operand.span.buffer].get(at, (0, None)) for at in self._offsets(operand, index, length)]
        if any(width != self._width_of(operand) for width, _ in cells):
            raise Broken(f"rank {self.number} reads what was never written")
        return [symbol for _, symbol in cells]

    def _write(self, operand, index, symbols):
        if operand.span.buffer == INPUT and symbols:
            raise Broken(f"rank {self.number} writes to its input")
        for at, symbol in zip(self._offsets(operand, index, len(symbols)), symbols, strict=True):
            self._buffers[operand.span.buffer][at] = self._width_of(operand), symbol


def _fold(column, contributors):
    first, *rest = column
    if any(isinstance(symbol, Folded) for symbol in rest):
        raise Broken("a partial result is folded in from the right, which changes the bits")
    if isinstance(first, Folded) and first.contributors:
        raise Broken("a fold goes on after it was rounded")
    return Folded((*(first.terms if isinstance(first, Folded) else [first]), *rest), contributors)
