"""One launcher for each node, all on loopback."""

import signal
import socket
import struct
from contextlib import ExitStack

import pytest

from tests.jobs import launch, started
from tests.launcher.support import (
    TOKEN,
    WITH_OFFSPRING,
    family,
    last_line,
    listening,
    living,
    python,
    read_lines,
    shell,
    wait_until,
)


@pytest.fixture
def port():
    """A launcher can listen there, but the system gives it to nobody else while we hold it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def node(port):
    """Starts the launcher of one node."""
    with ExitStack() as stack:

        def start(index, *arguments, ranks=1, nodes=2, env=TOKEN):
            flags = "--nnodes", nodes, "--node_rank", index, "--nproc_per_node", ranks, "--master-port", port
            return stack.enter_context(started(*flags, *arguments, env=env))

        yield start


def ending(launcher):
    stdout, stderr = launcher.communicate(timeout=60)
    return launcher.returncode, stdout, stderr


@pytest.mark.cluster
def test_nodes_start_in_any_order_with_any_numbers_of_ranks(node):
    program = python("import collectives; print(rank, os.environ['LOCAL_RANK'], collectives.init().all_reduce(rank))")
    launchers = {index: node(index, *program, ranks=ranks, nodes=3) for index, ranks in [(2, 1), (1, 2), (0, 1)]}
    lines = {index: sorted(ending(launcher)[1].splitlines()) for index, launcher in launchers.items()}
    assert lines == {0: ["0 0 6"], 1: ["1 0 6", "2 1 6"], 2: ["3 0 6"]}
    assert [launcher.returncode for launcher in launchers.values()] == [0, 0, 0]


def test_nodes_at_an_endpoint_need_no_numbers(port):
    def flags(name):
        return "--nnodes=3", "--rdzv_backend=c10d", f"--rdzv_endpoint=localhost:{port}", f"--rdzv_id={name}"

    with ExitStack() as stack:
        launchers = [stack.enter_context(started(*flags(7), *shell("echo $RANK"), env=TOKEN)) for _ in range(2)]
        wait_until(lambda: any(map(listening, launchers)))
        assert "it has --rdzv-id 7, and this node has --rdzv-id 8" in launch(*flags(8), "true", env=TOKEN).stderr
        launchers.append(stack.enter_context(started(*flags(7), *shell("echo $RANK"), env=TOKEN)))
        assert sorted(map(ending, launchers)) == [(0, f"{rank}\n", "") for rank in range(3)]


def test_on_loopback_a_private_file_stands_in_for_the_token(node, tmp_path):
    env = {"COLLECTIVES_TOKEN": None, "XDG_CACHE_HOME": tmp_path}
    launchers = [node(index, "true", env=env) for index in range(2)]
    assert [ending(launcher) for launcher in launchers] == [(0, "", "")] * 2
    (path,) = (tmp_path / "collectives").iterdir()
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    assert "other users have access" in ending(node(0, "true", env=env))[2]


@pytest.mark.parametrize(("token", "complaint"), [(None, "need a shared secret"), ("short", "16 characters")])
def test_a_missing_or_short_token_comes_with_a_recipe(token, complaint):
    job = launch(
        "--nnodes", 2, "--nproc-per-node", 1, "--master-addr", "head", "true", env={"COLLECTIVES_TOKEN": token}
    )
    assert job.returncode == 2
    assert complaint in job.stderr
    assert "export COLLECTIVES_TOKEN=" in job.stderr


@pytest.mark.parametrize(("index", "missing"), [(0, "node 1 (ranks 2, 3"), (1, "node 0 (ranks 0, 1")])
def test_a_node_that_never_arrives_is_named_at_the_limit(node, index, missing):
    status, _, stderr = ending(node(index, "--rendezvous-timeout", 0.5, "true", ranks=2))
    assert status == 1
    assert stderr.startswith(f"JobTimeoutError: after 0.5 s, the job still waits for {missing}")


@pytest.mark.parametrize("index", [0, 1])
def test_ctrl_c_ends_the_wait_for_other_nodes(node, index):
    launcher = node(index, "true")
    wait_until(lambda: family(launcher))
    launcher.send_signal(signal.SIGINT)
    status, _, stderr = ending(launcher)
    assert status == 130
    assert "Traceback" not in stderr


@pytest.mark.cluster
def test_outsiders_and_wrong_nodes_are_turned_away_and_the_job_runs(node, port):
    head = node(0, "echo", "ran")
    assert wait_until(lambda: listening(head)) == {("127.0.0.1", port)}
    with ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        for junk in b"GET / HTTP/1.0\r\n\r\n", struct.pack("!II", 2**32 - 1, 9), struct.pack("!II", 2, 0) + b"[]":
            with socket.create_connection(("127.0.0.1", port), timeout=20) as outsider:
                outsider.sendall(junk)
                assert len(outsider.makefile("rb").read()) < 100  # a greeting, and then the end
        assert (
            "the same COLLECTIVES_TOKEN" in ending(node(1, "true", env={"COLLECTIVES_TOKEN": "another job's token"}))[2]
        )
        assert "it has --nnodes 2, and this node has --nnodes 3" in ending(node(1, "true", nodes=3))[2]
        assert ending(node(1, "echo", "ran")) == ending(head) == (0, "ran\n", "")


def test_a_node_rank_cannot_be_taken_twice(node):
    launchers = [node(index, *WITH_OFFSPRING) for index in range(2)]
    read_lines(launchers[1].stdout, 1)
    assert "--node-rank 1 is taken" in ending(node(1, "true"))[2]
    assert [launcher.poll() for launcher in launchers] == [None, None]


def test_every_node_ends_with_the_causes_status(node):
    head, other = (node(index, *shell("[ $RANK = 1 ] && exit 7; exec sleep 100")) for index in range(2))
    for launcher in head, other:
        status, _, stderr = ending(launcher)
        assert status == 7
        assert "rank 1 exited with status 7" in stderr


def test_a_program_missing_on_one_node_fails_all(node):
    head, other = node(0, "true"), node(1, "missing.py")
    assert ending(head) == ending(other)
    assert head.returncode == 2


@pytest.mark.parametrize("index", [0, 1])
def test_a_signal_to_any_node_stops_the_job(node, index):
    launchers = [node(index, *WITH_OFFSPRING) for index in range(2)]
    for launcher in launchers:
        read_lines(launcher.stdout, 1)
    launchers[index].terminate()
    assert [ending(launcher)[0] for launcher in launchers] == [143, 143]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "silent"])
@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.cluster
def test_a_lost_node_is_named(node, lost, how):
    launchers = [node(index, "--host-timeout", 1.5, *WITH_OFFSPRING) for index in range(2)]
    for launcher in launchers:
        read_lines(launcher.stdout, 1)
    survivor = launchers[1 - lost]
    processes = family(survivor)
    launchers[lost].send_signal(how)
    status, _, stderr = ending(survivor)
    assert (status, living(processes)) == (1, [])
    assert last_line(stderr).startswith(f"PeerLostError: host {socket.gethostname()} (node {lost})")


@pytest.mark.cluster
def test_the_job_outlives_a_node_with_min_ranks(node):
    source = """
        import collectives
        world = collectives.init()
        print("up")
        try:
            time.sleep(100) if rank == 2 else world.barrier()
        except collectives.PeerLostError:
            print(world.shrink().all_reduce(1))
    """
    head, other = node(0, "--min-ranks", 2, *python(source), ranks=2), node(1, *python(source))
    read_lines(other.stdout, 1)
    read_lines(head.stdout, 2)
    other.kill()
    status, stdout, stderr = ending(head)
    assert (status, stdout) == (0, "2\n2\n")
    assert last_line(stderr) == "collectives: the job finished without rank 2."


@pytest.mark.cluster
def test_a_restart_takes_in_all_nodes_and_waits_for_a_lost_one(node):
    program = shell("echo $COLLECTIVES_ATTEMPT; case $COLLECTIVES_ATTEMPT in 0) exit $RANK;; 1) exec sleep 100;; esac")
    head, other = (node(index, "--max-restarts", 2, *program) for index in range(2))
    assert read_lines(other.stdout, 2) == ["0", "1"]
    other.kill()
    assert any("still waits" in line for line in head.stderr)
    assert ending(node(1, *program))[:2] == (0, "2\n")
    assert ending(head)[:2] == (0, "0\n1\n2\n")
