"""Runs a communication primitive, and writes its result into the caller's tensors."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from ..communication.collective import cutter
from ..communication.transfer import Communication, Handle
from ..dtypes import Array, Shape, Spec
from ..errors import flag
from ..graph import tracing
from ..primitive import Primitive, Step
from ..tensor import Deferred, Tensor, wrap


class Pack(Primitive):
    """Joins tensors of one dtype into a flat one."""

    def rule(self, xs: Sequence[Tensor]) -> Step:
        result = Spec((sum([x.size for x in xs]),), xs[0].dtype)
        return Step(xs, result, lambda *arrays: np.concatenate(arrays, axis=None))


class Unpack(Primitive):
    """Cuts a tensor's elements, in order, into tensors of the given shapes."""

    def rule(self, x: Tensor, shapes: Sequence[Shape]) -> Step:
        return Step([x], [Spec(shape, x.dtype) for shape in shapes], partial(_unpacked, shapes))


def _unpacked(shapes: Sequence[Shape], array: Array) -> list[Array]:
    if len(shapes) == 1:
        return [array.reshape(shapes[0])]
    pieces = cutter([prod(shape) for shape in shapes])(array.reshape(-1))
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


pack, unpack = Pack(), Unpack()


def deliver(targets: Sequence[Tensor], primitive: Communication, *args: Any, async_op: bool) -> Handle | None:
    """Fill `targets`, in order, with the elements of the primitive's only result. Without targets it is dropped."""
    if flag(async_op, "async_op"):
        result, handle = primitive._start(*args)
    else:
        result, handle = primitive(*args), None
    if targets:
        fill(targets, result[0] if isinstance(result, tuple) else result, handle)
    return handle


def fill(targets: Sequence[Tensor], result: Tensor, handle: Handle | None) -> None:
    shapes = [target.shape for target in targets]
    if tracing.current():
        for target, piece in zip(
            targets, [result] if shapes == [result.shape] else unpack(result, shapes), strict=True
        ):
            target._write(piece)
    elif handle is None:
        for target, array in zip(targets, _unpacked(shapes, result._read()), strict=True):
            target._write(wrap(array))
    else:
        arrays = cache(lambda: _unpacked(shapes, result._read()))
        for index, target in enumerate(targets):
            _promise(target, partial(lambda index: arrays()[index], index), handle)


def _promise(target: Tensor, arrived: Callable[[], Array], handle: Handle) -> None:
    """Make a read of `target` wait for the transfer."""
    fetch = arrived
    if target._view:
        # The base changes only on arrival. Were it to wait too, sending one row while receiving another could hang.
        @cache
        def fetch() -> Array:
            target._write(wrap(arrived()))
            return arrived()

        handle._then(fetch)
    target._data = Deferred(target.shape, target.dtype, fetch)
    target._version += 1
