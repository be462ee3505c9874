"""The primitives that rearrange or convert values.

Their results are C-ordered, like arrays that come from another process. The order decides the last bits of later sums,
and those must not depend on where a graph is cut.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from .basics.dtypes import PYTHON_NUMBERS, Array, Shape, Spec, as_dtype, kind
from .basics.errors import axis_of, blamed, block_shape, integer, integers
from .basics.trees import leaves
from .primitive import Primitive, Step, known, operand, operands, spec_of
from .tensor import Tensor, operations, state_of, tensor_of, wrap
from .views import Selection, View, view_of


def _whole(array: Array) -> Array:
    return array


class Cast(Primitive):
    """Returns `x` converted to `dtype`.

    >>> print(ops.Cast()(Tensor([1.9, -1.9]), np.int32))
    [ 1 -1]
    """

    def rule(self, x: Any, dtype: Any) -> Step:
        dtype = as_dtype(dtype)
        x = operand(x, dtype)
        drops_imaginary = kind(x.dtype) == "c" and kind(dtype) in "if"

        def cast(a: Array) -> Array:
            return (a.real if drops_imaginary else a).astype(dtype, "C", copy=False)

        return Step([x], Spec(x.shape, dtype), cast, views=[view_of(x, _whole)] if dtype == x.dtype else ())


class Reshape(Primitive):
    """Returns the elements of `x` in `shape`, in which one size may be -1.

    >>> ops.Reshape()(x, (-1, 1)).shape
    (2, 1)
    """

    def rule(self, x: Any, shape: Any) -> Step:
        x, given = operand(x), integers(known(shape), "shape", least=-1)
        rest = prod(size for size in given if size != -1)
        shape = tuple(x.size // rest if size == -1 and rest else size for size in given)
        if given.count(-1) > 1 or -1 in shape or prod(shape) != x.size:
            raise ValueError(f"cannot reshape {x.shape} into {given}")
        reshape = operator.methodcaller("reshape", shape)
        return Step([x], Spec(shape, x.dtype), reshape, views=[view_of(x, reshape)])


class Transpose(Primitive):
    """Returns a view of `x` whose axis i is the axis that entry i of `perm` names.

    >>> ops.Transpose()(ops.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """

    def rule(self, x: Any, perm: Any) -> Step:
        x, given = operand(x), integers(known(perm), "perm")
        perm = tuple(axis_of(x.shape, axis) for axis in given)
        if sorted(perm) != list(range(x.ndim)):
            raise ValueError(f"perm {given} must name each axis of shape {x.shape} once")
        result = Spec(tuple(x.shape[axis] for axis in perm), x.dtype)
        transpose = operator.methodcaller("transpose", perm)
        return Step([x], result, lambda a: transpose(a).copy(), {"perm": perm}, views=[view_of(x, transpose)])


@blamed
def swap_axes(x: Tensor, first: int, second: int) -> Any:
    first, second = (axis_of(x.shape, integer(axis, "axis")) for axis in (first, second))
    return Transpose()(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


class Concat(Primitive):
    """Returns the tensors `xs`, which have one dtype, joined on `axis`.

    >>> print(ops.Concat()((Tensor([1]), Tensor([2, 3]))))
    [1 2 3]
    """

    def __init__(self, axis: int = 0) -> None:
        self.attrs = {"axis": integer(axis, "axis")}

    def rule(self, xs: Any) -> Step:
        xs = operands(xs)
        if not xs:
            raise ValueError("needs at least one tensor")
        first = xs[0]
        axis = axis_of(first.shape, self.axis)
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for x in xs:
            if x.dtype != first.dtype:
                raise TypeError(f"needs one dtype, not {first.dtype} and {x.dtype}")
            if (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) != (first.ndim, before, after):
                raise ValueError(f"shapes {first.shape} and {x.shape} may differ only on axis {axis}")
        result = Spec((*before, sum(x.shape[axis] for x in xs), *after), first.dtype)
        return Step(xs, result, lambda *arrays: np.concatenate(arrays, axis))


class Split(Primitive):
    """Returns a tuple of views that cut `axis` of `x` into `output_num` equal blocks.

    >>> print(*ops.Split(0, 2)(Tensor([1, 2, 3, 4])))
    [1 2] [3 4]
    """

    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        self.attrs = {"axis": integer(axis, "axis"), "output_num": integer(output_num, "output_num", least=1)}

    def rule(self, x: Any) -> Step:
        x, axis, count = operand(x), self.axis, self.output_num
        block = Spec(block_shape(x.shape, axis, count), x.dtype)
        before, length = [slice(None)] * axis_of(x.shape, axis), block.shape[axis]
        parts = [operator.itemgetter((*before, slice(i * length, (i + 1) * length))) for i in range(count)]
        views = [view_of(x, part) for part in parts]
        return Step([x], [block] * count, lambda a: [part(a).copy() for part in parts], views=views)


class Depend(Primitive):
    """Returns `value`, a tensor or a tuple of them, once every tensor in `expr` exists.

    >>> print(ops.Depend()(Tensor([1, 2]), ops.Barrier()()))
    [1 2]
    """

    def rule(self, value: Any, expr: Any) -> Step:
        awaited = [leaf for leaf in leaves(expr) if isinstance(leaf, Tensor)]
        if isinstance(value, tuple | list):
            xs, count = operands(value), len(value)
            views = [view_of(x, _whole) for x in xs]
            return Step(xs + awaited, [spec_of(x) for x in xs], lambda *arrays: arrays[:count], views=views)
        x = operand(value)
        return Step([x, *awaited], spec_of(x), lambda a, *_: a, views=[view_of(x, _whole)])


class GetItem(Primitive):
    """`x[index]`, with numpy's indexing."""

    def rule(self, x: Tensor, index: Any) -> Step:
        tensors, fill, shape, attrs = _indexing(x, index)

        def get(a: Array, *rest: Array) -> Array:
            return np.array(a[fill(rest)], a.dtype, order="C")

        def select(a: Array) -> Any:
            parts = fill(()) if index is not True else (None,)
            return a[parts if ... in parts else (*parts, ...)]  # with `...`, one element is a view too

        return Step([x, *tensors], Spec(shape, x.dtype), get, attrs, views=() if tensors else [view_of(x, select)])


class SetItem(Primitive):
    """A copy of `x` with `x[index] = value` done."""

    def rule(self, x: Tensor, index: Any, value: Any) -> Step:
        tensors, fill, shape, attrs = _indexing(x, index)
        value = operand(np.array(value) if isinstance(value, list | tuple) else value, x.dtype)
        if value.ndim > len(shape) or any(
            n not in (1, m) for n, m in zip(value.shape[::-1], shape[::-1], strict=False)
        ):
            raise ValueError(f"a value of shape {value.shape} does not fit a selection of shape {shape}")

        def update(a: Array, new: Array, *rest: Array) -> Array:
            a = a.copy()
            a[fill(rest)] = new
            return a

        return Step([x, value, *tensors], spec_of(x), update, attrs)


def _get_item(x: Tensor, index: Any) -> Any:
    result = GetItem()(x, index)
    state = state_of(result)
    return result if isinstance(state, View) else tensor_of(Selection(state.data, state_of(x), index))


def _set_item(x: Tensor, index: Any, value: Any) -> None:
    state, updated = state_of(x), SetItem()(x, index, value)
    if isinstance(state, Selection):
        state.write_to_parent(updated)
    state.write(state_of(updated).data)


def _indexing(x: Tensor, index: Any) -> tuple[list[Tensor], Callable[..., Any], Shape, dict[str, Any]]:
    """The tensors in an index, a function that puts arrays in their places, the selection's shape, and attrs."""
    parts = [_index_part(part) for part in (index if isinstance(index, tuple) else [index])]
    tensors = [part for part in parts if isinstance(part, Tensor)]
    pattern = tuple("tensor" if isinstance(part, Tensor) else part for part in parts)

    def fill(arrays: Any) -> tuple[Any, ...]:
        arrays = iter(arrays)
        return tuple(next(arrays) if isinstance(part, str) else part for part in pattern)

    # The values of a mask decide the shape; those of other indices do not.
    probes = [state_of(part).read() if part.dtype.kind == "b" else np.zeros(part.shape, part.dtype) for part in tensors]
    shape = np.broadcast_to(False, x.shape)[fill(probes)].shape
    return tensors, fill, shape, {"index": pattern}


def _index_part(part: Any) -> Any:
    if isinstance(part, slice):
        return slice(*(None if end is None else operator.index(end) for end in (part.start, part.stop, part.step)))
    if part is None or part is ... or type(part) in PYTHON_NUMBERS:
        return part
    if isinstance(part, list | tuple | range):
        return wrap(np.array(part, None if part else np.intp))
    return int(part) if isinstance(part, np.integer) else operand(part)


operations.get_item, operations.set_item, operations.swap_axes = _get_item, _set_item, swap_axes
operations.cast, operations.reshape, operations.transpose = Cast(), Reshape(), Transpose()
