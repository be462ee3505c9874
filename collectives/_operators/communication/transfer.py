"""What all communication primitives share.

Their kernels start a transfer and give a `Pending`. They are told `async_op=False` if it will be awaited at once.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, TypeVar

import numpy as np

from ... import JobError, Request
from ..._core.sites import attributed_to, call_site
from ..dtypes import Array, Spec
from ..errors import MISTAKES, RankError, blame, integer
from ..graph import tracing
from ..graph.ir import COMMUNICATION
from ..primitive import Primitive, Step
from ..tensor import Deferred, wrap
from . import groups
from .groups import GlobalComm, NamedGroup
from .prepared import Checked, prepare

TOKEN = Spec((), np.dtype("float32"))  # the result of a call that is made only for its effect


class Pending:
    """A transfer under way: a Request, a finished call's result or a list of those, and what to make of it."""

    site = ""  # of a call in the background, for the errors that `finish` raises

    def __init__(self, started: Any, finish: Callable[[Any], Any] | None = None) -> None:
        self._started, self._finish = started, finish

    def result(self) -> Any:
        started = self._started
        if isinstance(started, list):
            arrived = [part.wait() if isinstance(part, Request) else part for part in started]
        else:
            arrived = started.wait() if isinstance(started, Request) else started
        if self._finish and self.site:
            with attributed_to(self.site):
                arrived = self._finish(arrived)
        elif self._finish:
            arrived = self._finish(arrived)
        self._started, self._finish = arrived, None
        return arrived

    def requests(self) -> list[Request]:
        parts = self._started if isinstance(self._started, list) else [self._started]
        return [part for part in parts if isinstance(part, Request)]


class Handle:
    """What the functions return for a call that goes on in the background."""

    def __init__(self, pending: Pending) -> None:
        self._pending = pending
        self._on_arrival: list[Callable[[], Any]] = []

    def wait(self) -> None:
        try:
            self._pending.result()
        except JobError:
            _unawaited.pop(self, None)
            raise
        for action in self._on_arrival:
            action()
        _unawaited.pop(self, None)

    def is_completed(self) -> bool:
        is_done = all(request.done() for request in self._pending.requests())
        if is_done and self._on_arrival:
            self.wait()
        return is_done

    def _then(self, action: Callable[[], Any]) -> None:
        self._on_arrival.append(action)


_unawaited: dict[Handle, None] = OrderedDict()


def in_background(pending: Pending) -> Handle:
    """A handle, kept for `synchronize`. A program need not wait for its handles, so look at two old ones each time."""
    handle, pending.site = Handle(pending), call_site() if pending._finish else ""
    for old in list(islice(_unawaited, 2)) if _unawaited else ():
        is_over = not old._on_arrival and all(request.done() for request in old._pending.requests())
        _unawaited.pop(old, None)
        if not is_over:
            _unawaited[old] = None
    _unawaited[handle] = None
    return handle


def synchronize() -> None:
    """Wait for every call that goes on in the background."""
    for handle in list(_unawaited):
        handle.wait()


class Communication(Primitive):
    """A primitive on a named group. Subclasses define `rule_in`, which is given that group first."""

    rule_in: ClassVar[Callable[..., Step]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        COMMUNICATION.add(cls.name)

    def __init__(self, group: str | None, **attrs: Any) -> None:
        self.attrs = {**attrs, "group": GlobalComm.WORLD_COMM_GROUP if group is None else groups.checked_name(group)}

    def rule(self, *args: Any, **kwargs: Any) -> Step:
        trace = tracing.current()
        members = trace.group_for(self) if trace else groups.find(self.attrs["group"])
        _ = members.rank  # refuses a non-member
        return self.rule_in(members, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if tracing.current():
            return super().__call__(*args, **kwargs)
        try:
            specs, pending = self._begin(args, kwargs, False)
            result = pending.result()
        except MISTAKES as error:
            raise blame(error, self.name, call_site()) from None
        return tuple(map(wrap, result)) if isinstance(specs, list) else wrap(result)

    def _check(self, *args: Any, **kwargs: Any) -> Checked:
        return self._eager_step(*args, **kwargs), (), False

    def _begin(self, args: Any, kwargs: Any, async_op: bool) -> tuple[Spec | list[Spec], Pending]:
        key = type(self), self._is_placed, *self.attrs.values()
        (kernel, inputs, specs, _, _), tensors = prepare(key, self._check, args, kwargs)
        return specs, kernel(*[tensors[place]._read() for place in inputs], async_op=async_op)

    def _start(self, *args: Any) -> tuple[Any, Handle]:
        """Like a call, but returns at once. Reading the result waits for it."""
        if tracing.current():
            return self(*args), Handle(Pending(None))  # in a graph, every transfer is awaited when first needed
        try:
            specs, pending = self._begin(args, {}, True)
        except MISTAKES as error:
            raise blame(error, self.name, call_site()) from None
        handle = in_background(pending)
        if isinstance(specs, Spec):
            return wrap(Deferred(*specs, pending.result)), handle

        def item(index: int) -> Callable[[], Array]:
            return lambda: np.asarray(pending.result()[index])

        return tuple(wrap(Deferred(*spec, item(index))) for index, spec in enumerate(specs)), handle


C = TypeVar("C", bound=Communication)


def shared(kind: type[C], *settings: Any) -> C:
    """A primitive for the functions, which never change it. Making one anew would cost more than the call."""
    try:
        return _cached(kind, *settings)  # type: ignore[return-value]
    except TypeError:  # its constructor says best what is wrong with a setting that cannot be hashed
        return kind(*settings)


@lru_cache(maxsize=1024, typed=True)
def _cached(kind: type[Communication], *settings: Any) -> Communication:
    return kind(*settings)


def group_rank(value: Any, name: str) -> int:
    """The part of a rank's check that needs no group, for constructors."""
    if integer(value, name) < 0:
        raise RankError(f"{name} {value} is out of range: ranks count from 0")
    return int(value)


def token(_: Any = None) -> Array:
    return np.zeros(*TOKEN)


def expecting(
    primitive: Primitive, members: NamedGroup, sources: Sequence[int], specs: Sequence[Spec]
) -> Callable[[Sequence[Array]], Sequence[Array]]:
    """A function that passes on the arrays from `sources`, if they are what the user's call declared."""
    name, site = primitive.name, call_site() if tracing.current() else ""  # an eager check serves many lines

    def checked(arrays: Sequence[Array]) -> Sequence[Array]:
        for index, array in enumerate(arrays):
            if (array.shape, array.dtype) != specs[index]:
                source, spec = sources[index], specs[index]
                raise members.mismatch(
                    f"{name} at {site or call_site()}: rank {members.rank} expected {spec} from rank {source} "
                    f"of {members}, which sent {Spec(array.shape, array.dtype)}.\n"
                    "The counts, shapes and dtypes that a receiver declares must be those that are sent.",
                    [source],
                )
        return arrays

    return checked
