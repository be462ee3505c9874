"""Tensors.

The array inside a tensor is never written to: `Assign` and `t[i] = v` swap in another. So tensors, graphs and
transfers under way may share arrays freely. `views` carries such a change between a tensor and its views.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from .._core.sites import call_site
from .dtypes import PYTHON_NUMBERS, Array, DType, Shape, as_dtype, float32, float64, int32, int64
from .errors import MISTAKES, blame
from .graph.ir import Label


class Absent:
    """Stands where a tensor's array would be, if that is not here: not made yet, on its way, traced or remote."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    def fetch(self) -> Array:
        """The array, or an error that says why it cannot be had."""
        raise NotImplementedError


class Deferred(Absent):
    def __init__(self, shape: Shape, dtype: DType, make: Callable[[], Array]) -> None:
        self.shape, self.dtype, self._make = shape, dtype, make

    def fetch(self) -> Array:
        return self._make()


class Remote(Absent):
    def __init__(self, shape: Shape, dtype: DType, holder: Label, what: str) -> None:
        super().__init__(shape, dtype)
        self.holder, self._what = holder, what

    def fetch(self) -> Array:
        raise RuntimeError(
            f"this tensor, read at {call_site()}, is a placeholder for {self._what}. "
            f"The value is held by {self.holder.role} rank {self.holder.rank}: read it on that process."
        )

    def __str__(self) -> str:
        return f"<held by {self.holder}>"


def _operator(name: str, swapped: bool = False) -> Callable[..., "Tensor"]:
    """The method for a Python operator that computes as the ufunc `name` does."""
    ufunc = getattr(np, name)

    def method(*operands: Any) -> "Tensor":
        result: Tensor = computing.for_operator(ufunc)(*(operands[::-1] if swapped else operands))
        return result

    return method


class Tensor:
    """An array on which primitives work in both modes. It copies `data`."""

    __module__ = "collectives"
    _data: Array | Absent
    _version = 0  # grows with each change that a compiled graph cannot follow
    _is_variable = False  # whether a graph reads it anew on each call
    _view: "views.View | None" = None
    _selection: "views.Selection | None" = None

    def __init__(self, data: Any, dtype: Any = None) -> None:
        try:
            if isinstance(data, Tensor):
                self._data = (data if dtype is None else data.astype(dtype))._snapshot()._data
            else:
                self._data = to_array(data, dtype)
        except MISTAKES as error:
            raise blame(error, type(self).__name__, call_site()) from None
        if trace := tracing.current():
            trace.adopt(self)
            if isinstance(data, Tensor) and not isinstance(self._data, tracing.Traced):
                trace.watch(data)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle is no view, and has none."""
        state = {**vars(self), "_data": self._updated()._data}
        return {name: value for name, value in state.items() if name not in ("_view", "_viewed", "_selection")}

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def _read(self) -> Array:
        """The array itself, which the caller must not change."""
        if self._view and (updated := self._view.updated(self)) is not self:
            return updated._read()
        if trace := tracing.current():
            trace.watch(self)
        data = self._data
        if isinstance(data, Absent):
            data = self._data = data.fetch()
        return data

    def _snapshot(self) -> "Tensor":
        """A tensor that later assignments to a parameter do not reach."""
        return self._updated()

    def _updated(self) -> "Tensor":
        return self._view.updated(self) if self._view else self

    def _storage(self) -> "views.Storage | None":
        return None

    def _write(self, value: "Tensor") -> None:
        """Take the values of a tensor of the same shape and dtype, which is no view."""
        if self._view:
            self._view.write(value)
            return
        if trace := tracing.current():
            trace.check_changeable(self)
        self._data = value._data
        self._version += 1

    def asnumpy(self) -> Array:
        """A copy of the values."""
        return self._read().copy()

    numpy = asnumpy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        view = self._read().view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def item(self) -> Any:
        return self._read().item()

    def tolist(self) -> Any:
        return self._read().tolist()

    def __bool__(self) -> bool:
        return bool(self._read())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return self._read().__index__()

    def __format__(self, spec: str) -> str:
        return format(self._read(), spec) if spec else str(self)

    def __str__(self) -> str:
        data = self._updated()._data
        return str(self._read() if isinstance(data, Deferred) else data)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, value={self})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        result = shaping.GetItem()(self, index)
        if not result._view:
            result._selection = views.Selection(self, index)
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        updated = shaping.SetItem()(self, index, value)
        if self._selection:
            self._selection.write(updated)
        self._write(updated)

    def astype(self, dtype: Any) -> Any:
        return shaping.Cast()(self, dtype)

    def reshape(self, *shape: Any) -> Any:
        return shaping.Reshape()(self, _unpacked(shape))

    def transpose(self, *axes: Any) -> Any:
        """Two integers name the axes to swap. Otherwise `axes` is their new order, by default the reverse."""
        if len(axes) == 2:
            return shaping.swap_axes(self, *axes)
        return shaping.Transpose()(self, _unpacked(axes) or tuple(reversed(range(self.ndim))))

    T = property(transpose)

    def __pos__(self) -> Any:
        return self.astype(self.dtype)

    def numel(self) -> int:
        return self.size

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and (ufunc.signature is None or ufunc is np.matmul):
            return computing.for_ufunc(ufunc)(*inputs)
        # The rest, such as np.sum(t) and `array += t`, is plain numpy on the values.
        if any(isinstance(out, Tensor) for out in (inputs[:1] if method == "at" else options.get("out", ()))):
            raise TypeError(f"np.{ufunc.__name__} at {call_site()}: cannot write into a Tensor; use its result")
        arrays = [np.asarray(value) if isinstance(value, Tensor) else value for value in inputs]
        options = {key: np.asarray(value) if isinstance(value, Tensor) else value for key, value in options.items()}
        return getattr(ufunc, method)(*arrays, **options)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", swapped=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", swapped=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swapped=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swapped=True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __neg__, __abs__, __invert__ = map(_operator, ("negative", "absolute", "invert"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        return computing.for_operator(np.equal)(self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return computing.for_operator(np.not_equal)(self, other) if isinstance(other, _COMPARABLE) else NotImplemented


# Lists are here so that comparing with one is refused, and not quietly False.
_COMPARABLE: Any = (Tensor, np.ndarray, np.generic, *PYTHON_NUMBERS, list, tuple)


def wrap(data: Array | Absent) -> Tensor:
    """A tensor around `data` itself."""
    tensor = Tensor.__new__(Tensor)
    tensor._data = data
    return tensor


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments


def to_array(data: Any, dtype: Any = None) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass its .filled()")
    array = np.asarray(data)
    if not hasattr(data, "dtype") and array.dtype.kind in "OSU":
        raise TypeError(f"cannot make a tensor of numbers from this {type(data).__name__}")
    if dtype is None:
        dtype = array.dtype
        if type(data) is float or isinstance(data, list | tuple):
            dtype = {float64: float32, int32: int64}.get(dtype, dtype)
    return np.array(data if type(data) in PYTHON_NUMBERS else array, as_dtype(dtype), order="C")


# Operators are primitives, which in turn work on tensors.
from . import computing, shaping, views  # noqa: E402
from .graph import tracing  # noqa: E402
