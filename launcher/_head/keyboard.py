"""Who gets the launcher's standard input: a debugger that has the prompt, or else a rank 0 on another host."""

import errno
import os
import signal
from collections.abc import Callable
from typing import NamedTuple

from collectives._debugger import LONGEST_PACKET

from .. import _messages as messages
from .._connection import Connection
from .._loop import Loop, Timer

# A rank that steps returns the prompt, since its next line may wait for another rank. If it is quick, it gets it back.
_STEP_SECONDS = 0.3


class _Stop(NamedTuple):
    agent: Connection
    number: int
    rank: int


class Keyboard:
    def __init__(self, loop: Loop, announce: Callable[[int], object]) -> None:
        self._loop, self._announce = loop, announce
        self._hungry: Connection | None = None
        self._waiting: list[_Stop] = []
        self._holder: _Stop | None = None
        self._last_rank: int | None = None
        self._reserved = Timer()  # while it runs, only the last rank may have the prompt
        self._line: bytearray | None = None  # what has come of the line that the holder waits for

    def hear(self, agent: Connection, request: messages.InputRequest) -> None:
        match request:
            case messages.InputWanted():
                self._hungry = agent
            case messages.PromptWanted(stop, rank):
                self._waiting.append(_Stop(agent, stop, rank))
                self._grant()
            case messages.LineWanted(stop) if self._holder and self._holder[:2] == (agent, stop):
                self._line = bytearray()
            case messages.PromptReturned(stop):
                self._take_back(agent, stop)
        self._listen()

    def _take_back(self, agent: Connection, stop: int) -> None:
        self._waiting = [other for other in self._waiting if other[:2] != (agent, stop)]
        if self._holder and self._holder[:2] == (agent, stop):
            self._holder = self._line = None
            self._reserved = self._loop.after(_STEP_SECONDS, self._grant)
            self._listen()

    def _grant(self) -> None:
        eligible = [stop for stop in self._waiting if not self._reserved.callback or stop.rank == self._last_rank]
        if eligible and not self._holder:
            self._holder = stop = eligible[0]
            self._waiting.remove(stop)
            self._reserved.cancel()
            if stop.rank != self._last_rank:
                self._announce(stop.rank)
            self._last_rank = stop.rank
            stop.agent.send(messages.GrantPrompt(stop.number))
            self._watch_holder(stop)
            self._listen()

    def _watch_holder(self, stop: _Stop) -> None:
        """A host that is lost cannot return the prompt."""
        if stop.agent.closed:
            self._take_back(stop.agent, stop.number)
        elif stop is self._holder:
            self._loop.after(1, lambda: self._watch_holder(stop))

    def _listen(self) -> None:
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in the background, reading the terminal must not stop us
        feeds_rank_0 = self._hungry and not (self._holder and self._holder.rank)
        self._loop.on_readable(0, self._read if self._line is not None or feeds_rank_0 else None)

    def _read(self) -> None:
        self._loop.on_readable(0, None)
        try:
            data = os.read(0, 1 << 16 if self._line is None else 1)  # what follows a line is not the debugger's
        except OSError as error:
            if error.errno in (errno.EIO, errno.EAGAIN):
                self._loop.after(0.5, self._listen)
                return
            data = b""
        if self._holder and self._line is not None:
            self._line += data
            if data in (b"", b"\n") or len(self._line) == LONGEST_PACKET - 1:
                self._holder.agent.send(messages.Line(self._holder.number, bytes(self._line)))
                self._line = None
        elif self._hungry:
            self._hungry.send(messages.Input(data))
            self._hungry = None
        self._listen()
