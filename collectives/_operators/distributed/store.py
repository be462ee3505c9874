"""`TCPStore`: keys and values that one process holds for others. It needs no job, and ranks can meet through it."""

import socket
import threading
import time
import weakref
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import Any

from ..basics.errors import blamed, flag, integer, warn
from .arguments import seconds_of
from .store_server import DONE, MAX_KEY, MAX_VALUE, StoreServer, connection_on, request

DEFAULT_TIMEOUT = timedelta(seconds=300)
_GRACE = 5.0  # seconds to wait for something that the server should do at once


class TCPStore:
    """Keys and values, held by the process with `is_master`, which listens on `host_name` and `port` while this exists.

    With port 0 it picks a free one, which `.port` tells. With `wait_for_workers` it first waits until the store has
    `world_size` users, itself included. `timeout` limits each wait. `multi_tenant`, `master_listen_fd` and `use_libuv`
    only cause a warning.

    >>> master = dist.TCPStore("127.0.0.1", 0, is_master=True)
    >>> dist.TCPStore("127.0.0.1", master.port).set("phase", "ready")
    >>> master.get("phase")
    b'ready'
    """

    @blamed
    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = DEFAULT_TIMEOUT,
        wait_for_workers: bool = True,
        multi_tenant: bool = False,
        master_listen_fd: int | None = None,
        use_libuv: bool = True,
    ) -> None:
        if not isinstance(host_name, str):
            raise TypeError(f"host_name must be a string, not {type(host_name).__name__}")
        if not 0 <= integer(port, "port") <= 65535:
            raise ValueError(f"port must be from 0 to 65535, not {port}")
        users = 1 if world_size is None else integer(world_size, "world_size", least=1)
        is_master, wait_for_workers = flag(is_master, "is_master"), flag(wait_for_workers, "wait_for_workers")
        if multi_tenant or master_listen_fd is not None or not use_libuv:
            warn("TCPStore has no use for multi_tenant, master_listen_fd and use_libuv, which MindSpore only reserves")
        self.host, self.port, self._seconds, self._lock = host_name, int(port), seconds_of(timeout), threading.Lock()
        server = self._serve() if is_master else None
        self._connection = server.master if server else self._connect()
        self._close = weakref.finalize(self, _close, self._connection, server)
        if not is_master:
            number = int(self._ask("add", "clients", b"1"))
            self._ask("set", f"client {number}")
        elif wait_for_workers:
            for count in range(1, users):
                self._ask("get", f"client {count}", missing=f"only {count} of the store's {users} users had come")

    @blamed
    def set(self, key: str, value: str | bytes) -> None:
        """Store `value`, a string or bytes, under `key`, in place of any earlier one.

        >>> store = dist.TCPStore("127.0.0.1", 0, is_master=True)
        >>> store.set("phase", "ready")
        """
        if not isinstance(value, str | bytes):
            raise TypeError(f"value must be a string or bytes, not {type(value).__name__}")
        data = value.encode() if isinstance(value, str) else value
        if len(data) > MAX_VALUE:
            raise ValueError(f"a value can have at most {MAX_VALUE:,} bytes, not {len(data):,}")
        self._ask("set", _users_key(key), data)

    @blamed
    def get(self, key: str) -> bytes:
        """Wait until `key` is set, and return its value as bytes.

        >>> store = dist.TCPStore("127.0.0.1", 0, is_master=True)
        >>> store.set("phase", "ready")
        >>> store.get("phase")
        b'ready'
        """
        return self._ask("get", _users_key(key), missing=f"nobody had set the key {key!r}")

    @blamed
    def add(self, key: str, amount: int) -> int:
        """Add `amount` to the counter `key`, which starts at 0, and return its new value.

        >>> store = dist.TCPStore("127.0.0.1", 0, is_master=True)
        >>> store.add("steps", 2), store.add("steps", 3)
        (2, 5)
        """
        return int(self._ask("add", _users_key(key), b"%d" % integer(amount, "amount")))

    @blamed
    def delete_key(self, key: str) -> bool:
        """Remove `key`, and return whether there was one.

        >>> store = dist.TCPStore("127.0.0.1", 0, is_master=True)
        >>> store.set("phase", "ready")
        >>> store.delete_key("phase"), store.delete_key("phase")
        (True, False)
        """
        return bool(self._ask("delete", _users_key(key)))

    def _serve(self) -> StoreServer:
        try:
            server = StoreServer(self.host, self.port)
        except OSError as error:
            raise RuntimeError(f"cannot listen on {self._address}: {error}. A store has one master.") from None
        self.port = server.port
        server.start()
        return server

    def _connect(self) -> Connection:
        deadline = time.monotonic() + self._seconds
        while True:
            try:
                return connection_on(socket.create_connection((self.host, self.port), self._seconds))
            except OSError as error:
                if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                    raise RuntimeError(f"found no master of a store at {self._address}: {error}") from None
            time.sleep(0.05)

    def _ask(self, verb: str, key: str, value: bytes = b"", missing: str = "") -> bytes:
        with self._lock:
            try:
                reply = self._exchange(request(verb, key, value))
            except BaseException as error:
                self._close()  # a late reply would be taken for that of the next request
                if isinstance(error, EOFError | OSError):
                    reason = str(error) or "its master has ended, or has dropped its store"
                    raise RuntimeError(f"the store at {self._address} is lost: {reason}") from None
                raise
        if not reply.startswith(DONE):
            raise RuntimeError(reply[1:].decode() or f"{missing} after {self._seconds:g} s, at {self._address}")
        return reply[1:]

    def _exchange(self, message: bytes) -> bytes:
        self._connection.send_bytes(message)
        if not self._connection.poll(self._seconds):
            self._connection.send_bytes(request("cancel"))
            if not self._connection.poll(_GRACE):
                raise TimeoutError("its master does not answer")
        return self._connection.recv_bytes()

    @property
    def _address(self) -> str:
        return f"{self.host}:{self.port}"


class TCPStoreAdapter:
    """Lets ranks meet through a store."""

    advice = "Every rank must call init_process_group with the same init_method or store."

    def __init__(self, store: TCPStore) -> None:
        self._ask = store._ask  # noqa: SLF001

    def put(self, key: str, text: str) -> None:
        self._ask("set", key, text.encode())

    def get(self, key: str) -> str | None:
        return self._ask("peek", key).decode() or None

    def remove(self, key: str) -> None:
        self._ask("delete", key)


def _users_key(key: Any) -> str:
    """The key under which a user's key is stored. The slash keeps it apart from the keys that we use ourselves."""
    if not isinstance(key, str):
        raise TypeError(f"key must be a string, not {type(key).__name__}")
    if len(key.encode()) > MAX_KEY:
        raise ValueError(f"a key can have at most {MAX_KEY:,} bytes, not {len(key.encode()):,}")
    return f"/{key}"


def _close(connection: Connection, server: StoreServer | None) -> None:
    connection.close()
    if server and server is not threading.current_thread():
        server.join(_GRACE)  # so that the port is free on return
