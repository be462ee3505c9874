"""Parameters, their lazy initial values, and the primitive that changes them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import count
from typing import Any, Self

import numpy as np

from .dtypes import PYTHON_NUMBERS, Array, DType, Shape, Spec, as_dtype, float32, int32, kind, promote
from .errors import blamed, flag, integers, warn
from .graph import tracing
from .graph.ir import Label
from .primitive import Primitive, Step, operand
from .tensor import Absent, Remote, Tensor, to_array, wrap
from .views import Storage

NORMAL_SIGMA = 0.01

# Normal samples of one name are numbered as they are made. They are read in another order on each process, or never.
_numbers: dict[str, Iterator[int]] = defaultdict(count)


class Initial(Absent):
    """Values that take no memory until they are read: one number throughout, or a normal sample if that is None."""

    def __init__(self, shape: Shape, dtype: DType, fill: Array | None) -> None:
        super().__init__(shape, dtype)
        self._fill = fill
        self._number = self.number_among("")

    def number_among(self, name: str) -> int:
        return next(_numbers[name]) if self._fill is None else 0

    def fetch(self, seed: str | None = None) -> Array:
        if self._fill is not None:
            return np.full(self.shape, self._fill)
        seed = _seed("", self._number) if seed is None else seed
        generator = np.random.default_rng(int.from_bytes(sha256(seed.encode()).digest()))
        sample = generator.standard_normal(self.shape, np.float32)
        sample *= NORMAL_SIGMA
        return sample.astype(self.dtype, copy=False)

    def __str__(self) -> str:
        return f"<{'normal' if self._fill is None else f'all {self._fill}'}, made on first use>"


def _seed(name: str, number: int) -> str:
    return f"{name}\0{number}" if number else name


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
        if dtype is not None and as_dtype(dtype) != init.dtype:
            warn(f"initializer casts to {as_dtype(dtype)}, where MindSpore keeps {init.dtype}: cast it first")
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
    _seed: str | None = None  # its name when it was first read, and its number
    _number = 0
    _viewed: Storage | None = None
    _owner: Label | None = None  # the process on which a split graph last assigned it

    def __init__(self, default_input: Any, name: str | None = None, requires_grad: bool = True) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"a Parameter's name must be a string, not {type(name).__name__}")
        super().__init__(default_input, int32 if type(default_input) is int else None)
        self.name = "Parameter" if name is None else name
        self.requires_grad = flag(requires_grad, "requires_grad")
        self._path = "" if name is None else None  # where an unnamed parameter lies in its cells
        self._take_number()

    def _take_number(self) -> None:
        if isinstance(self._data, Initial):
            self._number = self._data.number_among(self.name)

    def _name_within(self, attribute: str) -> None:
        if self._path is not None:
            is_first_name = not self._path
            self.name = self._path = attribute if is_first_name else f"{attribute}.{self._path}"
            if is_first_name:
                self._take_number()

    def _fix_seed(self) -> str:
        if self._seed is None:
            self._seed = _seed(self.name, self._number)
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
        """Like `Assign`, but views that were taken before keep the old values."""
        _SetData()(self, data)
        return self

    def _write(self, value: Tensor) -> None:
        if tracing.current():
            Assign()(self, value)
        else:
            self._data = value._data

    def _storage(self) -> Storage:
        if trace := tracing.current():
            storage: Storage = trace.storages.setdefault(self, Storage())
            return storage
        self._viewed = self._viewed or Storage()
        return self._viewed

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


class _SetData(Assign):
    name = "Assign"

    def rule(self, parameter: Any, value: Any) -> Step:
        step, trace = super().rule(parameter, value), tracing.current()
        if trace and parameter in trace.storages:
            trace.storages.pop(parameter).leave(parameter._snapshot())

        def store(*arrays: Array) -> Any:
            if parameter._viewed:
                parameter._viewed.leave(wrap(parameter._data))
                parameter._viewed = None
            return step.kernel(*arrays)

        return step._replace(kernel=store)
