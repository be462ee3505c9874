"""Runs one soak job, and judges how it ended."""

import signal
import subprocess

from tests.jobs import started
from tests.soak.faults import ERRORS
from tests.soak.plans import Plan

_SECONDS = 300
# The status, and what the report must say, where that is not 1 and the name of the error.
_ENDINGS = {
    "exception": (1, "ZeroDivisionError: planted"),
    "kill": (128 + signal.SIGKILL, "SIGKILL"),
    "kill later": (128 + signal.SIGALRM, "SIGALRM"),
}


def run(kind, seed, scale=1.0):
    """The job's plan, and the calls that its ranks made. A failure tells how to replay it."""
    plan = Plan.draw(kind, seed, scale)
    options = ["-n", plan.size, "--transport", plan.transport, *["--min-ranks", 1] * (kind == "caught")]
    with started(*options, "-m", "tests.soak.rank", kind, seed, scale) as launcher:
        try:
            stdout, stderr = launcher.communicate(timeout=_SECONDS)
            complaint = _complaint(plan, launcher.returncode, stderr)
        except subprocess.TimeoutExpired:
            launcher.terminate()
            stdout, stderr = launcher.communicate()
            complaint = "it hung"
    replay = f"python -m tests.soak --replay {kind} --seed {seed} --scale {scale}"
    assert not complaint, f"{plan}: {complaint}\n{stderr}\nTo replay it: {replay}"
    return plan, int(stdout or 0)


def _complaint(plan, status, stderr):
    wanted, words = 0, ""
    if plan.kind == "fatal":
        wanted, words = _ENDINGS.get(plan.faults[0], (1, ERRORS[plan.faults[0]]))
    if "AssertionError" in stderr:
        return "a rank got something wrong"
    if status != wanted:
        return f"its status is {status}, not {wanted}"
    if plan.kind == "valid" and stderr:
        return "it raised an alarm"
    # With --min-ranks a job outlives any crash, so only the planted ones may show.
    if plan.kind == "caught" and stderr.count("Traceback") > plan.faults.count("exception"):
        return "a rank crashed"
    return "" if words in stderr else f"its report lacks {words!r}"
