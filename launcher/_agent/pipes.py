"""The agent's ends of a rank's standard streams."""

import os
from collections.abc import Callable

from .._loop import Loop, Timer

PAUSE = 0.2  # how long an unfinished line, such as a prompt, waits for its end
_LONGEST_LINE = 8 << 20
_CHUNK = 1 << 16
_BULK = 4096  # a read this long is part of one large write, whose rest is on its way
_LAST_READS = 16  # enough for the largest pipe


class OutputPipe:
    """Reads one stream of a rank, and delivers it in whole lines where it can."""

    def __init__(self, loop: Loop, fd: int, deliver: Callable[[bytes], object]) -> None:
        self._loop, self._fd, self._deliver = loop, fd, deliver
        self._unfinished = bytearray()
        self._timer = Timer()
        self._closed = self._paused = False
        os.set_blocking(fd, False)
        self.set_paused(False)

    def set_paused(self, paused: bool) -> None:
        """While we do not read, the rank waits in its writes, and so an unfinished line is no sign of a prompt."""
        self._paused = paused
        if not self._closed:
            self._loop.on_readable(self._fd, None if paused else self._read)
            self._timer.cancel()
            self._start_timer()

    def drain(self) -> None:
        """Deliver all that is there now. The pipe's end is never awaited: a child of the rank may hold it open."""
        for _ in range(_LAST_READS):
            if self._closed or not self._read():
                break
        self._flush()

    def close(self) -> None:
        if not self._closed:
            self.set_paused(True)
            self._closed = True
            self._flush()
            os.close(self._fd)

    def _read(self) -> bool:
        try:
            chunk = os.read(self._fd, _CHUNK)
        except BlockingIOError:
            return False
        if not chunk:
            self.close()
            return False
        lines, newline, rest = chunk.rpartition(b"\n")
        self._unfinished += lines + newline
        if newline or len(self._unfinished) > _LONGEST_LINE:
            self._flush()
        if len(chunk) >= _BULK:
            self._timer.cancel()
        self._unfinished += rest
        self._start_timer()
        return True

    def _start_timer(self) -> None:
        if self._unfinished and not (self._paused or self._timer.callback):
            self._timer = self._loop.after(PAUSE, self._flush)

    def _flush(self) -> None:
        self._timer.cancel()
        if self._unfinished:
            text, self._unfinished = bytes(self._unfinished), bytearray()
            self._deliver(text)


class InputPipe:
    """Feeds a remote rank 0 the launcher's standard input, asking for each chunk once the last has been taken."""

    def __init__(self, loop: Loop, fd: int, ask: Callable[[], object]) -> None:
        self._loop, self._fd, self._ask = loop, fd, ask
        self._chunk = b""
        self._closed = False
        os.set_blocking(fd, False)
        ask()

    def feed(self, chunk: bytes) -> None:
        """An empty chunk is the end of the input."""
        if not chunk:
            self.close()
        elif not self._closed:
            self._chunk += chunk
            self._loop.on_writable(self._fd, self._write)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._loop.on_writable(self._fd, None)
            os.close(self._fd)

    def _write(self) -> None:
        try:
            self._chunk = self._chunk[os.write(self._fd, self._chunk) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            return self.close()
        if not self._chunk:
            self._loop.on_writable(self._fd, None)
            self._ask()
