"""Cells and `jit`: the two ways into graph mode."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial, wraps
from types import MethodType
from typing import Any, Self

import numpy as np

from .._core.sites import call_site
from .basics.context import GRAPH_MODE, settings
from .basics.errors import blame, flag
from .basics.trees import leaves, map_leaves
from .graph.compiler import Cache, Program
from .ir import recording
from .ir.graph import Graph
from .ir.nodes import Label
from .ir.recording import Traced, Versioned
from .parameter import Parameter, parameter_state
from .primitive import checked_label, needs_graph_mode
from .tensor import Tensor, state_of, wrap
from .tensor_state import TensorState


class _State:
    """What we keep about a cell, apart from the attributes that its author chooses."""

    def __init__(self) -> None:
        self.cache = Cache()
        self.label: Label | None = None
        self.changes = Versioned()  # programs in the cache refer to this alone, so that there is no reference cycle

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A copy of a cell has its own parameters, so it must compile its own graphs."""
        self.cache, self.label, self.changes = Cache(), fields["label"], Versioned()


class Cell:
    """A part of a model. Subclasses make primitives and parameters in `__init__`, and use them in `construct`.

    A call returns what `construct` does, through a graph in graph mode. `auto_prefix` is ignored.

    >>> class Total(nn.Cell):
    ...     def construct(self, x): return ops.AllReduce()(x)
    >>> print(Total()(x))
    [4 6]
    """

    __module__ = "collectives.nn"
    _cell_state: _State
    training = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        cell = super().__new__(cls)
        vars(cell)["_cell_state"] = _State()
        return cell

    def __copy__(self) -> Self:
        copied = type(self).__new__(type(self))
        vars(copied).update(vars(self), _cell_state=copy(self._cell_state))
        return copied

    def __init__(self, auto_prefix: bool = True) -> None:
        """`auto_prefix` is accepted for MindSpore's sake. A name that is given never gets a prefix."""

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """Override this to return the cell's result for `args` and `kwargs`, in which numpy arrays have become tensors.

        >>> class Double(nn.Cell):
        ...     def construct(self, x): return x + x
        >>> print(Double()(np.arange(3)))
        [0 2 4]
        """
        raise NotImplementedError(f"{type(self).__name__} must define construct")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if recording.current():
            return _record_call(self, self.construct, *args, **kwargs)
        if settings["mode"] == GRAPH_MODE or hasattr(self.construct, "_is_jitted"):
            program, inputs = _find_program(self, args, kwargs)
            return program.run(inputs)
        args, kwargs = map_leaves(_array_to_tensor, (args, kwargs))
        if self._cell_state.label:
            raise blame(needs_graph_mode(self._cell_state.label), type(self).__name__, call_site())
        return map_leaves(_snapshot, self.construct(*args, **kwargs))

    def compile(self, *args: Any, **kwargs: Any) -> Graph:
        """Return the graph that this process would run for `args` and `kwargs`, in either mode. It sends nothing.

        >>> class Double(nn.Cell):
        ...     def construct(self, x): return x + x
        >>> [node.op for node in Double().compile(x).nodes]
        ['Input', 'Add', 'Output']
        """
        return _find_program(self, args, kwargs)[0].graph

    def place(self, role: str, rank: int) -> Self:
        """Make this cell's nodes run on process `rank` of `role`, and return the cell.

        Nodes that are placed themselves keep their place. Needs graph mode.

        >>> class Double(nn.Cell):
        ...     def construct(self, x): return x + x
        >>> Double().place("MS_WORKER", 1).compile(x).edges
        [Add_1_1_MS_WORKER->Output_2_0_MS_WORKER, Input_0_0_MS_WORKER->Add_1_1_MS_WORKER]
        """
        self._cell_state.label = checked_label(role, rank, f"{type(self).__name__}.place")
        self._cell_state.changes.version += 1
        return self

    def set_train(self, mode: bool = True) -> Self:
        """Set `training` to `mode` on this cell and on all within it, and return the cell.

        >>> nn.Cell().set_train().training
        True
        """
        for cell in _within(self):
            if isinstance(cell, Cell):
                cell.training = flag(mode, "mode")
        return self

    def get_parameters(self) -> list[Parameter]:
        """Return a list of this cell's parameters, and then of those of the cells within it, each once.

        >>> cell = nn.Cell()
        >>> cell.weight = Parameter([1.0, 2.0])
        >>> cell.get_parameters()
        [Parameter(name='weight', shape=(2,), dtype=float32)]
        """
        return [member for member in _within(self) if isinstance(member, Parameter)]

    def trainable_params(self) -> list[Parameter]:
        """Return those of `get_parameters()` whose `requires_grad` is true.

        >>> cell = nn.Cell()
        >>> cell.weight, cell.step = Parameter(1.0), Parameter(0, requires_grad=False)
        >>> [parameter.name for parameter in cell.trainable_params()]
        ['weight']
        """
        return [parameter for parameter in self.get_parameters() if parameter.requires_grad]

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if old is value and name in vars(self) and not isinstance(value, np.ndarray | list | dict | set):
            return  # nothing changes, whereas `cell.name += ...` changes an array or a container in place
        if isinstance(old, Parameter) and isinstance(value, Tensor) and not isinstance(value, Parameter):
            old.set_data(value)
            return
        if not recording.current():
            self._cell_state.changes.version += 1
            for path, parameter in _parameters_in(name, value):
                parameter_state(parameter).name_within(path)
        elif _is_traced(value) and old is not None and not _is_traced(old):
            raise TypeError(
                f"{type(self).__name__} at {call_site()}: a graph cannot change the attribute {name!r} "
                "from call to call. Make it a Parameter."
            )
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if not recording.current():
            self._cell_state.changes.version += 1


def _within(*cells: Cell) -> Iterator[Cell | Parameter]:
    """The cells, and each cell and parameter that they hold, once. A cell's parameters come before its cells."""
    seen: set[int] = set()
    todo: list[Any] = [*cells]
    while todo:
        if isinstance(member := todo.pop(), Cell | Parameter) and id(member) not in seen:
            seen.add(id(member))
            yield member
            if isinstance(member, Cell):
                todo += reversed(sorted(leaves(vars(member)), key=lambda leaf: isinstance(leaf, Cell)))


def _state_of(cell: Cell) -> _State:
    return cell._cell_state  # noqa: SLF001


def _find_program(cell: Cell, args: Any, kwargs: Any) -> tuple[Program, list[TensorState]]:
    return _state_of(cell).cache.find("construct", partial(_record_call, cell, cell.construct), args, kwargs)


def _record_call(owner: Cell | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, or a method of `owner`, as part of the graph that is being recorded.

    The graph comes to depend on `owner`, on the cells among the arguments, and on all cells within those.
    """
    recorder = recording.current()
    assert recorder
    args, kwargs = map_leaves(_array_to_tensor, (args, kwargs))
    given = [leaf for leaf in leaves((owner, args, kwargs)) if isinstance(leaf, Cell)]
    unwatched = [cell for cell in given if _state_of(cell).changes not in recorder.watched]
    before = [(cell, _first_call_marks(cell)) for cell in _within(*unwatched) if isinstance(cell, Cell)]
    for cell, _ in before:
        recorder.watch(_state_of(cell).changes)
    with recorder.placed(None if owner is None else _state_of(owner).label):
        result = map_leaves(_snapshot, function(*args, **kwargs))
    for cell, marks in before:
        if _first_call_marks(cell) != marks:
            _state_of(cell).changes.version += 1
            recorder.is_reusable = False
    return result


def _first_call_marks(cell: Cell) -> set[str]:
    """The attributes that are True or hold a traced value. If a call changes this set, the next may act differently."""
    return {name for name, value in vars(cell).items() if value is True or any(map(_is_traced, leaves(value)))}


def jit(function: Callable[..., Any] | None = None) -> Any:
    """Return `function`, which may be a method of a Cell, wrapped to run in graph mode whatever the context says.

    As a decorator it is written `@jit` or `@jit()`.

    >>> total = jit(lambda x: ops.AllReduce()(x) * 10)
    >>> print(total(x))
    [40 60]
    """
    if function is None:
        return jit
    if isinstance(function, MethodType) and isinstance(function.__self__, Cell):
        return MethodType(jit(function.__func__), function.__self__)
    cache, name = Cache(), getattr(function, "__name__", "")

    @wraps(function)
    def jitted(*args: Any, **kwargs: Any) -> Any:
        cell = args[0] if args and isinstance(args[0], Cell) else None
        is_method = cell is not None and hasattr(type(cell), name)
        record = partial(_record_call, cell if is_method else None, function)
        if recording.current():
            return record(*args, **kwargs)
        if cell is None:
            program, inputs = cache.find(None, record, args, kwargs)
        else:
            program, inputs = _state_of(cell).cache.find(function, partial(record, cell), args[1:], kwargs)
        return program.run(inputs)

    vars(jitted)["_is_jitted"] = True
    return jitted


def _array_to_tensor(value: Any) -> Any:
    return Tensor(value) if isinstance(value, np.ndarray) else value


def _snapshot(value: Any) -> Any:
    return wrap(state_of(value).snapshot()) if isinstance(value, Parameter) else value


def _is_traced(value: Any) -> bool:
    return isinstance(value, Tensor) and isinstance(state_of(value).data, Traced)


def _parameters_in(path: str, value: Any) -> Iterator[tuple[str, Parameter]]:
    if isinstance(value, Parameter):
        yield path, value
    elif isinstance(value, Cell):
        yield from ((path, parameter) for parameter in value.get_parameters())
    elif isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parameters_in(f"{path}.{key}", item)
