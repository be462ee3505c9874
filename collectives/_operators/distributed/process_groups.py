"""Process groups, which are the named groups of `communication` behind another API."""

from datetime import timedelta
from hashlib import sha1
from typing import Any

from ..basics.errors import blamed, integer, integers, warn
from ..communication import groups
from ..communication.groups import GlobalComm
from ..communication.transfer import synchronize
from .arguments import NO_GROUP, members_of, seconds_of
from .rendezvous import rendezvous
from .store import TCPStore

BACKENDS = ("hccl", "mccl", "nccl")


def is_available() -> bool:
    """Return True: every installation can communicate.

    >>> dist.is_available()
    True
    """
    return True


def is_initialized() -> bool:
    """Return whether this process has joined a job, and has not destroyed the world's process group since.

    >>> dist.is_initialized()
    True
    """
    return groups.is_started() and not groups.state.is_destroyed


def _seconds(timeout: timedelta | None) -> float | None:
    return None if timeout is None else seconds_of(timeout)


def _warn_of_unused(function: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            warn(f"{function} has no use for {name}: it sets up devices, and we compute on the host CPU")


@blamed
def init_process_group(
    backend: str = "hccl",
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: TCPStore | None = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Join the launcher's job, against which `rank` and `world_size` are checked unless they are -1.

    Without a launcher, ranks that pass both meet at `init_method`, "tcp://HOST:PORT", or through `store`. `timeout`
    limits each blocking call, and `group_name` becomes a name for a group of all ranks. As `backend`, "hccl", "mccl"
    and "nccl" select this package. `pg_options` and `device_id` only cause a warning.

    >>> dist.init_process_group(world_size=2, rank=rank)
    """
    if backend not in BACKENDS:
        raise ValueError(
            f"backend must be one of {', '.join(BACKENDS)}, which all select this package, not {backend!r}"
        )
    if not isinstance(init_method, str | None):
        raise TypeError(f"init_method must be a string, not {type(init_method).__name__}")
    if not isinstance(store, TCPStore | None):
        raise TypeError(f"store must be a TCPStore, not {type(store).__name__}")
    if init_method is not None and store is not None:
        raise ValueError("give init_method or store, not both")
    groups.checked_name(group_name)
    given, seconds = {"world_size": integer(world_size, "world_size"), "rank": integer(rank, "rank")}, _seconds(timeout)
    _warn_of_unused("init_process_group", pg_options=pg_options, device_id=device_id)
    if (place := store or init_method) is not None:
        rendezvous(place, given["rank"], given["world_size"], timeout)
    world = groups.start(seconds)
    for name, actual in (("world_size", world.size), ("rank", world.rank)):
        if given[name] not in (-1, actual):
            raise ValueError(
                f"{name} is {given[name]}, but this process is rank {world.rank} of {world.size}. "
                "Start the ranks with `collectives run -n N`, and take both from RANK_ID and RANK_SIZE."
            )
    groups.create_group(group_name, list(range(world.size)))


@blamed
def destroy_process_group(group: str | None = None) -> None:
    """Destroy `group`, or by default all groups, after which `init_process_group` must be called again.

    >>> dist.destroy_process_group(dist.new_group([rank]))
    """
    if members_of(group).name:
        groups.destroy_group(str(group))
    else:
        synchronize()
        groups.release()
        groups.state.is_destroyed = True


@blamed
def new_group(
    ranks: list[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
) -> str:
    """Return the name of a group of the world ranks `ranks`, sorted, by default the world. It sends nothing.

    Other ranks may call it too, and get "". `timeout` limits the group's blocking calls, and `backend` only starts its
    name. `pg_options` causes a warning, and `use_local_synchronization` and `group_desc` are ignored.

    >>> dist.get_world_size(dist.new_group([rank]))
    1
    """
    seconds = _seconds(timeout)
    if not isinstance(ranks, list | None):
        raise TypeError(f"ranks must be a list, not {type(ranks).__name__}")
    if backend not in (None, *BACKENDS):
        raise TypeError(f"backend must be one of {', '.join(BACKENDS)}, which all select this package, not {backend!r}")
    _warn_of_unused("new_group", pg_options=pg_options)
    world, name = members_of(None), GlobalComm.WORLD_COMM_GROUP
    if ranks is not None:
        members = sorted(groups.checked_ranks(list(integers(ranks, "ranks")), world.size))
        if world.rank not in members:
            return NO_GROUP
        digest = sha1("_".join(map(str, members)).encode(), usedforsecurity=False).hexdigest()
        name = f"{backend or BACKENDS[0]}_{len(members)}_{digest}"
        groups.create_group(name, members)
    if seconds is not None:
        groups.find(name).group.timeout = seconds
    return name


@blamed
def get_rank(group: str | None = None) -> int:
    """Return our rank in `group`, or -1 if we are in no such group.

    >>> dist.get_rank()  # on rank 1
    1
    """
    try:
        return members_of(group).rank
    except RuntimeError as error:
        return _no_such_group("get_rank", group, error)


@blamed
def get_world_size(group: str | None = None) -> int:
    """Return how many members `group` has, or -1 if we are in no such group.

    >>> dist.get_world_size()
    2
    """
    try:
        return members_of(group).size
    except RuntimeError as error:
        return _no_such_group("get_world_size", group, error)


def _no_such_group(function: str, group: str | None, error: RuntimeError) -> int:
    if group is None or groups.checked_name(group) != NO_GROUP:
        warn(f"{function} returns -1, as {error}")
    return -1


@blamed
def get_backend(group: str | None = None) -> str:
    """Return the backend with which the name `group` starts, or else "hccl". All of them mean this package.

    >>> dist.get_backend(dist.new_group([0, 1], backend="mccl"))
    'mccl'
    """
    prefix = "" if group is None else groups.checked_name(group).partition("_")[0]
    return prefix if prefix in BACKENDS else BACKENDS[0]


@blamed
def get_global_rank(group: str | None, group_rank: int) -> int:
    """Return the world rank of the member whose rank in `group` is `group_rank`.

    >>> dist.get_global_rank(dist.new_group([rank]), 0)  # on rank 1
    1
    """
    integer(group_rank, "group_rank")
    members = members_of(group)
    return members.ranks[members.checked(group_rank, "group_rank")]


@blamed
def get_group_rank(group: str | None, global_rank: int) -> int:
    """Return the rank in `group` of the member whose world rank is `global_rank`.

    >>> dist.get_group_rank(dist.new_group([rank]), rank)
    0
    """
    integer(global_rank, "global_rank")
    return members_of(group).rank_of(global_rank)


@blamed
def get_process_group_ranks(group: str | None = None) -> list[int]:
    """Return a list of the world ranks of `group`, in its order.

    >>> dist.get_process_group_ranks()
    [0, 1]
    """
    return list(members_of(group).ranks)
