"""`MPI.Status`: what a receive or a file access did."""

from typing import Any, Self

from ..constants import ANY_SOURCE, ANY_TAG, UNDEFINED
from ..data.datatypes import Datatype, typemap_of
from ..data.predefined import BYTE
from ..errors import SUCCESS, unsupported


class Status:
    source: int
    tag: int
    error: int
    count: int  # of bytes
    cancelled: bool

    def __init__(self, status: "Status | None" = None) -> None:
        if status is None:
            set_status(self)
        elif isinstance(status, Status):
            copy_status(status, self)
        else:
            raise TypeError(f"expected an MPI.Status, not {type(status).__name__}")

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, Status) else NotImplemented

    def Get_source(self) -> int:
        return self.source

    def Set_source(self, source: int) -> None:
        self.source = source

    def Get_tag(self) -> int:
        return self.tag

    def Set_tag(self, tag: int) -> None:
        self.tag = tag

    def Get_error(self) -> int:
        return self.error

    def Set_error(self, error: int) -> None:
        self.error = error

    def Is_cancelled(self) -> bool:
        return self.cancelled

    def Set_cancelled(self, flag: bool) -> None:
        self.cancelled = bool(flag)

    def Get_count(self, datatype: Datatype = BYTE) -> int:
        size = typemap_of(datatype).size
        return 0 if size == 0 else UNDEFINED if self.count % size else self.count // size

    def Get_elements(self, datatype: Datatype) -> int:
        elements = typemap_of(datatype).elements_in(self.count)
        return UNDEFINED if elements is None else elements

    def Set_elements(self, datatype: Datatype, count: int) -> None:
        self.count = typemap_of(datatype).bytes_in(count)

    def py2f(self) -> list[int]:
        return [self.count, int(self.cancelled), self.source, self.tag, self.error]

    @classmethod
    def f2py(cls, arg: Any) -> Self:
        status = cls()
        status.count, cancelled, status.source, status.tag, status.error = arg
        status.cancelled = bool(cancelled)
        return status

    tomemory = unsupported("Status.tomemory")


def set_status(
    status: Status, source: int = ANY_SOURCE, tag: int = ANY_TAG, count: int = 0, cancelled: bool = False
) -> None:
    """With no further arguments, it becomes what MPI calls an empty status."""
    status.source, status.tag, status.error = source, tag, SUCCESS
    status.count, status.cancelled = count, cancelled


def copy_status(original: Status, status: Status) -> None:
    set_status(status, original.source, original.tag, original.count, original.cancelled)
    status.error = original.error
