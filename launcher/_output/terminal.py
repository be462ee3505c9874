"""The control sequences in what ranks write to a terminal."""

import re

RESET = b"\x1b[0m"
_HIDE_CURSOR, _SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"
_VERTICAL_MOVE = rb"\n|\x1b\[([0-9]{0,9})([AF])"
_SEQUENCE = rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0-B]"
_UNFINISHED_SEQUENCE = rb"\x1b(?:\[[0-?]{0,64})?\Z"


class Screen:
    """A display of several lines redraws itself by moving up. This keeps it out of the lines of other writers."""

    def __init__(self) -> None:
        self._writer: object = None
        self._own_rows = 0  # above the cursor
        self._has_sequences = False  # so the writer may have left a colour on
        self._cursor_hidden = False

    def confine(self, text: bytes, writer: object) -> tuple[bytes, bytes]:
        """What must come before `text`, and the text as it may be shown."""
        before = b""
        if writer != self._writer:
            before = RESET * self._has_sequences
            self._writer, self._own_rows, self._has_sequences = writer, 0, False
        if b"\x1b" not in text:
            self._own_rows += text.count(b"\n")
            return before, text
        self._has_sequences = True
        if (hidden := text.rfind(_HIDE_CURSOR)) != (shown := text.rfind(_SHOW_CURSOR)):
            self._cursor_hidden = hidden > shown
        return before, re.sub(_VERTICAL_MOVE, self._move, text)

    def restoration(self) -> bytes:
        """A rank that was killed could not put these back."""
        return RESET * self._has_sequences + _SHOW_CURSOR * self._cursor_hidden

    def _move(self, match: re.Match[bytes]) -> bytes:
        if match[0] == b"\n":
            self._own_rows += 1
            return match[0]
        rows = min(int(match[1] or 1) or 1, self._own_rows)
        self._own_rows -= rows
        return b"\x1b[%d%s" % (rows, match[2]) if rows else b"\r" * (match[2] == b"F")


class Plain:
    """Takes the sequences out of one stream, which may be cut anywhere."""

    def __init__(self) -> None:
        self._rest = b""

    def __call__(self, text: bytes) -> bytes:
        text = self._rest + text
        unfinished = re.search(_UNFINISHED_SEQUENCE, text[-70:])
        self._rest = unfinished[0] if unfinished else b""
        return re.sub(_SEQUENCE, b"", text.removesuffix(self._rest))
