"""Which hosts of a list are this one, and how many ranks each host gets. Bad input is a ValueError."""

import os
import pwd
import re
import socket
from contextlib import suppress

from collectives._control.addresses import is_local, is_loopback

from .hostfile import ListedHost
from .options import Options

_LOOKUPS_AT_ONCE = 32


def join_own_names(hosts: list[ListedHost], options: Options) -> tuple[list[ListedHost], int | None]:
    """The list with this host in it at most once, and its index there."""
    from concurrent.futures import ThreadPoolExecutor  # slow to load

    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
        are_here = list(pool.map(lambda host: _is_here(host, options), hosts))
    joined: list[ListedHost] = []
    own = None
    for host, is_here in zip(hosts, are_here, strict=True):
        if is_here and own is not None:
            joined[own] = joined[own].joined(host)
        else:
            own = len(joined) if is_here else own
            joined.append(host)
    return joined, own


def count_ranks(hosts: list[ListedHost], size: int | None, options: Options) -> list[int]:
    slots = [options.nproc_per_node or host.slots for host in hosts]
    for host, count in zip(hosts, slots, strict=True):
        if count > host.slots and not (host.is_bare or options.oversubscribe):
            raise ValueError(_too_few(count, f"{host.name} has", host.slots))
    if size is None:
        return slots
    total = sum(slots)
    if size > total:
        if options.nproc_per_node:
            raise ValueError(f"{size} ranks were asked for, but {slots[0]} on each host make only {total}")
        if not (options.oversubscribe or all(host.is_bare for host in hosts)):
            raise ValueError(_too_few(size, "the hosts have", total))
        shares = [size * count // total for count in slots]
        return [share + (index < size - sum(shares)) for index, share in enumerate(shares)]
    return [sum(rank < size for rank in ranks) for ranks in deal(slots, options)]


def deal(counts: list[int], options: Options) -> list[list[int]]:
    """The ranks of hosts that have these numbers of them."""
    places = [(host, local) for host, count in enumerate(counts) for local in range(count)]
    if options.map_by == "node":
        places.sort(key=lambda place: place[1])
    ranks: list[list[int]] = [[] for _ in counts]
    for rank, (host, _) in enumerate(places):
        ranks[host].append(rank)
    return ranks


def _too_few(ranks: int, who_has: str, slots: int) -> str:
    return f"{ranks} ranks were asked for, but {who_has} only {slots} slot{'s' * (slots > 1)} (see --oversubscribe)"


def _is_here(host: ListedHost, options: Options) -> bool:
    """Another port, another user, or localhost through a command such as `ssh -p 2222`, may lead elsewhere."""
    user, _, name = host.name.rpartition("@")
    if host.port not in (None, 22) or (user and user != _own_user()):
        return False
    if name.lower() == socket.gethostname().lower():
        return True
    if is_loopback(name):
        return options.ssh is None
    needs_lookup = not re.fullmatch(r"[0-9]+(\.[0-9]+){3}|.*:.*", name)
    return not (needs_lookup and options.dry_run) and is_local(name)


def _own_user() -> str | None:
    with suppress(KeyError):  # a container's user may have no name
        return pwd.getpwuid(os.getuid()).pw_name
    return None
