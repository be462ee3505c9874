"""A rank that makes many calls and groups, and fails if it grows: `python -m tests.soak.long_job CALLS GROUPS`."""

import gc
import itertools
import sys

import numpy as np
import psutil

import collectives
from tests.support.helpers import until

_WARM_UP_SHAPES = 600  # more than any cache holds
_SLACK_BYTES = 4 * 2**20
_SLACK_BLOCKS = 1500
_CALLS_IN_A_ROUND = 8


def make_calls(world, shapes, rounds):
    left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    for shape in itertools.islice(shapes, rounds):
        x = np.ones(shape, np.float32)
        world.all_reduce(x)
        world.all_reduce(x, out=x)
        world.broadcast(x, async_op=True)  # dropped on purpose
        world.isend(x, right)
        world.recv(left)
        world.sendrecv(x, right, left, tag=shape[0])
        world.irecv(left).cancel()
        world.all_gather_v(x)


def make_groups(world, count):
    for number in range(count):
        with world.split(0, -world.rank) if number % 4 == 0 else world.subgroup(range(world.size)) as group:
            group.all_reduce(np.ones(3))
            group.send(np.ones(3), group.rank)  # never received


def usage(world, processes):
    until(lambda: not world._membership.runtime.client._connection._outbox)  # the news of closed groups
    world.barrier()
    gc.collect()
    counts = [(process.num_fds(), process.num_threads()) for process in processes]
    memory = [process.memory_info() for process in processes]
    world.barrier()
    return counts, np.array([each.rss - each.shared for each in memory]), sys.getallocatedblocks()


def main(calls, groups):
    world = collectives.init()
    processes = [psutil.Process(), psutil.Process().parent()]  # the launcher holds the coordinator
    # The warm-up meets every number of axes, since Python keeps free tuples of each length.
    shapes = ((1 + number % 23, 1 + number % 19, *(1,) * (number % 30)) for number in itertools.count())
    make_calls(world, shapes, _WARM_UP_SHAPES)
    make_groups(world, 50)
    counts, memory, blocks = usage(world, processes)
    make_calls(world, shapes, calls // _CALLS_IN_A_ROUND)
    make_groups(world, groups)
    counts_after, memory_after, blocks_after = usage(world, processes)
    assert counts_after == counts, f"descriptors and threads went from {counts} to {counts_after}"
    assert max(memory_after - memory) < _SLACK_BYTES, f"rank and launcher grew by {memory_after - memory} bytes"
    assert blocks_after - blocks < _SLACK_BLOCKS, f"{blocks_after - blocks} more Python objects"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
