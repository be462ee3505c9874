"""`MPI.Group`: an ordered set of processes, with no means to communicate."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self, TypeVar

from ..constants import IDENT, PROC_NULL, SIMILAR, UNDEFINED, UNEQUAL
from ..errors import ERR_ARG, ERR_GROUP, ERR_RANK, Error, unsupported
from ..joining import world
from .base import Handle, predefine, state_of, unwrap, wrap

G = TypeVar("G", bound="Group")


class _Members(NamedTuple):
    ranks: tuple[int, ...]  # in the world


def compare(first: Sequence[int], second: Sequence[int]) -> int:
    return IDENT if first == second else SIMILAR if set(first) == set(second) else UNEQUAL


def members_of(group: "Group") -> tuple[int, ...]:
    members: _Members = unwrap(group, Group)
    return members.ranks


class Group(Handle, null_error=ERR_GROUP):
    """An ordered set of processes. None of its calls communicates. `Group(group)` returns another handle to `group`,
    and `Group()` a null one.

    >>> comm.group.Incl([1]).size
    1
    """

    def Get_size(self) -> int:
        """Return the number of processes.

        >>> comm.group.Get_size()
        2
        """
        return len(members_of(self))

    def Get_rank(self) -> int:
        """Return this process's rank in the group, or `UNDEFINED` if it is not a member.

        >>> comm.group.Incl([comm.rank]).Get_rank()
        0
        """
        members = members_of(self)
        return members.index(world().rank) if members and world().rank in members else UNDEFINED

    size = property(Get_size)
    rank = property(Get_rank)

    def Translate_ranks(self, ranks: Sequence[int] | None = None, group: "Group | None" = None) -> list[int]:
        """Return the ranks in `group` of this group's `ranks`, with `UNDEFINED` for those that it lacks. By default,
        all ranks are translated to those of `COMM_WORLD`.

        >>> comm.group.Incl([1]).Translate_ranks([0], comm.group)
        [1]
        """
        theirs = range(world().size) if group is None else members_of(group)
        places = {member: rank for rank, member in enumerate(theirs)}
        listed = range(self.size) if ranks is None else ranks
        return [PROC_NULL if rank == PROC_NULL else places.get(self._member(rank), UNDEFINED) for rank in listed]

    def Compare(self, group: "Group") -> int:
        """Return `IDENT` if `group` has the same members in the same order, `SIMILAR` if in another, and else
        `UNEQUAL`.

        >>> comm.group.Compare(comm.group.Incl([1, 0])) == MPI.SIMILAR
        True
        """
        return compare(members_of(self), members_of(group))

    def Dup(self) -> Self:
        """Return a new group with the same members.

        >>> comm.group.Dup().size
        2
        """
        return group_of(members_of(self), type(self))

    @classmethod
    def Union(cls, group1: "Group", group2: "Group") -> Self:
        """Return the group of the members of `group1`, followed by the other members of `group2`.

        >>> MPI.Group.Union(comm.group.Incl([1]), comm.group).Translate_ranks()
        [1, 0]
        """
        return group_of(dict.fromkeys(members_of(group1) + members_of(group2)), cls)

    @classmethod
    def Intersection(cls, group1: "Group", group2: "Group") -> Self:
        """Return the group of the members of `group1` that are also in `group2`.

        >>> MPI.Group.Intersection(comm.group, comm.group.Incl([1])).Translate_ranks()
        [1]
        """
        second = set(members_of(group2))
        return group_of((member for member in members_of(group1) if member in second), cls)

    Intersect = Intersection

    @classmethod
    def Difference(cls, group1: "Group", group2: "Group") -> Self:
        """Return the group of the members of `group1` that are not in `group2`.

        >>> MPI.Group.Difference(comm.group, comm.group.Incl([1])).Translate_ranks()
        [0]
        """
        second = set(members_of(group2))
        return group_of((member for member in members_of(group1) if member not in second), cls)

    def Incl(self, ranks: Sequence[int]) -> Self:
        """Return the group of `ranks`, in that order.

        >>> comm.group.Incl([1, 0]).Translate_ranks()
        [1, 0]
        """
        members = [self._member(rank) for rank in ranks]
        if len(set(members)) != len(members):
            raise Error(ERR_RANK, f"ranks names a rank twice: {list(ranks)}")
        return group_of(members, type(self))

    def Excl(self, ranks: Sequence[int]) -> Self:
        """Return the group without `ranks`.

        >>> comm.group.Excl([0]).Translate_ranks()
        [1]
        """
        return self.Difference(self, self.Incl(ranks))

    def Range_incl(self, ranks: Sequence[tuple[int, int, int]]) -> Self:
        """Return the group of `ranks`, a list of ranges (first, last, stride) that include their last.

        >>> comm.group.Range_incl([(1, 0, -1)]).Translate_ranks()
        [1, 0]
        """
        return self.Incl(_expand(ranks))

    def Range_excl(self, ranks: Sequence[tuple[int, int, int]]) -> Self:
        """Return the group without `ranks`, a list of ranges (first, last, stride) that include their last.

        >>> comm.group.Range_excl([(0, 1, 2)]).Translate_ranks()
        [1]
        """
        return self.Excl(_expand(ranks))

    def Free(self) -> None:
        """Make this handle null, unless it is `GROUP_EMPTY` itself.

        >>> comm.Get_group().Free()
        """
        if self == GROUP_EMPTY:
            self.free()  # every empty result is this group, and a program may free any result
        else:
            super().Free()

    Create_from_session_pset = unsupported("Group.Create_from_session_pset")

    def _member(self, rank: int) -> int:
        members = members_of(self)
        if not 0 <= rank < len(members):
            raise Error(ERR_RANK, f"there is no rank {rank} in a group of {len(members)}")
        return members[rank]


def group_of(members: Iterable[int], cls: type[G]) -> G:
    """A group of these ranks of the world."""
    ranks = tuple(members)
    return wrap(cls, _Members(ranks) if ranks else state_of(GROUP_EMPTY))


def _expand(ranges: Sequence[tuple[int, int, int]]) -> list[int]:
    if any(stride == 0 for _, _, stride in ranges):
        raise Error(ERR_ARG, "a range has the stride 0")
    return [rank for first, last, stride in ranges for rank in range(first, last + (1 if stride > 0 else -1), stride)]


GROUP_NULL = predefine("GROUP_NULL", Group)
GROUP_EMPTY = predefine("GROUP_EMPTY", Group, _Members(()))
