"""The public face of the library. Each method is one thin frame over the calls that do the work."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, Self

from numpy.typing import DTypeLike

from .._control.job import WORKER
from .._engine.interface import Array
from .arguments import ANY, Op, Wildcard, check_integer, check_rank, check_timeout
from .entry.context import Context
from .entry.forwarding import forwarded
from .entry.requests import Request, Status
from .entry.routes import Content
from .hashing import hash64
from .hints import Hints
from .runtime import Runtime
from .sites import call_site

if TYPE_CHECKING:
    from .conveniences import Grid

_ARRAYS, _OBJECTS = Content.ARRAYS, Content.OBJECTS


class Group(Hints):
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
        self._membership = membership = runtime.join(group, members, self)
        self._context = membership.context
        self._first_rank: int = parent._first_rank if parent else 0  # of the role within which `ranks` count
        self._roles = runtime.roles
        self._next_ids: dict[tuple[tuple[int, ...], str], int] = {}  # of subgroups, by members and name
        if parent:
            membership.timeout = parent._membership.timeout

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

    # Collectives on arrays.

    @forwarded()
    def barrier(self, *, async_op: bool = False) -> Any:
        """Return once every rank has called it."""
        return self._context.collective("barrier", None, "", 0, None, async_op)

    @forwarded()
    def broadcast(self, x: Any, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """The root's array, on every rank. The others' `x` is not read, and may be None."""
        return self._context.collective("broadcast", x, "", root, out, async_op)

    @forwarded("axis", "uneven")
    def gather(
        self, x: Any, root: int = 0, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """At the root, the arrays joined on `axis` in rank order. None elsewhere."""
        if axis != 0:
            return _conveniences().gather(self._context, "gather", x, root, axis, uneven, out, async_op)
        return self._context.collective("uneven gather" if uneven else "gather", x, "", root, out, async_op)

    @forwarded("axis", "uneven")
    def all_gather(
        self, x: Any, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """The arrays joined on `axis` in rank order, on every rank."""
        if axis != 0:
            return _conveniences().gather(self._context, "all_gather", x, 0, axis, uneven, out, async_op)
        return self._context.collective("uneven all_gather" if uneven else "all_gather", x, "", 0, out, async_op)

    @forwarded("axis", "uneven")
    def scatter(
        self, x: Any, root: int = 0, *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """Block `rank` of `axis` of the root's array. The others' `x` is not read, and may be None."""
        if axis != 0 or uneven:
            return _conveniences().scatter(self._context, x, root, axis, uneven, out, async_op)
        return self._context.collective("scatter", x, "", root, out, async_op)

    @forwarded()
    def reduce(self, x: Any, op: Op = "sum", root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """At the root, the elementwise left fold of the arrays in rank order. None elsewhere."""
        return self._context.collective("reduce", x, op, root, out, async_op)

    @forwarded()
    def all_reduce(self, x: Any, op: Op = "sum", *, out: Any = None, async_op: bool = False) -> Any:
        """The elementwise left fold of the arrays in rank order, on every rank."""
        return self._context.collective("all_reduce", x, op, 0, out, async_op)

    @forwarded("axis", "uneven")
    def reduce_scatter(
        self, x: Any, op: Op = "sum", *, axis: int = 0, uneven: bool = False, out: Any = None, async_op: bool = False
    ) -> Any:
        """Block `rank` of `axis` of the reduction."""
        if axis != 0 or uneven:
            return _conveniences().reduce_scatter(self._context, x, op, axis, uneven, out, async_op)
        return self._context.collective("reduce_scatter", x, op, 0, out, async_op)

    @forwarded("split_axis", "concat_axis")
    def all_to_all(
        self, x: Any, *, split_axis: int = 0, concat_axis: int = 0, out: Any = None, async_op: bool = False
    ) -> Any:
        """Block i of `split_axis` goes to rank i, and what arrives is joined on `concat_axis` in rank order."""
        if split_axis != 0 or concat_axis != 0:
            return _conveniences().all_to_all(self._context, x, split_axis, concat_axis, out, async_op)
        return self._context.collective("all_to_all", x, "", 0, out, async_op)

    @forwarded("exclusive")
    def scan(self, x: Any, op: Op = "sum", *, exclusive: bool = False, out: Any = None, async_op: bool = False) -> Any:
        """The reduction over ranks 0 to `rank`. If `exclusive`, up to `rank - 1`, and None on rank 0."""
        return self._context.collective("exclusive scan" if exclusive else "scan", x, op, 0, out, async_op)

    def fsum(self, x: Any) -> float:
        """`math.fsum` of all ranks' elements: rounded once, and so the same however they are shared out."""
        total: float = _conveniences().fsum(self._context, x)
        return total

    # Collectives on arrays of any shapes and dtypes.

    def all_reduce_many(self, xs: Any, op: Op = "sum", *, out: Any = None, async_op: bool = False) -> Any:
        """`all_reduce` of each array in a list, tuple or dict, in few transfers. Returns the same kind of container."""
        return _conveniences().all_reduce_many(self._membership, xs, op, out, async_op)

    def broadcast_many(self, xs: Any, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """The root's list, tuple or dict of arrays, in one transfer. The others' `xs` may be None."""
        return _conveniences().broadcast_many(self._context, xs, root, out, async_op)

    @forwarded()
    def gather_v(self, x: Any, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """At the root, a list of every rank's array. None elsewhere. `out` is a list with an array for each rank."""
        return self._context.blocks("gather_v", "gather", _ARRAYS, x, root, out, async_op)

    @forwarded()
    def all_gather_v(self, x: Any, *, out: Any = None, async_op: bool = False) -> Any:
        """A list of every rank's array. `out` is a list with an array for each rank."""
        return self._context.blocks("all_gather_v", "all_gather", _ARRAYS, x, 0, out, async_op)

    @forwarded()
    def scatter_v(self, xs: Sequence[Any] | None, root: int = 0, *, out: Any = None, async_op: bool = False) -> Any:
        """Item `rank` of the root's list of arrays."""
        return self._context.blocks("scatter_v", "scatter", _ARRAYS, xs, root, out, async_op)

    @forwarded()
    def all_to_all_v(self, xs: Sequence[Any], *, out: Any = None, async_op: bool = False) -> Any:
        """`xs[i]` goes to rank i. Returns the list of what arrives. `out` is a list with an array for each rank."""
        return self._context.blocks("all_to_all_v", "all_to_all", _ARRAYS, xs, 0, out, async_op)

    # Messages. With None as the peer nothing moves, and the result is None.

    @forwarded()
    def send(self, x: Any, dest: int | None, tag: int = 0) -> None:
        """Send an array, and return once `x` may be reused. Sends never deadlock."""
        self._context.send("send", _ARRAYS, x, dest, tag, False)

    @forwarded()
    def recv(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, out: Any = None, status: bool = False
    ) -> Any:
        """The earliest matching array. With `status`, a pair of it and its `Status`."""
        return self._context.recv("recv", _ARRAYS, source, tag, out, status, False)

    @forwarded()
    def sendrecv(
        self, x: Any, dest: int | None, source: int | Wildcard | None, tag: int = 0, *, out: Any = None
    ) -> Any:
        """Send and receive at once. Either peer may be None; with no source the result is None."""
        return self._context.sendrecv("sendrecv", x, dest, source, tag, out)

    @forwarded()
    def isend(self, x: Any, dest: int | None, tag: int = 0) -> Request:
        """Start a `send`. Leave `x` alone until the request is done."""
        request: Request = self._context.send("isend", _ARRAYS, x, dest, tag, True)
        return request

    @forwarded()
    def irecv(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, out: Any = None, status: bool = False
    ) -> Request:
        """Start a `recv`. The request's `wait` returns what `recv` would."""
        request: Request = self._context.recv("irecv", _ARRAYS, source, tag, out, status, True)
        return request

    @forwarded()
    def probe(self, source: int | Wildcard = ANY, tag: int | Wildcard = ANY, *, block: bool = True) -> Status | None:
        """The `Status` of the next matching message, which stays. Without `block`, None if there is none yet."""
        status: Status | None = self._context.probe("probe", source, tag, block)
        return status

    # Objects travel as pickles. No other call unpickles.

    @forwarded()
    def broadcast_object(self, x: Any = None, root: int = 0) -> Any:
        """A copy of the root's object, on every rank."""
        return self._context.blocks("broadcast_object", "broadcast", _OBJECTS, x, root, None, False)

    @forwarded()
    def gather_object(self, x: Any, root: int = 0) -> Any:
        """At the root, a list of every rank's object. None elsewhere."""
        return self._context.blocks("gather_object", "gather", _OBJECTS, x, root, None, False)

    @forwarded()
    def all_gather_object(self, x: Any) -> Any:
        """A list of every rank's object."""
        return self._context.blocks("all_gather_object", "all_gather", _OBJECTS, x, 0, None, False)

    @forwarded()
    def scatter_object(self, x: Sequence[Any] | None = None, root: int = 0) -> Any:
        """Item `rank` of the root's list of objects."""
        return self._context.blocks("scatter_object", "scatter", _OBJECTS, x, root, None, False)

    @forwarded()
    def all_to_all_object(self, xs: Sequence[Any]) -> Any:
        """`xs[i]` goes to rank i. Returns the list of what each rank addressed to this one."""
        return self._context.blocks("all_to_all_object", "all_to_all", _OBJECTS, xs, 0, None, False)

    def reduce_object(self, x: Any, op: Callable[[Any, Any], Any] = operator.add, root: int = 0) -> Any:
        """At the root, the left fold of the objects in rank order, by any function of two. None elsewhere."""
        return _conveniences().reduce_objects(self._context, "reduce_object", "gather", x, op, root)

    def all_reduce_object(self, x: Any, op: Callable[[Any, Any], Any] = operator.add) -> Any:
        """The left fold of the objects in rank order, by any function of two. Python numbers stay Python numbers."""
        return _conveniences().reduce_objects(self._context, "all_reduce_object", "all_gather", x, op, 0)

    @forwarded()
    def send_object(self, x: Any, dest: int | None, tag: int = 0) -> None:
        """`send`, for any object that can be pickled."""
        self._context.send("send_object", _OBJECTS, x, dest, tag, False)

    @forwarded()
    def recv_object(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, status: bool = False
    ) -> Any:
        """The earliest matching object. With `status`, a pair of it and its `Status`."""
        return self._context.recv("recv_object", _OBJECTS, source, tag, None, status, False)

    @forwarded()
    def isend_object(self, x: Any, dest: int | None, tag: int = 0) -> Request:
        """Start a `send_object`. Leave the large arrays within `x` alone until the request is done."""
        request: Request = self._context.send("isend_object", _OBJECTS, x, dest, tag, True)
        return request

    @forwarded()
    def irecv_object(
        self, source: int | Wildcard | None = ANY, tag: int | Wildcard = ANY, *, status: bool = False
    ) -> Request:
        """Start a `recv_object`. The request's `wait` returns what that would."""
        request: Request = self._context.recv("irecv_object", _OBJECTS, source, tag, None, status, True)
        return request

    # Groups.

    def split(self, color: Any, key: int = 0) -> "Group | None":
        """A new group of the ranks with the same `color`, ordered by `key`, then rank. None if `color` is None."""
        ranks = _conveniences().ranks_of_color(self._membership, color, key)
        return None if color is None else self._subgroup(ranks, "split")

    def split_by_host(self) -> "Group":
        """A new group of the members that can share memory with this one, in the same order. It sends nothing."""
        self._membership.require_usable("split_by_host")
        return self._subgroup(self._membership.ranks_on_this_host(), "host")

    def shared_array(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
        """A zeroed array whose memory all members on a host share. Every rank calls it, with the same arguments.

        A barrier orders one rank's writes before another's reads. The memory lives while any rank refers to it.
        """
        array: Array = _conveniences().shared_array(self._membership, shape, dtype)
        return array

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
        return self._subgroup(listed, str(name))

    def _subgroup(self, ranks: list[int], name: str) -> "Group":
        members = tuple([self._membership.members[rank] for rank in ranks])
        group = self._next_ids.get((members, name)) or hash64(self._membership.id, members, name)
        self._next_ids[members, name] = (group + 1) % 2**64
        return Group(self._membership.runtime, group, members, self)

    def grid(self, shape: int | Sequence[int], periodic: bool | Sequence[bool] = False) -> "Grid":
        """The ranks laid out in row-major order. Every rank calls it, with the same arguments.

        Lengths of -1 are chosen, as equal as can be and in falling order.
        """
        grid: Grid = _conveniences().Grid(self, shape, periodic)
        return grid

    def shrink(self) -> "Group":
        """After a `JobError`: a working group of the members that are still alive. Each of them must call it."""
        runtime = self._membership.runtime
        return Group(runtime, *runtime.shrink(self._membership), self)

    def close(self) -> None:
        """Free all that the group holds, once its sends and collectives are done. Other groups stay usable."""
        self._membership.close()

    def abort(self, status: int = 1) -> NoReturn:
        """End the whole job at once with this exit status, and say which rank asked for that, at which line."""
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
    return group._context


def allow_dropping(group: Group, sends: frozenset[str]) -> None:
    """The sends of these names succeed, and lose their message, if the peer has exited or left the group."""
    group._membership.droppable_sends = sends


@cache
def _conveniences() -> ModuleType:
    from . import conveniences

    return conveniences
