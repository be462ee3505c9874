"""A random rank is killed at a random moment. KILL_RUNS=200 makes that many runs; a test's id is its seed."""

import contextlib
import os
import re
import time

import psutil
import pytest

from tests.control import workload
from tests.jobs import TRANSPORTS, launch


def processes_marked(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] * (process.environ().get("TMPDIR") == mark)
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_RUNS", 6))))
def test_no_hang_no_wrong_value_and_nothing_left_behind(seed, tmp_path):
    transport, recover, size = TRANSPORTS[seed % 3], seed % 2, 3 + seed // 6 % 2
    arguments = (
        ["--min-ranks", size - 1, workload.__file__, seed, "--recover"] if recover else [workload.__file__, seed]
    )
    job = launch("-n", size, "--transport", transport, *arguments, env={"TMPDIR": tmp_path}, timeout=30)

    victim = re.search(r"victim (\d)", job.stdout)[1]
    assert f"rank {victim} was killed by SIGKILL" in job.stderr
    assert "WRONG" not in job.stderr and "Traceback" not in job.stderr, job.stderr
    assert (job.returncode, job.stdout.count("recovered")) == ((0, size - 1) if recover else (137, 0)), job.stderr
    deadline = time.monotonic() + 2
    while processes_marked(str(tmp_path)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert not list(tmp_path.iterdir())
