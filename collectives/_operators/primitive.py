"""A primitive is defined once, by a rule that checks its arguments and returns the result's type and a kernel.

Eager mode runs the kernel at once. Graph mode keeps it in a node.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.sites import call_site
from .basics.dtypes import PYTHON_NUMBERS, DType, Spec
from .basics.errors import MISTAKES, blame
from .ir import recording
from .ir.nodes import HOME, Label
from .ir.recording import Recorder, Traced, Versioned
from .ir.values import Data
from .tensor import Tensor, state_of, tensor_of, to_array, wrap
from .tensor_state import TensorState


class Step(NamedTuple):
    """One call of a primitive, checked and ready to run."""

    inputs: Sequence[Tensor]
    result: Spec | list[Spec]  # a list if the primitive returns a tuple
    kernel: Callable[..., Any]  # from the inputs' arrays, which it must not change, to the result's
    attrs: Mapping[str, Any] = {}  # the arguments other than tensors
    assigns: TensorState | None = None  # the parameter that the kernel changes
    views: Sequence[Callable[[Data], TensorState]] = ()  # if the results are views, a `view_of` for each


PLACEMENT = ("ms_role", "rank_id")  # the attributes that `place` sets


class _BlamedWhenMade(type):
    """Makes the errors of a primitive's constructor name the primitive and the user's line."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except MISTAKES as error:
            raise blame(error, cls.__name__, call_site()) from None


class Primitive(metaclass=_BlamedWhenMade):
    """An operator, which is made once and then called. Its settings are in `attrs`, and are attributes too.

    >>> softmax = ops.Softmax(axis=0)
    >>> softmax.attrs, softmax.axis
    ({'axis': 0}, 0)
    """

    name: str
    _is_placed = False
    _changes: Versioned | None = None  # made when a graph first uses this primitive

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(self) -> None:
        self.attrs: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["attrs"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("attrs", ()):
            self.add_prim_attr(name, value)  # so that graphs that used the old value compile again
        else:
            object.__setattr__(self, name, value)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        if label := vars(self).pop("_label", None):  # where pickles of the first release have the placement
            self.place(label.role, label.rank)

    def rule(self, *args: Any, **kwargs: Any) -> Step:
        """Check the arguments of a call, and return its `Step`. Each primitive defines this, and the layer calls it."""
        raise AttributeError(f"{type(self).__name__} must define rule")

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Set the attribute `name` to `value`, and return the primitive. Graphs that use it compile again.

        >>> ops.AllReduce().add_prim_attr("fusion", 1).fusion
        1
        """
        if not isinstance(name, str):
            raise blame(TypeError(f"an attribute's name must be a string, not {name!r}"), self.name, call_site())
        if name in PLACEMENT:
            role, rank = (value, HOME.rank) if name == "ms_role" else (HOME.role, value)
            checked_label(role, rank, f"{self.name}.add_prim_attr")
            self._is_placed = True
        self.attrs[name] = value
        if self._changes:
            self._changes.version += 1
        return self

    def place(self, role: str, rank: int) -> Self:
        """Make this primitive's nodes run on process `rank` of `role`, and return the primitive. Needs graph mode.

        >>> add = ops.Add().place("MS_WORKER", 1)
        >>> print(jit(lambda x: add(x, x))(x))  # on rank 0
        [2 4]
        """
        label = checked_label(role, rank, f"{self.name}.place")
        return self.add_prim_attr("ms_role", label.role).add_prim_attr("rank_id", label.rank)

    @property
    def _label(self) -> Label | None:
        if not self._is_placed:
            return None
        if missing := [name for name in PLACEMENT if name not in self.attrs]:
            raise ValueError(f"ms_role and rank_id name a process together, but {missing[0]} is not set")
        return Label(*[self.attrs[name] for name in PLACEMENT])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if recorder := recording.current():
                step, result = self._record(recorder, args, kwargs)
            else:
                step = self._eager_step(*args, **kwargs)
                result = _run(step)
        except MISTAKES as error:
            raise blame(error, self.name, call_site()) from None
        if not isinstance(result, list):
            return tensor_of(step.views[0](result) if step.views else TensorState(result))
        if step.views:
            return tuple([tensor_of(view(data)) for view, data in zip(step.views, result, strict=True)])
        return tuple(map(wrap, result))

    def _record(self, recorder: Recorder, args: Any, kwargs: Any) -> tuple[Step, Data | list[Data]]:
        """Add this call's node to the graph, and return its traced result."""
        label = recorder.label_for(self._label)
        step = self.rule(*args, **kwargs)
        recorder.watch(self._changes or vars(self).setdefault("_changes", Versioned()))
        inputs = tuple([state_of(tensor).node_in(recorder) for tensor in step.inputs])
        attrs = {name: value for name, value in self.attrs.items() if name not in PLACEMENT}  # the label has those
        fields = {"label": label, "attrs": {**attrs, **step.attrs}, "_kernel": step.kernel}
        if isinstance(step.result, list):
            items = recorder.add_tuple(self.name, inputs, step.result, **fields)
            return step, [Traced(recorder, node) for node in items]
        node = recorder.add(self.name, inputs, *step.result, _parameter=step.assigns, **fields)
        if step.assigns:
            recorder.latest[step.assigns] = node
        return step, Traced(recorder, node)

    def _eager_step(self, *args: Any, **kwargs: Any) -> Step:
        if self._is_placed and (label := self._label):
            raise needs_graph_mode(label)
        return self.rule(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in self.attrs.items())})"


@np.errstate(all="ignore")
def _run(step: Step) -> Data | list[Data]:
    result = step.kernel(*[state_of(tensor).read() for tensor in step.inputs])
    return list(map(np.asarray, result)) if isinstance(step.result, list) else np.asarray(result)


def checked_label(role: str, rank: int, function: str) -> Label:
    try:
        return Label(role, rank)
    except MISTAKES as error:
        raise blame(error, function, call_site()) from None


def needs_graph_mode(label: Label) -> RuntimeError:
    return RuntimeError(
        f"it is placed on {label}, which eager mode cannot honour. "
        "Use graph mode: call it from a Cell after set_context(mode=GRAPH_MODE), or under @jit."
    )


def operand(value: Any, dtype: DType | None = None) -> Tensor:
    """`value` as a Tensor. A Python number gets `dtype`, if that is given."""
    if isinstance(value, Tensor):
        return value
    if type(value) in PYTHON_NUMBERS:
        with np.errstate(all="ignore"):
            return wrap(np.array(value, PYTHON_NUMBERS[type(value)] if dtype is None else dtype))
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str):
        return wrap(to_array(value))
    raise TypeError(f"needs a Tensor or a number, not {type(value).__name__}")


def operands(values: Any) -> list[Tensor]:
    if not isinstance(values, tuple | list):
        raise TypeError(f"needs a tuple of tensors, not a {type(values).__name__}; write (x,) for one")
    return [operand(value) for value in values]


def known(value: Any) -> Any:
    """An argument that decides a shape, with its tensors and arrays turned into Python lists and numbers."""
    if isinstance(value, list | tuple):
        return [known(item) for item in value]
    if isinstance(value, Tensor):
        state, recorder = state_of(value), recording.current()
        value = recorder.pin(state.node_in(recorder)) if recorder else state.read()
    return value.tolist() if isinstance(value, np.ndarray) else value


def spec_of(tensor: Tensor) -> Spec:
    return Spec(tensor.shape, tensor.dtype)
