"""Makes the mistake that its first argument names, on the rank that its second names."""

import os
import signal
import sys

import numpy as np

import collectives

mistake, culprit = sys.argv[1], int(sys.argv[2])
world = collectives.init()
guilty = world.rank == culprit
x = np.ones(4, np.float32)
world.barrier()

if mistake == "shape":
    world.all_reduce(x[:3] if guilty else x)
elif mistake == "cycle":
    world.recv((world.rank + 1) % world.size)
elif mistake == "two roots":  # everyone only sends, so nothing shows before the end
    world.broadcast(x, root=world.rank)
else:
    if guilty and mistake == "exit":
        sys.exit(0)
    if guilty and mistake == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if guilty and mistake == "raise":
        raise ZeroDivisionError("the program's own")
    world.all_reduce(x)
