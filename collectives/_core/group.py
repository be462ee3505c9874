"""`Group`, the public face of the library. Its collectives and messages are in `calls/`."""

from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

from numpy.typing import DTypeLike

from .._control.job import WORKER
from .._engine.interface import Array
from .arguments import check_integer, check_rank, check_timeout
from .calls import arrays, containers, conveniences, messages, objects
from .entry.context import Context
from .hashing import hash64
from .hints import Hints
from .membership import membership_of
from .runtime import Runtime
from .sites import call_site

if TYPE_CHECKING:
    from .conveniences import Grid


class Group(arrays.Group, containers.Group, messages.Group, objects.Group, Hints):
    """Ranks that call collectives together and send each other messages.

    `collectives.init()` returns the first group, and `split` and `subgroup` make more. Every member must call a
    group's collectives in the same order. Ranks in arguments count within the group. A call that is passed a CPU
    torch tensor returns a tensor.

    On rank 1 of 2:
        >>> world = collectives.init()
        >>> world.rank, world.size
        (1, 2)
    """

    __module__ = "collectives"

    rank: int
    """This process's number in the group, from 0."""
    size: int
    """How many ranks the group has."""
    ranks: tuple[int, ...]
    """The members' world ranks, in group order."""
    local_rank: int
    """This rank's number among the members on its host."""
    local_size: int
    """How many members share this rank's host."""
    transport: str
    """`auto` (shared memory and TCP), `tcp` or `zmq`."""
    role: str = WORKER
    """This process's role in a job that has several."""
    everyone: "Group"
    """All processes of the job, whatever their roles."""

    def __init__(
        self,
        runtime: Runtime,
        group: int,
        members: tuple[int, ...],
        parent: "Group | None" = None,
        first_rank: int = 0,
    ) -> None:
        """`members` count over the whole job. `ranks` count from `first_rank`, the first of this process's role."""
        self._membership = membership = runtime.join(group, members, self)
        self._context = membership.context
        self._first_rank = first_rank
        self._next_ids: dict[tuple[tuple[int, ...], str], int] = {}  # of subgroups, by members and name
        if parent:
            membership.timeout = parent.timeout

        self.rank, self.size, self.transport, self.role = membership.rank, len(members), runtime.transport, runtime.role
        self.everyone = parent.everyone if parent else self
        self.ranks = tuple([member - self._first_rank for member in members]) if self._first_rank else members
        self.local_rank, self.local_size = membership.placement.local_rank, membership.placement.local_size

    @property
    def timeout(self) -> float | None:
        """This group's limit in seconds for each blocking call, or None."""
        return self._membership.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._membership.timeout = check_timeout(seconds)

    def __repr__(self) -> str:
        return f"<Group: rank {self.rank} of {self.size}, transport {self.transport}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Group belongs to its process and cannot be pickled")

    def __copy__(self) -> Self:
        """The same group, so that an object that holds one can be copied."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @overload
    def split(self, color: int | str, key: int = 0) -> "Group": ...
    @overload
    def split(self, color: object, key: int = 0) -> "Group | None": ...
    def split(self, color: Any, key: int = 0) -> "Group | None":
        """Divide the ranks into new groups. Every rank calls it.

        Args:
            color: An integer or a string that names this rank's new group, or None to join none.
            key: Orders the new group's ranks. Ranks with equal keys keep their order.

        Returns:
            The group of the ranks with this `color`, or None if `color` is None.

        On rank 0 of 2:
            >>> world.split("all", key=-world.rank).ranks
            (1, 0)
        """
        ranks = conveniences().ranks_of_color(self._membership, color, key)
        return None if color is None else self._subgroup(ranks, "split")

    def split_by_host(self) -> "Group":
        """Make a group of the members that can share memory with this one. It sends nothing.

        Returns:
            The new group, whose members keep their order.

        On each of 2 ranks:
            >>> world.split_by_host().size == world.local_size
            True
        """
        self._membership.require_usable("split_by_host")
        return self._subgroup(self._membership.ranks_on_this_host(), "host")

    def shared_array(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
        """Make an array whose memory all members on a host share. Every rank calls it, with the same arguments.

        A barrier orders one rank's writes before another's reads. The memory lives while any rank refers to it.

        Args:
            shape: The array's shape.
            dtype: The array's dtype.

        Returns:
            A writable array of zeros.

        On each of 2 ranks:
            >>> table = world.shared_array(2)
            >>> table[world.rank] = world.rank + 1
            >>> world.barrier()
            >>> table
            array([1., 2.])
        """
        array: Array = conveniences().shared_array(self._membership, shape, dtype)
        return array

    def subgroup(self, ranks: Iterable[int], *, name: str = "") -> "Group":
        """Make a group of some of the ranks. Only its members call this, and it sends nothing.

        Args:
            ranks: The members, in the new group's order.
            name: Tells apart groups of the same ranks. Those with the same name pair up in the order of their making.

        Returns:
            The new group.

        On rank 0 of 2:
            >>> world.subgroup([1, 0]).rank
            1
        """
        self._membership.require_usable("subgroup")
        if not isinstance(ranks, Iterable) or isinstance(ranks, set | frozenset | str):
            raise TypeError(f"ranks must be a list of ranks, not a {type(ranks).__name__}")
        listed = [check_rank(rank, "an item of ranks", self.size) for rank in ranks]
        if len(set(listed)) != len(listed):
            raise ValueError(f"ranks names a rank twice: {listed}")
        if self.rank not in listed:
            raise ValueError(f"ranks is {listed}, without this rank, {self.rank}: only members call subgroup")
        return self._subgroup(listed, str(name))

    def _subgroup(self, ranks: list[int], name: str) -> "Group":
        members = tuple([self._membership.members[rank] for rank in ranks])
        group = self._next_ids.get((members, name)) or hash64(self._membership.id, members, name)
        self._next_ids[members, name] = (group + 1) % 2**64
        return Group(self._membership.runtime, group, members, self, self._first_rank)

    def grid(self, shape: int | Sequence[int], periodic: bool | Sequence[bool] = False) -> "Grid":
        """Lay the ranks out on a grid, in row-major order. Every rank calls it, with the same arguments.

        Args:
            shape: Lengths that multiply to the group's size. Those of -1 are chosen, as equal as can be.
            periodic: Whether the axes wrap around: one bool, or one for each axis.

        Returns:
            The `Grid`.

        On rank 1 of 2:
            >>> world.grid((-1, 1)).coords
            (1, 0)
        """
        grid: Grid = conveniences().Grid(self, shape, periodic)
        return grid

    def shrink(self) -> "Group":
        """Recover from a `JobError`. Each member that is still alive must call it.

        Returns:
            A working group of those members.

        On each of 2 ranks:
            >>> try:
            ...     total = world.all_reduce(1)
            ... except collectives.PeerLostError:
            ...     world = world.shrink()
        """
        runtime = self._membership.runtime
        return Group(runtime, *runtime.shrink(self._membership), self, self._first_rank)

    def close(self) -> None:
        """Free all that the group holds, once its sends and collectives are done. Other groups stay usable.

        A `with` block closes the group at its end.

        On each of 2 ranks:
            >>> pair = world.subgroup([0, 1])
            >>> pair.close()
        """
        self._membership.close()

    def abort(self, status: int = 1) -> NoReturn:
        """End the whole job at once, and say which rank asked for that, at which line. It never returns.

        Args:
            status: The job's exit status, from 0 to 255.

        On each of 2 ranks:
            >>> if np.isnan(world.all_reduce(0.25)):
            ...     world.abort(3)
        """
        if not 0 <= (status := check_integer(status, "status")) <= 255:
            raise ValueError(f"status is {status}, but an exit status is 0 to 255")
        self._membership.runtime.abort(status, call_site())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error:
            self._membership.stop_waiting(error)
        self.close()


def context_of(group: Group) -> Context:
    """The entry, for a layer of ours that has rules of its own."""
    return membership_of(group).context


def allow_dropping(group: Group, sends: frozenset[str]) -> None:
    """The sends of these names succeed, and lose their message, if the peer has exited or left the group."""
    membership_of(group).droppable_sends = sends
