"""Connects every pair of ranks that share no memory, so that later a busy rank never has to accept, and a closed
socket tells of a death.

The higher rank of a pair calls. Each side sends one greeting of fixed length, which proves that it knows the job's
secret.
"""

import hmac
import selectors
import socket
import struct
from collections.abc import Callable, Collection
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from .._control.addresses import join_address
from .._control.errors import JobError
from .._control.job import Job
from .._control.protocol.records import Cause, Failure
from .connections import STREAMS, Connections

if TYPE_CHECKING:
    from .._control.rank.client import Client

_FIELDS = struct.Struct("<HHB")
GREETING_BYTES = _FIELDS.size + 32
_MOST_UNAUTHENTICATED = 16


class Greeting(NamedTuple):
    sender: int
    receiver: int
    stream: int

    def sign(self, secret: str) -> bytes:
        fields = _FIELDS.pack(*self)
        return fields + hmac.digest(secret.encode(), b"data connection" + fields, "sha256")

    @classmethod
    def verify(cls, data: bytes, secret: str) -> "Greeting | None":
        greeting = cls(*_FIELDS.unpack_from(data)) if len(data) == GREETING_BYTES else None
        return greeting if greeting and hmac.compare_digest(greeting.sign(secret), data) else None


class Handshakes:
    def __init__(self, job: Job, client: "Client", cards: list[dict[str, Any]], peers: Collection[int]) -> None:
        self._job, self._client, self._cards = job, client, cards
        self._connections = Connections(job.host_timeout)
        self._missing = {(peer, stream) for peer in peers for stream in range(STREAMS)}
        self._dialling: dict[socket.socket, int] = {}
        self._heard: dict[socket.socket, bytes] = {}  # from the callers that have yet to prove themselves
        self._selector = selectors.DefaultSelector()

    def run(self, listener: socket.socket) -> Connections:
        try:
            listener.setblocking(False)
            self._on(listener, selectors.EVENT_READ, partial(self._accept, listener))
            for peer, stream in sorted(self._missing):
                if peer < self._job.rank:
                    self._dial(Greeting(self._job.rank, peer, stream))
            start = monotonic()
            while self._missing:
                lost = self._client.lost()
                events = self._selector.select(0.05)
                for key, _ in events:
                    key.data()
                self._fail_if_hopeless(set() if events else lost, monotonic() - start)
            return self._connections
        except BaseException:
            self._connections.close()
            raise
        finally:
            for key in list(self._selector.get_map().values()):
                key.fileobj.close()  # type: ignore[union-attr]
            self._selector.close()

    def _on(self, connection: socket.socket, event: int, handler: Callable[[], None]) -> None:
        known = connection in self._selector.get_map()
        (self._selector.modify if known else self._selector.register)(connection, event, handler)

    def _dial(self, greeting: Greeting) -> None:
        card = self._cards[greeting.receiver]
        connection = socket.socket(socket.AF_INET6 if ":" in card["address"] else socket.AF_INET)
        self._on(connection, selectors.EVENT_WRITE, partial(self._greet, connection, greeting))
        self._dialling[connection] = greeting.receiver
        connection.setblocking(False)
        try:
            connection.connect((card["address"], card["port"]))
        except BlockingIOError:
            pass
        except OSError as error:
            raise self._unreachable(greeting.receiver, error.strerror) from None

    def _greet(self, connection: socket.socket, greeting: Greeting) -> None:
        try:
            connection.send(greeting.sign(self._job.secret))
        except OSError as error:
            raise self._unreachable(greeting.receiver, error.strerror) from None
        del self._dialling[connection]
        self._on(connection, selectors.EVENT_READ, partial(self._hear_answer, connection, greeting, bytearray()))

    def _hear_answer(self, connection: socket.socket, ours: Greeting, heard: bytearray) -> None:
        _, peer, stream = ours
        try:
            data = connection.recv(GREETING_BYTES - len(heard))
        except OSError as error:
            raise self._unreachable(peer, error.strerror) from None
        heard += data
        if data and len(heard) < GREETING_BYTES:
            return
        if Greeting.verify(bytes(heard), self._job.secret) != (peer, self._job.rank, stream):
            raise self._unreachable(peer, "it did not prove that it belongs to the job" if data else "it hung up")
        self._adopt(connection, peer, stream)

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        connection.setblocking(False)
        self._heard[connection] = b""
        self._on(connection, selectors.EVENT_READ, partial(self._hear_caller, connection))
        if len(self._heard) > len(self._missing) + _MOST_UNAUTHENTICATED:
            self._hang_up(next(iter(self._heard)))

    def _hear_caller(self, connection: socket.socket) -> None:
        if connection not in self._heard:
            return
        try:
            data = connection.recv(GREETING_BYTES - len(self._heard[connection]))
        except OSError:
            data = b""
        self._heard[connection] += data
        if data and len(self._heard[connection]) < GREETING_BYTES:
            return
        theirs, rank = Greeting.verify(self._heard[connection], self._job.secret), self._job.rank
        if theirs and theirs.sender > theirs.receiver == rank and (theirs.sender, theirs.stream) in self._missing:
            del self._heard[connection]
            self._answer(connection, theirs.sender, theirs.stream)
        else:
            self._hang_up(connection)

    def _answer(self, connection: socket.socket, peer: int, stream: int) -> None:
        try:
            connection.send(Greeting(self._job.rank, peer, stream).sign(self._job.secret))
        except ConnectionError:
            raise self._lost(peer) from None
        self._adopt(connection, peer, stream)

    def _adopt(self, connection: socket.socket, peer: int, stream: int) -> None:
        self._selector.unregister(connection)
        self._missing.remove((peer, stream))
        self._connections.add(peer, stream, connection)

    def _hang_up(self, connection: socket.socket) -> None:
        del self._heard[connection]
        self._selector.unregister(connection)
        connection.close()

    def _fail_if_hopeless(self, lost: set[int], waited: float) -> None:
        awaited = {peer for peer, _ in self._missing} if lost or waited > self._job.host_timeout else set()
        if awaited & lost:
            raise self._lost(min(awaited & lost))
        if self._dialling and waited > self._job.host_timeout:
            raise self._unreachable(min(self._dialling.values()), f"no answer within {self._job.host_timeout:g} s")
        if awaited and waited > self._job.host_timeout + self._job.rendezvous_timeout:
            raise self._lost(min(awaited), f"Rank {min(awaited)} never completed its connection.")

    def _unreachable(self, peer: int, reason: str | None) -> JobError:
        address = join_address(self._cards[peer]["address"], self._cards[peer]["port"])
        return self._lost(peer, f"Rank {self._job.rank} cannot reach rank {peer} at {address}: {reason}.")

    def _lost(self, peer: int, detail: str = "") -> JobError:
        return lost_while_starting(self._job, self._client, peer, detail)


def lost_while_starting(job: Job, client: "Client", peer: int, detail: str) -> JobError:
    return client.explain(Failure(Cause.LOST, 0, tuple(range(job.size)), 0, peer, "init()", "", detail))
