"""Picks the engine that every rank can run, and connects it to its peers."""

import math
import os
import resource
import socket
import time
from contextlib import ExitStack, suppress
from enum import IntEnum
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from .._control.addresses import host_identity, join_address
from .._control.bootstrap.discovery import chosen_transport
from .._control.cores import cpu_quotas
from .._control.errors import MismatchError
from .._control.job import Job
from .._control.listening import listen
from . import shared_memory
from .connections import STREAMS, Connections
from .framing import SOCKET_FRAME_BYTES, Framing
from .handshake import Handshakes, lost_while_starting
from .interface import Engine
from .segment import join_neighbours

if TYPE_CHECKING:
    from .._control.rank.client import Client

native: Any = None
with suppress(ImportError):
    native = import_module("._native", __package__)

_NO_EXTENSION = "collectives was installed without its C extension, which needs Linux and a C compiler"
_MOST_YIELDING_ON_A_CORE = 12
_SPARE_FILES = 32


class Cores(IntEnum):
    """As `enum cores` in native/core/engine.h."""

    ENOUGH = 0
    OVERSUBSCRIBED = 1
    THROTTLED = 2
    OVERLOADED = 3


class Started(NamedTuple):
    engine: Engine
    transport: str
    framing: Framing
    hosts: list[int]  # for each rank: a number that it shares with the ranks whose memory it can share
    nodes: list[int]  # likewise, with the ranks that one launcher started on that host
    connections: Connections


def start_alone() -> Started:
    transport = _agree([{"transport": chosen_transport(), "native": native is not None}])
    if transport == "zmq":
        from .portable import engine

        return Started(engine.Engine(0, 1, None), transport, Framing(False, False), [0], [0], Connections())
    return Started(native.Engine(0, 1, Cores.ENOUGH), transport, Framing(True, False), [0], [0], Connections())


def start_with_peers(job: Job, client: "Client") -> Started:
    with listen(job.address, job.ports) as listener, ExitStack() as unless_used:
        shares = native is not None and job.transport == "auto"
        doorbell = unless_used.enter_context(shared_memory.open_mailbox()) if shares else None
        card = {
            "host": host_identity(),
            "node": os.environ.get("GROUP_RANK", ""),
            "transport": job.transport,
            "native": native is not None,
            "address": job.address,
            "port": listener.getsockname()[1],
            "doorbell": doorbell.getsockname()[1:].decode() if doorbell else "",
            "pid": os.getpid(),
            "cores": f"{sum(1 << core for core in os.sched_getaffinity(0)):x}" if native else "",
        }
        cards = client.meet(card)
        hosts = _numbered([card["host"] for card in cards])
        nodes = _numbered([(card["host"], card["node"]) for card in cards])
        transport = _agree(cards)
        if transport != job.transport:
            lacking = next(rank for rank, card in enumerate(cards) if not card["native"])
            client.notice(f"using the slower zmq transport, because on rank {lacking} {_NO_EXTENSION}")
        if transport == "zmq":
            engine = _start_portable(job, client, cards, listener)
            return Started(engine, transport, Framing(False, False), hosts, nodes, Connections())

        on_host = {rank: card for rank, card in enumerate(cards) if hosts[rank] == hosts[job.rank]}
        remote = [rank for rank in range(job.size) if rank != job.rank and not (doorbell and rank in on_host)]
        _require_open_files(job, STREAMS * len(remote))
        engine = native.Engine(job.rank, job.size, _cores_of(on_host))
        if doorbell and len(on_host) > 1:
            join_neighbours(native, engine, job, client, on_host, doorbell)
        connections = Handshakes(job, client, cards, remote).run(listener)
        connections.doorbell = doorbell
        unless_used.pop_all()
    for (peer, stream), connection in connections.sockets.items():
        engine.connect(peer, stream, connection.fileno(), SOCKET_FRAME_BYTES)
    return Started(engine, transport, Framing(True, shares), hosts, nodes, connections)


def _cores_of(cards: dict[int, dict[str, Any]]) -> Cores:
    allowed = 0
    for card in cards.values():
        allowed |= int(card["cores"], 16)
    if min(cpu_quotas(), default=math.inf) < min(len(cards), allowed.bit_count()):
        return Cores.THROTTLED
    if len(cards) > _MOST_YIELDING_ON_A_CORE * allowed.bit_count():
        return Cores.OVERLOADED
    return Cores.OVERSUBSCRIBED if len(cards) > allowed.bit_count() else Cores.ENOUGH


def _require_open_files(job: Job, sockets: int) -> None:
    """Our own launcher has seen to this. Another has not."""
    needed = len(os.listdir("/proc/self/fd")) + sockets + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if sockets and needed > hard >= 0:
        raise OSError(
            f"in a job of {job.size} ranks, rank {job.rank} needs {needed} open files, but the hard limit is {hard}. "
            "Raise it with `ulimit -Hn`, or in /etc/security/limits.conf."
        )
    if sockets and needed > soft >= 0:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft + needed if hard < 0 else min(soft + needed, hard), hard))


def _agree(cards: list[dict[str, Any]]) -> str:
    transport: str = cards[0]["transport"]
    for rank, card in enumerate(cards):
        if card["transport"] != transport:
            text = f"rank 0 uses the transport {transport}, but rank {rank} uses {card['transport']}."
            raise MismatchError(f"{text}\nGive every rank the same --transport or COLLECTIVES_TRANSPORT.", [0, rank])
    if all(card["native"] for card in cards):
        return transport
    if transport == "tcp":
        raise RuntimeError(f"the transport tcp is not available, because {_NO_EXTENSION}; use auto or zmq")
    return "zmq"


def _numbered(values: list[Any]) -> list[int]:
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(value, len(numbers)) for value in values]


def _start_portable(job: Job, client: "Client", cards: list[dict[str, Any]], listener: socket.socket) -> Any:
    from .portable.engine import Engine
    from .portable.wire import Wire

    addresses = [join_address(card["address"], card["port"]) for card in cards]
    wire = Wire(job.rank, listener, [f"tcp://{at}" for at in addresses], job.secret, job.host_timeout)
    engine = Engine(job.rank, job.size, wire)
    deadline = time.monotonic() + job.host_timeout
    try:
        while missing := (unmade := engine.await_hellos(0.05)).keys() - client.lost():
            socket.socket().close()  # raises if descriptors have run out, which ZeroMQ would keep to itself
            if time.monotonic() > deadline:
                caller, called = unmade[min(missing)]
                text = f"Rank {caller} cannot reach rank {called} at {addresses[called]}: no answer within"
                raise lost_while_starting(job, client, min(missing), f"{text} {job.host_timeout:g} s.")
    except BaseException:
        engine.stop()
        raise
    return engine
