"""Communication as functions, which take world ranks."""

from .._operators.communication.collective import ReduceOp
from .._operators.communication.functional import (
    P2POp,
    all_gather_into_tensor,
    all_reduce,
    all_to_all_single_with_output_shape,
    all_to_all_with_output_shape,
    barrier,
    batch_isend_irecv,
    broadcast,
    gather_into_tensor,
    irecv,
    isend,
    recv,
    reduce,
    reduce_scatter_tensor,
    scatter_tensor,
    send,
)
from .._operators.distributed.collective import all_to_all_v_c

__all__ = [
    "P2POp",
    "ReduceOp",
    "all_gather_into_tensor",
    "all_reduce",
    "all_to_all_single_with_output_shape",
    "all_to_all_v_c",
    "all_to_all_with_output_shape",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "gather_into_tensor",
    "irecv",
    "isend",
    "recv",
    "reduce",
    "reduce_scatter_tensor",
    "scatter_tensor",
    "send",
]
