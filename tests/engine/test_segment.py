"""The host's shared memory, here with the small rings of a full host, and a pool that is soon used up."""

import ctypes
import os
import resource
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from collectives import wait_all
from collectives._engine import _native
from collectives._engine.framing import geometry_for
from tests.jobs import launch, succeed
from tests.suites import in_cluster
from tests.support import sweeps
from tests.support.crew import Crew
from tests.support.helpers import finishes_without_looking_again, freeze, is_large, large, neighbours, while_frozen


@pytest.fixture(scope="module")
def group():
    crew = Crew(4, "auto", RING_BYTES_AND_POOL_BLOCKS="8704 3")
    yield crew
    crew.dismiss()


def segment():
    (line,) = [line for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:collectives" in line]
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    return ctypes.string_at(start, end - start)


@pytest.mark.parametrize("ranks", [2, 3, 4, 5, 16, 64, 96, 255, 256])
def test_a_ranks_share_is_at_most_8_mib(ranks):
    assert _native.segment_bytes(geometry_for(ranks), ranks) <= ranks * 8 * 2**20


def test_what_goes_to_several_neighbours_is_written_once(group):
    pieces = group.all_gather(np.frombuffer(os.urandom(1000), np.uint8)).reshape(4, -1)
    assert [segment().count(piece.tobytes()) for piece in pieces] == [1] * 4


@pytest.mark.parametrize("sweep", ["chunk_edges", in_cluster("algorithm_edges"), in_cluster("small_sizes")])
def test_sweep(group, sweep):
    sweeps.run(group, sweep, 0)


def test_a_stopped_reader_that_holds_the_whole_pool_holds_up_nobody_else(group):
    slow = group.broadcast_object(os.getpid(), 3)
    if group.rank == 3:
        freeze()
        assert is_large(group.recv(0), 7)
        return
    with group.subgroup(range(3)) as quick:
        left, right = neighbours(quick)
        with while_frozen(slow) if group.rank == 0 else nullcontext():
            stuck = [group.isend(large(7), 3)] if group.rank == 0 else []
            assert is_large(quick.sendrecv(large(quick.rank, 10**6), right, left), left, 10**6)
            assert is_large(quick.all_reduce(large(0, 10**6), "max"), 0, 10**6)
            assert quick.broadcast_object({"x": large(1, 400_000)})["x"][-1] == 100_000
            assert not any(request.done() for request in stuck)
        wait_all(stuck)


@pytest.mark.parametrize("nbytes", [300, 100_000, 250_000])
def test_what_a_slow_reader_has_yet_to_read_is_not_overwritten(group, nbytes):
    """While rank 3 is frozen, the others send far more than a pool holds, and are not held up."""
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


def test_a_full_pool_brings_no_collective_to_a_standstill(group):
    finishes_without_looking_again(group, 2**21)


def test_two_groups_take_turns_on_one_pool(group):
    with group.subgroup(range(4)) as other:
        order = [(group, 0), (other, 10)][:: -1 if group.rank % 2 else 1]
        requests = {seed: each.all_gather(large(seed + group.rank, 2**21), async_op=True) for each, seed in order}
        for seed, request in requests.items():
            for rank, piece in enumerate(np.split(request.wait(), 4)):
                assert is_large(piece, seed + rank, 2**21)


def test_the_pool_comes_back_from_a_reader_that_was_killed(program):
    """Rank 0 can then leave a whole frame for rank 1, which is outside the library, without a piece of it waiting."""
    source = f"""
        import os, time, numpy as np, collectives
        from collectives._engine import framing
        framing.geometry_for = lambda ranks: framing.Geometry(framing.MEMORY_FRAME_BYTES, 4096, 2)
        world = collectives.init()
        sent, outside = world.shared_array(1, int), world.shared_array(3, int)
        pids = world.all_gather_object(os.getpid())
        outside[world.rank] = 1
        if world.rank == 0:
            while not outside.all():  # until the others have left the library
                time.sleep(0.01)
            stuck = world.subgroup([0, 2]).isend(np.zeros(10**6), 1)
            os.kill(pids[2], {signal.SIGKILL:d})
            try:
                stuck.wait()
            except collectives.PeerLostError:
                world.send(np.arange(10**4), 1)
                sent[0] = 1
        while not sent[0]:
            time.sleep(0.01)
        if world.rank == 1:
            print(world.recv(0)[-1])
    """
    assert succeed("-n", 3, "--min-ranks", 2, program(source), timeout=30).stdout == "9999\n"


def test_a_segment_that_a_limit_forbids_is_refused_with_the_amount_needed():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    job = launch("-n", 2, sys.executable, "-c", "import collectives; collectives.init()", preexec_fn=limit_files)
    assert job.returncode == 1
    assert "for 2 ranks, 10 MiB of shared memory are needed" in job.stderr and "`ulimit -f` is 1 MiB" in job.stderr
