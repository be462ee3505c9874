"""Ranks whose process ids mean something else to their neighbours, as in containers."""

import sys

import pytest

from tests.jobs import succeed

pytestmark = pytest.mark.cluster


def test_nothing_is_copied_directly_from_the_wrong_process(program):
    """Without random addresses, the wrong process has an array just where the right one has."""
    source = """
        import os
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # on one core, large arrays are always offered
        import mmap, numpy as np, collectives

        from collectives._engine import segment, startup

        def join_with_our_own_pid(native, engine, job, client, cards, doorbell):
            cards = {rank: card | {"pid": os.getpid()} for rank, card in cards.items()}
            segment.join_neighbours(native, engine, job, client, cards, doorbell)

        startup.join_neighbours = join_with_our_own_pid
        world = collectives.init()
        x, out = (np.frombuffer(mmap.mmap(-1, 2**26), np.int32) for _ in range(2))
        x[:] = world.rank
        left, right = (world.rank - 1) % 3, (world.rank + 1) % 3
        assert (world.sendrecv(x, right, left, out=out) == left).all()
    """
    succeed("-n", 3, "setarch", "-R", sys.executable, program(source))
