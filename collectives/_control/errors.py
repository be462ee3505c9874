"""The errors that trouble between ranks raises, and the one that ends a program."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn


class JobError(RuntimeError):
    """Trouble between ranks. `ranks` lists the world ranks involved."""

    __module__ = "collectives"

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = sorted(ranks)


class MismatchError(JobError):
    """Ranks disagree on the collective, dtype, shape, op or root."""

    __module__ = "collectives"


class DeadlockError(JobError):
    """A set of ranks provably waits on itself."""

    __module__ = "collectives"


class PeerLostError(JobError):
    """A rank that is needed has exited, been killed or become unreachable."""

    __module__ = "collectives"


class JobTimeoutError(JobError, TimeoutError):
    """The limit given to `init`, or the rendezvous limit, has passed."""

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
