import textwrap

import pytest

from tests.cluster.fixtures import hosts, slurm, ssh  # noqa: F401
from tests.jobs import TRANSPORTS


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
def program(tmp_path):
    """Writes source text to a file, and returns its path."""

    def write(source, name="program.py"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(source))
        return path

    return write
