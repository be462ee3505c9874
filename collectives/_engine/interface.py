"""What the library asks of an engine, apart from the calls on a group, which come through `_core.entry`.

Ranks count over the whole job.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Protocol

from numpy.typing import NDArray

Array = NDArray[Any]
# The fault, the peer at fault or -1, and the number of the collective at fault or 0.
EngineFailure = tuple[int, int, int]

WILDCARD = -1  # as a source or a tag
LARGEST_TAG = 2**31 - 1  # larger ones are the receipts of synchronous sends
HALF_FLOATS = ("float16", "bfloat16")  # these fold in float32
LONGEST_TYPE_HEADER = 8192
HISTORY = 1024  # how many runs of identical calls a group remembers


class Fault(IntEnum):
    """Why an operation failed. `enum fault` in native/core/engine.h has the same numbers."""

    MISMATCH = 1  # a frame disagrees with our call
    BUFFER_MISMATCH = 2  # the arriving type header is not the one expected
    LOST = 3
    PEER_REVOKED = 4  # the peer revoked the group
    NO_MEMORY = 5
    REVOKED = 6  # we revoked the group, or cancelled the operation


class Engine(Protocol):
    def wait(self, requests: Sequence[Any], seconds: float, fresh: bool) -> bool:
        """Make progress until one of these `RequestState`s is finished, and say whether one is.

        Only a `fresh` wait starts by spinning.
        """

    def snapshot(self) -> tuple[int, list[int], list[list[int]], list[list[int]]]:
        """`moves`, the ranks that unfinished collectives need, `sent` and `taken`: see `records.Snapshot`."""

    def lose(self, rank: int) -> None: ...

    def drain(self, seconds: float) -> bool:
        """Take no more part in anything, and say whether all that we sent is safely on its way."""

    def stop(self) -> None: ...
