"""The locks of a window in shared memory, which are locks on the bytes of a file.

`Win.Lock(rank)` locks the byte `rank`, and an atomic access to `rank` the byte `size + rank`. A rank that finds the
former taken does not wait in the kernel, where it would count as busy. It waits for a message, which a holder sends
when it unlocks, so that a deadlock or a lost holder is reported as in any other call.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..._core.entry.labels import AWAITS_LOCK
from ..._core.group import allow_dropping
from ..comm.state import Communicator
from ..constants import ANY_SOURCE


class Locks:
    def __init__(self, comm: Communicator) -> None:
        """It is a collective, on a communicator of one host that carries no other messages."""
        self._comm = comm
        allow_dropping(comm.group, frozenset({"Win.Unlock"}))
        self._waiting = comm.group.shared_array((comm.size, comm.size), "bool")
        """For each rank's lock, the ranks that want to hear when it is released."""
        descriptor, path = tempfile.mkstemp() if comm.rank == 0 else (None, "")
        try:
            name = comm.allgather_values("Win", path)[0]
            self._file = os.open(name, os.O_RDWR) if descriptor is None else descriptor
            comm.barrier("Win")
        finally:
            if path:
                os.unlink(path)

    def acquire(self, rank: int, exclusive: bool) -> None:
        while not self._try(rank, exclusive):
            self._waiting[rank, self._comm.rank] = True
            if self._try(rank, exclusive):  # the holder may have unlocked before it could see us wait
                return
            self._comm.context.recv_bytes(AWAITS_LOCK, None, ANY_SOURCE, rank, False)

    def release(self, rank: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, rank)
        for waiter in np.flatnonzero(self._waiting[rank].copy()).tolist():  # others write it meanwhile
            self._waiting[rank, waiter] = False
            if waiter != self._comm.rank:
                self._comm.context.send_bytes("Win.Unlock", b"", waiter, rank, False, False)

    def _try(self, rank: int, exclusive: bool) -> bool:
        try:
            fcntl.lockf(self._file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB, 1, rank)
        except (BlockingIOError, PermissionError):  # POSIX allows either
            return False
        return True

    @contextmanager
    def atomically(self, rank: int) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, self._comm.size + rank)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, self._comm.size + rank)

    def close(self) -> None:
        os.close(self._file)
