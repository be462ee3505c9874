"""Frames over ZeroMQ: one PULL socket for all that comes in, and a PUSH socket to each peer."""

import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import zmq

from ..._control.protocol.keys import curve_pair
from ..._control.protocol.sockets import is_on_loopback, keep_alive, next_event, readable
from ..interface import Array

PART_BYTES = 1024 * 1024
NO_BYTES = np.empty(0, np.uint8)
_HEADER = struct.Struct("<BHQQQQ")


class Kind(IntEnum):
    HELLO = 0
    COLLECTIVE = 1
    MESSAGE = 2
    CREDIT = 3  # the receiver may send `total` more frames of collectives
    ABORT = 4  # the sender has revoked the group
    FAREWELL = 5


class Frame(NamedTuple):
    kind: int
    source: int
    group: int = 0
    number: int = 0
    check: int = 0  # a message's tag
    total: int = 0  # the bytes of the whole span or message
    type_header: bytes = b""
    data: Array | None = NO_BYTES  # None if there was no memory for it


class Wire:
    def __init__(
        self, rank: int, listener: socket.socket, endpoints: Sequence[str], secret: str, host_timeout: float = 30.0
    ) -> None:
        self._context = zmq.Context()
        self._context.setsockopt(zmq.IPV6, listener.family == socket.AF_INET6)
        self._context.setsockopt(zmq.MAXMSGSIZE, 2 * PART_BYTES)
        self._context.set(zmq.MAX_SOCKETS, len(endpoints) + 8)
        # A client must know the server's public key to get in, and that key never leaves the job.
        public, private = curve_pair(secret, "data")

        self.incoming = self._context.socket(zmq.PULL)
        self.incoming.curve_server, self.incoming.curve_secretkey = True, private
        self.incoming.rcvhwm = 0
        # We send nothing on these connections, so keepalive always runs. A limit on the sending side would also drop a
        # peer that is only stopped.
        self._watches_hosts = not is_on_loopback(endpoints[rank])
        if self._watches_hosts:
            keep_alive(self.incoming, host_timeout)
        self.monitor = self.incoming.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._senders: dict[int, int] = {}  # by descriptor
        listener.setblocking(False)
        self.incoming.use_fd = listener.detach()
        self.incoming.bind(endpoints[rank])

        self._unfinished: dict[int, tuple[Array | None, int]] = {}  # by sender: a message, and how much of it has come
        self.outgoing: dict[int, zmq.Socket[Any]] = {}
        for peer, endpoint in enumerate(endpoints):
            if peer != rank:
                push = self.outgoing[peer] = self._context.socket(zmq.PUSH)
                push.curve_serverkey, push.curve_publickey, push.curve_secretkey = public, public, private
                push.sndhwm = 0
                push.reconnect_ivl = -1  # a second connection could silently skip frames
                push.immediate = True  # or frames for a peer that has gone stay queued, and closing waits for ever
                push.ipv6 = "[" in endpoint
                push.connect(endpoint)

    def send(self, peer: int, frame: Frame) -> bool:
        """Queue a copy of the frame. False if the connection is gone, or not made yet."""
        assert frame.data is not None
        head = _HEADER.pack(*frame[:6]) + frame.type_header
        try:
            for at in range(0, max(len(frame.data), 1), PART_BYTES):
                self.outgoing[peer].send_multipart([head, frame.data[at : at + PART_BYTES].data], zmq.DONTWAIT)
        except zmq.Again:
            return False
        return True

    def arrivals(self) -> Iterator[Frame]:
        while self.incoming.getsockopt(zmq.EVENTS) == zmq.POLLIN:
            first, part = self.incoming.recv(copy=False), self.incoming.recv()
            head = first.bytes
            frame = Frame._make((*_HEADER.unpack_from(head), head[_HEADER.size :], np.frombuffer(part, np.uint8)))
            if frame.kind == Kind.HELLO and self._watches_hosts:
                self._senders[int(first.get(zmq.SRCFD))] = frame.source
            if frame.kind != Kind.MESSAGE or frame.total <= PART_BYTES:
                yield frame
            elif whole := self._assemble(frame):
                yield whole

    def disconnected_peers(self) -> Iterator[int]:
        """The peers whose connection has ended. `arrivals` still yields what they sent before that."""
        while readable(self.monitor):
            if (peer := self._senders.pop(next_event(self.monitor)[1], None)) is not None:
                yield peer

    def _assemble(self, part: Frame) -> Frame | None:
        """We join a long message ourselves, because ZeroMQ drops a connection silently when it runs out of memory."""
        data, filled = self._unfinished.pop(part.source, (None, 0))
        if not filled:
            with suppress(MemoryError):
                data = np.empty(part.total, np.uint8)
        if data is not None:
            data[filled : filled + PART_BYTES] = part.data
        if filled + PART_BYTES >= part.total:
            return part._replace(data=data)
        self._unfinished[part.source] = data, filled + PART_BYTES
        return None

    def close(self, patience: dict[int, int]) -> None:
        """Wait for what is queued to each peer for that many milliseconds, or with -1 until it is out."""
        self.incoming.disable_monitor()
        self.monitor.close(0)
        self.incoming.close(0)
        for peer, push in self.outgoing.items():
            push.close(patience[peer])
        self._context.term()
