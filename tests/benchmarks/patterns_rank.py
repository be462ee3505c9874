"""One rank of patterns.py. Arguments: "collectives" or "mpi", the patterns' names, and the seconds for each.

A pattern takes a `Job`, and returns one step of a program, for that job's library. The step returns something that
it has received, and the pattern also says what that must be.
"""

import itertools
import json
import sys
from functools import partial

import numpy as np

from collectives._bench.timing import median_of_batches, time_batch

PATTERNS = {}
PARTICLE = np.dtype([("id", "i8"), ("position", "f8", 3), ("mass", "f4"), ("kind", "i4")])


class Job:
    def __init__(self, library):
        self.ours = library == "collectives"
        if self.ours:
            import collectives as module

            self.world = module.init()
            self.barrier, self.largest = self.world.barrier, partial(self.world.all_reduce_object, op=max)
        else:
            from mpi4py import MPI as module

            self.world = module.COMM_WORLD
            self.barrier, self.largest = self.world.Barrier, partial(self.world.allreduce, op=module.MAX)
        self.module, self.rank, self.size = module, self.world.rank, self.world.size
        self.before, self.after = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        self.total = self.size * (self.size + 1) // 2  # of `mine` over all ranks

    def mine(self, shape, dtype=float):
        return np.full(shape, self.rank + 1, dtype)


def pattern(function):
    PATTERNS[function.__name__] = function
    return function


def changing_lengths(longest):
    return itertools.cycle([1 + step * 7919 % longest for step in range(longest)])


@pattern
def residual(job):
    total = job.world.all_reduce if job.ours else job.world.allreduce
    return lambda: total(job.rank + 1.0), job.total


@pattern
def converged(job):
    """Whether all ranks are done, on a flag of one byte."""
    world, flag, everyone = job.world, np.ones(1, bool), np.zeros(1, bool)
    if job.ours:
        return lambda: world.all_reduce(flag, "land", out=everyone)[0], True
    return lambda: (world.Allreduce(flag, everyone, job.module.LAND), everyone[0])[1], True


@pattern
def changing_histogram(job):
    world, counts, sums, lengths = job.world, job.mine(2000, np.int32), np.zeros(2000, np.int32), changing_lengths(2000)

    def step():
        length = next(lengths)
        world.all_reduce(counts[:length], out=sums[:length]) if job.ours else world.Allreduce(
            counts[:length], sums[:length]
        )
        return sums[length - 1]

    return step, job.total


@pattern
def offsets(job):
    """Where each rank's part of a file ends."""
    world, length, end = job.world, job.mine(1, np.int64), np.zeros(1, np.int64)
    right = (job.rank + 1) * (job.rank + 2) // 2
    if job.ours:
        return lambda: world.scan(length, out=end)[0], right
    return lambda: (world.Scan(length, end), end[0])[1], right


@pattern
def overlapped_sums(job):
    """Eight small sums are started, and then awaited together."""
    world, xs, outs = job.world, list(job.mine((8, 32), np.float32)), list(np.zeros((8, 32), np.float32))

    def step():
        if job.ours:
            job.module.wait_all([world.all_reduce(x, out=out, async_op=True) for x, out in zip(xs, outs, strict=True)])
        else:
            job.module.Request.Waitall([world.Iallreduce(x, out) for x, out in zip(xs, outs, strict=True)])
        return outs[-1][0]

    return step, job.total


@pattern
def halo(job):
    """The edge rows of a grid go to both neighbours."""
    world, grid, before, after = job.world, job.mine((6, 128)), job.before, job.after

    def step():
        if job.ours:
            receives = [world.irecv(before, 1, out=grid[0]), world.irecv(after, 2, out=grid[5])]
            job.module.wait_all([*receives, world.isend(grid[4], after, 1), world.isend(grid[1], before, 2)])
        else:
            receives = [world.Irecv(grid[0], before, 1), world.Irecv(grid[5], after, 2)]
            job.module.Request.Waitall([*receives, world.Isend(grid[4], after, 1), world.Isend(grid[1], before, 2)])
        return grid[0, 0]

    return step, before + 1


@pattern
def strided_halo(job):
    world, grid, packed = job.world, job.mine((128, 130)), np.zeros(128)

    def step():
        if job.ours:
            world.sendrecv(grid[:, 128], job.after, job.before, out=grid[:, 0])
        else:
            world.Sendrecv(np.ascontiguousarray(grid[:, 128]), job.after, 0, packed, job.before)
            grid[:, 0] = packed
        return grid[-1, 0]

    return step, job.before + 1


@pattern
def first_come(job):
    """Sixteen pieces are handled in the order in which they arrive."""
    world, xs, outs = job.world, list(job.mine((16, 16))), list(np.zeros((16, 16)))

    def step():
        if job.ours:
            receives = [world.irecv(job.before, tag, out=out) for tag, out in enumerate(outs)]
            sends = [world.isend(x, job.after, tag) for tag, x in enumerate(xs)]
            while receives:
                del receives[job.module.wait_any(receives)]
            job.module.wait_all(sends)
        else:
            receives = [world.Irecv(out, job.before, tag) for tag, out in enumerate(outs)]
            sends = [world.Isend(x, job.after, tag) for tag, x in enumerate(xs)]
            while receives:
                del receives[job.module.Request.Waitany(receives)]
            job.module.Request.Waitall(sends)
        return outs[-1][0]

    return step, job.before + 1


@pattern
def records(job):
    """MPI's users send them as bytes."""
    world, mine, everyones = job.world, np.zeros(20, PARTICLE), np.zeros(20 * job.size, PARTICLE)
    mine["id"], ids = job.rank, everyones["id"]

    def step():
        world.all_gather(mine, out=everyones) if job.ours else world.Allgather(
            [mine, job.module.BYTE], [everyones, job.module.BYTE]
        )
        return ids[-1]

    return step, job.size - 1


@pattern
def uneven_gather(job):
    """The root collects results whose lengths it does not know. MPI's users first gather the lengths."""
    world, x, lengths = job.world, job.mine(400), changing_lengths(400)

    def step():
        mine = x[: next(lengths)]
        if job.ours:
            joined = world.gather(mine, uneven=True)
        else:
            counts = np.zeros(job.size, int)
            world.Gather(np.array([len(mine)]), counts)
            world.Gatherv(mine, [joined := np.empty(counts.sum()), counts] if job.rank == 0 else None)
        return job.size if job.rank else joined[-1]

    return step, job.size


@pattern
def uneven_exchange(job):
    world, x, lengths = job.world, job.mine(500 * job.size), changing_lengths(500)

    def step():
        length = next(lengths)
        if job.ours:
            return world.all_to_all_v([x[peer * length : (peer + 1) * length] for peer in range(job.size)])[-1][-1]
        going, coming = np.full(job.size, length), np.zeros(job.size, int)
        world.Alltoall(going, coming)
        world.Alltoallv([x, going], [arrived := np.empty(coming.sum()), coming])
        return arrived[-1]

    return step, job.size


@pattern
def settings(job):
    broadcast, options = job.world.broadcast_object if job.ours else job.world.bcast, {"rate": 0.01, "layers": [64, 10]}
    return lambda: broadcast(None if job.rank else options)["rate"], 0.01


@pattern
def metrics(job):
    gather = job.world.all_gather_object if job.ours else job.world.allgather
    return lambda: gather({"rank": job.rank, "accuracy": 0.9})[-1]["rank"], job.size - 1


@pattern
def checkpoint(job):
    """A dict with four arrays of 256 KiB."""
    broadcast = job.world.broadcast_object if job.ours else job.world.bcast
    state = {name: np.full(2**16, 3, np.float32) for name in "abcd"}
    return lambda: broadcast(None if job.rank else state)["d"][-1], 3


@pattern
def gradients(job):
    """512 KiB are written, summed in place, and read."""
    world, x = job.world, np.zeros(2**17, np.float32)

    def step():
        x[:] = job.rank + 1
        world.all_reduce(x, out=x) if job.ours else world.Allreduce(job.module.IN_PLACE, x)
        return x.min()

    return step, job.total


def measure(job, name, seconds):
    step, right = PATTERNS[name](job)
    assert step() == right, name
    took = median_of_batches(partial(time_batch, job, step), seconds)
    assert step() == right, name
    return took


if __name__ == "__main__":
    job = Job(sys.argv[1])
    median_of_batches(partial(time_batch, job, job.barrier), 0.3)  # until the kernel has spread the ranks out
    times = [measure(job, name, float(sys.argv[3])) for name in sys.argv[2].split(",")]
    if job.rank == 0:
        print("figures:", json.dumps(times), flush=True)
