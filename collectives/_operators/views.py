"""Views: tensors that show part of another, as `t[0]`, `t.T` and `t.reshape(...)` do.

No array is ever written to, so a view shares no memory with its base. It knows where its elements lie in the base,
reads them again when the base has changed, and gives the base a new array when it is written to itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from .dtypes import Array, Shape, Spec
from .graph import tracing
from .primitive import Primitive, Step, spec_of
from .tensor import Deferred, Tensor, wrap
from .trees import map_anew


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


class Storage:
    """What a parameter's views have in common. `set_data` leaves them behind, with a tensor of the old values."""

    left_with: Tensor | None = None
    _version = 0  # grows with each change that a compiled graph cannot follow

    def leave(self, old: Tensor) -> None:
        self.left_with = old
        self._version += 1


class View:
    """Ties a tensor to its base, which is no view itself."""

    def __init__(self, base: Tensor, window: Window, storage: Storage | None) -> None:
        self._base, self.window, self.storage = base, window, storage
        self._trace = tracing.current()
        self._seen = self._base_state()

    @property
    def base(self) -> Tensor:
        return self._base if self.storage is None or self.storage.left_with is None else self.storage.left_with

    def _base_state(self) -> Any:
        return self._trace.node_for(self.base) if self._trace else self.base._data

    def updated(self, view: Tensor) -> Tensor:
        """`view`, or a stand-in for it, with the base's present values."""
        trace = tracing.current()
        if trace is not self._trace:
            if self._trace or not trace:
                return view  # it has escaped from its graph, which its first use will report
            trace.watch(self.storage or self.base)
            if self.base._is_variable:
                stand_in: Tensor = ReadWindow()(self.base, self.window)
                return stand_in
            trace.watch(self.base)
            with tracing.activated(None):
                return self.updated(view)
        if isinstance(view._data, Deferred):
            view._data = view._data.fetch()  # a transfer into it, which ends by writing to the base
        if self._base_state() is not self._seen:
            view._data = ReadWindow()(self.base, self.window)._data
            self._seen = self._base_state()
        return view

    def write(self, value: Tensor) -> None:
        self.base._write(WriteWindow()(self.base, self.window, value))


def tie(view: Tensor, parent: Tensor, select: Callable[[Array], Array]) -> None:
    """Make `view` follow `parent`, if `select` gives a view in numpy too."""
    if not view.size or not view.dtype.itemsize:
        return
    outer = parent._view
    base, storage = (outer.base, outer.storage) if outer else (parent, parent._storage())
    layout = np.empty(base.shape, np.uint8)  # only its addresses matter
    selected = select(outer.window.on(layout) if outer else layout)
    if selected is layout or selected.base is layout:  # a reshape of a transpose is a copy, in MindSpore too
        window = Window(selected.ctypes.data - layout.ctypes.data, selected.shape, selected.strides)
        view._view = View(base, window, storage)


class Selection:
    """Where `t[index]` came from, for an index with a list, a mask or a tensor.

    The result is a copy, but MindSpore passes an assignment to its items on to `t`.
    """

    def __init__(self, parent: Tensor, index: Any) -> None:
        self._window = parent._view.window if parent._view else None
        # Weakly, or `x = x[order]` in a loop would keep every earlier x.
        self._base = ref(parent._view.base if parent._view else parent)
        self._index = map_anew(_frozen, index)

    def write(self, value: Tensor) -> None:
        if (parent := self._base()) is None:
            return
        if self._window:
            base, parent = parent, ReadWindow()(parent, self._window)
            parent._view = View(base, self._window, None)
        parent[self._index] = value


def _frozen(part: Any) -> Any:
    """A part of an index, safe from later changes."""
    if isinstance(part, Tensor):
        return wrap(part._snapshot()._data)
    return part.copy() if isinstance(part, np.ndarray) else part
