"""Fixtures for tests on the test hosts. Such tests carry the `cluster` mark."""

import tempfile

import pytest

from tests.cluster.services import start_slurm, start_sshd
from tests.cluster.testbed import Hosts


@pytest.fixture
def hosts():
    """Fresh hosts for each test, which may cut and change them at will."""
    # Not under tmp_path: Slurm puts sockets here, and their paths must be short.
    with tempfile.TemporaryDirectory() as folder, Hosts(folder) as made:
        yield made


@pytest.fixture
def ssh(hosts):
    return start_sshd(hosts)


@pytest.fixture
def slurm(hosts):
    return start_slurm(hosts)
