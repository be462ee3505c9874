"""Runs one test as a job. Each rank runs a silent pytest on that test alone, so all fixtures and plugins work."""

import io
import json
import os
import sys
import tempfile
from collections.abc import Generator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import pytest

from ..._control.errors import JobError
from ..._core.group import Group
from ..._functions.calls import pack_call
from ..._functions.local import run_packed
from ..._functions.outcomes import outcome_of_error
from . import _coverage

# What only the user's own pytest may do: spread tests, choose them by its cache, write files, or open a debugger.
_OPTIONS_OF_A_RANK = {
    **dict.fromkeys(("numprocesses", "xmlpath", "report_log", "htmlpath", "pastebin"), None),
    **dict.fromkeys(("distload", "looponfail", "pyargs", "usepdb", "trace", "cacheclear"), False),
    **dict.fromkeys(("lf", "stepwise", "stepwise_skip", "stepwise_reset"), False),
    "dist": "no",
    "log_file": os.devnull,
}


class _Test(NamedTuple):
    arguments: list[str]
    directory: Path
    file: Path
    name: str  # within the file
    folder: Path  # for each rank's temporary files, and for the excuse

    @property
    def excuse(self) -> Path:
        """A rank writes here if it skips the test, or fails as expected."""
        return self.folder / "excuse"


class _RankFailed(Exception):
    """Its arguments: the rank, pytest's account of the failure, and whether it came of losing another rank."""


def run_on_ranks(item: pytest.Function, size: int, plugin_name: str) -> None:
    start = item.config.invocation_params
    arguments = list(map(str, start.args))
    # We capture the ranks' output here, where a crash cannot lose it.
    arguments.insert(arguments.index("--") if "--" in arguments else len(arguments), "--capture=no")
    with tempfile.TemporaryDirectory(prefix="ranks-", ignore_cleanup_errors=True) as folder:
        test = _Test(arguments, start.dir, item.path, item.getmodpath(), Path(folder))
        failure = None
        try:
            run_packed(pack_call(_run_here, (test, plugin_name), {}), size, ["--tag-output"])
        except _RankFailed as error:
            rank, details, lost_a_peer = error.args
            if not (lost_a_peer and test.excuse.exists()):
                failure = _attributed(details, rank, size)
        except JobError as error:
            failure = f"{type(error).__name__}: {error}"
        _coverage.adopt(item.config, sorted(test.folder.glob("coverage-*/*")))
        if failure:
            _fail(failure)
        if test.excuse.exists():
            expected_failure, reason = json.loads(test.excuse.read_text())
            if expected_failure:
                pytest.xfail(reason)
            raise pytest.skip.Exception(reason, _use_item_location=True)


def _attributed(details: Any, rank: int, size: int) -> Any:
    note = f"failed on rank {rank} of {size}"
    if not hasattr(details, "addsection"):
        return f"{details}\n{note}"
    details.addsection("ranks", note)
    return details


def _fail(details: Any) -> NoReturn:
    error = pytest.fail.Exception(str(details), pytrace=False)
    if not isinstance(details, str):
        vars(error)["_report_of_rank"] = details
    raise error


def _run_here(world: Group, test: _Test, plugin_name: str) -> None:
    os.chdir(test.directory)
    _coverage.measure_into(test.folder / f"coverage-{world.rank}")
    session = _SessionOfRank(plugin_name, test, world.rank)
    with redirect_stdout(io.StringIO()) as commentary:
        pytest.main(test.arguments, plugins=[session])
    if session.failure:
        error, details = session.failure
        raise _RankFailed(world.rank, details, outcome_of_error(error, world.rank).lost_a_peer) from error
    if not session.finished:
        problem = f"{test.name} was not run to its end. Does it have this id in every process?"
        raise _RankFailed(world.rank, f"{problem}\n{commentary.getvalue()}", False)


class _SessionOfRank:
    """A plugin for the pytest on a rank."""

    def __init__(self, name: str, test: _Test, rank: int) -> None:
        self.__name__ = name
        self.finished = False
        self.failure: tuple[BaseException, Any] | None = None
        self._test, self._rank, self._stdout = test, rank, sys.stdout

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        vars(config.option).update(_OPTIONS_OF_A_RANK, tx=[], basetemp=str(self._test.folder / f"rank-{self._rank}"))
        config.args = [str(self._test.file)]
        _coverage.suppress_reports(config)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        wanted = [item for item in items if isinstance(item, pytest.Function) and item.getmodpath() == self._test.name]
        yield
        items[:] = wanted[:1]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, None]:
        with redirect_stdout(self._stdout):
            outcome = yield
        self.finished = outcome.excinfo is None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.excinfo and report.failed:
            for title, log in report.sections if hasattr(report.longrepr, "addsection") else ():
                report.longrepr.addsection(title, log)
            self.failure = self.failure or (call.excinfo.value, report.longrepr)
        elif report.skipped:
            expected_failure = hasattr(report, "wasxfail")
            reason = report.wasxfail if expected_failure else report.longrepr[2].removeprefix("Skipped: ")
            draft = self._test.folder / f"excuse-{self._rank}"
            draft.write_text(json.dumps([expected_failure, reason]))
            draft.replace(self._test.excuse)
