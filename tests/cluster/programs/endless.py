"""Reduces until something goes wrong, or waits in `recv` if its argument is "idle"."""

import os
import sys
import time

import numpy as np

import collectives

world = collectives.init()
x = np.ones(1 << 18, np.float32)
world.barrier()
os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
try:
    if sys.argv[1:] == ["idle"]:
        time.sleep(100) if world.rank == world.size - 1 else world.recv(world.size - 1)
    for _ in range(10_000):
        world.all_reduce(x)
        time.sleep(0.01)
except collectives.PeerLostError as error:
    os.write(1, f"lost {world.rank} {str(error)!r}\n".encode())
    raise
