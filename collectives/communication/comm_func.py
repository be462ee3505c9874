"""Communication as functions, which return new tensors and take world ranks.

`group` is a group's name, by default the world. With `async_op=True` a call returns at once, and its handle is not
None. The handle has `wait()` and `is_completed()`, and reading a result that has not arrived waits for it.
"""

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
