"""Joins AllReduce nodes into one transfer.

    a = AllReduce(x)                  f = AllReduce(x, y)
    c = Mul(a, 2)           ->        a = f[0]; b = f[1]
    b = AllReduce(y)                  c = Mul(a, 2)

Nodes are emitted in program order as far as their inputs allow. A fusable node waits in a bucket until all nodes with
its key have joined it, or until nothing else can be emitted. So the members of a bucket never depend on each other.

Each rank fuses by itself, and dependencies may differ between ranks. Three rules keep that from mixing up values:

- Transfers start in the program order of their first members. Assigns keep their order too.
- A fused transfer carries a checksum, by which ranks notice that they have put different members into it.
- Nothing is fused across a point-to-point call, through which one AllReduce may depend on another by way of a peer.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from hashlib import sha256
from heapq import heappop, heappush
from itertools import count
from math import prod
from typing import Any

import numpy as np

from ..basics.dtypes import Array
from ..communication import groups
from ..communication.collective import GROUP_OPS, cutter
from ..communication.transfer import Pending
from ..ir.graph import Graph, rewired
from ..ir.nodes import COMMUNICATION, ITEM, POINT_TO_POINT, Node, has_effect, item


def fuse_all_reduces(graph: Graph) -> Graph:
    key_of = _keys(graph)
    if not key_of:
        return graph
    unmet, successors = _dependencies(graph, key_of)
    numbers = _numbers(graph)
    remaining = Counter(key_of.values())
    ready = [position for position, node in enumerate(graph.nodes) if not unmet[node]]
    unstarted = deque(node for node in graph.nodes if node.op in COMMUNICATION)
    buckets: dict[Hashable, list[Node]] = {}
    new: dict[Node, Node] = {}
    nodes: list[Node] = []

    def emit(members: list[Node]) -> None:
        if len(members) == 1:
            new[members[0]] = rewired(members[0], new)
        else:
            nodes.append(fused := _fused(members, new, numbers))
            for index, member in enumerate(members):
                new[member] = rewired(member, new, op=ITEM, **item(index))
                new[member].inputs = (fused,)
        for member in members:
            nodes.append(new[member])
            for position in successors[member]:
                unmet[graph.nodes[position]] -= 1
                if not unmet[graph.nodes[position]]:
                    heappush(ready, position)
        while unstarted and unstarted[0] in new:
            unstarted.popleft()

    while ready or buckets:
        due = key_of.get(unstarted[0]) if unstarted else None
        if due in buckets and not (ready and remaining[due]):
            emit(sorted(buckets.pop(due), key=numbers.__getitem__))
        elif (node := graph.nodes[heappop(ready)]) in key_of:
            buckets.setdefault(key_of[node], []).append(node)
            remaining[key_of[node]] -= 1
        else:
            emit([node])
    return Graph(nodes)


def _numbers(graph: Graph) -> dict[Node, int]:
    """Each AllReduce's place among those of its group."""
    counters: dict[groups.NamedGroup, count[int]] = defaultdict(count)
    return {node: next(counters[groups.find(node.attrs["group"])]) for node in graph.nodes if node.op == "AllReduce"}


def _keys(graph: Graph) -> dict[Node, Hashable]:
    """The key of each AllReduce that might be fused with another. Only those with equal keys can be."""
    key_of: dict[Node, Hashable] = {}
    fences = 0
    for node in graph.nodes:
        fences += node.op in POINT_TO_POINT
        if node.op == "AllReduce" and node.attrs["fusion"]:
            key_of[node] = groups.find(node.attrs["group"]), node.attrs["op"], node.dtype, node.attrs["fusion"], fences
    counts = Counter(key_of.values())
    return {node: key for node, key in key_of.items() if counts[key] > 1}


def _dependencies(graph: Graph, fusable: dict[Node, Hashable]) -> tuple[dict[Node, int], dict[Node, list[int]]]:
    """How many nodes each must follow, and the positions of those that must follow it."""
    unmet: dict[Node, int] = {}
    successors: dict[Node, list[int]] = defaultdict(list)
    last_effect: list[Node] = []
    last_fence: list[Node] = []
    recent: list[Node] = []  # the fusable nodes since the last other communication
    for position, node in enumerate(graph.nodes):
        predecessors = set(node.inputs)
        if node in fusable:
            predecessors.update(last_fence)
            recent.append(node)
        elif has_effect(node):
            predecessors.update(last_effect)
            last_effect = [node]
            if node.op in COMMUNICATION:
                predecessors.update(recent)
                recent = []
            if node.op in POINT_TO_POINT:
                last_fence = [node]
        unmet[node] = len(predecessors)
        for predecessor in predecessors:
            successors[predecessor].append(position)
    return unmet, successors


def _fused(members: list[Node], new: dict[Node, Node], numbers: dict[Node, int]) -> Node:
    first = members[0]
    inputs = tuple(new[member.inputs[0]] for member in members)
    shapes, dtypes = tuple(member.shape for member in members), tuple(member.dtype for member in members)
    kernel = _kernel(first, shapes, [numbers[member] - numbers[first] for member in members])
    return Node(f"Fused{first.name}", first.op, inputs, shapes, dtypes, None, dict(first.attrs), first.site, kernel)


def _kernel(first: Node, shapes: tuple[Any, ...], offsets: list[int]) -> Callable[..., Pending]:
    members, op = groups.find(first.attrs["group"]), GROUP_OPS[first.attrs["op"]]
    cut = cutter([prod(shape) for shape in shapes])

    # Group compares only the total size. So a hash of the members' shapes and offsets is reduced along with the data,
    # as its bits followed by their complements. The places that hold the op's neutral value here still hold it after
    # the reduction only if every rank has the same hash.
    bits = np.unpackbits(np.frombuffer(sha256(repr((shapes, offsets)).encode()).digest()[:4], np.uint8))
    checksum = np.concatenate([bits, 1 - bits]).astype(first.dtype)
    neutral = int(op in ("prod", "min"))
    neutral_places = np.flatnonzero(checksum == neutral) - len(checksum)

    def finish(total: Array) -> list[Array]:
        if (total[neutral_places] != neutral).any():
            raise members.mismatch(
                f"AllReduce at {first.site}: the members of {members} fused different calls, or tensors of different "
                f"shapes. Rank {members.rank} fused the group's AllReduces {offsets}, counting from this one, "
                f"with shapes {', '.join(map(str, shapes))}.\n"
                "AllReduce needs the same shape on every rank. If one call depends on another on some ranks only, "
                "give the two different fusion values.",
                range(members.size),
            )
        return [piece.reshape(shape) for piece, shape in zip(cut(total), shapes, strict=True)]

    def start(*arrays: Array, async_op: bool) -> Pending:
        joined = np.concatenate([*arrays, checksum], axis=None)
        return Pending(members.group.all_reduce(joined, op, out=joined, async_op=async_op), finish)

    return start
