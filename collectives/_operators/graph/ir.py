"""Nodes, graphs, labels and the edges between processes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from ..dtypes import Spec, as_dtype
from ..errors import integer, integers

ROLES = ("MS_WORKER", "MS_SERVER", "MS_PSERVER")

# Nodes that no primitive makes.
INPUT, OUTPUT, CONSTANT, PARAMETER, ITEM = "Input", "Output", "Constant", "Parameter", "TupleGetItem"
SEND, RECV = "Send", "Recv"

# The names of the communication primitives, and of those among them that are no collectives. Each adds its own.
COMMUNICATION, PAIRWISE = {RECV}, {RECV}


@dataclass(frozen=True, order=True)
class Label:
    """One process: a role, and a rank within that role."""

    role: str
    rank: int

    def __post_init__(self) -> None:
        if not isinstance(self.role, str):
            raise TypeError(f"the role comes first and is a string, not {type(self.role).__name__}")
        if self.role not in ROLES:
            raise ValueError(f"the role must be one of {', '.join(ROLES)}, not {self.role!r}")
        object.__setattr__(self, "rank", integer(self.rank, "rank", least=0))

    def __str__(self) -> str:
        return f"({self.rank}, {self.role})"


HOME = Label("MS_WORKER", 0)  # where unlabelled nodes, inputs and outputs belong


@dataclass(eq=False, repr=False)
class Node:
    """One operation. If it gives a tuple, `shape` and `dtype` are tuples too, and TupleGetItem nodes take it apart."""

    name: str
    op: str
    inputs: tuple["Node", ...]
    shape: Any
    dtype: Any
    label: Label | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    site: str = ""  # the user's "file:line"
    _kernel: Any = None  # from the inputs' arrays to this node's; a graph built by hand has none
    _tensor: Any = None  # the Parameter that is read or assigned, or a Constant's data

    def __repr__(self) -> str:
        arguments = [node.name for node in self.inputs] + [f"{key}={value!r}" for key, value in self.attrs.items()]
        place = f" on {self.label}" if self.label else ""
        return f"{self.name}: {type_text(self)} = {self.op}({', '.join(arguments)}){place}"


class Edge(NamedTuple):
    """A value that a node on one process needs from a node on another."""

    producer: Node
    consumer: Node

    @property
    def name(self) -> str:
        return "->".join(f"{node.name}_{place(node).rank}_{place(node).role}" for node in self)

    def __repr__(self) -> str:
        return self.name


class Graph:
    """Nodes in an order in which they can run. Passes make new graphs, and never change one."""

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
        """Append a node for the primitive named `op`. No shape rule is applied."""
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
        """A drawing for Graphviz, with a cluster for each process."""
        from .drawing import draw

        return draw(self)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.nodes))


def incoming_edges(node: Node) -> list[Edge]:
    """The edges that end at `node`, in the order of its inputs."""
    producers = dict.fromkeys(value.producer if isinstance(value, Arrival) else value for value in node.inputs)
    return [Edge(value, node) for value in producers if place(value) != place(node) and not is_everywhere(value)]


@dataclass(eq=False, repr=False, kw_only=True)
class Arrival(Node):
    """The Recv that stands for `producer`, a node of another process."""

    producer: Node


def item(index: int) -> dict[str, Any]:
    """The fields of a TupleGetItem node."""
    return {"attrs": {"index": index}, "_kernel": itemgetter(index)}


def place(node: Node) -> Label:
    return node.label or HOME


def is_everywhere(node: Node) -> bool:
    """Whether every process can make this value by itself. A parameter has a label only if it has an owner."""
    return node.op == CONSTANT or (node.op == PARAMETER and node.label is None)


def has_effect(node: Node) -> bool:
    return node.op in COMMUNICATION or node.op == "Assign"


def type_text(node: Node) -> str:
    if isinstance(node.dtype, tuple):
        return f"({', '.join(str(Spec(*item)) for item in zip(node.shape, node.dtype, strict=True))})"
    return str(Spec(node.shape, node.dtype))


def rewired(node: Node, new: Mapping[Node, Node], **changes: Any) -> Node:
    """A copy of `node` that reads the `new` twins of its inputs."""
    twin = object.__new__(type(node))
    twin.__dict__.update(node.__dict__, inputs=tuple([new[value] for value in node.inputs]), **changes)
    return twin


def rewrite(graph: Graph, changes: Callable[[Node], dict[str, Any]]) -> Graph:
    """A copy of `graph` in which each node has the fields that `changes` gives for it."""
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        new[node] = rewired(node, new, **changes(node))
    return Graph(new.values())
