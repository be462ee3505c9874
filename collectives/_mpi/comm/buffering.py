"""The buffer that a program attaches for `Bsend`.

A buffered send here copies its data to memory of its own. So it never lacks room, and the attached buffer is always
as free as a flush would leave it.
"""

from typing import Any

from ..constants import BUFFER_AUTOMATIC
from ..data.buffers import buffer
from ..objects.activities import Activity
from ..objects.requests import Request, request_for


class SendBuffer:
    _attached: Any = None

    def attach(self, buf: Any) -> None:
        self._attached = BUFFER_AUTOMATIC if buf is None or buf is BUFFER_AUTOMATIC else buffer.frombuffer(buf)

    def detach(self) -> Any:
        attached, self._attached = self._attached, None
        return attached.obj if isinstance(attached, buffer) else attached

    def flush(self) -> None:
        """No message ever lies in it."""

    def start_flush(self) -> Request:
        return request_for(Activity())
