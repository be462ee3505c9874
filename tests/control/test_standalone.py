"""The coordinator as a process of its own, with ranks that no launcher of ours watches."""

import contextlib
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.jobs import environment
from tests.launcher.support import living

PREAMBLE = """
import os, signal, sys, time
from collectives._control.job import Job
from collectives._control.coordinator.standalone import start_coordinator
from collectives._core.world import meet

rank, secret = int(sys.argv[1]), "a secret for this test"
endpoint = sys.argv[2] if rank else start_coordinator(3, secret, "127.0.0.1")
print(endpoint, flush=True)
sys.stdin.read()
world = meet(Job(rank, 3, endpoint, secret))
"""


def run_unwatched(source, tmp_path):
    """Returns the ranks' statuses and all that they printed to stderr, once the coordinator has ended too."""
    with contextlib.ExitStack() as stack, open(tmp_path / "stderr", "a+") as stderr:

        def start(*arguments):
            command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(source), *arguments]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            rank = stack.enter_context(subprocess.Popen(command, env=environment(), text=True, **pipes))
            stack.callback(rank.kill)
            return rank

        ranks = [start("0")]
        endpoint = ranks[0].stdout.readline().strip()
        (coordinator,) = psutil.Process(ranks[0].pid).children()
        ranks += [start(str(rank), endpoint) for rank in (1, 2)]
        for rank in ranks:
            rank.stdin.close()
        statuses = [rank.wait(30) for rank in ranks]
        for _ in range(100):
            with contextlib.suppress(psutil.TimeoutExpired):
                if not living([coordinator]):
                    break
                coordinator.wait(0.05)
        else:
            coordinator.kill()
            pytest.fail("the coordinator outlived its job")
        stderr.seek(0)
        return statuses, stderr.read()


def test_a_mismatch_is_printed_once(tmp_path):
    statuses, stderr = run_unwatched("world.all_reduce([1] * (1 + rank // 2))", tmp_path)
    assert statuses == [1, 1, 1]
    assert stderr.count("MismatchError: rank 2 disagrees with ranks 0, 1") == 1 and "Traceback" not in stderr


def test_a_mismatch_that_shows_only_at_exit_fails_a_rank(tmp_path):
    statuses, stderr = run_unwatched("world.broadcast(1, root=rank)", tmp_path)
    assert 1 in statuses and stderr.count("MismatchError") == 1


def test_an_error_at_exit_fails_its_rank_though_the_coordinator_is_gone(tmp_path):
    source = """
        import contextlib, psutil, threading, collectives
        world.barrier()
        if rank == 0:
            world.barrier(async_op=True)
            killer = threading.Timer(0.3, psutil.Process().children()[0].kill)
            killer.daemon = True
            killer.start()
        else:
            with contextlib.suppress(collectives.PeerLostError):
                world.subgroup([1, 2]).irecv().wait(20)
    """
    statuses, stderr = run_unwatched(source, tmp_path)
    assert statuses == [1, 0, 0] and stderr.count("lost the coordinator on host") == 1


def test_it_outlives_a_killed_rank_0_whose_child_lingers(tmp_path):
    source = """
        import collectives
        if rank == 0:
            if os.fork() == 0:
                time.sleep(3)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            world.barrier()
        except collectives.PeerLostError as error:
            assert "rank 0 on host" in str(error)
        assert world.shrink().all_reduce(rank) == 3
    """
    assert run_unwatched(source, tmp_path)[0] == [-signal.SIGKILL, 0, 0]


def test_losing_the_coordinator_ends_the_job_and_names_its_host(tmp_path):
    source = """
        import psutil
        world.barrier()
        if rank == 0:
            psutil.Process().children()[0].kill()
        world.recv()
    """
    statuses, stderr = run_unwatched(source, tmp_path)
    assert statuses == [1, 1, 1] and stderr.count("lost the coordinator on host") == 3
