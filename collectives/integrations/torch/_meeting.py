"""Finds the Group behind each of torch's process groups."""

from typing import Any

import torch.distributed

from ... import Group, init
from ._internals import join_job, size_of_our_job
from ._process_group import ProcessGroup

_NAME = "torch"  # keeps our groups from pairing up with the program's own
_stores: dict[object, Any] = {}


def create_process_group(place: Any) -> ProcessGroup:
    """`place` is what torch tells a backend. Only the group's members come here."""
    rank, size, timeout = place.group_rank, place.group_size, place.timeout.total_seconds()
    default = torch.distributed.group.WORLD
    if isinstance(default, ProcessGroup):
        return ProcessGroup(default._group.subgroup(place.global_ranks_in_group, name=_NAME), timeout)
    _keep(place.store)
    if size_of_our_job() == size:
        return ProcessGroup(_in_torchs_order(init(), rank, timeout), timeout)
    return ProcessGroup(join_job(place.store, rank, size, timeout), timeout, owns_job=True)


def _in_torchs_order(ours: Group, rank: int, timeout: float) -> Group:
    """A program may give torch other ranks than the launcher gave it."""
    with ours.subgroup(range(ours.size), name=_NAME) as group:
        group.timeout = timeout
        claimed = group.all_gather(rank).tolist()
    if sorted(claimed) != list(range(ours.size)):
        raise ValueError(f"init_process_group needs another rank on each process, but they gave {claimed}")
    return ours.subgroup([claimed.index(place) for place in range(ours.size)], name=_NAME)


def _keep(store: Any) -> None:
    """Let the store outlive `destroy_process_group`.

    A quick rank may use it for the next `init_process_group` while a slow one has yet to destroy its group. If that
    stopped the store's server, or removed its file, the two would never meet.
    """
    while isinstance(store, torch.distributed.PrefixStore):
        store = store.underlying_store
    # TCPStores on one port share their server, so the latest is enough.
    _stores["tcp" if isinstance(store, torch.distributed.TCPStore) else id(store)] = store
