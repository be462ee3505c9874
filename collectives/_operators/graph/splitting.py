"""Cuts a graph with labels into one part for each process.

    whole                             (0, MS_SERVER)         (0, MS_WORKER)
    x = Input                         x = Recv               x = Input; Send(x)
    y = MatMul(x, w) on the server    y = MatMul(x, w)
    Output(y)                         Send(y)                y = Recv; Output(y)

Both ends of a transfer stand at the producer's place in the whole graph's order, and a Send never holds up its process.
So the earliest unfinished node of the whole graph can always run, and no placement deadlocks.
"""

from collections import defaultdict
from hashlib import sha256
from typing import Any

import numpy as np

from ..basics.errors import blamed
from ..communication.transfer import TOKEN
from ..ir.graph import Graph, rewired, rewrite
from ..ir.nodes import (
    CONSTANT,
    PARAMETER,
    RECV,
    SEND,
    Arrival,
    Edge,
    Label,
    Node,
    incoming_edges,
    is_everywhere,
    kernel_of,
    parameter_of,
    place,
)
from ..parameter import ParameterState
from .overlap import overlap


class Part(Graph):
    """What one process runs of a split graph."""

    def __init__(self, nodes: list[Node], whole: Graph, label: Label) -> None:
        super().__init__(nodes)
        self._whole, self._label = whole, label

    @property
    def edges(self) -> list[Edge]:
        """The edges that this process sends or receives, sorted by name."""
        return [edge for edge in self._whole.edges if self._label in map(place, edge)]

    def to_dot(self) -> str:
        """A drawing of the whole graph, with a cluster for each process."""
        return self._whole.to_dot()


def assigned_parameters(graph: Graph) -> dict[ParameterState, Node]:
    """Each parameter that the graph assigns, with its first Assign. All of its Assigns must be on one process."""
    first: dict[ParameterState, Node] = {}
    for node in graph.nodes:
        if node.op == "Assign" and place(other := first.setdefault(parameter_of(node), node)) != place(node):
            raise ValueError(
                f"Assign at {node.site}: {parameter_of(node).name!r} is assigned on {place(node)} here, and on "
                f"{place(other)} at {other.site}. A parameter has one owner: place both on the same process."
            )
    return first


def label_owners(graph: Graph) -> Graph:
    """Label each parameter that this graph or an earlier one assigns, so that reads elsewhere go through edges."""
    assigns = assigned_parameters(graph)

    def changes(node: Node) -> dict[str, Any]:
        if node.op != PARAMETER:
            return {}
        parameter = parameter_of(node)
        return {"label": parameter.owner or (place(assigns[parameter]) if parameter in assigns else None)}

    return rewrite(graph, changes)


@blamed
def split(graph: Graph, label: Label) -> Graph:
    """Return what the process `label` runs of `graph`, with a Send or Recv for each value that crosses to or from it.

    `graph` may be another process's part, as `cell.compile` returns it. A graph without labels runs whole everywhere.

    >>> whole, server, spec = graph.Graph(), graph.Label("MS_SERVER", 0), {"shape": (2,), "dtype": np.float32}
    >>> node = whole.add("ReLU", whole.add("Input", **spec), **spec, label=server)
    >>> [node.op for node in graph.split(whole, server).nodes]
    ['Recv', 'ReLU']
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be a Graph, not {type(graph).__name__}")
    if not isinstance(label, Label):
        raise TypeError(f"label must be a Label, not {type(label).__name__}")
    whole = graph._whole if isinstance(graph, Part) else graph  # noqa: SLF001
    if not any(node.label for node in whole.nodes):
        return Graph(whole.nodes)
    return part_of(whole, label)


def part_of(whole: Graph, label: Label) -> Part:
    return Part(overlap(_cut(whole, label)).nodes, whole, label)


def _cut(graph: Graph, here: Label) -> Graph:
    """The nodes of one process, with a Send or Recv for each value that crosses to or from it."""
    crossings: dict[Node, dict[Label, Edge]] = defaultdict(dict)  # the first edge to each process carries the value
    used_here = {value for node in graph.nodes if place(node) == here for value in node.inputs}
    for node in graph.nodes:
        for edge in incoming_edges(node):
            crossings[edge.producer].setdefault(place(node), edge)

    nodes: list[Node] = []
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        if node in used_here if is_everywhere(node) else place(node) == here:
            nodes.append(new.setdefault(node, rewired(node, new, label=here)))
            for peer, edge in crossings[node].items():
                name, attrs = f"{SEND}_{node.name}_to_{peer.rank}_{peer.role}", {"peer": peer, "edge": edge.name}
                nodes.append(Node(name, SEND, (new[node],), *TOKEN, here, attrs, edge.consumer.site))
        elif edge_in := crossings[node].get(here):
            attrs = {"peer": place(node), "edge": edge_in.name}
            site = edge_in.consumer.site
            new[node] = Arrival(
                f"{RECV}_{node.name}", RECV, (), node.shape, node.dtype, here, attrs, site, producer=node
            )
            nodes.append(new[node])
    return Graph(nodes)


def fingerprint(graph: Graph) -> str:
    """A hash of all that the processes must agree on, constants' values included."""
    digest = sha256()
    for node in graph.nodes:
        attrs = [(key, _plain(value)) for key, value in sorted(node.attrs.items()) if key != "group_rank_ids"]
        inputs = [value.name for value in node.inputs]
        digest.update(repr((node.name, inputs, node.shape, node.dtype, node.label, attrs)).encode())
        if node.op == CONSTANT:
            array = kernel_of(node)()
            # The bytes of a long double include padding, whose contents are undefined.
            digest.update(repr(array.tolist()).encode() if array.dtype.char in "gG" else array.tobytes())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    """`value` without any object whose repr may differ between processes."""
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | complex | slice | np.dtype | np.generic) else type(value)
