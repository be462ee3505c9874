"""Measures what a call through the MindSpore layer costs beyond its `Group` call: python -m tests.benchmarks.layer

Starts a job of 2 ranks, which move 64 bytes. Rivals take turns within each round, and the median round counts.
"""

import argparse
import os
import subprocess
import sys

import numpy as np

import collectives
from collectives import Tensor, ops
from collectives.communication import comm_func
from collectives.mint import distributed as dist
from tests.benchmarks.graphs import race

TARGET = 20e-6


def rivals(world):
    """For each call of the layer, the `Group` call that does its work."""
    array, peer = np.zeros(16, np.float32), 1 - world.rank
    x, y, whole, half = Tensor(array), Tensor(array), Tensor(np.zeros(32, np.float32)), Tensor(array[:8])
    all_reduce, halves = ops.AllReduce(), np.split(array, 2)
    return {
        "ops.AllReduce": (lambda: all_reduce(x), lambda: world.all_reduce(array)),
        "comm_func.all_reduce": (lambda: comm_func.all_reduce(x), lambda: world.all_reduce(array)),
        "ops.communication.all_reduce": (lambda: ops.communication.all_reduce(x), lambda: world.all_reduce(array)),
        "mint all_reduce": (lambda: dist.all_reduce(x), lambda: world.all_reduce(array)),
        "mint all_reduce, async": (
            lambda: dist.all_reduce(x, async_op=True).wait(),
            lambda: world.all_reduce(array, async_op=True).wait(),
        ),
        "mint barrier": (dist.barrier, world.barrier),
        "mint broadcast": (lambda: dist.broadcast(x, 0), lambda: world.broadcast(array, 0)),
        "mint reduce": (lambda: dist.reduce(x, 0), lambda: world.reduce(array)),
        "mint all_gather_into_tensor": (lambda: dist.all_gather_into_tensor(whole, x), lambda: world.all_gather(array)),
        "mint reduce_scatter_tensor": (
            lambda: dist.reduce_scatter_tensor(half, x),
            lambda: world.reduce_scatter(array),
        ),
        "mint all_to_all_single": (lambda: dist.all_to_all_single(y, x), lambda: world.all_to_all_v(halves)),
        "mint all_gather": (lambda: dist.all_gather([x, y], x), lambda: world.all_gather_v(array)),
        "mint gather": (lambda: dist.gather(x, [x, y]), lambda: world.gather(array)),
        "mint scatter": (lambda: dist.scatter(half, [half, half]), lambda: world.scatter(array)),
        "mint send or recv": (
            (lambda: dist.send(x, peer), lambda: world.send(array, peer))
            if peer
            else (lambda: dist.recv(x, peer), lambda: world.recv(peer, 0))
        ),
    }


def measure(rounds):
    world, missed = collectives.init(), False
    for title, pair in rivals(world).items():
        layer, beneath = race(world, rounds, 200, *pair)
        missed |= (is_missed := layer - beneath > TARGET)
        if world.rank == 0:
            times = f"{layer * 1e6:6.1f} us - {beneath * 1e6:6.1f} us = {(layer - beneath) * 1e6:5.1f} us"
            print(f"{title:32}{times}  (at most {TARGET * 1e6:.0f}{': MISSED' if is_missed else ''})")
    world.barrier()
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if "RANK" in os.environ:
        sys.exit(measure(options.rounds))
    launcher = [sys.executable, "-P", "-m", "launcher", "run", "-n", "2"]
    sys.exit(subprocess.call([*launcher, "-m", "tests.benchmarks.layer", *sys.argv[1:]]))
