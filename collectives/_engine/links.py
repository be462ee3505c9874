"""The sockets of a rank: those it listens on while the job starts, and those that then join it to its peers.

The native engine has two sockets to every peer, one for collectives and one for messages, so that a rank can hold
back the first and still take in the second. Python owns them, and the engine borrows their descriptors.
"""

import os
import socket
import struct
from time import monotonic
from typing import Self

from .._control.addresses import is_loopback
from .._control.job import Job
from .._control.listening import listen

STREAMS = 2
_BACKLOG = 4096
# From Linux's `struct tcp_info`: the retransmissions in a row, and the milliseconds since the last acknowledgement.
_TCP_INFO = struct.Struct("=2xB53xI")


def has_boards(ranks_on_host: int) -> bool:
    """With more ranks, the descriptors in flight while they greet each other could pass a user's limit."""
    return 3 <= ranks_on_host <= 16


class Listeners:
    def __init__(self, job: Job, unix: bool) -> None:
        self.network = listen(job.address, job.ports)
        self.port: int = self.network.getsockname()[1]
        self.sockets = [self.network]
        self.name = ""
        if unix:
            # An abstract name: there is no file to leave behind, and no path to be too long.
            self.name = f"collectives-{os.urandom(12).hex()}"
            self.sockets.append(socket.create_server("\0" + self.name, family=socket.AF_UNIX, backlog=_BACKLOG))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for listener in self.sockets:
            listener.close()


class Links:
    RINGS_OF_A_PAIR = 2 * STREAMS

    def __init__(self, host_timeout: float = 0) -> None:
        self.sockets: dict[tuple[int, int], socket.socket] = {}  # by peer and stream
        self.memory: dict[tuple[int, int], int] = {}
        self.boards: dict[int, int] = {}  # by rank, with this one's own: see board.c
        self._remote: list[tuple[int, socket.socket]] = []
        self._host_timeout = host_timeout
        self._next_check = 0.0

    def add(self, peer: int, stream: int, connection: socket.socket) -> None:
        self.sockets[peer, stream] = connection
        if connection.family == socket.AF_UNIX:
            return
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if connection.getsockname()[0] == connection.getpeername()[0]:
            # Within a host nothing is congested, and the pacing of BBR slows large transfers. Reno is always there.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        if not is_loopback(connection.getsockname()[0]):
            # The peer's kernel answers these probes, so a rank that is only busy is never dropped.
            interval = min(max(1, int(self._host_timeout / 5)), 3600)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, interval)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 4)
            self._remote.append((peer, connection))

    def descriptors(self, size: int) -> list[tuple[int, int]]:
        """For each rank and stream: the socket and the shared memory, or -1."""
        keys = [(peer, stream) for peer in range(size) for stream in range(STREAMS)]
        return [(self.sockets[key].fileno() if key in self.sockets else -1, self.memory.get(key, -1)) for key in keys]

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

    def close_memory(self) -> None:
        while self.memory or self.boards:
            os.close((self.memory or self.boards).popitem()[1])

    def close(self) -> None:
        self._remote = []
        self.close_memory()
        for connection in self.sockets.values():
            connection.close()
