"""Prints, for each call, the most that a host sent, as a multiple of the array's size."""

import json
from pathlib import Path

import numpy as np

import collectives

REPEATS = 4
world = collectives.init()


def sent():
    world.barrier()
    count = int(Path("/proc/net/dev").read_text().partition("eth0:")[2].split()[8])
    world.barrier()
    return count


def cost(call, x):
    before = sent()
    for _ in range(REPEATS):
        call(x)
    return float(world.all_reduce((sent() - before) / REPEATS / x.nbytes, "max"))


costs = {}
for dtype, mebibytes in [("float32", 1), ("float32", 8), ("float16", 1), ("int8", 1)]:
    x = np.ones(mebibytes << 20, np.uint8).view(dtype)
    costs[f"all_reduce {dtype} {mebibytes} MiB"] = cost(world.all_reduce, x)
for root in (0, 2, world.size - 1):
    for kibibytes in (32, 8192):
        x = np.ones(kibibytes << 10, np.uint8)
        costs[f"broadcast from {root} {kibibytes} KiB"] = cost(lambda x, root=root: world.broadcast(x, root), x)
if world.rank == 0:
    print("costs", json.dumps(costs))
