import re
from pathlib import Path

import pytest

from tests.jobs import launch, succeed
from tests.suites import on_slow_transports_in_cluster

ON_RANKS = sorted(path for path in (Path(__file__).parent / "on_ranks").glob("*.py") if path.stem != "fixtures")
PYTEST = ("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "--noconftest", "-p", "tests.mpi.on_ranks.fixtures")
AS = ("--as", "mpi4py")


@on_slow_transports_in_cluster
def test_the_interface(transport):
    options = ("-n", 3, "--transport", transport, *AS)
    job = succeed(*options, *PYTEST, "-p", "pytest_timeout", *ON_RANKS, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})
    assert job.stdout.count(" passed") == 3


@pytest.mark.cluster
def test_a_ranks_children_leave_it_its_place(program):
    source = """
        import subprocess, sys
        def child(code):
            return subprocess.check_output([sys.executable, "-c", "from mpi4py import MPI;" + code], text=True)
        child("")
        import mpi4py
        mpi4py.rc(threads=False)
        from mpi4py import MPI
        print(child("print(MPI.COMM_WORLD.size)").strip(), MPI.COMM_WORLD.allreduce(1))
    """
    assert succeed("-n", 2, *AS, program(source)).stdout == "1 2\n" * 2


@pytest.mark.cluster
def test_the_program_may_be_the_child_of_a_wrapper(program):
    inner = program("from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))", "inner.py")
    wrapper = program(f"import subprocess, sys; subprocess.run([sys.executable, {str(inner)!r}], check=True)")
    assert succeed("-n", 2, *AS, wrapper).stdout == "2\n" * 2


@pytest.mark.cluster
def test_the_one_line_port_and_calls_at_exit(program):
    source = """
        import atexit
        from collectives import MPI
        key = MPI.Comm.Create_keyval(delete_fn=lambda *_: print("last", MPI.COMM_WORLD.allreduce(1)))
        MPI.COMM_SELF.Set_attr(key, 0)
        atexit.register(lambda: print("first", MPI.COMM_WORLD.allreduce(1)))
    """
    assert sorted(succeed("-n", 2, program(source)).stdout.splitlines()) == ["first 2"] * 2 + ["last 2"] * 2


@pytest.mark.cluster
def test_only_a_synchronous_send_minds_that_its_peer_has_finished(program, transport):
    source = """
        import os, time, numpy as np, psutil, pytest
        import collectives
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        pids = comm.allgather(os.getpid())
        if comm.rank == 0:
            while psutil.pid_exists(pids[1]):
                comm.send("stop", 1), comm.isend("stop", 1), time.sleep(0.01)
            comm.Send(np.ones(10**6), 1), comm.Isend(np.ones(1), 1).Wait(), comm.bsend("stop", 1)
            assert comm.sendrecv("still usable", 0) == "still usable"
            with pytest.raises(collectives.PeerLostError):
                comm.ssend("stop", 1)
    """
    succeed("-n", 2, "--transport", transport, *AS, program(source))


@pytest.mark.cluster
def test_rc_can_make_errors_fatal(program):
    source = "from mpi4py import MPI\ntry: MPI.COMM_WORLD.Dup().send(0, 9)\nexcept MPI.Exception: pass"
    job = launch("-n", 1, *AS, program(source), env={"MPI4PY_RC_ERRORS": "fatal"})
    assert job.returncode == 1 and "This Intracomm's error handler ends the job" in job.stderr, job.stderr


@pytest.mark.cluster
def test_init_by_hand(program):
    source = """
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        before = MPI.Is_initialized()
        MPI.Init()
        print(before, MPI.Is_initialized(), MPI.COMM_WORLD.size, MPI.Finalize() or MPI.Is_finalized())
    """
    assert succeed("-n", 2, *AS, program(source)).stdout == "False True 2 True\n" * 2


@pytest.mark.cluster
def test_finalize_waits_for_the_other_ranks(program, tmp_path, transport):
    source = """
        import os, time
        from mpi4py import MPI
        if MPI.COMM_WORLD.rank == 1:
            time.sleep(0.5), os.mkdir("late")
        MPI.Finalize()
        assert os.path.exists("late")
    """
    succeed("-n", 3, "--transport", transport, *AS, program(source), cwd=tmp_path)


@pytest.mark.cluster
def test_some_ranks_may_exit_without_finalize(program, transport):
    source = "from mpi4py import MPI\nif MPI.COMM_WORLD.rank != 1: MPI.Finalize()"
    assert not succeed("-n", 3, "--transport", transport, *AS, program(source)).stderr


@pytest.mark.cluster
@pytest.mark.parametrize("ending", ["atexit.register(MPI.Finalize), 1 / 0", "try: 1 / 0\nfinally: MPI.Finalize()"])
def test_finalize_does_not_hold_up_a_failing_rank(program, ending):
    source = f"import atexit, time\nfrom mpi4py import MPI\nwhile MPI.COMM_WORLD.rank: time.sleep(1)\n{ending}"
    job = launch("-n", 2, *AS, program(source))
    assert job.returncode == 1 and "ZeroDivisionError" in job.stderr, job.stderr


@pytest.mark.cluster
def test_finalize_works_after_a_caught_mismatch(program):
    source = """
        import pytest
        from collectives import MPI, MismatchError
        with pytest.raises(MismatchError):
            MPI.COMM_WORLD.allreduce(1, [MPI.MIN, MPI.MAX][MPI.COMM_WORLD.rank])
        MPI.Finalize()
    """
    succeed("-n", 2, program(source))


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("comm.recv(source=0)", 1, "DeadlockError"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("pass", 1, "PeerLostError"),
        ("MPI.Finalize()", 1, "DeadlockError"),
        ("comm.Abort(7)", 7, "program.py:4"),
        ("comm.Set_errhandler(MPI.ERRORS_ARE_FATAL); comm.send(0, 9)", 1, "MPI_ERR_RANK: dest is 9"),
        ("import threading as t; t.Thread(target=comm.Spawn).start(); t.Event().wait()", 1, "not have Comm.Spawn"),
        ("raise ValueError('mpi4py.MPI.Datatype size changed, as Cython says')", 1, "use a serial build"),
        ("from mpi4py import futures", 1, "collectives-zmq[mpi4py]"),
    ],
)
def test_one_ranks_trouble_ends_the_job(program, line, status, said):
    source = f"from mpi4py import MPI\ncomm = MPI.COMM_WORLD\nif comm.rank == 0: comm.recv(source=1)\nelse: {line}"
    job = launch("-n", 2, *AS, program(source))
    assert job.returncode == status and said in job.stderr, job.stderr


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("holder", "said"),
    [("comm.recv(source=1)", "DeadlockError"), ("win.Lock(1)", "DeadlockError"), ("pass", "PeerLostError")],
)
def test_waiting_for_a_lock_that_is_never_released_is_reported_while_another_rank_works(
    program, transport, holder, said
):
    source = f"""
        import time
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        win = MPI.Win.Allocate(8, comm=comm)
        win.Lock(comm.rank), comm.Barrier()
        if comm.rank == 0: {holder}
        if comm.rank == 1: win.Lock(0)
        if comm.rank == 2: time.sleep(1000)
    """
    job = launch("-n", 3, "--transport", transport, *AS, program(source))
    assert job.returncode == 1 and said in job.stderr, job.stderr
    assert re.search(r"program.py:8 +Win.Lock\(0\)", job.stderr), job.stderr
