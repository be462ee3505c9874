"""Graphs, for building by hand and for looking into."""

from ._operators.graph.passes import attach_group_ranks
from ._operators.graph.placeholders import placeholder
from ._operators.graph.splitting import split
from ._operators.ir.graph import Graph
from ._operators.ir.nodes import Edge, Label, Node, incoming_edges

__all__ = ["Edge", "Graph", "Label", "Node", "attach_group_ranks", "incoming_edges", "placeholder", "split"]
