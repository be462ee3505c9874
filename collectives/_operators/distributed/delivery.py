"""Runs a communication primitive, and writes its result into the caller's tensors."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from math import prod
from typing import Any, NamedTuple, ParamSpec

from ..._core.sites import call_site
from ..communication.prepared import Checked, prepare
from ..communication.transfer import Communication, Handle, Pending, in_background
from ..dtypes import Array, Shape, Spec
from ..errors import MISTAKES, blame, flag
from ..graph import tracing
from ..primitive import Primitive, Step
from ..tensor import Deferred, Tensor, wrap

P = ParamSpec("P")


class Transfer(NamedTuple):
    """A call of a primitive, and the targets of its results, which may be none.

    Either it has a result for each target, or the elements of its one result fill the targets in order.
    """

    targets: Sequence[Tensor]
    primitive: Communication
    args: tuple[Any, ...]
    async_op: bool


def delivered(describe: Callable[P, Transfer]) -> Callable[P, Handle | None]:
    """Makes a public function of one that checks its arguments and describes the transfer."""

    def check(*args: Any, **kwargs: Any) -> Checked:
        targets, primitive, inputs, async_op = describe(*args, **kwargs)
        return primitive.rule(*inputs), targets, flag(async_op, "async_op")

    @wraps(describe)
    def function(*args: P.args, **kwargs: P.kwargs) -> Handle | None:
        try:
            if tracing.current():
                return _record(describe(*args, **kwargs))
            (kernel, inputs, specs, places, async_op), tensors = prepare(describe, check, args, kwargs)
            pending = kernel(*[tensors[place]._read() for place in inputs], async_op=async_op)
            if async_op:
                handle = in_background(pending)
                promise([*map(tensors.__getitem__, places)], pending.result, handle)
                return handle
            result = pending.result()
            if len(places) == 1 and type(specs) is not list:
                target = tensors[places[0]]
                target._write(wrap(result.reshape(target._data.shape)))
            elif places:
                if type(specs) is not list:
                    result = _pieces([tensors[place]._data.shape for place in places], result)
                for index, place in enumerate(places):
                    tensors[place]._write(wrap(result[index]))
            return None
        except MISTAKES as error:
            raise blame(error, describe.__name__.lstrip("_"), call_site()) from None

    return function


def _pieces(shapes: Sequence[Shape], result: Any) -> list[Array]:
    if isinstance(result, list):
        return result
    flat, pieces, end = result.reshape(-1), [], 0
    for shape in shapes:
        start, end = end, end + prod(shape)
        pieces.append(flat[start:end].reshape(shape))
    return pieces


class Unpack(Primitive):
    """Cuts a tensor's elements, in order, into tensors of the given shapes."""

    def rule(self, x: Tensor, shapes: Sequence[Shape]) -> Step:
        return Step([x], [Spec(shape, x.dtype) for shape in shapes], partial(_pieces, shapes))


def _record(transfer: Transfer) -> Handle | None:
    result, shapes = transfer.primitive(*transfer.args), [target.shape for target in transfer.targets]
    if shapes:
        if isinstance(result, Tensor):
            result = [result] if shapes == [result.shape] else Unpack()(result, shapes)
        for target, piece in zip(transfer.targets, result, strict=True):
            target._write(piece)
    return Handle(Pending(None)) if flag(transfer.async_op, "async_op") else None


def promise(targets: Sequence[Tensor], result: Callable[[], Any], handle: Handle) -> None:
    """Make a read of any target wait for the transfer, whose result then fills them all."""
    if len(targets) == 1 and not targets[0]._view:
        target, shape = targets[0], targets[0]._data.shape

        def arrived() -> Any:
            array = result()
            return array[0] if type(array) is list else array.reshape(shape)

        target._data = Deferred(shape, target._data.dtype, arrived)
        target._version += 1
    elif targets:
        _promise_pieces(targets, result, handle)


def _promise_pieces(targets: Sequence[Tensor], result: Callable[[], Any], handle: Handle) -> None:
    shapes = [target._data.shape for target in targets]
    # A base changes only on arrival. Were it to wait too, sending one row while receiving another could hang.
    views = [(index, target._view) for index, target in enumerate(targets) if target._view]
    pieces: list[Array] = []

    def arrived(index: int) -> Array:
        if not pieces:
            pieces.extend(_pieces(shapes, result()))
            for place, view in views:
                view.write(wrap(pieces[place]))
        return pieces[index]

    for index, target in enumerate(targets):
        target._data = Deferred(shapes[index], target._data.dtype, partial(arrived, index))
        target._version += 1
    if views:
        handle._then(partial(arrived, 0))
