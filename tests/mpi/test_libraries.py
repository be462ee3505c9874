"""Libraries on mpi4py, unedited. `make test-cluster` installs them with the real mpi4py, but with no MPI."""

import sys
from pathlib import Path

import pytest

from tests.jobs import ROOT, succeed

PROGRAMS = Path(__file__).parent / "libraries"
INSTALLED = Path(sys.prefix) / "mpi4py-libraries"

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("futures_pool", "-n 3 -m mpi4py.futures"),
        ("futures_pool", "-n 3 --transport zmq -m mpi4py.futures"),
        ("emcee_sampler", "-n 3"),
        ("mpipool_map", "-n 3"),
        ("executorlib_job", "-n 1"),
    ],
)
def test_a_library_returns_the_serial_result(name, options, tmp_path):
    arguments = "--as", "mpi4py", *options.split(), PROGRAMS / f"{name}.py"
    job = succeed(*arguments, env={"PYTHONPATH": f"{ROOT}:{INSTALLED}"}, cwd=tmp_path)
    assert job.stdout.count("result") == 1 and not job.stderr, job.stdout + job.stderr
