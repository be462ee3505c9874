"""Records what a function does to its tensors, as a graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core.sites import call_site
from ..communication import groups
from ..dtypes import Array, Spec
from ..tensor import Absent, Tensor, wrap
from ..trees import map_leaves
from .ir import CONSTANT, HOME, INPUT, ITEM, OUTPUT, PARAMETER, Label, Node, has_effect, item

if TYPE_CHECKING:
    from ..primitive import Primitive, Step

_active: ContextVar["Trace | None"] = ContextVar("trace", default=None)
current: Callable[[], "Trace | None"] = _active.get


@contextmanager
def activated(trace: "Trace | None") -> Iterator[None]:
    token = _active.set(trace)
    try:
        yield
    finally:
        _active.reset(token)


class Traced(Absent):
    def __init__(self, trace: "Trace", node: Node) -> None:
        super().__init__(node.shape, node.dtype)
        self.trace, self.node = trace, node

    def node_in(self, trace: "Trace | None") -> Node:
        if trace is not self.trace:
            raise RuntimeError(
                f"the tensor used at {call_site()} was traced at {self.node.site}, and has no value outside that "
                "graph. Return it from construct, or Assign it to a Parameter."
            )
        return self.node

    def fetch(self) -> Array:
        needed = _ancestors(self.node_in(current()))
        if any(node.op in (INPUT, PARAMETER) or has_effect(node) or node.label for node in needed):
            raise self.trace.unknown_value(f"the traced tensor {self.node.name}")
        return self.trace.evaluate(needed)  # it comes from constants alone

    def __str__(self) -> str:
        return f"<traced {self.node.name}>"


@dataclass(frozen=True)
class Result:
    """Stands for an Output node in the function's result."""

    index: int


class Trace:
    """One run of a function on stand-ins for its inputs, with all that the graph's validity depends on."""

    def __init__(self, inputs: list[Tensor], is_split: bool = False) -> None:
        self.nodes: list[Node] = []
        self.is_split = is_split  # some node has a label
        self.assumed_whole = False  # a group was looked up as in a graph without labels
        self.is_reusable = True  # False if a second run of the function might record another graph
        self.watched: dict[int, Any] = {}  # objects whose `_version` must stay as it is
        self.pinned: dict[Node, Array] = {}  # Input and Parameter nodes whose values decided a shape
        self.storages: dict[Tensor, Any] = {}  # of the Parameters that the function takes views of
        self._inputs = inputs
        self._label: Label | None = None  # of the innermost placed cell
        self._latest: dict[int, Node] = {}  # by id of a Parameter, or of a constant's data
        self._made_here: dict[int, Tensor] = {}
        self._refusal: TypeError | None = None

    def run(self, function: Callable[..., Any], arguments: Any) -> Any:
        """Trace the function, and give its result with a `Result` in place of each tensor."""
        outputs: list[Node] = []

        def enter(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or leaf._is_variable:
                return leaf
            return self.tensor_for(self._add(INPUT, (), leaf.shape, leaf.dtype, attrs={"index": len(self.nodes)}))

        def leave(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            value = self.node_for(leaf)
            outputs.append(self._add(OUTPUT, (value,), value.shape, value.dtype, attrs={"index": len(outputs)}))
            return Result(len(outputs) - 1)

        with activated(self):
            args, kwargs = map_leaves(enter, arguments)
            result = map_leaves(leave, function(*args, **kwargs))
        if self._refusal:
            raise self._refusal  # caught on its way, as by np.array_equal, which then answers False
        return result

    def unknown_value(self, what: str) -> TypeError:
        self._refusal = TypeError(
            f"{call_site()} needs the value of {what}, which graph mode does not know while it traces. "
            "A Python branch, bool(), float() or asnumpy() cannot depend on a traced value: "
            "compute both sides with operators, decide outside construct, or use eager mode."
        )
        return self._refusal

    @contextmanager
    def placed(self, label: Label | None) -> Iterator[None]:
        outer, self._label = self._label, label or self._label
        try:
            yield
        finally:
            self._label = outer

    def record(self, primitive: "Primitive", args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple["Step", Any]:
        label = primitive._label or self._label
        if label:
            self.is_split = True
            if not groups.is_started():
                raise RuntimeError(f"no process has the label {label}, as communication has not started: call init()")
            groups.process_index(label)
        step = primitive.rule(*args, **kwargs)
        self.watch(primitive)
        inputs = tuple([self.node_for(tensor) for tensor in step.inputs])
        fields = {"label": label, "attrs": {**primitive._node_attrs, **step.attrs}, "_kernel": step.kernel}

        if isinstance(step.result, Spec):
            node = self._add(primitive.name, inputs, *step.result, _tensor=step.assigns, **fields)
            if step.assigns is not None:
                self._latest[id(step.assigns)] = node
            return step, self.tensor_for(node)
        shapes, dtypes = tuple(spec.shape for spec in step.result), tuple(spec.dtype for spec in step.result)
        node = self._add(primitive.name, inputs, shapes, dtypes, **fields)
        return step, tuple(
            self.tensor_for(self._add(ITEM, (node,), *spec, label=label, **item(index)))
            for index, spec in enumerate(step.result)
        )

    def group_for(self, primitive: "Primitive") -> groups.NamedGroup:
        """The group of a communication primitive, within the role that will run it."""
        if self.is_split:
            label = primitive._label or self._label or HOME
            members = groups.find_on(label, primitive.group)
            if members.size > 1:
                raise ValueError(
                    f"in a split graph it runs on {label} alone, but {members} has {members.size} members in that "
                    "role. Communicate in a cell without placement; values cross between labels by themselves."
                )
        else:
            self.assumed_whole = True
            members = groups.find(primitive.group)
        self.watch(members)
        return members

    def watch(self, thing: Any) -> None:
        self.watched[id(thing)] = thing

    def adopt(self, tensor: Tensor) -> None:
        """Note a tensor that the traced function has made itself."""
        self._made_here[id(tensor)] = tensor

    def has_adopted(self, tensor: Tensor) -> bool:
        return id(tensor) in self._made_here

    def check_changeable(self, tensor: Tensor) -> None:
        data = tensor._data
        if not self.has_adopted(tensor) and not (isinstance(data, Traced) and data.node.op != INPUT):
            raise TypeError(
                f"SetItem at {call_site()}: a graph cannot change a tensor that comes from outside it, "
                "nor a view of one. Change a copy, Tensor(x), or use a Parameter."
            )

    def tensor_for(self, node: Node) -> Tensor:
        return wrap(Traced(self, node))

    def node_for(self, tensor: Tensor) -> Node:
        tensor = tensor._updated()
        data = tensor._data
        if isinstance(data, Traced):
            return data.node_in(self)
        key = id(tensor if tensor._is_variable else data)
        if key not in self._latest:
            if tensor._is_variable:
                fields = {"attrs": {"name": vars(tensor)["name"]}, "_kernel": tensor._read, "_tensor": tensor}
                self._latest[key] = self._add(PARAMETER, (), data.shape, data.dtype, **fields)
            else:
                self._latest[key] = self._add(
                    CONSTANT, (), data.shape, data.dtype, _kernel=wrap(data)._read, _tensor=data
                )
        if not tensor._is_variable:
            self.watch(tensor)
        return self._latest[key]

    def pin(self, tensor: Tensor) -> Array:
        """The value of a tensor that decides a shape. The graph then serves only calls in which it is the same."""
        needed = _ancestors(self.node_for(tensor))
        for node in needed:
            if has_effect(node):
                raise TypeError(
                    f"counts and shapes must be known at compile time, but these come from {node.op} at {node.site}. "
                    "Work them out before the call, and pass them in."
                )
        return self.evaluate(needed)

    def evaluate(self, nodes: list[Node]) -> Array:
        """The present value of the last of `nodes`, which are in order and have no effects."""
        values: dict[Node, Any] = {}
        with activated(None), np.errstate(all="ignore"):
            for node in nodes:
                if node.op == INPUT:
                    values[node] = self._inputs[node.attrs["index"]]._read()
                else:
                    values[node] = node._kernel(*(values[value] for value in node.inputs))
                if node.op in (INPUT, PARAMETER):
                    self.pinned[node] = values[node]
        return np.asarray(values[nodes[-1]])

    def _add(self, op: str, inputs: tuple[Node, ...], shape: Any, dtype: Any, **fields: Any) -> Node:
        node = Node(f"{op}_{len(self.nodes)}", op, inputs, shape, dtype, site=call_site(), **fields)
        self.nodes.append(node)
        return node


def _ancestors(node: Node) -> list[Node]:
    """`node` and all that it needs, in the order of tracing."""
    found, todo = {node}, [node]
    while todo:
        new = set(todo.pop().inputs) - found
        found |= new
        todo += new
    return sorted(found, key=lambda node: int(node.name.rpartition("_")[2]))
