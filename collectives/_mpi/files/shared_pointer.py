"""The file pointer that all ranks share. It lies in a small file of its own, which a lock guards."""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_RECORD = struct.Struct("<qq")  # an epoch and an offset


class SharedPointer:
    """Collective calls set it without touching the file: each begins an epoch, and records of earlier ones are void.
    So a program that never moves the pointer from one rank alone never has that file.
    """

    def __init__(self, path: str, offset: int) -> None:
        self._path, self._epoch, self._first_offset = path, 0, offset

    def reset(self, offset: int) -> None:
        """Every rank calls it, after a barrier."""
        self._epoch, self._first_offset = self._epoch + 1, offset

    def get(self) -> int:
        return self.advance(0) if os.path.exists(self._path) else self._first_offset

    def advance(self, distance: int) -> int:
        """Returns the offset before."""
        with locked(self._path, os.O_RDWR | os.O_CREAT) as descriptor:
            record = os.pread(descriptor, _RECORD.size, 0)
            epoch, offset = _RECORD.unpack(record) if record else (-1, 0)
            offset = offset if epoch == self._epoch else self._first_offset
            os.pwrite(descriptor, _RECORD.pack(self._epoch, offset + distance), 0)
        return int(offset)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)


@contextmanager
def locked(path: str, flags: int) -> Iterator[int]:
    """A descriptor of its own makes the lock hold against other threads too."""
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if flags == os.O_RDONLY else fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
