"""Parameters, their lazy initial values, and the primitive that changes them."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any, Self

import numpy as np

from .dtypes import PYTHON_NUMBERS, Array, DType, Shape, Spec, as_dtype, float32, kind, promote
from .errors import blamed, flag, integers
from .graph import tracing
from .graph.ir import Label
from .primitive import Primitive, Step, operand
from .shaping import SetItem
from .tensor import Absent, Remote, Tensor, to_array, wrap

NORMAL_SIGMA = 0.01


class Initial(Absent):
    """Values that take no memory until they are read: one number throughout, or a normal sample if that is None."""

    def __init__(self, shape: Shape, dtype: DType, fill: Array | None) -> None:
        super().__init__(shape, dtype)
        self._fill = fill

    def fetch(self, seed: str = "") -> Array:
        if self._fill is not None:
            return np.full(self.shape, self._fill)
        generator = np.random.default_rng(int.from_bytes(sha256(seed.encode()).digest()))
        sample = generator.standard_normal(self.shape, np.float32)
        sample *= NORMAL_SIGMA
        return sample.astype(self.dtype, copy=False)

    def __str__(self) -> str:
        return f"<{'normal' if self._fill is None else f'all {self._fill}'}, made on first use>"


@blamed
def initializer(init: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """A lazy tensor of float32, unless `dtype` says otherwise: a number throughout, "zeros", "ones" or "normal".

    A Tensor is given back as it is, once `shape` is checked and `dtype` applied.
    """
    if shape is not None:
        shape = integers([shape] if isinstance(shape, int) else shape, "shape", least=0)
    if isinstance(init, Tensor):
        if shape not in (None, init.shape):
            raise ValueError(f"shape is {shape}, but the tensor has shape {init.shape}")
        return Tensor(init, dtype)
    if shape is None:
        raise TypeError("shape is needed unless init is a Tensor")
    dtype = float32 if dtype is None else as_dtype(dtype)
    if isinstance(init, str):
        if init not in ("zeros", "ones", "normal"):
            raise ValueError(f"init must be 'zeros', 'ones' or 'normal', not {init!r}")
        if init == "normal" and kind(dtype) != "f":
            raise TypeError(f"'normal' needs a float dtype, not {dtype}")
        init = {"zeros": 0, "ones": 1, "normal": None}[init]
    elif not isinstance(init, int | float | complex | np.number):
        raise TypeError(f"init must be a Tensor, a number or a name, not {type(init).__name__}")
    return wrap(Initial(shape, dtype, None if init is None else to_array(init, dtype)))


def _assigning(ufunc: np.ufunc) -> Callable[..., Any]:
    """The method for `parameter += x` and its like."""
    return lambda parameter, other: parameter.set_data(ufunc(parameter, other))


class Parameter(Tensor):
    """A tensor that `Assign` may change, and that a compiled graph reads anew on each call."""

    __module__ = "collectives"
    _is_variable = True
    _seed: str | None = None  # its name when it was first read
    _owner: Label | None = None  # the process on which a split graph last assigned it

    def __init__(self, default_input: Any, name: str | None = None, requires_grad: bool = True) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"a Parameter's name must be a string, not {type(name).__name__}")
        super().__init__(default_input)
        self.name = "Parameter" if name is None else name
        self.requires_grad = flag(requires_grad, "requires_grad")
        self._path = "" if name is None else None  # where an unnamed parameter lies in its cells

    def _name_within(self, attribute: str) -> None:
        if self._path is not None:
            self.name = self._path = f"{attribute}.{self._path}" if self._path else attribute

    def _fix_seed(self) -> str:
        if self._seed is None:
            self._seed = self.name
        return self._seed

    def _read(self) -> Array:
        if trace := tracing.current():
            raise trace.unknown_value(f"the parameter {self.name!r}")
        if isinstance(self._data, Initial):
            self._data = self._data.fetch(seed=self._fix_seed())
        return super()._read()

    def _snapshot(self) -> Tensor:
        if trace := tracing.current():
            return trace.tensor_for(trace.node_for(self))
        return wrap(self._data if isinstance(self._data, Remote) else self._read())

    def set_data(self, data: Any) -> Self:
        Assign()(self, data)
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        self.set_data(SetItem()(self, index, value))

    __iadd__, __isub__, __imul__, __itruediv__ = map(_assigning, (np.add, np.subtract, np.multiply, np.divide))

    def __repr__(self) -> str:
        return f"Parameter(name={self.name!r}, shape={self.shape}, dtype={self.dtype})"


class Assign(Primitive):
    """`(parameter, value)`: stores the value in the parameter's dtype, and gives it."""

    def rule(self, parameter: Any, value: Any) -> Step:
        if not isinstance(parameter, Parameter):
            raise TypeError(f"only a Parameter can be assigned, not a {type(parameter).__name__}")
        trace = tracing.current()
        if trace and trace.has_adopted(parameter):
            raise TypeError(f"a graph cannot make {parameter.name!r} anew for each call: make it in __init__")
        shape, dtype = parameter.shape, parameter.dtype
        is_number = type(value) in PYTHON_NUMBERS
        value = operand(value, promote(parameter, value) if is_number else None)
        if value.shape != shape and not is_number:
            raise ValueError(f"{parameter.name!r} has shape {shape}, but the value has shape {value.shape}")
        if value.dtype != dtype and "bifc".index(kind(value.dtype)) > "bifc".index(kind(dtype)):
            raise TypeError(f"{parameter.name!r} has dtype {dtype}, which cannot hold {value.dtype}: cast the value")

        def store(*arrays: Array) -> Array:
            new = arrays[-1]
            parameter._data = array = np.full(shape, new, dtype) if is_number else new.astype(dtype, copy=False)
            return array

        # In a graph the old value is an input too, so that it is read before it is replaced.
        inputs = [parameter, value] if trace else [value]
        return Step(inputs, Spec(shape, dtype), store, assigns=parameter)
