"""Values that MindSpore 2.10's CPU build computes for the same programs."""

import operator

import numpy as np
import pytest

from collectives import Parameter, Tensor, int32, mint, nn, ops
from collectives.common.initializer import initializer
from tests.operators.cells import assert_same, call, refused


def row(dtype):
    return Tensor(np.array([3, 2], dtype))


@pytest.mark.parametrize("function", [operator.pow, operator.floordiv, operator.mod])
@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (row("i4"), 0.5, "f4"),
        (row("?"), 0.5, "f4"),
        (row("f2"), row("i4"), "f2"),
        (row("f4"), row("i8"), "f4"),
        (row("i8"), Tensor(np.float16(2)), "f2"),
        (row("f4"), Tensor(np.float64(2)), "f8"),
        (row("f2"), Tensor(np.float32(2)), "f4"),
        (row("i1"), 2, "i1"),
        (row("i4"), row("i8"), "i8"),
    ],
)
def test_every_operator_promotes_alike(mode, function, x, y, dtype):
    for a, b in [(x, y), (y, x)]:
        assert_same(call(function, a, b), function(np.array(a, dtype), np.array(b, dtype)))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: Tensor([-7, 7], int32) // 2, np.int32([-4, 3])),
        (lambda: Tensor([-7, 7], int32) % -3, np.int32([-1, -2])),
        (lambda: row("?") // True, [True, True]),
        (lambda: Tensor([16777217]) == 16777216.0, [True]),
        (lambda: Tensor([16777217]) > Tensor([16777216.0]), [False]),
        (lambda: row("i1") < 1000, [True, True]),
        (lambda: Tensor([[1, 2]]).transpose(0, 1), [[1], [2]]),
        (lambda: ops.ReLU()(Tensor([np.nan, -1, 1])), np.float32([0, 0, 1])),
        (lambda: ops.ReduceMax()(Tensor([1, np.nan, 0])), np.float32(1)),
        (lambda: ops.ReduceMax()(Tensor([[np.nan, 1], [2, np.nan]]), 0), np.float32([np.nan, 1])),
        (lambda: ops.ReduceMax()(Tensor([[np.nan, 1], [2, np.nan]]), 1), np.float32([np.nan, 2])),
        (lambda: ops.zeros((2,)), np.float32([0, 0])),
        (lambda: ops.ones(2), np.float32([1, 1])),
        (lambda: ops.full((2,), 3), [3, 3]),
        (lambda: ops.arange(3), [0, 1, 2]),
        (lambda: ops.arange(0, 1, 0.5), np.float32([0, 0.5])),
        (lambda: ops.equal(row("i4"), row("i4")), [True, True]),
        (lambda: mint.ones((2,), dtype=int32), np.int32([1, 1])),
        (lambda: mint.cat([mint.zeros_like(row("i1")), mint.ones_like(row("i1"))], dim=0), np.int8([0, 0, 1, 1])),
    ],
)
def test_values(mode, function, expected):
    assert_same(call(function), expected)


def test_whole_tensors_are_compared():
    x = row("f4")
    assert mint.equal(x, x) is True and mint.allclose(x, x + 1e-6) is True
    assert not (mint.equal(x, -x) or mint.equal(x, x[None]) or mint.allclose(x, x + 1e-3))
    assert (mint.empty(2, 3).shape, mint.empty((2, 3)).numel()) == ((2, 3), 6)


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod])
def test_an_integer_divided_by_zero_raises_as_it_has_no_right_value(mode, function):
    with refused(ValueError, "divided by zero"):
        call(function, row("i4"), Tensor([1, 0]))


def test_an_initializer_that_casts_a_tensor_warns():
    with pytest.warns(UserWarning, match="MindSpore keeps float32"):
        assert_same(initializer(row("f4"), 2, int32), np.int32([3, 2]))


class Layer(nn.Cell):
    def __init__(self, name=None, inner=None):
        super().__init__()
        self.inner = inner
        self.weight = Parameter(initializer("normal", [4]), name)


def test_a_cells_own_parameters_come_first():
    model = Layer("outer", Layer("middle", Layer("inner")))
    model.second, model.bias = Layer("second"), Parameter(0.0, "bias")
    names = ["outer", "bias", "middle", "inner", "second"]
    assert [p.name for p in model.trainable_params()] == [p.name for p in model.get_parameters()] == names


@pytest.mark.parametrize("name", ["weight", None])
def test_layers_of_one_kind_start_with_different_weights(name):
    samples = [Layer(name).weight, Layer(name).weight, initializer("normal", [4]), initializer("normal", [4])]
    assert len({tuple(sample.tolist()) for sample in samples}) == 4


def test_asking_for_a_layer_says_that_there_are_none():
    with refused(AttributeError, "Dense", "no layers"):
        nn.Dense(2, 2)
