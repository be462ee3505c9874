"""Survivors shrink their group and go on."""

import re

import pytest

from tests.jobs import ROOT, launch, succeed

EXAMPLE = ROOT / "docs" / "examples" / "recovery.py"


@pytest.mark.cluster
def test_survivors_go_on_after_a_death_in_a_large_transfer_and_another_in_shrink(program, transport):
    source = """
        import os, signal, threading, time, numpy as np, collectives

        def die_soon():
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGKILL]).start()

        world = collectives.init()
        pids = world.all_gather(os.getpid())
        x = np.full(4_000_000, world.rank + 1, np.int32)
        world.gather(0, root=0)  # it dies only once the others need nothing of it outside the `try`
        if world.rank == 0:
            die_soon()
        try:
            while True:
                assert (world.all_reduce(x) == 10).all()
        except collectives.PeerLostError as error:
            assert error.ranks == [0] and "SIGKILL" in str(error), error
        if world.rank == 2:
            die_soon()
        while world.rank == 3 and os.path.exists(f"/proc/{pids[2]}"):
            time.sleep(0.05)
        time.sleep(0.2 * (world.rank == 3))
        group = world.shrink()
        assert (group.all_reduce(x) == 6).all()
        print(group.ranks, group.size)
    """
    job = succeed("-n", 4, "--min-ranks", 2, "--transport", transport, program(source))
    assert job.stdout == "(1, 3) 2\n" * 2
    assert "rank 0 was killed by SIGKILL" in job.stderr and "rank 2 was killed by SIGKILL" in job.stderr


def test_a_survivor_that_fails_later_is_the_cause_itself(program):
    source = """
        import os, collectives
        world = collectives.init()
        if world.rank == 2:
            os._exit(7)
        try:
            world.barrier()
        except collectives.PeerLostError:
            group = world.shrink()
        os._exit(5) if group.rank else group.barrier()
    """
    assert launch("-n", 3, "--min-ranks", 2, program(source)).returncode == 5


@pytest.mark.cluster
def test_the_example_ends_with_the_same_model_however_it_recovers(tmp_path):
    def train(name, *options):
        job = succeed("-n", 3, *options, EXAMPLE, tmp_path / name)
        return job.stdout, re.search(r"finished .*(loss .*)", job.stdout)[1]

    shrunk, loss = train("shrunk.npz", "--min-ranks", 2)
    restarted, same_loss = train("restarted.npz", "--max-restarts", 1)
    assert "going on with 2 ranks from step 40" in shrunk and "finished on 2 ranks" in shrunk
    assert "attempt 1: 3 ranks start from step 40" in restarted and "finished on 3 ranks" in restarted
    assert loss == same_loss
