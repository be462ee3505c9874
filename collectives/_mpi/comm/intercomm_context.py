"""The context of an intercommunicator. It translates each call into one on the group that has both sides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..constants import ANY_SOURCE, ROOT
from ..requests.state import after

_NOTHING = np.empty(0, np.uint8)


class IntercommContext:
    """A rank in an argument is one of the remote side. The source in a result is a rank of the whole group."""

    def __init__(self, group_context: Any, size: int, remote: range) -> None:
        self._group_context, self._size, self._remote = group_context, size, remote

    def _peer(self, rank: int) -> int:
        if not 0 <= rank < len(self._remote):
            raise ValueError(f"the remote group has no rank {rank}")
        return self._remote[rank]

    def _source(self, rank: int) -> int:
        return ANY_SOURCE if rank == ANY_SOURCE else self._peer(rank)

    def send_bytes(self, name: str, data: Any, dest: int, tag: int, synchronous: bool, async_op: bool) -> Any:
        return self._group_context.send_bytes(name, data, self._peer(dest), tag, synchronous, async_op)

    def recv_bytes(self, name: str, into: Any, source: int, tag: int, async_op: bool) -> Any:
        return self._group_context.recv_bytes(name, into, self._source(source), tag, async_op)

    def sendrecv_bytes(self, name: str, data: Any, dest: int, sendtag: int, into: Any, source: int, tag: int) -> Any:
        return self._group_context.sendrecv_bytes(
            name, data, self._peer(dest), sendtag, into, self._source(source), tag
        )

    def probe_bytes(self, name: str, source: int, tag: int, block: bool) -> Any:
        return self._group_context.probe_bytes(name, self._source(source), tag, block)

    def run_bytes(self, name: str, kind: str, x: Any, out: Any, dtype: None, op: str, root: int, async_op: bool) -> Any:
        """It takes flat arrays of bytes, and no reductions."""
        if kind == "barrier":
            return self._group_context.run_bytes(name, kind, None, None, None, "", 0, async_op)
        peers = len(self._remote)
        xs = None if x is None else np.split(x, peers if kind in ("scatter", "all_to_all") else 1)
        outs = [] if out is None else np.split(out, 1 if kind in ("broadcast", "scatter") else peers)
        return self.run_byte_blocks(name, kind, xs, outs, root, async_op)

    def run_byte_blocks(self, name: str, kind: str, xs: Any, outs: Any, root: int, async_op: bool) -> Any:
        """Every collective is an all-to-all of the whole group in which most blocks are empty."""
        at_root, the_root = self._remote if root == ROOT else (), [self._peer(root)] if root >= 0 else []
        targets: Sequence[int]
        sources: Sequence[int]
        if kind in ("broadcast", "scatter"):
            targets, sources = at_root, the_root
        elif kind == "gather":
            targets, sources = the_root, at_root
        else:
            targets = sources = self._remote
        outgoing = self._spread(xs * len(targets) if xs and len(xs) == 1 else xs or (), targets)
        incoming = None if outs is None else self._spread(outs, sources)
        outcome = self._group_context.run_byte_blocks(name, "all_to_all", outgoing, incoming, 0, async_op)
        if outs is None:
            return after(outcome, lambda blocks: [blocks[source] for source in sources], async_op)
        return outcome

    def _spread(self, blocks: Sequence[Any], ranks: Sequence[int]) -> list[Any]:
        by_rank = dict(zip(ranks, blocks, strict=False))
        return [by_rank.get(rank, _NOTHING) for rank in range(self._size)]
