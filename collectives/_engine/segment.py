"""Gives the ranks of a host their one segment of shared memory. The first makes it, and hands it to the rest."""

import hmac
import os
import select
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._control.job import Job
from . import framing, shared_memory
from .handshake import lost_while_starting

if TYPE_CHECKING:
    from .._control.rank.client import Client

_PAUSE = 0.05


def join_neighbours(
    native: Any, engine: Any, job: Job, client: "Client", cards: dict[int, dict[str, Any]], doorbell: socket.socket
) -> None:
    """`cards` are those of the ranks on this host. The descriptor comes to the doorbell, before anything else does."""
    ranks, geometry = list(cards), framing.geometry_for(len(cards))
    doorbells = {rank: b"\0" + card["doorbell"].encode() for rank, card in cards.items()}
    if job.rank == ranks[0]:
        memory = _create(native.segment_bytes(geometry, len(ranks)), len(ranks))
    else:
        memory = _await_memory(job, client, doorbell, ranks[0], doorbells[ranks[0]])
    try:
        waiting = ranks[1:] if job.rank == ranks[0] else []
        while waiting := [
            rank for rank in waiting if not shared_memory.hand_over(memory, doorbells[rank], _proof(job, rank))
        ]:
            time.sleep(_PAUSE)
        neighbours = [(rank, cards[rank]["pid"], doorbells[rank]) for rank in ranks]
        engine.share(memory, doorbell.fileno(), geometry, ranks.index(job.rank), neighbours)
    finally:
        os.close(memory)
    # With Yama, only a process's ancestors may read its memory, unless it names one. The neighbours descend from ours.
    if (agent := int(os.environ.get("_COLLECTIVES_AGENT_PID", 0))) and _is_ancestor(agent):
        native.set_ptracer(agent)


def _create(nbytes: int, ranks: int) -> int:
    try:
        return shared_memory.create(nbytes)
    except MemoryError as error:
        raise MemoryError(f"for {ranks} ranks, {error}. Run fewer ranks there, or use --transport tcp.") from None


def _await_memory(job: Job, client: "Client", doorbell: socket.socket, maker: int, its_doorbell: bytes) -> int:
    poller, deadline = select.poll(), time.monotonic() + job.host_timeout + job.rendezvous_timeout
    poller.register(doorbell, select.POLLIN)
    while True:
        hopeless = maker in client.lost() or not shared_memory.is_open(its_doorbell) or time.monotonic() > deadline
        if (memory := shared_memory.take_over(doorbell, _proof(job, job.rank))) is not None:
            return memory
        if hopeless:
            raise lost_while_starting(job, client, maker, f"Rank {maker} never handed over the host's shared memory.")
        poller.poll(1000 * _PAUSE)


def _proof(job: Job, rank: int) -> bytes:
    return hmac.digest(job.secret.encode(), b"shared memory for rank %d" % rank, "sha256")


def _is_ancestor(pid: int) -> bool:
    """Within a container, the number could be another process's."""
    ancestor = os.getppid()
    with suppress(OSError):
        while ancestor > 1 and ancestor != pid:
            ancestor = int(Path(f"/proc/{ancestor}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return ancestor == pid
