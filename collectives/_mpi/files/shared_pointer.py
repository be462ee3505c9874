"""The file pointer that all ranks share. It lies in a small file of its own, which a lock guards."""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_RECORD = struct.Struct("<qq")  # a generation and an offset


class SharedPointer:
    """A collective call sets the pointer in each rank's memory and starts a new generation, without touching the file.

    A record in the file counts only if it is of the present generation. So the file is made only once some rank moves
    the pointer by itself.
    """

    def __init__(self, path: str, offset: int) -> None:
        self._path, self._generation, self._first_offset = path, 0, offset

    def reset(self, offset: int) -> None:
        """Every rank calls it, after a barrier."""
        self._generation, self._first_offset = self._generation + 1, offset

    def get(self) -> int:
        return self.advance(0) if os.path.exists(self._path) else self._first_offset

    def advance(self, distance: int) -> int:
        """Move the pointer, and return where it was."""
        with locked(self._path, os.O_RDWR | os.O_CREAT) as descriptor:
            record = os.pread(descriptor, _RECORD.size, 0)
            generation, offset = _RECORD.unpack(record) if record else (-1, 0)
            offset = offset if generation == self._generation else self._first_offset
            os.pwrite(descriptor, _RECORD.pack(self._generation, offset + distance), 0)
        return int(offset)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)


@contextmanager
def locked(path: str, flags: int) -> Iterator[int]:
    """Lock a file. It is opened anew each time, so that the lock also excludes other threads."""
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if flags == os.O_RDONLY else fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
