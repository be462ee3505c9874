"""The last rank holds the GIL, and is then stopped, each time for its argument in seconds, while data waits for it."""

import ctypes
import os
import signal
import subprocess
import sys

import numpy as np

import collectives

world = collectives.init()
seconds, last = int(sys.argv[1]), world.size - 1
x = np.arange(1 << 23, dtype=np.float32)  # more than TCP's buffers hold, so that its window closes


def hold_the_gil():
    ctypes.PyDLL(None).sleep(seconds)


def be_stopped():
    with subprocess.Popen(["sh", "-c", f"sleep {seconds}; kill -CONT {os.getpid()}"]):
        os.kill(os.getpid(), signal.SIGSTOP)


for delay in (hold_the_gil, be_stopped):
    world.barrier()
    if world.rank == last:
        delay()
    assert (world.broadcast(x) == x).all()
os.write(1, f"met {world.all_reduce(1)}\n".encode())
