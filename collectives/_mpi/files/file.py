"""`MPI.File`: opening and closing, sizes, views and pointers."""

import os
import re
from collections.abc import Callable
from typing import Any, Self

from .. import constants
from ..comm.communicators import Comm
from ..comm.state import close_freed
from ..data.datatypes import Datatype, copy_of, typemap_of
from ..data.definitions import integer
from ..data.predefined import BYTE
from ..errors import ERR_ARG, ERR_COMM, ERR_FILE, ERR_TYPE, ERR_UNSUPPORTED_DATAREP, not_implemented
from ..handles.base import predefine, state_of, unwrap, wrap
from ..handles.errhandlers import WithErrhandler
from ..handles.groups import Group, group_of
from ..handles.info import INFO_NULL, Info, WithHints, hints_of
from .accesses import Accesses
from .state import NO_FILE, OpenFile
from .views import View


def _path_of(filename: Any) -> str:
    """MPICH lets a file's name begin with the kind of its file system."""
    return re.sub(r"^(ufs|nfs|lustre|gpfs):", "", os.fsdecode(filename), flags=re.IGNORECASE)


class File(Accesses, WithErrhandler, WithHints, null_error=ERR_FILE):
    """A file that the ranks of a communicator have opened together. `File(file)` returns another handle to `file`, and
    `File()` a null one.

    Offsets and pointers count the view's etypes, which are bytes at first. Each rank has a pointer of its own, and all
    share another. A `buf` is a buffer specification, as for `Comm`. A read stops at the end of the file. Each rank
    moves its own data, and does so at once even in a nonblocking or split call.

    >>> file.Read_at(0, z)
    >>> z
    array([10, 11, 12, 13])
    """

    @classmethod
    def Open(cls, comm: Comm, filename: Any, amode: int = constants.MODE_RDONLY, info: Info = INFO_NULL) -> Self:
        """Return the `File` at `filename`, with the hints `info`. All ranks of `comm` call it with the same `amode`, a
        combination of `MODE_` constants.

        >>> opened = MPI.File.Open(comm, path, MPI.MODE_RDWR | MPI.MODE_CREATE)
        >>> opened.Close()
        """
        state = unwrap(comm, Comm)
        if state.inter:
            raise NO_FILE.error(ERR_COMM, "an intercommunicator cannot open a file")
        return wrap(cls, OpenFile(state, _path_of(filename), amode, hints_of(info)))

    @classmethod
    def Delete(cls, filename: Any, info: Info = INFO_NULL) -> None:
        """Remove the file `filename`. One rank calls it. `info` is ignored.

        >>> if comm.rank == 0:
        ...     MPI.File.Delete(path)
        """
        with NO_FILE.converting_os_errors():
            os.unlink(_path_of(filename))

    def _release(self) -> None:
        self._state.close()

    def Close(self) -> None:
        """Close the file, and make this handle null. All ranks call it.

        >>> file.Close()
        """
        self.Free()
        close_freed()

    def _error_state(self) -> Any:
        return self._state or NO_FILE

    @classmethod
    def _handle_for(cls, state: Any) -> "File":
        return wrap(File, None if state is NO_FILE else state)

    def Get_size(self) -> int:
        """Return the file's length in bytes.

        >>> file.Get_size()
        32
        """
        return int(self._live().size)

    def Set_size(self, size: int) -> None:
        """Cut or lengthen the file to `size` bytes. All ranks call it with the same size.

        >>> file.Set_size(8)
        >>> file.size
        8
        """
        self._resize("File.Set_size", size, lambda file: os.ftruncate(file.descriptor, size))

    def Preallocate(self, size: int) -> None:
        """Reserve storage for the first `size` bytes, which may lengthen the file. All ranks call it with the same
        size.

        >>> file.Preallocate(64)
        >>> file.size
        64
        """
        self._resize(
            "File.Preallocate", size, lambda file: os.posix_fallocate(file.descriptor, 0, size) if size else None
        )

    def _resize(self, name: str, size: int, action: Callable[[OpenFile], Any]) -> None:
        file = self._live()
        file.require(writing=True)
        file.require_same(name, size=integer(size))
        file.run_collectively(name, lambda: action(file), only_first=True)

    def Get_amode(self) -> int:
        """Return the mode that the file was opened with.

        >>> file.Get_amode() == MPI.MODE_RDWR
        True
        """
        return int(self._live().amode)

    def Get_group(self) -> Group:
        """Return the `Group` of the ranks that opened the file.

        >>> file.Get_group().size
        2
        """
        return group_of(self._live().comm.members, Group)

    def Get_atomicity(self) -> bool:
        """Return whether the file is in atomic mode.

        >>> file.Get_atomicity()
        False
        """
        return bool(self._live().atomic)

    def Set_atomicity(self, flag: bool) -> None:
        """Turn atomic mode, in which each access locks the file, on or off by `flag`. All ranks pass the same.

        >>> file.Set_atomicity(True)
        """
        self._live().require_same("File.Set_atomicity", flag=bool(flag))
        self._state.atomic = bool(flag)

    def Sync(self) -> None:
        """Flush this rank's writes to storage. It does not wait for the other ranks.

        >>> file.Sync()
        """
        with self._live().converting_os_errors():
            os.fsync(self._state.descriptor)

    size, amode, group = property(Get_size), property(Get_amode), property(Get_group)
    group_size = property(lambda self: self._live().comm.size, doc="How many ranks opened the file.")
    group_rank = property(lambda self: self._live().comm.rank, doc="This process's rank among them.")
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
        """Let this rank see only the data of `filetype`, repeated from the byte `disp` on and counted in `etype`. All
        ranks call it. It resets both pointers, and adds the hints `info`. `datarep` is "native" or "internal";
        "external32" is not supported.

        >>> file.Set_view(8, MPI.LONG, MPI.LONG.Create_resized(0, 16))
        >>> file.Read(y)
        >>> y
        array([11, 13])
        """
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
        """Return the view's displacement, etype, filetype and data representation.

        >>> file.Get_view() == (0, MPI.BYTE, MPI.BYTE, "native")
        True
        """
        view = self._live().view
        return view.disp, copy_of(view.etype), copy_of(view.filetype), view.datarep

    def Get_type_extent(self, datatype: Datatype) -> int:
        """Return the extent of `datatype` in the file, which is the same as in memory.

        >>> file.Get_type_extent(MPI.DOUBLE)
        8
        """
        return typemap_of(datatype).extent

    def Get_byte_offset(self, offset: int) -> int:
        """Return the byte of the file at which the view's `offset` lies.

        >>> file.Set_view(8, MPI.LONG)
        >>> file.Get_byte_offset(2)
        24
        """
        return int(self._live().view.position_of(offset))

    def Get_position(self) -> int:
        """Return this rank's pointer.

        >>> file.Get_position()
        0
        """
        return int(self._live().offset)

    def Seek(self, offset: int, whence: int = constants.SEEK_SET) -> None:
        """Move this rank's pointer to `offset`, counted from `whence`: `SEEK_SET`, `SEEK_CUR` or `SEEK_END`.

        >>> file.Seek(-8, MPI.SEEK_END)
        >>> file.Get_position()
        24
        """
        self._state.offset = self._live().seek_target(self._state.offset, integer(offset), whence)

    def Get_position_shared(self) -> int:
        """Return the shared pointer.

        >>> file.Get_position_shared()
        0
        """
        with self._live().converting_os_errors():
            return int(self._state.shared.get())

    def Seek_shared(self, offset: int, whence: int = constants.SEEK_SET) -> None:
        """Move the shared pointer to `offset`, counted from `whence` as in `Seek`. All ranks pass the same.

        >>> file.Seek_shared(8)
        >>> file.Get_position_shared()
        8
        """
        file, name = self._live(), "File.Seek_shared"
        file.require_same(name, offset=integer(offset), whence=whence)
        file.shared.reset(file.run_collectively(name, lambda: file.seek_target(file.shared.get(), offset, whence))[0])


FILE_NULL = predefine("FILE_NULL", File)
