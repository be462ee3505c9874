"""The start and end of MPI in a process, and facts about the library."""

import atexit
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .. import JobError, PeerLostError, __version__
from .comm.communicators import COMM_SELF, COMM_WORLD, handle_for
from .comm.state import Communicator, Unjoined
from .constants import SUBVERSION, THREAD_MULTIPLE, VERSION
from .errors import ERR_OTHER, Error, is_unsupported
from .handles.attributes import delete_attributes
from .handles.base import state_of
from .handles.errhandlers import ERRORS_ABORT, ERRORS_ARE_FATAL, InstalledHandler
from .handles.info import Info
from .joining import joins_at_import, world
from .unsupported import NO_C_API

Wtime = time.perf_counter

_main_thread: threading.Thread | None = None  # the one that initialized
_finalized = False


def start() -> None:
    """Runs when `collectives.MPI` is imported."""
    sys.excepthook = partial(_explain_cython_refusal, sys.excepthook)
    if str(_option("initialize", True)).lower() not in ("false", "0", "no", "off", "n"):
        Init()


def _explain_cython_refusal(show: Callable[..., Any], kind: Any, error: BaseException, trace: Any) -> None:
    """Cython refuses to load an extension that uses mpi4py's C types, with a misleading error about their size."""
    if isinstance(error, ValueError) and re.match(r"mpi4py\.MPI\.\w+ size changed", str(error)):
        error.add_note(f"{NO_C_API}: use a serial build of it, or a real MPI")
    show(kind, error, trace)


def _option(name: str, default: Any) -> Any:
    """A setting of `mpi4py.rc`, which an environment variable overrides."""
    settings = getattr(sys.modules.get("mpi4py"), "rc", None)
    return os.environ.get(f"MPI4PY_RC_{name.upper()}", getattr(settings, name, default))


def Init() -> None:
    """Start MPI in this process, once. The import does that, unless `mpi4py.rc.initialize` is False.

    >>> if not MPI.Is_initialized():
    ...     MPI.Init()
    """
    global _main_thread
    if _main_thread:
        raise Error(
            ERR_OTHER, "MPI is initialized already. Importing it does that, unless mpi4py.rc.initialize is False"
        )
    _main_thread = threading.current_thread()
    policy = _option("errors", "exception")
    if policy in ("abort", "fatal", "default"):
        handler = ERRORS_ABORT if policy == "abort" else ERRORS_ARE_FATAL
        Communicator.errhandler = InstalledHandler(state_of(handler), handle_for)
        Communicator.passes_on_errhandler = policy == "default"
    if joins_at_import():
        COMM_WORLD.Get_rank()
    atexit.register(_finalize)
    threading.excepthook = partial(_end_job_if_unsupported, threading.excepthook)


def _end_job_if_unsupported(show: Callable[[Any], Any], failure: Any) -> None:
    """If a pool's thread dies of an unsupported call, such as `Spawn`, the main thread would wait for ever."""
    show(failure)
    if is_unsupported(failure.exc_value):
        world().abort(1)


def Init_thread(required: int = THREAD_MULTIPLE) -> int:
    """Call `Init`, and return `THREAD_MULTIPLE`, whatever level is `required`.

    >>> if not MPI.Is_initialized():
    ...     level = MPI.Init_thread(MPI.THREAD_FUNNELED)
    """
    Init()
    return THREAD_MULTIPLE


def Finalize() -> None:
    """Delete the attributes of `COMM_SELF`, and wait until all ranks have made this call or one has exited. It does not
    wait at exit or while an exception is handled. The process stays in the job until it exits.

    >>> MPI.Finalize()  # doctest: +SKIP
    """
    if _finalized or not _main_thread:
        raise Error(ERR_OTHER, "MPI is finalized already" if _finalized else "MPI is not initialized")
    _finalize()
    # A rank that calls this in a `finally` or at exit may be failing. It must not wait, since its exit ends the job.
    leaving = sys.exception() is not None or not threading.main_thread().is_alive()
    if not leaving and not isinstance(state_of(COMM_WORLD), Unjoined):
        _wait_for_all()


def _wait_for_all() -> None:
    """MPICH waits too, and some programs rely on it to read the files that other ranks wrote."""
    try:
        everyone = state_of(COMM_WORLD).derive_hidden("Finalize")
    except JobError:  # an earlier failure, which the program has caught
        return
    with suppress(PeerLostError):  # a rank may also exit without the call
        everyone.barrier("Finalize")


def _finalize() -> None:
    global _finalized
    if not isinstance(state_of(COMM_SELF), Unjoined):
        delete_attributes(COMM_SELF)  # the standard's way for a library to run code at the end
    _finalized = True


def Is_initialized() -> bool:
    """Return whether `Init` has run, also after `Finalize`.

    >>> MPI.Is_initialized()
    True
    """
    return _main_thread is not None


def Is_finalized() -> bool:
    """Return whether MPI has ended in this process, by `Finalize` or at exit.

    >>> MPI.Is_finalized()
    False
    """
    return _finalized


def Query_thread() -> int:
    """Return the level of thread support, which is always `THREAD_MULTIPLE`.

    >>> MPI.Query_thread() == MPI.THREAD_MULTIPLE
    True
    """
    return THREAD_MULTIPLE


def Is_thread_main() -> bool:
    """Return whether this thread is the one that initialized MPI.

    >>> MPI.Is_thread_main()
    True
    """
    return threading.current_thread() is _main_thread


def Get_version() -> tuple[int, int]:
    """Return the version and subversion of the MPI standard that this interface follows.

    >>> MPI.Get_version()
    (4, 1)
    """
    return VERSION, SUBVERSION


def Get_library_version() -> str:
    """Return this library's name and version as one string.

    >>> MPI.Get_library_version().split()[0]
    'collectives'
    """
    return f"collectives {__version__}"


def get_vendor() -> tuple[str, tuple[int, ...]]:
    """Return this library's name, and its version as a tuple of integers.

    >>> MPI.get_vendor()[0]
    'collectives'
    """
    return "collectives", tuple(map(int, __version__.split(".")[:3]))


def Get_processor_name() -> str:
    """Return the name of this host.

    >>> hosts = set(comm.allgather(MPI.Get_processor_name()))
    """
    return socket.gethostname()


def Get_hw_resource_info() -> Info:
    """Return an `Info` of the resources that `Split_type` can split by. A host's memory is the only one.

    >>> MPI.Get_hw_resource_info().keys()
    ['mpi_shared_memory']
    """
    return Info.Create({"mpi_shared_memory": "true"})


def Wtick() -> float:
    """Return the resolution of `Wtime` in seconds.

    >>> MPI.Wtick() < 0.001
    True
    """
    return time.get_clock_info("perf_counter").resolution


def Pcontrol(level: int) -> None:
    """Do nothing with `level`, as the standard allows where there is no profiler.

    >>> MPI.Pcontrol(1)
    """


def _set_abort_status(status: Any) -> None:
    """`python -m mpi4py` asks for the job to end when this rank exits with an error. It always does."""
