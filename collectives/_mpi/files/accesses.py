"""The reads and writes of `MPI.File`, in all their variants."""

from collections.abc import Callable
from typing import Any

from ..comm.calls.variants import FILLS_STATUS, derived_doc, nonblocking_doc
from ..data.buffer_specs import region_of
from ..data.definitions import integer
from ..data.regions import Region
from ..errors import ERR_IO
from ..handles.base import Handle
from ..requests.request import Request, request_for
from ..requests.state import RequestState
from ..requests.status import Status, set_status
from .state import OpenFile

_DOCS = {
    "Read_at": """Read into `buf` from `offset` on. No pointer moves.

        >>> file.Read_at(8, y)
        >>> y
        array([11, 12])
        """,
    "Write_at": """Write `buf` from `offset` on. No pointer moves.

        >>> file.Write_at(16 * comm.rank, x)
        >>> np.fromfile(path, int, 2, offset=16 * comm.rank)
        array([1, 2])
        """,
    "Read": """Read into `buf` at this rank's pointer, and advance that.

        >>> file.Read(y)
        >>> y, file.Get_position()
        (array([10, 11]), 16)
        """,
    "Write": """Write `buf` at this rank's pointer, and advance that.

        >>> file.Write(x)
        >>> file.Get_position()
        16
        """,
    "Read_shared": """Read into `buf` at the shared pointer, and advance that. Ranks take turns in any order.

        >>> file.Read_shared(y)
        >>> sorted(comm.allgather(y.tolist()))
        [[10, 11], [12, 13]]
        """,
    "Write_shared": """Write `buf` at the shared pointer, and advance that. Ranks take turns in any order.

        >>> file.Write_shared(x)
        >>> comm.Barrier(); file.Get_position_shared()
        32
        """,
    "Read_ordered": """Read into `buf` at the shared pointer, in rank order, and advance the pointer.

        >>> file.Read_ordered(y)
        >>> comm.allgather(y.tolist())
        [[10, 11], [12, 13]]
        """,
    "Write_ordered": """Write `buf` at the shared pointer, in rank order, and advance the pointer.

        >>> file.Write_ordered(x)
        >>> np.fromfile(path, int)
        array([1, 2, 1, 2])
        """,
}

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

    calls: Any = (blocking, nonblocking, begin, end)
    if position is not _at_offset:
        calls = (
            lambda self, buf, status=None: blocking(self, None, buf, status),
            lambda self, buf: nonblocking(self, None, buf),
            lambda self, buf: begin(self, None, buf),
            end,
        )
    for call, doc in zip(calls, _docs(name.removeprefix("File."), collective), strict=True):
        call.__doc__ = doc
    return calls  # type: ignore[no-any-return]


def _docs(name: str, collective: bool) -> list[str]:
    """The docstrings of the four methods that `_access` returns."""
    doc = derived_doc(_DOCS[name.removesuffix("_all")], "All ranks call it." if collective else "")
    both_halves = f"{{call}}\n>>> file.{name}_end({'x' if name.startswith('Write') else 'y'})"
    begin = derived_doc(doc, f"This variant begins the call, and `{name}_end` ends it.", f"{name}_begin", both_halves)
    return [
        derived_doc(doc, FILLS_STATUS, name),
        nonblocking_doc(doc, f"I{name.lower()}"),
        begin,
        f"End the `{name}_begin` of `buf`. {FILLS_STATUS}\n\n{begin[begin.index('>>>') :]}",
    ]


class Accesses(Handle):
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
