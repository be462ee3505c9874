"""Measures graph mode against its three targets: python -m tests.benchmarks.graphs [--rounds N]

Starts a job of 2 ranks over TCP. Rivals take turns within each round, and the median round counts.
"""

import argparse
import os
import statistics
import subprocess
import sys
from time import perf_counter

import numpy as np

import collectives
from collectives import Tensor, jit, nn, ops


class Gradients(nn.Cell):
    def __init__(self, fusion):
        super().__init__()
        self.all_reduce = ops.AllReduce().add_prim_attr("fusion", fusion)

    @jit
    def construct(self, gradients):
        return [self.all_reduce(gradient) for gradient in gradients]


class Perceptron(nn.Cell):
    def __init__(self, layers, width):
        super().__init__()
        self.weights = [collectives.Parameter(np.eye(width, dtype=np.float32)) for _ in range(layers)]
        self.matmul, self.relu, self.all_reduce = ops.MatMul(), ops.ReLU(), ops.AllReduce("avg")

    def construct(self, x):
        for weight in self.weights:
            x = self.relu(self.matmul(x, weight))
        return self.all_reduce(x)


class Chain(nn.Cell):
    def __init__(self, length):
        super().__init__()
        self.length = length

    def construct(self, x):
        for _ in range(self.length):
            x = x + x
        return x


def race(world, rounds, repeats, *rivals):
    """Seconds for one call of each rival, on the slowest rank."""
    times = [[] for _ in rivals]
    for _ in range(1 + rounds):
        for rival, mine in zip(rivals, times, strict=True):
            world.barrier()
            start = perf_counter()
            for _ in range(repeats):
                rival()
            mine.append(float(world.all_reduce(perf_counter() - start, "max")) / repeats)
    return [statistics.median(mine[1:]) for mine in times]  # the first round warms up


def fusion(world, rounds):
    gradients = [Tensor(np.full(256, i, np.float32)) for i in range(200)]
    unfused, fused = Gradients(0), Gradients(1)
    assert np.array_equal(unfused(gradients), fused(gradients))
    return race(world, rounds, 5, lambda: unfused(gradients), lambda: fused(gradients))


def modes(world, rounds, layers, width):
    cell, x = Perceptron(layers, width), Tensor(np.ones((width, width), np.float32))

    def run(mode):
        collectives.set_context(mode=mode)
        return cell(x)

    assert np.array_equal(run(collectives.PYNATIVE_MODE), run(collectives.GRAPH_MODE))
    return race(world, rounds, 20, lambda: run(collectives.PYNATIVE_MODE), lambda: run(collectives.GRAPH_MODE))


def compiling(world, rounds):
    x = Tensor(np.ones(4))
    return race(world, rounds, 1, lambda: Chain(10_000).compile(x), lambda: Chain(1_000).compile(x))


def measure(rounds):
    world = collectives.init()
    rows = [
        ("200 AllReduces of 1 KiB, unfused / fused", fusion(world, rounds), 2, np.inf),
        ("one AllReduce, eager / compiled", modes(world, rounds, 0, 4), 1, np.inf),
        ("10 layers of 16 by 16, eager / compiled", modes(world, rounds, 10, 16), 1, np.inf),
        ("4 layers of 128 by 128, eager / compiled", modes(world, rounds, 4, 128), 1, np.inf),
        ("compiling 10,000 / 1,000 nodes", compiling(world, rounds), 0, 15),
    ]
    missed = False
    for title, (first, second), least, most in rows if world.rank == 0 else ():
        is_met = least <= first / second <= most
        missed |= not is_met
        target = f"at least {least}" if least else f"at most {most}"
        times = f"{first * 1e6:9.0f} us / {second * 1e6:7.0f} us = {first / second:5.2f}"
        print(f"{title:44}{times}  ({target}{'' if is_met else ': MISSED'})")
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--transport", default="tcp")
    options = parser.parse_args()
    if "RANK" in os.environ:
        sys.exit(measure(options.rounds))
    launcher = [sys.executable, "-P", "-m", "launcher", "run", "-n", "2", "--transport", options.transport]
    sys.exit(subprocess.call([*launcher, *sys.argv]))
