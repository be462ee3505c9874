"""From a function and its arguments to a program that runs on this process, and a cache of such programs."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from threading import Lock
from typing import Any

import numpy as np

from ..._core.sites import call_site
from ..basics.dtypes import Array
from ..basics.errors import MISTAKES, warn
from ..basics.trees import map_anew, map_leaves
from ..communication import groups
from ..ir import recording
from ..ir.graph import Graph, rewrite
from ..ir.nodes import HOME, INPUT, OUTPUT, PARAMETER, Label, Node, is_everywhere, kernel_of, parameter_of, place
from ..ir.recording import Recorder, Traced
from ..ir.values import Data, Remote
from ..tensor import Tensor, state_of, wrap
from ..tensor_state import TensorState
from . import edges
from .executor import Executor
from .fusion import fuse_all_reduces
from .overlap import overlap
from .passes import attach_group_ranks, prune
from .saving import save
from .splitting import assigned_parameters, fingerprint, label_owners, part_of

MAX_SIGNATURES = 64
MAX_VARIANTS = 8  # of one signature, which differ in the values of counts

_version = attrgetter("version")


@dataclass(frozen=True)
class _Output:
    """Stands for an Output node in the function's result."""

    index: int


class Program:
    """A graph without labels, which runs whole on every process."""

    def __init__(self, recorder: Recorder, result: Any) -> None:
        self.graph = self._compile(Graph(recorder.nodes))
        self._executor = Executor(self.graph)
        self._result = result
        self._watched = list(recorder.watched)
        self._versions = list(map(_version, self._watched))
        self._pinned = recorder.pinned
        self._is_reusable, self._is_spent = recorder.is_reusable, False

    def _compile(self, graph: Graph) -> Graph:
        return overlap(fuse_all_reduces(attach_group_ranks(prune(graph))))

    def is_outdated(self) -> bool:
        return self._is_spent or list(map(_version, self._watched)) != self._versions

    def serves(self, inputs: list[TensorState]) -> bool:
        """Whether the program is up to date, and the values that decided its shapes are the same in this call."""
        if self.is_outdated():
            return False
        if not self._pinned:
            return True
        return all(np.array_equal(_present_value(node, inputs), value) for node, value in self._pinned.items())

    def run(self, inputs: list[TensorState]) -> Any:
        """The function's result. The caller may change it, so it shares no container or array with the next."""
        outputs = self._execute(inputs)
        self._is_spent = not self._is_reusable
        if type(self._result) is _Output:
            return wrap(outputs[0])

        def fill(leaf: Any) -> Any:
            if type(leaf) is _Output:
                return wrap(outputs[leaf.index])
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        return map_anew(fill, self._result)

    def _execute(self, inputs: list[TensorState]) -> Sequence[Data]:
        return self._executor.run(inputs)


def _present_value(node: Node, inputs: list[TensorState]) -> Array:
    state: TensorState = inputs[node.attrs["index"]] if node.op == INPUT else parameter_of(node)
    return state.read()


class SplitProgram(Program):
    """This process's part of a graph with labels."""

    def _compile(self, graph: Graph) -> Graph:
        here = groups.here()
        whole = label_owners(prune(graph))
        whole = attach_group_ranks(rewrite(whole, lambda node: {} if is_everywhere(node) else {"label": place(node)}))
        part = part_of(whole, here)
        peers: set[Label] = {node.attrs["peer"] for node in part.nodes if not kernel_of(node) and "peer" in node.attrs}
        self._peers = {groups.process_index(peer): peer for peer in sorted(peers)}
        self._fingerprint = fingerprint(whole)
        self._read_from = [(parameter_of(node), node.label) for node in whole.nodes if node.op == PARAMETER]
        self._owners = {parameter: place(node) for parameter, node in assigned_parameters(whole).items()}
        outputs = [node for node in whole.nodes if node.op == OUTPUT and here != HOME]
        self._placeholders = [Remote(node.shape, node.dtype, HOME, "a split graph's output") for node in outputs]
        return part

    def is_outdated(self) -> bool:
        return super().is_outdated() or any(
            parameter.owner not in (None, label) for parameter, label in self._read_from
        )

    def _execute(self, inputs: list[TensorState]) -> Sequence[Data]:
        edges.handshake(self._peers, self._fingerprint)
        if not self.graph.nodes and groups.here().role == HOME.role and groups.here() != HOME:
            _warn_of_idle_worker()
        for parameter, _ in self._read_from:
            parameter.fix_seed()  # some process reads it now, and those that do so later must get the same values
        outputs = self._executor.run(inputs)
        here = groups.here()
        for parameter, owner in self._owners.items():
            parameter.set_owner(owner, here)
        return outputs or self._placeholders


@cache  # once is enough
def _warn_of_idle_worker() -> None:
    warn(
        f"{groups.here()} has no node in this split graph, so its inputs are ignored: those of {HOME} count. "
        "Start one worker, or place nodes on this one."
    )


def build(function: Callable[..., Any], arguments: Any, inputs: list[TensorState]) -> Program:
    """Record and compile. Sends nothing."""

    def new_recorder(is_split: bool) -> Recorder:
        return Recorder(lambda index: inputs[index].read(), groups.check_label, is_split)

    def has_labels() -> bool:
        """Whether a run that failed would reach a label if its groups were those of the first worker."""
        if not groups.is_started():
            return False
        trial = new_recorder(is_split=True)
        with suppress(*MISTAKES):
            _record(trial, function, arguments, inputs)
        return any(node.label for node in trial.nodes)

    recorder = new_recorder(is_split=False)
    try:
        result = _record(recorder, function, arguments, inputs)
    except MISTAKES:
        if not (recorder.assumed_whole and has_labels()):
            raise
        recorder.is_split = True
    if recorder.is_split and recorder.assumed_whole:
        # Communication came before the first label, and belongs to the first worker rather than to each process.
        recorder = new_recorder(is_split=True)
        result = _record(recorder, function, arguments, inputs)
    with _collector_paused():
        program = (SplitProgram if recorder.is_split else Program)(recorder, result)
    save(program.graph)
    return program


def _record(recorder: Recorder, function: Callable[..., Any], arguments: Any, inputs: list[TensorState]) -> Any:
    """Run the function on traced inputs, and return its result with an `_Output` in place of each tensor."""
    numbered = enumerate(inputs)
    outputs: list[Node] = []

    def enter(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | np.ndarray) or (isinstance(leaf, Tensor) and state_of(leaf).is_parameter):
            return leaf
        index, state = next(numbered)
        node = recorder.add(INPUT, (), state.data.shape, state.data.dtype, attrs={"index": index})
        return wrap(Traced(recorder, node))

    def leave(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        value = state_of(leaf).node_in(recorder)
        outputs.append(recorder.add(OUTPUT, (value,), value.shape, value.dtype, attrs={"index": len(outputs)}))
        return _Output(len(outputs) - 1)

    with recording.activated(recorder):
        args, kwargs = map_leaves(enter, arguments)
        result = map_leaves(leave, function(*args, **kwargs))
    if recorder.refusal:
        raise recorder.refusal  # the function has swallowed it, as np.array_equal does, and went on with a wrong answer
    return result


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Passes make many objects and no cyclic garbage. Collections would only scan the growing graph again and again."""
    if not gc.isenabled():  # another thread's pause may end at any time, and to disable it then would be for good
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


class Cache:
    """The programs of the most recently used signatures."""

    def __init__(self) -> None:
        self._programs: OrderedDict[Hashable, list[Program]] = OrderedDict()
        self._newest: list[Program] | None = None  # the last entry of `_programs`
        self._lock = Lock()

    def __reduce__(self) -> Any:
        return Cache, ()  # programs refer to the parameters and groups of this process, so a copy starts empty

    def find(
        self, key: Hashable, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program, list[TensorState]]:
        """The program for this call, and its inputs. `key` tells the functions of one cache apart."""
        inputs: list[TensorState] = []
        parts: list[Hashable] = [key]
        _add_signature(args, parts, inputs)
        if kwargs:
            parts.append(_KEYWORDS)
            _add_signature([kwargs], parts, inputs)
        signature = tuple(parts)
        variants = self._programs.get(signature)
        if variants is None or variants is not self._newest:
            with self._lock:
                variants = self._newest = self._programs.setdefault(signature, [])
                self._programs.move_to_end(signature)
                if len(self._programs) > MAX_SIGNATURES:
                    self._programs.popitem(last=False)
        for program in variants:
            if program.serves(inputs):
                return program, inputs
        program = build(function, (args, kwargs), inputs)
        variants[:] = [program, *(other for other in variants[: MAX_VARIANTS - 1] if not other.is_outdated())]
        return program, inputs


_KEYWORDS = "keywords"  # in a signature, tells keyword arguments from a last positional one that is a dict


def _add_signature(values: Iterable[Any], parts: list[Hashable], inputs: list[TensorState]) -> None:
    """Append to `parts` what the graph depends on: the types of the `inputs` found, and the values of all else.

    A numpy array counts as a tensor. A parameter is not an input, and stands for itself.
    """
    for value in values:
        if isinstance(value, (Tensor, np.ndarray)):
            state = state_of(value if isinstance(value, Tensor) else Tensor(value))
            if state.is_parameter:
                parts.append(state)
            else:
                inputs.append(state)
                parts.append((state.data.shape, state.data.dtype))
        elif isinstance(value, (tuple, list)):
            parts.append((type(value), len(value)))
            _add_signature(value, parts, inputs)
        elif isinstance(value, dict):
            parts.append((type(value), *value))
            _add_signature(value.values(), parts, inputs)
        elif isinstance(value, (float, complex, np.generic, slice)):
            parts.append((type(value).__name__, repr(value)))  # tells 0.0 from -0.0, and finds NaN equal to itself
        elif isinstance(value, Hashable):
            parts.append((type(value), value))
        else:
            raise TypeError(
                f"the call at {call_site()} passes a {type(value).__name__}. "
                "In graph mode an argument is a tensor, a hashable constant, or a tuple, list or dict of them."
            )
