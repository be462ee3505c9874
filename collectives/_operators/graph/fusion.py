"""Joins AllReduce nodes into one transfer.

    a = AllReduce(x)                  f = AllReduce(x, y)
    c = Mul(a, 2)           ->        a = f[0]; b = f[1]
    b = AllReduce(y)                  c = Mul(a, 2)

Nodes are emitted in program order as far as their inputs allow. A fusable node waits in a bucket until all its kin have
joined it, or until nothing else can be emitted; so the members of a bucket never depend on each other.

All other communication, and Assign, keeps its order. An AllReduce may move ahead of another collective but never behind
one, so the order is the same on ranks that feed that collective differently. Nothing is fused across a point-to-point
call, through which one AllReduce may depend on another by way of a peer, where this graph cannot see it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from hashlib import sha256
from heapq import heappop, heappush
from math import prod
from typing import Any

import numpy as np

from .. import groups
from ..collective import GROUP_OPS, cutter
from ..dtypes import Array
from ..transfer import Pending
from .ir import COMMUNICATION, ITEM, PAIRWISE, Graph, Node, has_effect, item, rewired


def fuse_all_reduces(graph: Graph) -> Graph:
    kin_of = _kin(graph)
    if not kin_of:
        return graph
    unmet, followers = _dependencies(graph, kin_of)
    remaining = Counter(kin_of.values())
    ready = [position for position, node in enumerate(graph.nodes) if not unmet[node]]
    buckets: dict[Hashable, list[Node]] = {}
    new: dict[Node, Node] = {}
    nodes: list[Node] = []

    def emit(members: list[Node]) -> None:
        if len(members) == 1:
            new[members[0]] = rewired(members[0], new)
        else:
            nodes.append(fused := _fused(members, new))
            for index, member in enumerate(members):
                new[member] = rewired(member, new, op=ITEM, **item(index))
                new[member].inputs = (fused,)
        for member in members:
            nodes.append(new[member])
            for position in followers[member]:
                unmet[graph.nodes[position]] -= 1
                if not unmet[graph.nodes[position]]:
                    heappush(ready, position)

    position_of = {node: position for position, node in enumerate(graph.nodes)}

    def flush(kin: Hashable) -> None:
        emit(sorted(buckets.pop(kin), key=position_of.__getitem__))

    while ready or buckets:
        if not ready:
            flush(min(buckets, key=lambda kin: min(map(position_of.__getitem__, buckets[kin]))))
        elif (node := graph.nodes[heappop(ready)]) not in kin_of:
            emit([node])
        else:
            buckets.setdefault(kin := kin_of[node], []).append(node)
            remaining[kin] -= 1
            if not remaining[kin]:
                flush(kin)
    return Graph(nodes)


def _kin(graph: Graph) -> dict[Node, Hashable]:
    """For each AllReduce that might travel with another, what they must share."""
    kin_of: dict[Node, Hashable] = {}
    fences = 0
    for node in graph.nodes:
        fences += node.op in PAIRWISE
        if node.op == "AllReduce" and node.attrs["fusion"]:
            kin_of[node] = groups.find(node.attrs["group"]), node.attrs["op"], node.dtype, node.attrs["fusion"], fences
    counts = Counter(kin_of.values())
    return {node: kin for node, kin in kin_of.items() if counts[kin] > 1}


def _dependencies(graph: Graph, fusable: dict[Node, Hashable]) -> tuple[dict[Node, int], dict[Node, list[int]]]:
    """How many nodes each must follow, and the positions of those that must follow it."""
    unmet: dict[Node, int] = {}
    followers: dict[Node, list[int]] = defaultdict(list)
    last_effect: list[Node] = []
    last_fence: list[Node] = []
    recent: list[Node] = []  # the fusable nodes since the last other communication
    for position, node in enumerate(graph.nodes):
        leaders = set(node.inputs)
        if node in fusable:
            leaders.update(last_fence)
            recent.append(node)
        elif has_effect(node):
            leaders.update(last_effect)
            last_effect = [node]
            if node.op in COMMUNICATION:
                leaders.update(recent)
                recent = []
            if node.op in PAIRWISE:
                last_fence = [node]
        unmet[node] = len(leaders)
        for leader in leaders:
            followers[leader].append(position)
    return unmet, followers


def _fused(members: list[Node], new: dict[Node, Node]) -> Node:
    first = members[0]
    inputs = tuple(new[member.inputs[0]] for member in members)
    shapes, dtypes = tuple(member.shape for member in members), tuple(member.dtype for member in members)
    kernel = _kernel(first, shapes)
    return Node(f"Fused{first.name}", first.op, inputs, shapes, dtypes, None, dict(first.attrs), first.site, kernel)


def _kernel(first: Node, shapes: tuple[Any, ...]) -> Callable[..., Pending]:
    members, op = groups.find(first.attrs["group"]), GROUP_OPS[first.attrs["op"]]
    cut = cutter([prod(shape) for shape in shapes])

    # Group compares only the total size. So a hash of the shapes travels along, as ones and zeros and their opposites:
    # the places that hold the op's neutral value keep it only if every member has the same hash.
    bits = np.unpackbits(np.frombuffer(sha256(repr(shapes).encode()).digest()[:4], np.uint8))
    seal = np.concatenate([bits, 1 - bits]).astype(first.dtype)
    neutral = int(op in ("prod", "min"))
    witnesses = np.flatnonzero(seal == neutral) - len(seal)

    def finish(total: Array) -> list[Array]:
        if (total[witnesses] != neutral).any():
            raise members.mismatch(
                f"AllReduce at {first.site}: the members of {members} fused tensors of different shapes. "
                f"Those of rank {members.rank} are {', '.join(map(str, shapes))}.\n"
                "AllReduce needs the same shape on every rank.",
                range(members.size),
            )
        return [piece.reshape(shape) for piece, shape in zip(cut(total), shapes, strict=True)]

    def start(*arrays: Array, async_op: bool) -> Pending:
        joined = np.concatenate([*arrays, seal], axis=None)
        return Pending(members.group.all_reduce(joined, op, out=joined, async_op=async_op), finish)

    return start
