"""Turns a schedule into what an engine runs: flat lists of instructions, which serve every size and dtype.

An engine runs the phases one after another, and a phase in ticks. In tick t it goes through the instructions in order,
and each handles chunk `t - delay` of its spans, if they have such a chunk. Chunk 0 always exists, so even an empty span
sends a frame.
"""

from collections.abc import Iterator
from itertools import count, groupby
from typing import NamedTuple

from .steps import CARRY, SECOND_CARRY, STAGING, Arrival, Finish, Fold, Recv, Round, Schedule, Send, Span

SEND, RECV, COPY, FOLD = range(4)
LOCAL = -1  # as a peer


class Operand(NamedTuple):
    peer: int  # a rank of the group, or LOCAL
    span: Span  # of data that is folded as it arrives, only `partial` counts


class Instruction(NamedTuple):
    kind: int
    delay: int
    operands: list[Operand]  # the target first; a send or a receive has one, with both a peer and a span
    contributors: int = 0  # of a fold that ends here
    offered: bool = False  # of a send
    multicast: int = 0  # not 0, and the same, for sends of one span that follow each other

    @property
    def extent(self) -> Span:
        """The span whose length is that of the instruction."""
        return self.operands[-1 if self.kind == COPY else 0].span


class Plan(NamedTuple):
    phases: list[list[Instruction]]
    chunk_bytes: int
    carries: int
    staging: Span  # all of it that is used


def compile_plan(schedule: Schedule, chunk_bytes: int) -> Plan:
    phases: list[list[Instruction]] = [[]]
    numbers = count(1)
    for delay, steps in enumerate(schedule):
        for step, multicast in zip(steps, _multicasts(steps, numbers), strict=True):
            if isinstance(step, Finish):
                phases.append([])
            elif isinstance(step, Send):
                phases[-1].append(Instruction(SEND, delay, [Operand(step.peer, step.span)], 0, step.offered, multicast))
            elif isinstance(step, Recv):
                phases[-1].append(Instruction(RECV, delay, [Operand(step.peer, step.span)]))
            elif isinstance(step, Fold):
                operands = [*map(_operand, [step.target, *step.sources])]
                phases[-1].append(Instruction(FOLD, delay, operands, 0 if step.target.partial else step.contributors))
            elif step.target != step.source:
                phases[-1].append(Instruction(COPY, delay, [_operand(step.target), _operand(step.source)]))

    phases = [[each._replace(delay=each.delay - phase[0].delay) for each in phase] for phase in phases if phase]
    spans = [operand.span for phase in phases for each in phase for operand in each.operands]
    carries = max((-span.buffer for span in spans if span.buffer in (CARRY, SECOND_CARRY)), default=0)
    staged = (span._replace(first=0) for span in spans if span.buffer == STAGING)
    staging = max(staged, key=lambda span: span.last / span.parts, default=Span(STAGING, 0, 0))
    return Plan(phases, chunk_bytes, carries, staging)


def _operand(place: Span | Arrival) -> Operand:
    return Operand(place.peer, Span(0, partial=place.partial)) if isinstance(place, Arrival) else Operand(LOCAL, place)


def _multicasts(steps: Round, numbers: Iterator[int]) -> Iterator[int]:
    """For each step: one new number for all in a row that send the same span, and otherwise 0."""
    for span, row in groupby(steps, lambda step: step.span if isinstance(step, Send) else None):
        length = len(list(row))
        yield from [next(numbers) if span and length > 1 else 0] * length
