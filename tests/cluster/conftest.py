import pytest

from tests.cluster.launchers import Launchers


@pytest.fixture
def launchers(hosts, request):
    return Launchers(hosts, request.getfixturevalue)
