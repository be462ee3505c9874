"""A test that takes `group` runs on every rank of a job of three, once on each transport."""

import inspect

import pytest

from tests.jobs import TRANSPORTS
from tests.library.crew import Crew


@pytest.fixture(scope="session")
def crews():
    crews = {transport: Crew(3, transport) for transport in TRANSPORTS}
    yield crews
    for crew in crews.values():
        crew.dismiss()


@pytest.fixture
def group(crews, transport):
    return crews[transport]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    if "group" not in arguments:
        return None
    arguments.pop("group").run(pyfuncitem.obj, **arguments)
    return True
