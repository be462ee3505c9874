"""One rank of shaped_link.py. Arguments: `ours` or `mpi`, the array's bytes, and the number of timed calls."""

import statistics
import sys
import time

import numpy as np

library, size, calls = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if library == "ours":
    import collectives

    world = collectives.init()
    barrier, all_reduce = world.barrier, lambda x, out: world.all_reduce(x, out=out)
else:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    barrier, all_reduce = world.Barrier, world.Allreduce

x = np.full(size // 4, world.rank + 1, np.float32)
out = np.empty_like(x)
times = []
for _ in range(1 + calls):  # the first call warms up
    out.fill(0)
    barrier()
    start = time.perf_counter()
    all_reduce(x, out)
    barrier()  # so that the slowest rank counts
    times.append(time.perf_counter() - start)
    assert (out == world.size * (world.size + 1) // 2).all()
if world.rank == 0:
    print("seconds", statistics.median(times[1:]))
