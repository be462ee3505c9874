"""Turns a schedule into what an engine runs: a flat list of instructions, in bytes and in ranks of the whole job.

An engine runs a plan in ticks. In tick t it goes through the instructions in order, and each handles chunk
`t - delay` of its operands, if they have such a chunk. Chunk 0 always exists, so even an empty span sends a frame.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from typing import NamedTuple

from .steps import CARRY, SECOND_CARRY, STAGING, Arrival, Finish, Fold, Recv, Round, Schedule, Send, Span

SEND, RECV, COPY, FOLD = range(4)
LOCAL = -1  # as a peer
SCRATCH = 0  # an operand's buffer; the caller's follow it


class Element(NamedTuple):
    """What a plan counts in, and how it folds. Plans that only move data count in bytes."""

    dtype: str = "uint8"
    op: str = ""
    width: int = 1
    partial_width: int = 1


BYTE = Element()


class Operand(NamedTuple):
    peer: int
    buffer: int
    offset: int  # of chunk 0, in bytes
    stride: int  # from chunk to chunk, in bytes: 0 in a carry
    width: int  # of an element, in bytes


class Instruction(NamedTuple):
    kind: int
    delay: int
    length: int  # in elements, or WHOLE
    contributors: int  # of a fold that ends here, else 0
    operands: list[Operand]  # the target first; a send or a receive has one, with both a peer and a place
    offered: bool = False  # of a send
    posting: int = 0  # not 0, and the same, for sends of one span that follow each other


class Plan(NamedTuple):
    instructions: list[Instruction]
    chunk: int  # in elements
    scratch: int  # in bytes
    dtype: str
    op: str


def compile_plan(schedule: Schedule, members: Sequence[int], frame_bytes: int, element: Element = BYTE) -> Plan:
    """`members` maps the schedule's ranks to the job's. No frame will carry more than `frame_bytes` of data."""
    chunk = frame_bytes // element.partial_width
    scratch_offsets = {CARRY: 0, SECOND_CARRY: frame_bytes, STAGING: 0}
    scratch = 0

    def operand(place: Span | Arrival, peer: int = LOCAL) -> Operand:
        nonlocal scratch
        width = element.partial_width if place.partial else element.width
        if isinstance(place, Arrival):
            return Operand(members[place.peer], SCRATCH, 0, 0, width)
        if place.buffer >= 0:
            return Operand(peer, place.buffer + 1, place.start * width, chunk * width, width)
        offset, staged = scratch_offsets[place.buffer] + place.start * width, place.buffer == STAGING
        scratch = max(scratch, offset + width * (place.length if staged else min(place.length, chunk)))
        return Operand(peer, SCRATCH, offset, chunk * width * staged, width)

    instructions, delay, numbers = [], 0, count(1)
    for steps in schedule:
        ticks = 1
        for step, posting in zip(steps, _postings(steps, numbers), strict=True):
            if isinstance(step, Finish):
                ticks = max(1, math.ceil(step.length / chunk))
            elif isinstance(step, Send):
                operands = [operand(step.span, members[step.peer])]
                instructions.append(Instruction(SEND, delay, step.span.length, 0, operands, step.offered, posting))
            elif isinstance(step, Recv):
                operands = [operand(step.span, members[step.peer])]
                instructions.append(Instruction(RECV, delay, step.span.length, 0, operands))
            elif isinstance(step, Fold):
                contributors = 0 if step.target.partial else step.contributors
                operands = [operand(step.target), *map(operand, step.sources)]
                instructions.append(Instruction(FOLD, delay, step.target.length, contributors, operands))
            elif step.target != step.source:
                operands = [operand(step.target), operand(step.source)]
                instructions.append(Instruction(COPY, delay, step.source.length, 0, operands))
        delay += ticks
    return Plan(instructions, chunk, scratch, element.dtype, element.op)


def _postings(steps: Round, numbers: Iterator[int]) -> Iterator[int]:
    """For each step: one new number for all in a row that send the same span, and otherwise 0."""
    for span, row in groupby(steps, lambda step: step.span if isinstance(step, Send) else None):
        length = len(list(row))
        yield from [next(numbers) if span and length > 1 else 0] * length
