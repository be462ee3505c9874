"""Picks the engine that every rank can run, and connects it to its peers."""

import os
import socket
import time
from collections import Counter
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from .._control.addresses import host_identity, join_address
from .._control.discovery import chosen_transport
from .._control.errors import MismatchError
from .._control.job import Job
from .._schedules.steps import Layout
from .handshake import Handshakes, lost_while_starting
from .interface import Engine
from .links import Links, Listeners, has_boards

if TYPE_CHECKING:
    from .._control.client import Client

native: Any = None
with suppress(ImportError):
    native = import_module("._native", __package__)

_NO_EXTENSION = "collectives was installed without its C extension, which needs Linux and a C compiler"
_SOCKET_FRAME_BYTES = 512 * 1024
_RING_FRAME_BYTES = 128 * 1024
_SMALLEST_FRAME_BYTES = 4 * 1024
_FRAMES_OF_ALL_PEERS = 8 * 1024 * 1024  # bounds the buffers that a rank keeps for its sockets
_SHARED_BYTES = 15 * 1024 * 1024  # all that a rank maps, however many neighbours it has


class Framing(NamedTuple):
    """How the job's data travels."""

    native: bool
    shared_memory: bool
    frame_bytes: int

    def chunk_bytes(self, layout: Layout, dense: bool) -> int:
        return self.frame_bytes


class Started(NamedTuple):
    engine: Engine
    transport: str
    framing: Framing
    hosts: list[int]  # for each rank: a number that it shares with the ranks whose memory it can share
    nodes: list[int]  # likewise, with the ranks that one launcher started on that host
    links: Links


def start_alone() -> Started:
    transport = _agree([{"transport": chosen_transport(), "native": native is not None}])
    if transport == "zmq":
        from .portable import engine

        return Started(
            engine.Engine(0, 1, None), transport, Framing(False, False, engine.FRAME_BYTES), [0], [0], Links()
        )
    alone = native.Engine(0, Links().descriptors(1), {}, _RING_FRAME_BYTES, False)
    return Started(alone, transport, Framing(True, True, _RING_FRAME_BYTES), [0], [0], Links())


def start_with_peers(job: Job, client: "Client") -> Started:
    with Listeners(job, unix=native is not None and job.transport == "auto") as listeners:
        card = {
            "host": host_identity(),
            "node": os.environ.get("GROUP_RANK", ""),
            "transport": job.transport,
            "native": native is not None,
            "address": job.address,
            "port": listeners.port,
            "name": listeners.name,
            "cores": sorted(os.sched_getaffinity(0)) if native else [],
        }
        cards = client.meet(card)
        hosts = _numbered([card["host"] for card in cards])
        nodes = _numbered([(card["host"], card["node"]) for card in cards])
        transport = _agree(cards)
        if transport != job.transport:
            lacking = next(rank for rank, card in enumerate(cards) if not card["native"])
            client.notice(f"using the slower zmq transport, because on rank {lacking} {_NO_EXTENSION}")
        if transport == "zmq":
            engine, frame_bytes = _start_portable(job, client, cards, listeners.network)
            return Started(engine, transport, Framing(False, False, frame_bytes), hosts, nodes, Links())

        frame_bytes, ring_bytes = frame_and_ring_bytes(hosts, transport)
        neighbours = {rank for rank in range(job.size) if hosts[rank] == hosts[job.rank]}
        links = Handshakes(job, client, cards, neighbours if transport == "auto" else (), ring_bytes).run(listeners)
    cores = {core for rank in neighbours for core in cards[rank]["cores"]}
    try:
        crowded = len(neighbours) > len(cores)
        engine = native.Engine(job.rank, links.descriptors(job.size), links.boards, frame_bytes, crowded)
    finally:
        links.close_memory()
    return Started(engine, transport, Framing(True, transport == "auto", frame_bytes), hosts, nodes, links)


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


def frame_and_ring_bytes(hosts: list[int], transport: str) -> tuple[int, int]:
    """The most data in a frame, and the bytes of a ring: 0 where ranks are too many for rings to be of use."""
    frame_bytes = _SOCKET_FRAME_BYTES
    while frame_bytes > _SMALLEST_FRAME_BYTES and frame_bytes * (len(hosts) - 1) > _FRAMES_OF_ALL_PEERS:
        frame_bytes //= 2
    # A board is as large as a ring.
    rings = max(Links.RINGS_OF_A_PAIR * (ranks - 1) + ranks * has_boards(ranks) for ranks in Counter(hosts).values())
    if transport != "auto" or not rings:
        return frame_bytes, 0
    ring_frame_bytes = min(frame_bytes, _RING_FRAME_BYTES)
    while ring_frame_bytes >= _SMALLEST_FRAME_BYTES:
        ring_bytes = native.ring_bytes(ring_frame_bytes)
        if rings * ring_bytes <= _SHARED_BYTES:
            return ring_frame_bytes, ring_bytes
        ring_frame_bytes //= 2
    return frame_bytes, 0


def _start_portable(
    job: Job, client: "Client", cards: list[dict[str, Any]], listener: socket.socket
) -> tuple[Engine, int]:
    from .portable.engine import FRAME_BYTES, Engine
    from .portable.wire import Wire

    addresses = [join_address(card["address"], card["port"]) for card in cards]
    engine = Engine(job.rank, job.size, Wire(job.rank, listener, [f"tcp://{at}" for at in addresses], job.secret))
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
    return engine, FRAME_BYTES
