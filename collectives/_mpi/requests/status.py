"""`MPI.Status`: what a receive or a file access did."""

from typing import Any, Self

from ..constants import ANY_SOURCE, ANY_TAG, UNDEFINED
from ..data.datatypes import Datatype, typemap_of
from ..data.predefined import BYTE
from ..errors import SUCCESS, unsupported


class Status:
    """What a receive or a file access did: its `source`, `tag` and `error`, its `count` of bytes, and whether it was
    `cancelled`. A new one is empty, or a copy of `status`.

    >>> comm.Sendrecv(x, peer, 7, z, status=(status := MPI.Status()))
    >>> status.tag, status.count
    (7, 16)
    """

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
        """Return the rank that sent the message.

        >>> comm.sendrecv("hello", peer, status=(status := MPI.Status())), status.Get_source() == peer
        ('hello', True)
        """
        return self.source

    def Set_source(self, source: int) -> None:
        """Record `source` as the rank that sent the message.

        >>> MPI.Status().Set_source(1)
        """
        self.source = source

    def Get_tag(self) -> int:
        """Return the message's tag.

        >>> comm.sendrecv("hello", peer, 7, status=(status := MPI.Status())), status.Get_tag()
        ('hello', 7)
        """
        return self.tag

    def Set_tag(self, tag: int) -> None:
        """Record `tag` as the message's tag.

        >>> MPI.Status().Set_tag(7)
        """
        self.tag = tag

    def Get_error(self) -> int:
        """Return the error code, which a wait or test for several requests sets if this one failed.

        >>> MPI.Status().Get_error() == MPI.SUCCESS
        True
        """
        return self.error

    def Set_error(self, error: int) -> None:
        """Record `error` as the error code.

        >>> MPI.Status().Set_error(MPI.ERR_OTHER)
        """
        self.error = error

    def Is_cancelled(self) -> bool:
        """Return whether the request was cancelled.

        >>> MPI.Status().Is_cancelled()
        False
        """
        return self.cancelled

    def Set_cancelled(self, flag: bool) -> None:
        """Record by `flag` whether the request was cancelled.

        >>> MPI.Status().Set_cancelled(True)
        """
        self.cancelled = bool(flag)

    def Get_count(self, datatype: Datatype = BYTE) -> int:
        """Return how many items of `datatype` were moved, or `UNDEFINED` if that is not a whole number.

        >>> comm.Sendrecv(x, peer, recvbuf=z, status=(status := MPI.Status()))
        >>> status.Get_count(MPI.LONG)
        2
        """
        size = typemap_of(datatype).size
        return 0 if size == 0 else UNDEFINED if self.count % size else self.count // size

    def Get_elements(self, datatype: Datatype) -> int:
        """Return how many of the basic elements in `datatype` were moved, or `UNDEFINED` if the data ends within one.

        >>> comm.Sendrecv(x, peer, recvbuf=z, status=(status := MPI.Status()))
        >>> status.Get_elements(MPI.LONG.Create_contiguous(4))
        2
        """
        elements = typemap_of(datatype).elements_in(self.count)
        return UNDEFINED if elements is None else elements

    def Set_elements(self, datatype: Datatype, count: int) -> None:
        """Record that `count` of the basic elements in `datatype` were moved.

        >>> (status := MPI.Status()).Set_elements(MPI.DOUBLE, 3)
        >>> status.count
        24
        """
        self.count = typemap_of(datatype).bytes_in(count)

    def py2f(self) -> list[int]:
        """Return the fields as a list of integers for `f2py`. It means nothing to a Fortran library.

        >>> len(MPI.Status().py2f())
        5
        """
        return [self.count, int(self.cancelled), self.source, self.tag, self.error]

    @classmethod
    def f2py(cls, arg: Any) -> Self:
        """Return the `Status` whose `py2f` is `arg`.

        >>> MPI.Status.f2py(MPI.Status().py2f()) == MPI.Status()
        True
        """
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
