"""Groups that are named by strings. Here "the world" means all processes of our own role."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

from ... import Group, MismatchError
from ... import init as join_job
from ..._core.membership import membership_of
from ..._core.world import current
from ..basics.errors import RankError, blamed, integer, integers
from ..ir.nodes import Label
from ..ir.recording import Versioned

HCCL_WORLD_COMM_GROUP = "hccl_world_group"
NCCL_WORLD_COMM_GROUP = "nccl_world_group"
MCCL_WORLD_COMM_GROUP = "mccl_world_group"
WORLD_NAMES = (HCCL_WORLD_COMM_GROUP, NCCL_WORLD_COMM_GROUP, MCCL_WORLD_COMM_GROUP, "")


class GlobalComm:
    """Holds `WORLD_COMM_GROUP`, a name of the group of all ranks.

    >>> communication.get_group_size(communication.GlobalComm.WORLD_COMM_GROUP)
    2
    """

    WORLD_COMM_GROUP = HCCL_WORLD_COMM_GROUP


class NamedGroup(Versioned):
    """A name and its world ranks. The Groups behind it are made on first use, which sends nothing."""

    def __init__(self, name: str, ranks: tuple[int, ...], seen_from: int | None = None, generation: int = 0) -> None:
        self.name, self.ranks, self.size = name, ranks, len(ranks)
        self._seen_from = seen_from  # the world rank for which `rank` answers, if that is not this process
        # How often the name was created before. Counting Groups would not do, as not every member uses every name.
        self._generation = generation
        self._groups: dict[str, Group] = {}

    @property
    def rank(self) -> int:
        return self.rank_of(world().rank if self._seen_from is None else self._seen_from)

    def rank_of(self, world_rank: int) -> int:
        if world_rank not in self.ranks:
            raise RuntimeError(f"world rank {world_rank} is not a member of {self}")
        return self.ranks.index(world_rank)

    def from_world_rank(self, world_rank: Any, name: str) -> int:
        """The group rank for the user's argument `name`, which is a world rank."""
        return self.rank_of(integer(world_rank, name))

    def checked(self, rank: int, name: str) -> int:
        """`rank`, if it is a rank within this group."""
        if not 0 <= integer(rank, name) < self.size:
            raise RankError(f"{name} {rank} is out of range for {self}, whose group ranks are 0 to {self.size - 1}")
        return int(rank)

    @cached_property
    def group(self) -> Group:
        return world() if self.name in WORLD_NAMES else self.private("operators")

    def private(self, purpose: str) -> Group:
        """A Group of the same members, whose messages never match those sent for another purpose."""
        if purpose not in self._groups:
            self._groups[purpose] = world().subgroup(list(self.ranks), name=f"{purpose}:{self._generation}:{self.name}")
        return self._groups[purpose]

    def mismatch(self, text: str, peers: Iterable[int]) -> MismatchError:
        first = process_index(Label(world().role, 0))
        return MismatchError(text, {first + self.ranks[rank] for rank in (self.rank, *peers)})

    def interrupted(self, text: str, kind: type[BaseException]) -> None:
        """Revoke every Group behind this name, because an exception has ended a call between two of its transfers."""
        for group in {self.group, *self._groups.values()}:
            membership_of(group).interrupted_between(text, kind)

    def close(self) -> None:
        self.version += 1
        state.epoch += 1
        while self._groups:
            self._groups.popitem()[1].close()

    def __str__(self) -> str:
        return "the world" if self.name in WORLD_NAMES else f"the group {self.name!r} of world ranks {list(self.ranks)}"


@dataclass
class _State:
    is_destroyed: bool = False  # from `destroy_process_group` to the next `init`
    epoch: int = 0  # grows whenever a group is destroyed
    own_world: Group | None = None  # of a job that `init_process_group` started without a launcher


state = _State()
_registry: dict[str, NamedGroup] = {}
_generations: Counter[tuple[str, tuple[int, ...]]] = Counter()  # how often a name has been created with these ranks


def is_started() -> bool:
    return state.own_world is not None or current() is not None


def world() -> Group:
    group = current() if state.own_world is None else state.own_world
    if group is None:
        raise RuntimeError("communication has not started: call init() first")
    return group


def here() -> Label:
    return Label(world().role, world().rank)


def _roles() -> Mapping[str, range]:
    """The ranks of each role, among the processes of all roles."""
    return membership_of(world()).runtime.roles


def process_index(label: Label) -> int:
    """The rank of a process among those of all roles."""
    roles = _roles()
    if label.rank >= len(roles.get(label.role, ())):
        job = ", ".join(f"{role}={len(ranks)}" for role, ranks in roles.items())
        raise ValueError(
            f"no process has the label {label}: this job has {job}. "
            f"Give `collectives run` the option `--role {label.role}={label.rank + 1}`, or change the label."
        )
    return int(roles[label.role][label.rank])


def check_label(label: Label) -> None:
    """Refuse a label that names no process of this job."""
    if not is_started():
        raise RuntimeError(f"no process has the label {label}, as communication has not started: call init()")
    process_index(label)


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a group's name must be a string, not {type(name).__name__}")
    return name


def find(name: str | None) -> NamedGroup:
    size = world().size
    name = "" if name is None or checked_name(name) in WORLD_NAMES else name
    if name not in _registry:
        if name:
            raise RuntimeError(f"there is no group named {name!r} on this rank: each member must call create_group")
        _registry[name] = NamedGroup(name, tuple(range(size)))
    return _registry[name]


def find_on(label: Label, name: str) -> NamedGroup:
    """The group as the process `label` sees it, as far as we can know."""
    if label == here():
        return find(name)
    check_label(label)
    if checked_name(name) in WORLD_NAMES:
        ranks = tuple(range(len(_roles()[label.role])))
    elif name in _registry and label.rank in _registry[name].ranks:
        ranks = _registry[name].ranks
    else:
        ranks = (label.rank,)  # Only members know a group. If it has others, that process will refuse the graph.
    return NamedGroup(name, ranks, seen_from=label.rank)


@blamed
def init(backend_name: str | None = None) -> None:
    """Join the job, as `collectives.init()` does. As `backend_name`, "hccl", "nccl" and "mccl" select this package.

    >>> communication.init()
    """
    if not isinstance(backend_name, str | None):
        raise TypeError(f"backend_name must be a string, not {type(backend_name).__name__}")
    if backend_name not in (None, "hccl", "nccl", "mccl"):
        raise ValueError(
            f"backend_name must be 'hccl', 'nccl' or 'mccl', which all select this package, not {backend_name!r}"
        )
    start()


def start(timeout: float | None = None) -> Group:
    state.is_destroyed = False
    if state.own_world is None:
        return join_job(timeout)
    if timeout is not None:
        world().timeout = timeout
    return world()


def release() -> None:
    """Destroy every named group. The world lasts until the process ends.

    >>> communication.release()
    >>> communication.get_group_size()
    2
    """
    state.epoch += 1
    for name in [name for name in _registry if name]:
        _registry.pop(name).close()


@blamed
def create_group(group: str, rank_ids: list[int]) -> None:
    """Make `group` the name of the world ranks `rank_ids`, in that order. Only they call this, and it sends nothing.

    >>> communication.create_group("reversed", [1, 0])
    >>> print(ops.AllGather("reversed")(x))
    [3 4 1 2]
    """
    checked_name(group)
    if not isinstance(rank_ids, list):
        raise TypeError(f"rank_ids must be a list, not {type(rank_ids).__name__}")
    ranks = checked_ranks(rank_ids, world().size)
    if group in WORLD_NAMES or group in _registry:
        if find(group).ranks != ranks:
            raise ValueError(f"{group!r} already names the ranks {list(find(group).ranks)}, not {rank_ids}")
        return
    named = NamedGroup(group, ranks, generation=_generations[group, ranks])
    named.rank_of(world().rank)
    _generations[group, ranks] += 1
    _registry[group] = named


@blamed
def group_name(ranks: Iterable[int]) -> str:
    """Register and return a name for the sorted world ranks `ranks`. It is the same in every process and run.

    >>> communication.get_process_group_ranks(communication.group_name([1, 0]))
    [0, 1]
    """
    if not isinstance(ranks, list | tuple | range | set | frozenset):
        raise TypeError(f"ranks must be a list, not {type(ranks).__name__}")
    members = tuple(sorted(checked_ranks(list(ranks), world().size if is_started() else None)))
    digest = sha256("-".join(map(str, members)).encode()).digest()
    name = f"{len(members)}-{int.from_bytes(digest[:8])}"
    if _registry.setdefault(name, NamedGroup(name, members)).ranks != members:
        raise ValueError(f"{name!r} already names the ranks {list(_registry[name].ranks)}")
    return name


def checked_ranks(values: list[int], world_size: int | None) -> tuple[int, ...]:
    ranks = integers(values, "the ranks")
    if not ranks:
        raise ValueError("the list of ranks is empty")
    if len(set(ranks)) < len(ranks):
        raise ValueError(f"the list {values} has a duplicate rank")
    for rank in ranks:
        if rank < 0 or (world_size is not None and rank >= world_size):
            limit = f" for a world of {world_size}" if world_size else ""
            raise RuntimeError(f"rank {rank} is out of range{limit}")
    return ranks


@blamed
def destroy_group(group: str) -> None:
    """Close `group`, which cannot be the world, and free its name.

    >>> communication.create_group("alone", [rank])
    >>> communication.destroy_group("alone")
    """
    if checked_name(group) in WORLD_NAMES:
        raise ValueError("the world group cannot be destroyed")
    _registry.pop(find(group).name).close()


@blamed
def get_rank(group: str | None = None) -> int:
    """Return our rank in `group`.

    >>> communication.get_rank()  # on rank 1
    1
    """
    return find(group).rank


@blamed
def get_group_size(group: str | None = None) -> int:
    """Return how many members `group` has.

    >>> communication.get_group_size()
    2
    """
    return find(group).size


@blamed
def get_local_rank(group: str | None = None) -> int:
    """Return our rank among the members of `group` on this host.

    >>> communication.get_local_rank()  # on rank 0
    0
    """
    return _joined(group).local_rank


@blamed
def get_local_rank_size(group: str | None = None) -> int:
    """Return how many members of `group` are on this host.

    >>> communication.get_local_rank_size()
    2
    """
    return _joined(group).local_size


def _joined(name: str | None) -> Group:
    named = find(name)
    named.rank_of(world().rank)
    return named.group


@blamed
def get_process_group_ranks(group: str | None = None) -> list[int]:
    """Return a list of the world ranks of `group`, in its order.

    >>> communication.get_process_group_ranks()
    [0, 1]
    """
    # A name that `group_name` made can be looked up before `init`.
    return list((_registry[group] if isinstance(group, str) and group in _registry else find(group)).ranks)


@blamed
def get_world_rank_from_group_rank(group: str, group_rank_id: int) -> int:
    """Return the world rank of the member whose rank in `group` is `group_rank_id`.

    >>> communication.create_group("reversed", [1, 0])
    >>> communication.get_world_rank_from_group_rank("reversed", 0)
    1
    """
    named = find(group)
    if not 0 <= integer(group_rank_id, "group_rank_id") < named.size:
        raise RuntimeError(f"group_rank_id {group_rank_id} is out of range for {named}, which has {named.size} members")
    return named.ranks[group_rank_id]


@blamed
def get_group_rank_from_world_rank(world_rank_id: int, group: str) -> int:
    """Return the rank in `group` of the member whose world rank is `world_rank_id`.

    >>> communication.create_group("reversed", [1, 0])
    >>> communication.get_group_rank_from_world_rank(1, "reversed")
    0
    """
    return find(group).from_world_rank(world_rank_id, "world_rank_id")
