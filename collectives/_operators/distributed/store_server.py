"""The thread that holds the keys of a `TCPStore`.

A request is a line of JSON, `[verb, key]`, and then a value. Its reply is DONE and a value, or REFUSED and a reason.
"""

import json
import socket
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from threading import Thread

DONE, REFUSED = b"+", b"-"
MAX_KEY, MAX_VALUE = 4096, 2**30
_MAX_REQUEST = MAX_VALUE + 8 * MAX_KEY


def request(verb: str, key: str = "", value: bytes = b"") -> bytes:
    return b"%b\n%b" % (json.dumps([verb, key]).encode(), value)


def connection_on(connected: socket.socket) -> Connection:
    connected.setblocking(True)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return Connection(connected.detach())


class StoreServer(Thread):
    """Serves until `master`, the connection of its own process, is closed."""

    def __init__(self, host: str, port: int) -> None:
        super().__init__(name="TCPStore", daemon=True)
        self._listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        self.port: int = self._listener.getsockname()[1]
        self.master, self._to_master = Pipe()
        self._clients = [self._to_master]
        self._values: dict[str, bytes] = {}
        self._awaited: dict[Connection, str] = {}  # the key of each `get` that has no reply yet

    def run(self) -> None:
        with self._listener:
            while not self._to_master.closed:
                for ready in wait([self._listener, *self._clients]):
                    if isinstance(ready, Connection):
                        self._serve(ready)
                    else:
                        with suppress(ConnectionError):
                            self._clients.append(connection_on(self._listener.accept()[0]))
        for client in self._clients:
            client.close()

    def _serve(self, client: Connection) -> None:
        try:
            head, _, value = client.recv_bytes(_MAX_REQUEST).partition(b"\n")
            verb, key = map(str, json.loads(head))
            reply = self._apply(client, verb, key, value)
        except (EOFError, OSError, ValueError, TypeError):  # the client has left, or speaks another protocol
            self._clients.remove(client)
            self._awaited.pop(client, None)
            client.close()
            return
        replies = {client: reply} if reply else {}
        if key in self._values:
            replies |= {other: DONE + self._values[key] for other, awaited in self._awaited.items() if awaited == key}
        # The master gets its reply last, since it may then end the process.
        for other in sorted(replies, key=lambda other: other is self._to_master):
            self._awaited.pop(other, None)
            with suppress(OSError):
                other.send_bytes(replies[other])

    def _apply(self, client: Connection, verb: str, key: str, value: bytes) -> bytes | None:
        match verb:
            case "get":
                self._awaited[client] = key
                return None
            case "cancel":  # a `get` that still waits is refused, so that each request has exactly one reply
                return REFUSED if client in self._awaited else None
            case "peek":
                return DONE + self._values.get(key, b"")
            case "set":
                self._values[key] = value
                return DONE
            case "delete":
                return DONE + (b"" if self._values.pop(key, None) is None else b"found")
            case "add":
                try:
                    self._values[key] = b"%d" % (int(self._values.get(key, 0)) + int(value))
                except ValueError:
                    return REFUSED + b"the key holds a value that is no integer"
                return DONE + self._values[key]
        raise ValueError(verb)
