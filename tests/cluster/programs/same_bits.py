"""Checks every array collective against numpy, and prints a digest of the results and where the rank ran."""

import hashlib
import os
import socket
from functools import reduce

import numpy as np

import collectives

world = collectives.init()
rank, size = world.rank, world.size
digest = hashlib.sha256()


def check(result, expected):
    assert result.dtype == expected.dtype and result.tobytes() == expected.tobytes()
    digest.update(result.tobytes())


def values(seed, count, dtype):
    """Of very different magnitudes, so that any other order of summing gives other bits."""
    random = np.random.default_rng(seed)
    return (random.normal(size=count) * 10.0 ** random.integers(-3, 3, count)).astype(dtype)


def fold(arrays):
    wide = np.promote_types(arrays[0].dtype, np.float32)
    return reduce(np.add, [array.astype(wide) for array in arrays]).astype(arrays[0].dtype)


for dtype, block in [("float32", 3), ("float64", 1001), ("float32", 100_003), ("float16", 150_001)]:
    inputs = [values(seed, block * size, dtype) for seed in range(size)]
    x, total, mine = inputs[rank], fold(inputs), slice(rank * block, (rank + 1) * block)
    check(world.all_reduce(x), total)
    check(world.all_reduce(x, async_op=True).wait(), total)
    check(world.reduce_scatter(x), total[mine])
    check(world.scan(x), fold(inputs[: rank + 1]))
    check(world.all_gather(x), np.concatenate(inputs))
    check(world.all_to_all(x), np.concatenate([each[mine] for each in inputs]))
    check(world.sendrecv(x, (rank + 1) % size, (rank - 1) % size), inputs[rank - 1])
    for root in (0, size - 1):
        check(world.broadcast(x if rank == root else None, root), inputs[root])
        check(world.scatter(x if rank == root else None, root), inputs[root][mine])
        reduced, gathered = world.reduce(x, root=root), world.gather(x, root)
        if rank == root:
            check(reduced, total)
            check(gathered, np.concatenate(inputs))
    with world.split(0, key=-rank) as backwards:
        check(backwards.all_reduce(x), fold(inputs[::-1]))

# One write, since other launchers cut output where they please.
place = f"{rank} {socket.gethostname()} {world.local_rank}/{world.local_size} {world.transport}"
os.write(1, f"bits {rank} {digest.hexdigest()}\nplace {place}\n".encode())
