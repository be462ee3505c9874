import copy
import pickle
import tracemalloc
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import collectives as ms
from collectives import Parameter, Tensor, context, jit, nn, ops
from collectives.common.initializer import initializer
from tests.operators.cells import Calls, assert_same, call, line_of, refused


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (Tensor(1.5), np.float32(1.5)),
        (Tensor([[1, 2]]), np.array([[1, 2]], np.int64)),
        (Tensor([1, 2.5]), np.array([1, 2.5], np.float32)),
        (Tensor(1j), np.complex128(1j)),
        (Tensor([np.float64(1)]), np.float32([1])),
        (Tensor([np.ones(1)]), np.float32([[1]])),
        (Tensor([np.int32(1)]), np.int64([1])),
        (Parameter(1), np.int32(1)),
        (Tensor(True), np.True_),
        (Tensor(0.1, ms.float64), np.float64(0.1)),
        (Tensor(np.float64(0.1)), np.float64(0.1)),
        (Tensor(np.arange(3, dtype=">i4")), np.arange(3, dtype=np.int32)),
        (Tensor(Tensor([1, 2]), ms.bfloat16), np.array([1, 2], ml_dtypes.bfloat16)),
    ],
)
def test_dtypes(tensor, expected):
    assert_same(tensor, expected)


@pytest.mark.parametrize("data", [None, "abc", [object()], {}, np.array([None]), np.ma.array([1], mask=True)])
def test_what_is_no_array_is_refused(data):
    with refused(TypeError, "Tensor", __file__):
        Tensor(data)


def test_no_array_outside_can_change_a_tensor():
    source = np.zeros(2)
    tensor = Tensor(source)
    view = tensor.reshape(1, 2)
    source[0] = tensor.asnumpy()[0] = tensor.numpy()[0] = np.array(tensor)[0] = 1
    assert not np.asarray(tensor).flags.writeable
    assert_same(tensor, np.zeros(2))
    tensor[0] = 5
    assert (tensor.tolist(), view.tolist()) == ([5, 0], [[5, 0]])


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: 1 - x * 2 + x / 4 - 8 / (x + 1),
        lambda x: (-x) ** 2 // 3 % 2 + abs(-x),
        lambda x: np.ones(3, np.float32) + np.float32(2) * x * np.float32(2),
        lambda x: x @ x.T,
        lambda x: x[0] @ x[1],
        lambda x: x[None] @ x[0],
        lambda x: (x > 1) & (x <= 4) | (x == 0) ^ ~(x != 5),
        lambda x: x[-1, ::-2],
        lambda x: x[..., None, [2, 0]],
        lambda x: x[np.array([True, False])],
        lambda x: x[0][(x[0] > 0).astype(np.int32)],
        lambda x: x.reshape(3, -1).transpose(1, 0),
        lambda x: np.maximum(np.tanh(x), 0.9),
        lambda x: np.divmod(x, 4)[1],
        lambda x: sum(row for row in x),
    ],
)
def test_expressions_mean_what_they_do_in_numpy(mode, expression):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_same(call(expression, x), expression(x))


def test_setting_items(mode):
    def border(x):
        framed = Tensor(np.zeros(4))
        framed[1:-1] = x
        doubled = framed * 2
        framed[0] = doubled[-1] = 9
        return framed + doubled

    cell = Calls(border)
    for value in (1.0, 2.0):
        assert_same(cell(np.full(2, value)), [9, 3 * value, 3 * value, 9])


def test_a_tensor_works_where_python_and_numpy_expect_values():
    x = Tensor([1.0, 2.0])
    assert (float(x[0]), int(x[1]), f"{x[1]:.1f}", len(x), [7, 8][Tensor(1)]) == (1.0, 2, "2.0", 2, 8)
    assert np.sum(x) == 3 and np.all(x == x) and np.allclose(x, [1, 2]) and x not in (None, "x")
    assert_same(pickle.loads(pickle.dumps(x)), x.asnumpy())
    assert repr(x) == "Tensor(shape=(2,), dtype=float32, value=[1. 2.])"


def test_initializers():
    assert_same(initializer("zeros", [2]), np.zeros(2, np.float32))
    assert_same(initializer("ones", 2, ms.int8), np.ones(2, np.int8))
    assert_same(initializer(0.1, (1, 1), ms.float64), [[0.1]])
    assert_same(initializer(Tensor([1, 2]), (2,)), [1, 2])
    a, again, b = (Parameter(initializer("normal", [5000]), name).asnumpy() for name in "aab")
    assert (a != again).all() and (a != b).all() and a.std() == pytest.approx(0.01, rel=0.05)
    for kind, mistake in [
        (ValueError, lambda: initializer("xavier", [2])),
        (ValueError, lambda: initializer(Tensor([1]), [2])),
        (ValueError, lambda: initializer("ones", [-1])),
        (TypeError, lambda: initializer("normal", [2], ms.int32)),
        (TypeError, lambda: initializer([1], [1])),
    ]:
        with refused(kind, "initializer", line_of(mistake)):
            mistake()


def test_a_parameter_takes_no_memory_until_it_is_read():
    tracemalloc.start()
    weight = Parameter(initializer("normal", (5000, 5000)), name="w")
    graph = Calls(lambda: weight @ weight).compile()
    texts = repr(weight) + str(weight) + str(graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000 and "float32[5000, 5000]" in texts


class Layer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = Parameter(initializer("normal", [2]))
        self.count = Parameter(0, name="count", requires_grad=False)

    def construct(self):
        self.count = self.count + 1
        return self.count


def test_unnamed_parameters_are_named_by_where_they_lie():
    model = nn.Cell()
    model.first, model.rest = Layer(), [Layer()]
    assert [parameter.name for parameter in model.trainable_params()] == ["first.weight", "rest.0.weight"]
    assert len(model.get_parameters()) == 4 and model.first.count.name == "count"
    assert model.set_train().rest[0].training


def test_a_returned_parameter_keeps_its_value_and_copies_count_apart(mode):
    layer = Layer()
    first, twin = layer(), copy.deepcopy(layer)
    assert [count.item() for count in (first, layer(), layer(), twin())] == [1, 2, 3, 2]


def test_pickles_of_the_first_release_load_and_can_be_pickled_again():
    """They name the modules and fields of that release. Its "normal" values are those that it computed itself."""
    loaded = pickle.loads(Path(__file__).with_name("first_release.pickle").read_bytes())
    for things in (pickle.loads(pickle.dumps(loaded)), loaded):
        owned, cell = things["owned"], things["cell"]
        assert (things["tensor"].tolist(), things["lazy"].tolist()) == ([1, 2], [1, 1])
        assert (type(owned), owned.name, owned.requires_grad, owned.tolist()) == (Parameter, "owned", False, [1, 2])
        assert (cell.weight.name, cell.weight.tolist()) == ("weight", [-0.0031253984197974205, 0.006235981825739145])
        assert jit(cell.matmul)(np.ones((3, 1)), np.ones((3, 1))).tolist() == [[3]]
        with refused(RuntimeError, "(1, MS_SERVER)", "graph mode"):
            cell()
        with refused(RuntimeError, "MS_SERVER rank 0"):
            things["placeholder"].asnumpy()
        held = things["communicating"]
        assert (type(held.total), held.total.attrs) == (ops.AllReduce, ops.AllReduce("max").attrs | {"fusion": 1})
        assert held.batch.attrs == ops.BatchISendIRecv(["isend", "irecv"], [0, 0], [(2,)], [np.int64]).attrs
        assert (held.send.op, held.send.tensor.tolist()) == ("isend", [1, 2])
        with refused(RuntimeError, "(1, MS_SERVER)", "graph mode"):
            held.placed(1, 2)


def test_context():
    assert context.get_context("mode") == context.PYNATIVE_MODE
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for target in ("GPU", "Ascend", "CPU"):
            context.set_context(device_target=target, jit_level="O1")
    assert len(seen) == 1 and "host" in str(seen[0].message) and seen[0].filename == __file__
    context.set_ps_context(enable_ssl=False)
    context.set_auto_parallel_context(parallel_mode="data_parallel", device_num=4, gradients_mean=True)
    for function, setting, value in [
        (context.set_context, "mode", 2),
        (context.set_context, "max_call_depth", 10),
        (context.set_ps_context, "enable_ssl", True),
        (context.set_auto_parallel_context, "parallel_mode", "semi_auto_parallel"),
        (context.set_auto_parallel_context, "pipeline_stages", 2),
    ]:
        with refused(ValueError, setting):
            function(**{setting: value})
