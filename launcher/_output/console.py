"""The launcher's own standard output and error. A thread writes them, so that a slow reader delays no decision."""

import os
import select
import termios
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from .._loop import Loop
from .terminal import Screen

STDOUT, STDERR = 1, 2
_FULL = 4 << 20  # bytes of backlog at which the ranks are made to wait


def terminal_sizes() -> list[tuple[int, int] | None]:
    """The rows and columns of stdout and of stderr, or None for one that is no terminal."""
    return [termios.tcgetwinsize(stream) if os.isatty(stream) else None for stream in (STDOUT, STDERR)]


class Console:
    def __init__(
        self, loop: Loop, on_full: Callable[[bool], object], on_error: Callable[[int, OSError], object]
    ) -> None:
        self.backlog = 0
        self._loop, self._on_full, self._on_error = loop, on_full, on_error
        self._full = False
        self._queue: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
        shared = os.path.samestat(os.fstat(STDOUT), os.fstat(STDERR))
        self._screens = {STDOUT: STDOUT, STDERR: STDOUT if shared else STDERR}
        self._unfinished: dict[int, object] = {}  # who left a screen's last line open
        self._terminals = {screen: Screen() for screen in self._screens.values() if os.isatty(screen)}
        threading.Thread(target=self._write_forever, name="collectives-console", daemon=True).start()

    def write(self, stream: int, text: bytes, writer: object = None, tag: bytes = b"") -> None:
        """Two writers never share a line. `tag` goes before each line."""
        if not text:
            return
        screen = self._screens[stream]
        unfinished = screen in self._unfinished
        continues = unfinished and self._unfinished.pop(screen) == writer
        if not text.endswith(b"\n"):
            self._unfinished[screen] = writer
        before = b""
        if screen in self._terminals:
            before, text = self._terminals[screen].confine(text, writer)
        if tag:
            text = (b"" if continues else tag) + text[:-1].replace(b"\n", b"\n" + tag) + text[-1:]
        if unfinished and not continues:
            before += b"\n"
        self._put(stream, before + text)

    def say(self, text: str) -> None:
        self.write(STDERR, f"{text}\n".encode(errors="backslashreplace"))

    def restore(self) -> None:
        for screen, terminal in self._terminals.items():
            self._put(screen, terminal.restoration())

    def _put(self, stream: int, text: bytes) -> None:
        self._queue.put((stream, text))
        self._count(len(text))

    def _count(self, change: int) -> None:
        self.backlog += change
        if (full := self.backlog > (_FULL // 2 if self._full else _FULL)) != self._full:
            self._full = full
            self._on_full(full)

    def _write_forever(self) -> None:
        broken = set()
        while True:
            stream, text = self._queue.get()
            rest = memoryview(text)
            while rest and stream not in broken:
                try:
                    rest = rest[os.write(stream, rest) :]
                except BlockingIOError:  # whoever shares the stream has made it non-blocking
                    select.select([], [stream], [])
                except OSError as error:
                    broken.add(stream)
                    self._loop.post(partial(self._on_error, stream, error))
            self._loop.post(partial(self._count, -len(text)))
