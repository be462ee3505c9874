"""A slow rank is not a dead one: no false alarms, and reports that let the job go on."""

import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.jobs import TRANSPORTS, started, succeed


def read_until(stream, wanted):
    text = ""
    while wanted not in text:
        line = stream.readline()
        assert line, text
        text += line
    return text


@pytest.mark.cluster
def test_slow_ranks_raise_no_alarm(program):
    source = """
        import ctypes, os, signal, subprocess, threading, time, collectives
        world = collectives.init()
        peer, long = 1 - world.rank, 1.2  # twice what the proof of a deadlock takes

        def hold_the_gil():
            ctypes.PyDLL(None).usleep(int(long * 1e6))

        def be_stopped():
            with subprocess.Popen(["sh", "-c", f"sleep {long}; kill -CONT {os.getpid()}"]):
                os.kill(os.getpid(), signal.SIGSTOP)

        def wait_with_a_limit():
            request = world.irecv(peer, tag=9)
            try:
                request.wait(long)
            except TimeoutError:
                assert request.cancel()

        def answer(slowly):
            slowly()
            world.send(1, peer)

        def from_a_thread():
            threading.Thread(target=answer, args=[lambda: time.sleep(long)]).start()

        def from_a_signal_handler():
            signal.signal(signal.SIGALRM, lambda *_: answer(lambda: time.sleep(long)))
            signal.setitimer(signal.ITIMER_REAL, 0.1)

        inline = [lambda slowly=slowly: answer(slowly) for slowly in (hold_the_gil, be_stopped, wait_with_a_limit)]
        for act in [*inline, from_a_thread, from_a_signal_handler]:
            if world.rank == 0:
                act()
                world.recv(peer)
            else:
                world.send(world.recv(peer), peer)
    """
    path = program(source)

    def complaints(transport):
        return succeed("-n", 2, "--transport", transport, "--host-timeout", 1, path).stderr

    with ThreadPoolExecutor(len(TRANSPORTS)) as pool:  # the jobs mostly sleep
        assert list(pool.map(complaints, TRANSPORTS)) == [""] * len(TRANSPORTS)


def test_a_rank_in_the_debugger_is_reported_and_waited_for(program):
    source = """
        import collectives
        world = collectives.init()
        if world.rank == 0:
            breakpoint()
        print("sum", world.all_reduce(1))
    """
    with started("-n", 2, "--stall-warning", 1, program(source), stdin=subprocess.PIPE) as job:
        warning = read_until(job.stderr, "waits for rank 0")
        stdout, stderr = job.communicate("continue\n", 30)
    assert "rank 1 has been waiting" in warning and re.search(r"rank 1 +\S*program.py:6 +all_reduce", warning)
    assert job.returncode == 0 and stdout.count("sum 2") == 2 and stderr == ""


def test_a_stall_that_another_thread_might_end_is_only_reported(program):
    source = """
        import collectives, sys, threading
        world = collectives.init()
        if world.rank == 0:
            threading.Thread(target=lambda: world.send(len(sys.stdin.read()), 1), name="reader").start()
        world.recv(1 - world.rank)
        if world.rank == 1:
            world.send(0, 0)
    """
    with started("-n", 2, "--stall-warning", 1, program(source), stdin=subprocess.PIPE) as job:
        assert "thread reader is outside the library" in read_until(job.stderr, "waits for rank 0")
        job.communicate("", 30)
    assert job.returncode == 0


def test_sigquit_shows_every_stack_even_of_a_rank_that_holds_the_gil(program, tmp_path):
    source = """
        import collectives, ctypes, os, sys, time
        world = collectives.init()

        def load_batch():
            print("ready")
            while not os.path.exists(sys.argv[1]):
                time.sleep(0.05)

        def crunch():
            script = f"echo ready; until [ -e {sys.argv[1]} ]; do sleep 0.05; done"
            ctypes.PyDLL(None).system(script.encode())

        def exchange():
            print("ready")
            world.barrier()

        [exchange, load_batch, crunch][world.rank]()
        if world.rank:
            world.barrier()
    """
    with started("-n", 3, program(source), tmp_path / "go") as job:
        for _ in range(3):
            assert job.stdout.readline() == "ready\n"
        job.send_signal(signal.SIGQUIT)
        report = read_until(job.stderr, "in crunch")
        (tmp_path / "go").touch()
        job.communicate(timeout=30)
    assert job.returncode == 0
    assert re.search(r"rank 2 +does not answer", report)
    assert re.search(r"Stack of rank 0.*in exchange.*Stack of rank 1.*in load_batch", report, re.DOTALL)
