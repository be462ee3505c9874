"""Plants one mistake or one death in a valid program, and says which error it must cause."""

import os
import signal
import sys
from typing import NamedTuple

import numpy as np

from tests.soak import steps
from tests.soak.programs import Line
from tests.support import model
from tests.support.cases import fitted

MISMATCHES = ("dtype", "shape", "size", "op", "root", "call")
DEADLOCKS = ("cycle", "wrong group")
DEATHS = ("exit", "exception", "kill", "kill later", "exit while sending")
ERRORS = {
    **dict.fromkeys(MISMATCHES, "MismatchError"),
    **dict.fromkeys(DEADLOCKS, "DeadlockError"),
    **dict.fromkeys(DEATHS, "PeerLostError"),
}
_SYMMETRIC = ("gather", "all_gather", "all_to_all", *model.REDUCTIONS)  # all ranks pass the same dtype and shape


class Cycle(NamedTuple):
    def play(self, group):
        group.recv((group.rank + 1) % group.size, 2**31 - 1)
        raise AssertionError("a message came that nobody sent")


class OnlyIf(NamedTuple):
    ranks: list[int]
    step: object

    def play(self, group):
        return self.step.play(group) if group.rank in self.ranks else None


class Death(NamedTuple):
    kind: str
    seconds: float = 0

    def play(self, group):
        match self.kind:
            case "exit":
                sys.exit(0)
            case "exit while sending":
                apart = group.subgroup(range(group.size), name="exit")  # or a later wildcard would take these
                for rank in set(range(group.size)) - {group.rank}:
                    apart.isend(np.ones(1 << 18), rank)
                sys.exit(0)
            case "exception":
                raise ZeroDivisionError("planted")
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "kill later":  # by the kernel, wherever the rank then is
                signal.setitimer(signal.ITIMER_REAL, self.seconds)
            case "await the kill":
                signal.pause()


def plant(author, kind, length):
    """A program with a fault of this kind, and the rank that commits it."""
    random, program = author.random, author.program(length, threaded=False)
    (lines,), size = program.threads, author.size
    culprit = random.randrange(size)
    first, second = (ranks.index(culprit) for ranks in program.groups[:2])
    others = [rank for rank in range(size) if rank != first]
    if kind in MISMATCHES:
        right, wrong = _disagreement(author, kind)
        planted = [Line(0, steps.Collective([wrong if rank == first else right for rank in range(size)]))]
    elif kind == "cycle":
        planted = [Line(0, Cycle())]
    elif kind == "wrong group":
        step = steps.Collective([author.case(size, ["all_reduce", "all_gather", "all_to_all"])] * size)
        planted = [Line(0, OnlyIf(others, step)), Line(1, OnlyIf([second], step))]
    else:
        planted = [Line(0, OnlyIf([first], Death(kind, 10 ** random.uniform(-5, -2))))]
    at = random.randrange(length)
    lines[at:at] = planted
    if kind == "kill later":
        lines.insert(length + 1, Line(0, OnlyIf([first], Death("await the kill"))))
    if kind in DEATHS:
        lines.insert(0, Line(0, steps.Barrier()))  # nobody dies while others are still busy with the program before
    if kind in DEADLOCKS:
        # A proof needs every thread to be in the library, and one that awaits another thread is not.
        lines[at:] = [line for line in lines[at:] if not isinstance(line.step, steps.Crossfire)]
    return program, culprit


def _disagreement(author, kind):
    """The call of most ranks, and the culprit's. Its data differs too, so no result that depends on it can be right."""
    random, size = author.random, author.size
    names = {"op": model.REDUCTIONS, "root": model.ROOTED, "call": (*model.MOVES, *model.REDUCTIONS)}
    right = author.case(size, names.get(kind, _SYMMETRIC))._replace(async_op=random.random() < 0.3)
    if kind == "dtype":  # of the same width
        right = right._replace(dtype=np.dtype("f4"), op=right.op and "sum")
        wrong = right._replace(dtype=np.dtype("i4"))
    elif kind == "shape":
        wrong = right._replace(shape=(*right.shape, 1))
    elif kind == "size":
        length, *rest = right.shape or (1,)
        wrong = right._replace(shape=(length + fitted(right.name, (1,), size)[0], *rest))
    elif kind == "op":
        wrong = right._replace(op=random.choice([op for op in model.ops_for(right.dtype) if op != right.op]))
    elif kind == "root":
        wrong = right._replace(root=(right.root + random.randrange(1, size)) % size)
    else:
        wrong = author.case(size, [name for name in names["call"] if name != right.name])
    return right, wrong._replace(seed=1000)
