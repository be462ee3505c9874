import inspect
import textwrap

import pytest

from tests.cluster.fixtures import hosts, slurm, ssh  # noqa: F401
from tests.jobs import TRANSPORTS
from tests.support.crew import Crew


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


@pytest.fixture(scope="session")
def crews():
    crews = {transport: Crew(3, transport) for transport in TRANSPORTS}
    yield crews
    for crew in crews.values():
        crew.dismiss()


@pytest.fixture
def group(crews, transport):
    """A test that takes it runs on every rank of a job of three, once on each transport."""
    return crews[transport]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not isinstance(crew := pyfuncitem.funcargs.get("group"), Crew):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    crew.run(pyfuncitem.obj, **{name: pyfuncitem.funcargs[name] for name in names if name != "group"})
    return True
