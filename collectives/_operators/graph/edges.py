"""Carries the edges of split graphs between processes."""

from collections import Counter
from functools import cache
from typing import Any

import numpy as np

from ... import Group, MismatchError
from ..._core.sites import call_site
from ..basics.dtypes import Array
from ..communication import groups
from ..communication.point_to_point import MAX_TAG
from ..communication.transfer import Pending, token
from ..ir.nodes import Label, Node

HANDSHAKE_TAG = 0
_runs_with: Counter[int] = Counter()  # how many runs of split graphs have had an edge to each process


@cache
def _group() -> Group:
    everyone = groups.world().everyone
    return everyone.subgroup(range(everyone.size), name="edges")


def _tag(peer: int) -> int:
    """Each run has its own tag, so that what a failed run left behind reaches no later one."""
    return 1 + _runs_with[peer] % MAX_TAG


def handshake(peers: dict[int, Label], fingerprint: str) -> None:
    """Start a run: exchange the graph's hash with each process at the far end of an edge, before any value."""
    group, site = _group(), call_site()
    ours = np.frombuffer(f"{fingerprint} {site}".encode(errors="replace"), np.uint8)
    _runs_with.update(peers.keys())
    requests = [group.isend(ours, peer, HANDSHAKE_TAG) for peer in peers]
    replies = [group.irecv(peer, HANDSHAKE_TAG) for peer in peers]
    for (peer, label), reply in zip(peers.items(), replies, strict=True):
        theirs, _, their_site = reply.wait().tobytes().decode().partition(" ")
        if theirs != fingerprint:
            raise _mismatch({group.rank: (groups.here(), site, fingerprint), peer: (label, their_site, theirs)})
    for request in requests:
        request.wait()


def _mismatch(runs: dict[int, tuple[Label, str, str]]) -> MismatchError:
    """The text is the same on both processes, so that the launcher prints it once."""
    rows = "".join(f"  {label}  {site}  graph {digest[:12]}\n" for _, (label, site, digest) in sorted(runs.items()))
    return MismatchError(
        f"two processes run different graphs.\n{rows}"
        "Every process must record the same operators, labels, shapes, dtypes and constants.\n"
        "Compare cell.compile(*inputs).to_dot() on both, and seed any random constants.",
        runs,
    )


def kernel_for(node: Node) -> Any:
    """The kernel of an edge's Send or Recv. Both ends go through their transfers in the same order."""
    peer = groups.process_index(node.attrs["peer"])

    def send(array: Array, async_op: bool) -> Pending:
        return Pending(_group().isend(array, peer, _tag(peer)), token)

    def receive(async_op: bool) -> Pending:
        return Pending((_group().irecv if async_op else _group().recv)(peer, _tag(peer)))

    return send if node.inputs else receive
