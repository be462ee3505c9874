"""Finds this process's place in its job, whichever launcher started it."""

import os
import sys
from zlib import crc32

from .. import aliases
from ..job import Job
from ..settings import read_setting

# Children inherit a launcher's variables. This one, "pid/checksum of our launcher's", says that the place is taken.
_JOINED = "COLLECTIVES_JOINED"

# The variables that show each of the other launchers, rank and size first. The order counts, since the earlier
# launchers are often started by the later ones, and inherit their variables.
_LAUNCHERS = {
    "torchrun": ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
    "pmi": ("PMI_RANK", "PMI_SIZE", "PMI_FD"),
    "openmpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"),
    "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID", "SLURM_STEP_ID"),
}
# Signs of other ranks that remain when some of a launcher's variables are missing, or the launcher is unknown.
_SIZES = (*(names[1] for names in _LAUNCHERS.values()), "MV2_COMM_WORLD_SIZE")
_OTHER_SIGNS = ("PMI_PORT", "PMIX_RANK")


def find_job(timeout: float | None = None) -> Job | None:
    """Our place, or None if we are alone. `timeout` shortens the wait for the other ranks."""
    if getattr(sys.flags, "gil", None) == 0:  # otherwise a free-threaded Python turns it on as it loads our extension
        raise RuntimeError("collectives needs the GIL: run this Python without PYTHON_GIL=0 or -X gil=0.")
    ours = os.environ.get("COLLECTIVES_JOB", "")
    if joiner := place_taken_by():
        raise RuntimeError(
            f"collectives.init() was called in a child of process {joiner}, which has already joined the job as a "
            "rank. A child cannot take its parent's place. If multiprocessing started it, call init() under "
            "`if __name__ == '__main__':`. To give it a job of its own, start it with `collectives run`."
        )
    job = Job.from_variables(os.environ) if ours else _foreign_job(timeout)
    if job is None:
        return None
    os.environ[_JOINED] = f"{os.getpid()}/{crc32(os.fsencode(ours))}"
    return job if timeout is None else job._replace(rendezvous_timeout=min(timeout, job.rendezvous_timeout))


def place_taken_by() -> str | None:
    """The id of the ancestor of this process that has joined the job, if there is one."""
    ours = os.environ.get("COLLECTIVES_JOB", "")
    joiner, _, taken = os.environ.get(_JOINED, "").partition("/")
    same_place = taken == str(crc32(os.fsencode(ours))) or not ours
    return joiner if joiner not in ("", str(os.getpid())) and same_place else None


def chosen_transport() -> str:
    return str(read_setting("COLLECTIVES_TRANSPORT", os.environ))


def foreign_place() -> tuple[str, int, int] | None:
    """The launcher, rank and size that the variables give, or None if they tell of no other rank."""
    shown = [launcher for launcher, names in _LAUNCHERS.items() if all(map(os.environ.get, names))]
    # Containers and scripts often set torch's variables for a lone process, which may then run mpiexec or srun.
    if os.environ.get("WORLD_SIZE") == "1" and "TORCHELASTIC_RUN_ID" not in os.environ:
        shown = [launcher for launcher in shown if launcher != "torchrun"]
    if not shown:
        _refuse_signs_of_other_ranks()
        return None
    if _is_in_shell_of_srun(shown[0]):
        return None
    rank_name, size_name, *_ = _LAUNCHERS[shown[0]]
    rank, size = os.environ[rank_name], os.environ[size_name]
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise ValueError(f"{rank_name}={rank} and {size_name}={size} name no rank of a job")
    return (shown[0], int(rank), int(size)) if int(size) > 1 else None


def _foreign_job(timeout: float | None) -> Job | None:
    chosen_transport()
    if place := foreign_place():
        from .foreign import job_under

        return job_under(*place, timeout)
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
    if tasks != "1" and _is_in_shell_of_srun("srun"):
        print(
            f"collectives: running as a world of one, since only one of the {tasks} tasks of `srun --pty` has this "
            f"shell. To start them all: srun --overlap -n {tasks} python PROGRAM",
            file=sys.stderr,
        )
    return None


def _is_in_shell_of_srun(launcher: str) -> bool:
    """In `srun --pty bash`, what the user types runs on task 0 alone. In `srun --pty python x.py`, all tasks run it."""
    is_slurms_pmi = launcher == "pmi" and "PMI_JOBID" in os.environ and "MPI_LOCALNRANKS" not in os.environ
    if not (launcher == "srun" or is_slurms_pmi):
        return False
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID") != "0":
        return False
    if not (task := os.environ.get("SLURM_TASK_PID")):
        return True
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False  # a further srun, typed in that shell, has started us
    return task != str(os.getpgrp())  # only an interactive shell gives each command a process group


def _refuse_signs_of_other_ranks() -> None:
    signs = [name for name in _SIZES if os.environ.get(name, "") not in ("", "1")]
    if "mpi4py" in aliases.active():  # then it is our own launcher that set this one, for other libraries
        signs = [name for name in signs if name != "PMI_SIZE"]
    signs += filter(os.environ.get, _OTHER_SIGNS)
    if signs:
        expected = next((names for names in _LAUNCHERS.values() if signs[0] in names), ())
        missing = ", ".join(name for name in expected if not os.environ.get(name))
        raise RuntimeError(
            f"{signs[0]}={os.environ[signs[0]]} says that this process has other ranks, but there is no way to meet "
            f"them{f' without {missing}' if missing else ''}. Start the job with `collectives run`, srun, torchrun, "
            f"or the mpiexec of MPICH or Open MPI. To run alone, unset {signs[0]}."
        )
