"""The smallest job. With an argument, it stays until the file of that name exists."""

import os
import sys
import time

import collectives

world = collectives.init()
os.write(1, f"met {world.all_reduce(1)}\n".encode())
while sys.argv[1:] and not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
world.barrier()
