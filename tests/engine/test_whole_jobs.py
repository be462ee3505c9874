"""What takes a job of its own: how ranks end, small machines, huge arrays, and no launcher at all."""

import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.jobs import COMMAND, environment, launch, succeed
from tests.suites import in_cluster, in_soak, on_slow_transports_in_cluster
from tests.support import sweeps
from tests.support.crew import Crew

START = "import collectives, numpy as np, os, sys, time; world = collectives.init(); rank = world.rank\n"
EXITS_AT_ONCE = (
    START
    + """
x = np.arange(int(sys.argv[1]))
world.barrier()
if rank == 0:
    world.isend(x, 1)
elif rank == 1:
    time.sleep(float(sys.argv[2]))
    assert all(np.array_equal(world.recv(source), x) for source in (2, 0))
else:
    world.send(x, 1)
"""
)


def python(source):
    return sys.executable, "-c", source


def test_the_extension_is_built():
    from collectives._engine import _native

    assert _native.__file__.endswith(".so")


def test_bfloat16_without_its_extra_names_the_package():
    source = """
import sys; sys.modules["ml_dtypes"] = None
import collectives
assert not hasattr(collectives, "bfloat16")
from collectives import bfloat16
"""
    job = subprocess.run(python(source), env=environment(), capture_output=True, text=True, timeout=30)
    assert job.stderr.endswith("ImportError: bfloat16 needs the package ml_dtypes\n")


def test_with_no_launcher_the_world_is_one_rank(transport):
    source = """
assert (rank, world.size, world.local_rank, world.local_size, world.ranks) == (0, 1, 0, 1, (0,))
world.send([2], 0)
print(world.transport, world.all_reduce(world.recv(), "land"), world.all_gather_object("a"), world.barrier())
"""
    printed = subprocess.check_output(python(START + source), env=environment(COLLECTIVES_TRANSPORT=transport))
    assert printed.decode() == f"{transport} [1] ['a'] None\n"


def test_the_programs_handlers_and_timers_are_left_alone(transport):
    source = """
import signal
def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return handlers, signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.set_wakeup_fd(-1), signal.getitimer(0)[1]
signal.setitimer(signal.ITIMER_REAL, 1000, 500)
before = state()
import collectives
collectives.init().all_reduce(1, async_op=True).wait()
assert state() == before
"""
    succeed("-n", 2, "--transport", transport, *python(source))


def test_a_late_receiver_gets_what_ranks_sent_just_before_they_exited(transport):
    assert not succeed("-n", 3, "--transport", transport, *python(EXITS_AT_ONCE), 2_000_000, 0.5).stderr


@pytest.mark.timeout(600)
@pytest.mark.parametrize("jobs", [in_cluster(42), in_soak(200)])  # 42 meet each transport with each size
def test_ranks_exit_right_after_a_barrier_or_a_send_many_times(jobs):
    def run(turn):
        transport, count, delay = ("auto", "tcp", "zmq")[turn % 3], 8 ** (turn % 7), 0.2 * (turn % 10 == 1)
        arguments = (*python(EXITS_AT_ONCE), count, delay) if turn % 2 else python(START + "world.barrier()")
        assert not succeed("-n", 3, "--transport", transport, *arguments).stderr

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(jobs)))


def test_an_error_on_one_group_does_not_make_a_mismatch_of_another_that_it_cuts_short():
    source = """
try:
    with world.subgroup([0, 1]) as cut_short, world.subgroup([0, 1]) as doomed:
        rank and cut_short.gather(1)
        doomed.all_reduce(np.ones(rank + 1))
except collectives.MismatchError:
    print("recovered")
"""
    assert succeed("-n", 2, *python(START + source)).stdout == "recovered\n" * 2


def test_a_crash_of_the_zmq_engine_ends_the_job():
    source = "from collectives._engine.portable import operations; operations.fold = None; world.all_reduce(1)"
    job = launch("-n", 1, "--transport", "zmq", *python(START + source))
    assert job.returncode == 1 and "TypeError" in job.stderr


def test_closing_a_zmq_wire_does_not_wait_for_a_peer_that_has_gone():
    source = """
import socket, zmq, numpy as np
from collectives._engine.portable.wire import Frame, Kind, Wire
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
endpoints = [f"tcp://127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
ours, theirs = (Wire(rank, listener, endpoints, "a secret") for rank, listener in enumerate(listeners))
ours.outgoing[1].poll(flags=zmq.POLLOUT)
assert ours.send(1, Frame(Kind.MESSAGE, 0, data=np.zeros(2**26, np.uint8)))
theirs.close({0: 0})
ours.close({1: -1})
"""
    subprocess.run(python(source), env=environment(), timeout=30, check=True)


@on_slow_transports_in_cluster
def test_eight_ranks_on_one_core_pass_1000_barriers_in_seconds(transport):
    source = START + "start = time.process_time()\nfor _ in range(1000): world.barrier()\n"
    source += "assert time.process_time() - start < 4  # a rank that spins out its time slices takes 10 and more"
    core = min(os.sched_getaffinity(0))
    succeed("-n", 8, "--transport", transport, *python(source), preexec_fn=lambda: os.sched_setaffinity(0, {core}))


def test_ranks_that_share_cores_keep_the_affinity_they_were_given():
    """Three ranks are pinned to one core. The last may use two, and leaves the full one whenever it is put there."""
    cores = set(sorted(os.sched_getaffinity(0))[:2])
    source = f"""{START}
given = {cores} if rank == 3 else {{{min(cores)}}}
for _ in range(20):
    os.sched_setaffinity(0, {{{min(cores)}}})
    os.sched_setaffinity(0, given)
    for _ in range(300):
        world.barrier()
    assert os.sched_getaffinity(0) == given
"""
    succeed("-n", 4, "--transport", "auto", *python(source), preexec_fn=lambda: os.sched_setaffinity(0, cores))


@pytest.mark.cluster
def test_a_tiny_dev_shm_does_no_harm_and_a_kill_leaves_nothing_in_it():
    source = START + "print((world.all_reduce(np.ones(2**23)) == 3).all()); world.barrier(); os.kill(os.getpid(), 9)"
    script = 'mount -t tmpfs -o size=4k tiny /dev/shm && "$@"; echo "$?" $(ls -A /dev/shm)'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *COMMAND, "run", "-n", "3", *python(source)]
    job = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=90)
    assert job.stdout.splitlines() == ["True"] * 3 + ["137"], job.stderr
    assert "SIGBUS" not in job.stderr and "Warning" not in job.stderr


@pytest.mark.timeout(600)
@pytest.mark.parametrize("transport", [in_cluster("auto"), in_soak("tcp")])
def test_64_ranks(transport):
    crew = Crew(64, transport, seconds=300)
    crew.run(sweeps.run_each_call, count=3)
    crew.run(sweeps.run_each_call, count=5000)
    crew.dismiss()


@pytest.mark.cluster
@pytest.mark.timeout(1800)
def test_arrays_over_4_gib_and_a_pickle_over_2_gib(transport):
    source = """
def marked(nbytes):
    x = np.zeros(nbytes, np.uint8)  # its pages cost nothing until they are written
    x[marks(x)] = marks(x) % 255 + 1
    return x
def marks(x):
    return np.append(np.arange(0, len(x), 9_999_991), len(x) - 1)
def check(x, nbytes):
    assert len(x) == nbytes and np.count_nonzero(x) == len(marks(x))
    assert np.array_equal(x[marks(x)], (marks(x) % 255 + 1).astype(np.uint8))
huge = 2**32 + 5
check(world.recv(0), huge) if rank else world.send(marked(huge), 1)
check(world.broadcast(None), huge) if rank else (lambda x: world.broadcast(x, out=x))(marked(huge))
result = world.reduce(marked(huge) if rank else np.zeros(huge, np.uint8))
rank or check(result, huge)
del result
check(world.recv_object(0)["x"], 2**31 + 5) if rank else world.send_object({"x": marked(2**31 + 5)}, 1)
"""
    with open(__file__) as lock:  # two of these at once would need too much memory
        fcntl.flock(lock, fcntl.LOCK_EX)
        succeed("-n", 2, "--transport", transport, *python(START + source), timeout=500)
