"""Real ranks make real mistakes, and each is explained."""

import json
import re
import time

import pytest

from tests.control import mistakes
from tests.jobs import TRANSPORTS, launch, succeed
from tests.suites import in_cluster, on_slow_transports_in_cluster

TINY, LARGE = 4, 2_000_000
SITE = r"mistakes\.py:\d+"
MISMATCH = r"MismatchError: rank 2 disagrees with ranks 0, 1 on collective #\d+"
# For each mistake: the job's status, and what its report must say.
EXPECTED = {
    "another_dtype": (1, MISMATCH, rf"rank 2 +\S*{SITE} +all_reduce\(int32", r"same dtype"),
    "another_shape": (1, MISMATCH, r"float32\[2, \d+\]", r"same shape"),
    "another_size": (1, MISMATCH, r"rank 2 .*\[(5|2000001)\]", r"ranks 0, 1 .*\[(4|2000000)\]", r"same shape"),
    "another_op": (1, MISMATCH, r"rank 2 .*max", r"same op"),
    "another_root": (1, MISMATCH, r"rank 2 .*root.1", r"same root"),
    "another_collective": (1, MISMATCH, r"rank 2 .*all_gather", r"ranks 0, 1 .*all_reduce"),
    "cycle_of_receives": (1, r"DeadlockError: ranks 0, 1, 2", rf"rank 2 +\S*{SITE} +recv.* waits for rank 0"),
    "wrong_group": (1, r"DeadlockError: ranks 0, 1, 2", rf"rank 2 +\S*{SITE} +all_reduce", r"different groups"),
    "early_exit": (1, r"PeerLostError: rank 2 (has exited|exited with status 0)", rf"{SITE} +all_reduce"),
    "exception": (1, r"rank 2", r"ZeroDivisionError: .*\n\Z"),
    "killed": (137, r"rank 2 was killed by SIGKILL"),
    "killed_with_a_child": (137, r"rank 2 was killed by SIGKILL"),
}


def every_case():
    """A few cases of each mistake that ends a rank are quick enough for every run."""
    quick = {
        (f.__name__, t, (TINY, LARGE)[(i + j) % 2])
        for i, f in enumerate(mistakes.ENDINGS)
        for j, t in enumerate(TRANSPORTS)
    }
    quick |= {("another_size", "auto", LARGE), ("cycle_of_receives", "zmq", TINY)}
    for case in ((name, t, length) for name in EXPECTED for t in TRANSPORTS for length in (TINY, LARGE)):
        yield case if case in quick else in_cluster(*case)


@pytest.mark.parametrize(("name", "transport", "length"), list(every_case()))
def test_a_mistake_ends_the_job_with_one_report(name, transport, length):
    job = launch("-n", 3, "--transport", transport, mistakes.__file__, name, length)
    assert time.monotonic() - max(map(float, job.stdout.split())) < 3
    status, *patterns = EXPECTED[name]
    assert job.returncode == status, job.stderr
    for pattern in patterns:
        assert re.search(pattern, job.stderr), job.stderr
    assert len(re.findall(r"^\S*Error: ", job.stderr, re.MULTILINE)) <= 1, job.stderr
    assert job.stderr.count("Traceback") == (name == "exception"), job.stderr
    assert len(re.findall("(Mismatch|Deadlock|PeerLost)Error", job.stderr)) <= (name != "exception"), job.stderr


@on_slow_transports_in_cluster
def test_every_rank_can_catch_the_same_report_and_the_job_goes_on(program, transport):
    source = f"""
        import json, numpy as np, pytest, collectives
        from tests.control import mistakes

        world = collectives.init()
        for mistake in mistakes.MISMATCHES + mistakes.DEADLOCKS:
            for length in ({TINY}, {LARGE}):
                with world.subgroup(range(3)) as group:
                    with pytest.raises(collectives.JobError) as caught:
                        mistake(group, np.ones(length, np.float32), world.rank == 2)
                    with pytest.raises(caught.type):
                        group.barrier()
                assert caught.value.ranks == [0, 1, 2]
                print(json.dumps([mistake.__name__, f"{{caught.typename}}: {{caught.value}}"]))
                world.barrier()
    """
    job = succeed("-n", 3, "--transport", transport, program(source))
    reports = [json.loads(line) for line in job.stdout.splitlines()]
    assert len(reports) == 3 * 2 * 8 and job.stderr == ""
    for name, text in reports:
        assert all(re.search(pattern, text) for pattern in EXPECTED[name][1:]), text


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("world.broadcast(1, root=world.rank)", "needs the same root"),
        ("world.broadcast(None, root=1 - world.rank)", "needs the same root"),
        ("world.gather(1, root=1 - world.rank); world.close()", "needs the same root"),
        ("world.rank or world.subgroup([0, 1]).broadcast(1); world.barrier()", "never made this group"),
        ("world.all_reduce(1); world.barrier() if world.rank else world.all_reduce(1)", "barrier()"),
    ],
    ids=["two roots send", "two roots wait", "both send and close", "a group never made", "out of batches"],
)
def test_a_mismatch_fails_the_job_though_no_frame_may_show_it(program, calls, expected):
    job = launch("-n", 2, program(f"import collectives\nworld = collectives.init()\n{calls}"))
    assert job.returncode == 1
    assert job.stderr.count("MismatchError") == 1 and expected in job.stderr and "program.py:3" in job.stderr


@on_slow_transports_in_cluster
def test_a_mismatch_that_only_the_coordinator_sees_can_be_caught(program, transport):
    source = """
        import collectives
        world = collectives.init()
        try:
            world.broadcast(None, root=1 - world.rank)
        except collectives.MismatchError:
            print(world.shrink().all_reduce(1))
    """
    assert succeed("-n", 2, "--transport", transport, program(source)).stdout == "2\n2\n"


@pytest.mark.parametrize(
    ("second", "third", "expected"),
    [
        ("world.broadcast(None)", "pass", r"PeerLostError: rank 2 .*exited.*needed it"),
        ("world.recv(0)", "os.kill(os.getpid(), 9)", r"PeerLostError: rank 2 was killed by SIGKILL"),
        ("world.recv(0)", "pass", r"DeadlockError: ranks 0, 1 (.*\n)+  rank 2 .*exited"),
    ],
    ids=["it left before a collective", "it was killed", "it may only have finished"],
)
@pytest.mark.cluster
def test_a_rank_that_a_receive_from_any_outlives_is_named(program, second, third, expected):
    source = f"""
        import os, collectives
        world = collectives.init()
        try:
            exec(["world.recv()", "{second}", "{third}"][world.rank])
        except collectives.JobError as error:
            world.rank or print(f"{{type(error).__name__}}: {{error}}")
    """
    job = launch("-n", 3, "--min-ranks", 1, program(source))
    assert re.match(expected, job.stdout), job.stdout + job.stderr


def test_a_deadlock_among_thousands_of_requests_is_reported_briefly(program):
    source = """
        import collectives
        world = collectives.init()
        collectives.wait_all([world.irecv(1 - world.rank, tag) for tag in range(3000)])
    """
    job = launch("-n", 2, program(source))
    assert job.stderr.startswith("DeadlockError: ranks 0, 1") and len(job.stderr.splitlines()) < 20


def test_a_message_that_was_read_ahead_from_a_socket_does_not_hide_a_deadlock(program):
    source = """
        import time, collectives
        world = collectives.init()
        world.barrier()
        if world.rank:
            world.send(0, 0), world.send(1, 0), world.recv(0)
        else:
            time.sleep(0.2), world.recv(1), world.barrier()
    """
    assert launch("-n", 2, "--transport", "tcp", program(source), timeout=15).stderr.startswith("DeadlockError")


@on_slow_transports_in_cluster
def test_the_limit_of_init_names_the_late_rank_and_where_it_is(program, transport):
    source = """
        import time, collectives
        world = collectives.init()
        world.barrier()
        collectives.init(timeout=0.4)
        if world.rank == 1:
            time.sleep(60)
        world.barrier()
    """
    job = launch("-n", 3, "--transport", transport, program(source))
    assert job.returncode == 1 and job.stderr.count("JobTimeoutError") == 1
    assert "waited for rank 1 beyond the limit of 0.4 s" in job.stderr
    assert re.search(r"rank 1 +\S*program.py:7 +is outside the library", job.stderr)


@pytest.mark.parametrize(
    ("absence", "expected"),
    [
        ("time.sleep(60)", "JobTimeoutError: rank 1 did not reach init() within 1 s"),
        ("exit()", "PeerLostError: rank 1"),
    ],
)
@pytest.mark.cluster
def test_a_rank_that_never_comes_is_named(program, absence, expected):
    source = f"""
        import os, time, collectives
        {absence} if os.environ["RANK"] == "1" else collectives.init()
    """
    job = launch("-n", 2, "--rendezvous-timeout", 1, program(source))
    assert job.returncode == 1 and job.stderr.startswith(expected)


def test_another_version_is_refused(program):
    source = """
        import os, collectives
        if os.environ["RANK"] == "1":
            collectives.__version__ = "0.0.1"
        collectives.init()
    """
    job = launch("-n", 2, program(source))
    assert job.returncode == 1 and "runs collectives 0.0.1" in job.stderr
