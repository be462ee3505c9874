"""One rank of a soak job: `python -m tests.soak.rank KIND SEED SCALE`. A job prints how many calls it made."""

import itertools
import sys

import collectives
from tests.soak import faults, rough
from tests.soak.plans import Plan
from tests.soak.programs import Author
from tests.support import model

_VALID_LINES = 150
_FAULTY_LINES = 12


def play_valid(world, plan, tally):
    numbers = [*model.NUMBERS, model.bfloat16()] if plan.seed % 4 == 3 else model.NUMBERS
    for number in range(plan.programs):
        author = Author(f"{plan.seed} {number}", world.size, numbers, rough=True)
        author.program(_VALID_LINES, threaded=number % 3 == 1).play(world, tally)
    return world


def play_caught(world, plan, tally):
    """Every rank catches its error, and the survivors go on to the next fault."""
    for number, kind in enumerate(plan.faults):
        program, culprit = faults.plant(Author(f"{plan.seed} {number}", world.size), kind, _FAULTY_LINES)
        survivors = [rank for rank in range(world.size) if rank != culprit or kind not in faults.DEATHS]
        error = None
        try:
            program.play(world, tally)
        except collectives.JobError as caught:
            error = caught
        assert world.rank in survivors, f"fault {number}, {kind}: before its death, the victim got {error!r}"
        with world.subgroup(survivors) as lobby:
            # A wait with a limit is never counted into the deadlock of ranks that are still in the program.
            lobby.barrier(async_op=True).wait(timeout=3600)
        if kind in faults.DEATHS:
            world = world.shrink()
            assert world.ranks == lobby.ranks, f"fault {number}, {kind}: shrink() returned {world.ranks}"
        errors = world.all_gather_object((type(error).__name__, str(error)))
        names = {name for name, _ in errors}
        assert faults.ERRORS[kind] in names and "NoneType" not in names, f"fault {number}, {kind}: {errors}"
    return world


def play_fatal(world, plan, tally):
    program, _ = faults.plant(Author(plan.seed, world.size), plan.faults[0], _FAULTY_LINES)
    program.play(world, tally)
    return world


def main(kind, seed, scale):
    plan, tally = Plan.draw(kind, int(seed), float(scale)), itertools.count()
    if plan.seed % 2:
        rough.start_idle_threads()
    world = {"valid": play_valid, "caught": play_caught, "fatal": play_fatal}[kind](collectives.init(), plan, tally)
    calls = world.reduce(next(tally))
    if world.rank == 0:
        print(calls)
    rough.exit_with_data_in_flight(world, plan.seed % 4 * 0.05)


if __name__ == "__main__":
    main(*sys.argv[1:])
