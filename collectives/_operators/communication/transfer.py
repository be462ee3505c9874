"""What all communication primitives share.

Their kernels start a transfer and return a `Pending`. They are told `async_op=False` if it will be awaited at once.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from ... import JobError, Request
from ..._core.sites import attributed_to, call_site
from ..basics.dtypes import Array, Spec
from ..basics.errors import MISTAKES, RankError, blame, integer
from ..ir import recording
from ..ir.nodes import COMMUNICATION, HOME
from ..ir.recording import Recorder
from ..ir.values import Deferred
from ..primitive import Primitive, Step
from ..tensor import wrap
from . import groups
from .groups import GlobalComm, NamedGroup
from .prepared import Checked, prepare

TOKEN = Spec((), np.dtype("float32"))  # the result of a call that is made only for its effect


class Pending:
    """A transfer under way.

    `started` is a Request, a finished call's result, or a list of those. `finish` turns what arrives into the result.
    """

    _site = ""  # of a call in the background, for the errors that `finish` raises
    _on_arrival: tuple[Callable[[], Any], ...] = ()

    def __init__(self, started: Any, finish: Callable[[Any], Any] | None = None) -> None:
        self._started, self._finish = started, finish

    def result(self) -> Any:
        started = self._started
        if isinstance(started, list):
            arrived = [part.wait() if isinstance(part, Request) else part for part in started]
        else:
            arrived = started.wait() if isinstance(started, Request) else started
        if self._finish and self._site:
            with attributed_to(self._site):
                arrived = self._finish(arrived)
        elif self._finish:
            arrived = self._finish(arrived)
        self._started, self._finish = arrived, None
        return arrived

    def requests(self) -> list[Request]:
        parts = self._started if isinstance(self._started, list) else [self._started]
        return [part for part in parts if isinstance(part, Request)]

    def then(self, action: Callable[[], Any]) -> None:
        """Have `wait` call `action` once the result has arrived."""
        self._on_arrival += (action,)

    def continue_in_background(self) -> None:
        """Keep the transfer for `synchronize`.

        A program need not wait for its transfers. So that they do not pile up, each new one checks the two oldest.
        """
        if self._finish:
            self._site = call_site()
        for old in list(islice(_unawaited, 2)) if _unawaited else ():
            is_needed = old.needs_wait()
            _unawaited.pop(old, None)
            if is_needed:
                _unawaited[old] = None
        _unawaited[self] = None

    def needs_wait(self) -> bool:
        return bool(self._on_arrival) or not self._has_arrived()

    def wait(self) -> None:
        """Complete a transfer in the background."""
        try:
            self.result()
        except JobError:
            _unawaited.pop(self, None)
            raise
        for action in self._on_arrival:
            action()
        self._on_arrival = ()
        _unawaited.pop(self, None)

    def test(self) -> bool:
        """Whether the result has arrived. If so, the actions of `then` have run."""
        has_arrived = self._has_arrived()
        if has_arrived and self._on_arrival:
            self.wait()
        return has_arrived

    def _has_arrived(self) -> bool:
        return all(request.done() for request in self.requests())


_unawaited: dict[Pending, None] = OrderedDict()


def synchronize() -> None:
    """Wait for every call that goes on in the background.

    >>> handle = dist.all_reduce(x, async_op=True)
    >>> collectives.common.api._pynative_executor.sync()
    >>> handle.is_completed()
    True
    """
    for pending in list(_unawaited):
        pending.wait()


class Handle:
    """What the functions return for a call that goes on in the background. Reading its result waits for it too.

    >>> total, handle = comm_func.all_reduce(x, async_op=True)
    >>> print(total)
    [4 6]
    """

    def __init__(self, pending: Pending) -> None:
        self._pending = pending

    def wait(self) -> None:
        """Return once the call is complete, or raise its error.

        >>> dist.all_reduce(x, async_op=True).wait()
        """
        self._pending.wait()

    def is_completed(self) -> bool:
        """Return whether the call is complete, without waiting.

        >>> handle = dist.barrier(async_op=True)
        >>> handle.wait()
        >>> handle.is_completed()
        True
        """
        return self._pending.test()


class Communication(Primitive):
    """A primitive on the group named `group`, by default the world. Ranks in its arguments count within that group."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        COMMUNICATION.add(cls.name)

    def __init__(self, group: str | None, **attrs: Any) -> None:
        self.attrs = {**attrs, "group": GlobalComm.WORLD_COMM_GROUP if group is None else groups.checked_name(group)}

    def rule(self, *args: Any, **kwargs: Any) -> Step:
        """Find the group, and return the `Step` of `rule_in`."""
        recorder = recording.current()
        members = self._group_in(recorder) if recorder else groups.find(self.attrs["group"])
        _ = members.rank  # refuses a non-member
        return self.rule_in(members, *args, **kwargs)

    def rule_in(self, members: NamedGroup, *args: Any, **kwargs: Any) -> Step:
        """Check the arguments of a call among `members`, and return its `Step`. Each subclass defines this."""
        raise AttributeError(f"{type(self).__name__} must define rule_in")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if recording.current():
            return super().__call__(*args, **kwargs)
        try:
            specs, pending = self._begin(args, kwargs, False)
            result = pending.result()
        except MISTAKES as error:
            raise blame(error, self.name, call_site()) from None
        return tuple(map(wrap, result)) if isinstance(specs, list) else wrap(result)

    def _group_in(self, recorder: Recorder) -> NamedGroup:
        """The group in a graph, within the role that will run this primitive."""
        if recorder.is_split:
            label = recorder.label_for(self._label) or HOME
            members = groups.find_on(label, self.group)
            if members.size > 1:
                raise ValueError(
                    f"in a split graph it runs on {label} alone, but {members} has {members.size} members in that "
                    "role. Communicate in a cell without placement; values cross between labels by themselves."
                )
        else:
            recorder.assumed_whole = True
            members = groups.find(self.group)
        recorder.watch(members)
        return members

    def _check(self, *args: Any, **kwargs: Any) -> Checked:
        return self._eager_step(*args, **kwargs), (), False

    def _begin(self, args: Any, kwargs: Any, async_op: bool) -> tuple[Spec | list[Spec], Pending]:
        key = type(self), self._is_placed, *self.attrs.values()
        (kernel, inputs, specs, _, _), tensors = prepare(key, self._check, args, kwargs)
        return specs, kernel(*[tensors[position].read() for position in inputs], async_op=async_op)

    def _call_async(self, *args: Any) -> tuple[Any, Pending]:
        if recording.current():
            return self(*args), Pending(None)  # in a graph, every transfer is awaited when first needed
        try:
            specs, pending = self._begin(args, {}, True)
        except MISTAKES as error:
            raise blame(error, self.name, call_site()) from None
        pending.continue_in_background()
        if isinstance(specs, Spec):
            return wrap(Deferred(*specs, pending.result)), pending

        def item(index: int) -> Callable[[], Array]:
            return lambda: np.asarray(pending.result()[index])

        return tuple(wrap(Deferred(*spec, item(index))) for index, spec in enumerate(specs)), pending


def call_async(primitive: Communication, *args: Any) -> tuple[Any, Pending]:
    """Like a call of the primitive, but returns at once. Reading the result waits for it."""
    return primitive._call_async(*args)  # noqa: SLF001


def call_with_handle(primitive: Communication, *args: Any) -> tuple[Any, Handle]:
    result, pending = call_async(primitive, *args)
    return result, Handle(pending)


C = TypeVar("C", bound=Communication)


def shared(kind: type[C], *settings: Any) -> C:
    """A cached primitive for the functions, which never change it. Making one anew would cost more than the call."""
    try:
        return _cached(kind, *settings)  # type: ignore[return-value]
    except TypeError:  # a setting cannot be hashed, and the constructor's error says what is wrong with it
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
    # In eager mode the function is cached and serves calls from many lines, so it finds the line when it fails.
    name, site = primitive.name, call_site() if recording.current() else ""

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
