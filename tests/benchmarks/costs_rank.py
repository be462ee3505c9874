"""One rank of costs.py. Arguments: the name of a function here, and its numbers."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

from collectives._bench.calls import CALLS
from collectives._bench.timing import Collectives, checked_batches, input_length, median_of_batches, time_batch
from tests.benchmarks.timed_rank import report

library = Collectives()
world = library.world


def fresh_result(nbytes, seconds):
    """Seconds for a call with out=, for one without, and for numpy to make a result and touch its pages first."""
    x = np.ones(max(nbytes // 4, 1), np.float32)
    out = np.empty_like(x)
    calls = [
        lambda: world.all_reduce(x, out=out),
        lambda: world.all_reduce(x),
        lambda: np.empty(x.shape, x.dtype).fill(1),
        lambda: out.fill(1),
    ]
    assert all((call() == world.size).all() for call in calls[:2])
    with_out, without, new, old = (median_of_batches(partial(time_batch, library, call), seconds) for call in calls)
    return [with_out, without, max(new - old, 0)]


def unusual_inputs(seconds):
    """Seconds for a small call on a plain array, and on each of the others. One rank shows the difference best."""
    inputs = [np.ones(8), 1.0, np.ones(8).view(np.recarray), np.ones((8, 2))[:, 0]]
    return [median_of_batches(partial(time_batch, library, partial(world.all_reduce, x)), seconds) for x in inputs]


def torch_tensor(seconds):
    """Seconds for a small call on an array and on a tensor, and then for both in place."""
    import torch

    inputs = np.ones(4, np.float32), torch.ones(4)
    calls = [partial(world.all_reduce, x, out=x if in_place else None) for in_place in (False, True) for x in inputs]
    assert all((call() == world.size).all() for call in calls)
    for x in inputs:
        x[:] = 0  # repeated sums in place would overflow
    return [median_of_batches(partial(time_batch, library, call), seconds) for call in calls]


def resident_memory(nbytes):
    """By how many bytes the call raises the peak, beyond its input and its result."""
    x, out = np.ones(nbytes // 4, np.float32), np.ones(nbytes // 4, np.float32)
    before = _status_bytes("VmRSS")
    world.all_reduce(x, out=out)
    extra = _status_bytes("VmHWM") - before
    assert out.min() == out.max() == world.size
    return [library.largest(extra)]


def every_collective():
    """Returns the bytes of shared memory that a rank has mapped by then, whether or not it has touched them."""
    dtype, ranks = np.dtype(np.float32), list(range(world.size))
    for call in CALLS:
        for nbytes in (16, 64 << 10):
            checked_batches(library, call, input_length(call, nbytes, dtype, world.size), dtype)(1)
    assert world.scan(1) == world.rank + 1
    assert world.all_gather_v(world.rank) == world.all_gather_object(world.rank) == ranks
    assert world.all_to_all_v(ranks) == [world.rank] * world.size
    assert world.scatter_v(world.gather_v(world.rank)) == world.rank
    assert world.scatter_object(world.gather_object(world.rank)) == world.rank
    assert world.broadcast_object(world.rank) == 0
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [span.split("-") for span, permissions, *_ in maps if permissions == "rw-s"]
    return [library.largest(sum(int(end, 16) - int(start, 16) for start, end in spans))]


def _status_bytes(field):
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


report(library, globals()[sys.argv[1]](*map(json.loads, sys.argv[2:])))
