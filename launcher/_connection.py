"""Messages over a byte stream: two lengths, the JSON text `[name of the type, [fields]]`, and the raw data."""

import json
import os
import struct
from collections.abc import Callable
from typing import get_args

from ._loop import Loop, Timer
from ._messages import Beat, Message, Suspending

_KINDS = {kind.__name__: kind for kind in get_args(Message)}
_LENGTHS = struct.Struct("!II")  # of the JSON text and of the data
_CONGESTED = 1 << 20  # unsent bytes


class Connection:
    """Never blocks. It owns its descriptors, and reports its end once, with the reason, unless we closed it."""

    limit = 64 << 20  # bytes in one message

    def __init__(self, loop: Loop, reading: int, writing: int, preamble: bytes = b"") -> None:
        """Whatever arrives before `preamble` is skipped: a login script may print things."""
        self.on_message: Callable[[Message], object] = lambda message: None
        self.on_end: Callable[[str], object] = lambda reason: None
        self.on_congestion: Callable[[], object] = lambda: None  # when `congested` changes
        self.closed = self.congested = False
        self.heard = False  # whether any message has arrived
        self._loop, self._reading, self._writing, self._preamble = loop, reading, writing, preamble
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._silence: float | None = None  # None until the other side speaks, and while it is suspended
        self._heartbeat = Timer()
        os.set_blocking(reading, False)
        os.set_blocking(writing, False)
        loop.on_readable(reading, self.read)

    def send(self, message: Message) -> None:
        fields = message._asdict()
        data = fields.pop("data", b"")
        text = json.dumps([type(message).__name__, list(fields.values())]).encode()
        data = self._authenticate(text, data)
        self._send_bytes(_LENGTHS.pack(len(text), len(data)) + text + data)

    def keep_alive(self, limit: float) -> None:
        """Send heartbeats, and end the connection within `limit` seconds of the other side's falling silent."""
        interval = min(limit / 10, 1.0)

        def beat() -> None:
            if self._silence is not None:
                self._silence += interval  # counted in beats, so that a pause of our own does not count
                if self._silence >= limit - interval / 2:
                    return self.end(f"it has not answered for {limit:g} s")
            self.send(Beat())
            self._heartbeat = self._loop.after(interval, beat)

        self._heartbeat.cancel()
        self._heartbeat = self._loop.after(interval, beat)

    def read(self) -> bool:
        """Handle what has arrived, and say whether there was anything."""
        try:
            chunk = b"" if self.closed else os.read(self._reading, 1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            chunk = b""
        if not chunk:
            self.end("its connection closed")
            return False
        if self.heard:
            self._silence = 0.0
        self._incoming += chunk
        self._parse()
        return True

    def end(self, reason: str) -> None:
        if not self.closed:
            self.close()
            self.on_end(reason)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._heartbeat.cancel()
            self._loop.on_readable(self._reading, None)
            self._loop.on_writable(self._writing, None)
            for fd in {self._reading, self._writing}:
                os.close(fd)

    def _authenticate(self, text: bytes, data: bytes) -> bytes:
        """The data as it travels. A connection over a network adds its proof here."""
        return data

    def _verify(self, text: bytes, data: bytes) -> bytes:
        """The data without its proof. Raises ValueError if that is wrong."""
        return data

    def _parse(self) -> None:
        if self._preamble:
            _, found, rest = self._incoming.partition(self._preamble)
            if not found:
                del self._incoming[: -len(self._preamble)]
                return
            self._preamble, self._incoming = b"", rest
        while not self.closed and len(self._incoming) >= _LENGTHS.size:
            text_length, data_length = _LENGTHS.unpack_from(self._incoming)
            middle = _LENGTHS.size + text_length
            end = middle + data_length
            if end > self.limit:
                return self.end("it sent an oversized message")
            if end > len(self._incoming):
                return
            text, data = bytes(self._incoming[_LENGTHS.size : middle]), bytes(self._incoming[middle:end])
            del self._incoming[:end]
            try:
                data = self._verify(text, data)
                name, fields = json.loads(text)
                kind = _KINDS[name]
                message = kind(*fields, data) if "data" in kind._fields else kind(*fields)
            except (ValueError, KeyError, TypeError):
                return self.end("it sent a damaged message")
            self.heard, self._silence = True, None if kind is Suspending else 0.0
            if kind not in (Beat, Suspending):
                self.on_message(message)

    def _send_bytes(self, chunk: bytes) -> None:
        if not self.closed:
            self._outgoing += chunk
            self._write()

    def _write(self) -> None:
        try:
            del self._outgoing[: os.write(self._writing, self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # the reading side reports the end, after the last messages
        self._loop.on_writable(self._writing, self._write if self._outgoing else None)
        if (congested := len(self._outgoing) > (0 if self.congested else _CONGESTED)) != self.congested:
            self.congested = congested
            self.on_congestion()
