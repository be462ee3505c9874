"""Records a graph while a function runs on traced values, which have a shape and a dtype but no elements.

The recorder knows only nodes. Tensors and primitives ask for the `current` one, and add their own nodes to it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..._core.sites import call_site
from ..basics.dtypes import Array, Spec
from .nodes import CONSTANT, INPUT, ITEM, PARAMETER, Label, Node, has_effect, item, kernel_of
from .values import Absent, Data

_active: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)
current: Callable[[], "Recorder | None"] = _active.get


@contextmanager
def activated(recorder: "Recorder | None") -> Iterator[None]:
    token = _active.set(recorder)
    try:
        yield
    finally:
        _active.reset(token)


class Versioned:
    """Something that a graph treats as constant. Raising its `version` makes such graphs compile again."""

    version = 0


class Traced(Absent):
    """The value of a node, while its graph is being recorded."""

    def __init__(self, recorder: "Recorder", node: Node) -> None:
        self.shape, self.dtype, self.recorder, self.node = node.shape, node.dtype, recorder, node

    def node_in(self, recorder: "Recorder | None") -> Node:
        if recorder is not self.recorder:
            raise RuntimeError(
                f"the tensor used at {call_site()} was traced at {self.node.site}, and has no value outside that "
                "graph. Return it from construct, or Assign it to a Parameter."
            )
        return self.node

    def fetch(self) -> Array:
        needed = _ancestors(self.node_in(current()))
        if any(node.op in (INPUT, PARAMETER) or has_effect(node) or node.label for node in needed):
            raise self.recorder.unknown_value(f"the traced tensor {self.node.name}")
        return self.recorder.evaluate(needed)  # it comes from constants alone

    def __str__(self) -> str:
        return f"<traced {self.node.name}>"


class Recorder:
    """The nodes of one run of a function, and everything that must stay the same for them to be valid."""

    def __init__(
        self, read_input: Callable[[int], Array], check_label: Callable[[Label], Any], is_split: bool = False
    ) -> None:
        self.nodes: list[Node] = []
        self.is_split = is_split  # some node has a label
        self.assumed_whole = False  # a group was looked up as in a graph without labels
        self.is_reusable = True  # False if a second run of the function might record another graph
        self.watched: set[Versioned] = set()
        self.pinned: dict[Node, Array] = {}  # Input and Parameter nodes whose values decided a shape
        self.refusal: TypeError | None = None  # the last error of `unknown_value`
        self.made_here: set[Versioned] = set()  # the states of the tensors that the function has constructed
        self.latest: dict[Versioned, Node] = {}  # for each parameter's state, the node with its present value
        self.storages: dict[Versioned, Any] = {}  # the Storage of each parameter that the function takes views of
        self._read_input, self._check_label = read_input, check_label
        self._label: Label | None = None  # of the innermost placed cell
        self._constants: dict[int, tuple[Data, Node]] = {}  # by the data's id, which keeping the data reserves

    def watch(self, thing: Versioned) -> None:
        self.watched.add(thing)

    def unknown_value(self, what: str) -> TypeError:
        self.refusal = TypeError(
            f"{call_site()} needs the value of {what}, which graph mode does not know while it records the graph. "
            "A Python branch, bool(), float() or asnumpy() cannot depend on a traced value: "
            "compute both sides with operators, decide outside construct, or use eager mode."
        )
        return self.refusal

    @contextmanager
    def placed(self, label: Label | None) -> Iterator[None]:
        """Within the block, nodes that have no label of their own get this one."""
        outer, self._label = self._label, label or self._label
        try:
            yield
        finally:
            self._label = outer

    def label_for(self, own: Label | None) -> Label | None:
        """The label of the next node: its primitive's own, or else that of the innermost placed cell."""
        if label := own or self._label:
            self.is_split = True
            self._check_label(label)
        return label

    def add(self, op: str, inputs: tuple[Node, ...], shape: Any, dtype: Any, **fields: Any) -> Node:
        node = Node(f"{op}_{len(self.nodes)}", op, inputs, shape, dtype, site=call_site(), **fields)
        self.nodes.append(node)
        return node

    def add_tuple(self, op: str, inputs: tuple[Node, ...], specs: Sequence[Spec], **fields: Any) -> list[Node]:
        """Add a node whose result is a tuple, and return a TupleGetItem node for each of its items."""
        shapes, dtypes = tuple(spec.shape for spec in specs), tuple(spec.dtype for spec in specs)
        whole = self.add(op, inputs, shapes, dtypes, **fields)
        return [self.add(ITEM, (whole,), *spec, label=whole.label, **item(index)) for index, spec in enumerate(specs)]

    def constant(self, data: Data, read: Callable[[], Array]) -> Node:
        """The one Constant node for `data`."""
        if id(data) not in self._constants:
            self._constants[id(data)] = data, self.add(CONSTANT, (), data.shape, data.dtype, _kernel=read)
        return self._constants[id(data)][1]

    def pin(self, node: Node) -> Array:
        """The value of a node that decides a shape. The graph then serves only calls in which it is the same."""
        needed = _ancestors(node)
        for ancestor in needed:
            if has_effect(ancestor):
                raise TypeError(
                    f"counts and shapes must be known at compile time, but these come from {ancestor.op} at "
                    f"{ancestor.site}. Work them out before the call, and pass them in."
                )
        return self.evaluate(needed)

    def evaluate(self, nodes: list[Node]) -> Array:
        """The present value of the last of `nodes`, which are in order and have no effects."""
        values: dict[Node, Any] = {}
        with activated(None), np.errstate(all="ignore"):
            for node in nodes:
                if node.op == INPUT:
                    values[node] = self._read_input(node.attrs["index"])
                else:
                    values[node] = kernel_of(node)(*(values[value] for value in node.inputs))
                if node.op in (INPUT, PARAMETER):
                    self.pinned[node] = values[node]
        return np.asarray(values[nodes[-1]])


def _ancestors(node: Node) -> list[Node]:
    """`node` and all that it needs, in the order in which they were recorded."""
    found, todo = {node}, [node]
    while todo:
        new = set(todo.pop().inputs) - found
        found |= new
        todo += new
    return sorted(found, key=lambda node: int(node.name.rpartition("_")[2]))
