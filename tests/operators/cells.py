"""Small helpers for the operators' tests."""

import inspect
from contextlib import contextmanager

import numpy as np
import pytest

from collectives import Tensor, nn


class Calls(nn.Cell):
    """A cell that calls any function or primitive."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


def call(function, *inputs):
    return Calls(function)(*inputs)


def ops_of(graph):
    return [node.op for node in graph.nodes]


def assert_same(tensor, expected):
    """Values, shape and dtype are all equal."""
    assert isinstance(tensor, Tensor)
    expected = np.asarray(expected)
    assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(tensor.asnumpy(), expected, strict=True)


def line_of(function):
    """The "file:line" of a one-line lambda."""
    return f"{inspect.getfile(function)}:{function.__code__.co_firstlineno}"


@contextmanager
def refused(kind, *words):
    with pytest.raises(kind) as caught:
        yield caught
    for word in words:
        assert word in str(caught.value)
