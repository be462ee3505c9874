import json
import os
import signal
import sys
from collections import Counter

import pytest

from tests.cluster.testbed import finish
from tests.jobs import COMMAND, launch, succeed

SLOW_RANK = """
import time
import numpy as np
import collectives

world = collectives.init()
for _ in range(5):
    time.sleep(0.1 * (world.rank == 2))
    {call}
"""
CALLS = {
    "all_reduce": "world.all_reduce(np.ones(100))",
    "gather": "world.gather(np.ones(100))",
    "async": "collectives.wait_all([world.barrier(async_op=True)])",
    "chain": "world.rank == 2 or world.recv(); world.rank and world.send(1, world.rank - 1)",
}


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace.json"


def events(trace, phase="X"):
    return [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == phase]


def assert_aligned(spans):
    """No rank can leave an all_reduce before the last has entered it."""
    by_rank = [[span for span in spans if span["pid"] == rank] for rank in {span["pid"] for span in spans}]
    assert len(by_rank) > 2
    for meeting in zip(*by_rank, strict=True):
        assert max(span["ts"] for span in meeting) < min(span["ts"] + span["dur"] for span in meeting) + 20_000


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.cluster
def test_the_summary_names_the_slow_rank(program, trace, call):
    job = succeed("-n", 3, "--trace", trace, program(SLOW_RANK.format(call=CALLS[call])))
    assert "The others waited most for rank 2" in job.stderr and "program.py:9" in job.stderr
    assert "rank 1" not in job.stderr
    if call == "all_reduce":
        assert_aligned(events(trace))


def test_each_call_is_one_span(program, trace):
    script = program(
        """
        import threading, numpy as np, collectives
        world = collectives.init()
        x = np.ones(10)
        world.broadcast(None if world.rank else x)
        world.all_reduce_many({"a": x, "b": x.astype("f4")})
        world.recv(0) if world.rank else world.send(x, 1)
        world.split(0, -world.rank).barrier(async_op=True).wait()
        world.broadcast_object(b"x" * 1000)
        thread = threading.Thread(target=lambda: world.all_gather(x, axis=-1))
        thread.start(); thread.join()
        """,
        'odd "name".py',
    )
    succeed("-n", 2, "--trace", trace, script)
    for rank, message in enumerate(["send", "recv"]):
        spans = [span for span in events(trace) if span["pid"] == rank]
        assert [(span["name"], *span["args"].values()) for span in spans] == [
            ("broadcast", 80, "world", f"{script}:5"),
            ("all_reduce_many", 120, "world", f"{script}:6"),
            (message, 80, "world", f"{script}:7"),
            ("split", 0, "world", f"{script}:8"),
            ("barrier", 0, "ranks 1, 0", f"{script}:8"),
            ("wait", 0, "ranks 1, 0", f"{script}:8", "barrier()"),
            ("broadcast_object", pytest.approx(1000, abs=50), "world", f"{script}:9"),
            ("all_gather", 80, "world", f"{script}:10"),
        ]
        assert sorted(Counter(span["tid"] for span in spans).values()) == [1, 7]
    assert {"rank 0", "rank 1", "rank 1, thread 2"} <= {event["args"].get("name") for event in events(trace, "M")}


def test_a_rank_that_is_killed_loses_no_span(program, trace):
    script = program(
        """
        import os, signal, collectives
        world = collectives.init()
        for _ in range(3):
            world.barrier()
        if world.rank:
            is_waiting = world._membership.runtime.longest_wait
            signal.signal(signal.SIGALRM, lambda *_: is_waiting() and os.kill(os.getpid(), signal.SIGKILL))
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
            world.irecv().wait(60)
        world.barrier()
        """
    )
    job = launch("-n", 2, "--trace", trace, script)
    assert job.returncode == 128 + signal.SIGKILL and job.stderr.endswith("rank 1 was killed by SIGKILL.\n")
    assert Counter((span["pid"], span["name"], span["args"].get("error")) for span in events(trace)) == {
        (0, "barrier", None): 3,
        (0, "barrier", "PeerLostError"): 1,
        (1, "barrier", None): 3,
        (1, "irecv", None): 1,
        (1, "wait", "never returned"): 1,
    }


@pytest.mark.cluster
def test_memory_stays_flat(program, trace):
    script = program(
        """
        import subprocess, sys, psutil, collectives
        world, me, calls = collectives.init(), psutil.Process(), 0
        def resident():
            global calls
            for calls in range(calls + 1, calls + 6_001):
                world.barrier()
                # Events that wait for the launcher take memory too, so let it catch up.
                while calls % 200 == 0 and int(subprocess.getoutput(f"grep -c barrier {sys.argv[1]}")) < calls:
                    pass
            return sum(process.memory_info().rss for process in [me, *me.parents()[:3]])
        before = resident()
        print(resident() - before)
        """
    )
    assert int(succeed("-n", 1, "--trace", trace, script, trace).stdout) < 1_000_000
    assert len(events(trace)) == 12_000


def test_a_file_that_cannot_be_written_is_refused_at_once(tmp_path):
    job = launch("-n", 1, "--trace", tmp_path / "missing" / "trace.json", "echo", "ran")
    assert job.returncode == 1 and "cannot write the trace" in job.stderr and not job.stdout


def test_without_the_flag_nothing_is_wrapped():
    source = "import sys, collectives; collectives.init(); assert 'collectives._core.tracing' not in sys.modules"
    succeed("-n", 1, sys.executable, "-c", source, env={"COLLECTIVES_TRACE_PIPE": "3:1"})


@pytest.mark.cluster
@pytest.mark.parametrize("shifted", ["h1", "h2"])
def test_clocks_are_aligned_across_hosts(hosts, program, trace, shifted):
    script, token = program(SLOW_RANK.format(call=CALLS["all_reduce"])), {"COLLECTIVES_TOKEN": os.urandom(16).hex()}

    def node(number, host):
        shift = ["unshare", "--time", "--monotonic", 1000, "--fork"] * (host == shifted)
        flags = ["--nnodes", 2, "--nproc-per-node", 2, "--node-rank", number, "--master-addr", "h1", "--trace", trace]
        return hosts.started(host, *shift, *COMMAND, "run", *flags, script, env=token)

    with node(0, "h1") as head, node(1, "h2") as follower:
        jobs = finish(head), finish(follower)
    assert [job.returncode for job in jobs] == [0, 0] and "waited most for rank 2" in jobs[0].stderr
    assert len(events(trace)) == 20 and all(0 <= span["ts"] < 60e6 for span in events(trace))
    assert_aligned(events(trace))


@pytest.mark.cluster
def test_ranks_started_over_ssh_are_traced(hosts, ssh, program, trace):
    script = program(SLOW_RANK.format(call=CALLS["all_reduce"]))
    job = hosts.succeed("h1", *COMMAND, "run", "--hosts", "h1:2,h2:2", "--ssh", ssh, "--trace", trace, script)
    assert "waited most for rank 2" in job.stderr and len(events(trace)) == 20
