"""What the launcher needs from the operating system to start processes, and to be sure that they end."""

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from .._errors import LaunchError

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0

STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
RELAYED_SIGNALS = (*STOPPING_SIGNALS, *USER_SIGNALS, signal.SIGQUIT)


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that not even a daemon can slip away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def signal_on_parents_death(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def spawn(
    command: Sequence[str],
    variables: Mapping[str, str],
    streams: Sequence[int],
    own_session: bool,
    affinity: Sequence[int] = (),
) -> int:
    """Start a process that has `streams` as its standard ones, and dies with the caller.

    In a session of its own, it may read the terminal freely, and gets only the signals that we pass on. Otherwise it
    can still ask for a password on the terminal, and so has to ignore the signals that come from there.
    """
    parent = os.getpid()
    # A signal sent to the child before its handlers are reset must wait, not vanish.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED_SIGNALS)
    try:
        if pid := os.fork():
            return pid
        try:
            if own_session:
                os.setsid()
            signal_on_parents_death(signal.SIGKILL)
            if affinity:
                os.sched_setaffinity(0, affinity)
            for target, fd in enumerate(streams):
                os.dup2(fd, target)
            for number in (*RELAYED_SIGNALS, signal.SIGTSTP):
                signal.signal(number, signal.SIG_DFL if own_session else signal.SIG_IGN)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            if os.getppid() == parent:
                os.execvpe(command[0], list(command), variables)
        except OSError as error:
            os.write(2, os.fsencode(f"collectives: cannot run {command[0]}: {error.strerror}\n"))
        finally:
            os._exit(126)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        try:
            os.killpg(leader, number)
        except ProcessLookupError:
            os.kill(leader, number)  # it has not yet made its process group


def kill_descendants() -> None:
    """Kill and reap our children, then the orphans that this leaves us, until none is left that we may kill."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            killed = []
            for child in _children():
                with suppress(PermissionError):
                    os.kill(child, signal.SIGKILL)
                    killed.append(child)
            if not killed:
                return
            for child in killed:
                os.waitpid(child, 0)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def allow_descriptors(ranks: int, transport: str, traced: bool) -> None:
    """Raise our soft limit on open files, which children inherit, to what a job of this size needs."""
    # For each rank, ZeroMQ takes two connections and a socket, and a traced job takes three pipes in the agent.
    needed = (3 if transport == "zmq" or traced else 2) * ranks + 64
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:  # a negative limit is no limit
        raise LaunchError(
            f"{ranks} ranks need {needed} open files in each process, but the hard limit is {hard}. "
            f"Raise `ulimit -Hn` to {needed} or more."
        )
    if 0 <= soft < (roomy := max(4 * needed, 1024)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (roomy if hard < 0 else min(roomy, hard), hard))
