"""Small things that tests on real ranks share."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil

from collectives._core.entry.requests import state_of

LARGE = 6 * 2**20  # bytes: more than any ring or socket buffer holds


def large(seed, nbytes=LARGE):
    return np.arange(seed, seed + nbytes // 4, dtype=np.int32)


def is_large(x, seed, nbytes=LARGE):
    return np.array_equal(x, large(seed, nbytes))


def frame_bytes(group):
    return group._membership.runtime.framing.chunk_bytes(group._context.planner.layout)


def neighbours(group):
    return (group.rank - 1) % group.size, (group.rank + 1) % group.size


def until(condition, seconds=20):
    """Wait outside the library."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


@contextmanager
def while_frozen(pid):
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def in_threads(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


@contextmanager
def alarm(handler, after, every=0):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, after, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def finishes_without_looking_again(group, block_bytes):
    """A call looks again every 50 ms, which would make a mere delay of a standstill. Here the engine sleeps on."""
    x = large(0, block_bytes * group.size)
    for start in [group.all_reduce] * 4 + [group.all_to_all]:
        request = start(x, async_op=True)
        assert group._membership.runtime.engine.wait([state_of(request)], 20, True), request
        request.wait()
