"""The public `Tensor`, a handle on a `TensorState`."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from .._core.sites import call_site
from .basics.dtypes import PYTHON_NUMBERS, Array, DType, Shape, as_dtype, float32, float64, int32, int64
from .basics.errors import MISTAKES, blame
from .ir import recording
from .ir.values import Data, Deferred
from .ir.values import Remote as Remote  # pickles of the first release look for it here
from .tensor_state import TensorState


class _Operations:
    """What a Tensor's operators and methods call.

    They are primitives, which are built on tensors. So `computing` and `shaping`, which define them, register them.
    """

    for_operator: Callable[[np.ufunc], Callable[..., Any]]
    for_ufunc: Callable[[np.ufunc], Callable[..., Any]]
    get_item: Callable[["Tensor", Any], Any]
    set_item: Callable[["Tensor", Any, Any], None]
    cast: Callable[["Tensor", Any], Any]
    reshape: Callable[["Tensor", Any], Any]
    transpose: Callable[["Tensor", Any], Any]
    swap_axes: Callable[["Tensor", int, int], Any]


operations = _Operations()


def _operator(name: str, swapped: bool = False) -> Callable[..., "Tensor"]:
    """The method for a Python operator that computes as the ufunc `name` does."""
    ufunc = getattr(np, name)

    def method(*operands: Any) -> "Tensor":
        result: Tensor = operations.for_operator(ufunc)(*(operands[::-1] if swapped else operands))
        return result

    return method


class Tensor:
    """An array on which primitives work in both modes: a copy of `data`, in `dtype`.

    By default Python floats become float32 and ints int64, and an array keeps its dtype.

    >>> Tensor([1.0, 2.0]) * 2
    Tensor(shape=(2,), dtype=float32, value=[2. 4.])
    """

    __module__ = "collectives"
    _state: TensorState
    _state_type = TensorState

    def __init__(self, data: Any, dtype: Any = None) -> None:
        try:
            if isinstance(data, Tensor):
                values = state_of(data if dtype is None else data.astype(dtype)).snapshot()
            else:
                values = to_array(data, dtype)
        except MISTAKES as error:
            raise blame(error, type(self).__name__, call_site()) from None
        self._state = self._state_type(values)
        if recorder := recording.current():
            recorder.made_here.add(self._state)
            if isinstance(data, Tensor) and not isinstance(values, recording.Traced):
                recorder.watch(state_of(data))

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle has only the values: it is not a view, and no view follows it."""
        return {name: value for name, value in vars(self).items() if name != "_state"} | self._state.to_pickle()

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        fields = dict(pickled)
        self._state = self._state_type(fields.pop("_data"))
        self._state.from_pickle(fields)
        vars(self).update(fields)

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._state.data.shape

    @property
    def dtype(self) -> DType:
        """The elements' type, a numpy dtype."""
        return self._state.data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    def asnumpy(self) -> Array:
        """Return a copy of the values, as a numpy array.

        >>> Tensor([1, 2]).asnumpy()
        array([1, 2])
        """
        return self._state.read().copy()

    numpy = asnumpy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        view = self._state.read().view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def item(self) -> Any:
        """Return the only element, as a Python number.

        >>> Tensor([7]).item()
        7
        """
        return self._state.read().item()

    def tolist(self) -> Any:
        """Return the values as nested lists of Python numbers, or as one number if there is no axis.

        >>> Tensor([[1, 2]]).tolist()
        [[1, 2]]
        """
        return self._state.read().tolist()

    def __bool__(self) -> bool:
        return bool(self._state.read())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return self._state.read().__index__()

    def __format__(self, spec: str) -> str:
        return format(self._state.read(), spec) if spec else str(self)

    def __str__(self) -> str:
        data = self._state.present_data()
        return str(self._state.read() if isinstance(data, Deferred) else data)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, value={self})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return operations.get_item(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        operations.set_item(self, index, value)

    def astype(self, dtype: Any) -> Any:
        """Return the values converted to `dtype`, or a view if they have it already.

        >>> print(Tensor([1, 2]).astype(np.float32))
        [1. 2.]
        """
        return operations.cast(self, dtype)

    def reshape(self, *shape: Any) -> Any:
        """Return the elements in `shape`, given as a tuple or as integers. One size may be -1.

        >>> x.reshape(-1, 1).shape
        (2, 1)
        """
        return operations.reshape(self, _unpacked(shape))

    def transpose(self, *axes: Any) -> Any:
        """Return a view in which two `axes` are swapped. Otherwise `axes` is their new order, by default the reverse.

        >>> ops.zeros((2, 3, 4)).transpose(0, 1).shape
        (3, 2, 4)
        """
        if len(axes) == 2:
            return operations.swap_axes(self, *axes)
        return operations.transpose(self, _unpacked(axes) or tuple(reversed(range(self.ndim))))

    T = property(transpose, doc="A view with the axes in reverse order.")

    def __pos__(self) -> Any:
        return self.astype(self.dtype)

    def numel(self) -> int:
        """Return the number of elements.

        >>> ops.zeros((2, 3)).numel()
        6
        """
        return self.size

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and (ufunc.signature is None or ufunc is np.matmul):
            return operations.for_ufunc(ufunc)(*inputs)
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
        return operations.for_operator(np.equal)(self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return operations.for_operator(np.not_equal)(self, other) if isinstance(other, _COMPARABLE) else NotImplemented


# Lists are here so that comparing with one is refused, and not quietly False.
_COMPARABLE: Any = (Tensor, np.ndarray, np.generic, *PYTHON_NUMBERS, list, tuple)


def state_of(tensor: Tensor) -> TensorState:
    return tensor._state  # noqa: SLF001


def tensor_of(state: TensorState, kind: type[Tensor] = Tensor) -> Tensor:
    """A new handle on `state`."""
    tensor = object.__new__(kind)
    tensor._state = state
    return tensor


def wrap(data: Data) -> Tensor:
    """A tensor that holds `data` itself, and not a copy."""
    return tensor_of(TensorState(data))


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
