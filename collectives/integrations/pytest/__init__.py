"""The pytest plugin: the mark `ranks`, and the fixture `world`. Nothing more is loaded until a test uses them."""

import os
from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

import collectives

if TYPE_CHECKING:
    from collectives import Group

_SIZE = "_number_of_ranks"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ranks(*sizes): run the test on this many real ranks, once for each size")


@pytest.fixture
def world() -> "Group":
    """The group of all ranks. Without the mark `ranks`, that is the job that pytest runs in, or a world of one."""
    return collectives.init()


@pytest.fixture(name=_SIZE)
def _size() -> None:
    """Carries the parameter of a test with several sizes."""


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    mark = metafunc.definition.get_closest_marker("ranks")
    if mark and len(mark.args) > 1:
        metafunc.fixturenames.append(_SIZE)
        metafunc.parametrize(_SIZE, mark.args, indirect=True, ids=[f"{size}ranks" for size in mark.args])


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    mark = item.get_closest_marker("ranks")
    if mark is None or not isinstance(item, pytest.Function):
        return
    from ..._control.discovery import foreign_place
    from ._jobs import run_on_ranks

    size = _size_of(item, mark)
    if os.environ.get("COLLECTIVES_JOB") or foreign_place():
        everyone = collectives.init().everyone
        if everyone.size == size:
            return  # this process is one of the ranks that the test asks for
        if everyone.rank:
            pytest.skip(f"it needs {size} ranks, not {everyone.size}, so rank 0 runs it as a job of its own")
    # The ranks set up the fixtures, each for itself.
    vars(item).update(setup=lambda: None, teardown=lambda: None, runtest=partial(run_on_ranks, item, size))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo and (details := getattr(call.excinfo.value, "_report_of_rank", None)):
        report.longrepr = details
    return report


def _size_of(item: pytest.Function, mark: pytest.Mark) -> int:
    from ..._functions.calls import check_size

    given: Any = item.callspec.params.get(_SIZE) if hasattr(item, "callspec") else None
    try:
        if mark.kwargs or not mark.args or (given is None and len(mark.args) > 1):
            raise TypeError("several sizes need the mark on a function, class or module" if mark.args else "no size")
        return check_size(given if len(mark.args) > 1 else mark.args[0])
    except (TypeError, ValueError) as error:
        problem = f"write the mark as ranks(3) or ranks(2, 4): {error}"
    pytest.fail(problem, pytrace=False)
