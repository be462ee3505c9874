"""Trains a two-layer network whose weights live on two servers.

    collectives run --role MS_WORKER=1 --role MS_SERVER=2 parameter_servers.py [GRAPH.dot]

Every process runs this whole program, and keeps its own part of the graph. The worker has the data and works out the
gradients of the activations. Each server applies and updates one matrix, which no other process ever allocates.
"""

import copy
import sys
from pathlib import Path

import numpy as np

import collectives
from collectives import Parameter, Tensor, float32, jit, nn, ops
from collectives.common.initializer import initializer

RATE, STEPS = 1.0, 100


class Layer(nn.Cell):
    def __init__(self, name, inputs, outputs):
        super().__init__()
        self.weight = Parameter(initializer("normal", (inputs, outputs), float32), name=name)

    @jit
    def construct(self, x):
        return x @ self.weight

    @jit
    def backward(self, x, gradient):
        """Takes a step downhill, and returns the gradient of `x`."""
        upstream = ops.MatMul(transpose_b=True)(gradient, self.weight)
        self.weight -= ops.MatMul(transpose_a=True)(x, gradient)
        return upstream


class TrainingStep(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = Layer("w1", 8, 32), Layer("w2", 32, 2)

    @jit
    def construct(self, x, target):
        hidden = ops.ReLU()(self.first(x))
        error = self.second(hidden) - target
        gradient = self.second.backward(hidden, error * (RATE / len(x)))
        self.first.backward(x, gradient * (hidden > 0))
        return ops.ReduceMean()(error * error)


world = collectives.init()
random = np.random.default_rng(0)
x = Tensor(random.normal(size=(256, 8)), float32)
target = np.abs(x @ Tensor(random.normal(size=(8, 2)) / 4, float32))

step = TrainingStep()
alone = copy.deepcopy(step)  # the same weights, and no labels: it runs whole on the process that calls it
step.first.place("MS_SERVER", 0)
step.second.place("MS_SERVER", 1)
losses = [step(x, target) for _ in range(STEPS)]  # placeholders, except on the first worker

if (world.role, world.rank) == ("MS_WORKER", 0):
    if sys.argv[1:]:
        Path(sys.argv[1]).write_text(step.compile(x, target).to_dot())
    assert np.array_equal(losses, [alone(x, target) for _ in range(STEPS)])
    assert losses[-1] < losses[0] / 20
    print(f"The loss fell from {losses[0]:.4f} to {losses[-1]:.4f}. All {STEPS} losses equal those of one process.")
