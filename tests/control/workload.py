"""A mixed workload that checks every value, in which one rank is killed. `workload.py SEED` draws who and when."""

import itertools
import os
import random
import signal
import sys
import time

import numpy as np

import collectives


def data(step, rank, length):
    return np.arange(length, dtype=np.int64) * (rank + 1) + step


def one_call(group, step, draw):
    """Make a call that `draw` picks, alike on all ranks, and return its result with what it should be."""
    length = group.size * draw.choice([1, 100, 20_000, 200_000])
    xs = [data(step, rank, length) for rank in group.ranks]
    x, root, me = xs[group.rank], draw.randrange(group.size), group.rank
    right, left = (me + 1) % group.size, (me - 1) % group.size
    calls = [
        lambda: (group.all_reduce(x), sum(xs)),
        lambda: (group.all_reduce(x, "max", async_op=True).wait(), np.max(xs, axis=0)),
        lambda: (group.broadcast(x, root), xs[root]),
        lambda: (group.gather(x, root), np.concatenate(xs) if me == root else None),
        lambda: (group.reduce_scatter(x), np.split(sum(xs), group.size)[me]),
        lambda: (group.all_to_all(x), np.concatenate([np.split(each, group.size)[me] for each in xs])),
        lambda: (group.scan(x), sum(xs[: me + 1])),
        lambda: (group.sendrecv(x, right, left), xs[left]),
        lambda: (group.all_gather_object(step + me), [step + rank for rank in range(group.size)]),
        lambda: (group.barrier(), None),
    ]
    return draw.choice(calls)()


def work(group, steps, seed):
    draw = random.Random(seed)
    for step in steps:
        result, expected = one_call(group, step, draw)
        if not np.array_equal(result, expected):
            sys.exit(f"WRONG VALUE in step {step}")


def main(seed, recover):
    world = collectives.init()
    draw = random.Random(seed)
    victim, delay = draw.randrange(world.size), draw.uniform(0, 0.3)
    try:
        world.barrier()  # a slow rank may still be in it when the victim dies
        if world.rank == victim:
            print(f"victim {victim}")
            # By a child, so that the kill can come at any instruction, not only when the GIL is free.
            if os.fork() == 0:
                time.sleep(delay)
                os.kill(os.getppid(), signal.SIGKILL)
                os._exit(0)
        work(world, itertools.count(), seed)
    except collectives.PeerLostError as error:
        if not recover:
            raise
        assert error.ranks == [victim], error
    survivors = world.shrink()
    assert survivors.ranks == tuple(rank for rank in world.ranks if rank != victim)
    work(survivors, range(10), seed + 1)
    print("recovered")


if __name__ == "__main__":
    main(int(sys.argv[1]), "--recover" in sys.argv)
