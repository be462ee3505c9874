"""Finds the Group behind each of torch's process groups."""

from typing import Any, NamedTuple

import torch.distributed

from ... import Group, init
from ._backend import Backend
from ._internals import join_job, size_of_our_job
from ._process_group import ProcessGroup

_NAME = "torch"  # keeps our groups from pairing up with the program's own
_stores: dict[object, Any] = {}


class Met(NamedTuple):
    """Ranks that have met. Given as `pg_options`, they become the process group."""

    group: Group
    owns_job: bool = False  # this process joined a job for the sake of this group, and leaves it with the group


def create_process_group(name: str, place: Any, pg_options: Any) -> ProcessGroup:
    """`name` is "collectives" or "gloo", and `place` is what torch tells a backend. Only members come here."""
    if isinstance(pg_options, Met):
        group, owns_job = pg_options
    elif pg_options is None or name == "gloo":  # torch itself passes none on to gloo
        group, owns_job = _meet(place)
    else:
        raise ValueError(f"the collectives backend takes no pg_options, but got a {type(pg_options).__name__}")
    _keep(place.store)
    group.timeout = place.timeout.total_seconds()
    return ProcessGroup(place.store, Backend(name, group, owns_job))


def without_prefixes(store: Any) -> Any:
    while isinstance(store, torch.distributed.PrefixStore):
        store = store.underlying_store
    return store


def _meet(place: Any) -> Met:
    rank, size, timeout = place.group_rank, place.group_size, place.timeout.total_seconds()
    default = torch.distributed.group.WORLD
    if isinstance(default, ProcessGroup):
        return Met(default.backend.group.subgroup(place.global_ranks_in_group, name=_NAME))
    if size_of_our_job() == size:
        return Met(_in_torchs_order(init(), rank, timeout))
    return Met(join_job(place.store, rank, size, timeout), owns_job=True)


def _in_torchs_order(ours: Group, rank: int, timeout: float) -> Group:
    """A program may give torch other ranks than the launcher gave it."""
    with ours.subgroup(range(ours.size), name=_NAME) as group:
        group.timeout = timeout
        claimed = group.all_gather(rank).tolist()
    if sorted(claimed) != list(range(ours.size)):
        raise ValueError(f"init_process_group needs another rank on each process, but they passed {claimed}")
    return ours.subgroup([claimed.index(place) for place in range(ours.size)], name=_NAME)


def _keep(store: Any) -> None:
    """Let the store outlive `destroy_process_group`.

    A quick rank may use it for the next `init_process_group` while a slow one has yet to destroy its group. If that
    stopped the store's server, or removed its file, the two would never meet.
    """
    store = without_prefixes(store)
    # TCPStores on one port share their server, so the latest is enough.
    _stores["tcp" if isinstance(store, torch.distributed.TCPStore) else id(store)] = store
