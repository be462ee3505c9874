import signal
import time

import psutil
import pytest

from tests.jobs import launch, started, succeed
from tests.launcher.support import WITH_OFFSPRING, family, last_line, living, python, read_lines, shell, wait_until

JOINED = "import collectives; world = collectives.init()\n"


def joined(source):
    return python(JOINED + python(source)[-1])


@pytest.mark.parametrize("turn", [0, 2])
def test_the_status_is_that_of_the_cause_and_not_of_those_that_lost_it(turn):
    job = launch("-n", 3, *joined(f"os._exit(3) if rank == {turn} else world.barrier()"))
    assert job.returncode == 3
    assert last_line(job.stderr) == f"collectives: rank {turn} exited with status 3."


def test_a_signal_is_named():
    job = launch("-n", 2, *shell("[ $RANK = 1 ] && kill -SEGV $$; exec sleep 100"))
    assert (job.returncode, job.stderr) == (139, "collectives: rank 1 was killed by SIGSEGV.\n")


def test_the_causes_traceback_comes_last_and_once():
    source = """
        if rank == 1:
            raise ValueError("the cause")
        try:
            world.barrier()
        except collectives.PeerLostError:
            time.sleep(0.2)
            print("noise", file=sys.stderr)
            raise KeyError("a consequence") from None
    """
    job = launch("-n", 3, *joined(source))
    assert job.returncode == 1
    assert last_line(job.stderr) == "ValueError: the cause"
    assert job.stderr.count("ValueError: the cause") == 1


@pytest.mark.cluster
def test_a_traceback_that_all_share_is_printed_once_though_they_are_slow_to_exit():
    source = """
        import atexit, collectives
        atexit.register(time.sleep, 1.2)
        collectives.init().barrier()
        import no_such_module
    """
    job = launch("-n", 4, *python(source))
    assert job.stderr.count("Traceback") == 1
    assert last_line(job.stderr).startswith("ModuleNotFoundError")


def test_a_syntax_error_is_printed_once_and_last(program):
    job = launch("-n", 3, program("def f(:"))
    assert job.stderr.count("SyntaxError") == 1
    assert last_line(job.stderr).startswith("SyntaxError")


@pytest.mark.cluster
def test_an_error_without_a_traceback_comes_last_too_and_ends_ranks_that_ignore_sigterm():
    source = "trap '' TERM; [ $RANK = 0 ] && echo no data >&2 && exit 4; while sleep 0.1; do echo noise >&2; done"
    job = launch("-n", 2, *shell(source), timeout=30)
    assert job.returncode == 4
    assert last_line(job.stderr) == "The last line that rank 0 wrote to stderr: no data"


def test_a_report_is_printed_once_and_last():
    job = launch("-n", 3, *joined("world.all_reduce([0.0] * (1 + (rank == 2)))"))
    assert job.returncode == 1
    assert job.stderr.startswith("MismatchError")
    assert job.stderr.count("Error") == 1
    assert "collectives: " not in job.stderr


def test_success_waits_for_no_child_and_leaves_none():
    job = succeed("-n", 2, *shell("sleep 100 & echo $!; setsid sleep 100 & echo $!"), timeout=30)
    assert [pid for pid in map(int, job.stdout.split()) if psutil.pid_exists(pid)] == []


@pytest.mark.parametrize("victim", ["launcher", "keeper", "agent"])
def test_nothing_outlives_a_sigkill(victim):
    with started("-n", 2, *WITH_OFFSPRING) as job:
        read_lines(job.stdout, 2)
        processes = family(job)
        (keeper,) = psutil.Process(job.pid).children()
        assert len(processes) == 2 + 2 * 3
        {"launcher": job, "keeper": keeper, "agent": keeper.children()[0]}[victim].kill()
        assert job.wait(20) != 0
        wait_until(lambda: not living(processes))


@pytest.mark.parametrize(
    "wait", ["collectives.init().barrier()", "collectives.init()"], ids=["collective", "rendezvous"]
)
def test_ctrl_c_gives_130_and_leaves_nothing(wait):
    source = f"""
        import collectives, subprocess
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        child = subprocess.Popen(["sleep", "100"])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        {"collectives.init()" if "barrier" in wait else ""}
        print("up")
        {wait} if rank else time.sleep(100)
    """
    with started("-n", 3, *python(source)) as job:
        read_lines(job.stdout, 3)
        processes = family(job)
        time.sleep(0.2)
        job.send_signal(signal.SIGINT)
        assert job.wait(20) == 130
        assert living(processes) == []


def test_a_second_ctrl_c_cuts_the_grace_short():
    with started("-n", 1, "--grace", 100, *shell("trap 'echo no' INT; echo up; while :; do sleep 1; done")) as job:
        read_lines(job.stdout, 1)
        job.send_signal(signal.SIGINT)
        assert job.stdout.readline() == "no\n"
        time.sleep(0.6)
        job.send_signal(signal.SIGINT)
        assert job.wait(20) == 130


@pytest.mark.cluster
def test_after_sigterm_ranks_can_checkpoint_together():
    source = """
        def save(*_):
            time.sleep(1.5 * rank)
            print("saved", world.all_reduce(1))
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        print("up")
        time.sleep(100)
    """
    with started("-n", 2, "--max-restarts", 1, *joined(source)) as job:
        read_lines(job.stdout, 2)
        job.terminate()
        assert job.communicate(timeout=30) == ("saved 2\n" * 2, "")
        assert job.returncode == 0


@pytest.mark.parametrize(("trap", "status", "name"), [("-", 143, "SIGTERM"), ("''", 137, "SIGKILL")])
def test_sigterm_is_passed_on_and_then_the_grace_runs_out(trap, status, name):
    program = shell(f"trap {trap} TERM; echo up; exec sleep 100")
    with started("-n", 1, "--grace", 0.3, "--max-restarts", 1, *program) as job:
        read_lines(job.stdout, 1)
        job.terminate()
        assert job.wait(8) == status
        assert job.stderr.read() == f"collectives: rank 0 was killed by {name} after the job got SIGTERM.\n"


def test_user_signals_are_passed_on():
    source = """
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {signal.SIGUSR1, signal.SIGUSR2})
        print("up")
        for _ in wanted:
            print(signal.sigwait(wanted).name)
    """
    with started("-n", 2, *python(source)) as job:
        read_lines(job.stdout, 2)
        for number in signal.SIGUSR1, signal.SIGUSR2:
            job.send_signal(number)
            assert read_lines(job.stdout, 2) == [number.name] * 2
        assert job.wait(20) == 0


def test_nohup_is_respected():
    ignore = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    with started("-n", 1, *shell("echo up; sleep 0.5"), **ignore) as job:
        read_lines(job.stdout, 1)
        job.send_signal(signal.SIGHUP)
        assert job.wait(20) == 0


def test_a_stall_and_sigquit_are_reported_and_the_job_goes_on(program, tmp_path):
    path = program("""
        import os, sys, time, collectives
        def dawdle():
            while not os.path.exists(sys.argv[1]):
                time.sleep(0.05)
        world = collectives.init()
        if world.rank == 1:
            dawdle()
        world.barrier()
    """)
    with started("-n", 2, "--stall-warning", 0.5, path, tmp_path / "go") as job:
        assert any("program.py:9" in line and "barrier" in line for line in job.stderr)
        job.send_signal(signal.SIGQUIT)
        assert any("dawdle" in line for line in job.stderr)
        (tmp_path / "go").touch()
        assert job.wait(20) == 0


def test_ranks_may_close_or_exit_right_after_a_barrier_or_a_send():
    source = """
        for turn in range(200):
            with world.subgroup([0, 1]) as pair:
                pair.barrier()
                assert (pair.send(turn, 0) if rank else pair.recv(1)) in (None, turn)
        world.send([7] * 100_000, 0) if rank else (time.sleep(0.5), print(world.recv(1).sum()))
    """
    job = succeed("-n", 2, "--stall-warning", 0, *joined(source))
    assert (job.stdout, job.stderr) == ("700000\n", "")


def test_survivors_finish_the_job():
    source = """
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            world.barrier()
        except collectives.PeerLostError:
            print(world.shrink().all_reduce(1))
    """
    job = succeed("-n", 3, "--min-ranks", 2, *joined(source))
    assert job.stdout == "2\n2\n"
    assert job.stderr.splitlines() == [
        "collectives: rank 1 was killed by SIGKILL. The job goes on with 2 of its 3 ranks.",
        "collectives: the job finished without rank 1.",
    ]


def test_a_survivor_that_does_not_recover_fails_the_job():
    job = launch("-n", 3, "--min-ranks", 1, *joined("os._exit(3) if rank == 2 else rank and world.recv(2)"))
    assert job.returncode == 3
    assert job.stderr.count("PeerLostError") == 1


def test_too_few_survivors_fail_the_job():
    job = launch("-n", 3, "--min-ranks", 2, *shell("[ $RANK = 0 ] && exec sleep 100; exit 6"))
    assert job.returncode == 6
    assert "which leaves 1, and --min-ranks is 2" in job.stderr


def test_a_restart_is_a_new_job_that_knows_its_number():
    source = """
        import json
        attempt = int(os.environ["COLLECTIVES_ATTEMPT"])
        if rank == 0:
            print(attempt, json.loads(os.environ["COLLECTIVES_JOB"])["secret"])
        world.barrier()
        sys.exit(rank if attempt < 2 else 0)
    """
    job = succeed("-n", 2, "--max-restarts", 5, *joined(source))
    attempts, secrets = zip(*map(str.split, job.stdout.splitlines()), strict=True)
    assert attempts == ("0", "1", "2")
    assert len(set(secrets)) == 3
    assert last_line(job.stderr) == "collectives: starting the job again (restart 2 of 5)."


def test_restarts_run_out_and_leave_nothing_for_the_next_attempt(tmp_path):
    source = "[ -f pid ] && kill -0 $(cat pid) && exit 99; setsid sleep 100 & echo $! > pid; exit 1$COLLECTIVES_ATTEMPT"
    assert launch("-n", 1, "--max-restarts", 2, *shell(source), cwd=tmp_path).returncode == 12
