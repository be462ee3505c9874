"""Makes a job of processes that no launcher has started, through `init_method` or `store`."""

import os
from datetime import timedelta
from functools import partial
from urllib.parse import urlsplit

from ..._control.bootstrap.discovery import foreign_place
from ..._control.bootstrap.handover import job_by
from ..._control.bootstrap.stores import exchange_on
from ..._core.world import meet
from ..basics.errors import warn
from ..communication import groups
from .store import DEFAULT_TIMEOUT, TCPStore, TCPStoreAdapter


def rendezvous(place: str | TCPStore, rank: int, size: int, timeout: timedelta | None) -> None:
    name = "init_method" if isinstance(place, str) else "store"
    if not 0 <= rank < size:
        raise ValueError(f"{name} needs world_size, and a rank below it, not {size} and {rank}")
    address = _address(place) if isinstance(place, str) else ("", 0)
    if groups.is_started() or "COLLECTIVES_JOB" in os.environ or foreign_place():
        warn(f"init_process_group has no use for {name}: this process has a job already, from a launcher or a call")
    elif size > 1:
        timeout = timeout or DEFAULT_TIMEOUT
        store = TCPStore(*address, None, rank == 0, timeout) if isinstance(place, str) else place
        job = job_by(partial(exchange_on, TCPStoreAdapter(store), rank, size), rank, size, timeout.total_seconds())
        groups.state.own_world = meet(job)


def _address(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    if parts.scheme != "tcp" or not parts.hostname or not parts.port:
        raise RuntimeError(f"init_method must look like tcp://HOST:PORT, not {url!r}")
    return parts.hostname, parts.port
