"""How a program ends decides what its rank still waits for, and what the job says."""

import subprocess
import sys

import pytest

from tests.jobs import environment, launch

PROGRAM = """
import atexit, code
from collectives._control.errors import fatal_exception
atexit.register(lambda: print(repr(fatal_exception())))
"""


@pytest.mark.parametrize(
    ("ending", "fatal"),
    [("pass", "None"), ("raise KeyError(1)", "KeyError(1)"), ("code.InteractiveConsole().push('1 / 0')", "None")],
    ids=["no error", "uncaught", "only shown"],
)
def test_only_an_exception_that_ends_the_program_is_fatal(ending, fatal):
    command = [sys.executable, "-c", PROGRAM + ending]
    assert subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=30).stdout == f"{fatal}\n"


def test_a_crash_waits_for_no_request_even_if_pytest_is_loaded(program):
    source = """
        import time, pytest, collectives
        world = collectives.init()
        if world.rank == 1:
            time.sleep(60)
        world.barrier(async_op=True)
        raise KeyError("no such batch")
    """
    job = launch("-n", 2, program(source), timeout=30)
    assert job.returncode == 1 and "KeyError: 'no such batch'" in job.stderr
