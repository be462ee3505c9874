"""All that the backend takes from the library beyond its public names."""

import atexit
import multiprocessing
import os
from functools import partial
from typing import Any

from ... import Group, JobError
from ..._control.bootstrap.discovery import place_taken_by
from ..._control.bootstrap.handover import job_by
from ..._control.bootstrap.stores import TorchStore, exchange_on
from ..._control.job import Job
from ..._core import world
from ..._core.arguments import check_op
from ..._core.data.arrays import as_output
from ..._core.data.tensors import plain_view, to_array
from ..._core.membership import membership_of
from ..._core.sites import call_site

__all__ = [
    "abort",
    "as_output",
    "call_site",
    "check_op",
    "join_job",
    "leave_job",
    "plain_view",
    "revoke",
    "size_of_our_job",
    "to_array",
]


def size_of_our_job() -> int | None:
    """Of the job that this process has joined, or that `collectives run` started it for."""
    if joined := world.current():
        return None if membership_of(joined).runtime.forked else joined.size
    if "COLLECTIVES_JOB" in os.environ and multiprocessing.parent_process() is None and not place_taken_by():
        job = Job.from_variables(os.environ)
        # With roles, WORLD_SIZE counts this one. Without, a launcher that runs as our rank may have changed it.
        return int(os.environ["WORLD_SIZE"]) if job.roles else job.size
    return None


def join_job(store: Any, rank: int, size: int, timeout: float) -> Group:
    """Make a new job of the processes that share a torch store. `collectives.init()` knows nothing of it."""
    if size == 1:
        return world.meet(None)
    job = job_by(partial(exchange_on, TorchStore(store), rank, size), rank, size, timeout)
    return world.meet(job._replace(rendezvous_timeout=min(job.rendezvous_timeout, timeout)))


def leave_job(group: Group) -> None:
    """Leave a job that `join_job` made."""
    runtime = membership_of(group).runtime
    atexit.unregister(runtime.stop)
    runtime.stop()


def revoke(group: Group, reason: str, call: str, site: str) -> None:
    """Fail the group on every member, with a report that it was revoked after `reason` in `call` at `site`."""
    membership_of(group).revoke(reason, 0, call, site)


def abort(group: Group, error: JobError) -> None:
    """Fail the group's unfinished and later calls with `error`, and tell no peer why."""
    membership_of(group).fail(error)
