"""The pytest plugin: the mark `ranks`, and the fixture `world`. Nothing more is loaded until a test uses them.

Every pytest in the environment loads this file, however old. So its annotations are not evaluated, and its hook
wrappers are of the old kind, which is the only one that pluggy 1.0 has.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

import collectives

if TYPE_CHECKING:
    from collectives import Group

_SIZE = "_number_of_ranks"
_RANK_PLUGIN = "collectives-rank"  # the name under which a rank of a marked test has its own plugin


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ranks(*sizes): run the test on this many real ranks, once for each size")


@pytest.fixture
def world() -> Group:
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
    from ._jobs import run_on_ranks

    sizes = _sizes_of(item, mark)
    if item.config.pluginmanager.has_plugin(_RANK_PLUGIN):
        collectives.init()
        return
    if _is_in_a_job():
        everyone = collectives.init().everyone
        if sizes == [everyone.size]:
            return  # this process is one of the ranks that the test asks for
        if everyone.rank:
            wanted = " and ".join(map(str, sizes))
            pytest.skip(f"it needs {wanted} ranks, not {everyone.size}, so rank 0 runs it as a job of its own")

    def run() -> None:
        for size in sizes:
            run_on_ranks(item, size, _RANK_PLUGIN)

    # The ranks set up the fixtures, each for itself.
    vars(item).update(setup=lambda: None, teardown=lambda: None, runtest=run)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    outcome = yield
    if call.excinfo and (details := getattr(call.excinfo.value, "_report_of_rank", None)):
        outcome.get_result().longrepr = details


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, Any, None]:
    yield
    plugins = session.config.pluginmanager
    if plugins.has_plugin("_cov") and not plugins.has_plugin(_RANK_PLUGIN):
        from ._coverage import gather_on_rank_0

        try:
            if _is_in_a_job():
                gather_on_rank_0(session.config, collectives.init().everyone)
        except (collectives.JobError, RuntimeError, ValueError) as error:
            print(f"\ncollectives: the coverage is that of this process alone: {error}", file=sys.stderr)


def _is_in_a_job() -> bool:
    from ..._control.bootstrap.discovery import foreign_place

    return bool(os.environ.get("COLLECTIVES_JOB") or foreign_place())


def _sizes_of(item: pytest.Function, mark: pytest.Mark) -> list[int]:
    """Several, where pytest cannot make a test of each, as for a method of unittest."""
    from ..._functions.calls import check_size

    given: Any = item.callspec.params.get(_SIZE) if hasattr(item, "callspec") else None
    try:
        if mark.kwargs or not mark.args:
            raise TypeError("it takes no keywords" if mark.args else "no size")
        return [check_size(size) for size in (mark.args if given is None else [given])]
    except (TypeError, ValueError) as error:
        problem = f"write the mark as ranks(3) or ranks(2, 4): {error}"
    pytest.fail(problem, pytrace=False)
