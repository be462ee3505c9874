"""Counts its ranks until some are lost, and then goes on with the rest. The rank that its argument names dies."""

import os
import signal
import sys
import time

import numpy as np

import collectives

world = collectives.init()
x = np.ones(1 << 19, np.float32)
world.barrier()
os.write(1, b"ready\n")
try:
    for step in range(10_000):
        if step == 3 and sys.argv[1:] == [str(world.rank)]:
            os.kill(os.getpid(), signal.SIGKILL)
        assert (world.all_reduce(x) == world.size).all()
        time.sleep(0.01)
except collectives.PeerLostError:
    rest = world.shrink()
    assert (rest.all_reduce(x) == rest.size).all()
    os.write(1, f"survivors {rest.ranks}\n".encode())
