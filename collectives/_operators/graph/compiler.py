"""From a function and its arguments to a program that runs on this process, and a cache of such programs."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from operator import attrgetter
from threading import Lock
from typing import Any

import numpy as np

from ..._core.sites import call_site
from ..communication import groups
from ..dtypes import Array
from ..errors import MISTAKES, warn
from ..tensor import Remote, Tensor, wrap
from ..trees import map_anew
from . import link
from .executor import Executor
from .fusion import fuse_all_reduces
from .ir import HOME, INPUT, OUTPUT, PARAMETER, Graph, Label, Node, is_everywhere, place, rewrite
from .overlap import overlap
from .passes import attach_group_ranks, prune
from .saving import save
from .splitting import assigned_parameters, fingerprint, label_owners, part_of
from .tracing import Result, Trace

MAX_SIGNATURES = 64
MAX_VARIANTS = 8  # of one signature, which differ in the values of counts

_version = attrgetter("_version")


class Program:
    """A graph without labels, which runs whole on every process."""

    def __init__(self, trace: Trace, result: Any) -> None:
        self.graph = self._compile(Graph(trace.nodes))
        self._executor = Executor(self.graph)
        self._result = result
        self._watched = list(trace.watched.values())
        self._versions = list(map(_version, self._watched))
        self._pinned = trace.pinned
        self._is_reusable, self._is_spent = trace.is_reusable, False

    def _compile(self, graph: Graph) -> Graph:
        return overlap(fuse_all_reduces(attach_group_ranks(prune(graph))))

    def is_outdated(self) -> bool:
        return self._is_spent or list(map(_version, self._watched)) != self._versions

    def serves(self, inputs: list[Tensor]) -> bool:
        if not self._pinned:
            return True
        return all(np.array_equal(_present_value(node, inputs), value) for node, value in self._pinned.items())

    def run(self, inputs: list[Tensor]) -> Any:
        """The function's result. The caller may change it, so it shares no container or array with the next."""
        outputs = self._execute(inputs)
        self._is_spent = not self._is_reusable

        def fill(leaf: Any) -> Any:
            if type(leaf) is Result:
                return wrap(outputs[leaf.index])
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        return map_anew(fill, self._result)

    def _execute(self, inputs: list[Tensor]) -> dict[int, Any]:
        return self._executor.run(inputs)


def _present_value(node: Node, inputs: list[Tensor]) -> Array:
    tensor: Tensor = inputs[node.attrs["index"]] if node.op == INPUT else node._tensor
    return tensor._read()


class SplitProgram(Program):
    """This process's part of a graph with labels."""

    def _compile(self, graph: Graph) -> Graph:
        here = groups.here()
        whole = label_owners(prune(graph))
        whole = attach_group_ranks(rewrite(whole, lambda node: {} if is_everywhere(node) else {"label": place(node)}))
        part = part_of(whole, here)
        peers: set[Label] = {node.attrs["peer"] for node in part.nodes if not node._kernel and "peer" in node.attrs}
        self._peers = {groups.process_index(peer): peer for peer in sorted(peers)}
        self._fingerprint = fingerprint(whole)
        self._read_from = [(node._tensor, node.label) for node in whole.nodes if node.op == PARAMETER]
        self._owners = {parameter: place(node) for parameter, node in assigned_parameters(whole).items()}
        self._placeholders = {
            node.attrs["index"]: Remote(node.shape, node.dtype, HOME, "a split graph's output")
            for node in whole.nodes
            if node.op == OUTPUT and here != HOME
        }
        return part

    def is_outdated(self) -> bool:
        return super().is_outdated() or any(
            parameter._owner not in (None, label) for parameter, label in self._read_from
        )

    def _execute(self, inputs: list[Tensor]) -> dict[int, Any]:
        link.greet(self._peers, self._fingerprint)
        if not self.graph.nodes and groups.here().role == HOME.role and groups.here() != HOME:
            _warn_of_idle_worker()
        for parameter, _ in self._read_from:
            parameter._fix_seed()  # some process reads it now, and those that do so later must get the same values
        outputs = self._executor.run(inputs)
        here = groups.here()
        for parameter, owner in self._owners.items():
            parameter._owner = owner
            if owner != here:
                parameter._data = Remote(parameter.shape, parameter.dtype, owner, f"the parameter {parameter.name!r}")
        return outputs or self._placeholders


@cache  # once is enough
def _warn_of_idle_worker() -> None:
    warn(
        f"{groups.here()} has no node in this split graph, so its inputs are ignored: those of {HOME} count. "
        "Start one worker, or place nodes on this one."
    )


def build(function: Callable[..., Any], arguments: Any, inputs: list[Tensor]) -> Program:
    """Trace and compile. Sends nothing."""
    trace = Trace(inputs)
    try:
        result = trace.run(function, arguments)
    except MISTAKES:
        if not (trace.assumed_whole and _shows_labels(function, arguments, inputs)):
            raise
        trace.is_split = True
    if trace.is_split and trace.assumed_whole:
        # Communication came before the first label, and belongs to the first worker rather than to each process.
        trace = Trace(inputs, is_split=True)
        result = trace.run(function, arguments)
    program = (SplitProgram if trace.is_split else Program)(trace, result)
    save(program.graph)
    return program


def _shows_labels(function: Callable[..., Any], arguments: Any, inputs: list[Tensor]) -> bool:
    """Whether a trace that failed here would reach a label if its groups were the first worker's."""
    if not groups.is_started():
        return False
    trace = Trace(inputs, is_split=True)
    with suppress(*MISTAKES):
        trace.run(function, arguments)
    return any(node.label for node in trace.nodes)


class Cache:
    """The programs of the most recently used signatures."""

    def __init__(self) -> None:
        self._programs: OrderedDict[Hashable, list[Program]] = OrderedDict()
        self._lock = Lock()

    def __reduce__(self) -> Any:
        return Cache, ()  # a copy of a cell has its own parameters, so it must compile its own graphs

    def find(self, key: Hashable, function: Callable[..., Any], arguments: Any) -> tuple[Program, list[Tensor]]:
        """The program for this call, and its input tensors. `key` tells the functions of one cache apart."""
        inputs: list[Tensor] = []
        args, kwargs = arguments
        signature = key, *[_signature(value, inputs) for value in args], _signature(kwargs, inputs) if kwargs else None
        with self._lock:
            variants = self._programs.setdefault(signature, [])
            self._programs.move_to_end(signature)
            if len(self._programs) > MAX_SIGNATURES:
                self._programs.popitem(last=False)
        for program in variants:
            if not program.is_outdated() and program.serves(inputs):
                return program, inputs
        program = build(function, arguments, inputs)
        variants[:] = [program, *(other for other in variants[: MAX_VARIANTS - 1] if not other.is_outdated())]
        return program, inputs


class _Same:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _signature(value: Any, inputs: list[Tensor]) -> Hashable:
    """What the graph depends on: the types of tensors, which are appended to `inputs`, and the values of all else."""
    if isinstance(value, Tensor):
        if value._is_variable:
            return _Same(value)
        inputs.append(value)
        return value.shape, value.dtype
    if isinstance(value, tuple | list):
        return type(value), *[_signature(item, inputs) for item in value]
    if isinstance(value, dict):
        return type(value), *[(key, _signature(item, inputs)) for key, item in value.items()]
    if isinstance(value, float | complex | np.generic | slice):
        return type(value).__name__, repr(value)  # tells 0.0 from -0.0, and finds NaN equal to itself
    if not isinstance(value, Hashable):
        raise TypeError(
            f"the call at {call_site()} passes a {type(value).__name__}. "
            "In graph mode an argument is a tensor, a hashable constant, or a tuple, list or dict of them."
        )
    return type(value), value
