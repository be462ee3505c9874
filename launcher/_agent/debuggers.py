"""The agent's end of `collectives._debugger`. It passes on requests for the prompt, and the launcher grants them."""

import itertools
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from collectives import _debugger as packets

from .. import _messages as messages
from .._connection import Connection
from .._loop import Loop

_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


class Debuggers:
    """Each stop of a debugger has a socket and a number. `drain` delivers a rank's output so far."""

    def __init__(self, loop: Loop, connection: Connection, is_remote: bool, drain: Callable[[int], object]) -> None:
        self._loop, self._connection, self._is_remote, self._drain = loop, connection, is_remote, drain
        self._name = f"collectives-{os.urandom(16).hex()}"
        self._numbers = itertools.count()
        self._sockets: dict[int, socket.socket] = {}
        self._ranks: dict[int, int] = {}
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(f"\0{self._name}")
        self._listener.listen(socket.SOMAXCONN)
        loop.on_readable(self._listener.fileno(), self._accept)

    def variables(self, rank: int) -> dict[str, str]:
        hook = os.environ.get("PYTHONBREAKPOINT") or f"{packets.__name__}.set_trace"
        return {"PYTHONBREAKPOINT": hook, packets.ADDRESS_VARIABLE: f"{rank} {self._name}"}

    def grant(self, stop: int) -> None:
        self._answer(stop, packets.GRANTED)

    def feed(self, stop: int, line: bytes) -> None:
        self._answer(stop, packets.LINE + line)

    def _answer(self, stop: int, packet: bytes) -> None:
        with suppress(KeyError, OSError):  # it has gone meanwhile
            self._sockets[stop].send(packet, socket.MSG_DONTWAIT)

    def _accept(self) -> None:
        with suppress(OSError):
            sock, _ = self._listener.accept()
            _, user, _ = _CREDENTIALS.unpack(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
            if user != os.geteuid():  # an abstract socket has no permissions
                return sock.close()
            stop = next(self._numbers)
            self._sockets[stop] = sock
            self._loop.on_readable(sock.fileno(), partial(self._hear, stop))

    def _hear(self, stop: int) -> None:
        try:
            packet = self._sockets[stop].recv(packets.LONGEST_PACKET, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            packet = b""
        kind, body = packet[:1], packet[1:]
        if kind == packets.RANK and body.isdigit() and stop not in self._ranks:
            self._ranks[stop] = int(body)
            self._drain(self._ranks[stop])
            self._connection.send(messages.PromptWanted(stop, self._ranks[stop]))
        elif (rank := self._ranks.get(stop)) is None or kind not in (packets.OUTPUT, packets.READ):
            self._hang_up(stop)
        elif kind == packets.OUTPUT and body:
            self._drain(rank)
            self._connection.send(messages.Output(rank, 1, body))
        elif rank == 0 and self._is_remote:  # the launcher's input is on its way there already
            self._answer(stop, packets.READ_OWN_STDIN)
        else:
            self._connection.send(messages.LineWanted(stop))

    def _hang_up(self, stop: int) -> None:
        with self._sockets.pop(stop) as sock:
            self._loop.on_readable(sock.fileno(), None)
        if self._ranks.pop(stop, None) is not None:
            self._connection.send(messages.PromptReturned(stop))
