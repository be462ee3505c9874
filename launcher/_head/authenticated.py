"""A connection between two launchers over TCP, on which only holders of the token can speak. It is not encrypted."""

import hmac
import itertools
import os
import socket

from .._connection import Connection
from .._loop import Loop
from .._messages import Greeting

_GREETING = b'["Greeting", []]'
_BYTES = 32  # of a nonce, and of a signature


class AuthenticatedConnection(Connection):
    """Each side opens with a `Greeting` that holds a nonce. Every later message ends in an HMAC of itself and its
    number, under a key made of the token and both nonces, so none can be forged, replayed, reflected or dropped.
    """

    def __init__(self, loop: Loop, sock: socket.socket, token: str, is_head: bool) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fd = sock.detach()
        super().__init__(loop, fd, fd)
        self.limit = 4096  # until the other side has proved itself
        self._token, self._is_head = os.fsencode(token), is_head
        self._nonce = os.urandom(_BYTES)
        self._key = b""
        self._sent, self._received = itertools.count(), itertools.count()
        self.send(Greeting(self._nonce))

    def _authenticate(self, text: bytes, data: bytes) -> bytes:
        return data + self._sign(self._is_head, next(self._sent), text, data) if self._key else data

    def _verify(self, text: bytes, data: bytes) -> bytes:
        if not self._key:
            if text != _GREETING or len(data) != _BYTES:
                raise ValueError("this is no launcher")
            self._key = hmac.digest(self._token, self._nonce + data if self._is_head else data + self._nonce, "sha256")
            return b""
        data, signature = data[:-_BYTES], data[-_BYTES:]
        if not hmac.compare_digest(signature, self._sign(not self._is_head, next(self._received), text, data)):
            raise ValueError("the signature is wrong")
        self.limit = Connection.limit
        return data

    def _sign(self, by_head: bool, number: int, text: bytes, data: bytes) -> bytes:
        return hmac.digest(self._key, b"%d %d %d " % (by_head, number, len(text)) + text + data, "sha256")
