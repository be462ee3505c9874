"""Replaces the default process group with one of its survivors."""

import gc
import secrets
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.nn.parallel import DistributedDataParallel

from ... import Group, PeerLostError
from ._meeting import Met, without_prefixes
from ._process_group import ProcessGroup

_CONNECT_LIMIT = timedelta(seconds=60)


def shrink_default_group() -> Any:
    old = dist.group.WORLD
    if not isinstance(old, ProcessGroup):
        found = "none, as it was never made or is destroyed" if old is None else f"one of {dist.get_backend()}"
        raise ValueError(
            f"shrink() needs a default process group of the collectives backend or of `--as gloo`, but there is {found}"
        )
    backend, name = old.backend, dist.get_backend()
    timeout, old_store = backend.options._timeout, without_prefixes(old.get_group_store())
    for other in distributed_c10d._world.pg_names:
        if other is not old and isinstance(other, ProcessGroup):
            other.abort()  # a survivor that waits for us there would never come here
    _release_modules()

    group, first = backend.group, backend.group.ranks[0]
    while True:
        previous, group = group, group.shrink()
        if previous is not backend.group:
            previous.close()
        try:
            store = _store_for(group, old_store, has_lost_server=first not in group.ranks)
            break
        except PeerLostError:  # one more has died meanwhile
            continue
    store.set_timeout(timeout)

    survivors, backend.owns_job = Met(group, backend.owns_job), False
    dist.destroy_process_group()
    dist.init_process_group(name, None, timeout, group.size, group.rank, store, pg_options=survivors)
    return dist.group.WORLD


def _release_modules() -> None:
    """A wrapper that failed within a backward pass would go on taking its module's gradients while it lives."""
    for wrapper in gc.get_objects():
        if issubclass(type(wrapper), DistributedDataParallel) and "reducer" in vars(wrapper):
            wrapper._remove_autograd_hooks()


def _store_for(group: Group, old: Any, has_lost_server: bool) -> Any:
    """An empty part of the old store. If its server went with rank 0, the new rank 0 starts another."""
    prefix = group.broadcast_object(secrets.token_hex(8))
    if not (has_lost_server and isinstance(old, dist.TCPStore)):
        return dist.PrefixStore(prefix, old)
    if group.rank == 0:
        store = dist.TCPStore(_address_toward(old.host, old.port), 0, is_master=True, wait_for_workers=False)
        group.broadcast_object((store.host, store.port))
    else:
        store = dist.TCPStore(*group.broadcast_object(None), timeout=_CONNECT_LIMIT)
    group.barrier()  # the server must not end before all have reached it
    return dist.PrefixStore(prefix, store)


def _address_toward(host: str, port: int) -> str:
    """Our address on the network over which all ranks reached `host`. Connecting a UDP socket sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])
