"""The errors that trouble between ranks raises, and the one that ends a program."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn


class JobError(RuntimeError):
    """Trouble between ranks. After it, the group allows only `shrink` and `close`.

    Args:
        message: The report, which says who failed, in which call and at which line.
        ranks: The world ranks involved. The attribute `ranks` lists them in order.

    On each of 2 ranks:
        >>> pair = world.subgroup([0, 1])
        >>> try:
        ...     pair.all_reduce(1, "sum" if pair.rank == 0 else "max")
        ... except collectives.JobError as error:
        ...     print(pair.shrink().size)
        2
    """

    __module__ = "collectives"

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = sorted(ranks)


class MismatchError(JobError):
    """Ranks disagree on the collective, dtype, shape, op or root. `ranks` lists those that made the call.

    On each of 2 ranks:
        >>> pair = world.subgroup([0, 1])
        >>> try:
        ...     pair.all_reduce(np.ones(2 + pair.rank))
        ... except collectives.MismatchError as error:
        ...     print(error.ranks)
        [0, 1]
    """

    __module__ = "collectives"


class DeadlockError(JobError):
    """Some ranks wait for each other, and none can ever go on. `ranks` lists them.

    On each of 2 ranks:
        >>> pair = world.subgroup([0, 1])
        >>> try:
        ...     pair.recv(source=1 - pair.rank)
        ... except collectives.DeadlockError as error:
        ...     print(error.ranks)
        [0, 1]
    """

    __module__ = "collectives"


class PeerLostError(JobError):
    """A rank that is needed has exited, been killed or become unreachable. `ranks` lists the lost ranks.

    On rank 0 of 2:
        >>> pair = world.subgroup([0, 1])
        >>> try:
        ...     pair.recv(source=1) if pair.rank == 0 else pair.close()
        ... except collectives.PeerLostError as error:
        ...     print(error.ranks)
        [1]
    """

    __module__ = "collectives"


class JobTimeoutError(JobError, TimeoutError):
    """A group's `timeout`, or the limit for the ranks to meet, has passed. `ranks` lists the late ranks.

    On rank 0 of 2:
        >>> pair = world.subgroup([0, 1])
        >>> pair.timeout = 0.1
        >>> try:
        ...     pair.recv(source=1) if pair.rank == 0 else None
        ... except collectives.JobTimeoutError as error:
        ...     print(error.ranks)
        [1]
    """

    __module__ = "collectives"


def exit_at_once(status: int) -> NoReturn:
    """Nothing more of the program runs, but what it has printed is not lost."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError, RuntimeError):
            stream.flush()
    os._exit(status)


def fatal_exception() -> BaseException | None:
    """The exception that the program is dying of."""
    # pytest and event loops also note the errors that they show, but those never reached the outermost frame.
    trace = getattr(sys, "last_traceback", None)
    return None if trace is None or trace.tb_frame.f_back or hasattr(sys, "ps1") else sys.last_value
