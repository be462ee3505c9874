from pathlib import Path

import pytest

from tests.jobs import succeed
from tests.suites import in_cluster

ON_RANKS = Path(__file__).parent / "on_ranks"
PYTEST = ("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-p", "no:hypothesispytest")


@pytest.mark.parametrize("size, transport", [(1, "auto"), (4, "auto"), in_cluster(3, "zmq")])
def test_conveniences(size, transport):
    job = succeed("-n", size, "--transport", transport, *PYTEST, ON_RANKS / "conveniences.py")
    assert job.stdout.count(" passed") == size


@pytest.mark.cluster
def test_torch_tensors(transport):
    job = succeed("-n", 2, "--transport", transport, *PYTEST, ON_RANKS / "tensors.py")
    assert job.stdout.count(" passed") == 2
