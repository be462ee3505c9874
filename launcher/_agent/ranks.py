"""What an agent makes of its orders: checks, its host's address, and the environment of each rank."""

import hmac
import os
import sys
from collections import Counter
from collections.abc import Iterator

from collectives import __version__
from collectives._control import addresses
from collectives._control.cores import usable_cores
from collectives._control.job import WORKER, Job

from .._errors import USAGE, LaunchError
from .._messages import Setup, Start
from .aliases import place_variables, with_aliases


def attempt_secret(token: str, salt: str) -> str:
    """Each host works this out for itself, so it never travels."""
    return hmac.digest(os.fsencode(token), f"attempt {salt}".encode(), "sha256").hex()


def check_program(setup: Setup) -> None:
    """Refuse a job that cannot run on this host once, and not on every rank."""
    if setup.version != __version__:
        raise LaunchError(f"it has collectives {__version__}, but the launcher has {setup.version}")
    if setup.binds and sys.platform != "linux":
        raise LaunchError("--bind-to core works only on Linux", USAGE)
    if setup.script and not os.path.exists(setup.script):
        raise LaunchError(f"cannot run {setup.script}: there is no such file", USAGE)
    program = setup.command[0]
    if program != sys.executable:
        folders = [""] if os.sep in program else os.get_exec_path()
        if not any(os.path.exists(os.path.join(folder, program)) for folder in folders):
            hint = f" on the PATH. For the file in this folder, write ./{program}" if os.path.isfile(program) else ""
            raise LaunchError(f"cannot run {program}: there is no such program{hint}", 127)


def find_address(setup: Setup) -> tuple[str | None, str | None]:
    """Where this host's ranks can be reached, and the head's address as ssh saw it. The head's host needs neither."""
    if addresses.host_identity() == setup.head:
        if setup.interface:
            addresses.own_addresses(setup.interface)  # a misspelt name is an error even where it is not needed
        return None, None
    client = os.environ.get("SSH_CONNECTION", "").split()[:1] if setup.is_remote else []
    address = addresses.reachable_address([*client, *setup.peers], setup.interface)
    return address, client[0] if client else None


def variables_by_rank(setup: Setup, start: Start) -> Iterator[tuple[int, dict[str, str]]]:
    places = [(role, index, count) for role, count in start.roles or [("", start.size)] for index in range(count)]
    local_sizes = Counter(places[rank][0] for rank in start.ranks)
    local_ranks: Counter[str] = Counter()
    workers = dict(start.roles).get(WORKER, 0) if start.roles else start.size
    shared = with_aliases(os.environ, setup.aliases) | {"_COLLECTIVES_AGENT_PID": str(os.getpid())}
    threads = 1 if setup.binds else max(usable_cores() // len(start.ranks), 1)
    for name, default in ("PYTHONUNBUFFERED", 1), ("OMP_NUM_THREADS", threads):
        shared[name] = shared.get(name) or str(default)
    job = Job(
        rank=0,
        size=start.size,
        coordinator=start.coordinator,
        secret=attempt_secret(setup.token, start.salt),
        transport=start.transport,
        roles=tuple(start.roles),
        address=start.address,
        ports=setup.ports,
        rendezvous_timeout=start.rendezvous_timeout,
        host_timeout=start.host_timeout,
    )
    for rank in start.ranks:
        role, index, count = places[rank]
        own = {
            "RANK": index,
            "WORLD_SIZE": count,
            "LOCAL_RANK": local_ranks[role],
            "LOCAL_WORLD_SIZE": local_sizes[role],
            "GROUP_RANK": start.node,
            "MASTER_ADDR": start.master[0],
            "MASTER_PORT": start.master[1],
            "COLLECTIVES_ATTEMPT": start.attempt,
            **job._replace(rank=rank).to_variables(),
        }
        own |= place_variables(setup.aliases, own, role, workers)
        local_ranks[role] += 1
        yield rank, shared | {name: str(value) for name, value in own.items()}
