"""All primitives."""

from ..._operators.communication.collective import (
    AllGather,
    AllGatherV,
    AllReduce,
    AlltoAll,
    AlltoAllV,
    AlltoAllVC,
    Barrier,
    Broadcast,
    CollectiveGather,
    CollectiveScatter,
    Reduce,
    ReduceOp,
    ReduceScatter,
    ReduceScatterV,
)
from ..._operators.communication.point_to_point import (
    BatchISendIRecv,
    NeighborExchange,
    NeighborExchangeV2,
    Receive,
    Send,
)
from ..._operators.computing import (
    Add,
    DataFormatDimMap,
    Div,
    MatMul,
    Mul,
    ReduceMax,
    ReduceMean,
    ReduceSum,
    ReLU,
    Softmax,
    Sub,
)
from ..._operators.parameter import Assign
from ..._operators.primitive import Primitive
from ..._operators.shaping import Cast, Concat, Depend, Reshape, Split, Transpose
from . import _inner_ops as _inner_ops
from . import comm_ops as comm_ops

__all__ = [
    "Add",
    "AllGather",
    "AllGatherV",
    "AllReduce",
    "AlltoAll",
    "AlltoAllV",
    "AlltoAllVC",
    "Assign",
    "Barrier",
    "BatchISendIRecv",
    "Broadcast",
    "Cast",
    "CollectiveGather",
    "CollectiveScatter",
    "Concat",
    "DataFormatDimMap",
    "Depend",
    "Div",
    "MatMul",
    "Mul",
    "NeighborExchange",
    "NeighborExchangeV2",
    "Primitive",
    "ReLU",
    "Receive",
    "Reduce",
    "ReduceMax",
    "ReduceMean",
    "ReduceOp",
    "ReduceScatter",
    "ReduceScatterV",
    "ReduceSum",
    "Reshape",
    "Send",
    "Softmax",
    "Split",
    "Sub",
    "Transpose",
]
