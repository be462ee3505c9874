"""The buffer that a program attaches for `Bsend`.

A buffered send here copies its data to memory of its own. So it never runs out of space, and the attached buffer is
only kept to be returned by `Detach_buffer`.
"""

from typing import Any

from ...constants import BUFFER_AUTOMATIC
from ...data.buffers import buffer
from ...handles.base import Handle
from ...requests.request import Request, request_for
from ...requests.state import RequestState


class BsendBuffer:
    _attached: Any = None

    def attach(self, buf: Any) -> None:
        """Keep `buf` for `Detach_buffer` to return. Buffered sends do not use it, and work without one.

        >>> MPI.Attach_buffer(bytearray(100))
        >>> len(MPI.Detach_buffer())
        100
        """
        self._attached = BUFFER_AUTOMATIC if buf is None or buf is BUFFER_AUTOMATIC else buffer.frombuffer(buf)

    def detach(self) -> Any:
        """Return the attached buffer, or None if there is none, and forget it.

        >>> MPI.Attach_buffer(MPI.BUFFER_AUTOMATIC)
        >>> MPI.Detach_buffer() is MPI.BUFFER_AUTOMATIC
        True
        """
        attached, self._attached = self._attached, None
        return attached.obj if isinstance(attached, buffer) else attached

    def flush(self) -> None:
        """Return at once, since no message is ever stored in the attached buffer.

        >>> MPI.Flush_buffer()
        """

    def start_flush(self) -> Request:
        """Return a `Request` that is done, since no message is ever stored in the attached buffer.

        >>> MPI.Iflush_buffer().Test()
        True
        """
        return request_for(RequestState())


class BsendBufferCalls(Handle):
    def _send_buffer(self) -> BsendBuffer:
        return self._live().cache.setdefault("send buffer", BsendBuffer())  # type: ignore[no-any-return]

    def Attach_buffer(self, buf: Any) -> None:
        """Keep `buf` for this communicator's `Detach_buffer`. Buffered sends do not use it, and work without one.

        >>> comm.Attach_buffer(bytearray(100))
        """
        self._send_buffer().attach(buf)

    def Detach_buffer(self) -> Any:
        """Return this communicator's attached buffer, or None if there is none, and forget it.

        >>> comm.Attach_buffer(bytearray(100))
        >>> len(comm.Detach_buffer())
        100
        """
        return self._send_buffer().detach()

    def Flush_buffer(self) -> None:
        """Return at once, since no message is ever stored in the attached buffer.

        >>> comm.Flush_buffer()
        """
        self._send_buffer().flush()

    def Iflush_buffer(self) -> Request:
        """Return a `Request` that is done, since no message is ever stored in the attached buffer.

        >>> comm.Iflush_buffer().Test()
        True
        """
        return self._send_buffer().start_flush()
