"""What `breakpoint()` calls under our launcher, which lends its standard input to one rank at a time.

The debugger connects to its agent at each stop, and hangs up as the program runs on. A packet starts with its kind.
"""

import io
import os
import socket
import sys
from typing import Any

ADDRESS_VARIABLE = "_COLLECTIVES_DEBUGGER"  # the rank, and the name of the agent's socket
RANK, OUTPUT, READ = b"r", b"o", b"?"  # to the agent
GRANTED, LINE, READ_OWN_STDIN = b"g", b"l", b"s"  # to the debugger
LONGEST_PACKET = 1 << 16


class _Prompt(io.TextIOBase):
    """The debugger's input and output."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._agent: socket.socket | None = None

    def acquire(self) -> None:
        """Wait for this rank's turn. With no agent to ask, the process's own streams serve."""
        rank, _, name = os.environ.get(ADDRESS_VARIABLE, "").partition(" ")
        self._agent = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._agent.settimeout(None)
        try:
            self._agent.connect(f"\0{name}")
            self._agent.send(RANK + rank.encode())
            self._agent.recv(len(GRANTED))
        except OSError:
            self.release()

    def release(self) -> None:
        if self._agent:
            self._agent.close()
        self._agent = None

    def write(self, text: str) -> int:
        if not self._agent:
            return sys.stdout.write(text)
        data = text.encode(errors="backslashreplace")
        for start in range(0, len(data), LONGEST_PACKET - 1):
            self._agent.send(OUTPUT + data[start : start + LONGEST_PACKET - 1])
        return len(text)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        if self._agent:
            self._agent.send(READ)
            if (packet := self._agent.recv(LONGEST_PACKET)) != READ_OWN_STDIN:
                return packet[1:].decode(errors="replace")
        return sys.stdin.readline()


def set_trace(*, header: str | None = None, commands: list[str] | None = None) -> None:
    import pdb

    prompt: Any = _Prompt()

    class Debugger(pdb.Pdb):
        def interaction(self, *stop: Any) -> None:
            nonlocal header
            try:
                prompt.acquire()
                if header is not None:
                    self.message(header)
                header = None
                super().interaction(*stop)
            finally:
                prompt.release()

    debugger = Debugger(stdin=prompt, stdout=prompt, nosigint=True)
    debugger.rcLines += commands or []
    debugger.set_trace(sys._getframe(1))
