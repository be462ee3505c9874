"""A primitive is defined once, by a rule that checks its arguments and gives the result's type and a kernel.

Eager mode runs the kernel at once. Graph mode keeps it in a node.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._core.sites import call_site
from .dtypes import PYTHON_NUMBERS, Array, DType, Spec
from .errors import MISTAKES, blame
from .graph import tracing
from .graph.ir import HOME, Label
from .tensor import Tensor, to_array, wrap


class Step(NamedTuple):
    """One call of a primitive, checked and ready to run."""

    inputs: Sequence[Tensor]
    result: Spec | list[Spec]  # a list if the primitive gives a tuple
    kernel: Callable[..., Any]  # from the inputs' arrays, which it must not change, to the result's
    attrs: Mapping[str, Any] = {}  # the arguments that are no tensors
    assigns: Tensor | None = None
    views: Sequence[tuple[Tensor, Callable[[Array], Array]]] = ()  # for each result: of what, and which part


PLACEMENT = ("ms_role", "rank_id")  # the attributes that `place` sets


class _BlamedWhenMade(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except MISTAKES as error:
            raise blame(error, cls.__name__, call_site()) from None


class Primitive(metaclass=_BlamedWhenMade):
    """An operator. Its settings are in `attrs`, and can be read and set as attributes too."""

    name: str
    _is_placed = False
    _version = 0  # grows with each change that a compiled graph cannot follow
    rule: ClassVar[Callable[..., Step]]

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
            self.add_prim_attr(name, value)  # or rules would see a setting that passes and compiled graphs do not
        else:
            object.__setattr__(self, name, value)

    def add_prim_attr(self, name: str, value: Any) -> Self:
        if not isinstance(name, str):
            raise blame(TypeError(f"an attribute's name must be a string, not {name!r}"), self.name, call_site())
        if name in PLACEMENT:
            role, rank = (value, HOME.rank) if name == "ms_role" else (HOME.role, value)
            checked_label(role, rank, f"{self.name}.add_prim_attr")
            self._is_placed = True
        self.attrs[name] = value
        self._version += 1
        return self

    def place(self, role: str, rank: int) -> Self:
        """Make this primitive's nodes run on one process. Needs graph mode."""
        label = checked_label(role, rank, f"{self.name}.place")
        return self.add_prim_attr("ms_role", label.role).add_prim_attr("rank_id", label.rank)

    @property
    def _label(self) -> Label | None:
        if not self._is_placed:
            return None
        if missing := [name for name in PLACEMENT if name not in self.attrs]:
            raise ValueError(f"ms_role and rank_id name a process together, but {missing[0]} is not set")
        return Label(*[self.attrs[name] for name in PLACEMENT])

    @property
    def _node_attrs(self) -> dict[str, Any]:
        """A node has a label in place of the two attributes."""
        return {name: value for name, value in self.attrs.items() if name not in PLACEMENT}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if trace := tracing.current():
                step, result = trace.record(self, args, kwargs)
            else:
                step = self._eager_step(*args, **kwargs)
                result = self._run(step)
                if isinstance(step.result, list):
                    result = tuple([wrap(np.asarray(array)) for array in result])
                else:
                    result = wrap(np.asarray(result))
        except MISTAKES as error:
            raise blame(error, self.name, call_site()) from None
        if step.views:
            for view, source in zip(result if isinstance(result, tuple) else [result], step.views, strict=True):
                views.tie(view, *source)
        return result

    def _eager_step(self, *args: Any, **kwargs: Any) -> Step:
        if self._is_placed and (label := self._label):
            raise needs_graph_mode(label)
        return self.rule(*args, **kwargs)

    @np.errstate(all="ignore")
    def _run(self, step: Step) -> Any:
        return step.kernel(*[tensor._read() for tensor in step.inputs])

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in self.attrs.items())})"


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
        trace = tracing.current()
        value = trace.pin(value) if trace else value._read()
    return value.tolist() if isinstance(value, np.ndarray) else value


def spec_of(tensor: Tensor) -> Spec:
    return Spec(tensor.shape, tensor.dtype)


# Views are read and written by primitives.
from . import views  # noqa: E402
