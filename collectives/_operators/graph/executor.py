"""Runs a graph's nodes in order. A transfer is awaited when first needed, and a value is freed after its last use."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ... import JobError
from ..._core.sites import attributed_site
from ..basics.dtypes import Array
from ..basics.errors import MISTAKES, blame
from ..communication import groups
from ..communication.transfer import Pending
from ..ir.graph import Graph
from ..ir.nodes import COMMUNICATION, INPUT, OUTPUT, SEND, Node, has_effect, kernel_of
from ..tensor_state import TensorState
from . import edges

# A send holds its array until it is awaited. This limits the sends under way whose token no node waits for.
MAX_SENDS = 4


class Instruction(NamedTuple):
    """values[result] = function(*values[arguments]), after which the slots in `frees` are emptied."""

    function: Callable[..., Any]
    arguments: tuple[int, ...]
    result: int
    frees: list[int]
    node: Node


class Executor:
    def __init__(self, graph: Graph) -> None:
        slots = {node: slot for slot, node in enumerate(graph.nodes)}
        self._size = len(slots)
        self._inputs = [(slots[node], node.attrs["index"]) for node in graph.nodes if node.op == INPUT]
        outputs = {node.attrs["index"]: slots[node.inputs[0]] for node in graph.nodes if node.op == OUTPUT}
        self._outputs = [outputs[index] for index in range(len(outputs))]
        self._instructions = _instructions(_with_waits(graph), slots)
        self._groups = {n.attrs["group"] for n in graph.nodes if n.op in COMMUNICATION and kernel_of(n)}
        self._computes = any(instruction.node.op not in COMMUNICATION for instruction in self._instructions)
        kept = set(self._outputs)
        for instruction in reversed(self._instructions):
            instruction.frees.extend({*instruction.arguments, instruction.result} - kept)
            kept.update(instruction.frees)

    def run(self, inputs: list[TensorState]) -> list[Array]:
        """The arrays of the graph's Output nodes, in the order of their indices."""
        return self._run_without_warnings(inputs) if self._computes else self._run(inputs)

    def _run(self, inputs: list[TensorState]) -> list[Array]:
        values: list[Any] = [None] * self._size
        for slot, index in self._inputs:
            values[slot] = inputs[index].read()
        value_of = values.__getitem__
        try:
            for function, arguments, result, frees, node in self._instructions:  # noqa: B007
                values[result] = function(*map(value_of, arguments))
                for slot in frees:
                    values[slot] = None
        except BaseException as error:
            _cancel_receives(values)
            if isinstance(error, MISTAKES):
                raise blame(error, node.op, node.site) from None
            # Peers may be in the middle of this run, and would match the next run's transfers with the rest of it.
            for name in self._groups:
                groups.find(name).interrupted("a compiled graph", type(error))
            raise
        return list(map(value_of, self._outputs))

    # As in eager mode, only computing needs this, and it takes as long as a small transfer.
    _run_without_warnings = np.errstate(all="ignore")(_run)


def _with_waits(graph: Graph) -> list[tuple[Node, bool]]:
    """Each node with False, and each transfer a second time with True, where it is awaited."""
    needed = {value for node in graph.nodes for value in node.inputs}
    steps: list[tuple[Node, bool]] = []
    in_flight: dict[Node, None] = {}
    sends: deque[Node] = deque()
    barrier: list[Node] = []

    def wait(node: Node) -> None:
        if node in in_flight:
            del in_flight[node]
            steps.append((node, True))

    for node in graph.nodes:
        for value in node.inputs:
            wait(value)
        if has_effect(node):
            if barrier:
                wait(barrier.pop())  # no later effect may show before all members have reached it
            if node.op == "Barrier":
                barrier.append(node)
        if node.op not in (INPUT, OUTPUT):
            steps.append((node, False))
        if node.op in COMMUNICATION:
            in_flight[node] = None
            if node.op == SEND and node not in needed:
                sends.append(node)
                if len(sends) > MAX_SENDS:
                    wait(sends.popleft())
    return steps + [(node, True) for node in in_flight]


def _instructions(steps: list[tuple[Node, bool]], slots: dict[Node, int]) -> list[Instruction]:
    instructions = []
    for position, (node, is_wait) in enumerate(steps):
        function, inputs = kernel_of(node), node.inputs
        if is_wait:
            function, inputs = Pending.result, (node,)
        elif node.op in COMMUNICATION:
            function = _starter(node, async_op=steps[position + 1] != (node, True))
        elif node.shape == () and not isinstance(node.dtype, tuple):
            function = _returning_an_array(function)
        instructions.append(Instruction(function, tuple([slots[value] for value in inputs]), slots[node], [], node))
    return instructions


def _starter(node: Node, async_op: bool) -> Callable[..., Any]:
    kernel, site = kernel_of(node) or edges.kernel_for(node), node.site

    def start(*arrays: Array) -> Any:
        token = attributed_site.set(site)  # as `attributed_to` does, in a third of the time
        try:
            return kernel(*arrays, async_op=async_op)
        finally:
            attributed_site.reset(token)

    return start


def _returning_an_array(kernel: Callable[..., Any]) -> Callable[..., Array]:
    """numpy returns a scalar where we expect a 0-d array."""
    return lambda *arrays: np.asarray(kernel(*arrays))


def _cancel_receives(values: list[Any]) -> None:
    """If they stayed posted, they would match messages that are meant for later calls."""
    for value in values:
        for request in value.requests() if isinstance(value, Pending) else ():
            with suppress(JobError):
                request.cancel()
