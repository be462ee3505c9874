"""The first group of a process."""

import os
import threading

from .._control.bootstrap.discovery import find_job
from .._control.job import Job
from .arguments import check_timeout
from .group import Group
from .hashing import hash64
from .membership import membership_of
from .runtime import Runtime
from .workers import tell_workers, view_of_worker

_world: Group | None = None
_meeting = threading.Lock()


def init(timeout: float | None = None) -> Group:
    """Meet the other ranks of the job. A program that no launcher started is a job of one rank.

    Args:
        timeout: A limit in seconds for every blocking call. By default there is none.

    Returns:
        The group of all ranks. A second call returns the same group.

    On each of 2 ranks:
        >>> world = collectives.init()
        >>> world.size
        2
    """
    global _world
    timeout = check_timeout(timeout)
    if view := view_of_worker():
        return view
    with _meeting:
        if _world is None:
            _world = meet(job := find_job(timeout), timeout)
            if job:
                tell_workers(_world)
        elif timeout is not None:
            _world.timeout = timeout
    membership_of(_world).runtime.require_own_process()
    return _world


def current() -> Group | None:
    """What `init` returned, if it has been called."""
    return _world


def meet(job: Job | None, timeout: float | None = None) -> Group:
    """Join `job`, and return the group of this process's role."""
    runtime = Runtime(job, timeout)
    world = everyone = Group(runtime, 0, tuple(range(runtime.size)))
    if len(runtime.roles) > 1:
        ranks = runtime.roles[runtime.role]
        world = Group(runtime, hash64(runtime.role), tuple(ranks), everyone, ranks.start)
    if pipe := os.environ.pop("COLLECTIVES_TRACE_PIPE", ""):
        from . import tracing

        tracing.start(everyone, pipe)
    return world
