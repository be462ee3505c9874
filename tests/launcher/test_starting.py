import json
import os
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.jobs import environment, launch, started, succeed
from tests.launcher.support import family, listening, python, read_lines, shell, wait_until

SUM = "import collectives; print(collectives.init().all_reduce(int(sys.argv[1]) if sys.argv[1:] else 1))"


def test_each_rank_is_told_its_place():
    job = succeed(
        "-n", 3, *shell("echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $MASTER_ADDR $COLLECTIVES_ATTEMPT")
    )
    assert sorted(job.stdout.splitlines()) == [f"{rank} 3 {rank} 3 127.0.0.1 0" for rank in range(3)]


def test_the_master_port_is_free_for_the_program():
    source = """
        import socket
        if rank == 0:
            socket.socket().bind((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
        print(os.environ["MASTER_PORT"])
    """
    first, second = succeed("-n", 2, *python(source)).stdout.split()
    assert first == second


def test_ranks_count_within_their_role():
    source = """
        import collectives
        group = collectives.init()
        print(group.everyone.rank, group.role, rank, os.environ["WORLD_SIZE"], group.rank, group.size)
    """
    job = succeed("--role", "MS_WORKER=1", "--role", "MS_SERVER=2", *python(source))
    assert sorted(job.stdout.splitlines()) == ["0 MS_WORKER 0 1 0 1", "1 MS_SERVER 0 2 0 2", "2 MS_SERVER 1 2 1 2"]


def test_a_program_runs_as_mindspore(program):
    path = program("import sys, collectives, mindspore; print(mindspore.Tensor is collectives.Tensor, sys.argv[1:])")
    assert succeed("-n", 1, "--as", "mindspore", path, "-x").stdout == "True ['-x']\n"


def test_the_flag_overrules_the_transport_variable():
    show = shell("echo $COLLECTIVES_JOB")
    for flags, expected in ([], "zmq"), (["--transport", "tcp"], "tcp"):
        job = succeed("-n", 1, *flags, *show, env={"COLLECTIVES_TRANSPORT": "zmq"})
        assert json.loads(job.stdout)["transport"] == expected


@pytest.mark.cluster
def test_eight_jobs_at_once_get_their_own_results():
    with ExitStack() as stack:
        jobs = [stack.enter_context(started("-n", 2, *python(SUM), number)) for number in range(8)]
        assert [job.communicate(timeout=90)[0] for job in jobs] == [f"{2 * number}\n" * 2 for number in range(8)]


@pytest.mark.parametrize("ranks", ["-n 2", "--nnodes 2 --nproc-per-node 1"])
def test_a_taken_port_fails_at_once_by_name(ranks, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        job = launch(*ranks.split(), "--master-port", port, "true", timeout=20, env={"XDG_CACHE_HOME": tmp_path})
    assert job.returncode == 1
    assert job.stderr == f"collectives: cannot listen on port {port} of 127.0.0.1: Address already in use\n"


@pytest.mark.parametrize("address", ["::1", "[::1]"])
def test_the_coordinator_may_be_at_ipv6_loopback(address):
    if not socket.has_dualstack_ipv6():
        pytest.skip("IPv6 is off")
    job = succeed("-n", 2, "--master-addr", address, *python(SUM + "; print(os.environ['MASTER_ADDR'])"))
    assert sorted(job.stdout.split()) == ["2", "2", "::1", "::1"]


def limit_files(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.cluster
def test_a_low_soft_limit_on_files_is_raised():
    job = succeed("-n", 16, "--transport", "tcp", *python(SUM), preexec_fn=limit_files(64, 96))
    assert job.stdout == "16\n" * 16


def test_a_low_hard_limit_says_how_many_are_needed():
    job = launch("-n", 16, "true", preexec_fn=limit_files(64, 64))
    assert job.returncode == 1
    assert "16 ranks need 96 open files" in job.stderr
    job = launch("-n", 16, "--transport", "zmq", "true", preexec_fn=limit_files(64, 96))
    assert "16 ranks need 112 open files" in job.stderr


def test_one_host_needs_no_name_lookup_and_leaves_a_long_tmpdir_empty(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'no such host'")
    folder = tmp_path / ("t" * 200)
    folder.mkdir()
    assert succeed("-n", 2, *python(SUM), env={"PYTHONPATH": tmp_path, "TMPDIR": folder}).stdout == "2\n2\n"
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    "start",
    [[Path(sys.executable).with_name("collectives")], [sys.executable, "-m", "collectives"]],
    ids=["command", "module"],
)
def test_a_launcher_py_beside_the_script_is_the_users_own(start, program, tmp_path):
    program("mine = True", "launcher.py")
    program("import collectives, launcher; print(collectives.init().size, launcher.mine)", "train.py")
    command = [*start, "run", "-n", "2", "train.py"]
    job = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=60)
    assert job.stdout == "2 True\n" * 2


def test_ranks_share_the_cores_that_we_may_use():
    cores = os.sched_getaffinity(0)
    show, unset = shell("echo $OMP_NUM_THREADS"), {"OMP_NUM_THREADS": None}
    assert succeed("-n", 1, *show, env=unset).stdout == f"{len(cores)}\n"
    confined = succeed("-n", 3, *show, env=unset, preexec_fn=lambda: os.sched_setaffinity(0, [min(cores)]))
    assert confined.stdout == "1\n" * 3
    assert succeed("-n", 1, *show, env={"OMP_NUM_THREADS": 7}).stdout == "7\n"


@pytest.mark.parametrize(("name", "status"), [("missing.py", 2), ("no-such-program", 127)])
def test_a_missing_program_is_named_once(name, status):
    job = launch("-n", 4, name)
    assert job.returncode == status
    assert job.stderr.count(name) == 1


def test_a_file_that_cannot_be_run_is_explained(program, tmp_path):
    job = launch("-n", 2, program("text", "notes.txt"))
    assert job.returncode == 126
    assert job.stderr.count("Permission denied") == 1
    assert "write ./notes.txt" in launch("-n", 1, "notes.txt", cwd=tmp_path).stderr


def test_closed_standard_streams_do_no_harm(tmp_path):
    succeed("-n", 2, *shell(f"cat; echo lost; touch {tmp_path}/$RANK"), preexec_fn=lambda: os.closerange(0, 3))
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]


def test_a_rank_that_never_calls_init_is_named_at_the_limit():
    job = launch(
        "-n", 2, "--rendezvous-timeout", 0.5, *python("import collectives; time.sleep(60 * rank); collectives.init()")
    )
    assert job.returncode == 1
    assert job.stderr.count("JobTimeoutError") == 1
    assert "rank 1" in job.stderr.partition("JobTimeoutError")[2]


def test_one_host_listens_on_loopback_only_and_shrugs_off_outsiders(transport):
    source = """
        import collectives, json
        if rank == 0:
            print(json.loads(os.environ["COLLECTIVES_JOB"])["secret"])
            input()
        print(collectives.init().all_reduce(1))
    """
    with (
        started("-n", 2, "--transport", transport, *python(source), stdin=subprocess.PIPE) as job,
        ExitStack() as stack,
    ):
        (secret,) = read_lines(job.stdout, 1)
        # The coordinator, and rank 1 as it waits for rank 0.
        wait_until(lambda: len(listening(job)) >= (1 if transport == "auto" else 2))
        assert not [process for process in family(job) if secret in " ".join(process.cmdline())]
        for address, port in listening(job):
            assert address == "127.0.0.1"
            socket.create_connection((address, port)).close()
            for junk in b"", b"GET / HTTP/1.0\r\n\r\n", b"\xff" * 200:
                stack.enter_context(socket.create_connection((address, port))).sendall(junk)
        assert job.communicate("\n", timeout=60) == ("2\n2\n", "")


def test_every_listener_keeps_to_the_port_range():
    source = "import collectives; rank or input(); print(collectives.init().all_reduce(1))"
    flags = "--transport", "tcp", "--port-range", "23400-23440"
    with started("-n", 3, *flags, *python(source), stdin=subprocess.PIPE) as job:
        wait_until(lambda: len(listening(job)) == 3)
        assert all(23400 <= port <= 23440 for _, port in listening(job))
        assert job.communicate("\n", timeout=60)[0] == "3\n" * 3
