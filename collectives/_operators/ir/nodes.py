"""Nodes, their labels, and the edges between processes."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from ..basics.dtypes import Spec
from ..basics.errors import integer

ROLES = ("MS_WORKER", "MS_SERVER", "MS_PSERVER")

# Nodes that no primitive makes.
INPUT, OUTPUT, CONSTANT, PARAMETER, ITEM = "Input", "Output", "Constant", "Parameter", "TupleGetItem"
SEND, RECV = "Send", "Recv"

# The names of the communication primitives, and of those that are point-to-point. Each class adds its own.
COMMUNICATION, POINT_TO_POINT = {RECV}, {RECV}


@dataclass(frozen=True, order=True)
class Label:
    """One process: a `role`, "MS_WORKER", "MS_SERVER" or "MS_PSERVER", and a `rank` within that role.

    >>> print(graph.Label("MS_SERVER", 1))
    (1, MS_SERVER)
    """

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
    """One operation, called `name`: the primitive `op` with the settings `attrs`, applied to the nodes `inputs`.

    `label` is its process, and `site` the user's line. `shape` and `dtype` describe its result. If that is a tuple they
    are tuples too, and TupleGetItem nodes unpack it.

    >>> node = graph.Graph().add("Input", shape=(2,), dtype=np.float32)
    >>> node.name, node.op, node.shape
    ('Input_0', 'Input', (2,))
    """

    name: str
    op: str
    inputs: tuple["Node", ...]
    shape: Any
    dtype: Any
    label: Label | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    site: str = ""  # the user's "file:line"
    _kernel: Any = None
    _parameter: Any = None

    def __repr__(self) -> str:
        arguments = [node.name for node in self.inputs] + [f"{key}={value!r}" for key, value in self.attrs.items()]
        place = f" on {self.label}" if self.label else ""
        return f"{self.name}: {type_text(self)} = {self.op}({', '.join(arguments)}){place}"


def kernel_of(node: Node) -> Any:
    """The function from the inputs' arrays to the node's. The nodes of a graph built by hand have None."""
    return node._kernel  # noqa: SLF001


def parameter_of(node: Node) -> Any:
    """The `ParameterState` that a Parameter node reads or an Assign node changes."""
    return node._parameter  # noqa: SLF001


class Edge(NamedTuple):
    """A value that the node `consumer` needs from the node `producer`, which is on another process.

    >>> source = graph.Node("a", "Input", (), (2,), np.float32)
    >>> graph.Edge(source, graph.Node("b", "ReLU", (source,), (2,), np.float32, graph.Label("MS_SERVER", 1)))
    a_0_MS_WORKER->b_1_MS_SERVER
    """

    producer: Node
    consumer: Node

    @property
    def name(self) -> str:
        """The name, rank and role of the producer, then `->`, and those of the consumer."""
        return "->".join(f"{node.name}_{place(node).rank}_{place(node).role}" for node in self)

    def __repr__(self) -> str:
        return self.name


def incoming_edges(node: Node) -> list[Edge]:
    """Return a list of the edges that end at `node`, in the order of its inputs.

    >>> whole, server, spec = graph.Graph(), graph.Label("MS_SERVER", 0), {"shape": (2,), "dtype": np.float32}
    >>> graph.incoming_edges(whole.add("ReLU", whole.add("Input", **spec), **spec, label=server))
    [Input_0_0_MS_WORKER->ReLU_1_0_MS_SERVER]
    """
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
    """The process that runs a node of a split graph."""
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
