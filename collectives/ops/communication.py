"""The functions of `mint.distributed` and `all_to_all_v_c`, which `set_comm_ops_inplace` can switch.

`group`, `async_op`, ranks and results are as the docstring of `mint.distributed` says.
"""

from .._operators.distributed import collective, objects, point_to_point
from .._operators.distributed.collective import barrier
from .._operators.distributed.out_of_place import set_comm_ops_inplace, switchable
from .._operators.distributed.point_to_point import P2POp
from .._operators.distributed.process_groups import (
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    init_process_group,
    is_available,
    is_initialized,
    new_group,
)
from .._operators.distributed.store import TCPStore

all_gather = switchable(collective.all_gather)
all_gather_into_tensor = switchable(collective.all_gather_into_tensor)
all_gather_into_tensor_uneven = switchable(collective.all_gather_into_tensor_uneven)
all_reduce = switchable(collective.all_reduce)
all_to_all = switchable(collective.all_to_all)
all_to_all_single = switchable(collective.all_to_all_single)
all_to_all_v_c = switchable(collective.all_to_all_v_c)
broadcast = switchable(collective.broadcast)
gather = switchable(collective.gather)
gather_into_tensor = switchable(collective.gather_into_tensor)
reduce = switchable(collective.reduce)
reduce_scatter = switchable(collective.reduce_scatter)
reduce_scatter_tensor = switchable(collective.reduce_scatter_tensor)
reduce_scatter_tensor_uneven = switchable(collective.reduce_scatter_tensor_uneven)
scatter = switchable(collective.scatter)
scatter_tensor = switchable(collective.scatter_tensor)
batch_isend_irecv = switchable(point_to_point.batch_isend_irecv)
irecv = switchable(point_to_point.irecv)
isend = switchable(point_to_point.isend)
recv = switchable(point_to_point.recv)
send = switchable(point_to_point.send)
all_gather_object = switchable(objects.all_gather_object)
broadcast_object_list = switchable(objects.broadcast_object_list)
gather_object = switchable(objects.gather_object)
recv_object_list = switchable(objects.recv_object_list)
scatter_object_list = switchable(objects.scatter_object_list)
send_object_list = switchable(objects.send_object_list)

__all__ = [
    "P2POp",
    "TCPStore",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_into_tensor_uneven",
    "all_gather_object",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "all_to_all_v_c",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "gather",
    "gather_into_tensor",
    "gather_object",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "irecv",
    "is_available",
    "is_initialized",
    "isend",
    "new_group",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "reduce_scatter_tensor_uneven",
    "scatter",
    "scatter_object_list",
    "scatter_tensor",
    "send",
    "send_object_list",
    "set_comm_ops_inplace",
]
