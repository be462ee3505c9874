"""One rank of shaped_link.py. Arguments: `ours` or `mpi`, the array's bytes, and the number of timed calls.

A call lasts from the first rank's start to the last rank's end, on the clock that the test hosts share. A barrier is
not timed with it: ranks share cores, so those that leave it first keep the others in it while they check their results.
"""

import statistics
import sys
import time

import numpy as np

library, size, calls = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if library == "ours":
    import collectives

    world = collectives.init()
    barrier, collect, all_reduce = world.barrier, world.all_gather_object, lambda x, out: world.all_reduce(x, out=out)
else:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    barrier, collect, all_reduce = world.Barrier, world.allgather, world.Allreduce

x = np.full(size // 4, world.rank + 1, np.float32)
out = np.empty_like(x)
spans = []
for _ in range(1 + calls):  # the first call warms up
    out.fill(0)
    barrier()
    start = time.monotonic()
    all_reduce(x, out)
    spans.append((start, time.monotonic()))
    barrier()
    assert (out == world.size * (world.size + 1) // 2).all()
starts, ends = np.array(collect(spans)).T  # by call, then by rank
times = ends.max(axis=1) - starts.min(axis=1)
if world.rank == 0:
    print("seconds", statistics.median(times[1:]))
