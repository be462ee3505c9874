"""The calls of `MPI.File`."""

import os
import re
from collections.abc import Callable
from typing import Any, Self

from .. import constants
from ..comm.communicators import Comm
from ..comm.state import close_freed
from ..data.buffer_specs import region_of
from ..data.datatypes import Datatype, copy_of, integer, typemap_of
from ..data.predefined import BYTE
from ..data.regions import Region
from ..errors import ERR_ARG, ERR_COMM, ERR_FILE, ERR_IO, ERR_TYPE, ERR_UNSUPPORTED_DATAREP, not_implemented
from ..handles.base import predefine, state_of, unwrap, wrap
from ..handles.errhandlers import WithErrhandler
from ..handles.groups import Group, group_of
from ..handles.info import INFO_NULL, Info, WithHints, hints_of
from ..requests.request import Request, request_for
from ..requests.state import RequestState
from ..requests.status import Status, set_status
from .state import NO_FILE, OpenFile
from .views import View

# MPI's ways of positioning. Each returns the offset at which an access of `length` etypes begins.


def _at_offset(file: OpenFile, name: str, length: int, offset: int) -> int:
    return integer(offset)


def _at_individual_pointer(file: OpenFile, name: str, length: int, offset: None) -> int:
    file.offset += length
    return file.offset - length


def _at_shared_pointer(file: OpenFile, name: str, length: int, offset: None) -> int:
    with file.converting_os_errors():
        return file.shared.advance(length)


def _in_rank_order(file: OpenFile, name: str, length: int, offset: None) -> int:
    lengths = file.comm.allgather_values(name, length)
    start: int = file.run_collectively(name, file.shared.get, only_first=True)[0]
    file.shared.reset(start + sum(lengths))
    return start + sum(lengths[: file.comm.rank])


Positioning = Callable[[OpenFile, str, int, Any], int]


def _access(name: str, position: Positioning, collective: bool) -> tuple[Any, Any, Any, Any]:
    """A read or write as methods: blocking, nonblocking, and the two halves of a split collective.

    All variants move the data at once. A collective one then ends with a barrier, which checks that all ranks call it.
    """
    writing, name = name.startswith("Write"), f"File.{name}"

    def start(self: Any, offset: int | None, buf: Any, async_op: bool) -> RequestState:
        file: OpenFile = self._live()
        file.require(writing)
        region: Region = region_of(buf, not writing)
        length = file.length_of(region)
        nbytes = file.transfer(writing, position(file, name, length, offset), region)
        if position is _at_individual_pointer:
            file.offset -= length - nbytes // file.view.unit  # a read stops at the end of the file
        barrier = [file.comm.barrier(name, async_op)] if collective else []
        return RequestState(
            barrier if async_op else (), lambda _, status: set_status(status, count=nbytes) if status else None
        )

    def blocking(self: Any, offset: Any, buf: Any, status: Status | None = None) -> None:
        start(self, offset, buf, False).wait(status)

    def nonblocking(self: Any, offset: Any, buf: Any) -> Request:
        return request_for(start(self, offset, buf, True), self._state.comm)

    def begin(self: Any, offset: Any, buf: Any) -> None:
        if self._live().begun:
            raise self._state.error(ERR_IO, "another split collective has begun, and has not been ended")
        self._state.begun = start(self, offset, buf, True)

    def end(self: Any, buf: Any, status: Status | None = None) -> None:
        begun, self._state.begun = self._live().begun, None
        if not begun:
            raise self._state.error(ERR_IO, f"{name}_begin has not been called")
        begun.wait(status)

    if position is _at_offset:
        return blocking, nonblocking, begin, end
    return (
        lambda self, buf, status=None: blocking(self, None, buf, status),
        lambda self, buf: nonblocking(self, None, buf),
        lambda self, buf: begin(self, None, buf),
        end,
    )


def _path_of(filename: Any) -> str:
    """MPICH lets a file's name begin with the kind of its file system."""
    return re.sub(r"^(ufs|nfs|lustre|gpfs):", "", os.fsdecode(filename), flags=re.IGNORECASE)


class File(WithErrhandler, WithHints, null_error=ERR_FILE):
    @classmethod
    def Open(cls, comm: Comm, filename: Any, amode: int = constants.MODE_RDONLY, info: Info = INFO_NULL) -> Self:
        state = unwrap(comm, Comm)
        if state.inter:
            raise NO_FILE.error(ERR_COMM, "an intercommunicator cannot open a file")
        return wrap(cls, OpenFile(state, _path_of(filename), amode, hints_of(info)))

    @classmethod
    def Delete(cls, filename: Any, info: Info = INFO_NULL) -> None:
        with NO_FILE.converting_os_errors():
            os.unlink(_path_of(filename))

    def _release(self) -> None:
        self._state.close()

    def Close(self) -> None:
        self.Free()
        close_freed()

    def _error_state(self) -> Any:
        return self._state or NO_FILE

    @classmethod
    def _handle_for(cls, state: Any) -> "File":
        return wrap(File, None if state is NO_FILE else state)

    def Get_size(self) -> int:
        return int(self._live().size)

    def Set_size(self, size: int) -> None:
        self._resize("File.Set_size", size, lambda file: os.ftruncate(file.descriptor, size))

    def Preallocate(self, size: int) -> None:
        self._resize(
            "File.Preallocate", size, lambda file: os.posix_fallocate(file.descriptor, 0, size) if size else None
        )

    def _resize(self, name: str, size: int, action: Callable[[OpenFile], Any]) -> None:
        file = self._live()
        file.require(writing=True)
        file.require_same(name, size=integer(size))
        file.run_collectively(name, lambda: action(file), only_first=True)

    def Get_amode(self) -> int:
        return int(self._live().amode)

    def Get_group(self) -> Group:
        return group_of(self._live().comm.members, Group)

    def Get_atomicity(self) -> bool:
        return bool(self._live().atomic)

    def Set_atomicity(self, flag: bool) -> None:
        self._live().require_same("File.Set_atomicity", flag=bool(flag))
        self._state.atomic = bool(flag)

    def Sync(self) -> None:
        with self._live().converting_os_errors():
            os.fsync(self._state.descriptor)

    size, amode, group = property(Get_size), property(Get_amode), property(Get_group)
    group_size = property(lambda self: self._live().comm.size)
    group_rank = property(lambda self: self._live().comm.rank)
    atomicity = property(Get_atomicity, Set_atomicity)

    # Views and pointers.

    def Set_view(
        self,
        disp: int = 0,
        etype: Datatype = BYTE,
        filetype: Datatype | None = None,
        datarep: str = "native",
        info: Info = INFO_NULL,
    ) -> None:
        file, filetype = self._live(), etype if filetype is None else filetype
        if datarep == "external32":
            raise not_implemented("File.Set_view with the representation external32", "Pack_external has it")
        if datarep not in ("native", "internal"):
            raise file.error(ERR_UNSUPPORTED_DATAREP, f"datarep is {datarep!r}")
        if not typemap_of(etype).size or typemap_of(filetype).size % etype.size:
            raise file.error(ERR_TYPE, "the filetype must consist of etypes")
        if disp < 0 and disp != constants.DISPLACEMENT_CURRENT:
            raise file.error(ERR_ARG, f"disp is {disp}")
        file.comm.barrier("File.Set_view")
        if disp == constants.DISPLACEMENT_CURRENT:
            disp = file.view.position_of(file.run_collectively("File.Set_view", file.shared.get, only_first=True)[0])
        file.view, file.offset = View(integer(disp), state_of(etype), state_of(filetype), datarep), 0
        file.shared.reset(0)
        file.hints.update(hints_of(info))

    def Get_view(self) -> tuple[int, Datatype, Datatype, str]:
        view = self._live().view
        return view.disp, copy_of(view.etype), copy_of(view.filetype), view.datarep

    def Get_type_extent(self, datatype: Datatype) -> int:
        return typemap_of(datatype).extent

    def Get_byte_offset(self, offset: int) -> int:
        return int(self._live().view.position_of(offset))

    def Get_position(self) -> int:
        return int(self._live().offset)

    def Seek(self, offset: int, whence: int = constants.SEEK_SET) -> None:
        self._state.offset = self._live().seek_target(self._state.offset, integer(offset), whence)

    def Get_position_shared(self) -> int:
        with self._live().converting_os_errors():
            return int(self._state.shared.get())

    def Seek_shared(self, offset: int, whence: int = constants.SEEK_SET) -> None:
        file, name = self._live(), "File.Seek_shared"
        file.require_same(name, offset=integer(offset), whence=whence)
        file.shared.reset(file.run_collectively(name, lambda: file.seek_target(file.shared.get(), offset, whence))[0])

    # Reads and writes.

    Read_at, Iread_at = _access("Read_at", _at_offset, False)[:2]
    Write_at, Iwrite_at = _access("Write_at", _at_offset, False)[:2]
    Read, Iread = _access("Read", _at_individual_pointer, False)[:2]
    Write, Iwrite = _access("Write", _at_individual_pointer, False)[:2]
    Read_shared, Iread_shared = _access("Read_shared", _at_shared_pointer, False)[:2]
    Write_shared, Iwrite_shared = _access("Write_shared", _at_shared_pointer, False)[:2]
    Read_at_all, Iread_at_all, Read_at_all_begin, Read_at_all_end = _access("Read_at_all", _at_offset, True)
    Write_at_all, Iwrite_at_all, Write_at_all_begin, Write_at_all_end = _access("Write_at_all", _at_offset, True)
    Read_all, Iread_all, Read_all_begin, Read_all_end = _access("Read_all", _at_individual_pointer, True)
    Write_all, Iwrite_all, Write_all_begin, Write_all_end = _access("Write_all", _at_individual_pointer, True)
    Read_ordered, _, Read_ordered_begin, Read_ordered_end = _access("Read_ordered", _in_rank_order, True)
    Write_ordered, _, Write_ordered_begin, Write_ordered_end = _access("Write_ordered", _in_rank_order, True)


FILE_NULL = predefine("FILE_NULL", File)
