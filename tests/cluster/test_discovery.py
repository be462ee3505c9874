"""How a rank finds its job. Jobs here get srun's variables from the test, and so need no Slurm."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from collectives import JobTimeoutError
from collectives._control.bootstrap.discovery import find_job, foreign_place
from collectives._control.bootstrap.stores import FolderStore, exchange_on
from collectives._control.job import Job
from tests.cluster.launchers import PROGRAMS
from tests.cluster.testbed import finish
from tests.jobs import environment, succeed

TORCH = "RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=1"
PMI = "PMI_RANK=2 PMI_SIZE=3 PMI_FD=999"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=x PMIX_RANK=3"
BATCH = "SLURM_JOB_ID=1 SLURM_PROCID=4 SLURM_NTASKS=5"
STEP = f"{BATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=5"


@pytest.fixture
def given(monkeypatch):
    """Makes "A=1 B=2" the whole environment."""
    return lambda text: monkeypatch.setattr(os, "environ", dict(word.split("=") for word in text.split()))


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ("", None),
        (BATCH, None),
        (STEP, ("srun", 4, 5)),
        (f"{STEP} {OPEN_MPI}", ("openmpi", 3, 4)),
        (f"{STEP} {PMI}", ("pmi", 2, 3)),
        (f"{STEP} {PMI} {TORCH}", ("torchrun", 1, 2)),
        (f"{STEP} PMI_RANK=4 PMI_SIZE=5", ("srun", 4, 5)),
        (f"{PMI} {TORCH} RANK=0 WORLD_SIZE=1", ("pmi", 2, 3)),
        (f"{STEP} {TORCH} RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=none", None),
    ],
)
def test_the_innermost_launcher_counts(given, variables, place):
    given(variables)
    assert foreign_place() == place


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("RANK=0 WORLD_SIZE=2", "WORLD_SIZE=2 says .* without MASTER_ADDR, MASTER_PORT"),
        ("PMI_RANK=0 PMI_SIZE=2", "without PMI_FD"),
        ("PMIX_RANK=1", "no way to meet"),
        (PMI, "cannot talk to its launcher through PMI_FD=999"),
        (f"{STEP} SLURM_PROCID=5", "SLURM_PROCID=5 and SLURM_STEP_NUM_TASKS=5 name no rank"),
        (f"{PMI} PMI_SIZE=2000", "at most 1,024 ranks"),
        (f"{PMI} COLLECTIVES_PORT_RANGE=9", "COLLECTIVES_PORT_RANGE: '9' is no range"),
        (f"{PMI} COLLECTIVES_HOST_TIMEOUT=soon", "COLLECTIVES_HOST_TIMEOUT: 'soon' is not a number"),
        (f"{STEP} COLLECTIVES_SHARED_FOLDER=/dev/null/x", "COLLECTIVES_SHARED_FOLDER names another"),
        ("COLLECTIVES_TRANSPORT=udp", "'udp' is no transport"),
    ],
)
def test_a_rank_that_cannot_meet_the_others_raises(given, variables, message):
    given(variables)
    with pytest.raises((RuntimeError, ValueError, OSError), match=message):
        find_job()


def test_our_launcher_comes_first_and_a_nested_job_is_a_new_place(given):
    outer, inner = Job(1, 2, "tcp://127.0.0.1:1", "outer"), Job(0, 3, "tcp://127.0.0.1:2", "inner")
    given(f"{STEP} {TORCH}")
    os.environ |= outer.to_variables()
    assert find_job() == outer
    assert find_job(timeout=5).rendezvous_timeout == 5
    os.environ["COLLECTIVES_JOINED"] = "1" + os.environ["COLLECTIVES_JOINED"]  # as a child sees it
    with pytest.raises(RuntimeError, match="cannot take its parent's place"):
        find_job()
    os.environ |= inner.to_variables()
    assert find_job() == inner


def test_a_child_does_not_take_the_place_of_its_parent():
    assert succeed("-n", 2, PROGRAMS / "parent.py").stdout == "met 2\n" * 2


def exchange(folder, rank, size, limit=20):
    return exchange_on(FolderStore(str(folder), "job"), rank, size, f"from {rank}", ", ".join, limit)


def test_an_exchange_ignores_what_an_earlier_one_left(tmp_path):
    store = FolderStore(str(tmp_path), "job")
    store.put("call", "stale")
    store.put("stale-1", "ticket from the dead")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda rank: [exchange(tmp_path, rank, 3) for _ in range(5)], [2, 1, 0])
        assert list(answers) == [["from 0, from 1, from 2"] * 5] * 3
    assert {path.name for path in tmp_path.iterdir()} <= {"job-stale-1"}


def test_an_exchange_names_the_missing_ranks_to_all(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        for result in [pool.submit(exchange, tmp_path, rank, 4, limit=0.5) for rank in (2, 0)]:
            with pytest.raises(JobTimeoutError, match=r"ranks 1, 3 did not call .* every host must share") as caught:
                result.result()
            assert caught.value.ranks == [1, 3]
    assert not list(tmp_path.iterdir())


def step(folder, *arguments, variables=({}, {})):
    """Run one rank for each entry of `variables`, as srun would."""
    common = {"SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2, "COLLECTIVES_SHARED_FOLDER": folder}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        ranks = []
        for rank, own in enumerate(variables):
            env = environment(**common, **own, SLURM_PROCID=rank)
            ranks.append(stack.enter_context(subprocess.Popen([sys.executable, *arguments], env=env, **pipes)))
            stack.callback(ranks[-1].kill)
        # The coordinator holds rank 0's stderr, so this also waits for its end.
        return [finish(rank, 30) for rank in ranks]


def test_ranks_meet_through_a_folder_and_share_their_settings(tmp_path):
    source = "import collectives; world = collectives.init(); print(world.all_gather(world.rank), world.transport)"
    ranks = step(tmp_path, "-c", source, variables=[{"COLLECTIVES_TRANSPORT": "zmq"}, {}])
    assert [(rank.returncode, rank.stdout, rank.stderr) for rank in ranks] == [(0, "[0 1] zmq\n", "")] * 2
    assert not list(tmp_path.iterdir())


def test_a_mistake_is_explained_once_without_our_launcher(tmp_path):
    ranks = step(tmp_path, PROGRAMS / "mistake.py", "shape", "1")
    assert all(rank.returncode for rank in ranks)
    assert "".join(rank.stderr for rank in ranks).count("MismatchError") == 1


def test_a_rank_that_cannot_start_tells_the_others(tmp_path):
    source = "from collectives._control.bootstrap.discovery import find_job; find_job()"
    for rank in step(tmp_path, "-c", source, variables=[{}, {"COLLECTIVES_INTERFACE": "nope0"}]):
        assert "the job cannot start: rank 1: " in rank.stderr and "no working interface 'nope0'" in rank.stderr
