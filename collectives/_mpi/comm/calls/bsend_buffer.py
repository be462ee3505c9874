"""The buffer that a program attaches for `Bsend`.

A buffered send here copies its data to memory of its own. So it never runs out of space, and the attached buffer is
only kept to be returned by `Detach_buffer`.
"""

from typing import Any

from ...constants import BUFFER_AUTOMATIC
from ...data.buffers import buffer
from ...requests.request import Request, request_for
from ...requests.state import RequestState


class BsendBuffer:
    _attached: Any = None

    def attach(self, buf: Any) -> None:
        self._attached = BUFFER_AUTOMATIC if buf is None or buf is BUFFER_AUTOMATIC else buffer.frombuffer(buf)

    def detach(self) -> Any:
        attached, self._attached = self._attached, None
        return attached.obj if isinstance(attached, buffer) else attached

    def flush(self) -> None:
        """There is nothing to wait for, since no message is ever stored in the buffer."""

    def start_flush(self) -> Request:
        return request_for(RequestState())
