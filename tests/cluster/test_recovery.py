"""Going on, starting again and giving up, across hosts."""

import pytest

from tests.cluster.launchers import OURS
from tests.cluster.testbed import eventually

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize(
    ("way", "transport", "victim"), [("flags", "auto", 3), ("ssh", "auto", 0), ("flags", "zmq", 2)]
)
def test_survivors_on_both_hosts_shrink(launchers, way, transport, victim):
    job = launchers.run(way, "survive.py", victim, options=["--min-ranks", 3, "--transport", transport])
    assert job.lines("survivors") == [str(tuple(rank for rank in range(4) if rank != victim))] * 3
    assert f"rank {victim}" in job.stderr and "SIGKILL" in job.stderr


@pytest.mark.parametrize("way", OURS)
@pytest.mark.parametrize("loss", ["cut", "kill_all"])
def test_the_job_outlives_a_host(launchers, hosts, way, loss):
    with launchers.start(way, "survive.py", options=["--min-ranks", 2, "--host-timeout", 2]) as job:
        job.await_lines("ready", 4)
        getattr(hosts, loss)("h2")
        assert job.wait(20)[0] == 0, job.stderr
    assert job.lines("survivors") == ["(0, 1)"] * 2
    assert "h2" in job.stderr


def test_shrinking_under_srun(launchers):
    with launchers.start("srun", "survive.py", 2) as job:
        job.wait()
        eventually(lambda: not job.processes())
    assert job.lines("survivors") == ["(0, 1, 3)"] * 3


@pytest.mark.parametrize("way", OURS)
def test_a_restart_covers_every_host(launchers, tmp_path, way):
    job = launchers.run(way, "second_try.py", "after", tmp_path / "failed", options=["--max-restarts", 1])
    assert job.lines("met") == ["4"] * 4


@pytest.mark.parametrize("loss", ["cut", "kill_all"])
def test_losing_the_host_of_the_coordinator_ends_the_job(launchers, hosts, loss):
    options = ["--min-ranks", 2, "--max-restarts", 1, "--host-timeout", 2]
    with launchers.start("flags", "endless.py", options=options) as job:
        job.await_lines("ready", 4)
        getattr(hosts, loss)("h1")
        assert job.launchers[1].wait(20) != 0
        eventually(lambda: not hosts.processes("h2"))
    assert any("PeerLostError" in line and "h1" in line for line in job.stderr.splitlines()), job.stderr


@pytest.mark.parametrize("way", OURS)
def test_every_launcher_gives_the_status_of_the_cause(launchers, way):
    with launchers.start(way, "mistake.py", "kill", 3) as job:
        assert set(job.wait()) == {137}
    assert "rank 3" in job.stderr and "SIGKILL" in job.stderr
    with launchers.start(way, "mistake.py", "raise", 2) as job:
        assert set(job.wait()) == {1}
    assert "ZeroDivisionError: the program's own" in job.stderr
