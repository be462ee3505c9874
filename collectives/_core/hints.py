"""What `Group` answers to a name from mpi4py or torch.distributed."""

from collections.abc import Iterable
from typing import NoReturn

_OURS = {
    "rank": ("Get_rank", "get_rank"),
    "size": ("Get_size", "get_world_size", "world_size"),
    "barrier": ("Barrier",),
    "broadcast": ("Bcast",),
    "broadcast_object": ("bcast", "broadcast_object_list"),
    "gather": ("Gather",),
    "gather_v": ("Gatherv",),
    "all_gather": ("Allgather", "all_gather_into_tensor"),
    "all_gather_v": ("Allgatherv",),
    "all_gather_object": ("allgather",),
    "scatter": ("Scatter",),
    "scatter_v": ("Scatterv",),
    "scatter_object": ("scatter_object_list",),
    "reduce": ("Reduce",),
    "all_reduce": ("Allreduce",),
    "all_reduce for arrays, and all_reduce_object for objects": ("allreduce",),
    "reduce_scatter": ("Reduce_scatter", "Reduce_scatter_block", "reduce_scatter_tensor"),
    "all_to_all": ("Alltoall", "all_to_all_single"),
    "all_to_all_v": ("Alltoallv",),
    "all_to_all_object": ("alltoall",),
    "scan": ("Scan",),
    "scan(x, exclusive=True)": ("Exscan", "exscan"),
    "barrier(async_op=True)": ("Ibarrier",),
    "broadcast(x, async_op=True)": ("Ibcast",),
    "all_reduce(x, async_op=True)": ("Iallreduce",),
    "send": ("Send",),
    "recv": ("Recv",),
    "isend": ("Isend",),
    "irecv": ("Irecv",),
    "sendrecv": ("Sendrecv",),
    "probe": ("Probe",),
    "probe(block=False)": ("Iprobe", "iprobe"),
    "split": ("Split",),
    "split_by_host": ("Split_type",),
    "subgroup": ("Dup", "Clone", "Create", "new_group"),
    "grid": ("Create_cart",),
    "close": ("Free", "destroy_process_group"),
    "abort": ("Abort",),
}


class _Hint:
    def __init__(self, theirs: str, ours: str) -> None:
        self._text = f"'Group' object has no attribute {theirs!r}; here that is {ours}"

    def __get__(self, group: object, kind: type | None = None) -> NoReturn:
        raise AttributeError(self._text)


def _without_hints(names: Iterable[str]) -> list[str]:
    return [name for name in names if not isinstance(vars(Hints).get(name), _Hint)]


class _HidingHints(type):
    def __dir__(cls) -> list[str]:
        return _without_hints(super().__dir__())


class Hints(metaclass=_HidingHints):
    """Has a descriptor for each of those names, which `dir` leaves out. A `__getattr__` would slow down every call."""

    def __dir__(self) -> list[str]:
        return _without_hints(super().__dir__())


for _ours, _names in _OURS.items():
    for _theirs in _names:
        setattr(Hints, _theirs, _Hint(_theirs, _ours))
