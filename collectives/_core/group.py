"""The public face of the library. Each method is one thin frame over the calls that do the work."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._control.job import WORKER
from .._schedules.steps import Layout
from .arguments import ANY, Op, Wildcard, check_integer, check_rank, check_timeout
from .collective_calls import CollectiveCalls
from .messages import MessageCalls, Status
from .planning import Planner, hash64
from .requests import Request
from .runtime import Runtime
from .shortcuts import shortcuts_for, with_shortcut

if TYPE_CHECKING:
    from .conveniences import Grid


class Group:
    """Ranks that call collectives together and send each other messages. `collectives.init()` gives the first.

    Ranks in arguments count within the group. `x` is anything that numpy can make an array of, and is never changed.
    The result is a new array, or `out` if that is given. With `async_op=True` a call gives a `Request` instead.
    With `uneven=True`, blocks are cut as `np.array_split` cuts them, and joined pieces may differ in length.
    """

    __module__ = "collectives"

    rank: int
    size: int
    ranks: tuple[int, ...]
    """The members' world ranks, in group order."""
    local_rank: int
    local_size: int
    """How many members share this rank's host."""
    transport: str
    role: str = WORKER
    everyone: "Group"
    """All processes of the job, whatever their roles."""

    def __init__(self, runtime: Runtime, group: int, members: tuple[int, ...], parent: "Group | None" = None) -> None:
        self._membership = membership = runtime.join(group, members)
        self._first_rank: int = parent._first_rank if parent else 0  # of the role within which `ranks` count
        self._roles = runtime.roles
        self._made: Counter[int] = Counter()
        if parent:
            membership.timeout = parent._membership.timeout

        self.rank, self.size, self.transport, self.role = membership.rank, len(members), runtime.transport, runtime.role
        self.everyone = parent.everyone if parent else self
        self.ranks = tuple(member - self._first_rank for member in members)
        neighbours = [member for member in members if runtime.nodes[member] == runtime.nodes[runtime.rank]]
        self.local_rank, self.local_size = neighbours.index(runtime.rank), len(neighbours)

        hosts = tuple(runtime.hosts[member] for member in members)
        layout = Layout(self.rank, hosts, shared_memory=runtime.transport == "auto")
        self._planner = Planner(runtime.engine, layout, members, runtime.frame_bytes)
        self._collectives, self._messages = CollectiveCalls(membership, self._planner), MessageCalls(membership)
        self._shortcuts = shortcuts_for(membership, self._collectives, self._messages)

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
        raise TypeError("a Group belongs to its process and cannot be pickled or copied")

    # Collectives on arrays.

    @with_shortcut
    def barrier(self, *, async_op: bool = False) -> Any:
        """Return once every rank has called it."""
        return self._collectives.run("barrier", None, "", 0, None, async_op)

    @with_shortcut
    def broadcast(self, x: Any, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """The root's array, on every rank. The others' `x` is not read, and may be None."""
        return self._collectives.run("broadcast", x, "", root, out, async_op)

    @with_shortcut
    def gather(
        self, x: Any, root: int = 0, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """At the root, the arrays joined on `axis` in rank order. None elsewhere."""
        if axis != 0 or uneven:
            return _conveniences().gather(self._collectives, "gather", x, root, axis, uneven, out)._give(async_op, out)
        return self._collectives.run("gather", x, "", root, out, async_op)

    @with_shortcut
    def all_gather(
        self, x: Any, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """The arrays joined on `axis` in rank order, on every rank."""
        if axis != 0 or uneven:
            return _conveniences().gather(self._collectives, "all_gather", x, 0, axis, uneven, out)._give(async_op, out)
        return self._collectives.run("all_gather", x, "", 0, out, async_op)

    @with_shortcut
    def scatter(
        self, x: Any, root: int = 0, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """Block `rank` of `axis` of the root's array. The others' `x` is not read, and may be None."""
        if axis != 0 or uneven:
            return _conveniences().scatter(self._collectives, x, root, axis, uneven, out)._give(async_op, out)
        return self._collectives.run("scatter", x, "", root, out, async_op)

    @with_shortcut
    def reduce(self, x: Any, op: Op = "sum", root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """At the root, the elementwise left fold of the arrays in rank order. None elsewhere."""
        return self._collectives.run("reduce", x, op, root, out, async_op)

    @with_shortcut
    def all_reduce(self, x: Any, op: Op = "sum", *, out: Any = None, async_op: bool = False) -> Any:
        """The elementwise left fold of the arrays in rank order, on every rank."""
        return self._collectives.run("all_reduce", x, op, 0, out, async_op)

    @with_shortcut
    def reduce_scatter(
        self, x: Any, op: Op = "sum", *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """Block `rank` of `axis` of the reduction."""
        if axis != 0 or uneven:
            return _conveniences().reduce_scatter(self._collectives, x, op, axis, uneven, out)._give(async_op, out)
        return self._collectives.run("reduce_scatter", x, op, 0, out, async_op)

    @with_shortcut
    def all_to_all(
        self, x: Any, *, split_axis: int = 0, concat_axis: int = 0, out: Any = None, async_op: bool = False
    ) -> Any:
        """Block i of `split_axis` goes to rank i, and what arrives is joined on `concat_axis` in rank order."""
        if split_axis != 0 or concat_axis != 0:
            return _conveniences().all_to_all(self._collectives, x, split_axis, concat_axis, out)._give(async_op, out)
        return self._collectives.run("all_to_all", x, "", 0, out, async_op)

    @with_shortcut
    def scan(self, x: Any, op: Op = "sum", *, exclusive: bool = False, out: Any = None, async_op: bool = False) -> Any:
        """The reduction over ranks 0 to `rank`. If `exclusive`, up to `rank - 1`, and None on rank 0."""
        return self._collectives.run("exclusive scan" if exclusive else "scan", x, op, 0, out, async_op)

    def fsum(self, x: Any) -> float:
        """`math.fsum` of all ranks' elements: rounded once, and so the same however they are shared out."""
        total: float = _conveniences().fsum(self._collectives, x)
        return total

    # Collectives on arrays of any shapes and dtypes.

    def all_reduce_many(self, xs: Any, op: Op = "sum", *, out: Any = None, async_op: bool = False) -> Any:
        """`all_reduce` of each array in a list, tuple or dict, in few transfers. Gives the same kind of container."""
        return _conveniences().all_reduce_many(self._collectives, xs, op, out)._give(async_op, out)

    def broadcast_many(self, xs: Any, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """The root's list, tuple or dict of arrays, in one transfer. The others' `xs` may be None."""
        return _conveniences().broadcast_many(self._collectives, xs, root, out)._give(async_op, out)

    def gather_v(self, x: Any, root: int = 0, *, async_op: bool = False) -> Any:
        """At the root, a list of every rank's array. None elsewhere."""
        return self._collectives.run_on_blocks("gather_v", "gather", x, root, async_op)

    def all_gather_v(self, x: Any, *, async_op: bool = False) -> Any:
        """A list of every rank's array."""
        return self._collectives.run_on_blocks("all_gather_v", "all_gather", x, 0, async_op)

    def scatter_v(self, xs: Sequence[Any] | None, root: int = 0, *, async_op: bool = False) -> Any:
        """Item `rank` of the root's list of arrays."""
        return self._collectives.run_on_blocks("scatter_v", "scatter", xs, root, async_op)

    def all_to_all_v(self, xs: Sequence[Any], *, async_op: bool = False) -> Any:
        """`xs[i]` goes to rank i. Gives the list of what arrives."""
        return self._collectives.run_on_blocks("all_to_all_v", "all_to_all", xs, 0, async_op)

    # Messages.

    @with_shortcut
    def send(self, x: Any, dest: int, tag: int = 0) -> None:
        """Send an array, and return once `x` may be reused. Sends never deadlock."""
        self._messages.start_send("send", x, dest, tag)._in_foreground()

    @with_shortcut
    def recv(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, out: Any = None, status: bool = False
    ) -> Any:
        """The earliest matching array. With `status`, a pair of it and its `Status`."""
        return self._messages.start_recv("recv", source, tag, out, status)._in_foreground()

    @with_shortcut
    def sendrecv(
        self, x: Any, dest: int | None, source: int | Wildcard | None, tag: int = 0, *, out: Any = None
    ) -> Any:
        """Send and receive at once. Either peer may be None; with no source the result is None."""
        return self._messages.sendrecv(x, dest, source, tag, out)

    def isend(self, x: Any, dest: int, tag: int = 0) -> Request:
        return self._messages.start_send("isend", x, dest, tag)._in_background()

    def irecv(
        self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, out: Any = None, status: bool = False
    ) -> Request:
        return self._messages.start_recv("irecv", source, tag, out, status)._in_background(out)

    def probe(self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, block: bool = True) -> Status | None:
        """The `Status` of the next matching message, which stays. Without `block`, None if there is none yet."""
        return self._messages.probe(source, tag, block)

    # Objects travel as pickles. No other call unpickles.

    def broadcast_object(self, x: Any = None, root: int = 0) -> Any:
        return self._collectives.run_on_blocks("broadcast_object", "broadcast", x, root)

    def gather_object(self, x: Any, root: int = 0) -> Any:
        return self._collectives.run_on_blocks("gather_object", "gather", x, root)

    def all_gather_object(self, x: Any) -> Any:
        return self._collectives.run_on_blocks("all_gather_object", "all_gather", x, 0)

    def scatter_object(self, x: Sequence[Any] | None = None, root: int = 0) -> Any:
        return self._collectives.run_on_blocks("scatter_object", "scatter", x, root)

    def send_object(self, x: Any, dest: int, tag: int = 0) -> None:
        self._messages.start_send("send_object", x, dest, tag)._in_foreground()

    def recv_object(self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, status: bool = False) -> Any:
        return self._messages.start_recv("recv_object", source, tag, None, status)._in_foreground()

    # Groups.

    def split(self, color: Any, key: int = 0) -> "Group | None":
        """A new group of the ranks with the same `color`, ordered by `key`, then rank. None if `color` is None."""
        if isinstance(color, str):
            color = str.__str__(color)  # the value of a subclass, as `==` sees it
        elif color is not None:
            color = check_integer(int(color) if isinstance(color, bool | np.bool_) else color, "color")
        choice = [repr(color), str(check_integer(key, "key"))]
        choices = self._collectives.run_on_blocks("split", "all_gather", choice, 0)
        order = sorted((int(theirs[1]), rank) for rank, theirs in enumerate(choices) if theirs[0] == choice[0])
        return None if color is None else self.subgroup([rank for _, rank in order], name="split")

    def subgroup(self, ranks: Iterable[int], *, name: str = "") -> "Group":
        """A new group of these ranks, in this order. Only its members call it, and it sends nothing.

        Groups with the same ranks and `name` pair up in the order in which each member makes them.
        """
        self._membership.require_usable("subgroup")
        if not isinstance(ranks, Iterable) or isinstance(ranks, set | frozenset | str):
            raise TypeError(f"ranks must be a list of ranks, not a {type(ranks).__name__}")
        listed = [check_rank(rank, "an item of ranks", self.size) for rank in ranks]
        if len(set(listed)) != len(listed):
            raise ValueError(f"ranks names a rank twice: {listed}")
        if self.rank not in listed:
            raise ValueError(f"ranks is {listed}, without this rank, {self.rank}: only members call subgroup")
        members = tuple(self._membership.members[rank] for rank in listed)
        kind = hash64(self._membership.id, members, str(name))
        self._made[kind] += 1
        return Group(self._membership.runtime, hash64(kind, self._made[kind]), members, self)

    def grid(self, shape: int | Sequence[int], periodic: bool | Sequence[bool] = False) -> "Grid":
        """The ranks laid out in row-major order. Every rank calls it, with the same arguments."""
        grid: Grid = _conveniences().Grid(self, shape, periodic)
        return grid

    def shrink(self) -> "Group":
        """After a `JobError`: a working group of the members that are still alive. Each of them must call it."""
        runtime = self._membership.runtime
        return Group(runtime, *runtime.shrink(self._membership), self)

    def close(self) -> None:
        """Free all that the group holds, once its sends and collectives are done. Other groups stay usable."""
        if not self._membership.closed and not self._membership.runtime.forked:
            self._membership.close()
            self._planner.clear()
            self._shortcuts = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error:
            self._membership.stop_waiting(error)
        self.close()


@cache
def _conveniences() -> ModuleType:
    from . import conveniences

    return conveniences
