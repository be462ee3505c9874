"""Parameters, their lazy initial values, and the primitive that changes them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import count
from typing import Any, Self, cast

import numpy as np

from .basics.dtypes import PYTHON_NUMBERS, Array, DType, Shape, Spec, as_dtype, float32, int32, kind, kind_rank, promote
from .basics.errors import blamed, flag, integers, warn
from .ir import recording
from .ir.nodes import PARAMETER, Label, Node
from .ir.recording import Recorder, Traced
from .ir.values import Absent, Data, Remote
from .primitive import Primitive, Step, operand
from .tensor import Tensor, state_of, tensor_of, to_array, wrap
from .tensor_state import Storage, TensorState

NORMAL_SIGMA = 0.01

# The seed of a normal sample is its name and its number among those of that name. Samples are numbered when they are
# made and not when they are read, because each process may read them in another order, or never.
_numbers: dict[str, Iterator[int]] = defaultdict(count)


class Initial(Absent):
    """Values that take no memory until they are read: `fill` throughout, or a normal sample if that is None."""

    _number = 0  # for pickles of the first release, which have none

    def __init__(self, shape: Shape, dtype: DType, fill: Array | None) -> None:
        super().__init__(shape, dtype)
        self._fill = fill
        self._number = self.next_number("")

    def next_number(self, name: str) -> int:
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
    """Return a tensor of `shape` and `dtype`, by default float32, that takes no memory until it is read.

    `init` is a number, "zeros", "ones" or "normal". If it is a Tensor, a copy is returned, once `shape` is checked and
    `dtype` applied.

    >>> Parameter(collectives.common.initializer.initializer("ones", (1, 2))).tolist()
    [[1.0, 1.0]]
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


class ParameterState(TensorState):
    is_parameter = True
    name = "Parameter"
    path: str | None = None  # where an unnamed parameter lies in its cells, or None if it was given a name
    number = 0  # of its initial value, among those of the same name
    seed: str | None = None  # of its initial value, fixed at the first read so that renaming cannot change it
    owner: Label | None = None  # the process on which a split graph last assigned it
    _storage: Storage | None = None  # of the views that were taken in eager mode

    def set_first_name(self, name: str) -> None:
        self.name = name
        if isinstance(self.data, Initial):
            self.number = self.data.next_number(name)

    def name_within(self, attribute: str) -> None:
        """A cell has put this parameter, or a cell that holds it, in an attribute. That names an unnamed one."""
        if self.path:
            self.name = self.path = f"{attribute}.{self.path}"
        elif self.path is not None:
            self.path = attribute
            self.set_first_name(attribute)

    def fix_seed(self) -> str:
        if self.seed is None:
            self.seed = _seed(self.name, self.number)
        return self.seed

    def set_owner(self, owner: Label, here: Label) -> None:
        """A split graph has assigned it on `owner`, so the copies of the other processes are out of date."""
        self.owner = owner
        if owner != here:
            self.data = Remote(self.data.shape, self.data.dtype, owner, f"the parameter {self.name!r}")

    def read(self) -> Array:
        if recorder := recording.current():
            raise recorder.unknown_value(f"the parameter {self.name!r}")
        data = self.data
        if isinstance(data, Absent):
            data = self.data = data.fetch(self.fix_seed()) if isinstance(data, Initial) else data.fetch()
        return data

    def snapshot(self) -> Data:
        if recorder := recording.current():
            return Traced(recorder, self.node_in(recorder))
        return self.data if isinstance(self.data, Remote) else self.read()

    def write(self, data: Data) -> None:
        if recording.current():
            Assign()(tensor_of(self, Parameter), wrap(data))
        else:
            self.data = data

    def node_in(self, recorder: Recorder) -> Node:
        data = self.data
        if isinstance(data, Traced):
            return data.node_in(recorder)
        if self not in recorder.latest:
            fields = {"attrs": {"name": self.name}, "_kernel": self.read, "_parameter": self}
            recorder.latest[self] = recorder.add(PARAMETER, (), data.shape, data.dtype, **fields)
        return recorder.latest[self]

    def storage(self) -> Storage:
        if recorder := recording.current():
            storage: Storage = recorder.storages.setdefault(self, Storage())
            return storage
        self._storage = self._storage or Storage()
        return self._storage

    def detach_views(self) -> None:
        """Let the views that were taken so far keep the present values."""
        if recorder := recording.current():
            if storage := recorder.storages.pop(self, None):
                storage.detach(self.snapshot())
        elif self._storage:
            self._storage.detach(self.data)
            self._storage = None

    def to_pickle(self) -> dict[str, Any]:
        ours = {"name": self.name, "_path": self.path, "_number": self.number, "_seed": self.seed, "_owner": self.owner}
        return super().to_pickle() | ours

    def from_pickle(self, fields: dict[str, Any]) -> None:
        self.name, self.path, self.number = fields.pop("name"), fields.pop("_path"), fields.pop("_number", 0)
        self.seed, self.owner = fields.pop("_seed", None), fields.pop("_owner", None)


def parameter_state(parameter: "Parameter") -> ParameterState:
    return cast(ParameterState, state_of(parameter))


class Parameter(Tensor):
    """A tensor that `Assign` may change, and that a compiled graph reads anew on each call.

    It starts as a copy of `default_input`. Without a `name`, it is named by its place in its cells. `requires_grad`
    only decides whether `trainable_params` lists it.

    >>> Parameter([1.0, 2.0], name="weight")
    Parameter(name='weight', shape=(2,), dtype=float32)
    """

    __module__ = "collectives"
    _state: ParameterState
    _state_type = ParameterState

    def __init__(self, default_input: Any, name: str | None = None, requires_grad: bool = True) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"a Parameter's name must be a string, not {type(name).__name__}")
        super().__init__(default_input, int32 if type(default_input) is int else None)
        self.requires_grad = flag(requires_grad, "requires_grad")
        self._state.path = "" if name is None else None
        self._state.set_first_name("Parameter" if name is None else name)

    @property
    def name(self) -> str:
        """The name that it was given, or else its place in its cells, such as `first.weight`."""
        return self._state.name

    @name.setter
    def name(self, name: str) -> None:
        self._state.name = name

    def set_data(self, data: Any) -> Self:
        """Store `data` as `Assign` does, and return the parameter. Views that were taken before keep the old values.

        >>> print(Parameter([1, 2]).set_data(Tensor([5, 6])))
        [5 6]
        """
        _SetData()(self, data)
        return self

    __iadd__, __isub__, __imul__, __itruediv__ = map(_assigning, (np.add, np.subtract, np.multiply, np.divide))

    def __repr__(self) -> str:
        return f"Parameter(name={self.name!r}, shape={self.shape}, dtype={self.dtype})"


class Assign(Primitive):
    """Stores `value`, a number or a tensor of the same shape, in `parameter`, and returns it in the parameter's dtype.

    >>> weight = Parameter([1.0, 2.0])
    >>> print(ops.Assign()(weight, 0), weight)
    [0. 0.] [0. 0.]
    """

    def rule(self, parameter: Any, value: Any) -> Step:
        if not isinstance(parameter, Parameter):
            raise TypeError(f"only a Parameter can be assigned, not a {type(parameter).__name__}")
        state, recorder = state_of(parameter), recording.current()
        if recorder and state in recorder.made_here:
            raise TypeError(f"a graph cannot make {parameter.name!r} anew for each call: make it in __init__")
        shape, dtype = parameter.shape, parameter.dtype
        is_number = type(value) in PYTHON_NUMBERS
        value = operand(value, promote(parameter, value) if is_number else None)
        if value.shape != shape and not is_number:
            raise ValueError(f"{parameter.name!r} has shape {shape}, but the value has shape {value.shape}")
        if value.dtype != dtype and kind_rank(value.dtype) > kind_rank(dtype):
            raise TypeError(f"{parameter.name!r} has dtype {dtype}, which cannot hold {value.dtype}: cast the value")

        def store(*arrays: Array) -> Array:
            new = arrays[-1]
            state.data = array = np.full(shape, new, dtype) if is_number else new.astype(dtype, copy=False)
            return array

        # In a graph the old value is an input too, so that it is read before it is replaced.
        inputs = [parameter, value] if recorder else [value]
        return Step(inputs, Spec(shape, dtype), store, assigns=state)


class _SetData(Assign):
    name = "Assign"

    def rule(self, parameter: Any, value: Any) -> Step:
        step, state = super().rule(parameter, value), parameter_state(parameter)
        if recording.current():
            state.detach_views()  # those within the graph; the kernel detaches those outside it

        def store(*arrays: Array) -> Any:
            state.detach_views()
            return step.kernel(*arrays)

        return step._replace(kernel=store)
