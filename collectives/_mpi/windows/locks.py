"""The locks of a window in shared memory.

Who holds a `Win.Lock`, and who waits for whom, are tables in shared memory. A waiter receives a message that the holder
sends when it unlocks. So a deadlock or a lost holder is reported as in any other call, which it would not be if the
waiter slept on a lock of the kernel's. Those only guard the tables and atomic accesses, which are brief.
"""

import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..._core.entry.labels import AWAITS_LOCK
from ..._core.group import allow_dropping
from ..comm.state import Communicator

_SHARED, _EXCLUSIVE = 1, 2

among_threads = threading.RLock()
"""The kernel takes all threads for one owner. If they held bytes of two files, it could see a false deadlock."""


class Locks:
    def __init__(self, comm: Communicator) -> None:
        """It is a collective, on a communicator of one host that carries no other messages."""
        self._comm = comm
        allow_dropping(comm.group, frozenset({"Win.Unlock"}))
        # By target and rank: how the rank holds the target's lock, and 1 + the holder that it waits for. Or else 0.
        self._held, self._awaited = comm.group.shared_array((2, comm.size, comm.size), np.int16)
        descriptor, path = tempfile.mkstemp() if comm.rank == 0 else (None, "")
        try:
            name = comm.allgather_values("Win", path)[0]
            self._file = os.open(name, os.O_RDWR) if descriptor is None else descriptor
            comm.barrier("Win")
        finally:
            if path:
                os.unlink(path)

    def acquire(self, target: int, exclusive: bool) -> None:
        while True:
            with self.atomically(target):
                in_the_way = np.flatnonzero(self._held[target] >= (_SHARED if exclusive else _EXCLUSIVE)).tolist()
                if not in_the_way:
                    self._held[target, self._comm.rank] = _EXCLUSIVE if exclusive else _SHARED
                    return
                self._awaited[target, self._comm.rank] = 1 + in_the_way[0]
            self._comm.context.recv_bytes(AWAITS_LOCK, None, in_the_way[0], target, False)

    def release(self, target: int) -> None:
        with self.atomically(target):
            self._held[target, self._comm.rank] = 0
            waiters = np.flatnonzero(self._awaited[target] == 1 + self._comm.rank)
            self._awaited[target, waiters] = 0
        for waiter in waiters.tolist():
            self._comm.context.send_bytes("Win.Unlock", b"", waiter, target, False, False)

    @contextmanager
    def atomically(self, target: int) -> Iterator[None]:
        with among_threads:
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX, 1, target)
                yield
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, target)

    def close(self) -> None:
        os.close(self._file)
