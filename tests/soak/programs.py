"""Draws valid programs from a seed, and plays one rank's part in them."""

import itertools
from contextlib import ExitStack
from random import Random
from typing import Any, NamedTuple

from tests.soak import rough, steps
from tests.support import data, model
from tests.support.cases import Case, fitted
from tests.support.helpers import in_threads

_BLOCK_CALLS = ("gather_v", "all_gather_v", "scatter_v", "all_to_all_v")
_OBJECT_CALLS = ("broadcast_object", "gather_object", "all_gather_object", "scatter_object", "all_to_all_object")
_INTERRUPTED = ("all_reduce_many", "all_reduce_many", "all_reduce", "all_reduce_object", "shared_array")


class Line(NamedTuple):
    group: int  # an index into the program's groups
    step: Any
    patience: int = 0  # how many lines later its requests are awaited


class Program(NamedTuple):
    groups: list[list[int]]  # the members of each; the first has every rank
    threads: list[list[Line]]  # no two of them use the same group

    def play(self, world, tally):
        """Calls are counted in `tally`. An error closes the groups, so that no peer is left waiting."""
        with ExitStack() as stack:
            groups = [
                _Counted(stack.enter_context(world.subgroup(ranks)), tally) if world.rank in ranks else None
                for ranks in self.groups
            ]
            if len(self.threads) == 1:
                _play(self.threads[0], groups)
            else:
                in_threads(lambda lines: _play(lines, groups), self.threads)


def _play(lines, groups):
    pending = []
    for now, (index, step, patience) in enumerate(lines):
        try:
            if groups[index] and (check := step.play(groups[index])):
                pending.append((now + patience, check))
            for _, check in [entry for entry in pending if entry[0] <= now or now == len(lines) - 1][::-1]:
                check()
        except AssertionError as error:
            error.add_note(f"at line {now} of the program, or in a request that it awaits: {step}")
            raise
        pending = [entry for entry in pending if entry[0] > now]


class _Counted:
    def __init__(self, group, tally):
        self.rank, self.size, self._group, self._tally = group.rank, group.size, group, tally

    def __getattr__(self, name):
        next(self._tally)
        return getattr(self._group, name)


class Author:
    """Draws the parts of programs for `size` ranks. `rough` steps use the timer and catch errors, as faults do."""

    def __init__(self, seed, size, numbers=model.NUMBERS, rough=False):
        self.random, self.size, self._rough = Random(seed), size, rough
        self._numbers, self._dtypes = numbers, numbers + data.ONLY_MOVED
        self._tags = itertools.count(1)
        self._seen = []

    def program(self, length, threaded):
        random, ranks = self.random, range(self.size)
        groups = [random.sample(ranks, size) for size in (self.size, self.size, *random.choices(ranks[1:] or [1], k=2))]
        shares = [[0, 2], [1], [3]] if threaded else [[0, 0, 1, 2, 3]]
        return Program(groups, [self._lines(groups, share, length // len(shares)) for share in shares])

    def case(self, size, names=(*model.MOVES, *model.REDUCTIONS)):
        random, name = self.random, self.random.choice(names)
        reduces = name in model.REDUCTIONS
        dtype = random.choice(self._numbers if reduces else self._dtypes)
        op = random.choice(model.ops_for(dtype)) if reduces else None
        return Case(name, dtype, fitted(name, self._shape(dtype), size), op, random.randrange(size))

    def _lines(self, groups, indices, length):
        chosen = self.random.choices(indices, k=length)
        lines = [Line(index, self._step(len(groups[index])), self.random.choice([0, 0, 1, 3, 8])) for index in chosen]
        # These show a mistake that only senders have passed so far.
        return lines + [Line(index, steps.Barrier()) for index in sorted(set(indices))]

    def _step(self, size):
        random = self.random

        def rank():
            return random.randrange(size)

        def blocks(name):
            rows = [self._parcels(size, pickled=name in _OBJECT_CALLS) for _ in range(size)]
            return steps.Blocks(name, rank(), rows, name in _BLOCK_CALLS and random.random() < 0.5)

        def messages():
            parcels = {
                next(self._tags): self._parcels(1, random.random() < 0.1)[0] for _ in range(random.randint(1, 5))
            }
            return steps.Messages(rank(), rank(), parcels, random.getrandbits(32))

        def shift():
            return steps.Shift(rank(), next(self._tags), self._parcels(size))

        kinds = [
            (100, lambda: self._collective(size)),
            (16, lambda: steps.Barrier(random.random() < 0.3)),
            (8, lambda: blocks(random.choice(_BLOCK_CALLS + _OBJECT_CALLS))),
            (40, messages),
            (16, shift),
            (6, lambda: steps.Funnel(rank(), [self._parcels(random.randrange(4)) for _ in range(size)])),
            (2, lambda: steps.Split(random.choices([None, 0, 1], k=size), random.choices(range(3), k=size))),
            (3, lambda: steps.ObjectFold(random.choice([None, rank()]))),
            (3, lambda: steps.Chain(next(self._tags), random.random() < 0.5)),
            (1, lambda: steps.SharedTable(random.choice([1, 1000, 100_000]))),
            (2, lambda: steps.Crossfire([shift() for _ in range(3)])),
            # The longest outlasts every first wait, and is rarely long enough to be taken for a deadlock.
            (3, lambda: steps.Delay(rank(), random.choices([0.0002, 0.003, 0.03, 0.4], [60, 30, 8, 0.3])[0])),
        ]
        if self._rough:
            kinds += [
                (2, lambda: rough.Interrupted(rank(), random.choice(_INTERRUPTED), 10 ** random.uniform(-4.5, -2))),
                (1, lambda: rough.Dropped(random.randint(1, 10))),
                (3, lambda: rough.Finalized(random.random() < 0.3)),
                (2, lambda: rough.Signalled(10 ** random.uniform(-5, -3))),
            ]
        weights, makers = zip(*kinds, strict=True)
        return random.choices(makers, weights)[0]()

    def _collective(self, size):
        """Half are calls that were made before, as in a real program's loop."""
        random, earlier = self.random, [case for its_size, case in self._seen[-12:] if its_size == size]
        case = random.choice(earlier) if earlier and random.random() < 0.5 else self.case(size)
        self._seen.append((size, case))
        case, plain = case._replace(seed=random.randrange(10_000)), random.random() < 0.5

        def vary():
            if plain:
                return case._replace(out=random.choice([None, "plain"]))
            layout, out = random.choice(list(data.LAYOUTS)), random.choice(data.OUTS)
            return case._replace(layout=layout, out=out, async_op=random.random() < 0.5)

        return steps.Collective([vary() for _ in range(size)])

    def _parcels(self, count, pickled=False):
        random, layouts = self.random, [*data.LAYOUTS, *["plain"] * 8]
        return [
            steps.Parcel(dtype, self._shape(dtype), random.randrange(10_000), random.choice(layouts), pickled)
            for dtype in random.choices(self._dtypes, k=count)
        ]

    def _shape(self, dtype):
        random, chance = self.random, self.random.random()
        if chance < 0.55:
            return tuple(random.choices([0, 1, 2, 3, 5], [1, 4, 8, 8, 8], k=random.randrange(4)))
        nbytes = 2 ** random.randint(*((4, 13) if chance < 0.97 else (14, 20) if chance < 0.999 else (21, 22)))
        return (max(0, nbytes // dtype.itemsize + random.choice([-1, 0, 1, random.randrange(nbytes // 16)])),)
