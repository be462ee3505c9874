"""What a rank sends to several neighbours is written once, on its board."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

from tests.library.crew import Crew
from tests.library.helpers import freeze, is_large, large, while_frozen


@pytest.fixture(scope="module")
def group():
    crew = Crew(4, "auto")
    yield crew
    crew.dismiss()


def boards_of_others():
    for line in Path("/proc/self/maps").read_text().splitlines():
        if " r--s " in line and "memfd:collectives" in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            yield ctypes.string_at(start, end - start)


def test_every_neighbour_sees_the_one_copy(group):
    pieces = group.all_gather(np.frombuffer(os.urandom(5000), np.uint8)).reshape(4, -1)
    found = [sum(piece.tobytes() in board for board in boards_of_others()) for piece in pieces]
    assert found == [rank != group.rank for rank in range(4)]


@pytest.mark.parametrize("nbytes", [300, 100_000, 400_000])
def test_what_a_slow_reader_has_yet_to_read_is_not_overwritten(group, nbytes):
    """While rank 3 is frozen, the others send far more than a board holds, and are not held up."""
    slow = group.broadcast_object(os.getpid(), 3)
    if group.rank == 0:
        with while_frozen(slow):
            group.broadcast(large(-1, nbytes))
            broadcast_much_without_rank_3(group)
    elif group.rank == 3:
        freeze()
        assert is_large(group.broadcast(None), -1, nbytes)
    else:
        assert is_large(group.broadcast(None), -1, nbytes)
        broadcast_much_without_rank_3(group)


def broadcast_much_without_rank_3(group):
    with group.subgroup(range(3)) as quick:
        for step in range(60):
            nbytes = 4 * (100 + 997 * step)
            assert is_large(quick.broadcast(large(step, nbytes)), step, nbytes)


def test_two_groups_take_turns_on_one_board(group):
    with group.subgroup(range(4)) as other:
        order = [(group, 0), (other, 10)][:: -1 if group.rank % 2 else 1]
        requests = {seed: each.all_gather(large(seed + group.rank, 2**21), async_op=True) for each, seed in order}
        for seed, request in requests.items():
            for rank, piece in enumerate(np.split(request.wait(), 4)):
                assert is_large(piece, seed + rank, 2**21)
