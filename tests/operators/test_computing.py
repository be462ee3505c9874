import ml_dtypes
import numpy as np
import pytest

from collectives import Parameter, Tensor, ops
from tests.operators.cells import Calls, assert_same, call, line_of, refused

pytestmark = [pytest.mark.usefixtures("mode"), pytest.mark.filterwarnings("error")]
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 10
COUNT = Parameter(0)


def row(dtype):
    return Tensor(np.ones(2, dtype))


def point(dtype):
    return Tensor(np.ones((), dtype))


@pytest.mark.parametrize(
    ("x", "y", "product", "quotient"),
    [
        (row("i4"), row("i4"), "i4", "f4"),
        (row("i8"), row("u1"), "i8", "f4"),
        (row("i8"), row("u8"), "i8", "f4"),
        (row("i1"), 3, "i1", "f4"),
        (row("i8"), 0.5, "f4", "f4"),
        (row("?"), row("?"), "?", "f4"),
        (row("?"), 2, "i8", "f4"),
        (3, 2, "i8", "f4"),
        (row("f2"), row("i8"), "f2", "f2"),
        (point("f2"), row("i8"), "f2", "f2"),
        (row("f2"), 0.5, "f2", "f2"),
        (point("f2"), 0.5, "f2", "f2"),
        (row("f8"), True, "f8", "f8"),
        (row("f2"), row("f8"), "f8", "f8"),
        (row("f2"), point("f8"), "f2", "f2"),
        (row("f8"), point("f2"), "f8", "f8"),
        (point("f2"), point("f8"), "f8", "f8"),
        (row("f2"), row(ml_dtypes.bfloat16), "f4", "f4"),
        (row(ml_dtypes.bfloat16), 2.0, ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        (row("c8"), point("c8"), "c8", "c8"),
    ],
)
def test_promotion(x, y, product, quotient):
    for a, b in [(x, y), (y, x)]:
        assert call(ops.Mul(), a, b).dtype == call(ops.Add(), a, b).dtype == np.dtype(product)
        assert call(ops.Div(), a, b).dtype == np.dtype(quotient)


def test_division_by_zero_follows_ieee_quietly():
    assert_same(call(ops.Div(), Tensor([1, -1, 0]), 0), np.array([np.inf, -np.inf, np.nan], np.float32))
    cell = Calls(ops.Div())
    assert [cell(Tensor(1.0), zero).item() for zero in (0.0, -0.0)] == [np.inf, -np.inf]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.Sub()(x, x[0]), X - X[0]),
        (lambda x: ops.MatMul(transpose_a=True)(x[0], x[1]), X[0].T @ X[1]),
        (lambda x: ops.MatMul(transpose_b=True)(x[0], x[1]), X[0] @ X[1].T),
        (lambda x: ops.Cast()(x / 4, np.int8), (X / 4).astype(np.int8)),
        (lambda x: x.astype(np.complex64).astype(np.float32), X),
        (lambda x: ops.Reshape()(x, (-1, 6)), X.reshape(4, 6)),
        (lambda x: ops.Transpose()(x, (2, 0, -2)), X.transpose(2, 0, 1)),
        (lambda x: ops.Concat(-2)([x, x[:, :1]]), np.concatenate([X, X[:, :1]], 1)),
        (lambda x: ops.Split(2, 2)(x)[1], X[..., 2:]),
        (lambda x: ops.ReduceSum()(x), X.sum()),
        (lambda x: ops.ReduceSum()(x > 0, axis=1), (X > 0).sum(1)),
        (lambda x: ops.ReduceMean(keep_dims=True)(x, (0, -1)), X.mean((0, 2), keepdims=True)),
        (lambda x: ops.ReduceMean()(x.astype(np.int32)), X.mean()),
        (lambda x: ops.ReduceMax()(x, [1]), X.max(1)),
        (lambda x: ops.ReLU()(x), np.where(X > 0, X, 0)),
        (lambda x: ops.Softmax(0)(x * 1000), np.stack([0 * X[0], 0 * X[0] + 1])),
        (lambda x: ops.Depend()((x, -x), x * 2)[1], -X),
        (lambda x: ops.DataFormatDimMap()(x.astype(np.int64)), np.array([0, 2, 3, 1])[X.astype(int) % 4]),
        (lambda x: ops.DataFormatDimMap()(-1), np.int64(1)),
    ],
)
def test_results_and_their_compile_time_types(function, expected):
    result = call(function, X)
    assert_same(result, expected)
    assert np.asarray(result).flags.c_contiguous  # as it would be on another process, so later sums have the same bits
    output = Calls(function).compile(X).nodes[-1]
    assert (output.shape, output.dtype) == (expected.shape, expected.dtype)


def test_reads_and_assigns_keep_their_order():
    weight = Parameter(np.ones(2, np.float32), name="w")

    def step(x):
        before = weight * 1
        ops.Assign()(weight, x)
        between = weight * 1
        ops.Assign()(weight, 7)
        return before, between, weight

    cell = Calls(step)
    assert [part.tolist() for part in cell(np.array([2.0, 3.0]))] == [[1, 1], [2, 3], [7, 7]]
    weight.set_data(Tensor([4, 4]))
    assert_same(cell(np.zeros(2))[0], np.full(2, 4, np.float32))


@pytest.mark.parametrize(
    ("kind", "name", "mistake"),
    [
        (TypeError, "Div", lambda x: ops.Div()(x, "2")),
        (TypeError, "Div", lambda x: ops.Div()([1], x)),
        (TypeError, "Div", lambda x: ops.Div()(x, None)),
        (TypeError, "Div", lambda x: ops.Div()(x, row("c8"))),
        (TypeError, "Div", lambda x: ops.Div()(row("c16"), point("c8"))),
        (ValueError, "Div", lambda x: x / row("f4")),
        (ValueError, "Add", lambda x: row("i1") + 1000),
        (TypeError, "Sub", lambda x: row("?") - True),
        (ValueError, "MatMul", lambda x: ops.MatMul()(x[0], x[1])),
        (ValueError, "MatMul", lambda x: ops.MatMul()(x, x)),
        (TypeError, "Cast", lambda x: ops.Cast()(x, "no dtype")),
        (ValueError, "Reshape", lambda x: ops.Reshape()(x, (5, -1))),
        (ValueError, "Transpose", lambda x: ops.Transpose()(x, (0, 0, 1))),
        (ValueError, "Concat", lambda x: ops.Concat()((x, x[0]))),
        (TypeError, "Concat", lambda x: ops.Concat()((row("f4"), row("f8")))),
        (ValueError, "Split", lambda x: ops.Split(1, 2)(x)),
        (ValueError, "Split", lambda x: ops.Split(1, 0)),
        (ValueError, "ReduceSum", lambda x: ops.ReduceSum()(x, 3)),
        (ValueError, "ReduceMax", lambda x: ops.ReduceMax()(x[:0])),
        (TypeError, "Softmax", lambda x: ops.Softmax()(row("i4"))),
        (TypeError, "Assign", lambda x: ops.Assign()(x, x)),
        (ValueError, "Assign", lambda x: ops.Assign()(COUNT, x.astype(int))),
        (TypeError, "Assign", lambda x: ops.Assign()(COUNT, 0.5)),
        (TypeError, "DataFormatDimMap", lambda x: ops.DataFormatDimMap()(x)),
        (ValueError, "DataFormatDimMap", lambda x: ops.DataFormatDimMap("NCDHW")),
        (IndexError, "GetItem", lambda x: x[2]),
        (IndexError, "GetItem", lambda x: x[x[0, 0].astype(int)]),
        (TypeError, "invert", lambda x: np.invert(x)),
        (ValueError, "Add.place", lambda x: ops.Add().place("SERVER", 0)),
        (ValueError, "Add.place", lambda x: ops.Add().place("MS_SERVER", -1)),
    ],
)
def test_mistakes_name_the_operator_and_the_line(kind, name, mistake):
    with refused(kind, f"{name} at {line_of(mistake)}: "):
        call(mistake, X)
