"""Gather, Div and Dim map, for 4 ranks. It runs as it is, and with the import root changed to mindspore."""

import numpy as np
import pytest

import collectives.context as context
import collectives.nn as nn
from collectives import Tensor
from collectives.communication.management import get_rank, init
from collectives.ops import operations as P
from collectives.ops.operations import comm_ops

init()
MODES = [context.PYNATIVE_MODE, context.GRAPH_MODE]


class Net(nn.Cell):
    def __init__(self, primitive):
        super().__init__()
        self.primitive = primitive

    def construct(self, *inputs):
        return self.primitive(*inputs)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gather(mode, dtype):
    context.set_context(mode=mode)
    net = Net(comm_ops.CollectiveGather(dest_rank=0))
    result = net(Tensor(np.full((1, 3), get_rank() + 1, dtype))).numpy()
    assert result.dtype == dtype
    assert result.tolist() == ([[1, 1, 1], [2, 2, 2], [3, 3, 3], [4, 4, 4]] if get_rank() == 0 else [0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.int64])
def test_div(dtype):
    random = np.random.default_rng(0)
    shapes = [((2, 3, 4, 4), (2, 1, 4, 4)), ((2, 1, 1, 4), (2, 3, 4, 4)), ((1,), (1,)), ((), ())]
    net = Net(P.Div())
    for mode in MODES + MODES:
        context.set_context(mode=mode)
        for pair in shapes:
            x, y = (np.array(random.integers(1, 9, shape), dtype) for shape in pair)
            expected = np.divide(x, y).astype(dtype if np.issubdtype(dtype, np.floating) else np.float32)
            np.testing.assert_array_equal(net(Tensor(x), Tensor(y)).asnumpy(), expected, strict=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("formats", "table"), [((), [0, 2, 3, 1]), (("NHWC", "NHWC"), [0, 1, 2, 3]), (("NCHW", "NHWC"), [0, 3, 1, 2])]
)
def test_dim_map(mode, formats, table):
    context.set_context(mode=mode)
    result = Net(P.DataFormatDimMap(*formats))(Tensor(np.arange(-4, 4, dtype=np.int32))).asnumpy()
    assert (result.tolist(), result.dtype) == (table * 2, np.int32)
