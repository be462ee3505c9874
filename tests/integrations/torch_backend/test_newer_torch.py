"""The backend on torch 2.14, which is several GB. It is installed on first use, in an environment of its own."""

import re
import subprocess
import sys

import pytest

from tests.benchmarks.peers import FOLDER
from tests.integrations.torch_backend.test_jobs import PYTEST, on_ranks

pytestmark = [pytest.mark.cluster, pytest.mark.soak, pytest.mark.timeout(1800)]

PACKAGES = ("torch==2.14.1", "numpy", "pyzmq", "cloudpickle", "psutil", "ml_dtypes", "pytest", "pytest-timeout")


@pytest.fixture(scope="module")
def launcher():
    """It finds our package, and so its entry point, in the project's folder."""
    python, finished = FOLDER / "torch-2.14/bin/python", FOLDER / "torch-2.14/installed"
    if not finished.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", finished.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        finished.touch()
    return (python, "-P", "-m", "launcher", "run", "-n")


def test_the_entry_point_needs_no_import(hosts, launcher, program):
    path = program("""
        import sys, torch, torch.distributed as dist
        assert torch.__version__ >= (2, 14) and "collectives" not in sys.modules
        dist.init_process_group("collectives")
        dist.all_reduce(total := torch.ones(1))
        dist.monitored_barrier()
        assert total == 2
    """)
    hosts.succeed("h0", *launcher, 2, path)


def test_every_call_on_three_ranks(hosts, launcher):
    files = on_ranks("calls", "background", "training", "beneath")
    job = hosts.succeed("h0", *launcher, 3, *PYTEST, *files, timeout=400)
    assert len(re.findall(r"\d+ passed", job.stdout)) == 3
    assert "skipped" not in job.stdout


def test_as_gloo_on_three_ranks(hosts, launcher):
    job = hosts.succeed("h0", *launcher, 3, "--as", "gloo", *PYTEST, *on_ranks("as_gloo"), env={"BACKEND": "gloo"})
    assert len(re.findall(r"\d+ passed", job.stdout)) == 3
