"""The exchange that each of the other launchers offers: torch's store, PMI, MPI itself, or a shared folder."""

import hashlib
import os
import pwd
import socket
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from ..errors import JobError, JobTimeoutError
from ..job import Job
from .handover import Exchange, job_by
from .stores import FolderStore, TorchStore, exchange_on

# Together these tell a job from all others that share its folder. They must be the same on every rank, which
# srun's own port is not: it differs between the components of a heterogeneous job.
_JOB_NAMES = {
    "srun": ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"),
    "openmpi": ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"),
}
_stores: list[Any] = []  # rank 0 may be serving the store, which must last until the others have read from it


def job_under(launcher: str, rank: int, size: int, timeout: float | None) -> Job:
    mpi = sys.modules.get("mpi4py.MPI")
    exchange: Exchange
    if launcher == "torchrun":
        exchange = partial(_through_torch, rank, size)
    elif mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size == size:
        exchange = partial(_through_mpi, mpi.COMM_WORLD)  # MPI has taken the PMI connection for itself
    elif launcher == "pmi":
        exchange = partial(_through_pmi, rank, size)
    else:
        name = ascii([os.environ.get(variable) for variable in _JOB_NAMES[launcher]])
        store = FolderStore(_shared_folder(), f"{launcher}-{hashlib.sha256(name.encode()).hexdigest()[:16]}")
        exchange = partial(exchange_on, store, rank, size)
    return job_by(exchange, rank, size, timeout)


def _shared_folder() -> str:
    """The account's own home comes before HOME, which a launcher may pass to some hosts only."""
    if folder := os.environ.get("COLLECTIVES_SHARED_FOLDER"):
        return folder
    try:
        home = pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:
        home = ""
    return os.path.join(home if os.access(home, os.W_OK) else os.path.expanduser("~"), ".cache", "collectives")


def _through_mpi(world: Any, text: str, respond: Callable[[Sequence[str]], str], limit: float) -> str:
    """MPI has no time limits, but every rank has already arrived in its own start-up."""
    texts = world.gather(text)
    return str(world.bcast(texts and respond(texts)))


def _through_torch(rank: int, size: int, text: str, respond: Callable[[Sequence[str]], str], limit: float) -> str:
    host, port = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
    try:
        from torch.distributed import DistError, TCPStore
    except ImportError:
        raise JobError(
            f"RANK and WORLD_SIZE say that this is one of {size} ranks, which meet through torch's store, but torch "
            "is not installed. Install it, or start the job with `collectives run`."
        ) from None
    # torchrun serves the store itself. Where only its variables are set, rank 0 does, as in torch.
    serves = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    try:
        store = TCPStore(host.strip("[]"), int(port), None, serves, timedelta(seconds=limit), False, multi_tenant=True)
        _stores.append(store)
        return exchange_on(TorchStore(store), rank, size, text, respond, limit)
    except DistError as error:
        kind = JobTimeoutError if "timed out" in str(error) else JobError
        reason = str(error).partition("\n")[0]
        raise kind(
            f"rank {rank} cannot use torch's store on rank 0's host, {host} port {port}: {reason}", [0]
        ) from None


def _through_pmi(rank: int, size: int, text: str, respond: Callable[[Sequence[str]], str], limit: float) -> str:
    """Version 1 of the wire protocol, which MPICH's mpiexec and `srun --mpi=pmi2` both speak."""
    descriptor = int(os.environ["PMI_FD"])
    try:
        with socket.socket(fileno=os.dup(descriptor)) as connection, connection.makefile("r") as replies:
            os.set_inheritable(descriptor, False)
            connection.settimeout(limit)

            def ask(command: str, **fields: object) -> dict[str, str]:
                connection.sendall(
                    " ".join([f"cmd={command}", *(f"{k}={v}" for k, v in fields.items())]).encode() + b"\n"
                )
                reply = dict(word.split("=", 1) for word in replies.readline(4096).split() if "=" in word)
                if "cmd" not in reply or reply.get("rc", "0") != "0":
                    raise ConnectionError(f"it refused `{command}`: {reply.get('msg', 'no reason was given')}")
                return reply

            ask("init", pmi_version=1, pmi_subversion=1)
            space = ask("get_my_kvsname")["kvsname"]

            def put(key: object, value: str) -> None:
                ask("put", kvsname=space, key=f"collectives-{key}", value=quote(value, safe='{}[]":,/'))

            def get(key: object) -> str:
                return unquote(ask("get", kvsname=space, key=f"collectives-{key}")["value"])

            put(rank, text)
            ask("barrier_in")
            if rank == 0:
                put("answer", respond([get(peer) for peer in range(size)]))
            ask("barrier_in")
            answer = get("answer")
            ask("finalize")  # or MPICH takes our exit for a crash
            return answer
    except TimeoutError:
        raise JobTimeoutError(f"not all of the {size} ranks called collectives.init() within {limit:g} s.") from None
    except OSError as error:
        raise JobError(
            f"rank {rank} cannot talk to its launcher through PMI_FD={descriptor} ({error}). A program between the "
            "two must pass that descriptor on, and one that uses MPI too must import mpi4py.MPI before init()."
        ) from None
