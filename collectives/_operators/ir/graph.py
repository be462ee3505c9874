"""Graphs, and the copying by which passes make new ones."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..basics.dtypes import Spec, as_dtype
from ..basics.errors import integers
from .drawing import draw
from .nodes import Edge, Label, Node, incoming_edges


class Graph:
    """Holds `nodes`, in an order in which they can run. Passes make new graphs, and never change one.

    >>> whole = graph.Graph()
    >>> node = whole.add("Input", shape=(2,), dtype=np.float32)
    >>> whole.nodes
    [Input_0: float32[2] = Input()]
    """

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = list(nodes)
        self._known = set(self.nodes)

    def add(
        self,
        op: str,
        *inputs: Node,
        shape: Any,
        dtype: Any,
        label: Label | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Node:
        """Append and return a node for the primitive named `op`, with the settings `attrs`, on the process `label`.

        `inputs` are nodes of this graph. `shape` and `dtype` describe the result, and no shape rule checks them.

        >>> whole, spec = graph.Graph(), {"shape": (2,), "dtype": np.float32}
        >>> whole.add("Softmax", whole.add("Input", **spec), **spec, attrs={"axis": 0})
        Softmax_1: float32[2] = Softmax(Input_0, axis=0)
        """
        if not isinstance(op, str):
            raise TypeError(f"op must be a primitive's name, not {type(op).__name__}")
        if not isinstance(label, Label | None):
            raise TypeError(f"the label of {op} must be a Label, not {type(label).__name__}")
        for value in inputs:
            if not isinstance(value, Node):
                raise TypeError(f"each input of {op} must be a node, not {type(value).__name__}")
            if value not in self._known:
                raise ValueError(f"{value.name}, an input of {op}, belongs to another graph")
        spec = Spec(integers(shape, "shape", least=0), as_dtype(dtype))
        node = Node(f"{op}_{len(self.nodes)}", op, inputs, *spec, label, dict(attrs or {}))
        self.nodes.append(node)
        self._known.add(node)
        return node

    @property
    def edges(self) -> list[Edge]:
        """The edges between processes, sorted by name."""
        return sorted((edge for node in self.nodes for edge in incoming_edges(node)), key=str)

    def to_dot(self) -> str:
        """Return a drawing as text for Graphviz, with a cluster for each process.

        >>> graph.Graph().to_dot().startswith("digraph")
        True
        """
        return draw(self.nodes)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.nodes))


def rewired(node: Node, new: Mapping[Node, Node], **changes: Any) -> Node:
    """A copy of `node` with `changes`, whose inputs are replaced as `new` says."""
    copy = object.__new__(type(node))
    copy.__dict__.update(node.__dict__, inputs=tuple([new[value] for value in node.inputs]), **changes)
    return copy


def rewrite(graph: Graph, changes: Callable[[Node], dict[str, Any]]) -> Graph:
    """A copy of `graph` in which each node has the fields that `changes` returns for it."""
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        new[node] = rewired(node, new, **changes(node))
    return Graph(new.values())
