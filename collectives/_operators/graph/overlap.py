"""Orders nodes so that communication overlaps with computing.

The executor starts a transfer at its node, and awaits it at the first node that needs it. This pass starts each
transfer as soon as its inputs exist, and puts independent nodes ahead of one that would have to wait.

A node waits only when every node before it in the given order has started. So the new order cannot deadlock unless the
given one does.
"""

from collections import Counter, defaultdict
from heapq import heappop, heappush
from math import prod

from ..ir.graph import Graph
from ..ir.nodes import COMMUNICATION, CONSTANT, INPUT, ITEM, OUTPUT, PARAMETER, Node, has_effect

# Results that are computed ahead of their turn hold memory, so we stop once both limits are reached.
MAX_AHEAD, MAX_BYTES_AHEAD = 4, 16 << 20

# These cost nothing, and are put just before their first use.
_FREE = (INPUT, CONSTANT, PARAMETER, ITEM)


def overlap(graph: Graph) -> Graph:
    """The same nodes in a better order. Communication and Assign nodes keep their order among themselves."""
    return Graph(_Order([node for node in graph.nodes if node.op not in _FREE]).build())


def _sources(node: Node) -> tuple[Node, ...]:
    """The nodes whose work `node` needs, each once."""
    producers = [value.inputs[0] if value.op == ITEM else value for value in node.inputs]
    return tuple({producer for producer in producers if producer.op not in _FREE})


def _bytes(node: Node) -> int:
    parts = zip(node.shape, node.dtype, strict=True) if isinstance(node.dtype, tuple) else [(node.shape, node.dtype)]
    return sum(prod(shape) * dtype.itemsize for shape, dtype in parts)


class _Order:
    """Goes through the nodes in turn. `missing` counts a node's sources that have not run, or are still in flight."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.sources = {node: _sources(node) for node in nodes}
        self.missing = {node: len(sources) for node, sources in self.sources.items()}
        self.users: dict[Node, list[int]] = defaultdict(list)
        for position, node in enumerate(nodes):
            for source in self.sources[node]:
                self.users[source].append(position)
        self.uses_left = Counter({node: len(users) for node, users in self.users.items()})
        self.effects = [node for node in reversed(nodes) if has_effect(node)]  # reversed, so that `pop` takes the next
        self.ready = [position for position, node in enumerate(nodes) if not self.missing[node]]
        self.outputs = {node.inputs[0] for node in nodes if node.op == OUTPUT}  # these are kept in any case
        self.in_flight: set[Node] = set()
        self.ahead: set[Node] = set()
        self.bytes_ahead = 0
        self.order: dict[Node, None] = {}

    def build(self) -> list[Node]:
        self._start_effects()
        for node in self.nodes:
            while node not in self.order and self.missing[node] and self._run_one_ahead():
                pass
            if node not in self.order:
                for source in self.in_flight.intersection(self.sources[node]):
                    self.in_flight.remove(source)
                    self._arrived(source)
                self._emit(node)
                self._start_effects()
            self._not_ahead(node)
        return list(self.order)

    def _start_effects(self) -> None:
        while self.effects and not self.missing[self.effects[-1]]:
            self._emit(self.effects[-1])

    def _run_one_ahead(self) -> bool:
        while self.ready and (len(self.ahead) < MAX_AHEAD or self.bytes_ahead < MAX_BYTES_AHEAD):
            node = self.nodes[heappop(self.ready)]
            if node not in self.order and not has_effect(node):
                self._emit(node)
                if self.uses_left[node] and node not in self.outputs:
                    self.ahead.add(node)
                    self.bytes_ahead += _bytes(node)
                self._start_effects()
                return True
        return False

    def _not_ahead(self, node: Node) -> None:
        if node in self.ahead:
            self.ahead.remove(node)
            self.bytes_ahead -= _bytes(node)

    def _emit(self, node: Node) -> None:
        self.order.update((value, None) for value in node.inputs if value.op in _FREE)
        self.order[node] = None
        for source in self.sources[node]:
            self.uses_left[source] -= 1
            if not self.uses_left[source]:
                self._not_ahead(source)
        if has_effect(node):
            self.effects.pop()
        if node.op in COMMUNICATION:
            self.in_flight.add(node)
        else:
            self._arrived(node)

    def _arrived(self, node: Node) -> None:
        for position in self.users[node]:
            self.missing[self.nodes[position]] -= 1
            if not self.missing[self.nodes[position]]:
                heappush(self.ready, position)
