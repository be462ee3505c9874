"""Collectives and messages of Python objects, which arrive in the caller's lists."""

from typing import Any

from ..._core.sites import call_site
from ..basics.errors import blamed, warn
from ..communication.groups import NamedGroup
from ..ir import recording
from .arguments import checked_list, members_of
from .point_to_point import destination


def _members(group: str | None, device: Any = None) -> NamedGroup:
    if recording.current():
        raise TypeError("objects cannot travel in a graph: call it outside construct, or use eager mode")
    if device is not None:
        warn("device has no effect: objects travel between the hosts' CPUs")
    return members_of(group)


def _refill(object_list: list[Any], arrived: Any, members: NamedGroup, source: int) -> None:
    if len(arrived) != len(object_list):
        raise members.mismatch(
            f"at {call_site()}, rank {members.rank} has an object_list of length {len(object_list)}, "
            f"but rank {source} of {members} sent {len(arrived)} objects.\nThe two lists must be equally long.",
            [source],
        )
    object_list[:] = arrived


@blamed
def all_gather_object(object_list: list[Any], obj: Any, group: str | None = None) -> None:
    """Fill `object_list`, which has an entry for each member, with the members' `obj`.

    >>> dist.all_gather_object(names := [None, None], f"rank {rank}")
    >>> names
    ['rank 0', 'rank 1']
    """
    members = _members(group)
    checked_list(object_list, "object_list", members.size)
    object_list[:] = members.group.all_gather_object(obj)


@blamed
def gather_object(
    obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: str | None = None
) -> None:
    """Fill `object_gather_list` on `dst`, which has an entry for each member, with the members' `obj`.

    >>> dist.gather_object(f"rank {rank}", names := [None, None], 0)
    >>> names  # on rank 0
    ['rank 0', 'rank 1']
    """
    members = _members(group)
    root = members.from_world_rank(dst, "dst")
    target = checked_list(object_gather_list, "object_gather_list", members.size) if members.rank == root else []
    target[:] = members.group.gather_object(obj, root) or ()


@blamed
def broadcast_object_list(object_list: list[Any], src: int = 0, group: str | None = None, device: Any = None) -> None:
    """Fill `object_list` with the objects in that of `src`, which is equally long. `device` only causes a warning.

    >>> dist.broadcast_object_list(names := [f"rank {rank}"], 1)
    >>> names
    ['rank 1']
    """
    checked_list(object_list, "object_list")
    members = _members(group, device)
    root = members.from_world_rank(src, "src")
    arrived = members.group.broadcast_object(object_list, root)
    if members.rank != root:
        _refill(object_list, arrived, members, root)


@blamed
def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None,
    src: int = 0,
    group: str | None = None,
) -> None:
    """On member i, make object i of the `scatter_object_input_list` of `src` the first of `scatter_object_output_list`.

    >>> dist.scatter_object_list(mine := [None], ["a", "b"], 0)
    >>> mine  # on rank 1
    ['b']
    """
    checked_list(scatter_object_output_list, "scatter_object_output_list")
    members = _members(group)
    if members.rank == (root := members.from_world_rank(src, "src")):
        checked_list(scatter_object_input_list, "scatter_object_input_list", members.size)
    scatter_object_output_list[0] = members.group.scatter_object(scatter_object_input_list, root)


@blamed
def send_object_list(object_list: list[Any], dst: int, group: str | None = None, device: Any = None) -> None:
    """Send the objects in `object_list` to `dst`, another rank. `device` only causes a warning.

    >>> names = [f"rank {rank}"]
    >>> status = dist.send_object_list(names, 1) if rank == 0 else dist.recv_object_list(names, 0)
    >>> names
    ['rank 0']
    """
    checked_list(object_list, "object_list")
    members = _members(group, device)
    members.group.send_object(object_list, destination(members, dst))


@blamed
def recv_object_list(object_list: list[Any], src: int = 0, group: str | None = None, device: Any = None) -> int:
    """Fill `object_list` with the equally many objects that `src` sends, and return 0. `device` only causes a warning.

    >>> names = [f"rank {rank}"]
    >>> status = dist.recv_object_list(names, 1) if rank == 0 else dist.send_object_list(names, 0)
    >>> names
    ['rank 1']
    """
    checked_list(object_list, "object_list")
    members = _members(group, device)
    source = members.from_world_rank(src, "src")
    _refill(object_list, members.group.recv_object(source, 0), members, source)
    return 0
