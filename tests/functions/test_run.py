import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import psutil
import pytest

import collectives
from tests.cluster.testbed import eventually
from tests.jobs import environment


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_closure_gets_its_arguments_and_results_come_in_rank_order(capsys):
    scale = 10

    def work(world, x, *, offset):
        print("größe", world.size)
        print("careful", file=sys.stderr)
        return world.rank, world.all_reduce(x * scale + offset).tolist()

    assert collectives.run(work, 3, np.arange(2), offset=1) == [(rank, [3, 33]) for rank in range(3)]
    out, err = capsys.readouterr()
    assert out == "größe 3\n" * 3 and err.count("careful\n") == 3


@pytest.mark.cluster
def test_a_script_needs_no_guard_even_beside_a_launcher_of_its_own(program, tmp_path):
    program("raise SystemExit('the wrong launcher')", "launcher.py")
    program("def twice(x): return 2 * x", "helper.py")
    program("import collectives\ndef size(world): return world.size\nprint(collectives.run(size, 1))", "eager.py")
    script = program(
        """
        import collectives, helper, eager
        class Answer(int):
            def unit(self): return unit
        unit = "m"
        answers = collectives.run(lambda world: Answer(helper.twice(world.rank)), 2)
        unit = "km"
        print(answers, type(answers[0]) is Answer, Answer().unit())
        """
    )
    assert python(script, cwd=tmp_path, env=environment(PYTHONPATH=tmp_path)) == "[1]\n[0, 2] True km\n"


@pytest.mark.cluster
def test_the_repl():
    typed = "import collectives\ncollectives.run(lambda world: int(world.all_reduce(1)), 2)\n"
    assert python("-i", input=typed) == "[2, 2]\n"


def test_the_causing_exception_arrives_with_its_type_and_traceback(capsys):
    class Picky(Exception):
        def __init__(self, what, *, code):
            super().__init__(f"bad {what}")
            self.code, self.lock = code, threading.Lock()

    def work(world):
        if world.rank == 2:
            world.isend(np.zeros(1 << 22), 1)
            world.barrier(async_op=True)
            raise Picky("batch", code=7)
        time.sleep(60) if world.rank else world.recv(2)

    with pytest.raises(Picky, match=r"^bad batch$") as caught:
        collectives.run(work, 3)
    text = "".join(traceback.format_exception(caught.value))
    assert caught.value.code == 7 and "on rank 2" in text and 'raise Picky("batch", code=7)' in text
    assert "Traceback" not in capsys.readouterr().err


def test_a_thread_that_the_function_left_does_not_hold_back_its_exception():
    def work(world):
        if world.rank:
            threading.Thread(target=threading.Event().wait).start()
            raise KeyError("the cause")
        world.barrier()

    with pytest.raises(KeyError, match="the cause"):
        collectives.run(work, 2)


FAILURES = {
    r"rank 1 disagrees.*\n.*test_run.py:": (
        collectives.MismatchError,
        lambda world: world.all_reduce(np.ones(world.rank)),
    ),
    "disagree": (collectives.MismatchError, lambda world: world.gather(1, root=1 - world.rank)),
    "^ranks 0, 1": (
        collectives.DeadlockError,
        lambda world: [world, world.subgroup([0, 1])][world.rank].barrier(async_op=True) and None,
    ),
    "rank 1 was killed by SIGKILL": (
        collectives.PeerLostError,
        lambda world: os.kill(os.getpid(), signal.SIGKILL) if world.rank else world.barrier(),
    ),
    "rank 1 exited with status 3": (collectives.PeerLostError, lambda world: world.rank and sys.exit(3)),
    "rank 1 exited before": (collectives.PeerLostError, lambda world: world.rank and sys.exit()),
    "returned on rank 1 cannot be pickled": (TypeError, lambda world: world.rank and world),
}


@pytest.mark.parametrize("message", FAILURES)
@pytest.mark.cluster
def test_other_failures_are_explained(message):
    kind, work = FAILURES[message]
    with pytest.raises(kind, match=message):
        collectives.run(work, 2)


def test_bad_arguments_start_nothing():
    lock = threading.Lock()
    for fn, n, message in (
        (print, 0, "n is 0"),
        (print, 2.0, "n must be an integer"),
        (4, print, "fn must be a function"),
        (lambda world: lock, 2, "cannot be pickled"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            collectives.run(fn, n)


def test_the_ranks_end_with_a_caller_that_is_killed(program, tmp_path):
    script = program(
        """
        import collectives, os, time
        collectives.run(lambda world: (print(os.getpid()), time.sleep(60)), 2)
        """
    )
    options = {"stdout": subprocess.PIPE, "env": environment(TMPDIR=tmp_path)}
    with subprocess.Popen([sys.executable, script], **options) as caller:
        try:
            ranks = [int(caller.stdout.readline()) for _ in range(2)]
        finally:
            caller.kill()
    eventually(lambda: all(map(ended, ranks)))
