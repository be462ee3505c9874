"""all_reduce_many of 200 arrays of 1 KiB against a loop of all_reduce. It fails unless it is 3 times as fast.

collectives run -n 2 --transport tcp tests/benchmarks/many.py
"""

import argparse
import statistics
import sys
import time

import numpy as np

import collectives

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=200)
parser.add_argument("--at-least", type=float, default=3.0)
options = parser.parse_args()

world = collectives.init()
xs = [np.full(256, index + world.rank, np.float32) for index in range(200)]
outs = [np.empty_like(x) for x in xs]
CONTESTS = {
    "new results": (lambda: [world.all_reduce(x) for x in xs], lambda: world.all_reduce_many(xs)),
    "with out=": (
        lambda: [world.all_reduce(x, out=out) for x, out in zip(xs, outs, strict=True)],
        lambda: world.all_reduce_many(xs, out=outs),
    ),
}


def seconds(work):
    """Those of the slowest rank."""
    world.barrier()
    start = time.perf_counter()
    work()
    return float(world.all_reduce(time.perf_counter() - start, "max"))


ratios = []
for name, (loop, many) in CONTESTS.items():
    assert np.array_equal(np.array(loop()), np.array(many()))
    # In turns, so that both meet the same disturbances.
    rounds = [(seconds(loop), seconds(many)) for _ in range(options.rounds)]
    looped, at_once = map(statistics.median, zip(*rounds, strict=True))
    ratios.append(looped / at_once)
    if world.rank == 0:
        times = f"loop {looped * 1e6:.0f} µs, all_reduce_many {at_once * 1e6:.0f} µs"
        print(f"{world.size} ranks over {world.transport}, {name}: {times}: {ratios[-1]:.1f} times as fast")
if world.rank == 0 and min(ratios) < options.at_least:
    sys.exit(f"all_reduce_many must be at least {options.at_least:g} times as fast")
