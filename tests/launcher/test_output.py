import json
import subprocess
import time

import psutil
import pytest

from launcher._output.timeline import Timeline
from tests.jobs import launch, started, succeed
from tests.launcher.support import family, living, python, read_lines, shell


@pytest.mark.cluster
def test_a_slow_reader_gets_every_line_whole_and_in_order_though_a_rank_crashes():
    source = """
        import collectives
        world = collectives.init()
        for line in range(10_000):
            print(rank, line, "x" * 200)
        world.barrier()
        os.kill(os.getpid(), signal.SIGKILL) if rank == 2 else time.sleep(60)
    """
    with started("-n", 4, *python(source)) as job:
        lines = read_lines(job.stdout, 1)
        time.sleep(2)  # the backlog fills, and the ranks are made to wait
        lines += job.stdout.read().splitlines()
        assert job.wait(60) == 137
    for rank in range(4):
        assert [line for line in lines if line[0] == str(rank)] == [f"{rank} {n} {'x' * 200}" for n in range(10_000)]


@pytest.mark.cluster
def test_ranks_wait_for_a_stuck_reader_and_a_signal_still_ends_the_job():
    with started("-n", 2, "yes") as job:
        read_lines(job.stdout, 1)
        time.sleep(1)
        assert psutil.Process(job.pid).memory_info().rss < 100e6
        job.terminate()
        assert job.wait(20) == 143


def test_long_lines_stay_whole():
    job = succeed("-n", 3, *python("[print(str(rank) * 1_000_000) for _ in range(3)]"))
    assert sorted(job.stdout.splitlines()) == [str(rank) * 1_000_000 for rank in range(3) for _ in range(3)]


def test_a_line_shows_at_once_without_pythonunbuffered():
    with started("-n", 1, *python("print('early'); time.sleep(100)"), env={"PYTHONUNBUFFERED": None}) as job:
        assert job.stdout.readline() == "early\n"


def test_odd_bytes_and_unfinished_lines_are_passed_on_promptly():
    with started("-n", 1, "cat", stdin=subprocess.PIPE, text=False, bufsize=0) as job:
        for data in b"\xff\xfe bad\n", "€".encode()[:2], b"10%\r20%\r", b"name? ":
            job.stdin.write(data)
            assert job.stdout.read(100) == data


def test_tags_mark_each_line_on_its_own_stream():
    job = succeed("-n", 2, "--tag-output", *shell("printf 'a\\n\\nb'; echo c >&2"))
    assert sorted(job.stdout.splitlines()) == ["[0] ", "[0] a", "[0] b", "[1] ", "[1] a", "[1] b"]
    assert sorted(job.stderr.splitlines()) == ["[0] c", "[1] c"]


def test_a_continued_line_has_one_tag():
    with started(
        "-n", 1, "--tag-output", *shell("printf 'name? '; read name; echo $name"), stdin=subprocess.PIPE
    ) as job:
        assert job.stdout.read(10) == "[0] name? "
        assert job.communicate("Ada\n", timeout=30)[0] == "Ada\n"


def test_a_handled_exception_shows_while_the_rank_lives_and_is_not_repeated():
    source = """
        import traceback
        try:
            1 / 0
        except ZeroDivisionError:
            traceback.print_exc()
        sys.exit(int(input()))
    """
    with started("-n", 1, *python(source), stdin=subprocess.PIPE) as job:
        assert any(line.startswith("ZeroDivisionError") for line in job.stderr)
        assert job.poll() is None
        assert job.communicate("3\n", timeout=30)[1].splitlines() == [
            "collectives: rank 0 exited with status 3.",
            "The last line that rank 0 wrote to stderr: ZeroDivisionError: division by zero",
        ]


def test_each_rank_has_a_log(tmp_path):
    folder = tmp_path / "new" / "logs"
    job = succeed(
        "-n", 3, "--tag-output", "--log-dir", folder, *shell("[ $RANK = 2 ] || (echo out $RANK; echo err >&2)")
    )
    assert sorted(job.stdout.splitlines()) == ["[0] out 0", "[1] out 1"]
    logs = {path.name: sorted(path.read_text().splitlines()) for path in folder.iterdir()}
    assert logs == {"rank-0.log": ["err", "out 0"], "rank-1.log": ["err", "out 1"], "rank-2.log": []}


def test_a_full_disk_costs_the_log_and_the_status_but_not_the_work(tmp_path):
    (tmp_path / "rank-0.log").symlink_to("/dev/full")
    job = launch("-n", 1, "--log-dir", tmp_path, *shell("echo one; sleep 0.1; echo two"))
    assert (job.returncode, job.stdout) == (1, "one\ntwo\n")
    assert job.stderr.count(f"cannot write {tmp_path}/rank-0.log: No space left on device") == 1


def test_a_log_folder_that_cannot_be_made_starts_nothing():
    job = launch("-n", 1, "--log-dir", "/dev/null/logs", "echo", "ran")
    assert (job.returncode, job.stdout) == (1, "")
    assert "/dev/null/logs" in job.stderr


def test_the_trace_loses_nothing_of_a_rank_that_is_held_up_within_a_line(tmp_path):
    timeline = Timeline(str(tmp_path / "trace.json"), print)
    events = [["clock", 0, 0, "a"], ["begin", 1, 10, "barrier", "world", "x.py:1", 0, ""], ["end", 1, 20, 0, ""]]
    line = json.dumps(events).encode() + b"\n"
    timeline.take(0, line[:30])
    timeline.take(0, line[30:])
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][-1]["name"] == "barrier"


def test_the_job_ends_when_its_reader_does():
    with started("-n", 2, "yes") as job:
        read_lines(job.stdout, 1)
        processes = family(job)
        job.stdout.close()
        assert job.wait(30) == 141
        assert (job.stderr.read(), living(processes)) == ("", [])


def test_a_full_standard_output_is_an_error():
    with open("/dev/full", "w") as full:
        job = launch("-n", 1, "echo", "x", stdout=full)
    assert job.returncode == 1
    assert "No space left on device" in job.stderr


def test_rank_0_reads_all_of_stdin_and_the_others_none():
    job = succeed("-n", 3, *shell("echo $RANK $(wc -c)"), input="x" * 2**20)
    assert sorted(job.stdout.splitlines()) == [f"0 {2**20}", "1 0", "2 0"]
