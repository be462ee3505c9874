"""The sockets that join a rank to its peers.

The native engine has two to every peer on another host, one for collectives and one for messages, so that a rank can
hold back the first and still take in the second. Python owns them, and the engine borrows their descriptors.
"""

import socket
import struct
from contextlib import suppress
from time import monotonic

from .._control.addresses import is_loopback

STREAMS = 2
# From Linux's `struct tcp_info`: the retransmissions in a row, and the milliseconds since the last acknowledgement.
_TCP_INFO = struct.Struct("=2xB53xI")


class Connections:
    def __init__(self, host_timeout: float = 0) -> None:
        self.sockets: dict[tuple[int, int], socket.socket] = {}  # by peer and stream
        self.doorbell: socket.socket | None = None  # see native/transport/segment.h
        self._remote: list[tuple[int, socket.socket]] = []
        self._host_timeout = host_timeout
        self._next_check = 0.0

    def add(self, peer: int, stream: int, connection: socket.socket) -> None:
        self.sockets[peer, stream] = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if connection.getsockname()[0] == connection.getpeername()[0]:
            # Within a host nothing is congested, and the pacing of BBR slows large transfers.
            with suppress(OSError):  # a route can lock its algorithm
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        if not is_loopback(connection.getsockname()[0]):
            # The peer's kernel answers these probes, so a rank that is only busy is never dropped.
            interval = min(max(1, int(self._host_timeout / 5)), 3600)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, interval)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 4)
            self._remote.append((peer, connection))

    def silent_peers(self) -> set[int]:
        """The peers whose host has long left our data unacknowledged, a case that keepalive does not cover.

        TCP_USER_TIMEOUT would, but it also drops a healthy peer that is computing instead of reading.
        """
        if not self._remote or monotonic() < self._next_check:
            return set()
        self._next_check = monotonic() + 0.5
        silent = set()
        for peer, connection in self._remote:
            retries, milliseconds = _TCP_INFO.unpack(
                connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            )
            if retries >= 3 and milliseconds > 1000 * self._host_timeout:
                silent.add(peer)
        return silent

    def close(self) -> None:
        self._remote = []
        if self.doorbell:
            self.doorbell.close()
        for connection in self.sockets.values():
            connection.close()
