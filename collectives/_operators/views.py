"""Views: tensors that show part of another, as `t[0]`, `t.T` and `t.reshape(...)` do.

No array is ever written to, so a view shares no memory with its base. It knows where its elements lie in the base,
reads them again when the base has changed, and passes a write on by replacing the base's array.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from .basics.dtypes import Array, Shape, Spec
from .basics.trees import map_anew
from .ir import recording
from .ir.nodes import Node
from .ir.recording import Recorder
from .ir.values import Data, Deferred
from .primitive import Primitive, Step, spec_of
from .tensor import Tensor, state_of, tensor_of, wrap
from .tensor_state import Storage, TensorState


class Window(NamedTuple):
    """Where a view's elements lie in a C-ordered array. Offset and strides count elements."""

    offset: int
    shape: Shape
    strides: tuple[int, ...]

    def on(self, array: Array) -> Array:
        size = array.itemsize
        return np.ndarray(self.shape, array.dtype, array, self.offset * size, [n * size for n in self.strides])


class ReadWindow(Primitive):
    def rule(self, base: Tensor, window: Window) -> Step:
        result = Spec(window.shape, base.dtype)
        return Step([base], result, lambda a: window.on(np.ascontiguousarray(a)).copy(), {"window": window})


class WriteWindow(Primitive):
    """A copy of `base` with `value` in the window."""

    def rule(self, base: Tensor, window: Window, value: Tensor) -> Step:
        def update(a: Array, new: Array) -> Array:
            a = a.copy()
            window.on(a)[...] = new
            return a

        return Step([base, value], spec_of(base), update, {"window": window})


class View(TensorState):
    """The state of a tensor that shows a window of a base. The base is never a view itself."""

    def __init__(self, data: Data, base: TensorState, window: Window, storage: Storage | None) -> None:
        self.data, self._base, self.window, self.base_storage = data, base, window, storage
        self._recorder = recording.current()
        self._seen = self._base_value()

    @property
    def base(self) -> TensorState:
        return (self.base_storage and self.base_storage.detached_base) or self._base

    def read(self) -> Array:
        return TensorState.read(self._updated())

    def present_data(self) -> Data:
        return self._updated().data

    def node_in(self, recorder: Recorder) -> Node:
        return TensorState.node_in(self._updated(), recorder)

    def write(self, data: Data) -> None:
        self.base.write(state_of(WriteWindow()(tensor_of(self.base), self.window, wrap(data))).data)

    def _base_value(self) -> Node | Data:
        """An object that is replaced whenever the base changes."""
        return self.base.node_in(self._recorder) if self._recorder else self.base.data

    def _updated(self) -> TensorState:
        """This state with the base's present values. If a graph must read them on each call, a traced state."""
        recorder = recording.current()
        if recorder is not self._recorder:
            if self._recorder or not recorder:
                return self  # it is used outside the graph that made it, and its traced data will raise the error
            recorder.watch(self.base_storage or self.base)
            if self.base.is_parameter:
                return _read_window(self.base, self.window)
            recorder.watch(self.base)
            with recording.activated(None):
                return self._updated()
        if isinstance(self.data, Deferred):
            self.data = self.data.fetch()  # waits for a transfer into this view, which also writes to the base
        if self._base_value() is not self._seen:
            self.data = _read_window(self.base, self.window).data
            self._seen = self._base_value()
        return self


def _read_window(base: TensorState, window: Window) -> TensorState:
    return state_of(ReadWindow()(tensor_of(base), window))


def view_of(parent: Tensor, select: Callable[[Array], Array]) -> Callable[[Data], TensorState]:
    """For `Step.views`: the result is the part of `parent` that `select` returns, and a view if numpy makes one."""
    return partial(_view_state, state_of(parent), select)


def _view_state(parent: TensorState, select: Callable[[Array], Array], data: Data) -> TensorState:
    if 0 in data.shape or not data.dtype.itemsize:
        return TensorState(data)
    outer = parent if isinstance(parent, View) else None
    base, storage = (outer.base, outer.base_storage) if outer else (parent, parent.storage())
    layout = np.empty(base.data.shape, np.uint8)  # only its addresses matter
    selected = select(outer.window.on(layout) if outer else layout)
    if selected is not layout and selected.base is not layout:  # a reshape of a transpose is a copy, in MindSpore too
        return TensorState(data)
    window = Window(selected.ctypes.data - layout.ctypes.data, selected.shape, selected.strides)
    return View(data, base, window, storage)


class Selection(TensorState):
    """The state of `t[index]`, for an index with a list, a mask or a tensor.

    It is a copy, but MindSpore passes an assignment to its items on to `t`.
    """

    def __init__(self, data: Data, parent: TensorState, index: Any) -> None:
        self.data = data
        self._window = parent.window if isinstance(parent, View) else None
        # The reference is weak, because `x = x[order]` in a loop would otherwise keep every earlier x.
        self._base = ref(parent.base if isinstance(parent, View) else parent)
        self._index = map_anew(_frozen, index)

    def write_to_parent(self, value: Tensor) -> None:
        if (parent := self._base()) is None:
            return
        if self._window:
            parent = View(_read_window(parent, self._window).data, parent, self._window, None)
        tensor_of(parent)[self._index] = value


def _frozen(part: Any) -> Any:
    """A part of an index, safe from later changes."""
    if isinstance(part, Tensor):
        return wrap(state_of(part).snapshot())
    return part.copy() if isinstance(part, np.ndarray) else part
