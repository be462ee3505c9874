"""The state of an open file, and the few operations from which the calls of `MPI.File` are built."""

import errno
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from .. import constants, errors
from ..comm.state import Communicator
from ..data.predefined import BYTE
from ..data.regions import Region
from ..handles.base import state_of
from ..handles.errhandlers import HandlesErrors
from .shared_pointer import SharedPointer, locked
from .views import View

_ERROR_CLASSES = {
    errno.ENOENT: errors.ERR_NO_SUCH_FILE,
    errno.EEXIST: errors.ERR_FILE_EXISTS,
    errno.EACCES: errors.ERR_ACCESS,
    errno.EROFS: errors.ERR_READ_ONLY,
    errno.ENOSPC: errors.ERR_NO_SPACE,
    errno.EDQUOT: errors.ERR_QUOTA,
    **dict.fromkeys((errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG), errors.ERR_BAD_FILE),
}
_ACCESS = {constants.MODE_RDONLY: os.O_RDONLY, constants.MODE_WRONLY: os.O_WRONLY, constants.MODE_RDWR: os.O_RDWR}


class FileErrors(HandlesErrors):
    def error_for(self, failure: OSError, where: str = "") -> errors.Error:
        return self.error(_ERROR_CLASSES.get(failure.errno or 0, errors.ERR_IO), f"{failure}{where}")

    @contextmanager
    def converting_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as failure:
            raise self.error_for(failure) from None


NO_FILE = FileErrors()
"""Has the error handler of FILE_NULL, which files inherit."""


class OpenFile(FileErrors):
    def __init__(self, comm: Communicator, path: str, amode: int, hints: dict[str, str]) -> None:
        self.errhandler = NO_FILE.errhandler
        self.path, self.amode, self.hints = os.path.abspath(path), amode, hints
        self.view, self.atomic = View(0, state_of(BYTE), state_of(BYTE)), False
        self.begun: Any = None
        """The request state of a split collective that has begun and has not been ended."""
        self.descriptor, self.comm = -1, comm

        access, creating = amode & sum(_ACCESS), amode & (constants.MODE_CREATE | constants.MODE_EXCL)
        if access not in _ACCESS or (access == constants.MODE_RDONLY and creating):
            advice = "one of MODE_RDONLY, MODE_WRONLY and MODE_RDWR, and cannot create a file that it only reads"
            raise NO_FILE.error(errors.ERR_AMODE, f"amode must have {advice}")
        self.flags = _ACCESS[access]
        self.require_same("File.Open", amode=amode)
        create = os.O_CREAT | (os.O_EXCL if amode & constants.MODE_EXCL else 0) if amode & constants.MODE_CREATE else 0
        try:
            self.run_collectively("File.Open", lambda: self._open(create), only_first=True)
            sizes = self.run_collectively("File.Open", lambda: self.size if comm.rank == 0 else self._open(0))
        except BaseException:
            if self.descriptor >= 0:
                os.close(self.descriptor)
            raise
        self.offset: int = sizes[0] if amode & constants.MODE_APPEND else 0
        folder = tempfile.gettempdir() if comm.group.local_size == comm.size else os.path.dirname(self.path)
        pointer_path = comm.allgather_values(
            "File.Open", os.path.join(folder, f".shared-pointer-{secrets.token_hex(8)}")
        )[0]
        self.shared = SharedPointer(pointer_path, self.offset)
        self.comm = comm.derive("File")

    def _open(self, flags: int) -> None:
        self.descriptor = os.open(self.path, self.flags | flags, 0o666)

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def require_same(self, name: str, **common: Any) -> None:
        """A barrier that also checks an argument that must be the same on all ranks."""
        if disagreement := self.comm.disagreement(name, common):
            raise self.error(errors.ERR_NOT_SAME, disagreement)

    def run_collectively(self, name: str, action: Callable[[], Any], only_first: bool = False) -> list[Any]:
        """Run `action` on every rank, or only on rank 0, and return all results. An OSError on one is raised on all."""
        try:
            result = None if only_first and self.comm.rank else action()
        except OSError as failure:
            result = failure
        results = self.comm.allgather_values(name, result)
        for rank, theirs in enumerate(results):
            if isinstance(theirs, OSError):
                raise self.error_for(theirs, f", on rank {rank}")
        return results

    def require(self, writing: bool) -> None:
        if self.flags == (os.O_RDONLY if writing else os.O_WRONLY):
            code, mode = (errors.ERR_READ_ONLY, "RDONLY") if writing else (errors.ERR_ACCESS, "WRONLY")
            raise self.error(code, f"{self.path} was opened with MODE_{mode}")

    def length_of(self, region: Region) -> int:
        """The length of a region in etypes."""
        if region.nbytes % self.view.unit:
            raise self.error(errors.ERR_IO, f"{region.nbytes} bytes are not a multiple of the etype's {self.view.unit}")
        return region.nbytes // self.view.unit

    def transfer(self, writing: bool, offset: int, region: Region) -> int:
        """Returns how many bytes were read or written."""
        if offset < 0:
            raise self.error(errors.ERR_ARG, f"the offset is {offset}")
        data = region.pack()
        with self.converting_os_errors(), locked(self.path, self.flags) if self.atomic else nullcontext():
            if writing:
                return self.view.write(self.descriptor, offset, data)
            nbytes = self.view.read(self.descriptor, offset, data)
        region.unpack(data)
        return nbytes

    def seek_target(self, current: int, offset: int, whence: int) -> int:
        if whence not in (constants.SEEK_SET, constants.SEEK_CUR, constants.SEEK_END):
            raise self.error(errors.ERR_ARG, f"whence is {whence}, but it must be MPI.SEEK_SET, SEEK_CUR or SEEK_END")
        offset += (
            0 if whence == constants.SEEK_SET else current if whence == constants.SEEK_CUR else self.view.end(self.size)
        )
        if offset < 0:
            raise self.error(errors.ERR_ARG, f"that would be the offset {offset}")
        return offset

    def close(self) -> None:
        def clean_up() -> None:
            self.shared.remove()
            if self.amode & constants.MODE_DELETE_ON_CLOSE:
                os.unlink(self.path)

        self.run_collectively("File.Close", lambda: os.close(self.descriptor))
        self.run_collectively("File.Close", clean_up, only_first=True)
        self.comm.free()
