"""The twelve mistakes, each made by rank 2. `mistakes.py NAME LENGTH` makes one and catches nothing."""

import ctypes
import os
import signal
import sys
import time

import numpy as np

import collectives

CULPRIT = 2


def another_dtype(group, x, odd):
    group.all_reduce(x.view(np.int32) if odd else x)


def another_shape(group, x, odd):
    group.all_reduce(x.reshape(2, -1) if odd else x)


def another_size(group, x, odd):
    group.all_reduce(np.append(x, x[:1]) if odd else x)


def another_op(group, x, odd):
    group.all_reduce(x, "max" if odd else "sum")


def another_root(group, x, odd):
    group.reduce(x, root=1 if odd else 0)
    group.barrier()


def another_collective(group, x, odd):
    group.all_gather(x) if odd else group.all_reduce(x)


def cycle_of_receives(group, x, odd):
    group.recv((group.rank + 1) % group.size, out=x)


def wrong_group(group, x, odd):
    other = group.subgroup(range(group.size))
    (other if odd else group).all_reduce(x)


def early_exit(group, x, odd):
    sys.exit(0) if odd else group.all_reduce(x)


def exception(group, x, odd):
    with group:
        group.all_reduce(x / (1 // (not odd)))


def killed(group, x, odd):
    os.kill(os.getpid(), signal.SIGKILL) if odd else group.all_reduce(x)


def killed_with_a_child(group, x, odd):
    if odd and ctypes.PyDLL(None).fork() == 0:  # no fork hook runs, so the child holds every socket
        time.sleep(60)
        os._exit(0)
    killed(group, x, odd)


MISMATCHES = (another_dtype, another_shape, another_size, another_op, another_root, another_collective)
DEADLOCKS = (cycle_of_receives, wrong_group)
ENDINGS = (early_exit, exception, killed, killed_with_a_child)

if __name__ == "__main__":
    world = collectives.init()
    world.barrier()
    print(time.monotonic(), flush=True)
    globals()[sys.argv[1]](world, np.ones(int(sys.argv[2]), np.float32), world.rank == CULPRIT)
