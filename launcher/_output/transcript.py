"""What becomes of the ranks' output: tags, log files, and an order that leaves a failure's cause for last."""

import os
import re
from collections import defaultdict

from collectives._control.wording import name_ranks

from .._errors import LaunchError
from .._loop import Loop, Timer
from .console import STDERR, STDOUT, Console
from .terminal import Plain

# How an error begins: a traceback, a script's SyntaxError, which has no such heading, or a message of our own.
_ERROR = rb'Traceback \(most recent call last\):\n|^  File \S*".*, line \S+\n|^collectives: '
_HOLD_SECONDS = 1.0  # a rank that lives this long after a traceback has handled the exception,
_EXIT_SECONDS = 5.0  # unless it has said that it is dying: large libraries take long to shut down
_MOST_HELD = 1 << 20
_LONGEST_QUOTE = 500


class Logs:
    """One file for each rank. As with `tee`, a file that cannot be written stops nothing, but fails the command."""

    def __init__(self, console: Console, folder: str) -> None:
        self.failed = False
        self._console, self._folder = console, folder
        self._terminals = set(filter(os.isatty, (STDOUT, STDERR)))
        self._plain: defaultdict[tuple[int, int], Plain] = defaultdict(Plain)
        self._files: dict[int, int | None] = {}
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise LaunchError(f"cannot make the log folder {folder}: {error.strerror}") from None

    def write(self, rank: int, stream: int, text: bytes) -> None:
        if stream in self._terminals:
            text = self._plain[rank, stream](text)
        path = os.path.join(self._folder, f"rank-{rank}.log")
        try:
            if rank not in self._files:
                self._files[rank] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            while text and (fd := self._files[rank]) is not None:
                text = text[os.write(fd, text) :]
        except OSError as error:
            self._files[rank] = None
            self.failed = True
            self._console.say(f"collectives: cannot write {path}: {error.strerror}. The job goes on without this log.")


class Transcript:
    """Shows output at once, except from an error on: that waits until it is known whose error comes last."""

    def __init__(self, loop: Loop, console: Console, tagged: bool, log_folder: str | None) -> None:
        self.logs = None if log_folder is None else Logs(console, log_folder)
        self._loop, self._console, self._tagged = loop, console, tagged
        self._held: dict[int, bytearray] = {}
        self._timers: defaultdict[int, Timer] = defaultdict(Timer)
        self._last_shown: dict[int, bytes] = {}  # each rank's latest piece of stderr
        self._dying: set[int] = set()

    def started(self, ranks: list[int]) -> None:
        self._last_shown.clear()
        self._dying.clear()
        for rank in ranks if self.logs else ():
            self.write(rank, STDERR, b"")  # a silent rank has a log too

    def write(self, rank: int, stream: int, data: bytes) -> None:
        if self.logs:
            self.logs.write(rank, stream, data)
        if stream == STDERR and rank not in self._held and (found := re.search(_ERROR, data, re.MULTILINE)):
            start = data.rfind(b"\n", 0, found.start()) + 1
            self._show(rank, stream, data[:start])
            self._held[rank], data = bytearray(), data[start:]
            self._timers[rank] = self._loop.after(_HOLD_SECONDS, lambda: self._outlived_error(rank))
        if stream == STDERR and rank in self._held:
            self._held[rank] += data
            if len(self._held[rank]) > _MOST_HELD:
                self._release(rank)
        else:
            self._show(rank, stream, data)

    def dying(self, ranks: list[int]) -> None:
        """These ranks are exiting with an uncaught exception."""
        self._dying.update(ranks)

    def exited(self, rank: int, code: int) -> None:
        self._timers[rank].cancel()
        if code == 0:
            self._release(rank)

    def lost(self, ranks: list[int], text: str) -> None:
        """The job goes on without these ranks."""
        for rank in ranks:
            self._release(rank)
        self._console.say(text)

    def conclude(self, text: str = "", cause: int | None = None, crashed: bool = False) -> None:
        """End an attempt. `text` explains it; the error of the rank `cause` comes last, unless a signal ended it."""
        ranks_by_error = defaultdict(list)
        for rank in sorted(self._held, key=lambda rank: (rank != cause, rank)):
            ranks_by_error[bytes(self._held[rank])].append(rank)
        for first, *alike in reversed(ranks_by_error.values()):
            if alike:
                self._console.say(f"collectives: the error of rank {first} is also that of {name_ranks(alike)}.")
            for rank in alike:
                self._held[rank].clear()
            for rank in (first, *alike):
                if rank != cause or crashed:
                    self._release(rank)
        if text:
            self._console.say(text)
        if cause is not None and not crashed:
            self._show_error(cause)

    def _outlived_error(self, rank: int) -> None:
        if rank in self._dying:
            self._timers[rank] = self._loop.after(_EXIT_SECONDS, lambda: self._release(rank))
        else:
            self._release(rank)

    def _show_error(self, rank: int) -> None:
        if rank in self._held:
            self._release(rank)
        elif shown := self._last_shown.get(rank, b"").rstrip():
            line = shown.splitlines()[-1][-_LONGEST_QUOTE:].decode(errors="replace")
            self._console.say(f"The last line that rank {rank} wrote to stderr: {line}")

    def _release(self, rank: int) -> None:
        self._timers[rank].cancel()
        self._show(rank, STDERR, bytes(self._held.pop(rank, b"")))

    def _show(self, rank: int, stream: int, data: bytes) -> None:
        if stream == STDERR and data.strip():
            self._last_shown[rank] = data
        self._console.write(stream, data, rank, b"[%d] " % rank if self._tagged else b"")
