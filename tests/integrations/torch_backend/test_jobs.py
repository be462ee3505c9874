"""The torch.distributed backend, in real jobs. torch asks the DNS server, so they run on the loopback-only host."""

import re
import sys
from pathlib import Path

import pytest

from tests.cluster.testbed import finish
from tests.jobs import COMMAND, ROOT

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(300)]

HERE = Path(__file__).parent
EXAMPLE = ROOT / "docs/examples/torch_ddp.py"
AGAIN = HERE / "programs/again.py"
PYTEST = ("-m", "pytest", "-q", "-x", "--tb=short", "-p", "no:cacheprovider")
LAUNCHERS = {
    "ours": (*COMMAND, "run", "-n"),
    "torchrun": (sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"),
}


def on_ranks(*names):
    return [HERE / "on_ranks" / f"{name}.py" for name in names]


def line_of(path, text):
    number = next(number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line)
    return f"{path.name}:{number}"


def test_calls_futures_and_training_on_three_ranks(hosts):
    files = on_ranks("calls", "background", "training", "beneath")
    job = hosts.succeed("h0", *LAUNCHERS["ours"], 3, *PYTEST, *files, timeout=280)
    assert len(re.findall(r"\d+ passed", job.stdout)) == 3


def test_gloos_rules_on_three_ranks(hosts):
    arguments = ("--as", "gloo", *PYTEST, *on_ranks("as_gloo"))
    job = hosts.succeed("h0", *LAUNCHERS["ours"], 3, *arguments, env={"BACKEND": "gloo"})
    assert len(re.findall(r"\d+ passed", job.stdout)) == 3


def test_training_on_two_ranks_under_torchrun_on_zmq(hosts):
    arguments = (*PYTEST, HERE / "on_ranks/training.py", "-k", "ddp or backward")
    job = hosts.succeed("h0", *LAUNCHERS["torchrun"], 2, *arguments, env={"COLLECTIVES_TRANSPORT": "zmq"})
    assert len(re.findall(r"\d+ passed", job.stdout)) == 2


@pytest.mark.parametrize("launcher", [*LAUNCHERS, "spawn"])
def test_a_destroyed_group_can_be_made_again(hosts, tmp_path, launcher):
    command = (sys.executable, AGAIN, tmp_path) if launcher == "spawn" else (*LAUNCHERS[launcher], 2, AGAIN)
    assert hosts.succeed("h0", *command).stdout.count("done") == 2


def test_the_example_trains(hosts):
    job = hosts.succeed("h0", *LAUNCHERS["ours"], 2, EXAMPLE)
    assert "all 2 ranks have the same weights" in job.stdout
    assert "collectives" not in job.stderr


def test_the_recovery_example_finishes(hosts):
    arguments = ("--min-ranks", 2, "--as", "gloo", ROOT / "docs/examples/torch_recovery.py")
    job = hosts.succeed("h0", *LAUNCHERS["ours"], 3, *arguments)
    assert re.search(r"2 ranks train from step (49|50)\nfinished on 2 ranks", job.stdout)


def test_survivors_shrink_twice_and_have_a_store(hosts):
    job = hosts.succeed("h0", *LAUNCHERS["ours"], 4, "--min-ranks", 2, HERE / "programs/survivors.py", "collectives")
    assert sorted(job.stdout.splitlines()) == [f"rank {n + 1} is {n} of 2 on collectives" for n in range(2)]


def test_running_out_of_batches_is_explained_once(hosts):
    job = hosts.run("h0", *LAUNCHERS["ours"], 2, EXAMPLE, "--uneven")
    assert job.returncode == 1
    assert job.stderr.count("MismatchError") == 1
    assert "Traceback" not in job.stderr
    assert line_of(EXAMPLE, "backward") in job.stderr
    assert line_of(EXAMPLE, "all_gather_single") in job.stderr


def test_a_rank_that_leaves_early_is_named(hosts, program):
    path = program("""
        import torch, torch.distributed as dist, collectives.integrations.torch
        dist.init_process_group("collectives")
        try:
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
            for _ in range(4 - dist.get_rank()):
                model(torch.ones(2)).sum().backward()
        finally:
            dist.destroy_process_group()
    """)
    job = hosts.run("h0", *LAUNCHERS["torchrun"], 2, path)
    assert job.returncode == 1
    assert "PeerLostError: rank 1 " in job.stderr
    assert re.search(rf"rank 0 +\S*{line_of(path, 'backward')} +all_reduce", job.stderr)


def test_a_wait_inside_torch_is_reported_as_a_stall(hosts, tmp_path):
    stall, report = HERE / "programs/stall.py", ""
    with hosts.started("h0", *LAUNCHERS["ours"], 2, "--stall-warning", 1, stall, tmp_path / "go") as job:
        while not re.search(r"^ +rank 1 ", report, re.MULTILINE):
            line = job.stderr.readline()
            assert line, report
            report += line
        (tmp_path / "go").touch()
        assert finish(job).returncode == 0
    assert re.search(rf"{line_of(stall, 'the call')} +all_reduce.*waits for rank 1", report)
    assert re.search(rf"{line_of(stall, 'the wait')} +is outside the library", report)
