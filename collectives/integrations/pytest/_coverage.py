"""Makes pytest-cov count the lines of every rank. Left alone, each rank would erase and report its own."""

import os
import shutil
from pathlib import Path
from typing import Any

import pytest

from ..._core.group import Group


def measure_into(folder: Path) -> None:
    """Call it on a rank, before its pytest starts."""
    folder.mkdir()
    os.environ["COVERAGE_FILE"] = str(folder / "data")


def suppress_reports(config: pytest.Config) -> None:
    if plugin := config.pluginmanager.get_plugin("_cov"):
        vars(plugin.options).update(cov_report={}, cov_fail_under=0)


def adopt(config: pytest.Config, files: list[Path]) -> None:
    """pytest-cov ends by combining all the files whose names extend that of its own."""
    if controller := _controller(config):
        own = os.path.join(controller.topdir, controller.cov.config.data_file)
        os.makedirs(os.path.dirname(own), exist_ok=True)
        for file in files:
            shutil.copy(file, f"{own}.rank.{os.urandom(8).hex()}")


def gather_on_rank_0(config: pytest.Config, everyone: Group) -> None:
    """For a job in which every rank runs the whole of pytest."""
    if controller := _controller(config):
        from coverage import CoverageData

        data = controller.cov.get_data()
        for dump in (everyone.gather_object(data.dumps()) or [])[1:]:
            theirs = CoverageData(no_disk=True)
            theirs.loads(dump)
            data.update(theirs)
        if everyone.rank:
            controller.pause()
            data.erase()
            controller.finish = lambda: None
            suppress_reports(config)
        everyone.barrier()  # rank 0 combines files, and the others' must be gone by then


def _controller(config: pytest.Config) -> Any:
    return getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
