"""What became of a function on a rank, on its way back to the caller."""

import pickle
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._control.errors import JobError, PeerLostError
from .._core import world
from .._core.membership import membership_of
from .calls import unpack_call
from .pickling import dump_for_caller


class RankTraceback(Exception):
    """The cause of an exception that came from a rank. Its text is the traceback there."""


class Returned(NamedTuple):
    pickled: bytes

    def value(self) -> Any:
        return pickle.loads(self.pickled)


class Raised(NamedTuple):
    """These sort by how likely they are to have caused the others."""

    lost_a_peer: bool
    between_ranks: bool
    time: float
    rank: int
    pickled: bytes | None
    summary: str
    traceback: str

    def error(self) -> BaseException:
        error: BaseException = RuntimeError(self.summary)
        with suppress(Exception):  # its class may be one that only the rank can import
            error = pickle.loads(self.pickled or b"")
        error.__cause__ = RankTraceback(f"on rank {self.rank}\n{self.traceback.rstrip()}")
        return error


def perform(packed: bytes, rank: int) -> Returned | Raised:
    """Join the job, and make the call."""
    try:
        fn, args, kwargs = unpack_call(packed)
        result = fn(world.init(), *args, **kwargs)
        try:
            return Returned(dump_for_caller(result))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(f"what fn returned on rank {rank} cannot be pickled: {error}") from None
    except SystemExit:
        raise
    except BaseException as error:
        failure = outcome_of_error(error, rank)
        if group := world.current():
            membership_of(group).runtime.stop_waiting()
        return failure


def outcome_of_error(error: BaseException, rank: int) -> Raised:
    chain = list(_chain(error))
    frames = error.__traceback__ and (error.__traceback__.tb_next or error.__traceback__)  # without our own
    return Raised(
        lost_a_peer=any(isinstance(each, PeerLostError) for each in chain),
        between_ranks=any(isinstance(each, JobError) for each in chain),
        time=time.time(),
        rank=rank,
        pickled=_pickle_error(error),
        summary="".join(traceback.format_exception_only(error)).strip(),
        traceback="".join(traceback.format_exception(type(error), error, frames)),
    )


def cause_among(outcomes: Iterable[Returned | Raised | None]) -> Raised | None:
    return min((outcome for outcome in outcomes if isinstance(outcome, Raised)), default=None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _pickle_error(error: BaseException) -> bytes | None:
    """Pickle calls a class with the exception's `args`, which goes wrong for many with an `__init__` of their own."""
    with suppress(Exception):
        pickled = dump_for_caller(error)
        if type(twin := pickle.loads(pickled)) is type(error) and str(twin) == str(error):
            return pickled
    with suppress(Exception):
        return dump_for_caller(_WithoutInit(error))
    return None


class _WithoutInit:
    """Unpickles as the exception. A part that cannot be pickled, such as a lock, travels as its repr."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: _picklable(value) for name, value in vars(self._error).items()}
        return _rebuild, (type(self._error), tuple(map(_picklable, self._error.args)), state)


def _picklable(value: Any) -> Any:
    try:
        pickle.loads(dump_for_caller(value))
    except Exception:
        return repr(value)
    return value


def _rebuild(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind, *args)
    error.args = args
    vars(error).update(state)
    return error
