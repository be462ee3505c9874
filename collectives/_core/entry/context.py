"""What the entry offers for one group."""

from collections.abc import Callable
from typing import Any, Protocol

from ..._engine.interface import EngineFailure
from .labels import Label, Signature
from .request_state import RequestState
from .routes import Content, Planner

Then = Callable[[Any], Any]
# Consecutive collectives that are alike: the first one's number, how many, and their check, signature and place.
Run = tuple[int, int, int, Signature, Any, int]


class Context(Protocol):
    """A call returns its result, or with `async_op` a `Request`. All arguments are positional.

    A bad argument raises before anything is sent. Once an exception has left a blocking call, its memory is the user's.
    """

    @property
    def planner(self) -> Planner: ...

    @property
    def failure(self) -> EngineFailure | None: ...

    # A `label` replaces the collective's own in the checks and in reports. The result is passed through the function
    # `then`. `fills_out` says that `then` writes the user's `out`, and so must run even if nobody waits.

    def collective(
        self,
        kind: str,
        x: Any,
        op: Any,
        root: Any,
        out: Any,
        async_op: Any,
        label: Label | None = None,
        then: Then | None = None,
        fills_out: bool = False,
        /,
    ) -> Any: ...

    def blocks(
        self,
        name: str,
        kind: str,
        content: Content,
        x: Any,
        root: Any,
        out: Any,
        async_op: Any,
        label: Label | None = None,
        then: Then | None = None,
        fills_out: bool = False,
        /,
    ) -> Any:
        """Moves objects, or arrays of any shapes and dtypes, as the collective `kind` moves its blocks."""

    def send(self, name: str, content: Content, x: Any, dest: Any, tag: Any, async_op: Any, /) -> Any: ...

    def recv(
        self, name: str, content: Content, source: Any, tag: Any, out: Any, status: Any, async_op: Any, /
    ) -> Any: ...

    def sendrecv(self, name: str, x: Any, dest: Any, source: Any, tag: Any, out: Any, /) -> Any: ...

    def probe(self, name: str, source: Any, tag: Any, block: Any, /) -> Any: ...

    # The same on bytes, for layers with rules of their own. A buffer is contiguous, and -1 is the wildcard.

    def run_bytes(
        self, name: str, kind: str, x: Any, out: Any, dtype: Any, op: str, root: int, async_op: Any, /
    ) -> Any:
        """Ranks agree on the bytes, or in a reduction on count, `dtype` and `op`. `out` may be longer than needed."""

    def run_byte_blocks(self, name: str, kind: str, xs: Any, outs: Any, root: int, async_op: Any, /) -> Any:
        """Both are lists. A block may be shorter than its `out`. Without `outs`, it returns a list of new buffers.

        A block of `xs` may be a list of flat memoryviews, which travel as if they were joined.
        """

    def send_bytes(self, name: str, data: Any, dest: int, tag: int, synchronous: Any, async_op: Any, /) -> Any:
        """A `synchronous` send is done only once it has been received."""

    def recv_bytes(self, name: str, into: Any, source: int, tag: int, async_op: Any, /) -> Any:
        """The result is a `Received`. A message that is too long is consumed, and leaves `into` as it was."""

    def sendrecv_bytes(
        self, name: str, data: Any, dest: int, sendtag: int, into: Any, source: int, tag: int, /
    ) -> Any: ...

    def probe_bytes(self, name: str, source: int, tag: int, block: Any, /) -> Any: ...

    # The group's state. Ranks here count over the whole job.

    def retained(self) -> list[RequestState]:
        """The requests that go on even if the user has dropped them, in the order in which they started."""

    def departure(self, rank: int, /) -> int:
        """The fault that keeps any more messages from coming from `rank`, or 0."""

    def history(self) -> tuple[int, int, list[Run]]:
        """How many collectives were started, a running hash of their checks, and the latest of them."""

    def revoke(self) -> None:
        """Fail what is unfinished, drop what comes, and tell the members, behind all that we sent them."""

    def close(self) -> None: ...
