"""Nothing grows over a long job, and running out of something gives a clear error."""

import gc

import psutil
import pytest

import collectives
from tests.jobs import launch, succeed
from tests.suites import in_cluster, in_soak


def test_nothing_grows():
    succeed("-n", 2, "-m", "tests.soak.long_job", 4000, 200)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("calls", "groups"), [in_cluster(100_000, 2000), in_soak(1_000_000, 10_000)])
def test_nothing_grows_over_many_calls_and_groups(transport, calls, groups):
    calls //= 10 if transport == "zmq" else 1
    succeed("-n", 2, "--transport", transport, "-m", "tests.soak.long_job", calls, groups, timeout=1700)


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_100_jobs_from_one_process_leave_nothing():
    def usage_after(jobs):
        for _ in range(jobs):
            assert collectives.run(lambda world: int(world.all_reduce(1)), 2) == [2, 2]
        gc.collect()
        process = psutil.Process()
        return (process.num_fds(), process.num_threads(), process.children()), process.memory_info().rss

    (counts, memory), (counts_after, memory_after) = usage_after(2), usage_after(100)
    assert counts_after == counts
    assert memory_after - memory < 4 * 2**20


@pytest.mark.parametrize("case", ["early message", in_cluster("message"), in_cluster("broadcast")])
def test_no_memory_for_what_arrives(program, transport, case):
    source = """
        import resource, sys
        import numpy as np, psutil
        import collectives

        world, case = collectives.init(), sys.argv[1]
        if world.rank == 1:
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**27, -1))
        world.barrier()
        x = None if world.rank else np.zeros(2**29, np.uint8)
        if case == "broadcast":
            world.broadcast(x, out=x)
        elif world.rank == 0:
            world.send(x, 1, tag=0)
            world.send(0, 1, tag=1)
        else:
            case == "early message" and world.recv(0, tag=1)
            world.recv(0, tag=0)
        world.barrier()
    """
    job = launch("-n", 2, "--transport", transport, program(source), case, timeout=60)
    assert job.returncode == 1, job.stderr
    assert job.stderr.splitlines()[-1].startswith("MemoryError: not enough memory"), job.stderr


@pytest.mark.cluster
@pytest.mark.parametrize("spare", range(1, 26, 2))
def test_too_few_descriptors_for_init(program, transport, spare):
    """However few are left, the job works or says what it lacks, and never hangs."""
    source = """
        import os, resource, sys
        import collectives, collectives._core.world, zmq

        if os.environ["RANK"] == "1":
            limit = len(os.listdir("/proc/self/fd")) + int(sys.argv[1])
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        assert collectives.init().all_reduce(1) == 3
    """
    job = launch("-n", 3, "--transport", transport, program(source), spare, timeout=25)
    assert job.returncode == 0 or "open files" in job.stderr or "ulimit -n" in job.stderr, job.stderr
