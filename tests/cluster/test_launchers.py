"""One script under every launcher."""

import sys
from sysconfig import get_path

import pexpect
import pytest

from tests.benchmarks.peers import NAMES, peer
from tests.cluster.launchers import FOREIGN, OURS, PROGRAMS, TOKEN, TORCHRUN
from tests.cluster.testbed import eventually
from tests.jobs import COMMAND, ROOT, environment, succeed

pytestmark = pytest.mark.cluster

IN_BLOCKS = ["0 h1 0/2", "1 h1 1/2", "2 h2 0/2", "3 h2 1/2"]
IN_TURN = ["0 h1 0/2", "1 h2 0/2", "2 h1 1/2", "3 h2 1/2"]
WITHOUT_TORCHRUN = FOREIGN[:-1]  # each of its processes takes seconds to load torch


@pytest.fixture(scope="module")
def bits_on_one_host():
    lines = succeed("-n", 4, PROGRAMS / "same_bits.py").stdout.splitlines()
    return sorted(line.removeprefix("bits ") for line in lines if line.startswith("bits "))


@pytest.mark.parametrize("way", [*OURS, *FOREIGN])
def test_two_hosts_give_the_bits_of_one(launchers, hosts, way, bits_on_one_host):
    job = launchers.run(way, "same_bits.py")
    assert job.lines("bits") == bits_on_one_host
    assert job.lines("place") == [f"{place} auto" for place in IN_BLOCKS]
    assert not list(hosts.folder.glob("shared/*"))


@pytest.mark.parametrize("way", ["srun", "mpich", "openmpi"])
def test_ranks_dealt_in_turn(launchers, way, bits_on_one_host):
    job = launchers.run(way, "same_bits.py", in_turn=True)
    assert job.lines("bits") == bits_on_one_host
    assert job.lines("place") == [f"{place} auto" for place in IN_TURN]


@pytest.mark.parametrize(("way", "transport"), [("flags", "tcp"), ("ssh", "zmq"), ("srun", "zmq")])
def test_other_transports_on_uneven_hosts(launchers, way, transport, bits_on_one_host):
    job = launchers.run(way, "same_bits.py", counts=(3, 1), env={"COLLECTIVES_TRANSPORT": transport})
    assert job.lines("bits") == bits_on_one_host
    assert job.lines("place") == [f"{place} {transport}" for place in ("0 h1 0/3", "1 h1 1/3", "2 h1 2/3", "3 h2 0/1")]


DIAGNOSES = [
    ("shape", 3, "MismatchError", "all_reduce(float32[3], sum)"),
    ("cycle", 0, "DeadlockError", "mistake.py:"),
    ("two roots", 0, "MismatchError", "broadcast("),
    ("exit", 0, "PeerLostError", "rank 0"),
    ("exit", 3, "PeerLostError", "rank 3"),
]


@pytest.mark.parametrize("way", [*OURS, *FOREIGN])
def test_mistakes_are_explained_once(launchers, way):
    for mistake, culprit, error, detail in DIAGNOSES[: 1 if way == "torchrun" else None]:
        with launchers.start(way, "mistake.py", mistake, culprit) as job:
            assert any(job.wait()), mistake
            eventually(lambda: not job.processes())
        assert 1 <= job.stderr.count(f"{error}:") <= len(job.launchers), job.stderr
        assert detail in job.stderr


@pytest.mark.parametrize("way", WITHOUT_TORCHRUN)
@pytest.mark.parametrize("culprit", [0, 3])
def test_a_killed_rank_ends_the_job_and_its_coordinator(launchers, way, culprit):
    with launchers.start(way, "mistake.py", "kill", culprit) as job:
        assert any(job.wait(20))
        eventually(lambda: not job.processes())
    if way.startswith("srun"):  # it leaves the others running, where mpiexec stops them and says why itself
        assert f"PeerLostError: rank {culprit}" in job.stderr


@pytest.mark.parametrize("way", WITHOUT_TORCHRUN)
def test_a_child_does_not_take_the_place_of_its_parent(launchers, way):
    assert launchers.run(way, "parent.py", counts=(1, 1)).lines("met") == ["2"] * 2


@pytest.mark.parametrize("way", ["srun", "srun-pmi2"])
def test_a_rank_that_never_calls_init(launchers, program, tmp_path, way):
    script = program("""
        import os, sys, time, collectives, collectives._core.world
        os.mkdir(f"{sys.argv[1]}/{os.environ['SLURM_PROCID']}")
        while len(os.listdir(sys.argv[1])) < 4:  # or a rank that is slow to start would be named too
            time.sleep(0.01)
        if os.environ["SLURM_PROCID"] != "2":
            collectives.init()
    """)
    (started := tmp_path / "started").mkdir()
    with launchers.start(way, script, started, env={"COLLECTIVES_RENDEZVOUS_TIMEOUT": 1.5}) as job:
        assert any(job.wait(20))
    who = "rank 2 did not call" if way == "srun" else "not all of the 4 ranks called"
    assert f"JobTimeoutError: {who} collectives.init() within 1.5 s" in job.stderr


def test_torchrun_restarts_after_a_failure_in_the_middle_of_the_exchange(launchers, tmp_path):
    command = [*TORCHRUN, "--master-addr=127.0.0.1", "--nproc-per-node=3", "--max-restarts=1"]
    command += [PROGRAMS / "second_try.py", "before", tmp_path / "failed"]
    with launchers.start_commands([("h0", command)]) as job:
        assert job.succeed(100).lines("met") == ["3"] * 3
        eventually(lambda: not job.processes())


def test_torchrun_restarts_on_two_hosts(launchers, tmp_path):
    arguments = "second_try.py", "after", tmp_path / "failed"
    job = launchers.run("torchrun", *arguments, counts=(1, 1), options=["--max-restarts=2"])
    assert job.lines("met") == ["2"] * 2


def test_the_variables_of_torchrun_alone(launchers):
    variables = ["WORLD_SIZE=2", "MASTER_ADDR=h1", "MASTER_PORT=29500"]
    commands = [
        (host, ["env", f"RANK={rank}", *variables, sys.executable, PROGRAMS / "meet.py"])
        for rank, host in enumerate(["h1", "h2"])
    ]
    with launchers.start_commands(commands) as job:
        assert job.succeed().lines("met") == ["2"] * 2


def test_a_batch_script_is_alone_and_mpiexec_within_a_step_is_not(launchers, hosts, slurm, tmp_path):
    meet = f"{sys.executable} {PROGRAMS / 'meet.py'}"
    script = f"{meet}; srun {meet}; srun -N1 -n1 {peer('mpich').mpiexec} -launcher fork -hosts localhost -n 3 {meet}"
    variables = {**slurm, "COLLECTIVES_SHARED_FOLDER": tmp_path}
    output = tmp_path / "output"
    hosts.succeed("h1", "sbatch", "-N2", "-n2", "-o", output, "--wrap", f"{script}; echo end", env=variables)
    eventually(lambda: output.exists() and "end" in output.read_text(), 40)
    assert [line for line in output.read_text().splitlines() if "met" in line] == ["met 1"] + ["met 2"] * 2 + [
        "met 3"
    ] * 3


def test_the_shell_of_srun_pty_is_alone_and_its_advice_works(hosts, slurm, tmp_path):
    meet = f"{sys.executable} {PROGRAMS / 'meet.py'}"

    def on_a_terminal(*words):
        first, *rest = hosts.command("h1", "srun", "-N1", "-n3", "--pty", *words)
        variables = environment(**slurm, COLLECTIVES_SHARED_FOLDER=tmp_path)
        return pexpect.spawn(first, rest, env=variables, encoding="utf-8", timeout=40)

    with on_a_terminal("bash", "--norc") as shell:
        shell.sendline(meet)
        shell.expect(r"world of one.*To start them all: (.*) python PROGRAM\s+met 1")
        shell.sendline(f"{shell.match[1]} {meet}; exit")
        shell.expect(pexpect.EOF)
        assert shell.before.count("met 3") == 3
    with on_a_terminal("sh", "-c", f"{meet}; true") as every_task:
        every_task.expect("met 3")


def test_the_components_of_a_heterogeneous_job_meet(hosts, slurm, tmp_path):
    meet = sys.executable, PROGRAMS / "meet.py"
    command = "salloc", "-N2", "-n4", "srun", "-N1", "-n2", *meet, ":", "-N1", "-n1", *meet
    assert hosts.succeed("h1", *command, env=slurm | {"COLLECTIVES_SHARED_FOLDER": tmp_path}).stdout == "met 3\n" * 3


def test_a_line_for_torchrun_on_each_host(launchers):
    flags = "--nnodes=2", "--nproc_per_node=2", "--rdzv_id=1", "--rdzv_backend=c10d", "--rdzv_endpoint=h2"
    commands = [(host, [*COMMAND, "run", *flags, PROGRAMS / "meet.py"]) for host in ("h1", "h2")]
    with launchers.start_commands(commands, {"COLLECTIVES_TOKEN": TOKEN}) as job:
        assert job.succeed().lines("met") == ["4"] * 4


@pytest.mark.parametrize("name", NAMES)
def test_a_program_that_uses_mpi4py_too(launchers, program, name):
    """With no shared folder. MPI's Python borrows our packages."""
    script = program("""
        import os
        from mpi4py import MPI
        import collectives
        os.write(1, f"met {collectives.init().all_reduce(1)} {MPI.COMM_WORLD.allreduce(1)}\\n".encode())
    """)
    mpiexec, python = peer(name)
    command = [mpiexec, *["--allow-run-as-root", "--oversubscribe"] * (name == "openmpi"), "-n", 2, python, script]
    variables = {"COLLECTIVES_SHARED_FOLDER": "/dev/null/none", "PYTHONPATH": f"{ROOT}:{get_path('platlib')}"}
    with launchers.start_commands([("h1", command)], variables) as job:
        assert job.succeed().lines("met") == ["2 2"] * 2
