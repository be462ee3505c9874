"""Makes a Job for ranks that another launcher started.

Every rank introduces its host. Rank 0 reads all the introductions, starts the coordinator where all can reach it, and
answers with one invitation, which holds the secret. An `Exchange` carries these texts, by whatever the launcher offers.
"""

import json
import os
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from .. import addresses
from ..errors import JobError
from ..job import MAX_RANKS, Job
from ..settings import SETTINGS, read_settings

# Takes this rank's introduction, a function that rank 0 applies to those of all ranks, and a limit in seconds.
# Returns that function's result on every rank.
Exchange = Callable[[str, Callable[[Sequence[str]], str], float], str]


def job_by(exchange: Exchange, rank: int, size: int, timeout: float | None = None) -> Job:
    """Every rank of the job calls this. `timeout` shortens the wait for the others."""
    if size > MAX_RANKS:
        raise ValueError(f"a job can have at most {MAX_RANKS:,} ranks, but this one has {size:,}")
    limit = rendezvous_limit()
    return accept(rank, exchange(introduce(), invite, limit if timeout is None else min(limit, timeout)))


def rendezvous_limit() -> float:
    return float(read_settings(os.environ)["rendezvous_timeout"])


def introduce() -> str:
    """A rank that cannot take part says why, so that the others need not wait for it."""
    try:
        own = addresses.own_addresses(os.environ.get("COLLECTIVES_INTERFACE"))
    except ValueError as error:
        return json.dumps({"error": str(error)})
    variables = {name: os.environ[name] for name in SETTINGS if os.environ.get(name)}
    return json.dumps({"identity": addresses.host_identity(), "addresses": own[:4], "variables": variables})


def invite(introductions: Sequence[str]) -> str:
    """Start the coordinator on this host, for the ranks that these introduce."""
    try:
        return json.dumps(_convene([json.loads(text) for text in introductions]))
    except (ValueError, OSError) as error:
        return json.dumps({"error": str(error)})


def accept(rank: int, invitation: str) -> Job:
    fields = json.loads(invitation)
    if "error" in fields:
        raise JobError(f"the job cannot start: {fields['error']}")
    host, interface = fields.pop("host"), fields.pop("interface")
    job = Job(rank, **fields)._replace(ports=fields["ports"] and tuple(fields["ports"]))
    if host == addresses.host_identity():
        return job
    interface = os.environ.get("COLLECTIVES_INTERFACE") or interface
    return job._replace(address=addresses.reachable_address([job.address], interface))


def _convene(ranks: list[dict[str, Any]]) -> dict[str, Any]:
    from ..coordinator.standalone import start_coordinator

    variables: dict[str, str] = {}
    for number, rank in enumerate(ranks):
        if "error" in rank:
            raise ValueError(f"rank {number}: {rank['error']}")
        # The lowest rank that has a variable sets it for all: Open MPI passes none to other hosts unless told to.
        variables = rank["variables"] | variables
    settings = read_settings(variables)
    interface, stall_warning = settings.pop("interface"), settings.pop("stall_warning")
    identity = addresses.host_identity()
    others = {rank["identity"]: rank["addresses"] for rank in ranks if rank["identity"] != identity}
    address = addresses.LOOPBACK
    if others:
        ours = addresses.own_addresses()  # an address that another host has too cannot tell the hosts apart
        peers = [peer for candidates in others.values() for peer in candidates if peer not in ours]
        address = addresses.reachable_address(peers, interface)
    job = Job(0, len(ranks), "", secrets.token_hex(32), address=address, **settings)
    if job.ports:
        _check_ports(*job.ports, [identity, *(rank["identity"] for rank in ranks)])
    endpoint = start_coordinator(job.size, job.secret, address, job.ports, job.host_timeout, stall_warning)
    fields = job._replace(coordinator=endpoint)._asdict()
    del fields["rank"], fields["roles"]
    # An interface that was given by its address belongs to this host alone.
    return {**fields, "host": identity, "interface": None if interface == address else interface}


def _check_ports(first: int, last: int, listeners: list[str]) -> None:
    """A rank that finds no port fails before the coordinator knows it, and would leave the others waiting."""
    needed = max(Counter(listeners).values())
    if needed > last - first + 1:
        raise ValueError(f"COLLECTIVES_PORT_RANGE is {first}-{last}, but one of the hosts needs {needed} ports")
