"""The primitives that calculate."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from .basics.dtypes import (
    PYTHON_NUMBERS,
    Array,
    DType,
    Shape,
    Spec,
    as_dtype,
    float32,
    int32,
    int64,
    kind,
    promote,
    widened,
)
from .basics.errors import axis_of, flag, integer, integers
from .primitive import Primitive, Step, known, operand, spec_of
from .tensor import Tensor, operations


def broadcast(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def _operand_or_number(value: Any) -> Any:
    return value if type(value) in PYTHON_NUMBERS else operand(value)


def _float_for(dtype: DType) -> DType:
    return float32 if kind(dtype) in "bi" else dtype


class _Arithmetic(Primitive):
    ufunc: np.ufunc
    _axes_outweigh = True

    def result_dtype(self, common: DType) -> DType:
        """The result's dtype, for operands that promote to `common`."""
        return common

    def rule(self, x: Any, y: Any) -> Step:
        x, y = _operand_or_number(x), _operand_or_number(y)
        dtype, ufunc = self.result_dtype(promote(x, y, self._axes_outweigh)), self.ufunc
        x, y = operand(x, dtype), operand(y, dtype)
        result = Spec(broadcast(x.shape, y.shape), dtype)
        if x.dtype == dtype == y.dtype:
            return Step([x, y], result, ufunc)
        return Step([x, y], result, lambda a, b: ufunc(a.astype(dtype, copy=False), b.astype(dtype, copy=False)))


class Add(_Arithmetic):
    """Returns `x` plus `y`, which are tensors or numbers, with broadcasting.

    >>> print(ops.Add()(Tensor([1, 2]), 10))
    [11 12]
    """

    ufunc = np.add


class Sub(_Arithmetic):
    """Returns `x` minus `y`, which are tensors or numbers and not both bools, with broadcasting.

    >>> print(ops.Sub()(Tensor([1, 2]), 1))
    [0 1]
    """

    ufunc = np.subtract

    def result_dtype(self, common: DType) -> DType:
        if common.kind == "b":
            raise TypeError("cannot subtract one bool from another: cast one first")
        return common


class Mul(_Arithmetic):
    """Returns `x` times `y`, which are tensors or numbers, elementwise and with broadcasting.

    >>> print(ops.Mul()(Tensor([1, 2]), 3))
    [3 6]
    """

    ufunc = np.multiply


class Div(_Arithmetic):
    """Returns `x` divided by `y`, with broadcasting. The quotient of integers or bools is float32.

    >>> print(ops.Div()(Tensor([1, 3]), 2))
    [0.5 1.5]
    """

    ufunc = np.divide

    def result_dtype(self, common: DType) -> DType:
        return _float_for(common)


class MatMul(Primitive):
    """Returns the product of the matrices `x` and `y`. `transpose_a` transposes `x` first, and `transpose_b` `y`.

    >>> print(ops.MatMul(transpose_b=True)(Tensor([[1, 2]]), Tensor([[3, 4]])))
    [[11]]
    """

    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self.attrs = {"transpose_a": flag(transpose_a, "transpose_a"), "transpose_b": flag(transpose_b, "transpose_b")}

    def rule(self, x: Any, y: Any) -> Step:
        x, y = operand(x), operand(y)
        if x.ndim != 2 or y.ndim != 2:
            raise ValueError(f"needs two matrices, not shapes {x.shape} and {y.shape}; `@` takes other ranks")
        return _product(x, y, self.transpose_a, self.transpose_b)


class _At(Primitive):
    """`x @ y`, which like numpy's also takes vectors and stacks of matrices."""

    name = "MatMul"

    def rule(self, x: Any, y: Any) -> Step:
        return _product(operand(x), operand(y), False, False)


def _product(x: Any, y: Any, flip_x: bool, flip_y: bool) -> Step:
    left, right = x.shape[:: -1 if flip_x else 1], y.shape[:: -1 if flip_y else 1]
    if not left or not right or left[-1] != right[-2:][0]:
        after = ", after transposing," if flip_x or flip_y else ""
        raise ValueError(f"shapes {left} and {right}{after} cannot be multiplied: their inner sizes must be equal")
    shape = (*broadcast(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])
    dtype = promote(x, y)
    wide = widened(dtype)

    def multiply(a: Array, b: Array) -> Any:
        a, b = a.astype(wide, copy=False), b.astype(wide, copy=False)
        return np.matmul(a.T if flip_x else a, b.T if flip_y else b).astype(dtype, copy=False)

    return Step([x, y], Spec(shape, dtype), multiply)


class _Reduction(Primitive):
    """`(x, axis=())`, where no axis means all."""

    def __init__(self, keep_dims: bool = False) -> None:
        self.attrs = {"keep_dims": flag(keep_dims, "keep_dims")}

    def result_dtype(self, dtype: DType, count: int) -> DType:
        """The dtype of a result that comes from `count` elements of `dtype`."""
        raise NotImplementedError

    def reduce(self, x: Array, axes: tuple[int, ...], dtype: DType, count: int) -> Any:
        """Reduce `axes` of the array, which hold `count` elements, computing in `dtype`."""
        raise NotImplementedError

    def rule(self, x: Any, axis: Any = ()) -> Step:
        x, axis = operand(x), known(() if axis is None else axis)
        given = integers(axis, "axis") if isinstance(axis, list) else [integer(axis, "axis")]
        axes = tuple(axis_of(x.shape, axis) for axis in given) or tuple(range(x.ndim))
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis {tuple(given)} names an axis twice")
        count = prod(x.shape[axis] for axis in axes)
        dtype = self.result_dtype(x.dtype, count)
        shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if self.keep_dims or i not in axes)

        def kernel(a: Array) -> Any:
            return self.reduce(a, axes, widened(dtype), count).astype(dtype, copy=False).reshape(shape)

        return Step([x], Spec(shape, dtype), kernel, {"axis": axes})


class ReduceSum(_Reduction):
    """Returns the sum of `x` over `axis`, one or several, by default all. With `keep_dims` they stay, with size 1.

    >>> print(ops.ReduceSum()(Tensor([[1, 2], [3, 4]]), 0))
    [4 6]
    """

    def result_dtype(self, dtype: DType, count: int) -> DType:
        return int64 if kind(dtype) == "b" else dtype

    def reduce(self, x: Array, axes: tuple[int, ...], dtype: DType, count: int) -> Any:
        return x.sum(axes, dtype)


class ReduceMean(_Reduction):
    """Returns the mean of `x` over `axis`, one or several, by default all. With `keep_dims` they stay, with size 1.

    >>> print(ops.ReduceMean()(Tensor([1, 2])))
    1.5
    """

    def result_dtype(self, dtype: DType, count: int) -> DType:
        return _float_for(dtype)

    def reduce(self, x: Array, axes: tuple[int, ...], dtype: DType, count: int) -> Any:
        return x.sum(axes, dtype) / count


class ReduceMax(_Reduction):
    """Returns the maximum of `x` over `axis`, one or several, by default all. With `keep_dims` they stay, with size 1.

    >>> print(ops.ReduceMax(keep_dims=True)(Tensor([[1, 2], [3, 4]])))
    [[4]]
    """

    def result_dtype(self, dtype: DType, count: int) -> DType:
        if count == 0:
            raise ValueError("an empty axis has no maximum")
        return _real(dtype)

    def reduce(self, x: Array, axes: tuple[int, ...], dtype: DType, count: int) -> Any:
        # As in MindSpore, a NaN is passed over unless it comes first.
        first = x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]
        return np.maximum(first, np.fmax.reduce(x, axes))


def _real(dtype: DType) -> DType:
    if kind(dtype) == "c":
        raise TypeError(f"needs real numbers, not {dtype}")
    return dtype


class ReLU(Primitive):
    """Returns `x` with 0 in place of each negative element and each NaN.

    >>> print(ops.ReLU()(Tensor([-1, 2])))
    [0 2]
    """

    def rule(self, x: Any) -> Step:
        x = operand(x)
        zero = np.zeros((), _real(x.dtype))
        return Step([x], spec_of(x), lambda a: np.fmax(a, zero))


class Softmax(Primitive):
    """Returns the exponentials of the floats `x`, scaled to add up to 1 along `axis`.

    >>> print(ops.Softmax()(Tensor([3.0, 3.0])))
    [0.5 0.5]
    """

    def __init__(self, axis: int = -1) -> None:
        self.attrs = {"axis": integer(axis, "axis")}

    def rule(self, x: Any) -> Step:
        x = operand(x)
        if kind(x.dtype) != "f":
            raise TypeError(f"needs floats, not {x.dtype}")
        axis, dtype = axis_of(x.shape, self.axis), x.dtype

        def softmax(a: Array) -> Any:
            a = a.astype(widened(dtype), copy=False)
            powers = np.exp(a - a.max(axis, keepdims=True, initial=-np.inf))
            return (powers / powers.sum(axis, keepdims=True)).astype(dtype, copy=False)

        return Step([x], spec_of(x), softmax)


class DataFormatDimMap(Primitive):
    """Returns, for each axis number of `src_format` in `x`, modulo 4, the place of that letter in `dst_format`.

    >>> print(ops.DataFormatDimMap("NHWC", "NCHW")(Tensor([0, 1, 2, 3])))
    [0 2 3 1]
    """

    def __init__(self, src_format: str = "NHWC", dst_format: str = "NCHW") -> None:
        self.attrs = {"src_format": src_format, "dst_format": dst_format}
        for name, value in self.attrs.items():
            if value not in ("NHWC", "NCHW"):
                raise ValueError(f"{name} must be 'NHWC' or 'NCHW', not {value!r}")

    def rule(self, x: Any) -> Step:
        x = operand(x)
        if x.dtype not in (int32, int64):
            raise TypeError(f"needs int32 or int64, not {x.dtype}")
        table = np.array([self.dst_format.index(letter) for letter in self.src_format], x.dtype)
        return Step([x], spec_of(x), lambda a: table[a % 4])


class _Ufunc(Primitive):
    """Any other elementwise function of numpy's, with numpy's own dtypes."""

    def __init__(self, ufunc: np.ufunc) -> None:
        super().__init__()
        self.name, self._ufunc = ufunc.__name__, ufunc

    def rule(self, *values: Any) -> Step:
        ufunc = self._ufunc
        numbers = {place: value for place, value in enumerate(values) if type(value) in PYTHON_NUMBERS}
        inputs = [operand(value) for place, value in enumerate(values) if place not in numbers]

        def apply(*arrays: Any) -> Any:
            arguments = list(arrays)
            for place, number in numbers.items():
                arguments.insert(place, number)
            return ufunc(*arguments)

        with np.errstate(all="ignore"):
            empty = apply(*(np.empty(0, x.dtype) for x in inputs))
        shape = broadcast(*(x.shape for x in inputs))
        specs = [Spec(shape, as_dtype(array.dtype)) for array in (empty if ufunc.nout > 1 else [empty])]
        attrs = {f"x{place}": number for place, number in numbers.items()}
        return Step(inputs, specs if ufunc.nout > 1 else specs[0], apply if numbers else ufunc, attrs)


class _Promoting(_Arithmetic):
    """`**`, `//` and `%`, which choose their dtype as `+` does, except that a 0-d float widens too."""

    _axes_outweigh = False

    def __init__(self, ufunc: np.ufunc) -> None:
        super().__init__()
        self.name, self.ufunc = ufunc.__name__, ufunc

    def rule(self, x: Any, y: Any) -> Step:
        step = super().rule(x, y)
        assert isinstance(step.result, Spec)
        dtype, kernel, divides = step.result.dtype, step.kernel, self.ufunc is not np.power
        if kind(dtype) in "fc":
            return step

        def on_integers(a: Array, b: Array) -> Any:
            if divides and not b.all():
                raise ValueError("an integer is divided by zero")
            return kernel(a, b).astype(dtype, copy=False)  # for bools, numpy's result is int8

        return step._replace(kernel=on_integers)


class _Comparison(_Ufunc):
    """`<`, `==` and the like, which compare an integer with a float in the dtype of their sum."""

    def rule(self, *values: Any) -> Step:
        step, ufunc = super().rule(*values), self._ufunc
        x, y = map(_operand_or_number, values)
        dtypes = {value.dtype if isinstance(value, Tensor) else PYTHON_NUMBERS[type(value)] for value in (x, y)}
        if {dtype.kind.replace("u", "i") for dtype in dtypes} != {"i", "f"}:
            return step
        dtype = promote(x, y)
        inputs = [operand(x, dtype), operand(y, dtype)]
        return Step(inputs, step.result, lambda a, b: ufunc(a.astype(dtype, copy=False), b.astype(dtype, copy=False)))


@lru_cache(maxsize=256)
def for_operator(ufunc: np.ufunc) -> Primitive:
    """The primitive behind a Python operator. It follows MindSpore's dtypes, also where `for_ufunc` keeps numpy's."""
    if ufunc in (np.power, np.floor_divide, np.remainder):
        return _Promoting(ufunc)
    if ufunc in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal):
        return _Comparison(ufunc)
    return for_ufunc(ufunc)


@lru_cache(maxsize=256)
def for_ufunc(ufunc: np.ufunc) -> Primitive:
    """The primitive behind a ufunc that is called on a tensor, as in `np.tanh(x)`."""
    ours = {np.add: Add, np.subtract: Sub, np.multiply: Mul, np.divide: Div, np.matmul: _At}.get(ufunc)
    return ours() if ours else _Ufunc(ufunc)


operations.for_operator, operations.for_ufunc = for_operator, for_ufunc
