"""Graphs, for building by hand and for looking into."""

from ._operators.graph.ir import Edge, Graph, Label, Node, incoming_edges
from ._operators.graph.passes import attach_group_ranks
from ._operators.graph.placeholders import placeholder
from ._operators.graph.splitting import split

__all__ = ["Edge", "Graph", "Label", "Node", "attach_group_ranks", "incoming_edges", "placeholder", "split"]
