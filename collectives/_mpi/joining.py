"""When and how this process joins the job."""

from functools import cache

from .._aliases.mpi4py import started_by_a_rank
from .._control.bootstrap.discovery import place_taken_by
from .._core.group import Group
from .._core.world import current, init, meet


@cache
def world() -> Group:
    """The group under COMM_WORLD. The child of a rank is a world of one, as a process without a launcher is."""
    return meet(None) if current() is None and place_taken_by() else init()


def joins_at_import() -> bool:
    """Whether importing `MPI` joins the job, as it does in a process that the launcher started.

    A child of that process may be the real program under a wrapper script, or a helper that must not take its parent's
    rank. So it joins only when it first uses a communicator.
    """
    return not started_by_a_rank() and not place_taken_by()
