"""Starts real jobs for the tests, with a time limit, and leaves nothing behind."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TRANSPORTS = ("auto", "tcp", "zmq")
COMMAND = (sys.executable, "-P", "-m", "launcher")
NO_NAME_SERVER = {"RES_OPTIONS": "attempts:0"}  # the launcher looks up the hosts that tests make up


def environment(**changes):
    """Our own environment with `changes`, where None unsets. Ranks can import `tests`."""
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **changes}
    return {name: str(value) for name, value in variables.items() if value is not None}


@contextmanager
def started(*arguments, env=None, **options):
    """A running `collectives run ARGUMENTS`, which is killed on the way out. Its ranks end with it."""
    defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*COMMAND, "run", *map(str, arguments)]
    with subprocess.Popen(command, env=environment(**NO_NAME_SERVER | (env or {})), **defaults | options) as launcher:
        try:
            yield launcher
        finally:
            launcher.kill()


def launch(*arguments, timeout=90, input=None, **options):
    """Run `collectives run ARGUMENTS` to its end, and return a CompletedProcess."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with started(*arguments, **options) as launcher:
        stdout, stderr = launcher.communicate(input, timeout)
    return subprocess.CompletedProcess(launcher.args, launcher.returncode, stdout, stderr)


def succeed(*arguments, **options):
    """Like `launch`, for a job that must end with status 0."""
    job = launch(*arguments, **options)
    assert job.returncode == 0, f"status {job.returncode}\n{job.stdout}\n{job.stderr}"
    return job
