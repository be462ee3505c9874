"""How a program ends decides what its rank still waits for, and what the job says."""

import re
import subprocess
import sys

import pytest

from tests.jobs import environment, launch, succeed

PROGRAM = """
import atexit, code
from collectives._control.errors import fatal_exception
atexit.register(lambda: print(repr(fatal_exception())))
"""


@pytest.mark.parametrize(
    ("ending", "fatal"),
    [("pass", "None"), ("raise KeyError(1)", "KeyError(1)"), ("code.InteractiveConsole().push('1 / 0')", "None")],
    ids=["no error", "uncaught", "only shown"],
)
def test_only_an_exception_that_ends_the_program_is_fatal(ending, fatal):
    command = [sys.executable, "-c", PROGRAM + ending]
    assert subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=30).stdout == f"{fatal}\n"


def test_a_crash_waits_for_no_request_even_if_pytest_is_loaded(program):
    source = """
        import time, pytest, collectives
        world = collectives.init()
        if world.rank == 1:
            time.sleep(60)
        world.barrier(async_op=True)
        raise KeyError("no such batch")
    """
    job = launch("-n", 2, program(source), timeout=30)
    assert job.returncode == 1 and "KeyError: 'no such batch'" in job.stderr


def test_a_crash_ends_the_job_although_a_thread_lives_on(program):
    source = """
        import threading, collectives
        world = collectives.init()
        if world.rank == 1:
            threading.Thread(target=world.recv).start()
            raise KeyError("no such batch")
        world.barrier()
    """
    job = launch("-n", 2, program(source), timeout=30)
    assert job.returncode == 1 and "KeyError: 'no such batch'" in job.stderr


@pytest.mark.parametrize(
    ("transport", "calls", "expected"),
    [
        ("auto", "world.rank or world.all_reduce(1, async_op=True)", "PeerLostError: rank 1 "),
        ("zmq", "world.rank or world.all_reduce(1, async_op=True)", "PeerLostError: rank 1 "),
        ("auto", "world.rank or collectives.wait_any([world.barrier(async_op=True)])", "PeerLostError: rank 1 "),
        ("tcp", "world.broadcast([1.0], out=np.ones(1 + world.rank), async_op=True)", "MismatchError: the out of"),
        ("auto", "(pair if world.rank else world).barrier(async_op=True)", "DeadlockError: ranks 0, 1"),
        ("zmq", "with pair if world.rank else world as g: g.barrier(async_op=True)", "DeadlockError: ranks 0, 1"),
    ],
    ids=[
        "a peer has gone",
        "the same on zmq",
        "only seen to be done",
        "an unfit out",
        "a deadlock at exit",
        "a deadlock in close",
    ],
)
def test_a_collective_that_nobody_waited_for_fails_the_job_with_its_error(program, transport, calls, expected):
    source = f"""
        import numpy as np, collectives
        world = collectives.init()
        pair = world.subgroup([0, 1])
        {calls}
    """
    job = launch("-n", 2, "--transport", transport, program(source))
    assert job.returncode == 1 and job.stderr.startswith(expected), job.stderr
    assert job.stderr.count("Error") == 1 and re.search(r"program.py:5 +(all_reduce|broadcast|barrier)", job.stderr)


def test_so_does_one_whose_op_raises(program):
    source = """
        import numpy as np, collectives
        collectives.init().all_reduce(np.ones(3), lambda a, b: 1 / 0, out=np.zeros(3), async_op=True)
    """
    job = launch("-n", 2, program(source))
    assert job.returncode == 1 and "ZeroDivisionError" in job.stderr, job.stderr


def test_peers_learn_the_exception_that_ended_a_rank(program):
    source = """
        import collectives
        world = collectives.init()
        try:
            compile("x =", "settings.py", "exec") if world.rank else world.barrier()
        except collectives.PeerLostError as error:
            print(error)
    """
    job = succeed("-n", 2, "--min-ranks", 1, program(source))
    assert job.stdout.startswith("rank 1 raised SyntaxError: invalid syntax, while others needed it.")


def test_a_program_that_has_caught_a_loss_may_leave_its_other_requests(program):
    source = """
        import contextlib, collectives
        world = collectives.init()
        if world.rank == 0:
            world.subgroup([0, 1]).barrier(async_op=True)
            with contextlib.suppress(collectives.PeerLostError):
                world.barrier()
    """
    assert succeed("-n", 2, program(source)).stderr == ""


@pytest.mark.parametrize("transport", ["tcp", *(pytest.param(t, marks=pytest.mark.cluster) for t in ("auto", "zmq"))])
def test_a_rank_that_waits_to_deliver_at_exit_tells_the_others_that_no_more_will_come(program, transport):
    source = """
        import numpy as np, collectives
        world = collectives.init()
        if world.rank == 2:
            world.send(world.recv(0), 1)
        if world.rank == 1:
            world.recv(2)
        world.gather(np.ones(1_000_000, "u1"), root=1)
    """
    job = launch("-n", 3, "--transport", transport, program(source), timeout=30)
    assert job.returncode == 1 and re.match("PeerLostError: rank 0 |DeadlockError", job.stderr), job.stderr


@pytest.mark.cluster
def test_a_truncated_mapping_is_not_blamed_on_the_network(program, transport, tmp_path):
    source = """
        import os, sys, numpy as np, collectives
        world = collectives.init()
        if world.rank == 0:
            x = np.memmap(sys.argv[1], "u1", "w+", shape=8 << 20)
            os.truncate(sys.argv[1], 1 << 20)
        world.recv(0) if world.rank else world.send(x, 1)
    """
    job = launch("-n", 2, "--transport", transport, program(source), tmp_path / "data")
    assert job.returncode and "may be truncated" in job.stderr and "firewall" not in job.stderr


@pytest.mark.cluster
def test_an_interrupt_between_the_transfers_of_a_graph_gives_its_group_up(program):
    source = """
        import contextlib, sys, collectives
        from collectives import Tensor, jit, ops
        from collectives.communication import get_rank, init
        init()
        starts = []

        @jit
        def twice(x):
            return ops.AllReduce()(ops.AllReduce()(x))

        def interrupt_the_second(frame, event, _):
            if frame.f_code.co_name == "start" and frame.f_code.co_filename.endswith("executor.py"):
                starts.append(event)
                if len(starts) == 2:
                    raise KeyboardInterrupt

        try:
            with contextlib.suppress(KeyboardInterrupt):
                sys.settrace(None if get_rank() else interrupt_the_second)
                twice(Tensor([1.0]))
            twice(Tensor([1.0]))
        except collectives.JobError as error:
            print("KeyboardInterrupt" in str(error))
    """
    assert succeed("-n", 2, program(source)).stdout == "True\n" * 2
