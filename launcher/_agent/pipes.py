"""The agent's ends of a rank's standard streams."""

import errno
import os
import re
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress

from .._loop import Loop, Timer

PAUSE = 0.2  # how long an unfinished line, such as a prompt, waits for its end
_LONGEST_LINE = 8 << 20
_CHUNK = 1 << 16
_BULK = 4000  # a read this long is part of one large write, whose rest is on its way
_LARGEST_PIPE = 1 << 20
_REDRAW = rb"\r[^\n]"


def open_output(size: Sequence[int] | None) -> tuple[int, int]:
    """The reading and the writing end of a terminal with these rows and columns, or else of a pipe."""
    if size:
        with suppress(OSError):  # the system may have no terminal left
            reading, writing = os.openpty()
            settings = termios.tcgetattr(writing)
            settings[1] &= ~termios.OPOST  # the user's own terminal turns \n into \r\n
            termios.tcsetattr(writing, termios.TCSANOW, settings)
            termios.tcsetwinsize(writing, (size[0], size[1]))
            return reading, writing
    return os.pipe()


class OutputPipe:
    """Reads one stream of a rank, and delivers it in whole lines where it can."""

    def __init__(self, loop: Loop, fd: int, deliver: Callable[[bytes], object]) -> None:
        self._loop, self._fd, self._deliver = loop, fd, deliver
        self._unfinished = bytearray()
        self._timer = Timer()
        self._closed = self._paused = False
        self._is_terminal = os.isatty(fd)
        self._line_is_open = False  # its start has been delivered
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
        left = _LARGEST_PIPE
        while left > 0 and not self._closed and (count := self._read()):
            left -= count
        self._flush()

    def resize(self, size: Sequence[int] | None) -> None:
        if size and self._is_terminal and not self._closed:
            termios.tcsetwinsize(self._fd, (size[0], size[1]))

    def close(self) -> None:
        if not self._closed:
            self.set_paused(True)
            self._closed = True
            self._flush()
            os.close(self._fd)

    def _read(self) -> int:
        try:
            chunk = os.read(self._fd, _CHUNK)
        except BlockingIOError:
            return 0
        except OSError as error:
            if error.errno != errno.EIO:  # which is how a terminal ends
                raise
            chunk = b""
        if not chunk:
            self.close()
            return 0
        lines, newline, rest = chunk.rpartition(b"\n")
        self._unfinished += lines + newline
        if newline or len(self._unfinished) > _LONGEST_LINE:
            self._flush()
        if len(chunk) >= _BULK:
            self._timer.cancel()
        self._unfinished += rest
        # What is typed at a prompt, and each frame of a progress bar, must show at once.
        if self._is_terminal and len(chunk) < _BULK and (self._line_is_open or re.search(_REDRAW, chunk)):
            self._flush()
        self._start_timer()
        return len(chunk)

    def _start_timer(self) -> None:
        if self._unfinished and not (self._paused or self._timer.callback):
            self._timer = self._loop.after(PAUSE, self._flush)

    def _flush(self) -> None:
        self._timer.cancel()
        if self._unfinished:
            text, self._unfinished = bytes(self._unfinished), bytearray()
            self._line_is_open = not text.endswith(b"\n")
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
